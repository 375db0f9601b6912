"""Faults, retries, autoscaling and a cold start do the same to every kind of workload."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError
from cyclebed.workloads.kinds import KINDS
from tests.workloads.kinds import PROGRAM, QUEUED, SELF_PACED

EVERY = QUEUED | SELF_PACED
STEADY = {"arrivals": {"kind": "fixed", "rate": "20/s"}}
OUTAGE = {"at": "1.01 s", "target": "m/0", "kind": "down", "duration": "0.5 s"}
RETRIES = {"timeout": "0.2 s", "retries": 5}
AUTOSCALE = {"max": 3, "interval": "0.3 s", "startup": "0.2 s", "cooldown": "0.3 s"}

every_kind = pytest.mark.parametrize("case", EVERY)


def run(case, top=None, machines=None, **keys):
    machine, workload = EVERY[case]
    workload = workload | (STEADY if case in QUEUED else {}) | keys
    machines = {"m": machine | (machines or {})}
    result = cyclebed.run(
        {"duration": "3 s", "machines": machines, "workloads": {"w": workload}} | (top or {})
    )
    check_totals(result.summary)
    return result


def check_totals(summary):
    for w in summary["workloads"].values():
        assert w["offered"] == w["completed"] + w["rejected"] + w["failed"] + w["in_flight"]
    for name, resource in summary["resources"].items():
        assert 0 <= resource["utilization"] <= 1, name


def ends_s(result):
    rows = result.requests
    return rows[rows.status == "completed"].end_s


def test_no_kind_is_left_out():
    assert {workload["kind"] for _, workload in EVERY.values()} | {PROGRAM["kind"]} == set(KINDS)


@every_kind
def test_nothing_is_served_while_the_machine_is_down(case):
    result = run(case, {"faults": [OUTAGE]})
    ends = ends_s(result)
    assert result.summary["workloads"]["w"]["kind"] == EVERY[case][1]["kind"]
    assert (ends < 1.01).any()
    assert not ends.between(1.01, 1.51).any()
    assert (ends > 2.5).any()


@every_kind
def test_a_slow_machine_takes_longer(case):
    def mean_ms(*faults):
        w = run(case, {"faults": list(faults)}).summary["workloads"]["w"]
        return w.get("frame_latency_ms", w["latency_ms"])["mean"]

    keys = {"at": "0 s", "target": "m", "kind": "slow", "factor": 1.5}
    assert mean_ms(keys) > 1.1 * mean_ms()


@every_kind
def test_retries_outlast_an_outage(case):
    top = {"faults": [OUTAGE], "duration": "5 s"}
    if case in SELF_PACED:
        with pytest.raises(InputError, match="retries: there is no such key"):
            run(case, top, **RETRIES)
        return
    once, patient = (
        run(case, top, **RETRIES | {"retries": n}).summary["workloads"]["w"] for n in (0, 5)
    )
    assert once["timeouts"] >= 5  # of the ten that come during the outage
    assert once["failed"] >= once["timeouts"]
    assert patient["retries"] >= once["timeouts"]
    assert patient["failed"] <= 1  # a stream that was cut off may have ended meanwhile


@every_kind
def test_an_autoscaler_follows_the_load(case):
    if case in SELF_PACED:
        with pytest.raises(InputError, match="cannot autoscale"):
            run(case, machines={"autoscale": AUTOSCALE})
        return
    clients = {"kind": "profile", "values": "concurrent"}
    points = [["0 s", 20], ["1 s", 0], ["5 s", 0]]
    result = run(
        case, {"duration": "5 s"}, {"autoscale": AUTOSCALE}, arrivals=clients | {"points": points}
    )
    machines = result.summary["machines"]["m"]
    assert machines["peak_count"] == 3
    assert 1.3 < machines["mean_count"] < 2.8  # and down again
    assert result.requests.machine.nunique() >= 3


@every_kind
def test_a_cold_start_puts_the_first_answer_off(case):
    warm, cold = (ends_s(run(case, {"cold_start": each})).min() for each in (False, True))
    loads_nothing = case.startswith("a service time") or case in ("script", "program")
    assert cold == warm if loads_nothing else cold > warm


@pytest.mark.parametrize("case", ["camera", "inference on a camera", "kernel", "transcode"])
def test_coming_back_takes_as_long_as_loading(case):
    ends = ends_s(run(case, {"faults": [OUTAGE]}))
    assert 1.51 + 0.2 < ends[ends > 1.01].min() < 1.51 + 0.3


def seconds(most):
    return st.integers(0, round(most * 10)).map(lambda tenths: f"{tenths / 10} s")


ARRIVALS = st.sampled_from(
    [
        {"kind": "poisson", "rate": "1/s"},
        {"kind": "poisson", "rate": "40/s"},
        {"kind": "bursty", "rate": "300/s"},
        {"kind": "closed", "clients": 1, "think": {"mean": "100 ms"}},
        {"kind": "closed", "clients": 12},
    ]
)
CLIENTS = st.fixed_dictionaries(
    {"arrivals": ARRIVALS},
    optional={
        "queue_limit": st.integers(0, 5),
        "timeout": st.sampled_from(["15 ms", "0.3 s"]),
        "retries": st.integers(0, 2),
        "routing": st.sampled_from(["least-loaded", "round-robin", "power-of-two"]),
    },
)
AUTOSCALERS = st.fixed_dictionaries(
    {
        "max": st.just(3),
        "interval": st.sampled_from(["0.1 s", "0.4 s"]),
        "startup": seconds(0.6),
        "cooldown": seconds(0.3),
    }
)


@st.composite
def scenarios(draw):
    machines, workloads, faults = {}, {}, []
    for name in "ab"[: draw(st.integers(1, 2))]:
        case = draw(st.sampled_from(list(EVERY)))
        machine, workload = EVERY[case]
        machines[name] = machine | {"count": draw(st.integers(1, 2))}
        workloads[name] = workload | {"on": name}
        if case in QUEUED:
            workloads[name] |= draw(CLIENTS)
            machines[name] |= draw(st.fixed_dictionaries({}, optional={"autoscale": AUTOSCALERS}))
            if name == "b" and draw(st.booleans()):
                workloads[name]["arrivals"] = {"kind": "after", "workload": "a"}
        if case == "transcode":
            workloads[name].pop("routing", None)
        for _ in range(draw(st.integers(0, 3))):
            fault = {"at": draw(seconds(1.4)), "target": draw(st.sampled_from([name, f"{name}/0"]))}
            fault |= draw(st.sampled_from([{"kind": "down"}, {"kind": "slow", "factor": 3}]))
            length = st.sampled_from(["0.1 s", "0.5 s"])
            faults.append(fault | draw(st.fixed_dictionaries({}, optional={"duration": length})))
    top = {"seed": draw(st.integers(0, 99)), "cold_start": draw(st.booleans())}
    top |= {"duration": "1.5 s", "warmup": draw(seconds(1))}
    return top | {"machines": machines, "workloads": workloads, "faults": faults}


@settings(max_examples=120)
@given(scenarios())
def test_requests_add_up_and_nothing_is_more_than_full(scenario):
    check_totals(cyclebed.run(scenario).summary)


@settings(max_examples=15)
@given(
    gb_per_s=st.sampled_from([200, 300, 400, 800]),
    first_ms=st.integers(1400, 1700),
    warmup_ms=st.integers(1500, 1750),
    detail=st.sampled_from(["request", "tile"]),
)
@example(gb_per_s=400, first_ms=1400, warmup_ms=1600, detail="request")  # the copy starts second
@example(gb_per_s=300, first_ms=1600, warmup_ms=1650, detail="request")  # and first
def test_a_stack_that_a_reload_shares_is_never_more_than_full(
    gb_per_s, first_ms, warmup_ms, detail
):
    """One core decodes while its neighbour's weights are copied in, from about 1.5 s to 1.75 s."""
    llm = {"kind": "llm", "model": "mistral-7b", "weight_dtype": "int8", "lnc": 1, "cores": "0-1"}
    llm |= {"max_batch": 1, "max_seq_len": 512, "input_tokens": 10, "output_tokens": 30}
    points = [["0 s", 0], [f"{first_ms} ms", 1], ["3 s", 1]]
    llm["arrivals"] = {"kind": "profile", "values": "concurrent", "points": points}
    machine = {"type": "trn2.48xlarge", "set": {"hbm.bandwidth": f"{gb_per_s} GB/s"}}
    fault = {"at": "0 s", "duration": "0.1 s", "kind": "down", "target": "m/0/chip0/core1"}
    top = {"warmup": f"{warmup_ms} ms", "duration": f"{warmup_ms + 100} ms", "detail": detail}
    scenario = top | {"machines": {"m": machine}, "workloads": {"w": llm}, "faults": [fault]}
    check_totals(cyclebed.run(scenario).summary)
