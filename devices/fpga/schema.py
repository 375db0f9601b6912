"""The figures that describe an FPGA machine. The catalog's comments say what each means."""

from cyclebed.devices.cpu import host
from cyclebed.devices.fpga import video
from cyclebed.devices.readers import (
    Reader,
    bandwidth,
    count,
    count_or_none,
    factor,
    flag,
    frequency,
    positive_time,
    price,
    size,
    time,
)
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError

MAX_DEVICES = 16  # as many as XRM manages

VIDEO_FIGURES: dict[str, Reader] = {
    "video.pixel_rate": factor,
    "video.scaler_speedup": factor,
    "video.speed": factor,
    "video.scaler_outputs": count,
    "video.outputs_per_input": count,
    "video.smallest": video.resolution,
    "video.largest": video.resolution,
    "video.bytes_per_pixel": factor,
    "video.decoder_frames": count,
    "video.encoder_frames": count,
    "video.lookahead_frames": count,
    "video.ratings": video.ratings,
    "video.devices_per_card": count,
}
"""Only a card with video CUs has these."""

FIGURES: dict[str, Reader] = (
    host.FIGURES
    | VIDEO_FIGURES
    | {
        "devices": count,
        "price": price,
        "device.reconfiguration": time,
        "device.any_banks": flag,
        "cu.clock": frequency,
        "cu.port_width": size,
        "cu.launch": time,
        "cu.issue": time,
        "ddr.banks": count_or_none,
        "ddr.capacity": size,
        "ddr.bandwidth": bandwidth,
        "hbm.banks": count_or_none,
        "hbm.capacity": size,
        "hbm.bandwidth": bandwidth,
        "sram.bandwidth": bandwidth,
        "pcie.bandwidth": bandwidth,
        "pcie.return_factor": factor,
        "pcie.latency": time,
        "runtime.call": positive_time,
        "xrm.request": time,
    }
)


def check(spec: Spec) -> None:
    if spec["devices"] > MAX_DEVICES:
        raise InputError(f"{spec.name}: devices can be at most {MAX_DEVICES}, as in XRM.")
    missing = [key for key in VIDEO_FIGURES if key not in spec.figures]
    if 0 < len(missing) < len(VIDEO_FIGURES):
        raise InputError(f"{spec.name}: a card with video figures also needs {', '.join(missing)}.")
    if spec["device.any_banks"] and not (spec["ddr.banks"] and spec["hbm.banks"]):
        raise InputError(f"{spec.name}: device.any_banks needs ddr.banks and hbm.banks above 0.")


def in_words(spec: Spec) -> str:
    return f"{spec.whole('devices')} FPGA{'s' * (spec['devices'] > 1)}"
