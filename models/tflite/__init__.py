"""The reader of TensorFlow Lite (LiteRT) files.

`decoding` turns the bytes into the records of `stored`, and `inputs` settles the sizes. `walk` then
visits each operator: `rules` lower it, channels last as in the file, and `folding` works out the
arithmetic on shapes. `layout` puts the channels first where a graph must have them so.
"""

from cyclebed.models.tflite.reader import is_tflite, parse_tflite, read_tflite

__all__ = ["is_tflite", "parse_tflite", "read_tflite"]
