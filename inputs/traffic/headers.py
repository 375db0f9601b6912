"""What a header says: the role of its column, and its unit."""

import re
from collections.abc import Iterable

from cyclebed.inputs.tables import fold
from cyclebed.sim.units import NS, TIME

SECOND_NS = 10**9
UNITS_NS = {name: int(ps // NS) for name, ps in TIME.units.items() if ps >= NS} | {
    "millis": 10**6,
    "micros": 10**3,
    "nanos": 1,
}

_NAMES = {
    "time": "(request|arrival|start|event|unix|epoch)?(timestamp|time|ts)|datetime"
    "|(arrived|created|received|started|requested)(at)?|arrival|epoch|timegenerated",
    "input_tokens": "(num)?(input|prompt|context|request|prefill)"
    "(tok(en)?s?(count)?|len|length)|isl",
    "output_tokens": "(num)?(output|completion|generated|response|decode)tok(en)?s?(count)?"
    "|(output|completion|decode)(len|length)|osl",
    "seq_len": "seq(uence)?(len|length)|(num)?tokens",
    "session_s": "(session|stream)(duration|length)|duration",
    "hash_ids": "hashids",
}
# These are the time only where no column has a better name.
_LESSER_TIMES = "date|t|start|offset|bucket|(second|minute|hour|day)s?"
_TIME_QUALIFIERS = {"utc", "gmt", "local", "unix", "epoch", "iso", "in"}

# The headers that mark a public trace, and the unit of its times.
_LAYOUTS = {
    "BurstGPT": ({"timestamp", "requesttokens", "responsetokens"}, "s"),
    "Vidur": ({"arrivedat", "numprefilltokens", "numdecodetokens"}, "s"),
    # Before Mooncake, whose headers it has too.
    "Qwen-Bailian": ({"timestamp", "chatid", "parentchatid", "turn", "hashids"}, "s"),
    "Mooncake": ({"timestamp", "inputlength", "outputlength", "hashids"}, "ms"),
}

_EVENTS = re.compile(r"\b(requests|reqs|hits|calls|queries|arrivals|sessions|streams|users)\b")
_LOAD = re.compile(
    r"\b((request)?count|invocations|rate|value|load|traffic|throughput|concurren\w+)\b"
)
_OTHER_MEASURE = re.compile(
    r"\b(token|error|fail|byte|bit|frame|latency|response time|retr[yi]|cpu|[45]xx|[kmg]i?b\b)"
)
# What a profile's values are. The first that fits holds.
_MEANINGS = {
    "concurrent": r"\b(concurren(t|cy)|in ?flight)\b",
    "rate": r"\b(i?rate|throughput)\b",
    "auto": r"\b(average|avg|mean|min(imum)?|max(imum)?|peak|p\d\d)\b(?<!\d min)"
    r"|\b(active|connection|user|session|stream)s?\b",
    "count": r"\b((request|req|sample)?count|sum|invocations)\b",
}
_PROMQL = re.compile(r"\b(i?rate|increase|count_over_time) ?\([^[]*(?:\[(\w+))?")
_RANGES_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
# Prometheus's labels, CloudWatch's dimensions and paths do not say what is measured.
_LABELS = re.compile(r"\{.*?\}|\b\w+:\S+/\S+|(?<![\w/])/\S+/\S*|(^|GET |POST )/\S+")
_PER = re.compile(r"(?:/|\bper\b) ?([1-9][0-9]{0,5})? ?([a-z]+)\b")
_PER_ABBREVIATED = re.compile(r"\bk?[rqt]p([smh])\b")
_MULTIPLES = {r"\b(k|k[rqt]p[smh]|kreq|thousands?|1000s)\b": 1e3, r"\bmillions?\b": 1e6}


def is_known(header: str) -> bool:
    return bool(role(header)) or is_lesser_time(header) or is_load(header)


def role(header: str) -> str | None:
    """The role in a trace, if the header names one."""
    stem = _stem(header)
    if stem in ("session", "stream") and unit(header):  # without a unit, it would be an ID
        return "session_s"
    return next((role for role, names in _NAMES.items() if re.fullmatch(names, stem)), None)


def is_lesser_time(header: str) -> bool:
    return bool(re.fullmatch(_LESSER_TIMES, _stem(header)))


def may_be_latency(header: str) -> bool:
    """Whether a time's header is one that logs also use for how long a request took."""
    return bool(re.fullmatch("(request)?time|seconds?", _stem(header)))


def unit(header: str) -> str | None:
    """The unit of time in `time_ms`, `Duration (min)` or `seconds since start`."""
    words = _words(header).split()
    return next((word for word in reversed(words) if word in UNITS_NS), None)


def layout(headers: Iterable[str], time_header: str) -> tuple[str, str] | None:
    """The name of the public trace that has these headers, and the unit of its times."""
    folded = set(map(fold, headers))
    for name, (marks, time_unit) in _LAYOUTS.items():
        if marks <= folded and fold(time_header) in marks:
            return name, time_unit
    return None


def is_load(header: str) -> bool:
    """Whether the column looks like a rate, or a count for each interval."""
    words = _words(header)
    says_so = _EVENTS.search(words) or _LOAD.search(words) or rate_unit_s(header)
    return bool(says_so) and not is_other_measure(header)


def is_other_measure(header: str) -> bool:
    """Whether the column is about errors, latency or the like, which are not a load."""
    return bool(_OTHER_MEASURE.search(_words(header)))


def is_whole(header: str) -> bool:
    counts = _EVENTS.search(_words(header)) or meaning(header)[0] == "count"
    return bool(counts) and multiple(header) == 1 and meaning(header)[0] != "rate"


def meaning(header: str) -> tuple[str, float | None]:
    """What it says that a profile's `values` are, and the seconds that each is for."""
    text = _LABELS.sub("", header)
    if unit_s := rate_unit_s(text):
        return "rate", unit_s
    if query := _PROMQL.search(text):
        if re.search(r"[*/]", text):  # arithmetic changes the unit
            return "auto", None
        window_s = sum(
            int(n) * _RANGES_S[x] for n, x in re.findall(r"(\d+)([smhdw])(?!s)", query[2] or "")
        )
        return ("rate", 1) if "rate" in query[1] else ("count", window_s or None)
    if period := re.search(r"\b(?:Sum|SampleCount) ([1-9]\d*)$", text):  # CloudWatch's, in seconds
        return "count", int(period[1])
    words = _words(re.sub(r"\b(sum|count|max|avg) ?(\(|by\b)", "", text))  # PromQL's, over series
    return next((kind for kind, said in _MEANINGS.items() if re.search(said, words)), "auto"), None


def rate_unit_s(text: str) -> float | None:
    """The seconds that a rate is per, in `req/min`, `QPS` or `requests per 5 minutes`."""
    words = _words(text)
    if abbreviated := _PER_ABBREVIATED.search(words):
        words = f"/{abbreviated[1]}"
    for count, name in _PER.findall(words):
        if unit_ns := UNITS_NS.get("min" if name == "m" else name):
            return int(count or 1) * unit_ns / SECOND_NS
    return None


def multiple(text: str) -> float:
    """What one stands for under `Requests (thousands)` or before `k req/s`."""
    words = _words(text)
    return next((worth for names, worth in _MULTIPLES.items() if re.search(names, words)), 1)


def _words(header: str) -> str:
    """In lower case, with one space between words however they were joined. Slashes stay."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub("[µμ]", "u", _LABELS.sub(" ", header)))
    return " ".join(re.findall(r"[^\W_]+|/", spaced.casefold()))


def _stem(header: str) -> str:
    """The folded header, without a unit or a zone at its end."""
    words = _words(header).split()
    while len(words) > 1 and (words[-1] in UNITS_NS or words[-1] in _TIME_QUALIFIERS):
        words.pop()
    return fold("".join(words))
