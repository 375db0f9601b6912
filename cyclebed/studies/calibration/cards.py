"""Rows that measure an FPGA card: each test is rebuilt as a design, and run on the device."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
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
_OPENCL, _XRT = ("opencl", "ocl", "cl"), ("xrt", "xbutil")
_RUNS_A_SECOND = ("runs/s", "1/s", "/s", "iops")
_FLAGS = dict.fromkeys(("1", "true", "yes", "on"), True)
_FLAGS |= dict.fromkeys(("0", "false", "no", "off"), False)
_PAIR = re.compile(r"(\w+) ?= ?([^\s,;]+)")

# The parameters that each kind of test reads.
_OF_COPIES = ("direction", "buffer_bytes", "buffers")
_OF_A_PORT = (*Port.model_fields, "port_bits", "span", "buffer_bytes", "cus", "ports")
_OF_KERNELS = (*_OF_A_PORT, "banks", "passes")


def reason_to_skip(cells: Cells) -> str | None:
    if (test := cells.text("test").lower()) not in _TESTS:
        return f"the test {test} is not modelled"
    pairs = dict(_PAIR.findall(cells.text("parameters").lower()))
    if test == "launch_rate" and pairs.get("api") in _OPENCL:
        return "OpenCL's launch rate, which its own library bounds: only XRT's API is modelled"
    return None


def read(cells: Cells) -> CardTest:
    name, text = cells.text("test").lower(), cells.text("parameters").lower()
    if _PAIR.sub("", text).strip(" \t\n,;"):
        raise InputError(f"parameters = {text!r} must be pairs like burst=16 outstanding=4.")
    pairs, known = dict[str, str](), _TESTS[name][1]
    for written, value in _PAIR.findall(text):
        if written not in known:
            raise InputError(f"parameters of {name} has no {written!r}.{suggest(written, known)}")
        if (key := "width_bits" if written == "port_bits" else written) in pairs:
            raise InputError(f"parameters gives {key} twice.")
        pairs[key] = value
    if pairs.get("api", "xrt") not in _XRT:
        raise InputError(f"api = {pairs['api']!r} must be one of {', '.join(_XRT + _OPENCL)}.")
    if name == "launch_rate" and cells.text("unit").lower() not in _RUNS_A_SECOND:
        raise InputError(f"unit = {cells.text('unit')!r}, but a launch_rate is in runs/s.")
    return CardTest(name, tuple(pairs.items()), cells.text("unit"))


def unmeasured(tests: Collection[str]) -> tuple[str, ...]:
    """Figures that a fit to these tests must leave, as they would only absorb other errors."""
    return () if "launch_rate" in tests else ("cu.launch", "cu.issue")


def group(test: CardTest) -> str:
    """The rows that leave a fit together: those of one test with one burst or access size."""
    sizes = (f"{key}={value}" for key, value in test.parameters if key in ("burst", "access_bytes"))
    return " ".join([test.name, *sizes])


def simulate(test: CardTest, spec: Spec) -> float:
    """In the row's unit."""
    amount, time_ps = _TESTS[test.name][0](_Bench(spec, dict(test.parameters)))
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
        if self._count("cus", 1) * self._count("ports", 1) > 1:
            whole = "hbm_kernel" if kind == "hbm" else "ddr_copy"
            raise InputError(f"This test times one port. For more cus or ports, use {whole}.")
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
        settings: dict[str, object] = {"direction": direction}
        for key in self._given.keys() & Port.model_fields.keys():
            written = self._given[key]
            if key == "rama":
                settings[key] = _FLAGS.get(written, written)
            else:
                settings[key] = int(written) if re.fullmatch(r"\d{1,18}", written) else written
        try:
            return Port.model_validate(settings)
        except ValidationError as error:
            raise InputError(" ".join(describe(error, Port))) from None

    def _count(self, key: str, default: int = 0) -> int:
        written = self._given.get(key, str(default))
        if not (written.isdecimal() and 0 < int(written) < 2**62):
            raise InputError(f"parameters needs {key}, as a whole number of at least 1.")
        return int(written)


_TESTS: dict[str, tuple[Callable[[_Bench], Sequence[float]], Sequence[str]]] = {
    "pcie_migrate": (_Bench.copies, _OF_COPIES),
    "xbutil_dma": (partial(_Bench.copies, size_bytes=_XBUTIL_BYTES), _OF_COPIES),
    "launch_rate": (_Bench.launches, ("api", "runs")),
    "ddr_burst": (partial(_Bench.port, kind="ddr"), _OF_A_PORT),
    "hbm_port": (partial(_Bench.port, kind="hbm"), _OF_A_PORT),
    "ddr_copy": (partial(_Bench.kernels, kind="ddr"), _OF_KERNELS),
    "hbm_kernel": (partial(_Bench.kernels, kind="hbm"), _OF_KERNELS),
    "xbutil_ddr": (partial(_Bench.every_bank, kind="ddr"), _OF_KERNELS),
    "xbutil_hbm": (partial(_Bench.every_bank, kind="hbm"), _OF_KERNELS),
}
