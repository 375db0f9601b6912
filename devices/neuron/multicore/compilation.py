"""How a server compiles a decoder. The defaults are those of a lone call."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """The catalog's servers/ideal.toml says what the first ones mean."""

    kv_heads: str = "copied"
    sequence_parallel: bool = False
    flash_from: int = 0
    expert_prefill: str = "routed"
    expert_block: int = 1
    expert_decode: str = "routed"
    multiplies_fp8: bool = False
    ep: int = 1
    """Expert parallelism: the groups of ranks among which the experts are divided."""
    kv_dtype: str | None = None
    """None is the type of the activations."""
