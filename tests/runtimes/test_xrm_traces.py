"""Replays answers recorded from the real xrmd 1.8 and libxrm, run over synthetic xclbins.

A trace's first line describes the machine. Each other line is a call, with its return value and the
fields of the out-structs that the real library filled reliably.
"""

import gzip
import json
from dataclasses import is_dataclass
from pathlib import Path
from typing import get_args

import pytest

from cyclebed import Testbed
from cyclebed.runtimes import xrm
from cyclebed.runtimes.xrm.library import API

TRACES = sorted(Path(__file__).with_name("xrm_traces").glob("*.jsonl.gz"))


def read(trace):
    return [json.loads(line) for line in gzip.decompress(trace.read_bytes()).splitlines()]


def build(zero, recorded):
    """The recorded value, in the type of `zero`."""
    if is_dataclass(zero):
        for name, value in recorded.items():
            setattr(zero, name, build(getattr(zero, name), value))
        return zero
    if isinstance(zero, list):
        return [build(zero.zero(), item) for item in recorded]
    return bytes.fromhex(recorded) if isinstance(zero, bytes) else recorded


def listed(actual, recorded):
    """As much of `actual` as the trace lists, in the trace's form."""
    if isinstance(recorded, dict):
        return {name: listed(getattr(actual, name), value) for name, value in recorded.items()}
    if isinstance(recorded, list):
        return [listed(*pair) for pair in zip(actual, recorded, strict=True)]
    return actual.hex() if isinstance(actual, bytes) else actual


def arguments(call, contexts):
    for name, parameter in API.signatures[call["fn"]].parameters.items():
        kind = (get_args(parameter.annotation) or [parameter.annotation])[0]
        if kind.__name__ == "CuResources":
            kind = getattr(xrm, call["fn"].replace("Release", "Resource"))
        if name == "context":
            yield name, contexts[call["args"][name]]
        elif is_dataclass(kind):
            yield name, build(kind(), call["args"].get(name, {}))
        else:
            yield name, call["args"][name]


@pytest.mark.parametrize("trace", TRACES, ids=lambda path: path.name.split(".")[0])
def test_every_answer_is_the_real_daemons(trace, tmp_path, monkeypatch):
    machine, *calls = read(trace)
    monkeypatch.chdir(tmp_path)
    for name, description in machine["xclbins"].items():
        Path(name).write_text(json.dumps(description))
    contexts = {None: None}
    with Testbed("generic-fpga", set={"devices": machine["devices"]}):
        for line, call in enumerate(calls, start=2):
            args, where = dict(arguments(call, contexts)), f"line {line}: {call['fn']}"
            result = getattr(xrm, call["fn"])(*args.values())
            if call["fn"] == "xrmCreateContext":
                assert (result is None) == (call["ret"] is None), where
                contexts[call["ret"]] = result
            else:
                assert result == call["ret"], where
                assert isinstance(result, bool) == isinstance(call["ret"], bool), where
            for name, recorded in call["out"].items():
                assert listed(args[name], recorded) == recorded, where


def test_the_40_traces_call_all_50_functions_and_each_is_exported():
    called = {call["fn"] for trace in TRACES for call in read(trace)[1:]}
    assert (len(TRACES), len(called)) == (40, 50)
    assert called == set(API.signatures) <= set(xrm.__all__)
