import csv
from dataclasses import replace

import pytest

from cyclebed import InputError
from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.sharding import allowed_tp, shard
from cyclebed.models import decoders
from cyclebed.models.decoders import reader
from cyclebed.sim.units import MS, SECOND

LLAMA = decoders.load("llama-3.1-8b")


def sharded(model=LLAMA, on="trn1.32xlarge", tp=32, figures=None, **options):
    return ShardedDecoder(model, catalog.load(on, figures), tp, **options)


def of_type(kind):
    return reader.from_config({"model_type": kind}, name=kind)


@pytest.mark.parametrize(
    ("tp", "heads", "kv_heads"), [(2, 16, 4), (8, 4, 1), (32, 1, 1), (24, 2, 2), (64, 1, 1)]
)
def test_heads_are_padded_and_kv_heads_copied(tp, heads, kv_heads):
    rank = shard(LLAMA, tp)
    assert (rank.heads, rank.kv_heads) == (heads, kv_heads)


def test_the_degrees_that_a_machine_allows():
    assert allowed_tp(catalog.load("inf2.48xlarge"), 1) == [1, 2, 4, 6, 8, 12, 16, 24]
    assert allowed_tp(catalog.load("trn2.48xlarge"), 2) == [1, 2, 4, 8, 16, 32, 64]
    with pytest.raises(InputError, match="tp can be 1, 2"):
        sharded(on="inf2.xlarge", tp=4)


def test_memory_is_the_weights_and_the_cache():
    model = sharded(on="trn2.48xlarge", tp=8)
    memory = model.memory(32, 16384)
    assert memory["constants"] == pytest.approx(2 * 8.03e9 / 8, rel=0.001)
    assert memory["kv_cache"] == 32 * 16384 * (2 * 32 * 128 * 2)
    assert model.smallest_tp(32, 16384) == 4
    big = decoders.load("llama-3.1-70b")
    assert sharded(big).smallest_tp(1, 2048) == 16
    assert sharded(big, weight_dtype="int8").smallest_tp(1, 2048) == 8
    assert sharded(big, on="inf2.xlarge", tp=2).smallest_tp(1, 2048) is None


@pytest.mark.parametrize(("weight_dtype", "layer_bytes"), [(None, 2), ("int8", 1)])
def test_a_decode_step_reads_the_weights_and_the_cache_once(weight_dtype, layer_bytes):
    model = sharded(tp=8, weight_dtype=weight_dtype)
    step = model.decode(4, 4096)
    expected = (6.98e9 * layer_bytes + 128256 * 4096 * 2) / 8 + 4 * 4096 * model.kv_bytes_per_token
    assert step.hbm_bytes == pytest.approx(expected, rel=0.015)
    assert step.device_ps > step.busy_ps[0]["dma"] > expected / 272e9 * SECOND
    assert model.decode(4, 4096) is step


@pytest.mark.parametrize("kind", ["qwen3", "qwen2_moe", "opt"])
def test_the_graphs_do_the_models_arithmetic(kind):
    model = sharded(replace(of_type(kind), vocabulary=1000), tp=4)
    step = model.prefill(2, 120)
    rows = step.operators()
    assert sum(row["macs"] for row in rows) == pytest.approx(
        2 * model.rank.prefill_macs(120), rel=0.01
    )
    assert sum(row["time_ms"] for row in rows) == pytest.approx(step.device_ps / MS, abs=0.011)


def test_each_layer_has_two_all_reduces():
    step = sharded(tp=2).decode(8, 128)
    each_sends = (2 * 32 + 1) * 8 * 4096 * 2
    assert list(step.link_bytes.values()) == pytest.approx([each_sends] * 2, rel=1e-4)


def test_a_window_bounds_the_cache_and_the_step():
    model = sharded(of_type("mistral"))
    assert model.kv_bytes(32768) == model.kv_bytes(4096) == 2 * model.kv_bytes(2048)
    assert model.decode(1, 32768).device_ps == model.decode(1, 4096).device_ps


def test_one_token_reads_only_its_own_experts():
    model = sharded(of_type("mixtral"), tp=8)
    assert model.decode(1, 128).hbm_bytes == pytest.approx(2 * 12.75e9 / 8, rel=0.01)
    assert model.decode(32, 128).hbm_bytes == pytest.approx(2 * 46.6e9 / 8, rel=0.03)


def test_single_cores_share_their_stack_with_a_neighbour():
    slow = {"hbm.bandwidth": "800 GB/s"}
    pairs = sharded(on="trn2.48xlarge", tp=8, figures=slow)
    singles = sharded(on="trn2.48xlarge", tp=16, lnc=1, figures=slow)
    assert singles.memory_limit_bytes == pairs.memory_limit_bytes / 2 == 12 * 2**30
    step = singles.decode(1, 128)
    assert step.busy_ps[0]["dma"] == pytest.approx(step.hbm_bytes / 100e9 * SECOND, rel=0.1)
    assert len(pairs.decode(1, 128).busy_ps) == 2


def test_bad_sizes_and_types_are_refused():
    with pytest.raises(InputError, match="learned 2048 positions"):
        sharded(of_type("opt"), tp=2).prefill(1, 4096)
    with pytest.raises(InputError, match="at least 1"):
        sharded().decode(0, 128)
    with pytest.raises(InputError, match="weight dtype 'int3'"):
        sharded(weight_dtype="int3")


@pytest.mark.parametrize("name", ["m083", "m101", "m108"])
def test_steps_are_near_those_that_aws_measured(name, shared_data):
    with (shared_data / "neuron_measurements.csv").open(encoding="utf-8") as file:
        row = next(row for row in csv.DictReader(file) if row["id"] == name)
    decoder = decoders.load(shared_data / "configs" / row["config"])
    model = sharded(
        decoder, row["instance"], int(row["tp_degree"]), weight_dtype=row["weight_dtype"]
    )
    prefill = model.prefill(int(row["batch"]), int(row["input_tokens"]))
    decode = model.decode(int(row["batch"]), int(row["seq_len"]))
    assert prefill.duration_ps / MS == pytest.approx(float(row["ttft_ms"]), rel=0.2)
    assert decode.duration_ps / MS == pytest.approx(float(row["tpot_ms"]), rel=0.15)
