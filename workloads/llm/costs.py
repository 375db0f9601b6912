"""What a server's steps take: the models' graphs, and the server's own work around them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.sim.units import SECOND
from cyclebed.workloads.backends.compiled import remembered
from cyclebed.workloads.llm.deployment import Deployment


class Decode(NamedTuple):
    cost: StepCost
    hidden_ps: int
    """The part of the host's time that passes while the ranks run the step before."""


class Costs:
    """Sizes here are padded ones."""

    def __init__(self, deployment: Deployment) -> None:
        table, server = deployment.table, deployment.server
        self._deployment, self._server, self._spec = deployment, server, deployment.target.spec
        self._target = _Model(deployment.target)
        self._draft = deployment.draft and _Model(deployment.draft)
        self._drafted = table.speculation.tokens if table.speculation else 0
        self._logits_ps, self.sampling_ps = deployment.logits_ps, deployment.sampling_ps
        self._overlaps = server["overlap"] and not (self._drafted or server["sampling"] == "cpu")
        self.prefill, self.decode = cache(self._prefill), cache(self._decode)

    def _prefill(self, batch: int, new: int, cached: int, is_first: bool) -> StepCost:
        """Of a whole prompt, or of a chunk. Only the first bears the host's time for the prompt."""
        cost = self._target.prefill(batch, new, cached)
        if self._draft:
            cost = cost.followed_by(self._draft.prefill(batch, new, cached))
        host_ps = self._host_ps(cost)
        if is_first and (reader := self._deployment.image_reader):
            cost = cost.followed_by(reader.cost, batch * (self._deployment.table.images or 0))
        if is_first:
            host_ps += batch * (self._server["host_prompt"] + self._logits_ps + self.sampling_ps)
        return replace(cost, host_ps=round(host_ps))

    def _decode(self, batch: int, context: int) -> Decode:
        server, layers = self._server, self._target.decoder.layers
        cost = self._target.decode(batch, context, 1 + self._drafted)
        if self._draft:
            cost = cost.followed_by(self._draft.decode(batch, context), self._drafted)
            layers += self._drafted * self._draft.decoder.layers
        device_ps: float = cost.device_ps
        if server["writes_by_sequence"]:
            device_ps += batch * layers * self._spec["decoder.cache_write"]
        copied_bytes = 0
        if self._deployment.has_prefix_cache:
            copied_bytes = server["gather_passes"] * batch * self._deployment.kv_bytes(context)
            device_ps += copied_bytes * SECOND / self._deployment.target.bytes_per_s
        host_ps = self._host_ps(cost) + batch * self._logits_ps
        hidden_ps = min(host_ps - server["dispatch"], device_ps) if self._overlaps else 0
        cost = replace(
            cost,
            hbm_bytes=cost.hbm_bytes + copied_bytes,
            host_ps=round(host_ps),
            device_ps=round(device_ps),
        )
        return Decode(cost, round(hidden_ps))

    def _host_ps(self, cost: StepCost) -> float:
        own_ps = self._server["host_step"]
        step_ps = cost.host_ps if own_ps is None else own_ps + self._spec["runtime.launch"]
        return float(step_ps + self._server["dispatch"])


class _Model:
    """A sharded decoder whose steps are costed once for all the runs of a process.

    A result lists the figures that it used, so each step is kept with those that it read.
    """

    def __init__(self, sharded: ShardedDecoder) -> None:
        self.decoder, self._sharded = sharded.decoder, sharded
        self._steps: dict[object, tuple[StepCost, set[str]]] = remembered(
            sharded.decoder, sharded.options, sharded.spec, lambda _: {}
        )
        self.prefill = partial(self._step, ShardedDecoder.prefill)
        self.decode = partial(self._step, ShardedDecoder.decode)

    def _step(self, cost_of: Callable[..., StepCost], *sizes: int) -> StepCost:
        if (key := (cost_of, sizes)) not in self._steps:
            twin = self._sharded.on(self._sharded.spec.copy())
            self._steps[key] = cost_of(twin, *sizes), twin.spec.used
        cost, used = self._steps[key]
        self._sharded.spec.use(*used)
        return cost
