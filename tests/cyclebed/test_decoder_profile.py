import io

import pytest
from rich.console import Console

from cyclebed.reports import terminal
from cyclebed.studies.decoder_profile import profile_decoder


def printed(profile):
    terminal.print_profile(Console(file=(text := io.StringIO()), width=200), profile.summary)
    return text.getvalue()


def test_a_decoder_that_fits(tmp_path):
    profile = profile_decoder("mistral-7b", on="inf2.24xlarge", tp=4, seq_len=256)
    summary = profile.summary
    assert summary["latency_ms"] == pytest.approx(summary["ttft_ms"])
    assert summary["ttft_ms"] > summary["tpot_ms"] > 14.2e9 / 4 / 272e6
    assert (summary["fits"], summary["smallest_tp"], summary["decode"]["bottleneck"]) == (
        True,
        1,
        "dma",
    )
    assert summary["memory_bytes"] == sum(summary["memory_breakdown_bytes"].values())
    kinds = [each["kind"] for each in summary["resources"].values()]
    assert (kinds.count("tensor"), kinds.count("neuronlink")) == (4, 2)
    assert all(0 <= each["utilization"] <= 1 for each in summary["resources"].values())
    assert all(text in printed(profile) for text in ("TTFT", "TPOT", "smallest tp"))
    assert "kv cache" in (profile.save(tmp_path / "out") / "report.html").read_text()


def test_a_decoder_that_does_not_fit_says_what_would():
    profile = profile_decoder("llama-3.1-70b", on="trn2.48xlarge", tp=2)
    summary = profile.summary
    assert (summary["fits"], summary["smallest_tp"], summary["ttft_ms"]) == (False, 8, None)
    assert "The smallest tp that fits is 8" in summary["warnings"][0]
    assert "does not fit" in printed(profile)
