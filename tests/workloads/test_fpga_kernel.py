"""The kernel workload, against published bandwidths and hand arithmetic."""

import json
from dataclasses import replace

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.devices.fpga.images import read_xclbin
from cyclebed.runtimes.xrm import loader


@pytest.fixture
def run(tmp_path):
    def run(machine="alveo-u280", cu_count=8, ports=1, figures=None, top=None, **workload):
        design = {
            "banks": [{"tag": f"HBM[{i}]", "type": 6, "sizeKB": 262144} for i in range(32)],
            "cus": [
                {
                    "kernelName": "k",
                    "instanceName": f"k_{cu}",
                    "bank": list(range(cu * ports, (cu + 1) * ports)),
                }
                for cu in range(cu_count)
            ],
        }
        (tmp_path / "k.json").write_text(json.dumps(design))
        clients = 2 * cu_count
        arrivals = {"kind": "closed", "clients": clients, "count": 20 * clients}
        workload = {
            "kind": "kernel",
            "xclbin": tmp_path / "k.json",
            "arrivals": arrivals,
        } | workload
        machines = {"m": {"type": machine, "set": figures or {}}}
        return cyclebed.run(
            {"machines": machines, "workloads": {"w": workload}, **(top or {})}
        ).summary

    return run


def gb_per_s(run, *args, **options):
    return run(*args, traffic="1 GB", workers_per_cu=2, **options)["workloads"]["w"][
        "throughput_per_s"
    ]


@pytest.mark.parametrize(
    ("machine", "cus", "published"), [("alveo-u280", 8, 421.3), ("alveo-u50", 3, 158.3)]
)
def test_cus_on_channels_of_their_own_scale_as_published(run, machine, cus, published):
    assert gb_per_s(run, machine, cus, ports=4) == pytest.approx(published, rel=0.02)


@pytest.mark.parametrize(
    ("banks", "channels"),
    [("xclbin", 4), ("spread", 4), ("shared", 1), (["HBM[0]", 0, "HBM[9]", [9]], 2)],
)
def test_cus_on_one_channel_share_it(run, banks, channels):
    assert gb_per_s(run, cu_count=4, banks=banks) == pytest.approx(13.27 * channels, rel=0.01)


@pytest.mark.parametrize(("cus", "expected"), [(1, 13.2), (8, 2 * 14.5 / (3 / 8))])
def test_an_argument_that_reaches_many_channels_still_has_one_port(run, monkeypatch, cus, expected):
    """As after sp=k.arg:HBM[0:31]. One port reads 13.1 to 13.2 GB/s, from 1, 2 or 4 channels.

    Eight sit in the middle of the switch, so 3/8 of all bytes come over one pair of lateral links.
    """

    def read(path):
        image, everywhere = read_xclbin(path), tuple((0, bank) for bank in range(32))
        return replace(image, cus=tuple(replace(cu, connections=everywhere) for cu in image.cus))

    monkeypatch.setattr(loader, "read_xclbin", read)
    assert gb_per_s(run, cu_count=cus) == pytest.approx(expected, rel=0.02)
    assert gb_per_s(run, cu_count=cus, banks="shared") == pytest.approx(13.2, rel=0.02)


def test_a_narrow_port_or_the_computing_can_be_the_limit(run):
    assert gb_per_s(run, cu_count=1, figures={"cu.port_width": "16 B"}) == pytest.approx(
        4.8, rel=0.01
    )
    assert gb_per_s(run, cu_count=1, cycles=3e8) == pytest.approx(1, rel=0.01)


def test_a_lone_job_takes_the_sum_of_its_stages(run):
    one = {"kind": "closed", "clients": 1, "count": 1}
    summary = run("alveo-u55c", bytes_in="10939 kB", bytes_out="0 B", cycles=3e6, arrivals=one)
    assert summary["workloads"]["w"]["breakdown_ms"] == pytest.approx(
        {
            "queue": 0,
            "copy_in": 1.013,
            "launch": 0.045,
            "cu_wait": 0,
            "execute": 10 + 0.00457 + 0.000144,  # cycles, issue, and the memory's latency
            "copy_out": 0,
        }
    )


def test_a_second_worker_overlaps_copies_with_runs(run):
    def per_s(workers):
        options = {"bytes_in": "11 MB", "cycles": 6e5, "workers_per_cu": workers}
        return run(cu_count=1, **options)["workloads"]["w"]["throughput_per_s"]

    assert (per_s(1), per_s(2)) == pytest.approx((1000 / 3.07, 1000 / 2.003), rel=0.02)


def test_reserved_load_is_shown_beside_busy_time(run):
    arrivals = {"kind": "fixed", "rate": "100/s"}
    summary = run(cus=1, load="60%", cycles=3e5, arrivals=arrivals, top={"duration": "1 s"})
    first, second = (summary["resources"][f"m/0/device0/k_{index}"] for index in range(2))
    assert (first["utilization"], first["reserved"]) == pytest.approx((0.1, 0.6), abs=0.001)
    assert (second["utilization"], second["reserved"]) == (0, 0)


def test_a_cold_start_waits_for_the_load(run):
    summary = run(cycles=1, top={"cold_start": True})
    assert summary["workloads"]["w"]["latency_ms"]["max"] == pytest.approx(8000, rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "kk"}, "no kernel 'kk' to start. Did you mean 'k'"),
        ({"cus": 9}, "the xclbin has 8"),
        ({"banks": ["HBM[0]"]}, "1 entries, for 8 CUs"),
        ({"banks": ["HBM0"], "cus": 1}, r"Did you mean 'HBM\[0\]'"),
        ({"banks": "sprad"}, 'is not "xclbin"'),
        ({"bytes_in": "300 MiB"}, r"needs 300 MiB of bank HBM\[0\]"),
        ({"bytes_in": 4096}, "has no unit"),
        ({"machine": "alveo-u250"}, r"uses HBM\[0\], but a device of alveo-u250 has 0 HBM banks"),
        ({"machine": "inf2.xlarge"}, "has no FPGA"),
        ({"cycles": 1e300}, "cycles"),
        ({"figures": {"cu.launch": "0 s", "cu.issue": "0 s"}}, "no time at all"),
        ({"xclbin": "a\0b"}, "NUL"),
        ({"xclbin": "absent.xclbin"}, "no such file"),
    ],
)
def test_faults_are_named(run, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)


def test_a_real_xclbin_runs_on_f1(run, shared_data):
    path = shared_data / "xclbins" / "f1_idct.xclbin"
    summary = run("f1.2xlarge", xclbin=path, bytes_in="1 MB", bytes_out="1 MB", cycles=250_000)
    assert summary["workloads"]["w"]["breakdown_ms"]["execute"] == pytest.approx(1, rel=0.01)
    assert all(summary["resources"][f"m/0/device0/bank{n}"]["utilization"] for n in range(2))


ROUTINGS = ["shared-queue", "round-robin", "least-loaded", "power-of-two", "random"]
TEN_MS = {"cycles": 3e6, "figures": {"cu.clock": "300 MHz"}}


def fault(kind, target="m/0", **more):
    return [{"kind": kind, "target": target, "at": "1 s", "duration": "1 s", **more}]


@pytest.mark.parametrize("routing", ROUTINGS)
def test_a_device_that_is_down_does_no_work_until_it_is_reconfigured(run, routing):
    summary = run(
        cu_count=2,
        cycles=3e6,
        bytes_in="1 MB",
        routing=routing,
        figures={"cu.clock": "300 MHz", "devices": 2, "device.reconfiguration": "1 s"},
        arrivals={"kind": "closed", "clients": 64},
        top={"duration": "4 s", "faults": fault("down", "m/0/device1")},
    )
    w, resources = summary["workloads"]["w"], summary["resources"]
    assert set(w["reasons"]) == {"ERT_CMD_STATE_ERROR"}
    assert w["failed"] == 2 or routing != "shared-queue"
    assert 0.35 < resources["m/0/device1/k_0"]["utilization"] < 0.5
    assert w["completed"] == pytest.approx(2 * (4 + 2) / 0.01, rel=0.12)


@pytest.mark.parametrize("work", [TEN_MS, {"traffic": "130 MB"}])
def test_a_slow_device_stretches_computing_and_traffic_alike(run, work):
    def latency_ms(faults):
        top = {"duration": "1.9 s", "warmup": "1.1 s", "faults": faults}
        summary = run(cu_count=1, arrivals={"kind": "fixed", "rate": "10/s"}, top=top, **work)
        return summary["workloads"]["w"]["breakdown_ms"]["execute"]

    latency_of_memory_ms = 0.000144 if "traffic" in work else 0
    expected_ms = 3 * latency_ms([]) - 2 * latency_of_memory_ms
    assert latency_ms(fault("slow", factor=3)) == pytest.approx(expected_ms)


def test_jobs_do_not_pass_through_xrm_and_so_outlive_its_restart(run):
    top = {"duration": "3 s", "faults": fault("xrm-restart")}
    summary = run(cu_count=1, arrivals={"kind": "closed", "clients": 2}, top=top, **TEN_MS)
    assert summary["workloads"]["w"]["completed"] == pytest.approx(300, abs=3)
    assert summary["resources"]["m/0/device0/k_0"]["reserved"] == 1


@pytest.mark.parametrize("routing", ROUTINGS)
def test_an_autoscaler_keeps_the_machines_that_littles_law_asks_for(run, routing):
    autoscale = {"max": 8, "target": "70%", "interval": "1 s", "startup": "1 s", "cooldown": "1 s"}
    machines = {"m": {"type": "alveo-u280", "count": 8, "autoscale": autoscale}}
    top = {"duration": "12 s", "warmup": "8 s", "machines": machines}
    arrivals = {"kind": "fixed", "rate": "97/s"}  # of 10 ms or less each, on four CUs a machine
    summary = run(cu_count=4, cycles=3e6, routing=routing, arrivals=arrivals, top=top)
    assert summary["machines"]["m"]["mean_count"] == pytest.approx(1)
    assert summary["workloads"]["w"]["throughput_per_s"] == pytest.approx(97, abs=1)
