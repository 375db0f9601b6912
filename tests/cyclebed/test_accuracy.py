"""The model against the vendors' published measurements. benchmarks/accuracy.py scores them all."""

import json
import re
from collections import Counter
from statistics import median

import pytest

import cyclebed
from cyclebed import published
from cyclebed.devices import catalog
from cyclebed.reports import terminal, wording
from cyclebed.studies.calibration import catalog_fit, reading, unknowns
from cyclebed.studies.calibration.predictor import Predictor

OF_SERVERS = re.compile(r"servers\.|decoder\.cache_write")
# Rows of every architecture, with the median and the worst error that they are not to exceed.
GUARDED = {
    ("encoder", "throughput"): ("m001 m003 m013 m018 m023 m025 m026 m027 m033 m035", 0.04, 0.22),
    ("cnn", "throughput"): ("m038 m042 m044 m046 m048 m050", 0.045, 0.24),
    ("vit", "throughput"): ("m059 m061", 0.025, 0.03),
    ("decoder", "tpot_ms"): ("m076 m080 m082 m083 m086 m090 m096 m101 m104 m109 m110", 0.05, 0.17),
    ("decoder", "ttft_ms"): ("m082 m083 m086 m090 m096 m101 m104 m109 m110", 0.12, 0.31),
    ("served", "tpot_ms"): ("s019 s042 s056 s063 s065 s078 s081 s086 s096 s106 s114", 0.08, 0.25),
    ("served", "ttft_ms"): ("s019 s042 s056 s063 s065 s078 s081 s086", 0.2, 0.3),
    ("served", "tokens_per_s"): ("s019 s042 s056 s063 s065 s078 s081 s086", 0.05, 0.2),
    ("encdec", "tpot_ms"): ("m120 m123", 0.17, 0.18),
    ("diffusion", "throughput"): ("m131", 0.09, 0.09),
    ("kernel", "latency_p50_ms"): ("m138", 0.14, 0.14),
}


@pytest.fixture(scope="module")
def read():
    return reading.read(published.MEASUREMENTS)


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


def errors(predictor, rows, metric, specs=None):
    predicted = [predictor.predict(row, specs and specs[row])[metric] for row in rows]
    return [abs(x / row.measured[metric] - 1) for x, row in zip(predicted, rows, strict=True)]


@pytest.mark.parametrize(("family", "metric"), GUARDED)
def test_the_error_on_neuron_has_not_grown(family, metric, read, predictor):
    ids, most_median, most = GUARDED[family, metric]
    rows = [row for row in read[0] if row.id in ids.split() and row.family == family]
    assert len(rows) == len(ids.split())
    found = errors(predictor, rows, metric)
    assert median(found) <= most_median
    assert max(found) <= most


def test_the_error_on_cameras_has_not_grown(read, predictor):
    rows = [row for row in read[0] if row.spec.family == "edge"]
    assert median(errors(predictor, rows, "latency_ms")) <= 0.03
    assert max(errors(predictor, [row for row in rows if not row.is_coarse], "latency_ms")) <= 0.25


def test_the_error_on_fpga_cards_has_not_grown(read, predictor):
    rows = [row for row in read[0] if row.spec.family == "fpga"]
    found = errors(predictor, rows, "value")
    assert len(found) == 116
    assert median(found) <= 0.03
    assert sum(error <= 0.35 for error in found) >= 0.95 * len(found)


def test_a_coarse_model_gives_a_range_first_and_never_the_error_of_real_graphs():
    summary = cyclebed.profile({"macs": 270549504, "params": 2318190}, on="coral-usb").summary
    (stated,), out = summary["accuracy"], terminal.console()
    assert (stated["family"], stated["median_error"] >= 0.5) == ("coarse", True)
    low_ms, high_ms = (summary["latency_ms"] * end for end in stated["range"])
    assert low_ms < 7.1 < high_ms  # MoveNet Lightning has these counts
    with out.capture() as printed:
        terminal.print_profile(out, summary)
    first = printed.get().partition("\n")[0]
    assert wording.interval([low_ms, high_ms]) in first
    assert "only by its MACs and parameters" in first


def test_only_marked_rows_and_other_families_are_skipped(read):
    reasons = Counter(each.reason.partition(":")[0] for each in read[1])
    assert reasons == {
        "marked superseded": 16,
        "marked suspect": 50,
        "marked speculative": 3,
        "Perceivers are not modelled": 2,
        "a hand-written kernel that is not here as a tile kernel": 1,
        "OpenCL's launch rate, which its own library bounds": 15,
    }
    assert {"m137", "m138", "m139", "m140"} <= {row.id for row in read[0]}


def test_the_original_files_give_the_same_experiments(read, shared_data):
    names = ("neuron_measurements", "neuron_more", "edge_measurements", "serving", "fpga")
    rows, skipped = reading.read([shared_data / f"{name}.csv" for name in names])
    assert skipped == read[1]
    for theirs, ours in zip(rows, read[0], strict=True):
        assert (theirs.id, theirs.measured) == (ours.id, ours.measured)
        assert theirs.simulated_as == ours.simulated_as or theirs.simulated_as.endswith(".tflite")


def test_twins_leave_the_fit_together(read):
    architecture = {row.id: row.architecture for row in read[0]}
    for twins in ("m005 m009 m013 m025 m029", "m066 m082", "m096 m110", "m042 m046"):
        assert len({architecture[name] for name in twins.split()}) == 1


def test_the_fit_has_every_fitted_figure_and_fewer_of_them_than_rows(read):
    for chip in unknowns.of_catalog():
        rows = sum(
            row.machine in chip.machines and bool(row.server) == chip.is_served for row in read[0]
        )
        common = [each for each in chip.unknowns if len(each.machines) > 1]
        own = Counter(each.machines for each in chip.unknowns if len(each.machines) == 1)
        assert len(common) <= 12
        assert len(chip.unknowns) < rows or len(chip.unknowns) == 1
        assert len(chip.machines) == 1 or max(own.values(), default=0) <= 2
        for machine in chip.machines:
            figures = catalog.load(machine).figures
            fitted = {key for key, figure in figures.items() if figure.origin == "fitted"} - {
                "xrm.request",
                "video.frame_memory",
                "video.encoder_frames",  # fitted to no rows
            }
            own = {key for key in fitted if bool(OF_SERVERS.match(key)) == chip.is_served}
            assert own == {each.key for each in chip.unknowns if machine in each.machines}


@pytest.mark.parametrize("server", ["nxdi", "vllm_neuron", "optimum", "tgi"])
def test_a_server_has_at_most_four_fitted_figures(server):
    figures = catalog.load("trn2.3xlarge").figures
    own = [key for key in figures if key.startswith((f"servers.{server}.", "decoder.cache_write"))]
    assert 1 <= sum(figures[key].origin == "fitted" for key in own) <= 4


def test_the_catalog_of_the_cameras_and_cards_equals_its_fit(read, predictor):
    for chip in unknowns.of_catalog():
        if chip.name.startswith(("ARTPEC", "CV", "FPGA")):
            for unknown, written in catalog_fit.fit_chip(predictor, chip, read[0]).items():
                for machine in unknown.machines:
                    assert catalog.load(machine).figures[unknown.key].written == written


def test_the_stated_error_is_the_held_out_one(read, predictor):
    rows = [row for row in read[0] if row.machine == "axis-q1728"]
    found = errors(predictor, rows, "latency_ms", catalog_fit.held_out_specs(predictor, rows))
    [stated] = cyclebed.profile("mobilenet_v2", on="axis-q1728").summary["accuracy"]
    assert stated["median_error"] == pytest.approx(median(found), abs=0.002)
    assert (stated["family"], stated["rows"]) == ("edge", 4)


def test_the_held_out_errors_of_neuron_have_not_grown():
    table = json.loads(published.ERRORS.read_text(encoding="utf-8"))
    stated = {
        each["family"]: each["by_metric"]
        for each in table
        if (each.get("machine"), each.get("chip")) == (None, "NeuronCore-v2")
    }
    assert max(stated["encoder"]["throughput"], stated["cnn"]["throughput"]) <= 0.06
    assert stated["decoder"]["tpot_ms"] <= 0.05
    assert stated["decoder"]["ttft_ms"] <= 0.24
    [served] = [each["by_metric"] for each in table if each.get("server", "") is None]
    assert max(served["tpot_ms"], served["tokens_per_s"]) <= 0.15
    assert served["ttft_ms"] <= 0.25


@pytest.mark.parametrize(
    ("on", "changes", "is_known", "words"),
    [
        ("inf2.xlarge", {}, True, "For CNNs on inf2.xlarge, the median error is"),
        ("inf2.xlarge", {"tensor.clock": "2 GHz"}, True, "you have changed tensor.clock"),
        ("inf2.8xlarge", {}, True, "no measurement of CNNs on inf2.8xlarge"),
        ("mine.toml", {}, True, "your own machine file"),
        ("trainium3", {}, False, "no measurement of CNNs on trainium3"),
    ],
)
def test_a_result_states_its_error(on, changes, is_known, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text('extends = "inf2.xlarge"')
    [stated] = cyclebed.profile("resnet18", on=on, set=changes).summary["accuracy"]
    assert words in stated["text"]
    assert (stated["median_error"] is not None, stated["rows"] > 0) == (is_known, is_known)


@pytest.mark.parametrize(
    ("model", "device"), [("mobilenet_v2", "cpu-tflite"), ("distilbert-base-uncased", None)]
)
def test_a_cameras_error_is_stated_only_for_cnns_on_its_npu(model, device):
    [stated] = cyclebed.profile(model, on="axis-q1728", device=device).summary["accuracy"]
    assert stated["rows"] == 0
    assert re.match("There is no measurement|Nothing like this", stated["text"])
