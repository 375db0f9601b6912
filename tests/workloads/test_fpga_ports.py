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


def execute_ms(*args, **options):
    return run(*args, **options)["workloads"]["w"]["breakdown_ms"]["execute"]


def finding(summary, kind):
    return next(each["text"] for each in summary["findings"] if each["kind"] == kind)


SHORT_BURSTS = {"width_bits": 256, "burst": 4, "outstanding": 32}
READ_MS, WRITE_MS = 1.80, 3.50  # of 16 MiB with those, as measured in f089 and f083


@pytest.mark.parametrize(
    ("options", "expected_ms"),
    [
        ({"bytes_out": "16 MiB"}, WRITE_MS),
        ({"bytes_in": "16 MiB", "bytes_out": "16 MiB"}, READ_MS + WRITE_MS),
        ({"traffic": "48 MiB", "bytes_out": "16 MiB"}, 2 * READ_MS + WRITE_MS),
        ({"bytes_out": "16 MiB", "ports": SHORT_BURSTS | {"direction": "read"}}, READ_MS),
    ],
)
def test_bytes_out_are_written(options, expected_ms):
    options = {"traffic": None, "ports": SHORT_BURSTS} | options
    found_ms = execute_ms(describe(banks=DDR), "alveo-u200", **options)
    assert found_ms == pytest.approx(expected_ms, rel=0.04)


@pytest.mark.parametrize(
    ("ports", "expected_ms"), [([SHORT_BURSTS, {}], READ_MS), ([{}, SHORT_BURSTS], WRITE_MS)]
)
def test_the_head_of_a_chain_reads_and_its_end_writes(ports, expected_ms):
    wide = [stream | {"width_bits": 512} for stream in CHAIN["streams"]]
    file = describe(banks=DDR, cus=CHAIN["cus"], streams=wide)
    found_ms = execute_ms(file, "alveo-u200", traffic="16 MiB", ports=ports)
    assert found_ms == pytest.approx(expected_ms, rel=0.04)


def run_chain(workloads, **top):
    common = {"kind": "kernel", "xclbin": describe(**CHAIN), "traffic": "1.2 MB", "load": "50%"}
    common["arrivals"] = {"kind": "fixed", "rate": "10/s"}
    machines = {"m": {"type": "alveo-u50", "set": {"device.reconfiguration": "1 ms"}}}
    tables = {name: common | own for name, own in workloads.items()}
    return cyclebed.run(
        {"machines": machines, "workloads": tables, "duration": "1 s"} | top
    ).summary


TEN_MS = {"cycles": {"filter": 3e6}}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({}, "cycles for each word of filter:filter_1: workload a gives 10 and workload b gives 1"),
        (TEN_MS | {"fifo_depth": 8}, "fifo_depth of read:read_1: workload a gives 4 and"),
    ],
)
def test_workloads_must_agree_on_what_they_share(other, message):
    first = TEN_MS | {"fifo_depth": 4}
    with pytest.raises(InputError, match=message):
        run_chain({"a": first, "b": other})
    assert run_chain({"a": first, "b": {"cycles": {"filter": 6e6}, "traffic": "2.4 MB"}})


@pytest.mark.parametrize(("duration", "expected_ms"), [("2 s", 40), ("0.25 s", 10)])
def test_a_slow_fault_slows_a_free_running_cu_while_it_lasts(duration, expected_ms):
    fault = {"kind": "slow", "target": "m/0", "at": "0.1 s", "duration": duration, "factor": 4}
    summary = run_chain({"w": TEN_MS}, faults=[fault], warmup="0.45 s")
    found_ms = summary["workloads"]["w"]["breakdown_ms"]["execute"]
    assert found_ms == pytest.approx(expected_ms, rel=0.005)


def test_an_outage_is_no_time_in_which_data_moved():
    fault = {"kind": "down", "target": "m/0", "at": "0.205 s", "duration": "0.5 s"}
    (shares,) = run_chain({"w": TEN_MS}, faults=[fault])["streams"]
    assert shares["m/0/device0/filter_1"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("cycles", "remedy"), [(3e6, "a faster read_1"), (0, "a wider stream")])
def test_a_wider_stream_is_offered_only_if_its_width_is_the_limit(cycles, remedy):
    streams = [CHAIN["streams"][0], CHAIN["streams"][1] | {"width_bits": 512}]
    file = describe(cus=CHAIN["cus"], streams=streams)
    summary = run(file, traffic="1.2 MB", cycles={"read": cycles})
    assert finding(summary, "slow_stream").endswith(f"Only {remedy} will help.")


def test_a_loop_of_streams_is_hopeful_and_one_from_a_cu_to_itself_is_refused():
    assert not run(describe(**CHAIN))["warnings"]
    back = {"from": "write_1", "to": "read_1"}
    (warning,) = run(describe(cus=CHAIN["cus"], streams=[*CHAIN["streams"], back]))["warnings"]
    assert "feedback loop is not modelled, so the time is hopeful" in warning
    with pytest.raises(InputError, match="to itself"):
        run(describe(streams=[{"from": "k_1.1", "to": "k_1.2"}]))


@pytest.mark.parametrize(
    ("cus", "size", "warns"), [(4, "16 MB", True), (1, "16 MB", False), (4, "250 MB", False)]
)
def test_small_buffers_on_a_shared_range_of_banks_get_a_warning(cus, size, warns):
    file = describe(cus=[{"kernelName": "k", "count": cus, "bank": [[0, 1, 2, 3]]}])
    assert ("up to 4 times slower" in "".join(run(file, bytes_in=size)["warnings"])) == warns


def test_access_bytes_needs_a_pattern_from_somewhere():
    with pytest.raises(InputError, match="access_bytes counts only with pattern"):
        run(describe(), ports={"access_bytes": 64})
    file = describe(cus=[{"kernelName": "k", "bank": 0, "ports": [{"args": 0} | RANDOM]}])
    assert gb_per_s(file, ports={"access_bytes": 256}) == pytest.approx(12.6, rel=0.05)
    assert gb_per_s(file, ports={"pattern": "sequential"}) == pytest.approx(13.1, rel=0.01)


def test_a_full_lateral_link_is_the_bottleneck_and_too_many_ports_get_a_warning():
    def of(count):
        cus = [{"kernelName": "k", "count": count, "bank": [list(range(32))]}]
        arrivals = {"kind": "closed", "clients": count, "count": count}
        return run(describe(cus=cus), arrivals=arrivals)

    summary = of(32)
    assert "lateral links" in finding(summary, "bottleneck")
    assert "channels of its own group" in finding(summary, "saturated_switch")
    assert "more ports" not in "".join(summary["warnings"])
    assert "more ports on HBM than the 32" in "".join(of(33)["warnings"])


def test_a_lone_request_waits_for_the_latency_once():
    file = describe(cus=[{"kernelName": "k", "bank": [[0, 1, 2, 3]]}])
    summary = run(file, traffic="64 MB", ports=RANDOM | {"outstanding": 1})
    assert summary["workloads"]["w"]["breakdown_ms"]["execute"] == pytest.approx(154, rel=0.005)
    assert finding(summary, "slow_port").endswith("use more outstanding requests.")


def test_small_random_reads_of_ddr_are_told_to_be_larger():
    summary = run(describe(banks=DDR), "alveo-u200", ports=RANDOM)
    assert finding(summary, "slow_port").endswith("use larger accesses.")


def two_buffers_on_one_bank_s(ports):
    with Testbed("alveo-u50") as bed:
        bed.set_kernel("k", lambda *_: {"bytes": {0: 10**9, 1: 10**9}}, ports=ports)
        device = load(describe(cus=[{"kernelName": "k", "bank": [0, 0]}]))
        buffers = [xrt.xrtBOAlloc(device, 64, 0, 0) for _ in range(2)]
        return timed(bed, run_all, (open_kernel(device, "k"), *buffers))


def test_arguments_on_one_bank_share_a_port_of_one_width():
    narrow = {0: {"width_bits": 32}}
    assert two_buffers_on_one_bank_s(narrow) == pytest.approx(2e9 / (4 * 300e6), rel=0.001)
    with pytest.raises(InputError, match="arguments 0 and 1 of k different width_bits"):
        two_buffers_on_one_bank_s(narrow | {1: {"width_bits": 64}})
    with pytest.raises(InputError, match=r"set_kernel: ports\.0\.width_bits: 48 must be 8, 16, 32"):
        two_buffers_on_one_bank_s({0: {"width_bits": 48}})


def test_a_cu_with_no_buffer_must_say_what_it_streams():
    cus = [{**cu, "freeRunning": False} for cu in CHAIN["cus"]]
    streams = [{"from": "read_1", "to": "filter_1.0"}, {"from": "filter_1", "to": "write_1"}]
    with Testbed("alveo-u50") as bed:
        device = load(describe(cus=cus, streams=streams))
        read, middle, write = (open_kernel(device, cu["kernelName"]) for cu in cus)
        source, target = (xrt.xrtBOAlloc(device, 1_200_000, 0, bank) for bank in (0, 1))
        with pytest.raises(InputError, match="filter_1 has no buffer"):
            xrt.xrtKernelRun(middle)
        bed.set_kernel("filter", lambda: {"cycles": 3e6, "bytes": {0: 1_200_000}})
        calls = (read, source), (middle,), (write, target)
        assert timed(bed, run_all, *calls) == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("card", ["alveo-u30", "alveo-u50", "alveo-u280"])
def test_every_card_states_the_error_of_all_and_what_is_unmeasured(card):
    file = describe(banks=[], cus=[{"kernelName": "k"}])
    (stated,) = run(file, card, traffic=None, cycles=1)["accuracy"]
    assert stated["rows"] > 100
    assert "only ports are held out" in stated["text"]
    assert ("as is alveo-u280" in stated["text"]) == (card == "alveo-u280")
