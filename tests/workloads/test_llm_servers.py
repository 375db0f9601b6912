"""LLM servers and their features, against the vendors' rules and against arithmetic."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError
from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore import sharding
from cyclebed.devices.neuron.multicore.compilation import Compilation
from cyclebed.devices.neuron.multicore.experts import expert_work
from cyclebed.models import decoders
from cyclebed.models.decoders.decoder import Experts
from cyclebed.workloads.llm.buckets import Buckets
from cyclebed.workloads.llm.deployment import Deployment
from cyclebed.workloads.llm.prefix_cache import PrefixCache

TINY = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 8192,
}
ONE = {"kind": "fixed", "rate": "1/s", "count": 1}
GIB = 2**30


def closed(clients, count):
    return {"kind": "closed", "clients": clients, "count": count}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    (file := tmp_path_factory.mktemp("tiny") / "config.json").write_text(json.dumps(TINY))
    return str(file)


@pytest.fixture(scope="module")
def scenario(tiny):
    def scenario(on="inf2.xlarge", figures=None, count=1, top=None, **keys):
        workload = {"kind": "llm", "on": "m", "model": tiny, "tp": 2, "max_batch": 4}
        workload |= {"max_seq_len": 512, "input_tokens": 100, "output_tokens": 11, "arrivals": ONE}
        machines = {"m": {"type": on, "count": count, "set": figures or {}}}
        if "prefill" in keys:
            machines["p"] = machines["m"]
        workload = {key: value for key, value in (workload | keys).items() if value is not None}
        return {"machines": machines, "workloads": {"w": workload}, **(top or {})}

    return scenario


@pytest.fixture(scope="module")
def run(scenario):
    return lambda *a, **keys: cyclebed.run(scenario(*a, **keys)).summary["workloads"]["w"]


@pytest.fixture(scope="module")
def deploy(scenario):
    def deploy(on="inf2.xlarge", **keys):
        table = scenarios.load(scenario(on, **keys)).workloads["w"]
        model = decoders.load(table.model)
        return Deployment(table, model, table.max_seq_len, catalog.load(on), False)

    return deploy


@pytest.mark.parametrize(
    ("on", "server"),
    [("inf2.xlarge", "nxdi"), ("trn2.3xlarge", "nxdi"), ("trainium3", "vllm-neuron")],
)
def test_each_chip_has_the_server_that_aws_gives_it(run, on, server):
    summary = run(on)
    assert (summary["server"], summary["obstacles"]) == (server, [])


def test_nxdi_buckets_are_those_of_its_guide(deploy):
    buckets = Buckets(deploy(max_seq_len=5000))
    assert buckets.prompts.buckets == [128, 256, 512, 1024, 2048, 5000]
    assert [buckets.prompts[n] for n in (1023, 1024, 5000)] == [1024, 2048, 5000]
    assert buckets.batches[1] == 4
    cached = Buckets(deploy(max_seq_len=4096, prefix_cache=True))
    assert cached.prefill(900 - 640, 640) == (512, 512)
    assert cached.prefill(800 - 128, 128) == (1024, 0)
    assert (cached.contexts[1], cached.prompts[1024]) == (256, 1024)


def test_vllm_neuron_pads_the_length_of_a_decode_and_not_its_batch(deploy):
    buckets = Buckets(deploy("trn2.3xlarge", server="vllm-neuron", max_seq_len=4096))
    assert (buckets.batches[1], buckets.contexts[1], buckets.prompts[1024]) == (1, 4096, 1024)


def test_one_bucket_pads_a_chunks_keys_whether_it_is_listed_or_the_servers_own(deploy):
    for buckets in (None, [4096]):
        deployment = deploy(server="optimum", max_seq_len=4096, prefill_chunk=1024, buckets=buckets)
        assert Buckets(deployment).prefill(1024, 0) == (1024, 3072)


def test_max_seq_len_holds_the_buckets_of_prefill_too(run):
    assert (
        run(max_seq_len=None, prefill_buckets=[1024], decode_buckets=[256])["max_seq_len"] == 1024
    )


def test_vllm_neuron_gives_its_cache_three_tenths_of_nine_tenths(deploy):
    keys = {"model": "llama-3.1-8b", "tp": 4, "max_batch": 64, "max_seq_len": 8192}
    deployment = deploy("trn2.3xlarge", server="vllm-neuron", **keys)
    assert deployment.cache_bytes == int(24 * GIB * 0.9 * 0.3)
    assert deployment.reserved_bytes(10) == 8192 * 32 * 2 * 2 * 128 * 2
    assert "runs 25 at once" in " ".join(deployment.warnings())


def test_an_fp8_cache_is_half_the_size(deploy):
    assert 2 * deploy(kv_dtype="fp8").kv_bytes(100) == deploy().kv_bytes(100)


def test_kv_heads_that_divide_tp_stay_single_though_the_query_heads_are_padded(tmp_path):
    config = TINY | {"hidden_size": 28 * 8, "num_attention_heads": 28, "num_key_value_heads": 4}
    (file := tmp_path / "config.json").write_text(json.dumps(config))
    rank = sharding.shard(decoders.load(file), 8, shares_kv_heads=True)
    assert (rank.heads, rank.kv_heads) == (4, 1)


@pytest.mark.parametrize(
    ("rules", "tokens", "is_prompt", "runs", "rows"),
    [
        ({"expert_prefill": "blocks"}, 4096, True, 4096 * 8 // 512 + 127, 512),
        ({"expert_prefill": "all"}, 4096, True, 128, 4096),
        ({"expert_prefill": "all", "ep": 4}, 4096, True, 32, 4096),
        ({"expert_decode": "selective"}, 8, False, 64, 1),
        ({"expert_decode": "selective"}, 16, False, 128, 16),
    ],
)
def test_experts_run_as_nxd_inference_describes(rules, tokens, is_prompt, runs, rows):
    experts = Experts(count=128, active=8, inner_width=768, shared_width=0, layers=1)
    work = expert_work(experts, tokens, Compilation(expert_block=512, **rules), is_prompt=is_prompt)
    assert work[:2] == (runs, rows)


def test_padding_is_the_positions_that_held_no_token(run):
    assert run()["padding_share"] == pytest.approx(1 - (100 + 10) / (128 + 10 * 4))
    assert run(server="ideal")["padding_share"] == pytest.approx(1 - 110 / 138)


def test_sampling_on_the_cpu_costs_each_place_and_each_running_request(run):
    figures = {"servers.nxdi.host_logit": "1 us", "servers.nxdi.host_sampling": "3 us"}
    for users in (1, 3):
        device = run(arrivals=closed(users, users))["itl_ms"]["p50"]
        cpu = run(figures=figures, sampling="cpu", arrivals=closed(users, users))["itl_ms"]["p50"]
        assert cpu - device == pytest.approx(4 * 1 + users * 3, rel=0.005)


def test_overlap_hides_the_shorter_of_host_and_device_in_all_steps_but_the_first(run):
    figures = {"servers.nxdi.host_step": "20 ms", "runtime.launch": "1 ms"}
    apart, overlapped = (run(figures=figures, overlap=x)["itl_ms"] for x in (False, True))
    assert overlapped["p50"] == pytest.approx(21)
    assert overlapped["max"] == pytest.approx(apart["p50"])


def test_prompts_that_are_answered_together_all_wait_for_the_last(run):
    alone = run()["ttft_ms"]["max"]
    singly, together = (run(prompts=x, arrivals=closed(4, 4)) for x in ("singly", "together"))
    assert singly["ttft_ms"]["mean"] == pytest.approx(2.5 * alone)
    assert together["ttft_ms"]["mean"] == pytest.approx(4 * alone)


@pytest.mark.parametrize("server", ["nxdi", "tgi", "ideal"])
def test_the_gaps_add_up_to_the_time_spent_decoding(run, server):
    arrivals = {"kind": "poisson", "rate": "60/s", "count": 60}
    summary = run(server=server, arrivals=arrivals, output_tokens={"values": [1, 2, 30]})
    gaps = summary["output_tokens"] - summary["completed"]
    decoding_ms = summary["breakdown_ms"]["decode"] * summary["completed"]
    assert summary["itl_ms"]["mean"] * gaps == pytest.approx(decoding_ms)


def test_goodput_counts_the_requests_that_meet_the_slo_themselves(run):
    alone = run()["ttft_ms"]["max"]
    summary = run(arrivals=closed(4, 4), slo={"ttft_p99": f"{1.5 * alone} ms"})
    assert summary["goodput_per_s"] == pytest.approx(summary["throughput_per_s"] / 4)
    # Only the last to be read is stalled by no other prompt.
    bound_ms = summary["itl_ms"]["p50"] + alone / 2
    summary = run(arrivals=closed(4, 4), slo={"itl_max": f"{bound_ms} ms"})
    assert summary["goodput_per_s"] == pytest.approx(summary["throughput_per_s"] / 4)
    assert summary["slo"]["itl_max"]["value_ms"] == summary["itl_ms"]["max"]
    assert summary["slo_met"] is False


@pytest.mark.parametrize("statistic", ["p50", "mean"])
def test_goodput_takes_a_speculative_step_as_one_gap(run, statistic):
    keys = {"output_tokens": 101, "speculation": {"tokens": 3, "accepted": 2.5}}
    step_ms = run(**keys)["itl_ms"]["mean"]
    for steps, is_met in ((0.9, False), (1.1, True)):
        summary = run(slo={f"itl_{statistic}": f"{steps * step_ms} ms"}, **keys)
        assert (summary["slo_met"], summary["goodput_per_s"] > 0) == (is_met, is_met)


def test_prompts_that_are_shorter_than_their_shared_prefix_are_mentioned(scenario):
    keys = {"prefix_cache": True, "input_tokens": {"values": [100, 200]}, "arrivals": closed(1, 10)}
    [warning] = cyclebed.run(scenario(shared_prefix=150, **keys)).summary["warnings"]
    assert "shorter than shared_prefix = 150" in warning
    assert not cyclebed.run(scenario(shared_prefix=100, **keys)).summary["warnings"]


def test_a_hit_is_whole_blocks_and_never_the_whole_prompt(run):
    keys = {"server": "ideal", "prefix_cache": True, "arrivals": closed(1, 10)}
    assert run(shared_prefix=70, **keys)["prefix_hit_share"] == pytest.approx(9 * 64 / 1000)
    whole = run(shared_prefix=128, input_tokens=128, **keys)
    assert whole["prefix_hit_share"] == pytest.approx(9 * 96 / 1280)


def test_each_turn_holds_all_that_was_said_before(run):
    keys = {"server": "ideal", "turns": 3, "think": "1 s", "output_tokens": 28}
    summary = run(prefix_cache=True, shared_prefix=40, **keys)
    prompts = [100, 128 + 60, 128 + 88 + 60]
    assert (summary["completed"], summary["input_tokens"]) == (3, sum(prompts))
    assert summary["prefix_hit_share"] == pytest.approx((128 + 192) / sum(prompts))
    assert run(arrivals=closed(2, 4), max_seq_len=None, **keys)["completed"] == 12


def test_affinity_keeps_a_conversation_on_its_copy(run):
    keys = {"server": "ideal", "prefix_cache": True, "turns": 2, "think": {"mean": "1 s"}}
    keys |= {"count": 4, "output_tokens": 28, "arrivals": {**ONE, "rate": "5/s", "count": 80}}
    assert run(routing="prefix-affinity", **keys)["prefix_hit_share"] == pytest.approx(128 / 328)
    assert run(routing="random", **keys)["prefix_hit_share"] < 128 / 328 / 2


def test_a_traces_hash_ids_are_used_or_else_mentioned(scenario, tmp_path):
    ids = [[1, 2, 3], [1, 2, 4], [5, 2, 3], [1, 6]]
    rows = [
        {"timestamp": 1000 * n, "input_length": 64 * len(x), "output_length": 2, "hash_ids": x}
        for n, x in enumerate(ids)
    ]
    (file := tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    keys = {"input_tokens": None, "output_tokens": None}
    keys |= {"arrivals": {"kind": "trace", "file": str(file), "block_tokens": 64}}
    summary = cyclebed.run(scenario(prefix_cache=True, **keys)).summary
    assert summary["workloads"]["w"]["prefix_hit_share"] == pytest.approx(3 / 11)
    assert "hash_ids" in cyclebed.run(scenario(**keys)).summary["warnings"][0]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), max_size=30))
def test_the_prefix_cache_is_an_lru_of_single_tokens(prompts):
    cache, tokens = PrefixCache(20), []
    for prompt in prompts:
        paths = [tuple(prompt[: n + 1]) for n in range(len(prompt))]
        own = [(path, index) for path in paths for index in range(3)]
        expected = next((n for n, token in enumerate(own) if token not in tokens), len(own))
        tokens = ([token for token in tokens if token not in own] + own[::-1])[-20:]
        parts = [(hash(path), 3) for path in paths]
        assert cache.take(parts) == expected
        cache.release(parts)


def test_chunks_bound_a_stall_only_where_decoding_goes_on_between_them(run):
    keys = {"input_tokens": 400, "output_tokens": 50, "arrivals": closed(2, 2)}
    keys |= {"on": "trn2.3xlarge", "cores": "0-1"}
    one = {"arrivals": ONE, "input_tokens": 100}
    for server, chunks in (("ideal", 1), ("vllm-neuron", 4)):
        chunk_ms = run(server=server, **keys | one)["ttft_ms"]["max"]
        stall_ms = run(server=server, prefill_chunk=128, **keys)["itl_ms"]["max"]
        assert stall_ms == pytest.approx(chunks * chunk_ms, rel=0.25)


def test_speculation_takes_as_many_steps_as_its_acceptance_says(run):
    summary = run(output_tokens=101, speculation={"draft": "eagle3", "tokens": 3, "accepted": 2.5})
    assert summary["breakdown_ms"]["decode"] == pytest.approx(40 * summary["itl_ms"]["mean"])
    useless = run(output_tokens=101, speculation={"tokens": 3, "accepted": 1})
    assert useless["tpot_ms"]["mean"] > run(output_tokens=101)["tpot_ms"]["mean"]


def test_a_disaggregated_first_token_is_a_prefill_a_transfer_and_a_step(run):
    figures = {"network.chip_bandwidth": "1 MB/s"}
    apart = run(figures=figures, server="ideal", prefill={"on": "p"})
    together, stages = run(server="ideal"), apart["breakdown_ms"]
    size_bytes = 100 * 2 * 2 * 2 * 64 * 2  # tokens, layers, keys and values, heads, depth, bf16
    assert stages["transfer"] == pytest.approx(size_bytes / 1000 + 0.015)
    parts_ms = together["ttft_ms"]["max"] + stages["transfer"] + together["tpot_ms"]["max"]
    assert apart["ttft_ms"]["max"] == pytest.approx(parts_ms)
    assert apart["tpot_ms"]["max"] == pytest.approx(together["tpot_ms"]["max"])


def test_transfers_to_one_copy_share_the_links_of_its_own_chips(run):
    keys = {"on": "inf2.24xlarge", "figures": {"network.chip_bandwidth": "1 MB/s"}}
    keys |= {"server": "ideal", "prefill": {"on": "p", "cores": "0-1"}, "cores": "0-1"}
    one, four = (run(arrivals=closed(n, n), **keys)["breakdown_ms"]["transfer"] for n in (1, 4))
    assert four == pytest.approx(4 * one, rel=0.02)


def test_a_machine_that_holds_both_kinds_of_copy_is_paid_for_whole_and_once(scenario):
    tables = scenario(
        "inf2.24xlarge", server="ideal", cores="0-1", prefill={"on": "m", "cores": "2-3"}
    )
    del tables["machines"]["p"]
    summary = cyclebed.run(tables).summary["workloads"]["w"]
    per_hour = summary["cost_per_million_tokens"] * summary["tokens_per_s"] * 3600 / 1e6
    assert per_hour == pytest.approx(catalog.load("inf2.24xlarge").price_per_hour)


def test_a_plan_sizes_the_prefill_group_too(scenario):
    keys = {"server": "ideal", "prefill": {"on": "p"}, "slo": {"ttft_p90": "1 s"}}
    keys |= {"figures": {"decoder.prefill_setup": "100 ms"}, "top": {"duration": "20 s"}}
    best = cyclebed.plan(scenario(arrivals={"kind": "fixed", "rate": "25/s"}, **keys)).summary[
        "best"
    ]
    assert {name: group["count"] for name, group in best["machines"].items()} == {"m": 1, "p": 3}


FEATURES = st.sets(
    st.sampled_from(["prefill", "prefix_cache", "prefill_chunk", "speculation", "turns"])
)
OUTAGES = st.tuples(
    st.integers(0, 120), st.sampled_from(["m", "m/1", "p", "p/0", "p/0/chip0/core1"])
)


@settings(max_examples=40)
@given(
    FEATURES,
    st.sampled_from(["ideal", "tgi", "vllm-neuron"]),
    st.sampled_from(["shared-queue", "least-loaded"]),
    st.sampled_from([None, "20 ms"]),
    st.sampled_from([None, 0, 2]),
    st.lists(OUTAGES, max_size=3),
)
def test_every_request_ends_with_any_features(
    scenario, features, server, routing, timeout, queue_limit, outages
):
    values = {"prefill": {"on": "p", "max_batch": 2}, "prefix_cache": True, "prefill_chunk": 64}
    values |= {"speculation": {"tokens": 2, "accepted": 1.7}, "turns": 2}
    faults = [
        {"at": f"{ms} ms", "target": target, "kind": "down", "duration": "15 ms"}
        for ms, target in outages
        if "prefill" in features or target.startswith("m")
    ]
    keys = {key: values[key] for key in features} | {"timeout": timeout, "queue_limit": queue_limit}
    keys |= {"arrivals": {"kind": "poisson", "rate": "300/s", "count": 30}, "retries": 2}
    keys |= {"output_tokens": {"values": [1, 12]}, "server": server, "routing": routing}
    summary = cyclebed.run(scenario(count=2, top={"faults": faults}, **keys)).summary
    workload = summary["workloads"]["w"]
    assert workload["in_flight"] == 0
    assert workload["completed"] + workload["failed"] + workload["rejected"] >= 30
    assert min(workload["breakdown_ms"].values(), default=0) >= 0
    assert all(each["utilization"] <= 1 + 1e-9 for each in summary["resources"].values())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"on": "trn1.32xlarge", "tp": 4}, "takes tp = 1, 2, 8, 16, 32, not 4"),
        ({"on": "trn2.3xlarge", "weight_dtype": "mxfp4"}, "MXFP4 on trn2.3xlarge"),
        ({"weight_dtype": "int4"}, "does not take int4"),
        ({"server": "tgi", "dtype": "fp8"}, 'does not have dtype = "fp8"'),
        ({"server": "vllm-neuron"}, "does not run on inf2.xlarge"),
        ({"prefill_chunk": 128}, 'server = "nxdi" does not have prefill_chunk'),
        ({"batch_buckets": [1], "prefix_cache": True}, "batch_buckets together with prefix_cache"),
        ({"model": "llama-3.1-8b", "max_batch": 64, "max_seq_len": 4096}, "full KV cache aside"),
    ],
)
def test_what_a_server_cannot_run_is_said(deploy, keys, words):
    assert words in " ".join(deploy(**keys).obstacles())
    assert not list(deploy(**keys | {"server": "ideal"}).obstacles())


@pytest.mark.parametrize(
    "keys",
    [
        {"speculation": {"draft": "llama-3.1-8b", "tokens": 3, "accepted": 2}, "tp": 1},
        {"on": "trn2.48xlarge", "server": "vllm-neuron", "model": "qwen3-32b", "max_batch": 16},
    ],
)
def test_the_tp_that_is_advised_holds_a_full_cache_within_the_servers_budget(deploy, keys):
    keys = {"on": "inf2.48xlarge", "model": "llama-3.1-8b", "max_batch": 1} | keys
    with pytest.raises(InputError, match="smallest tp") as caught:
        deploy(max_seq_len=8192, **keys)
    advised = deploy(max_seq_len=8192, **keys | {"tp": int(str(caught.value).split()[-1][:-1])})
    assert advised.cache_bytes >= keys["max_batch"] * advised.kv_bytes(8192)
    assert not list(advised.obstacles())


def test_too_few_blocks_are_mended_by_more_blocks(deploy):
    assert "cache_blocks = 64" in next(deploy(cache_blocks=32).obstacles())  # 4 x 512 / 32
    assert not list(deploy(cache_blocks=64).obstacles())


def test_a_servers_least_cache_is_asked_of_its_budget(deploy):
    assert not list(deploy("trn2.3xlarge", server="vllm-neuron", admission="paged").obstacles())


def test_ep_divides_the_experts_and_one_is_none(deploy, tmp_path):
    (file := tmp_path / "config.json").write_text(
        json.dumps(TINY | {"model_type": "mixtral", "architectures": None, "num_local_experts": 3})
    )
    with pytest.raises(InputError, match="ep = 2 must divide the 3 experts"):
        deploy(model=str(file), ep=2)
    assert deploy(ep=1).cache_bytes == deploy().cache_bytes


def test_an_obstacle_is_simulated_but_never_recommended(scenario):
    keys = {"on": "trn1.32xlarge", "slo": {"ttft_p50": "1 s"}, "arrivals": closed(1, 3)}
    summary = cyclebed.run(scenario(tp=4, **keys)).summary
    assert summary["workloads"]["w"]["completed"] == 3
    assert "CANNOT BE DEPLOYED" in summary["warnings"][0]
    assert cyclebed.plan(scenario(tp=4, **keys)).summary["best"] is None
    plan = cyclebed.plan(scenario(**keys), vary={"workloads.w.tp": [4, 8]}).summary
    assert plan["best"]["set"] == {"workloads.w.tp": 8}


def test_a_profile_recommends_no_tp_that_the_server_refuses(tmp_path):
    sizes = {"hidden_size": 8192, "num_hidden_layers": 30, "intermediate_size": 28672}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    (file := tmp_path / "config.json").write_text(json.dumps(TINY | sizes | heads))  # 48 GiB
    for on, tp in (("trn1.32xlarge", 8), ("inf2.48xlarge", 4)):
        assert cyclebed.profile(file, on=on).summary["smallest_tp"] == tp


def test_memory_above_four_fifths_is_tight():
    summary = cyclebed.profile("llama-3.1-70b", on="inf2.24xlarge", tp=12, seq_len=128).summary
    assert summary["fits"]
    assert summary["tight"]
    assert "tight" in summary["warnings"][0]


def test_an_fp8_checkpoint_is_no_slower_than_its_bf16_twin():
    plain, narrow = (
        cyclebed.profile("mistral-7b", on="inf2.xlarge", tp=2, weight_dtype=x).summary
        for x in (None, "fp8")
    )
    assert narrow["ttft_ms"] <= plain["ttft_ms"]
    assert narrow["tpot_ms"] < 0.7 * plain["tpot_ms"]


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({"batching": "static", "prefill_chunk": 64}, ("batching", "prefill_chunk")),
        ({"overlap": True, "sampling": "cpu"}, ("overlap", "sampling")),
        ({"speculation": {"tokens": 3, "accepted": 0.8}}, ("accepted", "tokens")),
        ({"shared_prefix": 101}, ("shared_prefix", "input_tokens")),
        ({"routing": "prefix-affinity"}, ("routing", "prefix_cache")),
        ({"think": "1 s"}, ("think", "turns")),
        ({"batch_buckets": [8]}, ("batch_buckets", "max_batch")),
        ({"cache_blocks": 15}, ("cache_blocks", "max_seq_len")),
        ({"ep": 4}, ("ep", "tp")),
        ({"ep": 2}, ("ep", "model")),
        ({"prefill": {"on": "q"}}, ("prefill.on", "machines")),
    ],
)
def test_an_impossible_combination_names_both_keys(run, keys, names):
    with pytest.raises(InputError) as caught:
        run(**keys)
    assert all(name in str(caught.value) for name in names)


def test_a_machine_file_that_knows_no_server_takes_the_defaults(run, tmp_path):
    lines = catalog.dump(catalog.load("inf2.xlarge")).splitlines()
    newer = ("server =", "prefill_setup", "takes_mxfp4", "chip_bandwidth")
    (file := tmp_path / "old.toml").write_text(
        "\n".join(x for x in lines if not x.startswith(newer))
    )
    assert run(str(file))["latency_ms"] == run()["latency_ms"]


def test_a_servers_figure_survives_being_written_out(tmp_path):
    spec = catalog.load("inf2.xlarge", {"servers.vllm-neuron.host_step": "7 ms"})
    (file := tmp_path / "mine.toml").write_text(catalog.dump(spec))
    assert catalog.load(file)["servers.vllm_neuron.host_step"] == 7e9


def timed(arrivals, service_time="1 s", **top):
    workload = {"kind": "inference", "model": {"service_time": service_time}, "arrivals": arrivals}
    machines = {"m": {"type": "inf2.xlarge"}}
    return cyclebed.run({"machines": machines, "workloads": {"w": workload}, **top})


def test_a_wave_begins_when_the_last_of_the_one_before_has_ended():
    requests = timed({**closed(3, 6), "waves": True}).requests  # on two cores
    assert list(requests.arrival_s) == pytest.approx([0, 0, 0, 2, 2, 2])


def test_a_cap_holds_requests_back_and_the_result_says_so():
    result = timed({"kind": "fixed", "rate": "10/s", "max_in_flight": 1}, duration="20 s")
    workload = result.summary["workloads"]["w"]
    assert list(result.requests.arrival_s) == pytest.approx(range(20))
    assert (workload["delayed_by_cap"], workload["overloaded"]) == (199, True)
    assert "max_in_flight" in result.summary["warnings"][0]
