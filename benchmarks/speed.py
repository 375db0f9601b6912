"""CPU time and memory of the commands, and the rate of API calls against bare SimPy.

    python -m benchmarks.speed

Each time is also given as a number of bare SimPy timeouts, measured in the same run, which carries
over to other computers. Exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import simpy

import cyclebed
from cyclebed import Ref, Testbed
from cyclebed.runtimes import nrt

CALLS, TRIES = 100_000, 5
LEAST_CALL_RATIO = 0.2


def seconds_each(body: Callable[[], object], count: int = CALLS) -> float:
    def once() -> float:
        start = time.process_time()
        body()
        return time.process_time() - start

    return min(once() for _ in range(TRIES)) / count


def bare_timeouts() -> None:
    def waits(env: simpy.Environment) -> Iterator[simpy.Event]:
        for _ in range(CALLS):
            yield env.timeout(1)

    env = simpy.Environment()
    env.process(waits(env))
    env.run()


def call_times() -> Iterator[tuple[str, float, bool]]:
    """For each function, the CPU seconds of a call, and whether the target applies to it."""
    neff = cyclebed.compile("resnet18", on="inf2.xlarge")
    with Testbed("inf2.xlarge", detail="request"):
        model, info, seq, out = (Ref[Any]() for _ in range(4))
        nrt.nrt_init(nrt.NRT_FRAMEWORK_TYPE_NO_FW, "", "")
        nrt.nrt_load(neff, len(neff), 0, -1, model)
        nrt.nrt_get_model_tensor_info(model.value, info)
        sets, tensor = [Ref[Any](), Ref[Any]()], Ref[Any]()
        for each, tensors in zip(info.value.tensor_array, sets, strict=True):
            nrt.nrt_allocate_tensor_set(tensors)
            nrt.nrt_tensor_allocate(nrt.NRT_TENSOR_PLACEMENT_DEVICE, 0, each.size, None, tensor)
            nrt.nrt_add_tensor_to_tensor_set(tensors.value, each.name, tensor.value)
        execution = model.value, sets[0].value, sets[1].value
        nrt.nrta_execute_schedule(*execution, 0, None, seq)

        def timed(function: Any, *args: object, count: int = CALLS) -> tuple[str, float, bool]:
            def loop() -> None:
                for _ in range(count):
                    function(*args)

            return function.__name__, seconds_each(loop, count), count == CALLS

        yield timed(nrt.nrta_is_completed, seq.value, out)
        yield timed(nrt.nrta_get_sequence, 0, nrt.NRTA_XU_COMPUTE, 0, out)
        yield timed(nrt.nrt_tensor_get_size, tensor.value)
        yield timed(nrt.nrt_get_total_vnc_count, out)
        # These are not only calls: each also simulates several steps of work on the device.
        yield timed(nrt.nrt_tensor_write, tensor.value, bytes(64), 0, 64, count=CALLS // 10)
        yield timed(nrt.nrt_execute, *execution, count=CALLS // 10)


def command(*arguments: str) -> tuple[float, float]:
    """The least CPU seconds of a whole command with an empty cache, and its peak MB."""
    tries = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            line = [sys.executable, "-m", "cyclebed", *arguments]
            cold = os.environ | {"CYCLEBED_CACHE": f"{folder}/cache"}
            child = subprocess.Popen(line, cwd=folder, env=cold, stdout=subprocess.DEVNULL)
            _, child.returncode, usage = os.wait4(child.pid, 0)
        assert child.returncode == 0, arguments
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        tries.append((usage.ru_utime + usage.ru_stime, megabytes))
    return min(tries)


def main() -> int:
    timeout_s, met = seconds_each(bare_timeouts), []
    print(f"One bare SimPy timeout: {timeout_s * 1e6:.2f} us\n")
    for line, most_s, most_mb in (
        ("profile resnet50 --on inf2.xlarge", 2, 300),
        ("profile bert-large-uncased --on inf2.xlarge", 2, 300),
        ("profile bert-large-uncased --on trn2.48xlarge --batch 8", 2, 300),
        ("run bert-on-inf2", 5, 300),
    ):
        cpu_s, megabytes = command(*line.split())
        met.append(cpu_s < most_s and megabytes < most_mb)
        print(
            f"{line:56}{cpu_s:5.2f} s = {cpu_s / timeout_s / 1e6:.1f} M timeouts, "
            f"{megabytes:3.0f} MB  {'ok' if met[-1] else 'MISSED'}"
        )
    print()
    for name, call_s, has_target in call_times():
        met.append(not has_target or timeout_s / call_s >= LEAST_CALL_RATIO)
        verdict = ("ok" if met[-1] else "MISSED") if has_target else ""
        print(f"{name:26}{timeout_s / call_s:5.2f} of the rate of timeouts  {verdict}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
