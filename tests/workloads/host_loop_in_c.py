"""What host_loop.py does, as a program of its own: CPython, calling libnrt through ctypes."""

import os
import time
from ctypes import CDLL, byref, c_size_t, c_void_p

nrt = CDLL("libnrt.so.1")
with open(os.environ["MODEL"], "rb") as file:  # noqa: PTH123
    neff = file.read()


def made(function, *args):
    function(*args, byref(handle := c_void_p()))
    return handle


while True:
    nrt.nrt_init(1, b"", b"")
    model, sets = made(nrt.nrt_load, neff, c_size_t(len(neff)), 0, -1), []
    for name, size in ((b"input", 2 * 3 * 64 * 64 * 4), (b"logits", 2 * 1000 * 4)):
        sets.append(made(nrt.nrt_allocate_tensor_set))
        tensor = made(nrt.nrt_tensor_allocate, 0, 0, c_size_t(size), name)
        nrt.nrt_add_tensor_to_tensor_set(sets[-1], name, tensor)
    while not nrt.nrt_execute(model, *sets):
        time.sleep(0.05)
    nrt.nrt_close()
    time.sleep(0.05)
