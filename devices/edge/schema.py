"""The figures that describe a camera or an edge board. _edge.toml says what each means."""

from cyclebed.devices.cpu import host
from cyclebed.devices.edge.backends import BACKENDS
from cyclebed.devices.readers import (
    Reader,
    bandwidth,
    choice,
    count,
    cycles,
    factor,
    flag,
    frequency,
    names,
    positive_time,
    price,
    size,
    size_or_none,
    time,
)
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError, suggest

FIGURES: dict[str, Reader] = host.FIGURES | {
    "price": price,
    "runtime.call": positive_time,
    "npu.name": choice("dlpu", "tpu"),
    "npu.rows": count,
    "npu.columns": count,
    "npu.clock": frequency,
    "npu.lanes": factor,
    "npu.shuffle": cycles,
    "npu.layer": cycles,
    "npu.launch": time,
    "npu.memory": size,
    "npu.weight_cache": size_or_none,
    "npu.bandwidth": bandwidth,
    "npu.unsupported": names,
    "npu.one_segment": flag,
    "npu.pixel_rate": factor,
    "gpu.mac_rate": factor,
    "gpu.pixel_rate": factor,
    "gpu.blocks_npu": flag,
    "ace.pixel_rate": factor,
    "libyuv.pixel": cycles,
    "tflite.macs_per_cycle": factor,
    "tflite.float_macs_per_cycle": factor,
    "tflite.element": cycles,
    "tflite.detection": cycles,
    "larod.devices": names,
    "larod.policy": choice("fifo", "round-robin"),
    "larod.connect": time,
    "larod.round_trip": time,
    "larod.syscall": time,
    "larod.map": time,
    "larod.map_bandwidth": bandwidth,
    "larod.sync_bandwidth": bandwidth,
    "larod.load": time,
    "larod.compile": time,
    "larod.cache_files": count,
    "larod.cache_size": size,
}


def check(spec: Spec) -> None:
    for name in spec.value("larod.devices"):
        if name not in BACKENDS:
            raise InputError(
                f"{spec.name}: larod.devices: there is no device {name!r}.{suggest(name, BACKENDS)}"
            )


def in_words(spec: Spec) -> str:
    return f"1 {spec.value('npu.name').upper()}"
