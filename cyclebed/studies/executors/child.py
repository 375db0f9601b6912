"""What is done in a process that simulates for another."""

import gc
import logging
import os
import threading
import time

from cyclebed import scenario as scenarios
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies.executors.jobs import Job, Outcome


def prepare(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    os.setsid()  # Ctrl-C is for the caller alone
    os.dup2(2, 1)  # and so is its output, which may be JSON
    logger.addHandler(logging.NullHandler())  # warnings go back in the outcome
    gc.set_threshold(50_000, 5, 5)  # as in the command: most of a run lives to its end
    gc.freeze()


def perform(job: Job) -> Outcome:
    try:
        os.chdir(job.folder)
        # Its sender has held it against the limits.
        return job.task(scenarios.load(job.scenario, limited=False), *job.arguments)
    except (InputError, Deadlock) as error:
        return {"error": str(error), "is_refusal": isinstance(error, InputError)}
    except (Exception, SystemExit) as error:
        return {"error": f"{type(error).__name__}: {error}"}
