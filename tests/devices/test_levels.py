"""The two levels of detail."""

import pytest

import cyclebed


def serve(detail, model, machine, figures, *, lnc=1, batch=1, cores=2):
    workload = {
        "kind": "inference",
        "model": model,
        "batch": batch,
        "lnc": lnc,
        "cores": list(range(cores)),
        "arrivals": {"kind": "closed", "clients": batch * cores, "count": 5 * batch * cores},
    }
    machines = {"m": {"type": machine, "set": figures}}
    return cyclebed.run(
        {"detail": detail, "machines": machines, "workloads": {"w": workload}}
    ).summary


def execute_ms(summary):
    return summary["workloads"]["w"]["breakdown_ms"]["execute"]


@pytest.mark.parametrize(
    ("model", "batch"), [("bert-base-uncased", 1), ("resnet50", 2), ("vgg11", 1)]
)
@pytest.mark.parametrize(
    ("bandwidth", "lnc", "within"),
    [("2.9 TB/s", 1, 0.03), ("1.45 TB/s", 2, 0.03), ("1.45 TB/s", 1, 0.10)],
)
def test_the_levels_agree_on_trn2(model, batch, bandwidth, lnc, within):
    figures = {"hbm.bandwidth": bandwidth, "chips": 1}
    tile, request = (
        serve(detail, model, "trn2.48xlarge", figures, lnc=lnc, batch=batch, cores=2 // lnc)
        for detail in ("tile", "request")
    )
    assert execute_ms(request) == pytest.approx(execute_ms(tile), rel=within)
    for name in ("m/0/chip0/hbm0", "m/0/chip0/core1/vector", "m/0/chip0/core0"):
        expected, found = (run["resources"][name]["utilization"] for run in (tile, request))
        assert found == pytest.approx(expected, rel=within)


@pytest.mark.parametrize("detail", ["tile", "request"])
def test_a_neighbour_on_a_slow_stack_is_felt(detail):
    figures = {"hbm.bandwidth": "0.7 TB/s", "chips": 1}
    alone, beside = (
        serve(detail, "bert-base-uncased", "trn2.48xlarge", figures, cores=n) for n in (1, 2)
    )
    assert execute_ms(beside) > 1.7 * execute_ms(alone)
    assert 0.85 < beside["resources"]["m/0/chip0/hbm0"]["utilization"] <= 1


def test_replaying_a_run_that_nothing_can_disturb_equals_running_it_again():
    # At 600 GB/s a stack could in principle saturate, so every instruction runs. It never does.
    live = serve("tile", "resnet50", "inf2.xlarge", {"hbm.bandwidth": "600 GB/s"})
    replayed = serve("tile", "resnet50", "inf2.xlarge", {})
    assert execute_ms(replayed) == pytest.approx(execute_ms(live), rel=1e-6)
    for name, entry in live["resources"].items():
        scale = 820 / 600 if entry["kind"] == "hbm" else 1
        assert scale * replayed["resources"][name]["utilization"] == pytest.approx(
            entry["utilization"], abs=1e-5
        )
