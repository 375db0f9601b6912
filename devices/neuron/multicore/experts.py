"""How much of a mixture of experts a rank runs in one layer, if routing is uniformly random."""

from math import ceil, log, sqrt
from typing import NamedTuple

from cyclebed.devices.neuron.multicore.compilation import Compilation
from cyclebed.models.decoders.decoder import Experts


class ExpertWork(NamedTuple):
    runs: float
    """How often an expert's weights are loaded."""
    rows: int
    """The tokens of each run."""
    share_tokens: bool = False
    """Whether all runs have the same ones."""


def expert_work(
    experts: Experts, tokens: int, compilation: Compilation, *, is_prompt: bool
) -> ExpertWork:
    """That of the busiest rank, for which the others wait."""
    ep, choices = compilation.ep, tokens * experts.active
    own = ceil(experts.count / ep)
    match compilation.expert_prefill if is_prompt else compilation.expert_decode:
        case "routed":
            touched = experts.touched(tokens)
            return ExpertWork(min(_busiest(touched, ep), own), round(choices / touched))
        case "blocks":  # enough for any routing: each expert but one may leave a block half empty
            block = min(compilation.expert_block, tokens)
            return ExpertWork(ceil(_busiest(choices, ep) / block) + own - 1, block)
        case "selective" if choices < experts.count:
            return ExpertWork(_busiest(choices, ep), 1)
    return ExpertWork(own, tokens, share_tokens=not is_prompt)


def _busiest(total: float, groups: int) -> float:
    """About the most that one group gets: the mean, and sqrt(2 ln n) deviations."""
    mean = total / groups
    return min(total, mean + sqrt(2 * log(groups) * mean * (1 - 1 / groups)))
