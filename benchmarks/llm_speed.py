"""An hour of Azure's conversation trace on one trn2.48xlarge, by the command, report included.

    python -m benchmarks.llm_speed [TRACE]

Without that trace, one of the same size and spread is made up. Exits with 1 if a target is missed.
"""

import csv
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed import CALLS, bare_timeouts, seconds_each

AZURE = Path(__file__).resolve().parents[2] / "shared/data/traces/AzureLLMInferenceTrace_conv.csv"
MOST_CPU_S, MOST_MB = 10, 300
WORKLOAD = {"kind": "llm", "model": "llama-3.1-8b", "tp": 8, "max_batch": 32, "max_seq_len": 16384}


def make_up(trace: Path, requests: int = 19_366) -> Path:
    rng = np.random.default_rng(1)
    times_s = np.sort(rng.uniform(0, 3500, requests)).round(6)
    prompts = rng.lognormal(np.log(800), 0.86, requests).clip(2, 14_000).astype(int)
    answers = rng.lognormal(np.log(150), 0.85, requests).clip(7, 1000).astype(int)
    with trace.open("w", newline="") as file:
        header = "time_s", "ContextTokens", "GeneratedTokens"
        csv.writer(file).writerows([header, *zip(times_s, prompts, answers, strict=True)])
    return trace


def run(trace: Path, folder: Path) -> dict[str, int]:
    scenario = {
        "machines": {"fleet": {"type": "trn2.48xlarge"}},
        "workloads": {"chat": WORKLOAD | {"arrivals": {"kind": "trace", "file": str(trace)}}},
    }
    (file := folder / "hour.json").write_text(json.dumps(scenario))
    command = [sys.executable, "-m", "cyclebed", "run", str(file), "--out", str(folder / "out")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    chat: dict[str, int] = json.loads((folder / "out/result.json").read_text())["workloads"]["chat"]
    return chat


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(sys.argv[1]).absolute() if sys.argv[1:] else AZURE
        if trace == AZURE and not trace.exists():
            trace = make_up(Path(folder, "made-up.csv"))
        chat = run(trace, Path(folder))
        with trace.open(newline="") as file:
            tokens = [int(row["GeneratedTokens"]) for row in csv.DictReader(file)]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = usage.ru_utime + usage.ru_stime
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"{trace.name}: {chat['completed']:,} of {len(tokens):,} requests, and "
        f"{chat['output_tokens']:,} of {sum(tokens):,} tokens\n"
        f"{cpu_s:.1f} CPU s (target: {MOST_CPU_S}), or "
        f"{cpu_s / seconds_each(bare_timeouts, CALLS) / 1e6:.1f} million SimPy timeouts; "
        f"{peak_mb:.0f} MB (target: {MOST_MB})"
    )
    is_whole = (chat["completed"], chat["output_tokens"]) == (len(tokens), sum(tokens))
    return int(not is_whole or cpu_s > MOST_CPU_S or peak_mb > MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
