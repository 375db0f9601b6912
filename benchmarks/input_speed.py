"""Reading a large trace, beside the least that any reader must do: splitting it with `csv`."""

import csv
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

ROWS = 3_000_000
MOST_TIMES_CSV = 8
MOST_MB = 300
LAYOUTS = {
    "ISO times": lambda moment: moment.isoformat(" ", "microseconds"),
    "Unix times": lambda moment: f"{moment.timestamp():.6f}",
}


def read(path: Path) -> int:
    from cyclebed.inputs.traffic import read_trace

    start_s = time.process_time()
    with path.open(newline="") as file:
        rows = sum(1 for _ in csv.reader(file)) - 1
    split_s = time.process_time() - start_s
    assert read_trace(path, needs=("input_tokens", "output_tokens")).rows == rows
    read_s = time.process_time() - start_s - split_s
    memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"{path.stem}: {rows / read_s:,.0f} rows a CPU second, {read_s / split_s:.1f} times as "
        f"long as csv.reader (at most {MOST_TIMES_CSV}), in {memory_mb:.0f} MB (at most {MOST_MB})"
    )
    return int(read_s > MOST_TIMES_CSV * split_s or memory_mb > MOST_MB)


def main() -> int:
    status, start = 0, datetime(2024, 5, 12, tzinfo=UTC)
    with tempfile.TemporaryDirectory() as folder:
        for name, spell in LAYOUTS.items():
            with (path := Path(folder, f"{name}.csv")).open("w") as file:
                file.write("TIMESTAMP,ContextTokens,GeneratedTokens\n")
                for row in range(ROWS):
                    moment = start + timedelta(microseconds=row * 20_011 + row * row % 9973)
                    file.write(f"{spell(moment)},{row * 7 % 4000 + 1},{row * 13 % 500 + 1}\n")
            status |= subprocess.call([sys.executable, "-m", "benchmarks.input_speed", str(path)])
    return status


if __name__ == "__main__":
    sys.exit(read(Path(sys.argv[1])) if sys.argv[1:] else main())
