"""Rows that measure an FPGA card: each test is rebuilt as a design, and run on the device."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from pydantic import ValidationError

from cyclebed.devices.fpga.compute_unit import Traffic
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.fpga.memory import MemoryBank
from cyclebed.devices.fpga.ports import Port
from cyclebed.devices.fpga.xclbin import MAX_CUS, Bank, Cu, Xclbin
from cyclebed.devices.spec import Spec
from cyclebed.inputs.validation import describe
from cyclebed.sim.clock import Clock
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import BANDWIDTH, SECOND, TIME
from cyclebed.studies.calibration.cells import Cells
from cyclebed.studies.calibration.measurement import CardTest

_LARGE_BYTES = 2**30  # where a test gives no size, and so times only a steady flow
_XBUTIL_BYTES = 2**24
_MOST_SIMULATED = 64  # of runs or copies that follow each other. The rest take as long as the last.
_PARAMETERS = (
    "direction", "buffer_bytes", "buffers", "api", "runs", "port_bits", "burst", "outstanding",
    "pattern", "access_bytes", "cus", "ports", "banks", "span", "passes", "rama",
)  # fmt: skip


def reason_to_skip(cells: Cells) -> str | None:
    if (test := cells.text("test").lower()) not in _TESTS:
        return f"the test {test} is not modelled"
    if test == "launch_rate" and "api=opencl" in cells.text("parameters").lower().replace(" ", ""):
        return "OpenCL's launch rate, which its own library bounds: only XRT's API is modelled"
    return None


def read(cells: Cells) -> CardTest:
    text = cells.text("parameters").lower()
    pairs = dict(re.findall(r"(\w+) ?= ?([^\s,;]+)", text))
    if re.sub(r"\w+ ?= ?[^\s,;]+|[\s,;]", "", text):
        raise InputError(f"parameters = {text!r} must be pairs like burst=16 outstanding=4.")
    for key in pairs.keys() - set(_PARAMETERS):
        raise InputError(f"parameters has no {key!r}.{suggest(key, _PARAMETERS)}")
    return CardTest(cells.text("test").lower(), tuple(pairs.items()), cells.text("unit"))


def group(test: CardTest) -> str:
    """The rows that leave a fit together: those of one test with one burst or access size."""
    sizes = (f"{key}={value}" for key, value in test.parameters if key in ("burst", "access_bytes"))
    return " ".join([test.name, *sizes])


def simulate(test: CardTest, spec: Spec) -> float:
    """In the row's unit."""
    amount, time_ps = _TESTS[test.name](_Bench(spec, dict(test.parameters)))
    if test.name == "launch_rate":
        return amount * SECOND / time_ps
    if "/" in test.unit:
        return amount * SECOND / time_ps / BANDWIDTH.parse(f"1 {test.unit}")
    return time_ps / TIME.parse(f"1 {test.unit}")


class _Bench:
    """An idle card. Each test returns what it did, in bytes or runs, and how long that took."""

    def __init__(self, spec: Spec, parameters: Mapping[str, str]) -> None:
        recorder = Recorder(Clock())
        recorder.is_quiet = True
        self._spec, self._given, self._clock = spec, parameters, recorder.clock
        self._device = FpgaMachine("card", spec, recorder, "request").devices[0]

    def copies(self, size_bytes: int = 0) -> tuple[float, float]:
        """OpenCL's, or xbutil's. Both directions are timed together."""
        size_bytes, count = self._count("buffer_bytes", size_bytes), self._count("buffers", 64)
        device, banks = self._device, self._load(self._usual_kind, 1, 1)
        queues = {"to_device": [device.to_card], "to_host": [device.from_card]}
        queues["both"] = [device.to_card, device.from_card]
        if (way := self._given.get("direction", "")) not in queues:
            raise InputError(f"direction must be one of {', '.join(queues)}.")
        simulated = min(count, _MOST_SIMULATED)
        for queue in queues[way] * simulated:
            queue.move(size_bytes, banks, lambda: None)
        self._clock.advance()
        return len(queues[way]) * count * size_bytes, self._clock.now * count / simulated

    def launches(self) -> tuple[float, float]:
        """Of an empty kernel, all queued before any is waited for."""
        count, ends_ps = self._count("runs"), list[int]()
        self._load(self._usual_kind, 1, 1)
        cu, call_ps = self._device.cus[0], self._spec.whole("runtime.call")
        start = partial(cu.run, cu.job("empty", 0, ()), lambda _: ends_ps.append(self._clock.now))
        for number in range(min(count, _MOST_SIMULATED)):
            self._clock.at((number + 1) * call_ps, start)
        self._clock.advance()
        each_ps = ends_ps[-1] - ends_ps[-2] if count > 1 else 0
        return count, ends_ps[-1] + (count - len(ends_ps)) * each_ps + call_ps

    def port(self, kind: str) -> tuple[float, float]:
        """Timed inside the kernel, so with no launch."""
        size_bytes, banks = self._count("buffer_bytes", _LARGE_BYTES), self._count("span", 1)
        traffic = Traffic(tuple(self._load(kind, banks, 1)), size_bytes, self._port(), 0)
        cu = self._device.cus[0]
        job = cu.job("port", 0, [traffic])
        return size_bytes, job.latency_ps + size_bytes * SECOND / cu.flow(traffic)[0].bytes_per_s

    def kernels(self, kind: str, cus: int = 1) -> tuple[float, float]:
        """The last half of each CU's ports write. Ports take the banks in turn."""
        cus, ports, span = self._count("cus", cus), self._count("ports", 2), self._count("span", 1)
        banks = self._load(kind, self._count("banks", cus * ports * span), cus)
        size_bytes = self._count("buffer_bytes", _LARGE_BYTES) * self._count("passes", 1)
        for number, cu in enumerate(self._device.cus):
            own, traffic = banks[number * len(banks) // cus :] + banks, []
            own = own[: max(len(banks) // cus, 1)]
            for port in range(ports):
                reached = tuple(
                    dict.fromkeys(own[(port * span + n) % len(own)] for n in range(span))
                )
                settings = self._port("write" if port >= ports - ports // 2 else "read")
                traffic.append(Traffic(reached, size_bytes, settings, port))
            cu.run(cu.job("kernel", 0, traffic), lambda _: None)
        self._clock.advance()
        return cus * ports * size_bytes, self._clock.now

    def every_bank(self, kind: str) -> tuple[float, float]:
        """xbutil has a CU on each, which reads and writes at once."""
        return self.kernels(kind, self._count("banks"))

    @property
    def _usual_kind(self) -> str:
        return "ddr" if self._spec["ddr.banks"] else "hbm"

    def _load(self, kind: str, banks: int, cus: int) -> list[MemoryBank]:
        if banks > (most := self._spec.whole(f"{kind}.banks")) or cus > MAX_CUS:
            raise InputError(
                f"{self._spec.name} has {most} {kind.upper()} banks, and room for {MAX_CUS} CUs."
            )
        entries = tuple(Bank(f"{kind.upper()}[{number}]", 1, 0) for number in range(banks))
        units = tuple(Cu("test", f"test_{number}") for number in range(cus))
        self._device.load(Xclbin(bytes(16), entries, units), instantly=True)
        return list(filter(None, map(self._device.bank, range(banks))))

    def _port(self, direction: str = "read") -> Port:
        given = self._given
        keys = {"width_bits": "port_bits"} | {
            x: x for x in ("burst", "outstanding", "access_bytes")
        }
        settings: dict[str, object] = {key: self._count(x) for key, x in keys.items() if x in given}
        settings |= {
            "pattern": given.get("pattern"),
            "direction": given.get("direction", direction),
        }
        try:
            return Port.model_validate(
                settings | {"rama": given.get("rama", "0") not in ("0", "false")}
            )
        except ValidationError as error:
            raise InputError(" ".join(describe(error, Port))) from None

    def _count(self, key: str, default: int = 0) -> int:
        written = self._given.get(key, str(default))
        if not (written.isdecimal() and 0 < int(written) < 2**62):
            raise InputError(f"parameters needs {key}, as a whole number of at least 1.")
        return int(written)


_TESTS: dict[str, Callable[[_Bench], Sequence[float]]] = {
    "pcie_migrate": _Bench.copies,
    "xbutil_dma": partial(_Bench.copies, size_bytes=_XBUTIL_BYTES),
    "launch_rate": _Bench.launches,
    "ddr_burst": partial(_Bench.port, kind="ddr"),
    "hbm_port": partial(_Bench.port, kind="hbm"),
    "ddr_copy": partial(_Bench.kernels, kind="ddr"),
    "hbm_kernel": partial(_Bench.kernels, kind="hbm"),
    "xbutil_ddr": partial(_Bench.every_bank, kind="ddr"),
    "xbutil_hbm": partial(_Bench.every_bank, kind="hbm"),
}
