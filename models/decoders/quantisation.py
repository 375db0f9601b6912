"""Weight quantisation formats: by name, or from a `quantization_config` and ModelOpt's sidecar."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cyclebed.inputs.spelling import fold
from cyclebed.models.decoders.decoder import Quantisation
from cyclebed.sim.errors import InputError, suggest

_SCALE_BITS = 16
_USUAL_GROUP = 128
_BITS = {
    "int8": 8,
    "fp8": 8,
    "int4": 4 + _SCALE_BITS / _USUAL_GROUP,
    "mxfp4": 4 + 8 / 32,  # an 8-bit exponent for each 32 weights
}
NAMES = tuple(_BITS)

SIDECAR = "hf_quant_config.json"
"""The file beside config.json in which NVIDIA ModelOpt describes a checkpoint."""

_METHODS = ("awq", "gptq", "bitsandbytes", "fp8", "mxfp4", "compressed-tensors", "modelopt")
_MODELOPT = {
    **dict.fromkeys(("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO"), "fp8"),
    **dict.fromkeys(("INT8", "W8A16", "W8A8_SQ_PER_CHANNEL"), "int8"),
    **dict.fromkeys(("W4A16_AWQ", "W4A8_AWQ"), "int4"),
    **dict.fromkeys(("NVFP4", "NVFP4_AWQ", "W4A16_NVFP4", "W4A8_NVFP4_FP8"), "nvfp4"),
    **dict.fromkeys(("MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8"), "mxfp4"),
}
_NVFP4_SCALE_BITS = 8
_NVFP4_GROUP = 16

_EXCLUSION_KEYS = ("modules_to_not_convert", "ignore", "exclude_modules")
_ENCODER = re.compile("vision|visual|audio")
_FEED_FORWARD = re.compile(r"(mlp|feed_forward|experts?)(\.?\*|\.\w+_proj\*?)?$")
_WHOLE_LAYER = re.compile(r"layers\.(\d{1,4})\.?\*?$")


class Checkpoint(NamedTuple):
    """What a model's files say of its number formats."""

    weights: Quantisation | None = None
    kv_dtype: str | None = None
    warnings: tuple[str, ...] = ()


class _Stated(NamedTuple):
    """What one of the files says."""

    weights: Quantisation | None
    cache: str | None
    excluded: list[str]


def named(name: str) -> Quantisation:
    return Quantisation(name, _BITS[name])


def read(table: object, sidecar: object, layers: int, where: str) -> Checkpoint:
    """The formats in a `quantization_config` and in the sidecar, of which either may be None."""
    sources = []
    if sidecar is not None:
        beside = {"quant_method": "modelopt"} | _flat(sidecar, f"{where}: {SIDECAR}")
        sources.append(_stated(beside, f"{where}: {SIDECAR}"))
    if table:
        own = _flat(table, f"{where}: quantization_config")
        if sidecar is not None and _method(own) == "modelopt":
            # The config may do no more than name the method.
            own = {key: beside[key] for key in ("quant_algo", "group_size") if key in beside} | own
        sources.insert(0, _stated(own, f"{where}: quantization_config"))
    if not sources:
        return Checkpoint()

    first, last = sources[0], sources[-1]
    _check_agreement(first, last, where)
    weights, cache = first.weights, first.cache or last.cache
    warnings = []
    if weights:
        excluded = [name for name in first.excluded + last.excluded if not _ENCODER.search(name)]
        weights = weights._replace(attention=not _spares_attention(excluded, layers))
        if missed := next(_unmodelled_exclusions(excluded, layers), None):
            warnings.append(
                f"The checkpoint leaves modules such as {missed:.80} unquantised. They are counted "
                "as quantised, so memory and time are understated."
            )
    if cache not in (None, "fp8"):
        warnings.append(f"The checkpoint's KV cache in {cache:.60} is counted as unquantised.")
    return Checkpoint(weights, "fp8" if cache == "fp8" else None, tuple(warnings))


def _flat(table: object, where: str) -> dict[str, Any]:
    """ModelOpt may nest its keys under "quantization"."""
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table with a quant_method, not {table!r:.60}.")
    inner = table.get("quantization")
    return {**table, **inner} if isinstance(inner, Mapping) else dict(table)


def _method(table: Mapping[str, Any]) -> str:
    if method := table.get("quant_method"):
        return str(method).strip().lower()
    producer = table.get("producer")
    name = producer.get("name") if isinstance(producer, Mapping) else None
    if "quant_algo" in table or fold(name) == "modelopt":
        return "modelopt"
    return "bitsandbytes" if table.get("load_in_4bit") or table.get("load_in_8bit") else ""


def _stated(table: Mapping[str, Any], where: str) -> _Stated:
    stored: Quantisation | None
    match method := _method(table):
        case "awq" | "gptq":
            bits = table.get("bits", table.get("w_bit", 4))
            stored = _grouped("int", bits, table.get("group_size", _USUAL_GROUP), where)
        case "bitsandbytes":
            stored = named("int4" if table.get("load_in_4bit") else "int8")
        case "fp8" | "fbgemm_fp8":
            stored = named("fp8")
        case "mxfp4":
            stored = named("mxfp4")
        case "compressed-tensors":
            stored = _compressed(table.get("config_groups"), where)
        case "modelopt":
            stored = _modelopt(table, where)
        case _:
            raise InputError(
                f"{where} has the quant_method {method!r}, which is not modelled."
                f"{suggest(method, _METHODS)} Or remove it, and give a weight dtype."
            )
    excluded = []
    for key in _EXCLUSION_KEYS:
        if not isinstance(names := table.get(key) or [], list):
            raise InputError(f"{where}: {key} must be a list of modules, not {names!r:.60}.")
        excluded += [str(name) for name in names]
    return _Stated(stored and stored._replace(method=method), _cache(table), excluded)


def _modelopt(table: Mapping[str, Any], where: str) -> Quantisation | None:
    written = table.get("quant_algo")
    if written is None:
        # Where only the cache is quantised, the sidecar has a null and config.json has no key.
        if "quant_algo" in table or "kv_cache_scheme" in table:
            return None
        raise InputError(f'{where} must have a quant_algo, such as "FP8".')
    algorithm = fold(written).upper()
    if algorithm not in _MODELOPT:
        raise InputError(
            f"{where} has the quant_algo {written!r:.60}, which is not modelled."
            f"{suggest(algorithm, _MODELOPT)} Or remove it, and give a weight dtype."
        )
    match name := _MODELOPT[algorithm]:
        case "int4":
            return _grouped("int", 4, table.get("group_size") or _USUAL_GROUP, where)
        case "nvfp4":
            group = table.get("group_size") or _NVFP4_GROUP
            return _grouped("nvfp", 4, group, where, _NVFP4_SCALE_BITS)
        case _:
            return named(name)


def _cache(table: Mapping[str, Any]) -> str | None:
    """In config.json, ModelOpt writes its sidecar's "FP8" as a scheme of compressed-tensors."""
    stated = table.get("kv_cache_quant_algo") or table.get("kv_cache_scheme")
    if isinstance(stated, Mapping):
        kind = "fp" if stated.get("type") == "float" else "int"
        return f"{kind}{stated.get('num_bits')}".removesuffix(".0")
    return fold(stated) if stated else None


def _check_agreement(config: _Stated, sidecar: _Stated, where: str) -> None:
    ours, theirs = (
        f"weights in {weights.name} of {weights.bits:g} bits" if weights else "unquantised weights"
        for weights in (config.weights, sidecar.weights)
    )
    if ours == theirs and config.cache and sidecar.cache:
        ours, theirs = (f"a KV cache in {each.cache:.60}" for each in (config, sidecar))
    if ours != theirs:
        raise InputError(
            f"{where}: quantization_config gives {ours}, but {SIDECAR} beside it gives {theirs}. "
            "Remove the one that does not describe the checkpoint."
        )


def _spares_attention(excluded: list[str], layers: int) -> bool:
    """By a pattern over all layers, or by the names of most. Those of a few change little."""
    numbers = [re.search(r"\d+", name) for name in excluded if "self_attn" in name]
    return None in numbers or len({number[0] for number in numbers if number}) > layers / 2


def _unmodelled_exclusions(excluded: list[str], layers: int) -> Iterator[str]:
    for name in excluded:
        layer = _WHOLE_LAYER.search(name)
        if _FEED_FORWARD.search(name) or (layer and int(layer[1]) < layers):
            yield name


def _compressed(groups: Any, where: str) -> Quantisation:
    try:
        schemes = {
            (
                each["weights"]["type"],
                each["weights"]["num_bits"],
                each["weights"].get("group_size"),
            )
            for each in groups.values()
        }
        ((kind, bits, group),) = schemes
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{where}: config_groups must give all weights one type and num_bits."
        ) from None
    return _grouped("fp" if kind == "float" else "int", bits, group, where)


def _grouped(
    kind: str, bits: object, group: object, where: str, scale_bits: int = _SCALE_BITS
) -> Quantisation:
    if not isinstance(bits, int) or not 2 <= bits <= 8:
        raise InputError(f"{where}: the bits of a weight must be from 2 to 8, not {bits!r}.")
    if group is not None and not (isinstance(group, int | float) and group % 1 == 0):
        raise InputError(f"{where}: group_size must be a whole number, not {group!r:.60}.")
    shared_bits = scale_bits / group if group and group > 0 else 0  # -1 is a scale for each row
    return Quantisation(f"{kind}{bits}", bits + shared_bits)
