import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.models.huggingface import from_config
from cyclebed.models.huggingface.families import FAMILIES
from cyclebed.models.loader import load
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError
from tests.models.graph_rules import assert_well_formed

REFERENCE = json.loads(Path(__file__).with_name("transformers_reference.json").read_text())


def small(kind, architecture=None, /, *, without=(), seq_len=14, **changes):
    config = {
        "model_type": kind,
        "architectures": [architecture or FAMILIES[kind].prefixes[0] + "Model"],
        **REFERENCE["configs"][kind],
        **changes,
    }
    kept = {key: value for key, value in config.items() if key not in without}
    return from_config(kept, Sizes(3, None if kind == "vit" else seq_len), name="small")


def measured(graph):
    outputs = {tensor.name: list(tensor.shape) for tensor in graph.outputs}
    return {"params": graph.params, "macs": graph.macs, "outputs": outputs}


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["cls"])
def test_each_class_is_built_as_transformers_builds_it(case):
    graph = small(case["type"], case["cls"], **case["changes"])
    expected = {key: case[key] for key in ("params", "macs", "outputs")}
    if case["cls"].endswith("MultipleChoice"):
        expected["outputs"] = {"logits": [3, 1]}
        assert "set batch to questions x choices" in graph.warnings[0]
    else:
        assert not graph.warnings
    assert measured(graph) == expected
    assert {tensor.dtype for tensor in graph.outputs} == {"fp32"}
    assert_well_formed(graph)


def test_every_supported_class_has_a_recorded_answer():
    supported = {f.prefixes[0] + task for f in FAMILIES.values() for task in f.heads}
    assert supported == {case["cls"] for case in REFERENCE["cases"]}


@pytest.mark.parametrize("kind", FAMILIES)
def test_missing_keys_take_the_defaults_of_transformers(kind):
    task = {"gpt2": "LMHeadModel", "vit": "ForImageClassification"}.get(kind, "ForMaskedLM")
    config = {"model_type": kind, "architectures": [FAMILIES[kind].prefixes[0] + task]}
    graph = from_config(config, Sizes(), name=kind)
    assert measured(graph) == REFERENCE["defaults"][kind]
    assert "leaves sizes to their defaults" in graph.warnings[0]


@pytest.mark.parametrize("name", REFERENCE["files"])
def test_the_configs_of_the_measured_models(shared_data, name):
    graph = load(shared_data / "configs" / name, Sizes())
    assert measured(graph) == REFERENCE["files"][name]
    assert (graph.name, graph.warnings) == (name.removesuffix(".json"), ())


def test_the_other_measured_models_are_refused_without_pytorch(shared_data, monkeypatch):
    monkeypatch.setattr("cyclebed.models.pytorch.versions", lambda: None)
    for path in (shared_data / "configs").glob("*.json"):
        if path.name not in REFERENCE["files"] and not path.name.startswith("clip"):
            with pytest.raises(InputError, match=r"read through PyTorch|no model_type"):
                load(path, Sizes())


def test_a_config_json_is_named_after_its_folder_and_errors_name_the_file(tmp_path):
    path = tmp_path / "ranker" / "config.json"
    path.parent.mkdir()
    path.write_text('{"model_type": "electra"}', encoding="utf-16")
    assert load(path, Sizes()).name == "ranker"
    with pytest.raises(InputError, match=r"config\.json: max_position_embeddings = 512 by default"):
        load(path, Sizes(seq_len=513))


def test_a_tied_decoder_keeps_one_table_in_memory():
    tied = small("bert", "BertForMaskedLM")
    untied = small("bert", "BertForMaskedLM", tie_word_embeddings=False)
    sizes = [sum(tensor.elements for tensor in graph.constants) for graph in (tied, untied)]
    assert sizes[1] - sizes[0] == 101 * 48


def test_roberta_loses_two_positions():
    assert small("roberta", seq_len=38).inputs[0].shape == (3, 38)
    with pytest.raises(InputError, match=r"seq_len is 39.*at most 38 tokens"):
        small("roberta", seq_len=39)


def test_other_ways_to_say_the_same():
    usual = small("camembert", "CamembertForTokenClassification")
    labels = dict.fromkeys("01234", "label")
    assert small("camembert", "RobertaForTokenClassification") == usual
    assert (
        small(
            "camembert", "CamembertForTokenClassification", id2label=labels, without=["num_labels"]
        )
        == usual
    )
    assert small("gpt2", hidden_size=48, n_inner=None, without=["n_embd"]) == small("gpt2")
    assert small("bert", pruned_heads={}, _num_labels=1, hidden_size=48.0) == small("bert")


def test_a_bert_decoder_hides_later_positions():
    functions = {op.function for op in small("bert", "BertLMHeadModel", is_decoder=True).operators}
    assert functions & {"causal", "softmax"} == {"causal"}


def test_vit_at_another_resolution():
    config = {"model_type": "vit", "architectures": ["ViTModel"]}
    graph = from_config(config, Sizes(shapes={"pixel_values": (2, 3, 384, 384)}), name="vit")
    assert graph.outputs[0].shape == (2, 24 * 24 + 1, 768)
    assert "interpolated" in graph.warnings[-1]


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"without": ["architectures"]}, "this is BertModel"),
        ({"architectures": None}, "this is BertModel"),
        ({"architectures": ["BertModel", "BertForMaskedLM"]}, "the first, BertModel"),
        ({"output_hidden_states": True}, "output_hidden_states is not applied"),
        ({"auto_map": {"AutoModel": "mine.Model"}}, "code of its own"),
        ({"quantization_config": {"bits": 4}}, "unquantized"),
    ],
)
def test_assumptions_are_told(changes, warning):
    graph = small("bert", **changes)
    assert graph.operators == small("bert").operators
    assert [warning in sentence for sentence in graph.warnings] == [True]


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("bert", {"model_type": 5}, "model_type = 5, but it must be a name"),
        ("bert", {"without": ["model_type"]}, "there is no model_type"),
        ("bert", {"architectures": ["BertForRanking"]}, "BertForRanking.*BertForMaskedLM"),
        ("bert", {"architectures": ["GPT2Model"]}, "supported classes"),
        ("bert", {"architectures": "BertModel"}, "must be a list"),
        ("bert", {"without": ["hidden_size"], "hiden_size": 48}, "Did you mean 'hidden_size'"),
        ("bert", {"without": ["hidden_size"], "HIDDEN_SIZE": 48}, "Did you mean 'hidden_size'"),
        ("bert", {"without": ["num_hidden_layers"], "n_layer": 2}, "mean 'num_hidden_layers'"),
        ("bert", {"without": ["architectures"], "architecture": []}, "mean 'architectures'"),
        ("gpt2", {"intermediate_size": 80}, "Did you mean 'n_inner'"),
        ("gpt2", {"hidden_size": 96}, "n_embd = 48 and hidden_size = 96"),
        ("gpt2", {"n_head": 5}, "n_embd = 48, but it must be a multiple of n_head = 5"),
        ("bert", {"hidden_size": None}, "hidden_size = null"),
        ("bert", {"intermediate_size": None}, "intermediate_size = null"),
        ("bert", {"hidden_size": "48"}, 'hidden_size = "48"'),
        ("bert", {"num_hidden_layers": True}, "num_hidden_layers = true"),
        ("bert", {"num_hidden_layers": 0}, "num_hidden_layers = 0"),
        ("bert", {"num_hidden_layers": 2.5}, "num_hidden_layers = 2.5"),
        ("bert", {"num_hidden_layers": 10**9}, "from 1 to 1,024"),
        ("bert", {"vocab_size": -1}, "vocab_size = -1"),
        ("bert", {"hidden_act": "geglu"}, 'hidden_act = "geglu"'),
        ("bert", {"is_decoder": "false"}, "true or false"),
        ("bert", {"add_cross_attention": True}, "add_cross_attention = true"),
        ("bert", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("bert", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("vit", {"patch_size": 64}, "the image is only 32 x 32"),
        ("vit", {"image_size": [32, 32, 3]}, "one or two whole numbers"),
        (
            "electra",
            {"architectures": ["ElectraForMultipleChoice"], "summary_use_proj": False},
            "summary_use_proj = false",
        ),
    ],
)
def test_bad_configs_are_refused(kind, changes, message):
    with pytest.raises(InputError, match=f"^small: .*{message}"):
        small(kind, **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id2label": {"0": "only"}}, "num_labels = 5, but id2label has 1"),
        ({"id2label": ["a", "b"]}, "must name the labels"),
        ({"without": ["num_labels"], "num_lables": 5}, "mean 'num_labels'"),
        ({"without": ["num_labels"], "id2labels": {}}, "mean 'id2label'"),
    ],
)
def test_doubtful_labels_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        small("bert", "BertForSequenceClassification", **changes)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 24) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("0"), inner),
    max_leaves=2,
)


@given(st.sampled_from(REFERENCE["cases"]), JSON_VALUES, st.data())
def test_any_value_gives_a_sound_graph_or_a_message(case, value, data):
    kind = case["type"]
    keys = {*FAMILIES[kind].defaults, *REFERENCE["configs"][kind], "architectures", "id2label"}
    try:
        graph = small(kind, case["cls"], **{data.draw(st.sampled_from(sorted(keys))): value})
    except InputError:
        return
    assert_well_formed(graph)
