"""Three kernels, each launched on 1, 2, 4... of the pool's workers."""

from cyclebed import Testbed
from cyclebed.runtimes import tvm


def main(bed: Testbed, start: str, launches: int) -> None:
    workers: list[int] = []
    tvm.TVMBackendParallelLaunch(lambda task_id, *_: workers.append(task_id), None, 0)
    bed.sleep(start)
    counts = [2**power for power in range(len(workers).bit_length())]
    for kernel in (matmul, vector_add, ten_channels):
        for num_task in sorted({*counts, len(workers)}):
            for _ in range(launches):
                tvm.TVMBackendParallelLaunch(kernel, bed, num_task)


def matmul(task_id: int, penv: tvm.TVMParallelGroupEnv, bed: Testbed) -> int:
    """512 x 512 x 512, by rows. It computes far more than it moves, so it scales."""
    rows = share(512, task_id, penv)
    bed.work(flops=rows * 2 * 512 * 512, bytes=4 * 512 * (2 * rows + 512))
    return 0


def vector_add(task_id: int, penv: tvm.TVMParallelGroupEnv, bed: Testbed) -> int:
    """8 million numbers, at two cycles each. Three cores are enough to fill the memory bus."""
    numbers = share(8_000_000, task_id, penv)
    bed.work(cycles=2 * numbers, bytes=12 * numbers)
    return 0


def ten_channels(task_id: int, penv: tvm.TVMParallelGroupEnv, bed: Testbed) -> int:
    """Ten equal iterations, which four tasks split as 3, 3, 3 and 1."""
    bed.work(cycles=share(10, task_id, penv) * 1.5e6)
    return 0


def share(extent: int, task_id: int, penv: tvm.TVMParallelGroupEnv) -> int:
    """How many iterations of a loop TVM's compiled code gives to a task."""
    step = -(-extent // penv.num_task)
    return len(range(extent)[task_id * step : (task_id + 1) * step])
