"""Compile the kernels of test_tvm_real.py with Apache TVM: `python tvm_build.py LIBRARY.so`."""

import sys

import tvm
from tvm.script import tirx as T

N = 4096


@T.prim_func(s_tir=True)
def mirror(a: T.Buffer((N,), "float32"), b: T.Buffer((N,), "float32")):
    """b = 2 * a[::-1] + 1. Each task reads what others wrote before the barrier."""
    T.func_attr({"global_symbol": "mirror", "tirx.noalias": True})
    doubled = T.alloc_buffer((N,), "float32")
    with T.attr(0, "pragma_parallel_launch_point", 1):
        with T.attr(0, "pragma_parallel_barrier_when_finish", 1):
            for i in T.parallel(N):
                doubled[i] = a[i] * T.float32(2)
        for i in T.parallel(N):
            b[i] = doubled[N - 1 - i] + T.float32(1)


@T.prim_func(s_tir=True)
def scale(
    a: T.Buffer((10, 3), "int32"),
    factor: T.int32,
    b: T.Buffer((10, 3), "float32"),
    shift: T.float32,
):
    """b = a * factor + shift, as two launches."""
    T.func_attr({"global_symbol": "scale", "tirx.noalias": True})
    for i in T.parallel(10):
        for j in range(3):
            b[i, j] = T.Cast("float32", a[i, j] * factor)
    for i in T.parallel(10):
        for j in range(3):
            b[i, j] = b[i, j] + shift


if __name__ == "__main__":
    module = tvm.IRModule({"mirror": mirror, "scale": scale})
    tvm.compile(module, target="llvm").export_library(sys.argv[1])
