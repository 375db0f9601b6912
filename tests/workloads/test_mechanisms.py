"""One idea gives one answer, by whichever way it is reached."""

import pickle
from pathlib import Path

import pytest

import cyclebed
from cyclebed import scenario
from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.models import decoders
from cyclebed.runtimes import nrt
from tests.runtimes.session import Loaded, compiled, init, out

CASES = Path(__file__).with_name("cases")
ONE = {"kind": "fixed", "rate": "1/s", "count": 1}
BUSY = {"kind": "closed", "clients": 1}


def main(bed):
    """A script that prefills GPT-2 on two ranks, at one second."""
    init()
    neff = compiled("gpt2", on="inf2.xlarge", tp=2)
    ranks = [
        Loaded(out(nrt.nrt_load_collectives, neff, len(neff), i, -1, i, 2), i) for i in range(2)
    ]
    bed.sleep(1 - bed.now)
    request = bed.request()
    statuses = [bed.join(thread) for thread in [bed.spawn(rank.execute) for rank in ranks]]
    (request.done if statuses == [nrt.NRT_SUCCESS] * 2 else request.fail)()


def prefill(workload, **fault):
    faults = [{"target": "m/0/chip0/core1"} | fault] if fault else []
    scenario = {"machines": {"m": {"type": "inf2.xlarge"}}, "workloads": {"w": workload}}
    return cyclebed.run(scenario | {"faults": faults})


THROUGH_NRT = {"kind": "script", "file": __file__}
AS_AN_LLM = {"kind": "llm", "model": "gpt2", "tp": 2, "input_tokens": 127, "output_tokens": 1}


@pytest.mark.parametrize("workload", [THROUGH_NRT, AS_AN_LLM | {"arrivals": ONE}])
def test_one_slow_core_slows_the_step_of_every_rank(workload):
    step = ShardedDecoder(decoders.load("gpt2"), catalog.load("inf2.xlarge"), 2).prefill(1, 128)
    usual, slow = prefill(workload), prefill(workload, at="0 s", kind="slow", factor=4)
    more_ms = slow.requests.latency_ms[0] - usual.requests.latency_ms[0]
    assert more_ms == pytest.approx(3 * step.device_ps / 1e9, rel=0.02)


def test_a_core_that_goes_down_cuts_a_step_through_nrt_short():
    result = prefill(THROUGH_NRT, at="1.0003 s", kind="down")
    assert (result.requests.status[0], result.requests.end_s[0]) == ("failed", 1.0003)
    assert result.summary["api_calls"]["nrt_execute"]["failed"] == 2


def test_a_slow_step_through_nrt_times_out():
    result = prefill(THROUGH_NRT, at="0 s", kind="slow", factor=1e6)
    assert result.summary["failed_calls"][0]["status"] == "NRT_TIMEOUT"


def on_one_stack(detail="request", bandwidth="400 GB/s", **workloads):
    """Cores 0 and 1 of a Trainium2 share one of its four stacks."""
    machine = {"type": "trn2.48xlarge", "set": {"hbm.bandwidth": bandwidth}}
    top = {"duration": "0.5 s", "warmup": "0.1 s", "detail": detail}
    return cyclebed.run({"machines": {"m": machine}, "workloads": workloads, **top}).summary


def gpt2(cores, clients=1):
    table = {"kind": "llm", "model": "gpt2", "lnc": 1, "input_tokens": 10, "output_tokens": 20}
    return table | {"cores": cores, "arrivals": BUSY | {"clients": clients}}


def tpot_ms(summary):
    return summary["workloads"]["a"]["tpot_ms"]["mean"]


@pytest.mark.parametrize("detail", ["request", "tile"])
def test_two_copies_share_a_stack_alike_as_one_workload_and_as_two(detail):
    step = ShardedDecoder(decoders.load("gpt2"), catalog.load("trn2.48xlarge"), lnc=1).decode(1, 32)
    alone = tpot_ms(on_one_stack(detail, a=gpt2("0")))
    as_one = tpot_ms(on_one_stack(detail, a=gpt2("0-1", clients=2)))
    as_two = tpot_ms(on_one_stack(detail, a=gpt2("0"), b=gpt2("1")))
    assert as_one == pytest.approx(as_two, rel=1e-6)
    assert as_two > 1.3 * alone
    # In step with each other, both read their weights at half of the stack's 100 GB/s.
    assert as_two == pytest.approx(step.host_ps / 1e9 + step.hbm_bytes / 50e6, rel=0.03)


def test_a_copy_that_has_no_request_takes_no_bandwidth():
    alone, beside_an_idle_copy = (on_one_stack(a=gpt2(cores)) for cores in ("0", "0-1"))
    assert tpot_ms(beside_an_idle_copy) == pytest.approx(tpot_ms(alone), rel=1e-6)


def test_a_network_and_a_decoder_slow_each_other_and_do_not_overfill_their_stack():
    bert = {
        "kind": "inference",
        "model": "bert-base-uncased",
        "lnc": 1,
        "cores": "1",
        "arrivals": BUSY,
    }
    both = on_one_stack(a=gpt2("0"), b=bert)
    assert 0.9 < both["resources"]["m/0/chip0/hbm0"]["utilization"] <= 1
    assert tpot_ms(both) > 1.2 * tpot_ms(on_one_stack(a=gpt2("0")))
    alone = on_one_stack(b=bert)["workloads"]["b"]
    assert both["workloads"]["b"]["throughput_per_s"] < 0.8 * alone["throughput_per_s"]


@pytest.mark.parametrize("case", ["xrmd-over-100.toml", "utilization-7e8.json"])
def test_a_machine_that_is_switched_off_does_no_work(case):
    resources = cyclebed.run(CASES / case).summary["resources"]
    assert 0 < max(each["utilization"] for each in resources.values()) <= 1


def test_a_machine_without_parts_can_go_down():
    rows = cyclebed.run(CASES / "fault-on-cpu.toml").requests
    assert set(rows[(rows.end_s > 1) & (rows.status == "completed")].machine) == {"web/1"}


def test_frames_that_catch_up_after_a_fault_are_metered_once():
    """A stream of 2160p60 takes all of an encoder's time. After a fault its frames go one by one,
    and a second later in bulk again, while some are still under way."""
    streams = {"kind": "transcode", "input": "2160p60", "session": {"mean": "0.3 s"}, "wait": True}
    slow = {"at": "0.1 s", "target": "m", "kind": "slow", "factor": 3, "duration": "0.1 s"}
    scenario = {
        "machines": {"m": {"type": "alveo-u30"}},
        "workloads": {"w": streams | {"arrivals": {"kind": "poisson", "rate": "50/s"}}},
    }
    for seed in range(10):
        top = {"seed": seed, "duration": "1.2 s", "warmup": "1 s", "faults": [slow]}
        resources = cyclebed.run(scenario | top).summary["resources"]
        assert 0.9 < max(each["utilization"] for each in resources.values()) <= 1


def test_a_copy_that_reloads_contends_with_the_steps_beside_it():
    llm = {"kind": "llm", "model": "mistral-7b", "weight_dtype": "int8", "lnc": 1, "cores": "0-1"}
    llm |= {"max_seq_len": 512, "input_tokens": 10, "output_tokens": 3, "arrivals": BUSY}
    machine = {"type": "trn2.48xlarge", "set": {"hbm.bandwidth": "400 GB/s"}}
    fault = {"at": "0 s", "duration": "0.1 s", "kind": "down", "target": "m/0/chip0/core1"}
    scenario = {"warmup": "1.55 s", "duration": "1.7 s", "faults": [fault]}
    summary = cyclebed.run(scenario | {"machines": {"m": machine}, "workloads": {"w": llm}}).summary
    assert summary["resources"]["m/0/chip0/hbm0"]["utilization"] <= 1


@pytest.mark.parametrize("seed", [4, 8])
def test_bursts_of_streams_beyond_the_capacity_are_overloaded(seed):
    streams = {"kind": "transcode", "input": "1080p60", "session": {"mean": "20 s"}, "wait": True}
    streams["arrivals"] = {"kind": "bursty", "rate": "0.64/s"}  # 12.8 at once, for 8 places
    scenario = {"seed": seed, "duration": "600 s", "machines": {"m": {"type": "alveo-u30"}}}
    summary = cyclebed.run(scenario | {"workloads": {"w": streams}}).summary
    assert summary["workloads"]["w"]["overloaded"]


def test_a_loaded_scenario_can_be_pickled():
    settings = scenario.load("bert-on-inf2")
    assert pickle.loads(pickle.dumps(settings)) == settings
