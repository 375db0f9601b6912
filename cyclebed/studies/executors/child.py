"""The process that simulates. It reads a job from each line of its input, and answers with one."""

import json
import logging
import os
import sys
import threading
from queue import SimpleQueue
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.reports.analysis import tidy
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies.executors.jobs import Outcome
from cyclebed.studies.run import simulate


def serve() -> None:
    # The pipes are moved aside, so that a script which prints or reads cannot disturb them.
    questions, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logger.addHandler(logging.NullHandler())  # warnings go back in the outcome
    lines: SimpleQueue[str] = SimpleQueue()

    def listen() -> None:
        for line in questions:
            lines.put(line)
        os._exit(0)  # nobody is left to wait for the answer

    threading.Thread(target=listen, daemon=True).start()
    while True:
        scenario, folder = json.loads(lines.get())
        os.chdir(folder)
        outcome = _outcome(scenario)
        sys.stdout.flush()
        print(json.dumps(outcome), file=answers, flush=True)


def _outcome(scenario: dict[str, Any]) -> Outcome:
    try:
        summary = simulate(scenarios.load(scenario)).summary
        return {"workloads": tidy.workloads(summary), "warnings": summary["warnings"]}
    except (InputError, Deadlock) as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
