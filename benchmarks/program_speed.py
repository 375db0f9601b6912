"""What it costs to reach the runtimes from C, in CPU time of the simulator and the program."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import cyclebed
from benchmarks.speed import bare_timeouts, seconds_each
from cyclebed.runtimes.native import build, calls

SOURCE = """
#include <nrt/nrt.h>
#include <nrt/nrt_async.h>
#include <nrt/nrt_experimental.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    static char neff[1 << 20];
    nrt_model_t *model;
    nrt_tensor_info_array_t *infos;
    nrt_tensor_set_t *sets[2];
    nrt_tensor_t *tensors[2];
    nrt_init(NRT_FRAMEWORK_TYPE_NO_FW, "", "");
    nrt_load(neff, fread(neff, 1, sizeof neff, fopen("model.neff", "rb")), 0, -1, &model);
    nrt_get_model_tensor_info(model, &infos);
    nrt_tensor_info_t *info = infos->tensor_array;
    for (int side = 0; side < 2; side++) {
        nrt_allocate_tensor_set(&sets[side]);
        nrt_tensor_allocate(NRT_TENSOR_PLACEMENT_DEVICE, 0, info[side].size, NULL, &tensors[side]);
        nrt_add_tensor_to_tensor_set(sets[side], info[side].name, tensors[side]);
    }
    char *image = calloc(info->size, 1);
    image[0] = 1;
    for (int n = atoi(words[1]); n--;) nrt_tensor_get_size(tensors[0]);
    for (int n = atoi(words[2]); n--;) {
        nrt_tensor_write(tensors[0], image, 0, info->size);
        nrt_tensor_read(tensors[0], image, 0, info->size);
    }
    for (int n = atoi(words[3]); n--;) {
        nrta_seq_t seq;
        NRT_STATUS status;
        nrta_execute_schedule(model, sets[0], sets[1], 0, &status, &seq);
        for (bool is_done = false; !is_done;) nrta_is_completed(seq, &is_done);
    }
    return count != 4;
}
"""
CALLS, COPIES, SPINS = 60_000, 1500, 100
IMAGE_BYTES = 3 * 224 * 224 * 4


def cpu_s(folder: str, *repeats: int) -> float:
    program = {"kind": "program", "command": ["./app", *repeats], "folder": folder}
    scenario = {"machines": {"m": {"type": "inf2.xlarge"}}, "workloads": {"app": program}}
    start_s = sum(os.times()[:4])
    summary = cyclebed.run(scenario).summary
    assert summary["programs"][0]["exit_status"] == 0
    assert not summary["failed_calls"]
    return sum(os.times()[:4]) - start_s


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.c").write_text(SOURCE)
        Path(folder, "model.neff").write_bytes(cyclebed.compile("resnet50", on="inf2.xlarge"))
        flags = build.flags("nrt", cflags=True, libs=True)
        subprocess.run(["cc", "app.c", "-o", "app", *flags], cwd=folder, check=True)
        bare_s = min(cpu_s(folder, 0, 0, 1) for _ in range(3))
        call_s = (cpu_s(folder, CALLS, 0, 1) - bare_s) / CALLS
        bytes_per_s = 2 * COPIES * IMAGE_BYTES / (cpu_s(folder, 0, COPIES, 1) - bare_s)
        with mock.patch.object(calls, "answer", wraps=calls.answer) as answer:
            cpu_s(folder, 0, 0, SPINS)
    timeouts, spin_calls = call_s / seconds_each(bare_timeouts), answer.call_count / SPINS
    print(f"{1 / call_s:,.0f} trivial calls a CPU second, each worth {timeouts:.0f} SimPy timeouts")
    print(f"{bytes_per_s / 1e6:,.0f} MB of tensors a CPU second")
    print(f"{spin_calls:.1f} real calls for an execution that is spun on")
    return int(call_s > 1 / 20_000 or bytes_per_s < 500e6 or spin_calls > 50)


if __name__ == "__main__":
    sys.exit(main())
