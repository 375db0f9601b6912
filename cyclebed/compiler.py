"""`cyclebed.compile`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cyclebed.devices import catalog
from cyclebed.devices.neuron import artifact, compiler
from cyclebed.models.shapes import Sizes
from cyclebed.sim.recorder import logger


def compile(
    model: str | Path,
    *,
    on: str | Path,
    batch: int = 1,
    seq_len: int | None = None,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    dtype: str = "bf16",
    tp: int = 1,
    lnc: int | None = None,
    op_costs: Mapping[str, str | float] | None = None,
) -> bytes:
    """The bytes that `nrt_load` takes. They hold the graph and these options, and can be stored.

    `model` is a built-in name, an ONNX file, a config.json, a Hugging Face Hub name or a SCALE-Sim
    topology. `shapes` gives inputs their shapes, or symbolic dimensions their sizes. `op_costs`
    gives times to operators that cannot be costed, by type or name.

    Tiling happens at load, for the machine as it then is, so what-ifs need no new artifact.
    """
    sizes = Sizes(batch, seq_len, shapes or {})
    graph, options = compiler.prepare(
        model, catalog.load(on), sizes, dtype=dtype, tp=tp, lnc=lnc, op_costs=op_costs or {}
    )
    for warning in compiler.warnings(graph, options):
        logger.warning(warning)
    return artifact.encode(graph, options)
