"""What monitoring systems, web servers and data frames write, and what their headers mean."""

import gzip
import json

import pandas as pd
import pytest

from cyclebed.inputs.files import read_text
from cyclebed.inputs.traffic import read_profile, read_trace
from cyclebed.sim.errors import InputError
from tests.inputs.test_traffic import TOKENS, S
from tests.inputs.test_traffic import save as save

MINUTES = [f"2026-03-02T10:0{minute}:00+00:00" for minute in range(3)]


def minutes(save, header, **options):
    return read_profile(save(f'time,"{header}"', *(f"{x},60" for x in MINUTES)), **options)


@pytest.mark.parametrize(
    ("header", "kind", "unit_s", "is_warned"),
    [
        *(
            (x, "count", None, False)
            for x in ("RequestCount", "Sum", "Invocations", "REQUESTCOUNT")
        ),
        ("AWS/ApplicationELB LoadBalancer:app/s-1/5d RequestCount", "count", None, False),
        ("sum(increase(http_requests_total[$__interval]))", "count", None, False),
        ("sum(increase(http_requests_total{path=/a/s}[5m]))", "count", 300, False),
        ("sum by (job) (rate(http_requests_count[5m]))", "rate", 1, False),
        ("Sum of requests per hour", "rate", 3600, False),
        ("increase(requests_total[1m30s])", "count", 90, False),
        ("AWS/SageMaker Invocations Sum 300", "count", 300, False),
        ("ActiveConnectionCount", "rate", 1, True),
        ("Concurrent users", "concurrent", None, False),
        ("rate(http_requests_total[5m]) * 60", "rate", 1, True),
        ("RequestCount Average", "rate", 1, True),
        *((x, "rate", 1, True) for x in ("requests", "value", "sum(queue)", "GET /api/m/x")),
    ],
)
def test_what_a_header_says(save, header, kind, unit_s, is_warned):
    profile = minutes(save, header)
    assert (profile.kind, profile.unit_s, bool(profile.warnings)) == (kind, unit_s, is_warned)


@pytest.mark.parametrize(
    ("header", "values"),
    [("requests", "rate"), ("requests", "count"), ("req/min", "count"), ("Count", "concurrent")],
)
def test_the_scenario_settles_what_the_header_allows(save, header, values):
    profile = minutes(save, header, values=values)
    assert (profile.kind, profile.warnings) == (values, [])


@pytest.mark.parametrize(
    ("header", "values"),
    [("Sum", "rate"), ("req/h", "count"), ("rps", "concurrent"), ("in flight", "rate")],
)
def test_the_scenario_may_not_contradict_the_header(save, header, values):
    with pytest.raises(InputError, match=f"`values` is '{values}', but"):
        minutes(save, header, values=values)


def test_missing_counts_are_zeros_though_most_are_missing(save):
    profile = read_profile(save("minute,count", "0,6", "1,60", "6,6", "11,6", "21,9"))
    assert (profile.times_ns / 60 / S).tolist() == [0, 1, 2, 6, 7, 11, 12, 21]
    assert (profile.values.tolist(), profile.end_ns) == ([6, 60, 0, 6, 0, 6, 0, 9], 22 * 60 * S)
    assert "rows of 1 min are missing (17)" in profile.warnings[0]


def test_counts_for_uneven_bands_last_until_the_next(save):
    profile = read_profile(save("hour,count", "0,6", "6,60", "9,6", "17,6", "20,9"))
    assert profile.values.tolist() == [6, 60, 6, 6, 9]
    assert "lasts until the next" in profile.warnings[0]


def series(*labels):
    points = [[1772445600 + 60 * n, text] for n, text in enumerate(["120", "300", "180"])]
    result = [{"metric": each, "values": points} for each in labels]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


DATAPOINTS = [
    {"Timestamp": time, "Average": 1.0, "Sum": count, "Unit": "Count"}
    for time, count in zip(MINUTES, (120.0, 300.0, 180.0), strict=True)
]
PAGES = [
    {"Id": "m1", "Label": "Invocations", "Timestamps": MINUTES[:0:-1], "Values": [180, 300]},
    {"Id": "m1", "Label": "Invocations", "Timestamps": MINUTES[:1], "Values": [120]},
]


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize(
    ("document", "kind"),
    [
        ({"Label": "RequestCount", "Datapoints": DATAPOINTS[::-1]}, "count"),
        ({"MetricDataResults": PAGES, "Messages": []}, "count"),
        (series({"job": "error-pages"}), "rate"),
    ],
)
def test_metrics_in_json(save, document, kind, indent):
    profile = read_profile(save(json.dumps(document, indent=indent).encode("utf-16")))
    assert (profile.values.tolist(), profile.kind) == ([120, 300, 180], kind)
    assert profile.times_ns.tolist() == [0, 60 * S, 120 * S]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (series({"path": "/users"}, {"path": "/a"}), "several columns could be the value"),
        ({"MetricDataResults": [PAGES[0], PAGES[0] | {"Id": "m2"}]}, "several columns"),
        ({"MetricDataResults": PAGES, "NextToken": "x"}, "only a page"),
        (series(), "no rows"),
        ({"Label": "RequestCount", "Datapoints": []}, "no rows"),
        ({"status": "error", "errorType": "bad_data"}, "query_range"),
    ],
)
def test_metrics_that_are_no_one_load(save, document, message):
    with pytest.raises(InputError, match=message):
        read_profile(save(json.dumps(document)))


def test_a_counter_that_was_reset_is_still_a_running_total(save):
    with pytest.raises(InputError, match="running total"):
        read_profile(save("minute,requests_total", *(f"{n},{n % 15 * 9}" for n in range(30))))


NGINX = '192.0.2.1 - ann [10/Oct/2026:13:55:{:02} -0700] "GET /a,b HTTP/1.1" 200 23 "-" "x; y"'
ALB = (
    'h2 2026-03-02T10:00:59.000000Z app/a/1 192.0.2.1:28 - -1 -1 -1 200 - 3 6 "GET https://a/ '
    'HTTP/2.0" "x" - - arn "Root=1" "a" "-" 0 2026-03-02T10:00:{:02}.500000Z "forward" "-" "-"'
)


@pytest.mark.parametrize("line", [NGINX, ALB], ids=["nginx", "ALB"])
def test_access_logs(save, line):
    text = "\n".join([line.format(1), line.format(3), line.format(8), line[:9]])
    trace = read_trace(save(gzip.compress(text.encode())))
    assert trace.times_ns.tolist() == [0, 2 * S, 7 * S]
    assert trace.dropped == {"not a line of an access log": 1}


FRAME = pd.DataFrame(
    {
        "timestamp": pd.to_datetime(["2026-01-01 23:59:59.250", "2026-01-02"], format="ISO8601"),
        "input_tokens": [1024, 16],
        "output_tokens": [7.0, 9.0],
    }
)


def workbook(path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame([["Read me first"]]).to_excel(book, sheet_name="Notes", header=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


@pytest.mark.parametrize(
    "write",
    [
        FRAME.to_parquet,
        FRAME.set_index("timestamp").tz_localize("CET").to_parquet,
        workbook,
    ],
    ids=["Parquet", "Parquet by time", "xlsx"],
)
def test_data_frames(tmp_path, write):
    write(path := tmp_path / "t.xlsx")
    trace = read_trace(path, needs=TOKENS)
    assert trace.times_ns.tolist() == [0, 0.75 * S]
    assert [trace.sizes[role].tolist() for role in TOKENS] == [[1024, 16], [7, 9]]


def test_two_sheets_of_requests_are_refused(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for name in ("Mon", "Tue"):
            FRAME.to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match="'Mon', 'Tue'"):
        read_trace(path)


@pytest.mark.parametrize("times", [(0, 4.25, 60.0), (0, 1, 1, 2, 4, 5)])
def test_mooncakes_names_over_times_that_look_like_seconds(save, times):
    rows = [{"timestamp": x, "input_length": 9, "output_length": 9, "hash_ids": []} for x in times]
    path = save(*map(json.dumps, rows))
    with pytest.raises(InputError, match=r"Mooncake's traces, or seconds.*`time_unit`"):
        read_trace(path)
    trace = read_trace(path, time_unit="s")
    assert (trace.times_ns[-1], trace.warnings) == (times[-1] * S, [])


@pytest.mark.parametrize(
    ("lines", "offer"),
    [(("status,elapsed", "200,1", "100,2"), 'time = "elapsed"'), (("url,isl", "/a,1"), "a rate")],
)
def test_only_a_column_that_could_be_the_time_is_offered(save, lines, offer):
    with pytest.raises(InputError, match=offer) as refusal:
        read_trace(save(*lines))
    assert str(refusal.value).count("columns =") == ("time =" in offer)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["5 \u20ac9", "8\u00d7224", "500 \u00b5s", "a;b\n\xa01,5;2"])
def test_a_lone_sign_is_decoded_as_it_was_saved(save, text, encoding):
    assert read_text(save(text.encode(encoding))) == text


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("hour,GET /users,GET /orders", "0,5,500", "1,5,500"), "several columns"),
        (("hour,http_seconds_count", "0,1000", "1,1600"), "running total"),
    ],
)
def test_columns_that_are_not_the_load(save, lines, message):
    with pytest.raises(InputError, match=message):
        read_profile(save(*lines))


def test_one_short_step_shows_the_interval_of_sparse_counts(save):
    rows = (f"{minute},1.2 Mil" for minute in (0, 1, *range(6, 60, 5)))
    profile = read_profile(save("minute,count", *rows))
    assert (profile.times_ns[3] - profile.times_ns[2], profile.values[3]) == (4 * 60 * S, 1.2e6)


@pytest.mark.parametrize(
    "content",
    [
        b'{"time_s": 0, "errorType": null}\n{"time_s": 2}',
        f"time_s,message\n0,{NGINX[:50]}\n2,{NGINX[:50]}".replace('"', "").encode(),
        "time_s,text\n0,\u3042\u3001\n2,x".encode("shift_jis"),
        ("time_s,text\n0,x\n2,y\n" + "\n" * 70_000).encode("utf-16"),
    ],
    ids=["a key like Prometheus's", "a log in a cell", "another encoding", "long UTF-16"],
)
def test_what_other_columns_hold_does_not_matter(save, content):
    assert read_trace(save(content)).times_ns.tolist() == [0, 2 * S]
