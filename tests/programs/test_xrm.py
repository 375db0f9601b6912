"""The answers that were recorded from the real daemon, asked for from C."""

import json

import pytest

from cyclebed.runtimes.native import abi
from tests.programs.building import SUPPORTED, compiled, run
from tests.runtimes.test_xrm_traces import TRACES, read

pytestmark = SUPPORTED


def leaves(place, value):
    if isinstance(value, dict):
        for name, each in value.items():
            yield from leaves(f"{place}.{name}", each)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from leaves(f"{place}[{index}]", each)
    else:
        yield place, value


def literal(value):
    return "NULL" if value is None else json.dumps(value) + "ULL" * (value in range(2**63, 2**64))


def bytes_of(place, text):
    """As a string's literal, and its size."""
    data = (
        bytes.fromhex(text)
        if place.endswith((".uuid", "Uuid", ".extData"))
        else text.encode() + b"\0"
    )
    return '"' + "".join(f"\\{byte:o}" for byte in data) + f'", {len(data)}'


def statements(call, contexts):
    words = []
    for parameter in abi.of("xrm")["functions"][call["fn"]]["params"]:
        name, kind = parameter["name"], abi.Type.parse(parameter["type"])
        value = call["args"].get(name)
        if name == "context":
            words.append("NULL" if value is None else f"contexts[{contexts[value]}]")
        elif kind.base in abi.every("structs"):
            yield f"{kind.base} *{name} = calloc(1, sizeof *{name});"
            for place, x in leaves(f"{name}[0]", value or {}):
                is_text = isinstance(x, str)
                yield (
                    f"memcpy({place}, {bytes_of(place, x)});"
                    if is_text
                    else f"{place} = {literal(int(x))};"
                )
            words.append(name)
        else:
            words.append(
                json.dumps(value) if isinstance(value, str) else literal(value and int(value))
            )
    made = f"{call['fn']}({', '.join(words)})"
    if call["fn"] == "xrmCreateContext":
        slot = contexts.setdefault(call["ret"], len(contexts))
        yield f"CHECK((!(contexts[{slot}] = {made})) == {int(call['ret'] is None)});"
    else:
        yield f"CHECK({made} == {literal(int(call['ret']))});"
    for name, recorded in call["out"].items():
        for place, x in leaves(f"{name}[0]", recorded):
            is_text = isinstance(x, str)
            yield (
                f"CHECK(!memcmp({place}, {bytes_of(place, x)}));"
                if is_text
                else f"CHECK({place} == {literal(int(x))});"
            )


@pytest.mark.parametrize("trace", TRACES, ids=lambda path: path.name.split(".")[0])
def test_every_answer_is_the_real_daemons(trace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    machine, *calls = read(trace)
    for name, description in machine["xclbins"].items():
        (tmp_path / name).write_text(json.dumps(description))
    contexts = {}
    lines = ["{ " + " ".join(statements(call, contexts)) + " }" for call in calls]
    (source := tmp_path / "replay.c").write_text(
        '#include "check.h"\n#include <experimental/xrm_experimental.h>\n#include <xrm.h>\n'
        "xrmContext contexts[1000];\n"
        "#undef CHECK\n#define CHECK(truth) if (!(truth)) return __LINE__ % 255 + 1\n"
        "int main(void) {\n#line 2\n" + "\n".join(lines) + "\nreturn 0; }"
    )
    program, devices = compiled(source, tmp_path, library="xrm"), {"devices": machine["devices"]}
    summary = run(program, on="generic-fpga", set=devices)
    assert sum(each["count"] for each in summary["api_calls"].values()) == len(calls)
