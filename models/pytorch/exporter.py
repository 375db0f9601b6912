"""Building a model on PyTorch's meta device, and exporting it without its weights."""

import ast
import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from inspect import signature
from typing import Any

import torch
from onnx import ModelProto, TensorProto
from onnxscript import ir

from cyclebed.models.onnx.node import SMALL_ELEMENTS
from cyclebed.models.pytorch import ONE_PASS
from cyclebed.models.pytorch.inputs import example_shapes
from cyclebed.sim.errors import InputError

# timm would bring torchvision, and transformers has the same networks.
_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]), "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]), "resnet101": ("bottleneck", [3, 4, 23, 3]),
}  # fmt: skip


def of_config(
    values: Mapping[str, Any],
    seq_len: int | None,
    shapes: Mapping[str, Any],
    preprocessing: Mapping[str, Any],
) -> bytes:
    """A line of JSON with the warnings and the inputs' names, and then the ONNX file."""
    notes: list[str] = []
    with _quietly("transformers cannot build it"):
        model = build(values, notes)
    inputs = example_inputs(model, seq_len, shapes, preprocessing, notes)
    return f"{json.dumps([notes, list(inputs)])}\n".encode() + of_module(model, inputs)


def build(values: Mapping[str, Any], notes: list[str]) -> Any:
    """Only classes of transformers' own, so never the code that a config points to."""
    import transformers

    kind = values["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        own = " Its own code is never run." if values.get("auto_map") else ""
        raise InputError(f"transformers has no model_type {kind!r}.{own} Export the model to ONNX.")
    if values.get("auto_map"):
        notes.append("The model has code of its own, which may differ from the standard class.")
    keys = {
        key: x
        for key, x in values.items()
        if key not in ("model_type", "auto_map", "quantization_config")
    }
    if (
        keys.get("backbone") in _RESNETS
        and not keys.get("dilation")
        and not keys.get("backbone_config")
    ):
        layer_type, depths = _RESNETS[keys.pop("backbone")]
        widths = [(256 if layer_type == "bottleneck" else 64) << level for level in range(4)]
        keys |= {
            "use_timm_backbone": False,
            "use_pretrained_backbone": False,
            "backbone_kwargs": None,
        }
        keys["backbone_config"] = transformers.ResNetConfig(
            layer_type=layer_type, depths=depths, hidden_sizes=widths, out_indices=[1, 2, 3, 4]
        )
    keys |= {"use_cache": False, "dtype": None, "torch_dtype": None}
    config = transformers.AutoConfig.for_model(kind, **keys)
    name = str((values.get("architectures") or [""])[0])
    named = getattr(transformers, name, None) if name else None
    is_model = isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)
    if name and not is_model:
        notes.append(f"transformers has no {name}, so this is the model without a task head.")
    with torch.device("meta"):
        model = named(config) if named and is_model else transformers.AutoModel.from_config(config)
    # Encoders such as BERT have a causal class too, which they are not unless they name it.
    is_causal = (
        type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )
    if is_causal or model.can_generate():
        notes.append(ONE_PASS)
    return model.eval()


def example_inputs(
    model: Any,
    seq_len: int | None,
    shapes: Mapping[str, Any],
    preprocessing: Mapping[str, Any],
    notes: list[str],
) -> dict[str, Any]:
    takes, config = list(signature(model.forward).parameters), model.config.to_dict()
    found = example_shapes(
        model.main_input_name, takes, config, preprocessing, seq_len, shapes, notes
    )
    return {
        name: torch.ones(
            shape, device="meta", dtype=torch.int64 if name.endswith(("ids", "mask")) else None
        )
        for name, shape in found.items()
    }


def of_module(module: Any, inputs: Any) -> bytes:
    named = dict(inputs) if isinstance(inputs, Mapping) else {}
    listed = () if named else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    modes = {each: each.training for each in module.modules()}
    try:
        with _quietly("it cannot be exported"):
            program = torch.onnx.export(
                module.eval(), listed, kwargs=named, dynamo=True, optimize=False, verbose=False
            )
    finally:
        for each, was_training in modes.items():
            each.training = was_training
    return bytes(_without_weights(program.model).SerializeToString())


def _without_weights(model: Any) -> ModelProto:
    """Each weight is declared to be in another file. Small tensors may decide shapes, and stay."""
    absent = []
    for name, value in list(model.graph.initializers.items()):
        stored = value.const_value
        if stored.size > SMALL_ELEMENTS or getattr(getattr(stored, "raw", None), "is_meta", False):
            del model.graph.initializers[name]
            value.const_value = None
            absent.append(
                TensorProto(
                    name=name,
                    dims=list(stored.shape),
                    data_type=int(stored.dtype),
                    data_location=TensorProto.EXTERNAL,
                )
            )
    proto: ModelProto = ir.to_proto(model)
    proto.graph.initializer.extend(absent)
    for node in proto.graph.node:
        notes = {entry.key: entry.value for entry in node.metadata_props}
        if len(scopes := ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))) > 2:
            node.name = f"{scopes[-2]}.{node.op_type}"
        del node.metadata_props[:]  # which hold whole stack traces
    return proto


@contextmanager
def _quietly(failure: str) -> Iterator[None]:
    """PyTorch prints pages where it fails. The first line of the innermost error says why."""
    level, hidden = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(hidden),
            redirect_stderr(hidden),
        ):
            yield
    except InputError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise InputError(f"{failure}: {type(cause).__name__}: {reason:.300}") from None
    finally:
        logging.disable(level)
