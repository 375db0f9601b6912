"""What must hold of every mapping, on random networks and machines."""

from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.hbm import HbmStack
from cyclebed.devices.neuron.program import Space
from cyclebed.devices.neuron.sequencer import ProgramRun
from cyclebed.models.graph import Kind
from cyclebed.sim.clock import Clock
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND
from tests.devices.networks import mapped, networks

machines = st.sampled_from(
    [
        ("inf2.xlarge", {}),
        ("inf2.xlarge", {"sbuf.capacity": "3 MiB"}),
        ("inf2.xlarge", {"hbm.bandwidth": "100 GB/s"}),
        ("inf2.xlarge", {"core.partitions": 64, "psum.banks": 4}),
        ("trn2.48xlarge", {}),
        ("trainium3", {"lnc": 1}),
    ]
)
dtypes = st.sampled_from(["bf16", "fp32", "fp8", "int8"])


@given(networks, machines, dtypes)
def test_no_run_beats_the_roofline(graph, machine, dtype):
    executable = mapped(graph, *machine, dtype=dtype)
    spec, cores = executable.spec, executable.cores
    speedup = {"fp32": 1 / 4, "fp8": spec["tensor.fp8_depth"]}.get(dtype, 1)
    macs_per_s = cores * spec["core.partitions"] ** 2 * spec["tensor.clock"] * speedup
    bytes_per_s = min(
        spec["hbm.bandwidth"] / spec["hbm.stacks"], cores * 16 * spec["dma.engine_bandwidth"]
    )
    weights = [
        op.weights[0]
        for op in graph.operators
        if op.kind in (Kind.MATMUL, Kind.CONV) and op.weights
    ]
    weight_bytes = sum(w.elements for w in weights) * {"bf16": 2, "fp32": 4}.get(dtype, 1)
    least_bytes = weight_bytes + sum(tensor.size_bytes for tensor in graph.outputs)

    tensor_ps = executable.solo.busy_ps()[0]
    assert executable.duration_ps >= tensor_ps >= 0.999 * graph.macs / macs_per_s * SECOND
    assert executable.solo.hbm_bytes * cores >= least_bytes
    assert (
        executable.duration_ps >= 0.999 * executable.solo.hbm_bytes * cores / bytes_per_s * SECOND
    )


@settings(max_examples=20)
@given(networks, machines)
def test_merged_tiles_agree_with_single_ones(graph, machine):
    merged, single = (mapped(graph, *machine, merge=merge) for merge in (True, False))
    assert merged.duration_ps == pytest.approx(single.duration_ps, rel=0.01)


@given(networks, machines)
def test_sbuf_is_never_overfull_and_nothing_is_read_before_it_is_written(graph, machine):
    executable = mapped(graph, *machine)
    spec, recorder = executable.spec, Recorder(Clock())
    core = NeuronCore(recorder, "core", spec, HbmStack(recorder, "chip", 0, spec))
    run = ProgramRun(core, executable.program, lambda: None)
    recorder.clock.advance()

    writes, reads = defaultdict(list), defaultdict(list)
    for stream in run.streams.values():
        for instruction, *times in zip(
            stream.instructions, stream.starts, stream.ends, strict=True
        ):
            writes[instruction.writes].append(times)
            for buffer in instruction.reads:
                reads[buffer].append(times)
    for buffer, times in reads.items():
        assert min(start for start, _ in times) >= min(end for _, end in writes[buffer])

    changes = []
    for buffer in (buffer for buffer in writes if buffer.space is Space.SBUF):
        changes.append((min(start for start, _ in writes[buffer]), buffer.partition_bytes))
        changes.append(
            (max(end for _, end in writes[buffer] + reads[buffer]), -buffer.partition_bytes)
        )
    held = 0
    for _, change in sorted(changes):
        held += change
        assert held * spec["core.partitions"] <= spec["sbuf.capacity"]
