import numpy as np
import pytest

from cyclebed import Ref, Testbed
from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.models import decoders
from cyclebed.runtimes import nrt
from tests.runtimes.session import Loaded, compiled, contents, init, out, tensor, wait

ON = "inf2.24xlarge"
FLOAT32, ADD = nrt.NRT_DTYPE_FLOAT32, nrt.NRT_OP_ADD


def prepare(rank, ranks, data, size, cc_op=nrt.NRT_CC_ALLREDUCE, dtype=FLOAT32, op=ADD, vnc=None):
    vnc, context = rank if vnc is None else vnc, Ref()
    assert nrt.nrt_cc_global_comm_init(vnc, rank, ranks) == nrt.NRT_SUCCESS
    source, target = tensor(data.nbytes, vnc), tensor(size, vnc)
    nrt.nrt_tensor_write(source, data, 0, data.nbytes)
    comm = nrt.nrt_cc_comm_t(list(range(ranks)), rank, ranks, rank, ranks, vnc)
    lists = (nrt.nrt_tensor_list_t([each], 1) for each in (source, target))
    return nrt.nrta_cc_prepare(comm, *lists, dtype, op, cc_op, context), context.value, target


def start(*args, **options):
    _, context, target = prepare(*args, **options)
    return out(nrt.nrta_cc_schedule, context, 0, ret := Ref()), ret, target


def reasons(bed):
    return " ".join(call["reason"] for call in bed.result().summary["failed_calls"])


@pytest.mark.parametrize(
    ("cc_op", "op", "expected"),
    [
        (nrt.NRT_CC_ALLREDUCE, ADD, [[6, 12, 18]] * 3),
        (nrt.NRT_CC_ALLREDUCE, nrt.NRT_OP_MAX, [[3, 6, 9]] * 3),
        (nrt.NRT_CC_REDUCESCATTER, ADD, [[6], [12], [18]]),
        (nrt.NRT_CC_ALLGATHER, nrt.NRT_OP_INVALID, [[1, 2, 3, 2, 4, 6, 3, 6, 9]] * 3),
    ],
)
def test_processes_exchange_real_data(cc_op, op, expected):
    def main(rank):
        init()
        data = np.float32([1, 2, 3]) * (rank + 1)
        seq, ret, target = start(rank, 3, data, 4 * len(expected[0]), cc_op, op=op, vnc=0)
        wait(bed, seq)
        assert ret.value == nrt.NRT_SUCCESS
        return np.frombuffer(contents(target), np.float32).tolist()

    with Testbed(ON) as bed:
        ranks = [bed.spawn_process(main, i, env={"NEURON_RT_VISIBLE_CORES": i}) for i in range(3)]
        assert [bed.join(each) for each in ranks] == expected
    resources = bed.result().summary["resources"].values()
    assert any(each["kind"] == "neuronlink" for each in resources)


def test_bf16_is_summed_as_numbers_and_takes_the_links_time():
    with Testbed(ON) as bed:
        init()
        data = np.full(2**21, 0x3FC0, np.uint16)  # 1.5
        runs = [start(i, 2, data, data.nbytes, dtype=nrt.NRT_DTYPE_BFLOAT16) for i in range(2)]
        began = bed.now
        wait(bed, runs[0][0], "1 us")
        assert 2**22 / 57e9 < bed.now - began < 2**22 / 57e9 + 100e-6
        assert set(np.frombuffer(contents(runs[1][2]), np.uint16)) == {0x4040}  # 3


def test_a_missing_rank_is_named():
    with Testbed(ON) as bed:
        init()
        runs = [start(rank, 4, np.float32([1]), 4) for rank in range(2)]
        nrt.nrt_build_global_comm(2, 2, 4)
        bed.sleep("31 s")
        assert [ret.value for _, ret, _ in runs] == [nrt.NRT_TIMEOUT] * 2
    assert "ranks 0, 1 waited" in reasons(bed)
    assert "rank 2, which has not come to it, and rank 3, which has not joined" in reasons(bed)


def test_ranks_that_disagree_all_fail():
    with Testbed(ON) as bed:
        init()
        runs = [start(i, 2, np.zeros(i + 1, np.float32), 4 * (i + 1)) for i in range(2)]
        bed.sleep("1 ms")
        assert [ret.value for _, ret, _ in runs] == [nrt.NRT_INVALID] * 2
    assert "rank 1 has the all-reduce of 8 bytes" in reasons(bed)


def test_bad_calls_are_refused():
    with Testbed(ON):
        init()
        one = np.float32([1])
        assert prepare(0, 1, one, 8)[0] == nrt.NRT_INVALID
        assert prepare(0, 1, one, 4, op=nrt.NRT_OP_FMA)[0] == nrt.NRT_INVALID
        for place in ((1, 0, 1), (1, 1, 2), (1, 1, 1)):
            assert nrt.nrt_build_global_comm(*place) == nrt.NRT_INVALID
        context = prepare(0, 1, one, 4)[1]
        statuses = [nrt.nrta_cc_schedule(context, queue, None, Ref()) for queue in (1, 0, 0)]
        assert statuses == [nrt.NRT_INVALID, nrt.NRT_SUCCESS, nrt.NRT_INVALID_HANDLE]


def test_the_ranks_of_a_decoder_meet_when_they_execute():
    neff = compiled("gpt2", on=ON, tp=2)
    step = ShardedDecoder(decoders.load("gpt2"), catalog.load(ON), 2).prefill(1, 128)
    with Testbed(ON) as bed:
        init()
        assert nrt.nrt_load(neff, len(neff), 0, -1, Ref()) == nrt.NRT_INVALID
        first, second = (
            Loaded(out(nrt.nrt_load_collectives, neff, len(neff), i, -1, i, 2), i) for i in range(2)
        )
        early = bed.spawn(first.execute)
        bed.sleep("1 s")
        began = bed.now
        assert second.execute() == bed.join(early) == nrt.NRT_SUCCESS
        assert bed.now - began == pytest.approx(step.device_ps / 1e12 + 71e-6, abs=20e-6)
        assert first.execute() == nrt.NRT_TIMEOUT
    assert "for rank 1, which has not come" in reasons(bed)
