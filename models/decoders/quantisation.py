"""Weight quantisation formats: by name, or from a config's `quantization_config`."""

from collections.abc import Mapping
from typing import Any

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


def named(name: str) -> Quantisation:
    return Quantisation(name, _BITS[name])


def from_config(table: object, where: str) -> Quantisation:
    where = f"{where}: quantization_config"
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table with a quant_method, not {table!r:.60}.")
    loads_in = table.get("load_in_4bit") or table.get("load_in_8bit")
    match method := str(table.get("quant_method") or ("bitsandbytes" if loads_in else "")).lower():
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
        case _:
            known = ("awq", "gptq", "bitsandbytes", "fp8", "mxfp4", "compressed-tensors")
            raise InputError(
                f"{where} has the quant_method {method!r}, which is not modelled."
                f"{suggest(method, known)} Or remove it, and give a weight dtype."
            )
    skipped = table.get("modules_to_not_convert") or table.get("ignore") or ()
    # A pattern over all layers leaves attention alone. The names of a few layers change little.
    spared = isinstance(skipped, list) and any(
        "self_attn" in str(name) and not any(map(str.isdigit, str(name))) for name in skipped
    )
    return stored._replace(attention=not spared)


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


def _grouped(kind: str, bits: object, group: object, where: str) -> Quantisation:
    if not isinstance(bits, int) or not 2 <= bits <= 8:
        raise InputError(f"{where}: the bits of a weight must be from 2 to 8, not {bits!r}.")
    scale_bits = _SCALE_BITS / group if isinstance(group, int) and group > 0 else 0
    return Quantisation(f"{kind}{bits}", bits + scale_bits)
