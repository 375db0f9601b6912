"""The transcode workload, against AMD's published densities and loss theory."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError
from cyclebed.devices import catalog

HD = {"input": "1920x1080p60", "outputs": ["720p60", "720p30", "480p30", "360p30", "160p30"]}
UHD = {"input": "2160p60", "outputs": ["2160p60", "1440p60", "1080p60", "720p30"]}
SMALL = {"input": "720p30", "outputs": ["480p30", "360p25"]}


def run(top=None, machine=None, **workload):
    return cyclebed.run(
        {
            "machines": {"m": {"type": "vt1.3xlarge", **(machine or {})}},
            "workloads": {"w": {"kind": "transcode", "session": "1 min", **workload}},
            **(top or {}),
        }
    )


def metrics(*args, **workload):
    return run(*args, **workload).summary["workloads"]["w"]


def burst(count, rate="97/s"):
    return {"kind": "fixed", "rate": rate, "count": count}


def poisson(rate, count=None):
    return {"kind": "poisson", "rate": rate} | ({"count": count} if count else {})


def reserved(result, cu):
    resources = result.summary["resources"]
    return [resources[f"m/0/device{index}/{cu}"]["reserved"] for index in range(2)]


def test_the_published_ladder_fits_four_to_a_device_and_the_ninth_is_rejected():
    result = run({"duration": "30 s", "warmup": "0 s"}, arrivals=burst(9, "1000/s"), **HD)
    w = result.summary["workloads"]["w"]
    (ladder,) = w["ladders"].values()
    assert ladder["load"] == {
        "decoder": 0.25,
        "scaler": 0.227546,
        "lookahead": 0,
        "encoder": 0.207868,
    }
    assert (w["admitted"], w["rejected"], w["rejected_by_limit"]["load"]) == (8, 1, 1)
    assert list(result.requests.status) == ["in_flight"] * 8 + ["rejected"]
    assert result.requests.reason[8] == "decoder load"
    assert reserved(result, "decoder_1") == pytest.approx([1, 1], abs=1e-3)
    assert reserved(result, "kernel_vcu_encoder") == pytest.approx([20 / 32] * 2, abs=1e-3)
    assert (w["late_frames"], result.summary["warnings"]) == (0, [])
    assert w["frames"] == pytest.approx(8 * (60 * 30 - 1.5), abs=8)


RATINGS = catalog.load("alveo-u30").figures["video.ratings"].written


@pytest.mark.parametrize(("source", "outputs", "rated"), RATINGS)
def test_density_is_as_the_manual_says_and_any_excess_is_warned_of(source, outputs, rated):
    summary = run(input=source, outputs=outputs.split(), arrivals=burst(70)).summary
    admitted = summary["workloads"]["w"]["admitted"]
    manual = (Path(__file__).parents[2] / "docs" / "transcoding.md").read_text(encoding="utf-8")
    assert f"| {source} | {outputs.replace(' ', ', ')} | {rated} | {admitted} |" in manual
    assert admitted >= rated
    (ladder,) = summary["workloads"]["w"]["ladders"].values()
    assert (ladder["fits_card"], ladder["rated_at_most"]) == (admitted, rated)
    assert ["rated for" in warning for warning in summary["warnings"]] == [True] * (
        admitted > rated
    )


@pytest.mark.parametrize(
    ("ladder", "figures", "admitted", "limit"),
    [
        ({"input": "480p30", "outputs": ["480p30", "240p30"]}, {}, 32, "channels"),
        (
            {"input": "720p30", "outputs": ["360p30", "240p30"]},
            {"video.scaler_outputs": 6},
            6,
            "scaler outputs",
        ),
        ({"input": "1080p30"}, {"ddr.capacity": "200 MiB"}, 4, "memory"),
        (
            {"input": "720p30", "outputs": [f"{160 + 16 * n}p30" for n in range(9)]},
            {},
            0,
            "scaler outputs",
        ),
        ({"input": "2160p120"}, {}, 0, "load"),
    ],
)
def test_a_rejection_names_the_limit_that_was_hit(ladder, figures, admitted, limit):
    w = metrics(None, {"set": figures}, arrivals=burst(40), **ladder)
    assert (w["admitted"], w["rejected_by_limit"][limit]) == (admitted, 40 - admitted)


def test_lookahead_takes_the_encoders_load_on_a_cu_of_its_own():
    result = run({"duration": "10 s"}, arrivals=burst(1), lookahead=True, **HD)
    assert (
        reserved(result, "lookahead_1")
        == reserved(result, "encoder_1")
        == pytest.approx([0.2079, 0], abs=1e-4)
    )


def test_a_card_decodes_60_streams_of_720p5_as_a_real_one_did():
    result = run(input="720p5", outputs=[], arrivals=burst(96))
    w = result.summary["workloads"]["w"]
    assert (w["admitted"], w["rejected_by_resource"]) == (60, {"memory": 36})
    assert w["ladders"]["720p5 decode only"]["fits_card"] == 60
    for cu in ("scaler_1", "encoder_1", "kernel_vcu_encoder"):
        assert reserved(result, cu) == [0, 0]


@pytest.mark.parametrize(("lookahead", "depth"), [(False, 0), (1, 1), (10, 10), (True, 20)])
def test_a_lookahead_holds_its_frames_and_may_be_a_third_of_the_frame_rate(lookahead, depth):
    summary = run(input="1080p30", lookahead=lookahead, arrivals=burst(16)).summary
    w, is_over = summary["workloads"]["w"], depth > 10
    assert 0 < w["frame_latency_ms"]["mean"] - 1000 * depth / 30 < 33
    assert (w["late_frames"], w["rejected_by_limit"]["memory"] > 0) == (0, is_over)
    remedies = ["1/3 of the frame rate" in x and "lookahead = 10" in x for x in summary["warnings"]]
    assert remedies == [True] * is_over


def test_every_rating_holds_at_the_documented_lookahead():
    mix = [
        {"input": source, "outputs": outputs.split(), "lookahead": 10 if "p30" in outputs else 20}
        for source, outputs, _ in RATINGS
    ]
    for ladder in metrics(mix=mix, arrivals=burst(1))["ladders"].values():
        assert ladder["fits_card"] >= ladder["rated_per_card"]


@pytest.mark.parametrize(
    ("source", "outputs", "is_warned"),
    [
        ("1080p30", ["854x480p30"], True),
        ("854x480p30", ["360p30"], True),
        ("854x480p30", ["854x480p15"], False),
        ("1080p30", ["540p30", "480p30", "360p30", "240p30", "160p30", "144p30"], False),
    ],
)
def test_the_scaler_needs_widths_in_multiples_of_4(source, outputs, is_warned):
    warnings = run(input=source, outputs=outputs, arrivals=burst(1)).summary["warnings"]
    assert ["Use 852x480 or 856x480" in each for each in warnings] == [True] * is_warned


def test_a_machine_file_without_the_later_figures_opens_and_keeps_the_rules(tmp_path):
    spec = catalog.load("alveo-u30")
    later = ("video.frame_memory", "video.width_multiple", "video.lookahead_divisor")
    spec.figures = {key: each for key, each in spec.figures.items() if key not in later}
    (tmp_path / "old.toml").write_text(catalog.dump(spec), encoding="utf-8")
    options = {"input": "1080p30", "outputs": ["854x480p30"], "lookahead": True}
    result = run(None, {"type": str(tmp_path / "old.toml")}, arrivals=burst(1), **options)
    assert len(result.summary["warnings"]) == 2


@pytest.mark.parametrize("placement", ["first-fit", "least-used", "most-used"])
@pytest.mark.parametrize("ladder", [UHD, {"input": "2160p60", "outputs": ["2160p60", "720p30"]}])
def test_what_fits_the_fleet_is_what_a_rush_of_streams_gets(ladder, placement):
    fleet = {"type": "vt1.6xlarge", "count": 2}
    w = metrics(None, fleet, placement=placement, arrivals=burst(9), **ladder)
    (found,) = w["ladders"].values()
    assert (found["fits_card"], found["fits_fleet"]) == (1, w["admitted"])


@pytest.mark.parametrize(
    ("arrivals", "streams"),
    [
        (poisson("12/min"), 12),
        (burst(3), 3),
        ({"kind": "closed", "clients": 6, "think": "2 min"}, 2),
        ({"kind": "profile", "points": [["0 s", "20/min"], ["10 min", "20/min"]]}, 20),
    ],
)
def test_offered_streams_follow_littles_law_whatever_is_rejected(arrivals, streams):
    w = metrics({"duration": "10 min"}, input="2160p60", arrivals=arrivals)
    assert w["offered_streams"] == pytest.approx(streams, rel=0.15)


def erlang_b(servers, load):
    lost = 1.0
    for count in range(1, servers + 1):
        lost = load * lost / (count + load * lost)
    return lost


@pytest.mark.parametrize("session", ["1 min", {"mean": "1 min"}])
def test_rejections_match_erlang_b_whatever_the_sessions_are_like(session):
    w = metrics({"seed": 2}, input="1080p60", session=session, arrivals=poisson("8/min", 6000))
    assert w["rejected_share"] == pytest.approx(erlang_b(8, 8), abs=0.02)
    assert w["streams_running"]["mean"] == pytest.approx(8 * (1 - erlang_b(8, 8)), rel=0.04)


def test_a_steady_start_begins_with_the_carried_load():
    def running(seed, steady):
        top = {"seed": seed, "duration": "1 s"}
        options = {"session": {"mean": "10 min"}, "arrivals": poisson("0.6/min")}
        return metrics(top, input="1080p60", steady_start=steady, **options)["streams_running"][
            "mean"
        ]

    assert running(0, False) == 0
    mean = sum(running(seed, True) for seed in range(40)) / 40
    assert mean == pytest.approx(6 * (1 - erlang_b(8, 6)), abs=0.6)


def test_waiting_streams_get_room_in_order():
    requests = run(input="2160p60", wait=True, arrivals=burst(5)).requests
    assert set(requests.status) == {"completed"}
    assert list(requests.start_s) == pytest.approx([0, 0.01, 60, 60.01, 120], abs=0.002)


def test_spreading_strands_room_that_packing_keeps():
    def with_placement(placement):
        each = {"kind": "transcode", "session": "1 h", "placement": placement}
        workloads = {
            "small": each | {"input": "1080p60", "arrivals": burst(2)},
            "large": each
            | {
                "input": "2160p60",
                "arrivals": {
                    "kind": "closed",
                    "clients": 1,
                    "count": 1,
                    "think": {"values": ["1 s"]},
                },
            },
        }
        scenario = {
            "duration": "100 s",
            "machines": {"m": {"type": "alveo-u30"}},
            "workloads": workloads,
        }
        return cyclebed.run(scenario).summary["workloads"]["large"]

    spread, packed = with_placement("least-used"), with_placement("most-used")
    assert (spread["rejected"], spread["rejected_by_fragmentation"]) == (1, 1)
    assert spread["stranded_share"] == pytest.approx(0.5, abs=0.001)
    assert (packed["admitted"], packed["stranded_share"]) == (1, 0)


def beside(top=None, **workloads):
    """Several workloads on one card."""
    each = {"kind": "transcode", "input": "1080p60", "session": "1 min"}
    tables = {name: w if "kind" in w else each | w for name, w in workloads.items()}
    scenario = {"machines": {"m": {"type": "vt1.3xlarge"}}, "workloads": tables, **(top or {})}
    return cyclebed.run(scenario).summary["workloads"]


def test_room_goes_to_the_oldest_stream_of_any_workload():
    each = {"wait": True, "arrivals": burst(40, "10/s")}
    first, second = beside(first=each, second=each).values()
    assert first["wait_ms"]["mean"] == pytest.approx(second["wait_ms"]["mean"], rel=0.01)


def test_room_that_a_program_frees_goes_to_waiting_streams(tmp_path):
    (tmp_path / "hold.py").write_text(
        "from cyclebed.runtimes import xrm\n"
        "def main(bed):\n"
        "    context = xrm.xrmCreateContext(1)\n"
        "    decoder = xrm.xrmCuProperty(kernelName='decoder', requestLoad=100)\n"
        "    for device in range(2):\n"
        "        xrm.xrmCuAlloc(context, decoder, xrm.xrmCuResource())\n"
        "    bed.sleep(30)\n"
    )
    late = {"kind": "closed", "clients": 1, "count": 1, "think": {"values": ["1 s"]}}
    w = beside(
        hold={"kind": "script", "file": tmp_path / "hold.py"}, w={"wait": True, "arrivals": late}
    )["w"]
    assert (w["completed"], w["wait_ms"]["max"]) == (1, pytest.approx(29_000, abs=2))


def test_an_slo_can_bound_the_wait_for_room():
    def met(bound):
        options = {"wait": True, "arrivals": burst(9), "slo": {"wait_max": bound}}
        return metrics(input="1080p60", **options)["slo_met"]

    assert (met("59 s"), met("60 s")) == (False, True)


def test_counts_and_the_peak_leave_the_warm_up_out():
    top = {"duration": "100 s", "warmup": "70 s"}
    w = metrics(top, input="1080p60", wait=True, arrivals=burst(30))
    assert (w["offered"], w["waiting"], w["overloaded"]) == (0, 0, True)
    w = metrics(top, input="1080p60", wait=True, arrivals=burst(10))
    assert w["streams_running"]["peak"] == 2


@pytest.mark.parametrize("cold_start", [False, True])
def test_streams_that_arrive_together_are_placed_one_after_another(cold_start):
    top = {"duration": "40 s", "warmup": "20 s", "cold_start": cold_start}
    clients = {"kind": "closed", "clients": 4}
    result = run(top, {"count": 2}, input="1080p60", placement="least-used", arrivals=clients)
    decoders = [each for name, each in result.summary["resources"].items() if "/decoder_1" in name]
    assert [each["reserved"] for each in decoders] == pytest.approx([0.25] * 4)


def test_a_rejected_client_that_does_not_think_stays_away_for_its_session():
    clients = {"kind": "closed", "clients": 9}
    w = metrics({"duration": "10 min"}, input="1080p60", arrivals=clients)
    assert w["rejected_share"] == pytest.approx(1 / 9, abs=0.02)


@pytest.mark.parametrize(
    ("ladder", "figures"), [(UHD, {"devices": 1}), (HD, {"ddr.capacity": "1 MiB"})]
)
def test_a_stream_that_no_empty_machine_holds_does_not_wait(ladder, figures):
    summary = run(None, {"set": figures}, wait=True, arrivals=burst(1), **ladder).summary
    assert summary["workloads"]["w"]["rejected"] == 1
    assert "can never run" in summary["warnings"][0]


@pytest.mark.parametrize("ladder", [HD, UHD])
def test_the_order_of_the_outputs_makes_no_difference(ladder):
    def found(outputs):
        w = metrics(input=ladder["input"], outputs=outputs, arrivals=burst(9))
        return w["admitted"], list(w["ladders"].values())

    assert found(ladder["outputs"][::-1]) == found(ladder["outputs"])


@pytest.mark.parametrize(
    ("ladder", "warning"),
    [
        ({"input": "720p59.94"}, "that is 16 a card"),
        ({"input": "720p30", "outputs": ["240p30", "480p30", "720p30"]}, "that is 18 a card"),
        ({"input": "856x480p30", "outputs": ["856x480p30", "428x240p30"]}, "at most 28 a card"),
        ({"input": "1280x728p30"}, "at most 32 a card"),
        ({"input": "4320p15"}, "outside the sizes"),
        ({"input": "4p30"}, "outside the sizes"),
    ],
)
def test_a_rating_also_bounds_ladders_that_are_at_least_as_heavy(ladder, warning):
    warnings = run(arrivals=burst(40), **ladder).summary["warnings"]
    assert warning in warnings[0]


def at_time_0(seeds, **workloads):
    """The streams that a steady start leaves each workload with, as a mean over seeds."""
    steady = {name: w | {"steady_start": True} for name, w in workloads.items()}
    runs = [beside({"seed": seed, "duration": "1 ms"}, **steady) for seed in range(seeds)]
    return [sum(each[name]["streams_running"]["mean"] for each in runs) / seeds for name in steady]


def test_a_steady_start_holds_the_rare_long_sessions_too():
    session = {"values": ["1 min", "2 h"], "weights": [99, 1]}
    w = {"input": "540p30", "session": session, "arrivals": poisson("10/min")}
    assert at_time_0(12, w=w) == pytest.approx([10 * (0.99 + 1.2)], rel=0.15)  # Little's law


def test_like_workloads_get_like_shares_of_a_steady_start():
    w = {"session": {"mean": "1 min"}, "arrivals": poisson("8/min")}
    assert at_time_0(16, a=w, b=w) == pytest.approx([8 * (1 - erlang_b(8, 16))] * 2, abs=1)


def test_a_steady_start_of_streams_that_wait_loses_none():
    w = {"session": {"mean": "1 min"}, "arrivals": poisson("12/min"), "wait": True}
    assert at_time_0(5, w=w) == pytest.approx([8])


def test_even_arrivals_keep_their_spacing_across_a_steady_start():
    options = {"session": "61 s", "arrivals": {"kind": "fixed", "rate": "7.72/min"}}
    w = metrics({"duration": "5 min"}, input="1080p60", steady_start=True, **options)
    assert (w["rejected"], w["streams_running"]["peak"]) == (0, 8)


def test_frame_latency_does_not_hang_on_arrivals_being_whole_frames_apart():
    def mean_ms(rate):
        w = metrics(None, {"count": 8}, input="1080p60", arrivals=burst(64, rate))
        return w["frame_latency_ms"]["mean"]

    assert mean_ms("60/s") == pytest.approx(mean_ms("97/s"), rel=0.1)


def test_frames_in_bulk_follow_the_drift_of_nearly_equal_rates():
    """59.94 and 60 come back into step every 16.7 s."""
    options = {"mix": [{"input": "1080p59.94"}, {"input": "1080p60"}], "session": "133.3 s"}
    single, bulk = (
        metrics({"detail": detail}, arrivals=burst(4), **options)["frame_latency_ms"]
        for detail in ("tile", "request")
    )
    assert bulk == pytest.approx(single, rel=0.03)


@pytest.mark.parametrize(
    "figure", ["video.pixel_rate", "video.scaler_speedup", "video.bytes_per_pixel"]
)
def test_a_figure_that_rounds_to_nothing_is_refused(figure):
    with pytest.raises(InputError, match=f"{figure}.*too small"):
        metrics(None, {"set": {figure: 1e-12}}, arrivals=burst(1), **HD)


def test_a_lone_frame_takes_its_pixels_at_each_cus_rate_and_three_launches():
    w = metrics(arrivals=burst(1), **HD)
    first_frame_px = 1920 * 1080 + 2 * 1280 * 720 + 848 * 480 + 640 * 360
    encoded_px = 2 * 1280 * 720 + 848 * 480 + 640 * 360 + 288 * 160
    seconds = (1920 * 1080 + first_frame_px / 2 + encoded_px) / 497_664_000 + 3 * 45e-6
    assert w["frame_latency_ms"]["max"] == pytest.approx(1000 * seconds, rel=1e-6)


@pytest.mark.parametrize(
    "workload",
    [
        HD | {"arrivals": burst(8)},
        {"input": "1080p30", "outputs": [], "arrivals": burst(4)},
        HD | {"arrivals": poisson("3/s"), "session": {"mean": "2 s"}, "lookahead": True},
        {"mix": [HD, SMALL, {"input": "1080p59.94"}], "arrivals": poisson("4/s"), "session": "2 s"},
        {
            "mix": [UHD, SMALL],
            "arrivals": poisson("1/s"),
            "session": "2 s",
            "frame_deadline": "30 ms",
        },
        HD | {"arrivals": poisson("1/min"), "session": "6 min", "steady_start": True},
        {"input": "1080p60", "arrivals": burst(30), "session": {"mean": "3 s"}, "wait": True},
    ],
)
def test_frames_in_bulk_agree_with_frames_one_by_one(workload):
    single, bulk = (
        run({"detail": detail, "duration": "6 s", "warmup": "0.5 s"}, **workload).summary
        for detail in ("tile", "request")
    )
    expected, found = single["workloads"]["w"], bulk["workloads"]["w"]
    assert found["frames"] == pytest.approx(expected["frames"], rel=0.01)
    assert found["late_frames"] == pytest.approx(expected["late_frames"], rel=0.03)
    for name, latency_ms in expected["frame_latency_ms"].items():
        # A round has an even number of latencies, so one frame more tips the median to the next.
        rel = 0.05 if name == "p50" else 0.03
        assert found["frame_latency_ms"][name] == pytest.approx(latency_ms, rel=rel)
    for name, entry in single["resources"].items():
        # In bulk, a stream is busy from its admission, a frame or two before its first frame.
        assert bulk["resources"][name]["utilization"] == pytest.approx(
            entry["utilization"], abs=0.01, rel=0.02
        )


def test_cus_slower_than_xrm_counts_make_frames_late():
    slo = {"frame_p99": "100 ms"}
    w = metrics(
        {"duration": "5 s"}, {"set": {"video.speed": 0.8}}, arrivals=burst(4), slo=slo, **HD
    )
    # The decoder does 4 s of work in 5, so the backlog passes 100 ms within half a second.
    assert w["frame_latency_ms"]["max"] == pytest.approx(1000, rel=0.05)
    assert (w["late_frames"] > 0.85 * w["frames"], w["slo_met"]) == (True, False)


def test_a_cold_start_waits_for_every_device_to_be_loaded():
    assert run({"cold_start": True}, arrivals=burst(1), **HD).requests.start_s[0] == pytest.approx(
        16, abs=0.01
    )


def test_an_slo_also_bounds_rejections():
    def met(**slo):
        return metrics(arrivals=burst(9), slo={"frame_p99": "50 ms", **slo}, **HD)["slo_met"]

    assert (met(), met(rejected="12%")) == (False, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": "1920x1080"}, "input: '1920x1080' is not a video format"),
        ({"outputs": ["96p30"]}, "sizes run from 128x128 to 3840x2160"),
        ({"lookahead": 21}, "lookahead = 21 is too deep.*1 to 20"),
        ({"lookahead": 0}, "lookahead: 0 must be true, false or a depth"),
        ({"lookahead": 2.5}, "lookahead: 2.5 must be true, false or a depth"),
        ({"mix": [SMALL]}, "either an input with its outputs, or a mix"),
        (
            {"input": None, "outputs": None, "mix": [SMALL | {"wieght": 2}]},
            r"mix\.0\.wieght.*'weight'",
        ),
        ({"session": {"p50": "2 min"}}, "session: give a mean; or p50 and p99"),
        ({"session": 600}, "has no unit"),
        ({"placement": "least-use"}, "Did you mean 'least-used'"),
        ({"slo": {"p99": "50 ms"}}, "Use frame_p99"),
    ],
)
def test_faults_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        run(**HD | {"arrivals": burst(1)} | changes)


@pytest.mark.parametrize("machine", ["inf2.xlarge", "alveo-u250"])
def test_a_machine_without_video_cus_is_refused(machine):
    with pytest.raises(InputError, match="has no video CUs"):
        run(None, {"type": machine}, arrivals=burst(1), **HD)


@settings(max_examples=20)
@given(
    mix=st.lists(st.sampled_from([HD, UHD, SMALL]), min_size=1, unique_by=str),
    session=st.sampled_from(
        ["20 s", {"p50": "10 s", "p99": "2 min"}, {"values": ["1 s", "1 min"], "weights": [3, 1]}]
    ),
    placement=st.sampled_from(["first-fit", "least-used", "most-used"]),
    wait=st.booleans(),
    machines=st.integers(1, 2),
)
def test_every_stream_is_accounted_for_and_no_cu_is_overbooked(
    mix, session, placement, wait, machines
):
    options = {"mix": mix, "session": session, "placement": placement, "wait": wait}
    result = run(None, {"count": machines}, arrivals=poisson("1/s", 40), **options)
    w = result.summary["workloads"]["w"]
    assert w["offered"] == 40 == w["completed"] + w["rejected"]
    assert (
        w["admitted"] == w["completed"] == sum(each["admitted"] for each in w["ladders"].values())
    )
    assert w["rejected"] == sum(w["rejected_by_limit"].values()) <= 40 * (not wait)
    assert sum(w["breakdown_ms"].values()) == pytest.approx(w["latency_ms"]["mean"])
    cus = result.utilization.query("kind == 'cu'")
    assert cus.reserved.between(0, 1).all()
    assert list(cus.utilization) == pytest.approx(list(cus.reserved), abs=1e-3)
