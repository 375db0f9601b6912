"""The reader of ONNX files.

`loading` parses the file and `inputs` settles the sizes. `walk` then visits each node: `inference`
gives its shapes and `rules` lower it to operators, through a `builder`. `fusion` puts together
what the exporter took apart, and `batching` widens a graph whose batch is fixed.
"""

from cyclebed.models.onnx.reader import read_onnx

__all__ = ["read_onnx"]
