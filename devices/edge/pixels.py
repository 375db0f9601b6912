"""The pixels of a conversion: bilinear scaling, and BT.601 colours in the limited range."""

import numpy as np
from numpy.typing import NDArray

from cyclebed.devices.edge.images import INTERLEAVED, NV12, Conversion, Crop, Image

Plane = NDArray[np.uint8]

_RED, _BLUE = 0.299, 0.114
_LUMA = np.array([_RED, 1 - _RED - _BLUE, _BLUE])
_TO_YUV = np.array(
    [
        219 / 255 * _LUMA,
        112 / 255 * (np.array([0, 0, 1]) - _LUMA) / (1 - _BLUE),
        112 / 255 * (np.array([1, 0, 0]) - _LUMA) / (1 - _RED),
    ]
)
_YUV_OF_BLACK = np.array([16, 128, 128])


def convert(conversion: Conversion, crop: Crop, data: bytes) -> bytes:
    """The target image, with zeros in its padding."""
    source, target = conversion.source, conversion.target
    planes = [
        _scaled(plane, crop, source, target)
        for plane in _planes(source, np.frombuffer(data, np.uint8))
    ]
    colours = np.stack(planes, axis=-1).astype(np.float64)
    if source.format == NV12 != target.format:
        colours = (colours - _YUV_OF_BLACK) @ np.linalg.inv(_TO_YUV).T
    elif target.format == NV12 != source.format:
        colours = colours @ _TO_YUV.T + _YUV_OF_BLACK
    result = np.zeros(target.size_bytes, np.uint8)
    for plane, values in zip(_planes(target, result), np.moveaxis(colours, -1, 0), strict=True):
        if plane.shape != values.shape:  # one chroma sample serves four pixels
            values = values.reshape(len(plane), 2, -1, 2).mean(axis=(1, 3))
        plane[:] = np.clip(values.round(), 0, 255)
    return result.tobytes()


def _planes(image: Image, data: Plane) -> list[Plane]:
    """Views of the three components."""
    rows, width, height = data.reshape(-1, image.row_bytes), image.width, image.height
    if image.format == NV12:
        return [rows[:height, :width], rows[height:, 0:width:2], rows[height:, 1:width:2]]
    if image.format == INTERLEAVED:
        return [rows[:, colour : 3 * width : 3] for colour in range(3)]
    return [rows[colour * height : (colour + 1) * height, :width] for colour in range(3)]


def _scaled(plane: Plane, crop: Crop, source: Image, target: Image) -> Plane:
    from PIL import Image as Pillow  # slow to import

    if len(plane) != source.height:
        plane = plane.repeat(2, axis=0).repeat(2, axis=1)
    part = plane[crop.y : crop.y + crop.height, crop.x : crop.x + crop.width]
    scaled = Pillow.fromarray(np.ascontiguousarray(part)).resize(
        (target.width, target.height), Pillow.Resampling.BILINEAR
    )
    return np.asarray(scaled)
