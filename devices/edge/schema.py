"""The figures that describe a camera or an edge board. _edge.toml says what each means."""

from cyclebed.devices import readers
from cyclebed.devices.cpu import host
from cyclebed.devices.edge.backends import BACKENDS
from cyclebed.devices.spec import Spec
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError, suggest

FIGURES: dict[str, readers.Reader] = host.FIGURES | {
    "price": readers.price,
    "runtime.call": readers.positive_time,
    "accelerators": readers.count,
    "npu.name": readers.choice("dlpu", "tpu"),
    "npu.rows": readers.count,
    "npu.columns": readers.count,
    "npu.clock": readers.frequency,
    "npu.lanes": readers.factor,
    "npu.shuffle": readers.cycles,
    "npu.layer": readers.cycles,
    "npu.launch": readers.time,
    "npu.memory": readers.size,
    "npu.band_memory": readers.size_or_none,
    "npu.band_start": readers.time,
    "npu.weight_cache": readers.size_or_none,
    "npu.bandwidth": readers.bandwidth,
    "npu.unsupported": readers.names,
    "npu.one_segment": readers.flag,
    "npu.pixel_rate": readers.factor,
    "gpu.mac_rate": readers.factor,
    "gpu.pixel_rate": readers.factor,
    "gpu.blocks_npu": readers.flag,
    "ace.pixel_rate": readers.factor,
    "libyuv.pixel": readers.cycles,
    "tflite.macs_per_cycle": readers.factor,
    "tflite.float_macs_per_cycle": readers.factor,
    "tflite.element": readers.cycles,
    "tflite.detection": readers.cycles,
    "larod.devices": readers.names,
    "larod.policy": readers.choice("fifo", "round-robin"),
    "larod.connect": readers.time,
    "larod.round_trip": readers.time,
    "larod.syscall": readers.time,
    "larod.map": readers.time,
    "larod.map_bandwidth": readers.bandwidth,
    "larod.sync_bandwidth": readers.bandwidth,
    "larod.load": readers.time,
    "larod.compile": readers.time,
    "larod.cache_files": readers.count,
    "larod.cache_size": readers.size,
}


def check(spec: Spec) -> None:
    limits.CORES.check(spec["accelerators"], f"{spec.name}: accelerators")
    if spec["accelerators"] > 1 and spec.value("gpu.blocks_npu"):
        raise InputError(f"{spec.name}: accelerators must be 1 where gpu.blocks_npu is true.")
    for name in spec.value("larod.devices"):
        if name not in BACKENDS:
            raise InputError(
                f"{spec.name}: larod.devices: there is no device {name!r}.{suggest(name, BACKENDS)}"
            )


def in_words(spec: Spec) -> str:
    count = spec.whole("accelerators")
    return f"{count} {spec.value('npu.name').upper()}{'s' if count > 1 else ''}"
