"""A program counts the CPUs of the simulated host, since it may start a thread for each."""

import errno
from pathlib import Path

from cyclebed.devices.machine import Machine
from cyclebed.runtimes.native.processes import Thread


def stand_ins(machine: Machine, folder: Path) -> dict[str, str]:
    """For the files that sysconf reads."""
    (file := folder / "cpus").write_text(f"0-{machine.spec.whole('cpu.cores') - 1}\n")
    names = "online", "possible", "present"
    return {f"/sys/devices/system/cpu/{name}": str(file) for name in names}


def sched_getaffinity(thread: Thread, pid: int, room_bytes: int, mask: int, *_: int) -> int:
    count: int = thread.process.host.machine.spec.whole("cpu.cores")
    if (size_bytes := (count + 63) // 64 * 8) > room_bytes:
        return -errno.EINVAL
    thread.memory.write(mask, (2**count - 1).to_bytes(size_bytes, "little"))
    return size_bytes


def sched_setaffinity(thread: Thread, *_: int) -> int:
    """It has no effect. The real call would fail for a CPU that only the simulated host has."""
    return 0
