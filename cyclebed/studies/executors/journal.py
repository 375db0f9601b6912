"""The finished points of a sweep, kept in its folder so that it can resume."""

import json
import os
from pathlib import Path

from cyclebed.reports.folder import writing_to
from cyclebed.studies.executors.jobs import Job, Outcome

FOLDER = ".points"


class Journal:
    """A file for each point, named by the job's key. Without a folder, it keeps nothing."""

    def __init__(self, out: Path | None) -> None:
        self._folder = out / FOLDER if out else None

    def recall(self, job: Job) -> Outcome | None:
        if not self._folder:
            return None
        try:
            outcome: Outcome = json.loads((self._folder / f"{job.key}.json").read_bytes())
        except (OSError, ValueError):
            return None
        return outcome

    def keep(self, job: Job, outcome: Outcome) -> None:
        """A failure is not kept: its cause may have passed."""
        if not self._folder or "error" in outcome:
            return
        draft = self._folder / f"{job.key}.{os.getpid()}"
        with writing_to(self._folder.parent):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(outcome), encoding="utf-8")
            draft.replace(draft.with_suffix(".json"))
