"""One FPGA. Its compute units are those of whatever xclbin is loaded."""

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from cyclebed.devices.fpga.compute_unit import ComputeUnit
from cyclebed.devices.fpga.dataflow import Dataflow, Fifo
from cyclebed.devices.fpga.memory import DmaQueue, MemoryBank
from cyclebed.devices.fpga.sections import note_streams
from cyclebed.devices.fpga.switch import HbmSwitch
from cyclebed.devices.fpga.xclbin import Bank, Cu, CuType, Stream, Xclbin
from cyclebed.devices.health import Health
from cyclebed.devices.machine import Machine
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError


class FpgaDevice:
    def __init__(self, machine: Machine, index: int) -> None:
        self.index = index
        self.name = f"{machine.name}/device{index}"
        self.image: Xclbin | None = None
        self.cus: list[ComputeUnit] = []
        self.health = Health()
        self.health.watchers.append(self._health_changed)
        self.usable = Health()
        """Down during a fault, and then until the image has been put back."""
        self.outages = 0
        self.on_loss: dict[Action, None] = {}
        """For work under way: each is called once, if the device goes down and drops it."""
        self.on_buffers: Action = lambda: None
        """Called when a program has allocated or freed memory on it."""
        self.ready_ps = 0
        """When the latest reconfiguration ends."""
        self.holders: set[object] = set()
        """Whatever relies on the image: a resource manager, open kernels, buffers."""
        self._spec, self._recorder = spec, recorder = machine.spec, machine.recorder
        self.to_card = DmaQueue(recorder, self.name, spec, to_card=True)
        self.from_card = DmaQueue(recorder, self.name, spec, to_card=False)
        self._banks: dict[Bank, MemoryBank] = {}
        self._switch = HbmSwitch(recorder, self.name, spec)

    def check(self, image: Xclbin) -> None:
        """Refuse an image that uses memory which this device lacks."""
        for index, bank in enumerate(image.banks):
            if bank.used and bank.kind and not self.has_bank(image, index):
                raise InputError(
                    f"the xclbin uses {bank.tag}, but a device of {self._spec.name} has "
                    f"{self._spec.whole(f'{bank.kind}.banks')} {bank.kind.upper()} banks. "
                    "The machine generic-fpga takes any."
                )

    def load(self, image: Xclbin, *, instantly: bool = False, not_before: int = 0) -> int:
        """Put in a checked image. Returns how long it is until the device is ready."""
        self.unload()
        self.image = image
        alike = Counter(self._cu_name(cu) for cu in image.cus)
        self.cus = [self._make_cu(cu, alike[self._cu_name(cu)]) for cu in image.cus]
        self._join(image.streams)
        duration_ps = 0 if instantly else self._spec.whole("device.reconfiguration")
        self._reconfigure(duration_ps, not_before)
        return self.ready_ps - self._recorder.clock.now

    def unload(self) -> None:
        for cu in self.cus:
            cu.reserve(0)
        self.image, self.cus = None, []
        self._switch.homes.clear()

    def has_bank(self, image: Xclbin, index: int) -> bool:
        """Whether an entry of the image's memory topology is memory that this device has."""
        if not 0 <= index < len(image.banks) or (kind := image.banks[index].kind) is None:
            return False
        if kind == "sram" or self._spec["device.any_banks"]:
            return True
        return sum(bank.kind == kind for bank in image.banks[:index]) < self._spec[f"{kind}.banks"]

    def bank(self, index: int) -> MemoryBank | None:
        """The memory behind an entry of the loaded image's topology, if there is any."""
        if self.image is None or not self.has_bank(self.image, index):
            return None
        entry = self.image.banks[index]
        if entry not in self._banks:
            spec, kind = self._spec, str(entry.kind)
            banks = 1 if kind == "sram" else spec.whole(f"{kind}.banks")
            from_image = kind == "sram" or spec["device.any_banks"]
            if not from_image:
                self._recorder.banks[self.name.partition("/")[0], kind] = banks
            self._banks[entry] = MemoryBank(
                self._recorder,
                f"{self.name}/{_segment(entry.tag) or f'bank{index}'}",
                kind,
                spec[f"{kind}.bandwidth"] / banks,
                entry.size_kb * 1024 if from_image else spec.whole(f"{kind}.capacity") // banks,
                self.image.number_of(index),
            )
        return self._banks[entry]

    def _join(self, streams: Sequence[Stream]) -> None:
        """Give each set of CUs that streams connect a dataflow of its own."""
        joined = {cu: {cu} for cu in self.cus}
        for (start, its_argument), (end, argument), width_bytes, depth in streams:
            producer, consumer = self.cus[start], self.cus[end]
            fifo = Fifo(producer, consumer, width_bytes, depth or self._spec.whole("cu.fifo_depth"))
            producer.fifos[fifo], consumer.fifos[fifo] = its_argument, argument
            joined |= dict.fromkeys(both := joined[producer] | joined[consumer], both)
        for cu in self.cus:
            if cu.fifos and not cu.dataflow:
                members = [each for each in self.cus if each in joined[cu]]
                fifos = list({fifo: None for each in members for fifo in each.fifos})
                dataflow = Dataflow(self._recorder.clock, fifos)
                note_streams(self._recorder, dataflow)
                for each in members:
                    each.dataflow, each.joined = dataflow, members
                self._warn_of_feedback(members)

    def _warn_of_feedback(self, cus: Sequence[ComputeUnit]) -> None:
        feeders = {cu: [x.producer for x in cu.fifos if x.consumer is cu] for cu in cus}
        try:
            TopologicalSorter(feeders).prepare()
        except CycleError as error:
            self._recorder.warn(
                f"Streams form a loop: {' -> '.join(cu.info.instance for cu in error.args[1])}. "
                "The latency of a feedback loop is not modelled, so the time is hopeful if a CU "
                "waits for its own results. Count that wait in its cycles."
            )

    def _health_changed(self) -> None:
        if self.health.is_down:
            self._drop_work()
        elif self.image is None:
            self.usable.recover()
        else:
            self._reconfigure(self._spec.whole("device.reconfiguration"))
            self._recorder.clock.at(self.ready_ps, self.usable.recover)

    def _drop_work(self) -> None:
        self.outages += 1
        for cu in self.cus:
            cu.abort()
        self.to_card.abort()
        self.from_card.abort()
        for link in (*self._banks.values(), *self._switch.links.values()):
            link.abort_all()
        self.usable.fail()
        for tell in list(self.on_loss):
            tell()
        self.on_loss.clear()

    def _reconfigure(self, duration_ps: int, not_before: int = 0) -> None:
        start_ps = max(self._recorder.clock.now, not_before)
        self.ready_ps = start_ps + duration_ps
        if duration_ps:
            self._recorder.span(self.name, "reconfiguration", start_ps, self.ready_ps)

    def _cu_name(self, cu: Cu) -> str:
        return f"{self.name}/{_segment(cu.instance or cu.kernel)}"

    def _make_cu(self, cu: Cu, alike: int) -> ComputeUnit:
        """The instances of a soft kernel have one name, and are reported as one resource."""
        assert self.image
        name, kind = self._cu_name(cu), "soft_kernel" if cu.type is CuType.SOFT else "cu"
        meter = self._recorder.meter(name, kind, alike, label=cu.kernel, reservable=True)
        return ComputeUnit(
            self._recorder,
            name,
            meter,
            cu,
            self._spec,
            self.image.clock_hz,
            self.health,
            self._switch,
        )


def _segment(name: str) -> str:
    return name.replace("/", "_")
