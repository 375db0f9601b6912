"""The asynchronous API. The first four tests are the four examples of AWS's usage page."""

import os

import pytest

from cyclebed import Ref, Testbed
from cyclebed.runtimes import nrt
from tests.runtimes.session import Loaded, compiled, contents, init, out, tensor, wait


def test_example_schedule_until_the_queue_is_full(bed):
    model, seqs = Loaded(), []
    for _ in range(20):
        exec_ret, seq = Ref(), Ref()
        ret = nrt.nrta_execute_schedule(model.model, model.inputs, model.outputs, 0, exec_ret, seq)
        if ret == nrt.NRT_QUEUE_FULL:
            break
        assert ret == nrt.NRT_SUCCESS
        seqs.append(seq.value)
    assert [nrt.NRTA_SEQ_GET_SEQ_NUM(seq) for seq in seqs] == list(range(1, 9))
    wait(bed, seqs[-1])
    assert (exec_ret.value, seq.value) == (None, None)
    assert model.schedule() == seqs[-1] + 1


def test_example_wait_by_polling(bed):
    model, completed = Loaded(), Ref()
    start = bed.now
    model.execute()
    alone = bed.now - start
    start, last = bed.now, model.schedule()
    while True:
        nrt.nrta_get_sequence(0, nrt.NRTA_XU_COMPUTE, 0, completed)
        if completed.value >= last:
            break
        bed.sleep("1 us")
    assert bed.now - start == pytest.approx(alone, abs=2e-6)
    assert out(nrt.nrta_is_completed, last) is True


def test_example_statuses_are_written_at_completion(bed):
    model, exec_rets = Loaded(), [Ref() for _ in range(8)]
    results = iter([0, 0, float("nan"), 0, 0, 0, 0, 0])
    bed.set_outputs(model.model, lambda inputs: next(results))
    seqs = [model.schedule(ret) for ret in exec_rets]
    assert [ret.value for ret in exec_rets] == [None] * 8
    wait(bed, seqs[-1])
    errors = {req: ret.value for req, ret in enumerate(exec_rets) if ret.value != nrt.NRT_SUCCESS}
    assert errors == {2: nrt.NRT_EXEC_COMPLETED_WITH_NUM_ERR}


def test_example_count_pending_executions(bed):
    model = Loaded()
    seqs = [model.schedule() for _ in range(5)]

    def pending():
        last_completed = out(nrt.nrta_get_sequence, 0, nrt.NRTA_XU_COMPUTE, 0)
        assert nrt.NRTA_SEQ_GET_XU_ID(seqs[-1]) == nrt.NRTA_SEQ_GET_XU_ID(last_completed)
        return seqs[-1] - last_completed

    assert pending() == 5
    for left, seq in zip((4, 3, 2, 1, 0), seqs, strict=True):
        wait(bed, seq)
        assert pending() == left


def test_pipelining_copies_with_executions_beats_the_synchronous_loop(bed):
    slots, steps = [Loaded(compiled("resnet18", on="inf2.xlarge", batch=4))], 30
    slots.append(Loaded(slots[0].model))
    image, scores = (bytearray(info.size) for info in slots[0].infos)
    start = bed.now
    for _ in range(steps):
        slots[0].call()
    synchronous = bed.now - start

    def write(slot):
        return out(nrt.nrta_tensor_write, slot.tensors["input"], image, 0, len(image), 0, None)

    start, written = bed.now, write(slots[0])
    for step in range(steps):
        slot = slots[step % 2]
        wait(bed, written)
        executed, written = slot.schedule(), write(slots[1 - step % 2])
        wait(bed, executed)
        read = out(nrt.nrta_tensor_read, scores, slot.tensors["logits"], 0, len(scores), 1, None)
    wait(bed, read)
    assert bed.now - start < 0.8 * synchronous
    assert not bed.result().summary["warnings"]


def test_the_queue_depth_is_a_variable():
    with Testbed("inf2.xlarge", env={"NEURON_RT_XU_COMPUTE_MAX_QUEUED_REQUESTS": 2}):
        init()
        model = Loaded()
        schedule = nrt.nrta_execute_schedule
        statuses = [
            schedule(model.model, model.inputs, model.outputs, 0, None, Ref()) for _ in "abc"
        ]
    assert statuses == [nrt.NRT_SUCCESS, nrt.NRT_SUCCESS, nrt.NRT_QUEUE_FULL]


def test_a_queue_keeps_its_order_and_two_queues_overlap(bed):
    big, small, data = tensor(10**7), tensor(4), bytes(10**7)
    slow = out(nrt.nrta_tensor_write, big, data, 0, len(data), 0, None)
    behind = out(nrt.nrta_tensor_write, small, b"late", 0, 4, 0, None)
    beside = out(nrt.nrta_tensor_write, small, b"soon", 0, 4, 1, None)
    assert behind == slow + 1
    assert nrt.NRTA_SEQ_GET_XU_ID(beside) != nrt.NRTA_SEQ_GET_XU_ID(slow)
    wait(bed, beside)
    assert (out(nrt.nrta_is_completed, slow), contents(small)) == (False, b"soon")
    wait(bed, out(nrt.nrta_tensor_copy, small, 0, small, 2, 2, 0, None))
    assert contents(small) == b"lala"


def test_an_execution_does_not_wait_for_its_input(bed):
    model, seen = Loaded(), []
    bed.set_outputs(model.model, lambda inputs: seen.append(inputs["input"].any()) or 0)
    size = model.infos[0].size
    out(nrt.nrta_tensor_write, model.tensors["input"], b"\1" * size, 0, size, 0, None)
    wait(bed, model.schedule())
    model.execute()
    assert seen == [False, True]
    assert "still under way" in bed.result().summary["warnings"][0]


def test_refused_requests_get_no_id(bed):
    model, made, seq = Loaded(), tensor(4), Ref()
    statuses = [
        nrt.nrta_execute_schedule(model.model, model.inputs, model.outputs, 1, None, seq),
        nrt.nrta_execute_schedule(model.model, model.outputs, model.outputs, 0, None, seq),
        nrt.nrta_tensor_write(made, b"abcd", 0, 4, 2, None, seq),
        nrt.nrta_tensor_read(bytearray(4), made, 1, 4, 0, None, seq),
        nrt.nrta_tensor_copy(made, 0, tensor(4, vnc=1), 0, 4, 0, None, seq),
        nrt.nrta_get_sequence(2, nrt.NRTA_XU_COMPUTE, 0, seq),
        nrt.nrta_get_sequence(0, nrt.NRTA_XU_TYPE_NUM, 0, seq),
        nrt.nrta_is_completed(0, seq),
        nrt.nrta_is_completed(model.schedule() + 1, seq),
    ]
    assert (set(statuses), seq.value) == ({nrt.NRT_INVALID}, None)


def test_a_failure_that_is_not_fatal_leaves_later_requests_alone(bed):
    model = Loaded()
    doomed, rets = Loaded(model.model), [Ref(), Ref(), Ref()]
    seqs = [each.schedule(ret) for each, ret in zip((model, doomed, model), rets, strict=True)]
    nrt.nrt_tensor_free(Ref(doomed.tensors["input"]))
    wait(bed, seqs[-1])
    assert [ret.value for ret in rets] == [nrt.NRT_SUCCESS, nrt.NRT_INVALID_HANDLE, nrt.NRT_SUCCESS]


@pytest.mark.parametrize(
    ("machine", "detail"),
    [("inf2.xlarge", "tile"), ("trainium3", "tile"), ("trainium3", "request")],
)
def test_a_timeout_disables_its_unit_until_the_runtime_restarts(machine, detail):
    neff = compiled("resnet18", on=machine)
    with Testbed(machine, detail=detail, env={"NEURON_RT_EXEC_TIMEOUT": "0.0001"}) as bed:
        init()
        slow = Loaded(neff)
        del bed.environ["NEURON_RT_EXEC_TIMEOUT"]  # it was read at load
        healthy, rets = Loaded(neff, vnc=1), [Ref(), Ref()]
        wait(bed, [slow.schedule(ret) for ret in rets][-1])
        assert [ret.value for ret in rets] == [nrt.NRT_TIMEOUT, nrt.NRT_EXEC_UNIT_UNRECOVERABLE]
        assert slow.execute() == nrt.NRT_EXEC_UNIT_UNRECOVERABLE
        assert healthy.execute() == nrt.NRT_SUCCESS
        wait(bed, out(nrt.nrta_tensor_write, slow.tensors["input"], b"x", 0, 1, 0, None))
        held = bed.result().summary["resources"]["machine/0/chip0/core0"]["utilization"]
        assert held * bed.now == pytest.approx(1e-4, rel=0.01)
        nrt.nrt_close()
        init()
        assert Loaded(neff).execute() == nrt.NRT_SUCCESS


def test_while_closing_queued_work_finishes_and_new_work_is_refused(bed):
    model, rets = Loaded(), [Ref() for _ in range(3)]
    seqs = [model.schedule(ret) for ret in rets]
    closer = bed.spawn(nrt.nrt_close)
    bed.sleep("10 us")
    assert model.execute() == nrt.NRT_CLOSED
    assert out(nrt.nrta_is_completed, seqs[-1]) is False
    bed.join(closer)
    assert [ret.value for ret in rets] == [nrt.NRT_SUCCESS] * 3


def test_unloading_waits_for_queued_executions(bed):
    model, ret = Loaded(), Ref()
    model.schedule(ret)
    assert nrt.nrt_unload(model.model) == ret.value == nrt.NRT_SUCCESS


@pytest.fixture
def pipes():
    made = [os.pipe() for _ in range(2)]
    yield made
    for fd in (fd for pair in made for fd in pair):
        os.close(fd)


def test_an_event_for_one_request(bed, pipes):
    (old_read, old_write), (read, write) = pipes
    model, ret = Loaded(), Ref()
    first, second = model.schedule(), model.schedule(ret)
    register = nrt.nrta_event_register_seq_id_completion
    register(first, old_write), register(first, -1)
    register(second, old_write), register(second, write)
    assert bed.wait_readable([old_read, read]) == [read]
    assert (ret.value, out(nrt.nrta_is_completed, second)) == (nrt.NRT_SUCCESS, True)
    register(first, old_write)
    assert bed.wait_readable([old_read], 0) == [old_read]
    assert register(second + 1, write) == register(second, 10**6) == nrt.NRT_INVALID


def test_an_event_for_each_completion_of_a_unit(bed, pipes):
    (read, write), _ = pipes
    model = Loaded()
    assert (
        nrt.nrta_event_register_xu_completion(0, nrt.NRTA_XU_COMPUTE, 0, write) == nrt.NRT_SUCCESS
    )
    wait(bed, [model.schedule() for _ in range(3)][-1])
    nrt.nrta_event_register_xu_completion(0, nrt.NRTA_XU_COMPUTE, 0, -1)
    model.execute()
    assert os.read(read, 100) == (1).to_bytes(8, "little") * 3


def test_a_copy_can_be_queued_on_another_core(bed):
    made = tensor(4)
    assert nrt.nrta_tensor_write(made, b"abcd", 0, 4, 0, None, seq := Ref(), lnc_idx=1) == 0
    wait(bed, seq.value)
    last = [out(nrt.nrta_get_sequence, lnc, nrt.NRTA_XU_TENSOR_OP, 0) for lnc in (0, 1)]
    assert (nrt.NRTA_SEQ_GET_SEQ_NUM(last[0]), last[1], contents(made)) == (0, seq.value, b"abcd")
    assert (
        nrt.nrta_tensor_read(bytearray(4), made, 0, 4, 0, None, seq, lnc_idx=2) == nrt.NRT_INVALID
    )
