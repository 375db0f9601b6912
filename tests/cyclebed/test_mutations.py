"""Damaged input gives a result or an InputError, and nothing else. The damage is seeded."""

import copy
import json
import random
import zlib
from collections import Counter
from pathlib import Path

import pytest

import cyclebed
from cyclebed import InputError, examples, scenario
from cyclebed.devices import artifact, catalog
from cyclebed.devices.fpga.images import read_xclbin
from cyclebed.devices.neuron.multicore import rank_executable
from cyclebed.inputs.traffic import read_trace

VALUES = [None, True, "", "x", "~nobody/a.toml", "a" * 5000, [], {}, [[]], -1, 0, 1.5, 3, 10**30]
VALUES += [float("nan"), float("inf"), "1e-99 s", "1e99 s", "1e99/s", "1e-99 GHz", "1e-9 MiB"]
BYTES = [b"", b"\0", b"\xff\xff", b"9" * 5000, b"e999", b"-", b'"', b"\n", b",", b"[", b"\\ud800"]
SMALL = {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 2, "vocab_size": 64}
SMALL["intermediate_size"] = 64


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutants(document, count):
    chance = random.Random(1)
    for _ in range(count):
        mutant = copy.deepcopy(document)
        table, key = chance.choice(list(places(mutant)))
        table[key] = chance.choice(VALUES)
        yield mutant


def assert_some_pass_and_the_rest_are_refused(use, inputs):
    outcomes = Counter()
    for each in inputs:
        try:
            use(each)
            outcomes["passed"] += 1
        except InputError:
            outcomes["refused"] += 1
    assert outcomes["passed"]
    assert outcomes["refused"]


def test_scenarios_that_then_run():
    arrivals = {"kind": "after", "workload": "a", "fan_out": {"p50": 2, "p99": 4}}
    stage = {"kind": "inference", "model": {"service_time": "1 ms"}, "arrivals": arrivals}
    first = stage | {"arrivals": {"kind": "poisson", "rate": "200/s"}, "slo": {"p99": "5 ms"}}
    document = {
        "duration": "20 ms",
        "machines": {"m": {"type": "inf2.xlarge", "autoscale": {"max": 2}}},
        "workloads": {"a": first, "b": stage},
        "faults": [{"at": "1 ms", "target": "m/0/chip0", "kind": "slow", "factor": 2}],
    }
    resolved = scenario.load(document).resolved()
    assert_some_pass_and_the_rest_are_refused(cyclebed.run, mutants(resolved, 150))


def test_machine_figures_that_then_run():
    figures = {key: figure.written for key, figure in catalog.load("inf2.xlarge").figures.items()}
    model, arrivals = {"macs": 10**6, "params": 10**4}, {"kind": "fixed", "rate": "1/s", "count": 1}
    workloads = {"a": {"kind": "inference", "model": model, "arrivals": arrivals}}

    def run(changed):
        cyclebed.run(
            {"machines": {"m": {"type": "inf2.xlarge", "set": changed}}, "workloads": workloads}
        )

    assert_some_pass_and_the_rest_are_refused(run, mutants(figures, 60))


@pytest.mark.parametrize("kind", ["bert", "llama", "kernel"])
def test_compiled_models_with_a_right_checksum(kind, tmp_path):
    if kind == "kernel":
        data = (Path(__file__).parents[1] / "runtimes" / "format1-kernel.neff").read_bytes()
    else:
        (config := tmp_path / "config.json").write_text(json.dumps(SMALL | {"model_type": kind}))
        data = cyclebed.compile(config, on="inf2.xlarge", seq_len=16)
    spec = catalog.load("inf2.xlarge")

    def load(document):
        assert rank_executable.load(artifact.pack(document), spec).duration_ps >= 0

    document = json.loads(zlib.decompress(data[16:]))
    assert_some_pass_and_the_rest_are_refused(load, mutants(document, 100))


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (scenario.load, examples.path("bert-on-inf2").read_bytes()),
        (read_xclbin, examples.path("bert-on-inf2").with_name("scan_xclbin.json").read_bytes()),
        (read_trace, b"time_s;input_tokens\n0,5;10\n1,7;12\n2,1;5\n"),
    ],
    ids=["scenario", "xclbin", "trace"],
)
def test_files_with_bytes_changed(read, data, tmp_path):
    chance = random.Random(1)
    files = [tmp_path / str(number) for number in range(100)]
    for file in files:
        at = chance.randrange(len(data))
        file.write_bytes(data[:at] + chance.choice(BYTES) + data[at + 1 :])
    assert_some_pass_and_the_rest_are_refused(read, files)
