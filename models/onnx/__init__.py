"""The reader of ONNX files.

`loading` parses the file and `inputs` settles the sizes. `walk` then visits each node: `inference`
gives its shapes and `rules` lower it to operators, and `fusion` puts together what the exporter
took apart. `control` unrolls branches and loops. `weightless` and `time_axes` find what inputs are
for. The builder, and the widening of a fixed batch, are in `models.importing`.
"""

from cyclebed.models.onnx.reader import read_onnx

__all__ = ["read_onnx"]
