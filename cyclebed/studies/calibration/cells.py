"""The columns of a file of measurements, and the values in one row's cells."""

import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from cyclebed.inputs.tables import Row
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import MS, NUMBER, TIME

METRICS = ("ttft_ms", "tpot_ms", "throughput", "latency_p50_ms", "latency_ms", "latency_p99_ms")
SERVED = (
    "server", "load", "max_batch", "max_seq_len", "replicas", "routing", "buckets", "features",
    "concurrency", "rate_per_s", "burstiness", "requests", "window_s", "input_tokens_sd",
    "output_tokens_sd", "output_tokens_observed", "ttft_stat", "tpot_stat", "tokens_per_s",
    "doubtful", "spacing_ms", "software",
)  # fmt: skip
"""The columns that only a server's row has."""
# Other headers that people give a column.
_SYNONYMS = {
    "machine": ("instance", "instance_type", "card"),
    "batch": ("batch_size",),
    "seq_len": ("seq_length", "sequence_length"),
    "tp_degree": ("tp",),
    "cores_used": ("cores",),
    "device_name": ("device",),
    "latency_p50_ms": ("p50_ms",),
    "note": ("notes",),
}
REMARKS = (
    "source", "sdk_version", "soc", "set", "run", "e2e_ms", "e2e_stat",
    "requests_per_s", "little",
)  # fmt: skip
"""The columns of the published files that nothing reads."""
HEADERS = (
    "id", "machine", "model", "family", "config", "model_file", "macs", "params",
    "batch", "seq_len", "input_size", "input_tokens", "output_tokens", "tp_degree", "lnc",
    "dtype", "weight_dtype", "device_name", "cores_used", "workers_per_core", "throughput_unit",
    "steps", "beams", "prompts", "test", "parameters", "value", "unit",
    "note", *METRICS, *SERVED, *chain(*_SYNONYMS.values()),
)  # fmt: skip

_NOTHING = re.compile(r"[-\u2013\u2014?]*|#?n/?a|nan|null|none|\\n", re.IGNORECASE)


class Cells:
    """A row of a table, if there is one, with values that are `given` laid over it."""

    def __init__(
        self, row: Row | None, file: Path, where: str, given: Mapping[str, object] = {}
    ) -> None:
        self._row, self.file, self.where = row, file, where
        self.folder = file.absolute().parent
        usual = {other: header for header, others in _SYNONYMS.items() for other in others}
        self._given = {usual.get(key, key): str(value) for key, value in given.items()}
        self._cells = {**(row.cells if row else {}), **self._given}

    def has(self, header: str) -> bool:
        """Whether the file has that column."""
        return self._spelt(header) in self._cells

    @property
    def is_remark(self) -> bool:
        """Whether it is a line of mere words, such as the units below the header."""
        times = {self.text(metric) for metric in METRICS if metric.endswith("_ms")}
        has_digits = not self._row or re.search(r"\d", "".join(self._row.cells.values()))
        return not has_digits and not self.text("machine") and times <= {"", "ms", "(ms)", "[ms]"}

    def _spelt(self, header: str) -> str:
        names = [name for name in (header, *_SYNONYMS.get(header, ())) if name in self._cells]
        return max(names, key=lambda name: bool(self._cells[name]), default=header)

    def text(self, *headers: str) -> str:
        """The first of these cells that holds something."""
        cells = (self._cells.get(self._spelt(header), "") for header in headers)
        return next((cell for cell in cells if not _NOTHING.fullmatch(cell)), "")

    def number(
        self, header: str, *, whole: bool = False, may_be_zero: bool = False
    ) -> float | None:
        if not (written := self.text(header)):
            return None
        if header.endswith("_ms") and re.search(r"\d\s*[mu\u00b5]?s$", written):
            number: float | None = TIME.parse(written) / MS
        elif self._row and header not in self._given:
            number = self._row.number(self._spelt(header), whole=whole)
        elif (number := NUMBER.parse(written)) % 1 and whole:
            raise InputError(f"{header} = {written!r} is not a whole number.")
        if number is not None and (number < 0 or not (number or may_be_zero)):
            raise InputError(
                f"{header} = {written!r} must be more than 0. "
                "Leave the cell empty if it does not apply."
            )
        return number

    def count(self, header: str) -> int | None:
        number = self.number(header, whole=True)
        return None if number is None else int(number)

    def noted(self, words: str) -> int | None:
        """The number after these words in the note, as in `prefill bucket 10240` or `lnc=2`."""
        found = re.search(rf"\b{words}[ =]+([1-9]\d*)\b", self.text("note"), re.IGNORECASE)
        return int(found[1]) if found else None

    def counted(self, header: str) -> int | None:
        """In its own column, or else in the note, as in `steps=50` or `4 beams`."""
        found = re.search(rf"\b([1-9]\d*) (\w+ )?{header}\b", self.text("note"), re.IGNORECASE)
        return self.count(header) or self.noted(header) or (int(found[1]) if found else None)

    def sizes(self) -> tuple[int, ...] | None:
        """Those of `input_size`."""
        if not (written := self.text("input_size")):
            return None
        parts = re.split(r"\s*[xX\u00d7*]\s*", written)
        if not all(re.fullmatch(r"[1-9]\d{0,6}", part) for part in parts):
            raise InputError(f"input_size = {written!r} is not a size like 224x224.")
        return tuple(map(int, parts))

    def figures(self) -> dict[str, float]:
        found = {metric: value for metric in METRICS if (value := self.number(metric))}
        unit = self.text("throughput_unit")
        if "throughput" in found and not re.search(r"^$|(/|per) ?s(ec(ond)?)?$|ps$", unit.lower()):
            raise InputError(f"throughput_unit = {unit!r}: give the throughput for one second.")
        return found
