"""Ports, the HBM switch and streams, against published bandwidths and hand arithmetic."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import Deadlock, InputError, Testbed
from cyclebed.devices import catalog
from cyclebed.devices.fpga.ports import Port, flow
from cyclebed.runtimes import xrt
from tests.runtimes.test_xrt import load, open_kernel, run_all, timed

HBM = [{"tag": f"HBM[{i}]", "type": 6, "sizeKB": 262144} for i in range(32)]
DDR = [{"tag": f"DDR[{i}]", "sizeKB": 2**20} for i in range(4)]
RANDOM = {"pattern": "random", "access_bytes": 64}
CHAIN = {
    "cus": [
        {"kernelName": "read", "bank": 0},
        {"kernelName": "filter", "freeRunning": True},
        {"kernelName": "write", "bank": 1},
    ],
    "streams": [{"from": "read_1", "to": "filter_1"}, {"from": "filter_1", "to": "write_1"}],
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def describe(**design):
    design = {"banks": HBM, "cus": [{"kernelName": "k", "bank": 0}]} | design
    Path("design.json").write_text(json.dumps(design))
    return "design.json"


def run(file, machine="alveo-u50", clients=1, **workload):
    arrivals = {"kind": "closed", "clients": clients, "count": 3 * clients}
    table = {"kind": "kernel", "xclbin": file, "traffic": "1 GB", "arrivals": arrivals} | workload
    return cyclebed.run({"machines": {"m": {"type": machine}}, "workloads": {"w": table}}).summary


def gb_per_s(*args, **options):
    return 1000 / run(*args, **options)["workloads"]["w"]["breakdown_ms"]["execute"]


@pytest.mark.parametrize(
    ("span", "port", "published"),
    [(1, RANDOM, 4.75), (4, RANDOM, 0.553), (4, RANDOM | {"rama": True}, 6.40), (4, {}, 13.15)],
)
def test_a_port_is_as_measured_however_it_is_set(span, port, published):
    reached = [list(range(span))]
    plain = describe(cus=[{"kernelName": "k", "bank": reached}])
    found = [gb_per_s(plain, ports=port)]
    with Testbed("alveo-u50") as bed:
        bed.set_kernel("k", lambda _: {"bytes": {0: 10**9}}, ports={0: port})
        device = load(plain)
        call = open_kernel(device, "k"), xrt.xrtBOAlloc(device, 64, 0, 0)
        found.append(1 / timed(bed, run_all, call))
    own = [{"kernelName": "k", "bank": reached, "ports": [{"args": 0} | port]}]
    found.append(gb_per_s(describe(cus=own)))
    assert found == pytest.approx([published] * 3, rel=0.05)


def test_few_outstanding_bursts_follow_littles_law():
    ports = {"burst": 4, "outstanding": 2}
    summary = run(describe(banks=DDR), "alveo-u200", ports=ports)
    assert summary["ports"][0]["bytes_per_s"] == pytest.approx(2 * 256 / (220e-9 + 4 / 300e6))
    assert "use more outstanding requests" in summary["findings"][0]["text"]


def test_a_finding_names_the_cause_and_the_remedy():
    text = cyclebed.run("random-access").summary["findings"][0]["text"]
    assert text.endswith(
        "random 64-byte reads over 4 channels reach 4% of the port; use larger accesses or RAMA."
    )


def test_bundled_arguments_take_turns_on_their_port():
    def of(ports):
        with Testbed("alveo-u50") as bed:
            bed.set_kernel("k", lambda *_: {"bytes": {0: 10**9, 1: 10**9}})
            device = load(describe(cus=[{"kernelName": "k", "bank": [0, 1], "ports": ports}]))
            buffers = [xrt.xrtBOAlloc(device, 64, 0, bank) for bank in (0, 1)]
            return timed(bed, run_all, (open_kernel(device, "k"), *buffers))

    assert of([{"args": [0, 1]}]) == pytest.approx(2 * of([]), rel=0.01)


def test_ports_in_a_far_group_share_its_lateral_links():
    file = describe(cus=[{"kernelName": "k", "instanceName": f"k{n}", "bank": n} for n in range(4)])
    near, far = (gb_per_s(file, clients=4, ports={"switch": group}) for group in (0, 3))
    assert (near, far) == pytest.approx((13.13, 2 * 13.13 / 0.913 / 4), rel=0.01)


@pytest.mark.parametrize("slowest", ["read", "filter", "write"])
def test_joined_cus_go_at_the_pace_of_the_slowest(slowest):
    summary = run(describe(**CHAIN), traffic="1.2 MB", cycles={slowest: 3e6})
    assert summary["workloads"]["w"]["breakdown_ms"]["execute"] == pytest.approx(10, rel=0.005)
    (text,) = (each["text"] for each in summary["findings"] if each["kind"] == "slow_stream")
    assert text.startswith(f"{slowest}_1 sets the pace")


@settings(max_examples=25)
@given(st.integers(1, 10**9), st.lists(st.integers(0, 10**9), min_size=3, max_size=3), st.data())
def test_joined_cus_always_end_and_never_beat_the_slowest(size, cycles, data):
    table = dict(zip(("read", "filter", "write"), cycles, strict=True))
    depth = data.draw(st.integers(1, 10**6))
    summary = run(describe(**CHAIN), clients=2, traffic=f"{size} B", cycles=table, fifo_depth=depth,
                  workers_per_cu=2)  # fmt: skip
    assert summary["workloads"]["w"]["completed"] == 6
    assert summary["simulated_s"] >= 6 * max(*cycles, size / 4) / 300e6 * 0.9999


@pytest.mark.parametrize(("depth", "ends"), [(999, False), (1000, True)])
def test_a_lone_producer_ends_only_if_its_fifo_holds_all(depth, ends):
    pair = {"cus": CHAIN["cus"][::2], "streams": [{"from": "read_1", "to": "write_1"}]}
    with Testbed("alveo-u50") as bed:
        bed.set_kernel("read", lambda _: None, fifo_depth=depth)
        device = load(describe(**pair))
        call = open_kernel(device, "read"), xrt.xrtBOAlloc(device, 4000, 0, 0)
        if ends:
            assert timed(bed, run_all, call) < 1e-4
        else:
            with pytest.raises(Deadlock, match="streams join to a run of write"):
                run_all(call)


@pytest.mark.parametrize(
    ("ports", "message"),
    [
        ({"burst": 512}, "burst"),
        ({"width_bits": 100}, "width_bits"),
        ({"outstanding": 0}, "outstanding"),
        ({"pattern": "random"}, "needs access_bytes"),
        ({"switch": 8}, "groups 0 to 7"),
        ([{}, {}], "ports has 2 entries"),
    ],
)
def test_an_impossible_setting_is_refused_by_name(ports, message):
    with pytest.raises(InputError, match=message):
        run(describe(), ports=ports)


def test_rama_is_refused_on_ddr():
    with pytest.raises(InputError, match="rama is for a port on HBM"):
        run(describe(banks=DDR), "alveo-u200", ports={"rama": True})


@given(
    st.sampled_from([32, 128, 512]),
    st.integers(1, 128),
    st.integers(1, 64),
    st.sampled_from([None, 16, 64, 4096]),
    st.sampled_from(["read", "write"]),
    st.integers(1, 8),
)
def test_no_port_beats_its_peak_and_more_never_hurts(bits, burst, outstanding, size, way, span):
    spec = catalog.load("alveo-u50")
    port = {"width_bits": bits, "burst": burst, "outstanding": outstanding, "direction": way}
    port |= {"pattern": "random", "access_bytes": size} if size else {}

    def rate(**changes):
        return flow(Port(**port | changes), spec, 300e6, "hbm", 13e9, span, 0).bytes_per_s

    assert 0 < rate() <= min(bits / 8 * 300e6, 13e9) * 1.000001
    better = rate(burst=2 * burst), rate(outstanding=2 * outstanding), rate(rama=True)
    assert min(better) >= rate() * 0.999999
