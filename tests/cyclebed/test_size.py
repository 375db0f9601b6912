"""`size`: from a model, a load and an SLO to a fleet."""

import json
from types import SimpleNamespace

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.studies.sizing import climb


@pytest.fixture
def encoder(tmp_path):
    """So small that it is quick to map."""
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
    (file := tmp_path / "config.json").write_text(
        json.dumps({"model_type": "bert", "num_hidden_layers": 1, "vocab_size": 99, **sizes})
    )
    return str(file)


def test_it_finds_the_cheapest_of_a_whole_grid_and_a_scenario_that_holds(cli, tmp_path, encoder):
    command = ("size", encoder, "--rate", "20000/s", "--seq-len", "128", "--slo", "p90=0.6ms")
    command += ("--on", "inf2.xlarge,inf2.8xlarge,trn1.2xlarge", "--out", "out")
    done = cli(*command)
    assert done.status == 0
    assert "scenario.toml" in done.out
    best = json.loads((tmp_path / "out/result.json").read_text())["best"]
    grid = cyclebed.plan(file := tmp_path / "out/scenario.toml", vary={"batch": [1, 2, 4, 8, 16]})
    assert best["cost_per_hour"] == grid.summary["best"]["cost_per_hour"]
    assert cli("run", str(file), "--check", "--set", "seed=7", "--no-page").status == 0

    file.write_text(edited := file.read_text().replace("0.6 ms", "5 ms"))
    assert "will not be replaced" in cli(*command).err
    assert cli("run", str(file), "--out", "out", "--no-page").status == 0
    assert file.read_text() == edited


def test_a_language_model_gets_a_server_a_batch_and_buckets_that_fit():
    summary = cyclebed.size(
        "gpt2", rate="30/s", input_tokens=300, output_tokens=20, slo={"ttft_p90": "1 s"},
        on="inf2.xlarge", spare=1,
    ).summary  # fmt: skip
    (table,) = summary["scenario"]["workloads"].values()
    assert (table["kind"], table["prefill_buckets"], table["max_seq_len"]) == ("llm", [384], 384)
    assert table["max_batch"] > 1
    assert summary["best"]["machines"]["fleet"]["count"] == 2


def test_a_trace_gives_the_lengths_and_a_rate_its_pace(tmp_path, encoder):
    rows = [f"{n / 10},{30 if n % 4 else 100}" for n in range(200)]
    (log := tmp_path / "log.csv").write_text("\n".join(["arrival_s,seq_len", *rows]))
    summary = cyclebed.size(
        encoder, on="inf2.xlarge", trace=log, rate="100/s", slo={"p90": "0.3 ms"}
    ).summary
    assert summary["scenario"]["workloads"]["requests"]["buckets"] == [32, 128]
    assert summary["best"]["rate_per_s"] == pytest.approx(100, rel=0.02)


def test_a_length_that_is_assumed_is_said_and_a_price_counts(encoder):
    keys = {"rate": "10/s", "slo": {"p90": "0.3 ms"}, "prices": {"trn1.2xlarge": "0.1/h"}}
    summary = cyclebed.size(encoder, on=["inf2.xlarge", "trn1.2xlarge"], **keys).summary
    assert "--seq-len" in summary["notes"][0]
    assert summary["best"]["cost_per_hour"] == 0.1


def test_a_machine_that_is_named_and_cannot_run_the_model_is_listed_with_the_reason(encoder):
    keys = {"rate": "10/s", "slo": {"p90": "0.3 ms"}, "on": ["f1.2xlarge", "inf2.xlarge"]}
    last = cyclebed.size(encoder, seq_len=128, **keys).summary["candidates"][-1]
    assert last["machines"]["fleet"]["type"] == "f1.2xlarge"
    assert "cannot run a network" in last["why"]


def test_a_larger_batch_that_misses_on_as_many_machines_does_not_hide_a_smaller_one():
    """Each serves more than the last, but its steps are longer, and the SLO is on those."""

    def attempt(batch):
        cost = 3 if batch == 8 else 4
        return SimpleNamespace(
            batch=batch, outcome="dearer" if batch > 16 else "met", counts={"fleet": cost},
            cost_per_hour=lambda counts: cost, least_cost=cost + 1, ceiling=batch**0.3,
            is_held_back=batch > 8,
        )  # fmt: skip

    assert climb._best_batch(attempt, 16).batch == 8


def test_a_model_that_fits_nowhere_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"does not fit inf2\.xlarge with tp = 2"):
        cyclebed.size(
            "llama-3.3-70b", rate="1/s", input_tokens=10, output_tokens=10, slo={"p99": "9 s"},
            on="inf2.xlarge",
        )  # fmt: skip


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resnet50 --rate 1/s", "Give an SLO"),
        ("resnet50 --slo p99=1s", "Give the load"),
        ("resnet50 --rate 1/s --slo 20ms", "KEY=VALUE"),
        ("resnet50 --rate 40 --slo p99=1s", "error: rate"),
        ("resnet50 --rate 1/s --slo ttft_p99=1s", "no bound on this kind"),
        ("resnet50 --rate 1/s --slo p99=1s --output-tokens 5", "--output-tokens is for a model"),
        ("resnet50 --rate 1/s --slo p99=1s --on inf2.xlrge", "Did you mean"),
        ("resnet18 --rate 1/s --slo p99=1s --on generic-cpu", "cannot run a network"),
        ("resnet5 --rate 1/s --slo p99=1s", "resnet50"),
        ("resnet50 --trace none.csv --slo p99=1s", "none.csv"),
        ("llama-3.1-8b --rate 1/s --slo p99=1s", "give input_tokens and output_tokens"),
        ("llama-3.1-8b --rate 1/s --slo p99=1s --seq-len 5", "not --seq-len"),
        (
            "gpt2 --rate 1/s --slo p99=1s --input-tokens 5 --output-tokens 5 --on f2.6xlarge",
            "f2.6x",
        ),
    ],
)
def test_bad_input_is_named(cli, arguments, message):
    done = cli("size", *arguments.split())
    assert done.status == 2
    assert message in done.err
    assert "workloads." not in done.err
