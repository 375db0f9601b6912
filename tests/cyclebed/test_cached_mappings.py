"""A mapping is done once, and no result shows whether it came from the cache."""

import pytest

import cyclebed
from cyclebed.devices.neuron import executable
from cyclebed.inputs import cache
from cyclebed.workloads.backends import compiled

SHORT = {"duration": "2 s", "warmup": "0.5 s"}


@pytest.fixture
def mappings(empty_cache, monkeypatch):
    """Calls a function as a new process would, and gives its result and the programs timed."""
    run_alone, timed = executable.run_alone, []

    def counted(*arguments):
        timed.append(None)
        return run_alone(*arguments)

    def call(function, *arguments, **keys):
        for each in (timed, cache._recent, compiled._made):
            each.clear()
        return function(*arguments, **keys).to_json(), len(timed)

    monkeypatch.setattr(executable, "run_alone", counted)
    return call


@pytest.mark.parametrize("example", ["bert-on-inf2", "llama-on-trn2"])
def test_a_result_has_the_same_bytes_cold_and_warm(mappings, example):
    cold, count = mappings(cyclebed.run, example, set=SHORT)
    assert count
    assert "compiler.weight_share" in cold  # an assumption that only the mapping uses
    assert mappings(cyclebed.run, example, set=SHORT) == (cold, 0)


@pytest.mark.parametrize(
    ("keys", "is_shared"),
    [
        ({"on": "inf2.8xlarge"}, True),
        ({"set": {"runtime.launch": "1 ms"}}, True),
        ({"set": {"tensor.clock": "1 GHz"}}, False),
        ({"set": {"hbm.bandwidth": "100 GB/s"}}, False),
        ({"shapes": {"input": [2, 3, 32, 32]}}, False),
        ({"dtype": "fp32"}, False),
        ({"merge": False}, False),
    ],
)
def test_only_the_same_graph_on_the_same_core_is_shared(mappings, monkeypatch, keys, is_shared):
    first = {"model": "resnet18", "on": "inf2.xlarge", "shapes": {"input": [1, 3, 32, 32]}}
    mappings(cyclebed.profile, **first)
    result, count = mappings(cyclebed.profile, **first | keys)
    assert (count == 0) == is_shared
    monkeypatch.setenv("CYCLEBED_CACHE", "off")
    assert mappings(cyclebed.profile, **first | keys)[0] == result


def test_other_code_maps_again(mappings, monkeypatch):
    before = mappings(cyclebed.profile, "resnet18", on="inf2.xlarge")
    monkeypatch.setattr(executable, "_CODE", "edited")
    assert mappings(cyclebed.profile, "resnet18", on="inf2.xlarge") == before


def test_servers_of_two_batch_sizes_share_their_prompts_without_a_disk(mappings, monkeypatch):
    def serve(*batches):
        keys = SHORT | {"workloads.chat.input_tokens": 100, "workloads.chat.output_tokens": 1}
        return [cyclebed.run("llama-on-trn2", set=keys | {"max_batch": n}) for n in batches][-1]

    monkeypatch.setenv("CYCLEBED_CACHE", "off")
    assert mappings(serve, 16, 32) == mappings(serve, 32)
