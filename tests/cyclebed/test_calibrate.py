"""`validate` and `calibrate` on a user's own measurements."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cyclebed
from cyclebed.devices import catalog
from cyclebed.studies.calibration import unknowns

CAMERA = "machine,model,latency_ms\naxis-q1656,mobilenet_v2,7\n"


def latency_ms(model, on, batch=1, changes=None):
    return cyclebed.profile(model, on=on, batch=batch, set=changes).summary["latency_ms"]


def saved(folder, text):
    (file := folder / "mine.csv").write_text(text, encoding="utf-8")
    return file


@pytest.mark.parametrize("factors", [(0.7, 1.3, 0.7), (1.3, 0.7, 1.3), (0.85, 0.9, 1.2)])
def test_three_rows_of_a_changed_machine_predict_other_models(factors, tmp_path):
    spec = catalog.load("inf2.xlarge")
    units = {"tensor.clock": "Hz", "dma.engine_bandwidth": "B/s", "runtime.launch": "ps"}
    changes = {
        key: f"{spec[key] * factor:.0f} {unit}"
        for (key, unit), factor in zip(units.items(), factors, strict=True)
    }
    rows = [
        f"inf2.xlarge,{model},{batch},{latency_ms(model, 'inf2.xlarge', batch, changes)}\n"
        for model, batch in [("resnet18", 1), ("resnet18", 4), ("vgg11", 1)]
    ]
    file = saved(tmp_path, "".join(["instance,model,batch,latency_p50_ms\n", *rows]))
    cyclebed.calibrate(file, out=(fitted := tmp_path / "mine.toml"))
    for model, batch in [("bert-base-uncased", 1), ("resnet34", 2)]:
        real_ms = latency_ms(model, "inf2.xlarge", batch, changes)
        assert latency_ms(model, fitted, batch) == pytest.approx(real_ms, rel=0.05)


def test_rows_that_agree_with_the_catalog_move_nothing(tmp_path):
    measured_ms = latency_ms("mobilenet_v2", "axis-q1656")
    file = saved(tmp_path, CAMERA.replace(",7", f",{measured_ms}"))
    assert cyclebed.calibrate(file).summary["figures"] == []


def test_the_machine_file_gives_the_error_that_was_reported(cli, tmp_path):
    saved(tmp_path, CAMERA)
    summary = json.loads(cli("calibrate", "mine.csv", "--json").out)
    assert summary["after"]["median_error"] < 0.01 < 0.2 < summary["before"]["median_error"]
    assert all(figure["key"].startswith("npu.") for figure in summary["figures"])
    fitted = summary["machines"][0]["file"]
    [row] = json.loads(cli("validate", "mine.csv", "--on", fitted, "--json").out)["rows"]
    assert row["predicted"] == summary["rows"][0]["predicted"]
    assert "<svg" in Path(fitted).with_name("report.html").read_text(encoding="utf-8")


def test_a_file_of_the_users_is_never_replaced(cli, tmp_path):
    saved(tmp_path, CAMERA)
    (tmp_path / "mine.toml").write_text("# mine")
    done = cli("calibrate", "mine.csv", "--out", "mine.toml")
    assert (done.status, (tmp_path / "mine.toml").read_text()) == (2, "# mine")


def test_threads_and_cores_follow_littles_law(tmp_path):
    text = "Instance;Model;Throughput;Latency (p50, ms)\ninf2.xlarge;resnet18;5000;0,8\n"
    throughput, latency = cyclebed.validate(saved(tmp_path, text)).summary["rows"]
    assert throughput["predicted"] * latency["predicted"] / 1000 == pytest.approx(4, rel=0.01)


def test_a_table_is_read_as_people_write_it(tmp_path, caplog):
    text = "Instance,Model,Batch size,p50 (ms),Thrds\n,,,ms,\ninf2.xlarge,resnet18,2,900 us,1\n"
    [row] = cyclebed.validate(saved(tmp_path, text)).summary["rows"]
    assert row["measured"] == 0.9
    assert row["predicted"] == pytest.approx(latency_ms("resnet18", "inf2.xlarge", 2))
    assert "'Thrds' is ignored" in caplog.text


def test_a_decoder_is_timed_at_its_buckets_with_a_config_from_beside_the_file(tmp_path):
    config = {"model_type": "opt", "hidden_size": 512, "ffn_dim": 2048, "num_hidden_layers": 2}
    (tmp_path / "configs").mkdir()
    (file := tmp_path / "configs" / "small.json").write_text(
        json.dumps(config | {"num_attention_heads": 8, "vocab_size": 1000})
    )
    text = "instance,config,tp,input_tokens,ttft_ms\ninf2.xlarge,small.json,2,200,1\n"
    [row] = cyclebed.validate(saved(tmp_path, text)).summary["rows"]
    padded = cyclebed.profile(file, on="inf2.xlarge", tp=2, seq_len=256)
    assert row["predicted"] == padded.summary["ttft_ms"]


def test_the_command_shows_errors_and_what_it_skipped(cli, tmp_path):
    text = "id,machine,model,latency_ms,note\na,axis-q1656,yolov5n,55,\nb,x,y,1,Suspect: a typo\n"
    saved(tmp_path, text)
    done = cli("validate", "mine.csv", "--out", "out")
    assert done.status == 0
    for page in (done.out, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")):
        assert "yolov5n" in page
        assert "marked suspect" in page


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("q1656", "q1665", "line 2: There is no machine 'axis-q1665'. Did you mean"),
        ("mobilenet_v2", "mobilnet_v2", "line 2: There is no built-in model"),
        (",7", ",fast", "line 2: latency_ms = 'fast' is not a number"),
        (",7", ",-7", "must be more than 0"),
        (",7", ",", "nothing was measured"),
        ("latency_ms", "time", "no column holds a result"),
        ("axis-q1656", "alveo-u30", "runs no networks"),
    ],
)
def test_a_bad_row_is_named(old, new, words, tmp_path):
    with pytest.raises(cyclebed.InputError, match=words):
        cyclebed.validate(saved(tmp_path, CAMERA.replace(old, new)))


SPEC = catalog.load("inf2.xlarge")


@given(st.sampled_from(unknowns.of_machine("inf2.xlarge", SPEC)), st.floats(-2, 2))
def test_a_move_scales_time_by_its_exponential_whatever_the_unit(unknown, move):
    moved = unknowns.with_values(SPEC, "inf2.xlarge", {unknown: unknown.written(move)})
    ratio = moved[unknown.key] / SPEC[unknown.key]
    assert (1 / ratio if unknown.is_rate else ratio) == pytest.approx(math.exp(move))
