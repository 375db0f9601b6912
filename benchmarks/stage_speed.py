"""A cold profile of Stable Diffusion, as a command, beside that of ResNet-50."""

import os
import resource
import subprocess
import sys

from cyclebed import published

MOST_S, MOST_MB = 15, 500


def cost(model: object) -> tuple[float, float]:
    """CPU seconds, and the most megabytes of any command so far."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "cyclebed", "profile", str(model), "--on", "inf2.xlarge"]
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"CYCLEBED_CACHE": "off"}
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), after.ru_maxrss / 1000


def main() -> int:
    resnet_s, _ = cost("resnet50")
    time_s, memory_mb = cost(published.FOLDER / "configs" / "stable-diffusion-2-1.json")
    print(
        f"Stable Diffusion at 768 x 768: {time_s:.1f} CPU s (at most {MOST_S}), "
        f"{time_s / resnet_s:.1f} times ResNet-50's, in {memory_mb:.0f} MB (at most {MOST_MB})"
    )
    return int(time_s > MOST_S or memory_mb > MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
