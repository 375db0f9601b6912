"""A softmax in two passes: each task sums its blocks, and after a barrier divides by all sums."""

import numpy as np

from cyclebed import Testbed
from cyclebed.runtimes import tvm

BLOCK = 50_000


def main(bed: Testbed, blocks: int, calls: int) -> None:
    scores = bed.random("scores").standard_normal((blocks, BLOCK))
    shares = np.empty_like(scores)

    def softmax(task_id: int, penv: tvm.TVMParallelGroupEnv, workspace: memoryview) -> int:
        sums, step = np.frombuffer(workspace), -(-blocks // penv.num_task)
        mine = slice(task_id * step, (task_id + 1) * step)
        shares[mine] = np.exp(scores[mine])
        sums[mine] = shares[mine].sum(axis=1)
        bed.work(cycles=20 * shares[mine].size, bytes=2 * shares[mine].nbytes)
        tvm.TVMBackendParallelBarrier(task_id, penv)
        shares[mine] /= sums.sum()
        bed.work(cycles=8 * shares[mine].size, bytes=2 * shares[mine].nbytes)
        return 0

    for _ in range(calls):
        with bed.request():
            workspace = tvm.TVMBackendAllocWorkspace(tvm.kDLCPU, 0, 8 * blocks, tvm.kDLFloat, 64)
            if workspace is None or tvm.TVMBackendParallelLaunch(softmax, workspace, 0):
                raise RuntimeError(tvm.TVMGetLastError())
            tvm.TVMBackendFreeWorkspace(tvm.kDLCPU, 0, workspace)
    assert np.allclose(shares, np.exp(scores) / np.exp(scores).sum(), atol=0)
