"""The figures that describe an FPGA machine. The catalog's comments say what each means."""

from cyclebed.devices import readers
from cyclebed.devices.cpu import host
from cyclebed.devices.fpga import video
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError

MAX_DEVICES = 16  # as many as XRM manages

VIDEO_FIGURES: dict[str, readers.Reader] = {
    "video.pixel_rate": readers.factor,
    "video.scaler_speedup": readers.factor,
    "video.speed": readers.factor,
    "video.scaler_outputs": readers.count,
    "video.outputs_per_input": readers.count,
    "video.smallest": video.resolution,
    "video.largest": video.resolution,
    "video.bytes_per_pixel": readers.factor,
    "video.decoder_frames": readers.count,
    "video.encoder_frames": readers.count,
    "video.lookahead_frames": readers.count,
    "video.ratings": video.ratings,
    "video.devices_per_card": readers.count,
    "video.frame_memory": readers.size,
    "video.width_multiple": readers.count,
    "video.lookahead_divisor": readers.count,
}
"""Only a card with video CUs has these."""

FIGURES: dict[str, readers.Reader] = {
    **host.FIGURES,
    **VIDEO_FIGURES,
    "devices": readers.count,
    "price": readers.price,
    "device.reconfiguration": readers.time,
    "device.any_banks": readers.flag,
    "cu.clock": readers.frequency,
    "cu.port_width": readers.size,
    "cu.burst": readers.count,
    "cu.outstanding": readers.count,
    "cu.access_gap": readers.cycles,
    "cu.fifo_depth": readers.count,
    "cu.launch": readers.time,
    "cu.issue": readers.time,
    "ddr.banks": readers.count_or_none,
    "ddr.capacity": readers.size,
    "ddr.bandwidth": readers.bandwidth,
    "hbm.banks": readers.count_or_none,
    "hbm.capacity": readers.size,
    "hbm.bandwidth": readers.bandwidth,
    **{
        f"{kind}.{name}": read
        for kind in ("ddr", "hbm")
        for name, read in {
            "read_latency": readers.time,
            "write_latency": readers.time,
            "write_gap": readers.cycles,
            "random_access": readers.time,
        }.items()
    },
    "hbm.efficiency": readers.share,
    "hbm.switch_channels": readers.count,
    "hbm.lateral_links": readers.count,
    "hbm.hop": readers.time,
    "sram.bandwidth": readers.bandwidth,
    "pcie.bandwidth": readers.bandwidth,
    "pcie.return_factor": readers.factor,
    "pcie.latency": readers.time,
    "runtime.call": readers.positive_time,
    "xrm.request": readers.time,
}


def check(spec: Spec) -> None:
    if spec["devices"] > MAX_DEVICES:
        raise InputError(f"{spec.name}: devices can be at most {MAX_DEVICES}, as in XRM.")
    missing = [key for key in VIDEO_FIGURES if key not in spec.figures]
    needed = [key for key in missing if key not in video.NOT_IN_OLDER_FILES]
    if needed and len(missing) < len(VIDEO_FIGURES):
        raise InputError(f"{spec.name}: a card with video figures also needs {', '.join(needed)}.")
    if spec["device.any_banks"] and not (spec["ddr.banks"] and spec["hbm.banks"]):
        raise InputError(f"{spec.name}: device.any_banks needs ddr.banks and hbm.banks above 0.")


def in_words(spec: Spec) -> str:
    return f"{spec.whole('devices')} FPGA{'s' * (spec['devices'] > 1)}"
