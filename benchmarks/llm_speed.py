"""An hour of Azure's conversation trace on one trn2.48xlarge, by the command, report included.

    python -m benchmarks.llm_speed [TRACE]

Without that trace, one of the same size and spread is made up. Then the same requests run with a
prefix cache, as turns of conversations. Exits with 1 if either takes too long or too much memory.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from itertools import count, islice
from math import ceil
from pathlib import Path

import numpy as np

from benchmarks.speed import CALLS, bare_timeouts, seconds_each
from cyclebed.inputs.traffic import read_trace
from cyclebed.workloads.llm.table import LENGTHS

AZURE = Path(__file__).resolve().parents[2] / "shared/data/traces/AzureLLMInferenceTrace_conv.csv"
MOST, MOST_WITH_A_CACHE = (7, 200), (15, 300)  # CPU seconds and MB
BLOCK_TOKENS = 16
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


def with_prefixes(trace: Path, file: Path) -> Path:
    """Half of the requests go on from one of the 200 before them, as far as both prompts reach."""
    rng, prompts, blocks = np.random.default_rng(1), list[list[int]](), count()
    read = read_trace(trace, needs=LENGTHS)
    with file.open("w") as lines:
        for time_ns, *tokens in zip(read.times_ns, *map(read.sizes.get, LENGTHS), strict=True):
            size = ceil(tokens[0] / BLOCK_TOKENS)
            goes_on = prompts and rng.random() < 0.5
            ids = prompts[-rng.integers(1, min(len(prompts), 200) + 1)][:size] if goes_on else []
            prompts.append(ids + list(islice(blocks, size - len(ids))))
            row = dict(zip(LENGTHS, map(int, tokens), strict=True))
            print(json.dumps({"time_s": time_ns / 1e9, **row, "hash_ids": prompts[-1]}), file=lines)
    return file


def run(trace: Path, folder: Path, most_cpu_s: float, most_mb: float, **keys: object) -> bool:
    """Whether every token came, soon enough."""
    arrivals = {"kind": "trace", "file": str(trace)}
    scenario = {
        "machines": {"fleet": {"type": "trn2.48xlarge"}},
        "workloads": {"chat": WORKLOAD | keys | {"arrivals": arrivals}},
    }
    (file := folder / "hour.json").write_text(json.dumps(scenario))
    command = [sys.executable, "-m", "cyclebed", "run", str(file), "--out", str(folder / "out")]
    cold = os.environ | {"CYCLEBED_CACHE": tempfile.mkdtemp(dir=folder)}
    _, status, usage = os.wait4(
        subprocess.Popen(command, stdout=subprocess.DEVNULL, env=cold).pid, 0
    )
    chat = json.loads((folder / "out/result.json").read_text())["workloads"]["chat"]
    tokens = read_trace(trace, needs=LENGTHS).sizes["output_tokens"]
    cpu_s = usage.ru_utime + usage.ru_stime
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"{trace.name}: {chat['completed']:,} of {len(tokens):,} requests, and "
        f"{chat['output_tokens']:,} of {int(tokens.sum()):,} tokens, with "
        f"{chat['prefix_hit_share']:.0%} of the prompts cached\n"
        f"{cpu_s:.1f} CPU s (at most {most_cpu_s}), or "
        f"{cpu_s / seconds_each(bare_timeouts, CALLS) / 1e6:.1f} million SimPy timeouts; "
        f"{peak_mb:.0f} MB (at most {most_mb})"
    )
    is_whole = (chat["completed"], chat["output_tokens"]) == (len(tokens), tokens.sum())
    return bool(is_whole and not status and cpu_s <= most_cpu_s and peak_mb <= most_mb)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, trace = Path(name), Path(sys.argv[1]).absolute() if sys.argv[1:] else AZURE
        if trace == AZURE and not trace.exists():
            trace = make_up(folder / "made-up.csv")
        plain = run(trace, folder, *MOST)
        trace = with_prefixes(trace, folder / "with-prefixes.jsonl")
        cached = run(
            trace, folder, *MOST_WITH_A_CACHE, prefix_cache=True, routing="prefix-affinity"
        )
    return int(not (plain and cached))


if __name__ == "__main__":
    sys.exit(main())
