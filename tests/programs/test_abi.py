"""The generated headers and libraries are the vendors', to a compiler and a linker."""

import json
import os
import subprocess

import pytest

from cyclebed.runtimes.native import abi, build
from tests.programs.building import SUPPORTED, compiled, run

pytestmark = SUPPORTED


def facts(of):
    for name, each in of["macros"].items():
        yield f"{name} == ({each['type']}){each['value'] % 2**64}ULL"
        yield f"sizeof({name}) == sizeof({each['type']})"
    for name, each in of["enums"].items():
        if 3 in each.get("api_versions", [3]):
            yield from (f"{key} == {value}" for key, value in each["values"].items())
            if not name.startswith("("):
                yield f"sizeof({name}) == {each['sizeof']}"
    for name, each in of["structs"].items():
        yield f"sizeof({name}) == {each['sizeof']} && __alignof__({name}) == {each['alignof']}"
        for field in each["fields"]:
            yield f"offsetof({name}, {field['name']}) == {field['offset']}"
            if field.get("length") != "flexible":
                yield f"sizeof((({name} *)0)->{field['name']}) == {field['size']}"


@pytest.mark.parametrize("suffix", [".c", ".cpp"])
@pytest.mark.parametrize("library", abi.LIBRARIES)
def test_every_size_offset_and_value(library, suffix, tmp_path):
    checks = [f'static_assert({fact}, "");' for fact in facts(abi.of(library))]
    includes = [f"#include <{name}>" for name in ("assert.h", *abi.of(library)["headers"])]
    (source := tmp_path / f"check{suffix}").write_text(
        "\n".join([*includes, *checks, "int main(void) { return 0; }"])
    )
    assert len(checks) > 50
    compiled(source, tmp_path, library=library)


@pytest.mark.parametrize("library", abi.LIBRARIES)
def test_the_bundled_facts_are_the_vendors(library, shared_data):
    theirs = json.loads((shared_data / "abi" / f"{library}.json").read_text())
    assert list(facts(abi.of(library))) == list(facts(theirs))
    assert abi.of(library)["functions"].keys() == theirs["functions"].keys()


@pytest.mark.parametrize("library", abi.LIBRARIES)
def test_every_symbol_is_exported_with_its_version(library):
    file = build.built() / "lib" / build.soname(library)
    table = subprocess.check_output(["nm", "-D", "--with-symbol-versions", file], text=True).split()
    for name, each in abi.of(library)["functions"].items():
        assert "@@".join(filter(None, [name, each.get("symbol_version")])) in table


def test_a_function_that_is_not_simulated_fails_by_name(tmp_path):
    from cyclebed.runtimes import nrt

    name = next(name for name in abi.of("nrt")["functions"] if not hasattr(nrt, name))
    (source := tmp_path / "call.c").write_text(
        f"int {name}(void);\nint main(void) {{ {name}(); return 0; }}"
    )
    assert f"{name} is not simulated" in str(run(compiled(source, tmp_path))["failed_calls"])


def test_a_program_that_is_run_bare_says_how_to_run_it(tmp_path):
    program = compiled("neuron.c", tmp_path)
    done = subprocess.run([program, "spin", os.devnull], capture_output=True, text=True)
    assert done.returncode
    assert "cyclebed exec" in done.stderr
