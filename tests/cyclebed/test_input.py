"""Input as people write it: other spellings, several faults at once, the schema and the limits."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed import InputError, examples, run, scenario
from cyclebed.devices import catalog
from cyclebed.models import decoders, loader
from cyclebed.models.shapes import Sizes
from cyclebed.scenario import schema
from cyclebed.sim import limits

PLAIN = """
name = "Study"
duration = "1.5 s"

[machines.Fleet]
type = "inf2.xlarge"
price = "0.76/h"
set = { "dma.engine_bandwidth" = "25 GB/s" }

[workloads.My-Ranker]
kind = "inference"
on = "Fleet"
model = { service_time = "500 us" }
routing = "round-robin"
arrivals = { kind = "poisson", rate = "6000/s" }
slo = { p99.9 = "20 ms" }

[[faults]]
at = "1 s"
target = "Fleet/0"
kind = "down"
"""
TYPED = """
NAME = "Study"
\xa0\xa0Duration\xa0=\xa0"1,5\xa0s"

[Machines.Fleet]
Type = "INF2.XLarge"
Price = "$0.76/h"
Set = { DMA.Engine-Bandwidth = "25GB/s" }

[WORKLOADS.My-Ranker]
Kind = "Inference"
On = "Fleet"
Model = { Service-Time = "500 µs" }
Routing = "Round_Robin"
Arrivals = { KIND = "POISSON", Rate = "6 000/s" }
SLO = { P99.9 = "20ms" }

[[Faults]]
At = "1 second"
Target = "Fleet/0"
Kind = "Down"
"""
RANKER = "workloads.My-Ranker"
CONTENDED = {f"{RANKER}.model": "resnet18", "machines.Fleet.set.hbm.bandwidth": "100 GB/s"}


@pytest.fixture
def write(tmp_path):
    def write(text, name="study.toml", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


def refusal(source, changes=None):
    with pytest.raises(InputError) as raised:
        scenario.load(source, changes)
    return str(raised.value)


def test_other_spellings_resolve_to_the_canonical_one(write):
    typed = scenario.load(write(TYPED, encoding="utf-16")).resolved()
    assert typed == scenario.load(write(PLAIN)).resolved()
    assert typed["workloads"]["My-Ranker"]["arrivals"] == {"kind": "poisson", "rate": "6000/s"}


@given(st.sampled_from(examples.names()), st.randoms(use_true_random=True))
def test_no_example_changes_with_the_case_of_its_keys(name, random):
    def retyped(value, is_named=False):
        if not isinstance(value, dict):
            return [retyped(each) for each in value] if isinstance(value, list) else value
        spell = str if is_named else random.choice([str.upper, lambda k: k.replace("_", "-")])
        return {
            spell(k): v
            if k in ("params", "env", "shapes")
            else retyped(v, k in ("machines", "workloads"))
            for k, v in value.items()
        }

    resolved = scenario.load(name).resolved()
    assert scenario.load(retyped(resolved)).resolved() == resolved


def test_set_takes_any_spelling_but_leaves_the_users_names(write):
    changes = {
        "Workloads.My-Ranker.Max-Wait": "2ms",
        "workloads.My-Ranker.SLO.P99.9": "5 ms",
        "machines.Fleet.SET.dma.ENGINE-bandwidth": "30GB/s",
        "Cold-Start": "True",
    }
    changed = scenario.load(write(TYPED), changes)
    ranker = changed.workloads["My-Ranker"]
    assert (ranker.max_wait, ranker.slo, changed.cold_start) == ("2 ms", {"p99.9": "5 ms"}, True)
    assert changed.machines["Fleet"].set == {"dma.engine_bandwidth": "30 GB/s"}
    assert "Did you mean 'Fleet'" in refusal(write(PLAIN), {"machines.fleet.count": 2})

    params = {"Max-Wait": "2ms", "max_wait": {"Kind": "Poisson"}}
    script = {"Kind": "Script", "File": write("", "Mine.py"), "Params": params}
    loaded = scenario.load(write(PLAIN), {RANKER: script, f"{RANKER}.PARAMS.N-x": "True"})
    assert loaded.workloads["My-Ranker"].params == params | {"N-x": "True"}


def test_machine_files_and_configs_in_other_spellings(write):
    text = 'Extends = "INF2.xlarge"\n[HBM]\nBandwidth = { Value = "1,5 TB/s", Origin = "Assumed" }'
    figure = catalog.load(write(text)).figures["hbm.bandwidth"]
    assert (figure.value, figure.origin) == (1.5e12, "assumed")
    with pytest.raises(InputError, match=r"hbm\.bandwidth is given twice"):
        catalog.load(write(text + '\nbandwidth = "1 TB/s"'))

    config = {"model_type": "bert", "num_hidden_layers": 1, "label2id": {"a": 0, "A": 1}}
    typed = {"Model_Type": "BERT", "NUM-HIDDEN-LAYERS": 1, "Hidden_Act": "GELU"}
    plain = loader.load(write(json.dumps(config), "a.json"), Sizes())
    assert loader.load(write(json.dumps(typed), "a.json"), Sizes()).macs == plain.macs
    assert decoders.load(write(json.dumps(typed | {"Model_Type": "Llama"}), "a.json")).layers == 1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", PLAIN.replace('"Study"', "“Study”"), "line 2.*curly quotes"),
        ("a.json", "{“name”: 1}", "curly quotes"),
        ("a.toml", f'name = "x"\n{PLAIN}', "given twice.*Study"),
        ("a.toml", f'Name = "x"\n{PLAIN}', "name is given twice, as 'Name' and as 'name'"),
        ("a.json", '{"seed": 1, "seed": 2}', "'seed' is given twice"),
        ("a.json", '{"seed": 1,}', "Remove the comma"),
        ("a.json", "// mine\n{}", "no comments"),
        ("a.toml", f"```toml{PLAIN}```", "Remove the ``` lines"),
        ("a.toml", "cold_start = True", "small letters"),
        ("a.toml", "a" + ".a" * 100_000 + " = 1", "CYCLEBED_MAX_NESTING"),
        ("a.json", '{"a":' + "[" * 100_000, "CYCLEBED_MAX_NESTING"),
        ("a.toml", "seed = " + "9" * 5000, "too many digits"),
        ("a.json", r'{"name": "\ud800"}', "not text"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_gets_its_cause(write, name, text, cause):
    assert re.search(cause, refusal(write(text, name)))


def test_faults_of_every_kind_come_at_once_with_their_lines(write):
    text = PLAIN.replace("engine_band", "engine_bend").replace('on = "Fleet"', 'on = "Flet"')
    text = text.replace("routing", "ruting").replace("Fleet/0", "Fleet/7")
    text += """
[machines.other]
type = "inf2.xlarg"

[workloads.next]
kind = "inference"
on = "other"
model = "absent.onnx"
batch = 0
arrivals = { kind = "after", workload = "My-Rankr" }
"""
    found = re.findall(r"line (\d+): (.*)", refusal(write(text)))
    expected = {
        8: "Did you mean 'dma.engine_bandwidth'",
        12: "Did you mean 'Fleet'",
        14: "Did you mean 'routing'",
        20: "no machine '7'",
        23: "Did you mean 'inf2.xlarge'",
        29: "no such file",
        30: "at least 1",
        31: "Did you mean 'My-Ranker'",
    }
    assert sorted(int(line) for line, _ in found) == list(expected)
    assert all(expected[int(line)] in fault for line, fault in found)


def test_no_line_is_blamed_for_a_value_that_was_set(write):
    assert "line" not in refusal(write(PLAIN), {"duration": "5"}).partition(".toml")[2]


def after(workload, fan_out):
    arrivals = {"kind": "after", "workload": workload, "fan_out": fan_out}
    return {"kind": "inference", "model": {"service_time": "1 ms"}, "arrivals": arrivals}


@pytest.mark.parametrize(
    ("limit", "changes"),
    [
        (limits.MACHINES, {"machines.Fleet.count": 10**6}),
        (limits.MACHINES, {"machines.Fleet.autoscale.max": 10**6}),
        (limits.CORES, {"machines.Fleet.set.chips": 10**6}),
        (limits.WORKERS, {f"{RANKER}.workers_per_core": 10**7}),
        (limits.CLIENTS, {f"{RANKER}.arrivals": {"kind": "closed", "clients": 10**7}}),
        (limits.FAN_OUT, {"workloads.b": after("My-Ranker", 200_000), "duration": "1 ms"}),
        (limits.REPLICATIONS, {"replications": 10**5}),
        (limits.DAYS, {"faults.0.at": "1e6 days"}),
        (limits.EVENTS, {"duration": "30 days"}),
        (limits.EVENTS, {"duration": "1 h", "replications": 100}),
        (limits.EVENTS, {"workloads.b": after("My-Ranker", 999), "workloads.c": after("b", 999)}),
        (limits.EVENTS, CONTENDED | {"duration": "1 h", "detail": "tile"}),
    ],
)
def test_a_limit_says_how_to_raise_it_and_that_works(limit, changes, monkeypatch):
    assert limit.variable in refusal(tomllib.loads(PLAIN), changes)
    monkeypatch.setenv(limit.variable, "1e15")
    assert scenario.load(tomllib.loads(PLAIN), changes).name == "Study"


def test_a_thousand_machines_and_a_hundred_million_requests_are_within_the_limits():
    changes = {"machines.Fleet.count": 1000, "machines.Fleet.type": "trn2.48xlarge"}
    changes |= {"duration": "1000 s", f"{RANKER}.arrivals.rate": "100k/s"}
    assert scenario.load(tomllib.loads(PLAIN), changes).machines["Fleet"].count == 1000


def test_a_queue_without_end_stops_the_run(monkeypatch):
    monkeypatch.setenv(limits.IN_FLIGHT.variable, "10000")
    with pytest.raises(InputError, match=r"overloaded.*CYCLEBED_MAX_IN_FLIGHT"):
        run(tomllib.loads(PLAIN), set={f"{RANKER}.arrivals.rate": "100k/s"})


def test_the_manual_has_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "input.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"\| `(CYCLEBED_\w+)` \| ([\d,]+) ", manual))
    every = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    assert rows == {each.variable: f"{each.default:,}" for each in every}


def test_the_schema_command_and_its_key(cli, write):
    printed = json.loads(cli("schema").out)
    assert printed["required"] == ["machines", "workloads"]
    named = tomllib.loads(PLAIN) | {"$schema": "scenario.schema.json"}
    assert scenario.load(write(json.dumps(named), "a.json")) == scenario.load(write(PLAIN))


@pytest.fixture(scope="module")
def validators():
    validator = pytest.importorskip("jsonschema").Draft7Validator
    schemas = {"scenario": schema.scenario(), "machine": schema.machine()}
    for each in schemas.values():
        validator.check_schema(each)
    return {name: validator(each) for name, each in schemas.items()}


def test_all_that_is_bundled_passes_the_schemas(validators):
    documents = [tomllib.loads(examples.path(name).read_text("utf-8")) for name in examples.names()]
    documents += [scenario.load(name).resolved() for name in examples.names()]
    for document in (*documents, tomllib.loads(PLAIN)):
        assert not list(validators["scenario"].iter_errors(document))
    for path in Path(catalog.__file__).parent.glob("*.toml"):
        assert not list(validators["machine"].iter_errors(tomllib.loads(path.read_text("utf-8"))))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("routing", "ruting"),
        ("round-robin", "robin"),
        ('"1.5 s"', "1.5"),
        ("6000/s", "6000"),
        ("500 us", "500 GB"),
        ("inf2.xlarge", "inf2.xlarg"),
        ("engine_bandwidth", "bandwidth"),
        ("25 GB/s", "25 gb/s"),
        ('on = "Fleet"', "batch = 0"),
        ('on = "Fleet"', "retries = 101"),
        ('kind = "inference"', ""),
    ],
)
def test_typical_mistakes_fail_the_schema(validators, old, new):
    assert not validators["scenario"].is_valid(tomllib.loads(PLAIN.replace(old, new)))
