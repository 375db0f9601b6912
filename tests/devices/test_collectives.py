import pytest

from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore import algorithms, topology
from cyclebed.devices.neuron.multicore.algorithms import Collective
from cyclebed.devices.neuron.multicore.fabric import Fabric, IdleFabric
from cyclebed.sim.clock import Clock
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND

US = SECOND // 10**6
TEXTBOOK = {
    "neuronlink.bandwidth": "1000 TB/s",
    "neuronlink.hop_latency": "0 us",
    "collectives.reduce_setup": "0 us",
    "collectives.step": "5 us",
    "collectives.core_bandwidth": "50 GB/s",
}


def time_us(machine, collective, size_bytes, ranks, figures=None):
    fabric = IdleFabric(catalog.load(machine, figures))
    return fabric.time_ps(collective, size_bytes, range(ranks), 1) / US


@pytest.mark.parametrize("collective", Collective)
@pytest.mark.parametrize(
    ("size_bytes", "ranks", "steps"),
    [
        (999_999, 32, 1),
        (10**6, 32, 5),
        (56 * 10**6, 8, 3),
        (10**8, 32, 16),
        (10**7, 24, 12),
        (10**7, 5, 4),
    ],
)
def test_time_is_steps_of_latency_and_the_least_bytes(collective, size_bytes, ranks, steps):
    phases = 2 if collective is Collective.ALL_REDUCE else 1
    expected = phases * (steps * 5 + size_bytes * (ranks - 1) / ranks / 50e3)
    assert time_us("trn1.32xlarge", collective, size_bytes, ranks, TEXTBOOK) == pytest.approx(
        expected
    )


def test_a_ring_of_chips_is_limited_by_both_directions_of_its_links():
    figures = TEXTBOOK | {"neuronlink.bandwidth": "40 GB/s", "collectives.step": "0 us"}
    figures |= {"chips": 5, "chip.cores": 1, "hbm.stacks": 1}
    found = time_us("inf2.48xlarge", Collective.ALL_REDUCE, 10**9, 5, figures)
    assert found == pytest.approx(2 * 4 / 5 * 1e9 / (2 * 10e3))


@pytest.mark.parametrize(
    ("machine", "target", "hops", "gb_s"),
    [
        ("inf2.48xlarge", 6, 6, 48 * 2**30 / 1e9),
        ("inf2.48xlarge", 11, 1, 48 * 2**30 / 1e9),
        ("trn1.32xlarge", 10, 4, 48 * 2**30 / 1e9),
        ("trn2.48xlarge", 15, 2, 128),
        ("trn2-ultraserver", 48, 1, 64),
        ("trn3-ultraserver-gen2", 143, 2, 1024 * 2**30 / 1e9),
    ],
)
def test_routes_take_the_shortest_way(machine, target, hops, gb_s):
    wires = topology.route(catalog.load(machine), 0, target)
    assert [wire.bytes_per_s / 1e9 for wire in wires] == pytest.approx([gb_s] * hops)


def test_a_whole_torus_uses_all_its_links():
    fabric = IdleFabric(catalog.load("trn1.32xlarge"))
    traffic = fabric.traffic(Collective.ALL_REDUCE, 10**9, range(32), 1)
    loads = [size for wire, size in traffic.items() if wire.kind == "neuronlink"]
    assert len(loads) == 16 * 4


def test_links_are_made_when_used_and_are_shared():
    spec, recorder, ends = catalog.load("inf2.48xlarge", TEXTBOOK), Recorder(Clock()), []
    fabric = Fabric(recorder, "m", spec)
    assert not recorder.meters
    for _ in range(2):
        fabric.run(Collective.ALL_GATHER, 10**8, [0, 1], 1, lambda: ends.append(recorder.clock.now))
    recorder.clock.advance()
    assert ends == [(5 + 2 * 1000) * US] * 2
    assert list(recorder.meters) == ["m/chip0/send0", "m/chip0/send1"]


def test_one_rank_has_nothing_to_do():
    assert algorithms.exchanges(Collective.ALL_REDUCE, algorithms.mesh, 1) == []
    assert time_us("inf2.xlarge", Collective.ALL_REDUCE, 10**6, 1) == 0


@pytest.mark.parametrize(("mib", "sample_us"), [(4, 107), (16, 332), (64, 1214), (1024, 18930)])
def test_large_all_reduces_are_near_the_published_samples(mib, sample_us):
    found = time_us("trn1.32xlarge", Collective.ALL_REDUCE, mib * 2**20, 2)
    assert found == pytest.approx(sample_us, rel=0.15)
