"""The process that simulates. It reads pickled jobs from its input, and answers each."""

import gc
import logging
import os
import pickle
import sys
import threading
from queue import SimpleQueue

from cyclebed import scenario as scenarios
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies.executors.jobs import Job, Outcome


def serve() -> None:
    # The pipes are moved aside, so that a script which prints or reads cannot disturb them.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logger.addHandler(logging.NullHandler())  # warnings go back in the outcome
    gc.set_threshold(50_000, 5, 5)  # as in the command: most of a run lives to its end
    gc.freeze()
    jobs: SimpleQueue[Job] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(questions))
        finally:
            os._exit(0)  # nobody is left to wait for the answer

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job = jobs.get()
        os.chdir(job.folder)
        outcome = perform(job)
        sys.stdout.flush()
        answers.write(pickle.dumps(outcome))
        answers.flush()


def perform(job: Job) -> Outcome:
    try:
        # Its sender has held it against the limits.
        return job.task(scenarios.load(job.scenario, limited=False), *job.arguments)
    except (InputError, Deadlock) as error:
        return {"error": str(error), "is_refusal": isinstance(error, InputError)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
