"""The `compile` command, and the names of a compiled model's tensors."""

import json

import pytest

import cyclebed
from cyclebed.devices import artifact
from cyclebed.devices.neuron import artifact as neff
from cyclebed.examples import squash

COMMAND = ("compile", "resnet18", "--on", "inf2.xlarge", "--out", "out/model.neff")


def test_it_writes_what_the_function_returns_and_replaces_only_its_own(cli, tmp_path):
    file = tmp_path / "out/model.neff"
    for batch in (1, 2):
        assert f"input: {batch}x3x224x224" in cli(*COMMAND, "--batch", str(batch)).out
        assert file.read_bytes() == cyclebed.compile("resnet18", on="inf2.xlarge", batch=batch)
    file.write_bytes(b"a NEFF from the vendor's compiler")
    assert "will not be replaced" in cli(*COMMAND).err
    assert file.read_bytes().startswith(b"a NEFF")


def test_renaming_changes_names_and_no_work(cli, tmp_path):
    listed = json.loads(cli(*COMMAND, "--rename", "input=logits,logits=input", "--json").out)
    graph, _ = neff.decode((tmp_path / "out/model.neff").read_bytes())
    plain, _ = neff.decode(cyclebed.compile("resnet18", on="inf2.xlarge"))
    assert [graph.inputs[0].name, graph.outputs[0].name] == ["logits", "input"]
    assert (listed["inputs"][0]["name"], graph.macs) == ("logits", plain.macs)


@pytest.mark.parametrize(
    ("model", "on", "family"),
    [
        ("mobilenet_v2", "axis-q1656", "edge"),
        ("llama-3.1-8b", "trn2.3xlarge", "neuron"),
        (squash.squash, "teaching", "neuron"),
    ],
)
def test_any_kind_of_model_can_be_renamed(model, on, family):
    (first, *_) = artifact.tensors(cyclebed.compile(model, on=on), family)["inputs"]
    data = cyclebed.compile(model, on=on, rename={first["name"]: "input0"})
    assert artifact.tensors(data, family)["inputs"][0] == first | {"name": "input0"}


@pytest.mark.parametrize(
    ("rename", "message"),
    [("x=y", "no input or output 'x', only input, logits"), ("input=logits", "another tensor")],
)
def test_a_name_that_is_wrong_is_refused(cli, tmp_path, rename, message):
    assert message in cli(*COMMAND, "--rename", rename).err
    assert not (tmp_path / "out").exists()
