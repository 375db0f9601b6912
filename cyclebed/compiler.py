"""`cyclebed.compile`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from cyclebed import kernels
from cyclebed.devices import artifact, catalog
from cyclebed.devices.neuron import artifact as neff
from cyclebed.devices.neuron.kernel.source import is_kernel
from cyclebed.devices.neuron.options import dtype_name
from cyclebed.models import pytorch
from cyclebed.models.shapes import Sizes
from cyclebed.reports import folder
from cyclebed.sim.errors import InputError
from cyclebed.workloads.backends import backend_of
from cyclebed.workloads.backends.backend import CompileOptions


def compile(
    model: str | Path | Callable[..., object],
    *,
    on: str | Path,
    batch: int = 1,
    seq_len: int | None = None,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    dtype: str | None = None,
    tp: int = 1,
    lnc: int | None = None,
    op_costs: Mapping[str, str | float] | None = None,
    check: Callable[..., object] | str | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    rename: Mapping[str, str] | None = None,
) -> bytes:
    """The bytes that `nrt_load` takes, or for a camera those of a file for `larodLoadModel`.

    `model` is a built-in name, an ONNX or .tflite file, a config.json, a Hugging Face Hub name or a
    SCALE-Sim topology. `shapes` gives inputs their shapes, or symbolic dimensions their sizes.
    `dtype` is bf16 on Neuron and int8 on a camera, unless given. `op_costs` gives times to
    operators that cannot be costed, by type or name. A decoder gives the prefill of one of its `tp`
    ranks, for `nrt_load_collectives`. `rename` gives inputs and outputs the names that host code
    looks for, as in {"input": "input0"}.

    `model` may also be a kernel: a function that uses `cyclebed.tile`, or "lab.py:fn". `shapes`
    then gives its parameters. Its outputs must equal those of `check`, a NumPy function of its
    inputs, on `inputs` or else on random ones.

    The bytes hold the graph or the kernel's instructions, and these options, and can be stored.
    Tiling happens at load, for the machine as it then is, so what-ifs need no new artifact.
    """
    spec, sizes = catalog.load(on), Sizes(batch, seq_len, shapes or {})
    options = CompileOptions(sizes, dtype and dtype_name(dtype), tp, lnc, None, op_costs or {})
    if callable(model) or is_kernel(model):
        built = kernels.build(model, spec, options, check, inputs)
        data = neff.encode(built.graph, built.options)
    else:
        kernels.refuse_check(check, inputs)
        data = backend_of(spec).artifact(model, options)
    return artifact.renamed(data, spec.family, rename) if rename else data


def export(module: object, inputs: object, out: str | Path) -> Path:
    """Write a `torch.nn.Module` as an ONNX file without weights, for a scenario to name.

    `inputs` are examples: a tensor, a tuple of them, or a dict by argument. The module and they may
    be on the meta device. A file that is there already is not replaced.
    """
    if (path := Path(out).expanduser()).exists():
        raise InputError(f"{path} exists, and will not be replaced.")
    folder.put(path, pytorch.of_module(module, inputs))
    return path
