"""The llm workload, against a server that goes step by step, and against arithmetic."""

import csv
import json
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError
from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.models import decoders
from cyclebed.sim.units import MS, SECOND, US
from cyclebed.workloads.backends import compiled

TINY = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 512,
}
MACHINE, BUCKETS, MAX_BATCH = "inf2.xlarge", [16, 32, 256], 4
TOKEN_BYTES = 2 * 2 * 64 * 2  # on each of two ranks: layers, keys and values, head_dim, bf16
FIGURES = {"decoder.host_step": "1 ms"}  # which is most of so small a model's step
ONE = {"kind": "fixed", "rate": "1/s", "count": 1}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    (file := tmp_path_factory.mktemp("tiny") / "config.json").write_text(json.dumps(TINY))
    return file


@pytest.fixture(scope="module")
def sharded(tiny):
    return ShardedDecoder(decoders.load(tiny), catalog.load(MACHINE, FIGURES), tp=2)


@pytest.fixture(scope="module")
def run(tiny):
    def run(rows=None, machine=None, top=None, others=None, **keys):
        """`rows` of a trace are each a time in microseconds, and the tokens in and out."""
        workload = {
            "kind": "llm",
            "model": tiny,
            "server": "ideal",
            "tp": 2,
            "max_batch": MAX_BATCH,
            "buckets": BUCKETS,
        }
        if rows:
            lines = ["time_us,input_tokens,output_tokens", *(",".join(map(str, x)) for x in rows)]
            (file := tiny.with_name(f"{hash(tuple(rows))}.csv")).write_text("\n".join(lines))
            workload["arrivals"] = {"kind": "trace", "file": file, "time_unit": "us"}
        else:
            workload |= {"input_tokens": 10, "output_tokens": 100, "arrivals": ONE}
        workload = {key: value for key, value in (workload | keys).items() if value is not None}
        machines = {"m": {"type": MACHINE, "set": FIGURES} | (machine or {})}
        workloads = (others or {}) | {"w": workload}
        return cyclebed.run({"machines": machines, "workloads": workloads, **(top or {})})

    return run


def with_cache(sharded, tokens):
    """A machine whose HBM leaves room for that many tokens."""
    needs = sharded.memory(MAX_BATCH, BUCKETS[-1]) | {"kv_cache": tokens * TOKEN_BYTES}
    stacks = sharded.spec.whole("hbm.stacks")
    return {"set": FIGURES | {"hbm.capacity": f"{sum(needs.values()) * stacks} B"}}


def padded(size, buckets):
    return min(bucket for bucket in buckets if bucket >= size)


def step_by_step(sharded, rows, is_static, cache_tokens):
    """When each request's prefill starts, and its first and last tokens come, in picoseconds."""
    waiting, admitted, tokens, marks, now, shape = deque(range(len(rows))), [], {}, {}, 0, 0
    while waiting or admitted or tokens:
        if not (admitted or tokens):
            now = max(now, rows[waiting[0]][0] * US)
        while waiting and rows[waiting[0]][0] * US <= now and not (is_static and tokens):
            inside = [*admitted, *tokens, waiting[0]]
            if len(inside) > MAX_BATCH or sum(sum(rows[n][1:]) for n in inside) > cache_tokens:
                break
            admitted.append(waiting.popleft())
        if admitted:
            shape = len(admitted) if is_static else 1
            batch, admitted = admitted[:shape], admitted[shape:]
            length = padded(max(rows[n][1] for n in batch), BUCKETS)
            start, now = now, now + sharded.prefill(padded(shape, [1, 2, 4]), length).duration_ps
            for n in batch:
                tokens[n], marks[n] = 1, [start, now]
        else:
            context = padded(max(rows[n][1] + made for n, made in tokens.items()), BUCKETS)
            size = padded(shape if is_static else len(tokens), [1, 2, 4])
            now += sharded.decode(size, context).duration_ps
            tokens = {n: made + 1 for n, made in tokens.items()}
        for n in [n for n, made in tokens.items() if made == rows[n][2]]:
            del tokens[n]
            marks[n].append(now)
    return [marks[n] for n in range(len(rows))]


GAPS_US = st.sampled_from([0, 0, 100, 3000, 20_000, 150_000])
REQUESTS = st.lists(
    st.tuples(GAPS_US, st.integers(1, 120), st.integers(1, 90)), min_size=2, max_size=12
)


@pytest.mark.parametrize(
    ("batching", "cache_tokens"), [("continuous", 1024), ("continuous", 256), ("static", 1024)]
)
@settings(max_examples=15)
@given(REQUESTS)
def test_steps_in_bulk_end_when_single_steps_would(run, sharded, batching, cache_tokens, requests):
    rows = [(sum(x[0] for x in requests[1 : n + 1]), *x[1:]) for n, x in enumerate(requests)]
    result = run(rows, with_cache(sharded, cache_tokens), batching=batching)
    expected = step_by_step(sharded, rows, batching == "static", cache_tokens)
    got = result.requests
    assert list(got.start_s) == pytest.approx([x[0] / SECOND for x in expected], abs=1e-8)
    assert list(got.end_s) == pytest.approx([x[2] / SECOND for x in expected], abs=1e-8)
    summary = result.summary["workloads"]["w"]
    ttft_ms = [(x[1] - row[0] * US) / MS for x, row in zip(expected, rows, strict=True)]
    assert summary["ttft_ms"]["mean"] == pytest.approx(sum(ttft_ms) / len(rows))
    assert summary["output_tokens"] == sum(row[2] for row in rows)
    assert 0 < summary["kv_occupancy"]["mean"] <= summary["kv_occupancy"]["peak"] <= 1


def test_a_lone_request_takes_a_prefill_and_a_step_for_each_later_token(run, sharded):
    result = run(input_tokens=40, output_tokens=101, machine={"price": "3.6/h"})
    summary, first, later = (
        result.summary["workloads"]["w"],
        sharded.prefill(1, 256),
        sharded.decode(1, 256),
    )
    whole_ps = first.duration_ps + 100 * later.duration_ps
    assert summary["ttft_ms"]["max"] == pytest.approx(first.duration_ps / MS)
    assert summary["tpot_ms"]["max"] == pytest.approx(later.duration_ps / MS)
    assert summary["tokens_per_s"] == pytest.approx(101 * SECOND / whole_ps)
    assert summary["cost_per_million_tokens"] == pytest.approx(1000 / summary["tokens_per_s"])
    assert summary["kv_occupancy"] == pytest.approx({"mean": 141 / 1024, "peak": 141 / 1024})
    assert (summary["mean_batch"], summary["input_tokens"]) == (1, 40)
    resources, host_share = result.summary["resources"], 101 * first.host_ps / whole_ps
    shares = {"m/0/chip0/core1": 1 - host_share, "m/0/cpu": host_share / sharded.spec["cpu.cores"]}
    for name, share in shares.items():  # a result gives six decimals
        assert resources[name]["utilization"] == pytest.approx(share, abs=1e-6)


def test_a_request_that_is_too_long_is_rejected_whole(run):
    summary = run([(0, 200, 56), (10, 200, 57)]).summary["workloads"]["w"]
    assert (summary["completed"], summary["output_tokens"]) == (1, 56)
    assert summary["reasons"] == {"longer than 256": 1}


def test_max_seq_len_is_the_power_of_two_that_holds_the_trace(run):
    summary = run([(0, 50, 2), (10, 5, 50)], buckets=None).summary["workloads"]["w"]
    assert (summary["max_seq_len"], summary["completed"]) == (64, 2)


def test_requests_without_room_in_the_cache_meet_the_queue_limit(run, sharded):
    result = run([(n, 100, 100) for n in range(6)], with_cache(sharded, 256), queue_limit=1)
    # One runs, one is next for the cache, and one is in the queue.
    assert result.summary["workloads"]["w"]["reasons"] == {"queue full": 3}
    assert "room for 25%" in result.summary["warnings"][0]


@pytest.mark.parametrize("routing", ["shared-queue", "round-robin", "least-loaded"])
def test_copies_share_the_load(run, routing):
    requests = run([(n, 10, 50) for n in range(6)], {"count": 3}, routing=routing).requests
    assert list(requests.machine.value_counts()) == [2, 2, 2]


@pytest.mark.parametrize("batching", ["continuous", "static"])
def test_one_failed_core_loses_its_copy_until_it_has_loaded_again(run, sharded, batching):
    fault = {"at": "20 ms", "target": "m/0/chip0/core1", "kind": "down", "duration": "1 s"}
    rows = [(n, 10, 200) for n in range(6)]
    result = run(rows, top={"faults": [fault]}, batching=batching)
    requests = result.requests
    lost = 4 if batching == "continuous" else 1
    assert list(requests.status) == ["failed"] * lost + ["completed"] * (6 - lost)
    assert requests.start_s[lost:].min() > 1.02 + sharded.spec["runtime.load"] / SECOND
    retried = run(rows, top={"faults": [fault]}, batching=batching, retries=1)
    assert retried.summary["workloads"]["w"]["output_tokens"] == 6 * 200


@settings(max_examples=15)
@given(
    REQUESTS,
    st.sampled_from(["continuous", "static"]),
    st.sampled_from(["shared-queue", "least-loaded"]),
    st.sampled_from([None, "50 ms"]),
    st.lists(st.tuples(st.integers(0, 150), st.sampled_from(["m", "m/1"])), max_size=3),
)
def test_every_request_ends_whatever_fails(run, requests, batching, routing, timeout, outages):
    rows = [(1000 * n, *request[1:]) for n, request in enumerate(requests)]
    faults = [
        {"at": f"{ms} ms", "target": x, "kind": "down", "duration": "30 ms"} for ms, x in outages
    ]
    keys = {"batching": batching, "routing": routing, "timeout": timeout, "retries": 3}
    summary = run(rows, {"count": 2}, {"faults": faults}, **keys).summary["workloads"]["w"]
    assert summary["completed"] + summary["failed"] == len(rows)
    assert timeout or summary["output_tokens"] == sum(row[2] for row in rows)


def test_one_slow_core_slows_the_steps_of_its_copy(run, sharded):
    fault = {"at": "20 ms", "target": "m/0/chip0/core1", "kind": "slow", "factor": 50}
    summary = run(input_tokens=40, output_tokens=201, top={"faults": [fault]}).summary
    step = sharded.decode(1, 256)
    extra_ps = summary["workloads"]["w"]["breakdown_ms"]["decode"] * MS - 200 * step.duration_ps
    due = 200 - 20 * MS // step.duration_ps
    assert due - 2 <= extra_ps / (49 * step.device_ps) <= due + 1


def test_the_autoscaler_counts_a_full_cache_as_a_full_machine(run, sharded):
    autoscale = {"max": 4, "target": "100%", "interval": "0.3 s", "startup": "0 s"}
    machine = with_cache(sharded, 256) | {"autoscale": autoscale}
    arrivals = {"kind": "closed", "clients": 3}
    result = run(machine=machine, top={"duration": "2 s"}, input_tokens=150, arrivals=arrivals)
    assert result.summary["machines"]["m"]["peak_count"] == 3


@pytest.mark.parametrize("keys", [{}, {"timeout": "10 s"}])
def test_a_request_in_flight_is_late_only_if_its_first_token_was(run, keys):
    arrivals = {"kind": "closed", "clients": 1}
    keys = keys | {"output_tokens": 50, "arrivals": arrivals, "slo": {"ttft_max": "10 ms"}}
    summary = run(top={"duration": "200 ms"}, **keys).summary["workloads"]["w"]
    assert (summary["in_flight"], summary["slo_met"]) == (1, True)


def test_the_first_token_of_a_pipeline_counts_from_its_first_stage(run):
    arrivals = {"kind": "fixed", "rate": "2/s"}
    embed = {
        "kind": "inference",
        "model": {"service_time": "30 ms"},
        "cores": "0",
        "arrivals": arrivals,
    }
    result = run(
        top={"duration": "1.1 s"},
        others={"embed": embed},
        tp=1,
        cores="1",
        arrivals={"kind": "after", "workload": "embed"},
        slo={"since": "embed", "ttft_p99": "50 ms"},
    )
    summary = result.summary["workloads"]["w"]
    assert (summary["in_flight"], summary["slo_met"]) == (1, True)
    assert summary["slo"]["ttft_p99"]["value_ms"] == pytest.approx(30 + summary["ttft_ms"]["p99"])


def test_copies_on_one_stack_halve_its_room():
    spec, llama = catalog.load("trn2.48xlarge"), decoders.load("llama-3.1-8b")
    assert ShardedDecoder(llama, spec, lnc=1).fits(1, 128)  # 15 GiB of weights, in 24
    workload = {"kind": "llm", "model": "llama-3.1-8b", "lnc": 1, "arrivals": ONE}
    workload |= {"input_tokens": 10, "output_tokens": 10}
    with pytest.raises(InputError, match=r"has 12 GiB of HBM.*smallest tp.* is 2\."):
        cyclebed.run({"machines": {"m": {"type": spec.name}}, "workloads": {"w": workload}})


def test_a_result_does_not_depend_on_the_runs_before_it(run, monkeypatch):
    monkeypatch.setattr(compiled, "_made", type(compiled._made)())
    first = run(output_tokens=2).summary
    run([(n, 10 * n + 1, 100) for n in range(8)])
    assert run(output_tokens=2).summary == first


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"output_tokens": None}, "give output_tokens"),
        ({"model": "resnet50"}, "not a decoder"),
        ({"model": {"service_time": "1 ms"}}, "config.json"),
        ({"max_seq_len": 64}, "buckets has 256"),
        ({"cores": "0"}, "no multiple of tp"),
        ({"cores": "1-2", "machine": {"type": "inf2.24xlarge"}}, "multiple of 2"),
        ({"machine": {"type": "generic-cpu", "set": {}}}, "generic-cpu"),
        ({"model": "llama-3.1-70b", "machine": {"type": "inf2.48xlarge"}}, "smallest tp .* is 12"),
        ({"model": "llama-3.1-70b"}, "No tp fits"),
        (
            {
                "others": {
                    "a": {"kind": "inference", "model": {"service_time": "1 ms"}, "arrivals": ONE}
                }
            },
            "core 0 is held by workload a",
        ),
    ],
)
def test_bad_input_is_explained(run, keys, message):
    with pytest.raises(InputError, match=message):
        run(**keys)


def test_every_token_of_the_azure_trace_is_counted(run, shared_data):
    file = shared_data / "traces" / "AzureLLMInferenceTrace_conv.csv"
    with file.open(newline="") as text:
        rows = [(int(x["ContextTokens"]), int(x["GeneratedTokens"])) for x in csv.DictReader(text)]
    keys = {"input_tokens": None, "output_tokens": None, "max_batch": 32, "buckets": [2048, 16384]}
    summary = run(arrivals={"kind": "trace", "file": file}, **keys).summary["workloads"]["w"]
    assert summary["completed"] == len(rows)
    assert [summary["input_tokens"], summary["output_tokens"]] == list(
        map(sum, zip(*rows, strict=True))
    )
