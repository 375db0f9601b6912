import gzip
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclebed.inputs.traffic import read_profile, read_trace
from cyclebed.sim.errors import InputError

S = 10**9
TOKENS = ("input_tokens", "output_tokens")


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("traffic"), iter(range(10**6))

    def write(*lines):
        path = folder / f"{next(names)}.csv"
        path.write_bytes(lines[0] if isinstance(lines[0], bytes) else "\n".join(lines).encode())
        return path

    return write


def test_the_azure_conversation_trace(shared_data):
    trace = read_trace(shared_data / "traces" / "AzureLLMInferenceTrace_conv.csv", needs=TOKENS)
    prompts, outputs = (trace.sizes[role] for role in TOKENS)
    assert (trace.rows, len(trace.times_ns), trace.dropped) == (19_366, 19_366, {})
    assert (outputs.sum(), prompts.max()) == (4_088_665, 14_050)
    assert np.count_nonzero(prompts + outputs > 4096) == 1_612


LAYOUTS = {
    "Azure 2023": "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
    "2023-11-16 18:15:46.6805900,374,44\r\n2023-11-16 18:15:48.6805900,1396,9",
    "Azure 2024": "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    "2024-05-12 00:00:00+00:00,374,44\n2024-05-12 00:00:02.000000+00:00,1396,9\n",
    "BurstGPT": "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    "5,ChatGPT,374,44,418,API log\n6,GPT-4,90,0,90,API log\n7,GPT-4,1396,9,1405,API log\n",
    "BurstGPT, longer": "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,"
    "Total tokens,Log Type\n5.0,a,3,GPT-4,374,44,418,API log\n7.0,,1,GPT-4,1396,9,1405,API log\n",
    "Vidur": "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,374,44\n2.0,1396,9\n",
    "Mooncake": '{"timestamp": 0, "input_length": 374, "output_length": 44, "hash_ids": [0, 1]}\n'
    '{"timestamp": 2000, "input_length": 1396, "output_length": 9, "hash_ids": []}\n',
    "Qwen-Bailian": "chat_id,parent_chat_id,timestamp,input_length,output_length,turn,hash_ids\n"
    "0,-1,0.5,374,44,1,0 1\n1,0,2.5,1396,9,2,0 1 2\n",
    "unsorted log": "id\tprompt_tokens\tcompletionTokens\tCreated At\n"
    "b\t1396\t9\t1700000002000\na\t374\t44\t1700000000000\n",
    "date and time apart": "Date;Time;Input tokens;Output tokens\n"
    "31.01.2024;23:59:59;374;44\n01.02.2024;00:00:01;1.396;9\nTotal;;1.770;53\n",
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_read_as_they_come(save, layout, pack):
    trace = read_trace(save(pack(LAYOUTS[layout].encode())), needs=TOKENS)
    assert trace.times_ns.tolist() == [0, 2 * S]
    assert {role: sizes.tolist() for role, sizes in trace.sizes.items()} == {
        "input_tokens": [374, 1396],
        "output_tokens": [44, 9],
    }


@pytest.mark.parametrize(
    ("first", "second", "apart_ns"),
    [
        ("2024-02-28T23:59:59.999999999Z", "2024-03-01T00:00:00Z", 86_400 * S + 1),
        ("2024-10-27T02:59:00+02:00", "2024-10-27T02:00:00+0100", 60 * S),
        ("2024-01-01 00:00:00 UTC", "2023-12-31 19:00:01-05", S),
        ('"2024-01-01 00:00:00,250"', "2024/1/1 0:00:01", 750_000_000),
        ("20240101T000000Z", "20240101T000100Z", 60 * S),
        ("1/12/2024 11:59:59 PM", "1/13/2024 12:00:00 AM", S),
        ("12/01/2024 12:00", "13/01/2024 12:00", 86_400 * S),
        ("[31/Oct/2024:23:59:59 -0700]", "[01/Nov/2024:00:00:01 -0700]", 2 * S),
        ('"Nov 16, 2023 @ 18:15:46.680"', '"Nov 16, 2023 @ 18:15:47.000"', 320_000_000),
        ("09:59:59", "10:00:00.5", 1_500_000_000),
        ("1700000000.1", "1700000000.300000001", 200_000_001),
        ("1700000000000", "1700000000001", 10**6),
        ("1700000000000000", "1700000000000001", 10**3),
        ("1700000000000000000", "1700000000000000001", 1),
    ],
)
def test_times_are_exact(save, first, second, apart_ns):
    assert read_trace(save("time", first, second)).times_ns.tolist() == [0, apart_ns]


@given(st.lists(st.tuples(st.integers(0, 10**13), st.integers(-720, 840)), min_size=1))
def test_iso_times_agree_with_datetime(save, moments):
    start = datetime(2023, 12, 1, tzinfo=UTC)
    lines = [
        (start + timedelta(microseconds=us)).astimezone(timezone(timedelta(minutes=ahead)))
        for us, ahead in moments
    ]
    expected_us = sorted(us - min(moments)[0] for us, _ in moments)
    trace = read_trace(save("time", *map(datetime.isoformat, lines)))
    assert trace.times_ns.tolist() == [1000 * us for us in expected_us]


@pytest.mark.parametrize(
    ("lines", "options", "apart_ns"),
    [
        (("time", "0", "1.5"), {"time_unit": "min"}, 90 * S),
        (("Time (µs)", "0", "1.5"), {}, 1500),
        (("time_ms", "0", "1.5"), {"time_unit": "s"}, 1_500_000_000),
        (("time", "01/02/2024", "02/02/2024"), {"date_order": "dmy"}, 86_400 * S),
        (("time", "01/02/2024", "02/02/2024"), {"date_order": "mdy"}, 31 * 86_400 * S),
        (("1700000000", "1700000001"), {}, S),
        (("1700000000,/users", "1700000001,count"), {"columns": {"time": "1"}}, S),
        (("when,url", "1700000000,/users", "1700000001,/a"), {"columns": {"time": "1"}}, S),
        (("[10/Oct/2020:13:55:36 -0700]", "[10/Oct/2020:13:55:37 -0700]"), {}, S),
        (("a,1700000000", "b,1700000001"), {"columns": {"time": "2"}}, S),
        (("id,Wann", "a,1700000000", "b,1700000001"), {"columns": {"time": "wann"}}, S),
        (("id,Wann", "a,1700000000", "b,1700000001"), {"columns": {"time": 2}}, S),
    ],
)
def test_settings_and_headers_settle_times(save, lines, options, apart_ns):
    assert read_trace(save(*lines), **options).times_ns.tolist() == [0, apart_ns]


def test_a_late_row_settles_the_order_of_earlier_dates(save):
    trace = read_trace(save("time", *["12/01/2024"] * 9000, "13/01/2024"))
    assert trace.times_ns[-1] == 86_400 * S
    assert "day/month/year" in trace.notes[0]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (("timestamp", "0", "1500"), {}, "any unit. Set `time_unit`"),
        (("timestamp", "1700000000", "1700000001000"), {}, "Set `time_unit`"),
        (("time_ms", "1700000000", "1700000001"), {}, "milliseconds, as the header.*or seconds"),
        (("time", "1700000000000", "1800000000000"), {"time_unit": "s"}, "centuries"),
        (("time", "0", "1700000000"), {"time_unit": "s"}, "stray times"),
        (("time", "0"), {"time_unit": "weeks"}, "time_unit = 'weeks'"),
        (("time", "01/02/2024 10:00", "02/02/2024 10:00"), {}, "line 2. Set `date_order`"),
        (("time", "16/11/23 10:00"), {}, '"dmy".* or "ymd"'),
        (("time", "13/01/2024", "14/01/2024", "01/15/2024"), {}, "line 4 is not day/month/year"),
        (("time", "2024-01-01T10:00Z", "2024-01-01T10:00"), {}, "line 3 has none"),
        (("time", "23:59:59", "00:00:01"), {}, "midnight"),
        (("time", "15:46", "15:47"), {}, "minutes and seconds"),
        (("time,timestamp", "1,2"), {}, "several columns could be the time"),
        (("when,time_ms", "2024-01-01 10:00,35"), {}, "could be the time: 'when', 'time_ms'"),
        (("a,b", "1,2"), {}, "no column for the time among 'a', 'b'"),
        (("stamp,b", "1,2"), {"columns": {"time": "stmap"}}, "Did you mean 'stamp'"),
        (("time", "1"), {"columns": {"input": "time"}}, "`columns` has no 'input'"),
        (("time_s", "1", "soon", "later"), {}, "2 of 3 rows.*'soon' on line 3"),
        (("time_s",), {}, "no rows"),
        (("time_s,duration", "1,2"), {"needs": ["session_s"]}, "'duration' has no unit"),
        (("time_s,Requests", "0,5", "60,7", "120,9"), {}, 'kind = "profile"'),
    ],
)
def test_what_a_trace_leaves_open_is_refused(save, lines, options, message):
    with pytest.raises(InputError, match=message):
        read_trace(save(*lines), **options)


def test_only_needed_sizes_drop_rows(save):
    faulty = ["1,", "2,-1", "3,0", "4,many", "5,2.5", "soon,8"]
    path = save("time_s,seq_len", *faulty, *(f"{10 + n * n},8" for n in range(6)))
    needed, unneeded = read_trace(path, needs=["seq_len", "input_tokens"]), read_trace(path)
    assert needed.dropped == {"time_s is not a time": 1} | {
        f"seq_len is {fault}": 1
        for fault in ("empty", "negative", "zero", "not a number", "not a whole number")
    }
    assert (needed.rows, needed.sizes["seq_len"].tolist()) == (12, [8] * 6)
    assert needed.columns == {"time": "time_s", "seq_len": "seq_len"}
    assert unneeded.sizes["seq_len"].tolist() == [0] * 5 + [8] * 6


def test_sessions_are_turned_into_seconds(save):
    trace = read_trace(save("start_time_s,Duration (min)", "0,1.5"), needs=["session_s"])
    assert trace.sizes["session_s"].tolist() == [90]


@pytest.mark.parametrize(
    ("times", "note"),
    [
        ([0, 1, 3], "seconds, as the header says"),
        ([3, 1, 0], "have been sorted"),
        ([0, 0, 0, 1], "in steps of 1 s: 50% of requests"),
        ([*range(30), 86_400], "Check for stray times"),
        (range(0, 600, 60), 'For rates, use kind = "profile"'),
    ],
)
def test_notes_say_what_was_inferred(save, times, note):
    assert note in " ".join(read_trace(save("time_s", *map(str, times))).notes)


def test_a_result_is_shared_until_the_file_changes(save):
    path = save("time_s", "0", "1")
    trace = read_trace(path)
    assert read_trace(path) is trace
    assert not trace.times_ns.flags.writeable
    path.write_text("time_s\n0\n1\n5")
    assert read_trace(path).rows == 3


@pytest.mark.parametrize(
    ("header", "cells", "unit_s"),
    [
        ("web-1", ("90", "1200"), 1),
        ("Requests", ("90", '"1,200"'), 1),
        ("QPS", ("90", "1.2e3"), 1),
        ("req/min", ("90.0", "1200"), 60),
        ("requests_per_5_minutes", ("90", "1200"), 300),
        ("Requests (thousands)", ("0.09", "1.2"), 1),
        ("api", ("90 req/s", "1.20K req/s"), 1),
    ],
)
def test_profiles_give_values_and_their_unit(save, header, cells, unit_s):
    lines = f"Time,{header}", f"2024-01-01 00:05,{cells[1]}", f"2024-01-01 00:00,{cells[0]}"
    profile = read_profile(save(*lines))
    assert (profile.times_ns.tolist(), profile.values.tolist()) == ([0, 300 * S], [90, 1200])
    assert (profile.unit_s, profile.columns["value"]) == (unit_s, header)


def test_a_profile_keeps_zeros_and_reports_holes(save):
    profile = read_profile(save("minute,rps,errors", "0,0,1", "1,2,1", "2,3,1", "3,,1", "4,5,1"))
    assert (profile.values.tolist(), profile.dropped) == ([0, 2, 3, 5], {"rps is empty": 1})
    assert "not 'errors'" in profile.notes[-2]
    assert "up to 2 min" in profile.notes[-1]


def test_several_series_need_a_choice(save):
    path = save("hour,eu,us", "0,1,2", "1,3,4")
    with pytest.raises(InputError, match="several columns could be the value: 'eu', 'us'"):
        read_profile(path)
    assert read_profile(path, columns={"value": "US"}).values.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("hour,host,rps", "0,a,1", "0,b,2"), "several rows have the same time"),
        (("hour,latency_ms", "0,9", "1,7"), "no column for the value"),
        (("hour,http_requests_total", "0,9", "1,70"), "running total"),
        (("hour,rps", "0,1"), "two rows or more"),
        (("hour,rps", "0,1", "1,5 req/min"), "line 3.*one unit"),
        (("hour;rps", "0;1,200", "1;900"), "could be 1200"),
    ],
)
def test_what_a_profile_leaves_open_is_refused(save, lines, message):
    with pytest.raises(InputError, match=message):
        read_profile(save(*lines))


SAMPLES = [*LAYOUTS.values(), "Time,req/s\n13/1/24 1:00 PM,1.5K\n14/1/24 1:00 PM,2 rps\n"]
SCRAPS = st.sampled_from(
    [*'\n\r\t\0",;.:/-+{[ 09²٣', "1e999", "9" * 400, "sep=", "Total", "\\ud800"]
)


@st.composite
def damaged_files(draw):
    text = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(1, 5))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(SCRAPS | st.text(max_size=3)) + text[at + draw(st.integers(0, 9)) :]
    return text.encode(draw(st.sampled_from(["utf-8", "utf-16", "utf-16-be"])))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [read_trace, read_profile])
@settings(max_examples=100)
@given(damaged_files() | st.binary())
def test_any_file_is_read_or_refused(save, read, content):
    try:
        result = read(save(content))
    except InputError:
        return
    assert result.times_ns[0] == 0
    assert (np.diff(result.times_ns) >= 0).all()
    assert result.rows == len(result.times_ns) + sum(result.dropped.values())
