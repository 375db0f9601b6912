"""Compile a C program against the simulated libraries, and run it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import cyclebed
from cyclebed.runtimes.native import build

SOURCES = Path(__file__).with_name("c")


def compiled(source, folder, *options, library="nrt"):
    """`source` is a file's path, or its name in c/."""
    source, program = SOURCES / source, folder / Path(source).stem
    compiler = "c++" if source.suffix == ".cpp" else "cc"
    strict = ["-Wall", "-Wextra", "-Werror", "-pthread", f"-I{SOURCES}"]
    flags = build.flags(library, cflags=True, libs=True)
    done = subprocess.run(
        [compiler, *strict, *options, source, "-o", program, *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:3000]
    return str(program)


def scenario(*command, on="inf2.xlarge", set=None, **keys):
    return {
        "machines": {"host": {"type": on, "set": set or {}}},
        "workloads": {"app": {"kind": "program", "command": list(map(str, command)), **keys}},
    }


def run(*command, **keys):
    """The summary of a run in which the program succeeds."""
    summary = cyclebed.run(scenario(*command, **keys)).summary
    assert [each["exit_status"] for each in summary["programs"]] == [0], summary["warnings"]
    return summary


def command(folder, *arguments):
    """In a process of its own, so that the program's output can be told from cyclebed's."""
    line = [sys.executable, "-m", "cyclebed", *map(str, arguments)]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=100)


def _lacking():
    """What this computer lacks to run programs, if anything."""
    try:
        run("true")
    except cyclebed.InputError as error:
        if not re.search("only on Linux|is not on PATH|refuses seccomp", str(error)):
            raise
        return str(error)
    return ""


SUPPORTED = pytest.mark.skipif(bool(why := _lacking()), reason=why)
