"""A machine's NeuronLinks, and collectives as transfers on them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from cyclebed.devices.machine import Machine
from cyclebed.devices.neuron.multicore import algorithms, topology
from cyclebed.devices.neuron.multicore.algorithms import Collective, Exchange
from cyclebed.devices.neuron.multicore.topology import Wire
from cyclebed.devices.spec import Spec
from cyclebed.sim.clock import Action, Clock
from cyclebed.sim.link import Link, transfer_together
from cyclebed.sim.recorder import Recorder


class Round(NamedTuple):
    """An exchange, as the links see it. All messages over one wire are one transfer."""

    latency_ps: int
    shares: dict[Wire, float]
    """Of the whole buffer."""


class Fabric:
    """Ranks are given as the numbers of logical cores. A link is made when it is first used.

    A size is that of the whole buffer: what an all-gather gives, and what the others take.
    """

    def __init__(self, recorder: Recorder, name: str, spec: Spec) -> None:
        self._recorder, self._name, self._spec = recorder, name, spec
        self._links: dict[Wire, Link] = {}
        self._plans: dict[object, list[Round]] = {}

    @classmethod
    def of(cls, machine: Machine) -> "Fabric":
        return machine.state(_fabric)

    def link(self, wire: Wire) -> Link:
        if wire not in self._links:
            name = f"{self._name}/{wire.name}"
            self._links[wire] = Link(self._recorder, name, wire.kind, wire.bytes_per_s)
        return self._links[wire]

    def run(
        self, collective: Collective, size_bytes: int, cores: Sequence[int], lnc: int, done: Action
    ) -> None:
        """Start a collective whose ranks are all ready. A round begins when the last has ended."""
        clock, rounds = self._recorder.clock, iter(self._plan(collective, size_bytes, cores, lnc))

        def advance() -> None:
            if (current := next(rounds, None)) is None:
                done()
                return
            parts = [(self.link(w), s * size_bytes, math.inf) for w, s in current.shares.items()]
            clock.after(current.latency_ps, lambda: transfer_together(parts, advance))

        reduces = collective is not Collective.ALL_GATHER and len(cores) > 1
        clock.after(self._spec.whole("collectives.reduce_setup") if reduces else 0, advance)

    def traffic(
        self, collective: Collective, size_bytes: int, cores: Sequence[int], lnc: int
    ) -> dict[Wire, float]:
        """The bytes that a collective puts on each wire."""
        totals: defaultdict[Wire, float] = defaultdict(float)
        for each in self._plan(collective, size_bytes, cores, lnc):
            for wire, share in each.shares.items():
                totals[wire] += share * size_bytes
        return dict(totals)

    def _plan(
        self, collective: Collective, size_bytes: int, cores: Sequence[int], lnc: int
    ) -> list[Round]:
        algorithm = algorithms.choose(self._spec, len(cores), size_bytes)
        key = collective, algorithm, tuple(cores), lnc
        if key not in self._plans:
            exchanges = algorithms.exchanges(collective, algorithm, len(cores))
            self._plans[key] = [self._round(each, cores, lnc) for each in exchanges]
        return self._plans[key]

    def _round(self, exchange: Exchange, cores: Sequence[int], lnc: int) -> Round:
        spec, channels = self._spec, topology.channels(self._spec, cores, lnc)
        share = exchange.share * exchange.steps / len(channels)
        ports = {core: topology.port(spec, core, lnc) for core in cores}
        per_chip = spec.whole("chip.cores") // lnc
        shares: defaultdict[Wire, float] = defaultdict(float)
        between: defaultdict[tuple[int, int], float] = defaultdict(float)
        for order, (sender, receiver) in product(channels, exchange.pairs):
            shares[ports[order[sender]]] += share
            between[order[sender] // per_chip, order[receiver] // per_chip] += share
        hops = 0
        for chips, total in between.items():
            wires = topology.route(spec, *chips)
            hops = max(hops, len(wires))
            for wire in wires:
                shares[wire] += total
        travel_ps = hops and hops * spec.whole("neuronlink.hop_latency")
        return Round(exchange.steps * (spec.whole("collectives.step") + travel_ps), dict(shares))


class IdleFabric(Fabric):
    """Links with a clock of their own, for timing a collective that has them to itself."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(Recorder(Clock()), "machine", spec)

    def time_ps(
        self, collective: Collective, size_bytes: int, cores: Sequence[int], lnc: int
    ) -> int:
        clock = self._recorder.clock
        start_ps = clock.now
        self.run(collective, size_bytes, cores, lnc, lambda: None)
        clock.advance()
        return clock.now - start_ps


def _fabric(machine: Machine) -> Fabric:
    return Fabric(machine.recorder, machine.name, machine.spec)
