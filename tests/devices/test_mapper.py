"""What the mapper makes of particular networks."""

import pytest

from cyclebed import InputError
from cyclebed.devices.neuron.instructions import Matmul, Transpose
from cyclebed.devices.neuron.program import SCALAR, TENSOR
from cyclebed.models.builder import GraphBuilder
from tests.devices.networks import built_in, gemm, mapped

HALVED_TRN2 = ("trn2.48xlarge", {"hbm.bandwidth": "1.45 TB/s"})


def passes(executable, kind=Matmul):
    works = [instruction.work for instruction in executable.program.streams[TENSOR]]
    return sum(work.passes for work in works if type(work) is kind)


@pytest.mark.parametrize(
    ("sizes", "tiles"), [((512, 128, 128), 1), ((513, 129, 129), 8), ((1, 4096, 1000), 256)]
)
def test_a_product_is_tiled_to_the_array(sizes, tiles):
    assert passes(mapped(gemm(*sizes))) == tiles


def test_fp8_contracts_twice_as_deep_on_trn2_and_four_times_on_trainium3():
    machines = ("inf2.xlarge", "trn2.48xlarge", "trainium3")
    assert [passes(mapped(gemm(512, 1024, 128), m, dtype="fp8", lnc=1)) for m in machines] == [
        8,
        4,
        2,
    ]


@pytest.mark.parametrize(("groups", "tiles"), [(1, 2 * 2), (2, 2), (256, 2)])
def test_a_convolution_makes_a_pass_for_each_tap(groups, tiles):
    net = GraphBuilder("conv")
    graph = net.build(
        y=net.conv(net.input("x", (1, 256, 16, 16)), 256, 3, padding=1, groups=groups)
    )
    assert (passes(mapped(graph)), passes(mapped(graph), Transpose)) == (9 * tiles, 0)


def test_only_the_ends_of_a_chain_of_products_are_transposed():
    net = GraphBuilder("mlp")
    x = net.input("x", (256, 256))
    for _ in range(5):
        x = net.pointwise("gelu", net.dense(x, 256))
    executable = mapped(net.build(y=x))
    assert passes(executable, Transpose) == 2 * 4
    # Bias and GELU are done by the one instruction that empties each bank.
    assert len(executable.program.streams[SCALAR]) == 5 * 2


def test_a_transformer_layer_fuses_to_nine_stages():
    stages = mapped(built_in("bert-base-uncased")).stages
    working = [
        s
        for s in stages
        if s.anchor.name.startswith("layer3.") and s.anchor.kind not in ("reshape", "transpose")
    ]
    assert [s.anchor.name.rpartition(".")[2] for s in working] == [
        "query", "key", "value", "scores", "output", "norm", "up", "down", "norm",
    ]  # fmt: skip


def test_what_fits_stays_in_sbuf_and_the_rest_spills():
    graph = built_in("resnet18", batch=4)
    roomy, usual, tight = (
        mapped(graph, set={"sbuf.capacity": f"{mib} MiB"}) for mib in (96, 24, 6)
    )
    unavoidable = roomy.constant_bytes + sum(t.size_bytes for t in graph.inputs + graph.outputs)
    assert (roomy.scratch_bytes, roomy.solo.hbm_bytes) == (0, pytest.approx(unavoidable, rel=0.01))
    assert roomy.solo.hbm_bytes < usual.solo.hbm_bytes < tight.solo.hbm_bytes
    assert usual.duration_ps < tight.duration_ps


def test_dma_hides_under_compute_and_compute_under_dma():
    for sizes in ((8192, 2048, 2048), (1, 8192, 8192)):
        solo = mapped(gemm(*sizes)).solo
        *_, second_ps, busiest_ps = sorted(solo.busy_ps())
        assert solo.duration_ps < busiest_ps + second_ps / 2


def test_tiles_that_cannot_fit_say_so():
    with pytest.raises(InputError, match=r"Cannot map conv1.*sbuf\.capacity"):
        assert mapped(built_in("resnet18"), set={"sbuf.capacity": "32 KiB"}).solo


def slowdown(batch, key, half):
    graph = built_in("bert-base-uncased", batch)
    return mapped(graph, set={key: half}).duration_ps / mapped(graph).duration_ps


def test_halving_dma_hurts_a_single_bert_more_than_a_batch():
    single, batched = (slowdown(b, "dma.engine_bandwidth", "8.5 GB/s") for b in (1, 16))
    assert single > 1.8
    assert batched < 1.15


def test_halving_the_tensor_clock_hurts_a_batch_more_than_a_single_bert():
    single, batched = (slowdown(b, "tensor.clock", "1.4 GHz") for b in (1, 16))
    assert single < 1.15
    assert batched > 1.45


def test_faster_hbm_alone_gains_nothing_on_inf2():
    assert slowdown(1, "hbm.bandwidth", "1640 GB/s") == 1


@pytest.mark.parametrize("machine", [("inf2.xlarge", {}), HALVED_TRN2])
@pytest.mark.parametrize(
    ("name", "batch"),
    [("bert-base-uncased", 1), ("gpt2", 3), ("vit-base-patch16-224", 1), ("resnet152", 1)],
)
def test_merged_tiles_and_layers_agree_with_unmerged_ones(machine, name, batch):
    merged, single = (
        mapped(built_in(name, batch), *machine, merge=merge) for merge in (True, False)
    )
    assert len(merged.solo.rows) < 0.8 * len(single.solo.rows)
    assert merged.duration_ps == pytest.approx(single.duration_ps, rel=0.01)
    assert merged.solo.busy_ps() == pytest.approx(single.solo.busy_ps(), rel=0.01)
    assert merged.solo.hbm_bytes == pytest.approx(single.solo.hbm_bytes, rel=0.01)


@pytest.mark.parametrize("shape", [(2**20,), (1, 1, 1024, 1024), (65536, 16)])
def test_the_shape_of_pointwise_work_does_not_matter(shape):
    def duration_ps(shape):
        net = GraphBuilder("relu")
        return mapped(net.build(y=net.pointwise("relu", net.input("x", shape)))).duration_ps

    assert duration_ps(shape) == duration_ps((1024, 1024))


def test_a_product_of_a_tensor_with_itself_keeps_it_until_the_end():
    net = GraphBuilder("gram")
    h = net.dense(net.input("x", (4096, 64)), 768)
    assert passes(mapped(net.build(y=net.matmul(h, net.transpose(h, (1, 0)))))) >= 8 * 6 * 32


@pytest.mark.parametrize("name", ["bert-base-uncased", "bert-large-uncased"])
@pytest.mark.parametrize(
    "better", [{"dma.engine_bandwidth": "26 GB/s"}, {"dma.startup": "650 ns"}, {"lnc": 2}]
)
def test_a_better_trn2_is_no_slower(name, better):
    usual = {"lnc": 1} if "lnc" in better else {}
    before, after = (mapped(built_in(name), "trn2.48xlarge", each) for each in (usual, better))
    assert after.duration_ps <= 1.01 * before.duration_ps
