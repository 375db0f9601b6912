"""The views of `inference` and `kernel`, whose workers take batches to a core or a CU."""

from collections.abc import Iterator

from cyclebed.reports import wording
from cyclebed.reports.metrics.resources import SATURATED
from cyclebed.reports.summary import WORTH_SAYING, Finding, Table
from cyclebed.reports.views.base import View
from cyclebed.sim.units import significant

_HALF = 0.5


class InferenceView(View):
    _PARTS, _WORKERS, _WAIT = "cores", "workers_per_core", "core_wait"

    def findings(self, name: str, table: Table) -> Iterator[Finding]:
        if table and self.summary["completed"]:
            yield from self._idle_cores(name, table)
            yield from self._empty_batches(name, table)

    def batch_fill(self, table: Table) -> float:
        return float((self.summary["mean_batch"] or 1) / table.get("batch", 1))

    def core_share(self, table: Table) -> float:
        """A worker is off its core to launch, and to copy unless the device does that itself."""
        stage_ms = self.summary["breakdown_ms"]
        if not stage_ms.get("execute"):
            return 1.0
        off = ("launch",) if "device_wait" in stage_ms else ("copy_in", "launch", "copy_out")
        whole_ms = sum(stage_ms.get(x, 0) for x in ("copy_in", "launch", "execute", "copy_out"))
        off_share = sum(stage_ms.get(stage, 0) for stage in off) / whole_ms
        return float((1 - off_share) * table.get(self._WORKERS, 1))

    def _idle_cores(self, name: str, table: Table) -> Iterator[Finding]:
        """Full batches wait for a worker, while no worker ever waits for its core."""
        stage_ms, idle = self.summary["breakdown_ms"], 1 - self.core_share(table)
        if idle < WORTH_SAYING or not {"queue", self._WAIT} <= stage_ms.keys():
            return
        if stage_ms[self._WAIT] > WORTH_SAYING * stage_ms["execute"]:
            return
        # The wait for a batch to fill is no wait for a worker.
        filling_ms = wording.written_ms(table["max_wait"]) if table.get("batch", 1) > 1 else 0
        is_held_up = stage_ms["queue"] - filling_ms > _HALF * stage_ms["execute"]
        if self.summary["overloaded"] or (is_held_up and self.batch_fill(table) > SATURATED):
            key, workers = self._WORKERS, table.get(self._WORKERS, 1)
            text = (
                f"Requests of {name} queue for {wording.time_ms(stage_ms['queue'])} on average, "
                f"yet its {self._PARTS} stand idle for {wording.percent(idle)} of each batch, "
                f"while the worker copies and launches. A higher {key} than {workers} would fill "
                "that time."
            )
            evidence = {"idle_share": idle, "queue_ms": stage_ms["queue"], key: workers}
            yield Finding("idle_cores", name, text, evidence)

    def _empty_batches(self, name: str, table: Table) -> Iterator[Finding]:
        if table.get("batch", 1) > 1 and (fill := self.batch_fill(table)) <= _HALF:
            text = (
                f"Batches of {name} leave with {significant(self['mean_batch'])} of "
                f"{table['batch']} places taken on average, and take as long as full ones. A "
                f"smaller batch would answer sooner, and a max_wait above {table['max_wait']} "
                "would fill them."
            )
            evidence = {"fill": fill, "mean_batch": self["mean_batch"], "batch": table["batch"]}
            yield Finding("empty_batches", name, text, evidence)


class KernelView(InferenceView):
    _PARTS, _WORKERS, _WAIT = "CUs", "workers_per_cu", "cu_wait"
    CONFINED_BY = ("devices", "cus")
