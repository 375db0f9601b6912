"""The workload that serves a model, and the settings of it that `size` may choose."""

from collections.abc import Mapping
from typing import Any, cast

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore import sharding
from cyclebed.devices.neuron.multicore.llm_server import LlmServer
from cyclebed.devices.neuron.schema import check_neuron, logical_size
from cyclebed.devices.spec import Spec
from cyclebed.models import decoders
from cyclebed.models.shapes import DEFAULT_SEQ_LEN
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import RATE, SECOND
from cyclebed.studies.planning import run_length
from cyclebed.workloads import staged
from cyclebed.workloads.arrivals.tables import Open
from cyclebed.workloads.backends import backend_of
from cyclebed.workloads.inference import Inference
from cyclebed.workloads.llm import Llm, lengths
from cyclebed.workloads.serving.queued import QueuedWorkload

GROUP, WORKLOAD = "fleet", "requests"

Length = int | Mapping[str, object] | None

_USUAL_TOKEN_S = 0.03  # only to choose how long a first run is


class Work:
    """A network of one pass."""

    BATCH_KEY, FIRST_BATCH = "batch", 1

    def __init__(self, table: dict[str, Any]) -> None:
        self.table = table

    def completed(self, settings: Scenario) -> tuple[Scenario, list[str]]:
        """With its buckets and its duration, and notes on anything that was assumed."""
        table = cast(QueuedWorkload, settings.workloads[WORKLOAD])
        own, notes = self._keys(table, catalog.load(settings.machines[GROUP].type))
        keys: dict[str, object] = {f"workloads.{WORKLOAD}.{k}": v for k, v in own.items()}
        if isinstance(table.arrivals, Open):
            keys |= run_length.first(RATE.parse(table.arrivals.rate), self._request_s(table))
        return scenarios.load(settings.resolved(), keys, limited=False), notes

    def copies(self, spec: Spec) -> dict[int, int]:
        """For each tp, the copies of the model on one machine."""
        return {1: backend_of(spec).cores}

    def keys_on(self, spec: Spec, tp: int) -> dict[str, object]:
        return {}

    def _keys(self, table: Any, spec: Spec) -> tuple[dict[str, Any], list[str]]:
        assert isinstance(table, Inference)
        if table.seq_len is None and not table.takes_lengths(spec):
            return {}, []
        if buckets := table.fitted_buckets():
            return {"buckets": buckets}, []
        if table.seq_len:
            return {}, []
        note = f"Each request is taken to have {DEFAULT_SEQ_LEN} tokens. Give --seq-len if not."
        return {}, [note]

    def _request_s(self, table: Any) -> float:
        """At most, in a fleet that is worth a run. A loose bound must not make that one long."""
        return min(min(table.objective.bounds_ps.values(), default=0) / SECOND, 1)


class Generation(Work):
    """A language model behind a server."""

    BATCH_KEY, FIRST_BATCH = "max_batch", 16

    def copies(self, spec: Spec) -> dict[int, int]:
        check_neuron(spec)
        degrees = sharding.allowed_tp(spec, logical_size(spec, None))
        return {tp: degrees[-1] // tp for tp in degrees}

    def keys_on(self, spec: Spec, tp: int) -> dict[str, object]:
        """A server that compiles only the longest shape has no buckets to choose."""
        server = LlmServer(spec, self.table.get("server"))
        unused = (key for key in self._buckets if server[key].startswith("longest"))
        return {"tp": tp, **dict.fromkeys(unused)}

    def _keys(self, table: Any, spec: Spec) -> tuple[dict[str, Any], list[str]]:
        assert isinstance(table, Llm)
        keys = lengths.fitted(table, decoders.load(str(table.model)).max_positions)
        self._buckets = [key for key in keys if key.endswith("_buckets")]
        return keys, []

    def _request_s(self, table: Any) -> float:
        return float(lengths.samples(table, ())["output_tokens"].mean() * _USUAL_TOKEN_S)


class Stages(Work):
    """A model of several stages. Only an encoder-decoder can be sharded."""

    def copies(self, spec: Spec) -> dict[int, int]:
        check_neuron(spec)
        degrees = sharding.allowed_tp(spec, logical_size(spec, None))
        is_sharded = staged.family_of(self.table["model"]) == "encdec"
        return {tp: degrees[-1] // tp for tp in (degrees if is_sharded else [1])}

    def keys_on(self, spec: Spec, tp: int) -> dict[str, object]:
        return {"tp": tp} if len(self.copies(spec)) > 1 else {}

    def _keys(self, table: Any, spec: Spec) -> tuple[dict[str, Any], list[str]]:
        return {}, []

    def _request_s(self, table: Any) -> float:
        return float(min(table.objective.bounds_ps.values(), default=0) / SECOND)


def work_for(model: object, keys: dict[str, object]) -> Work:
    """GPT-2 can be either kind, and generates if it is given tokens to put out."""
    if staged.family_of(model):
        if "input_tokens" in keys:
            keys["seq_len"] = keys.pop("input_tokens")
        return Stages({"kind": "inference", "model": model, **keys})
    of_a_server = [
        key for key in keys if key in ("input_tokens", "output_tokens", "server", "images")
    ]
    if decoders.is_decoder(model, tp=2 if of_a_server else 1):
        if "seq_len" in keys:
            raise InputError(
                f"{model} generates text. Give --input-tokens and --output-tokens, not --seq-len."
            )
        if isinstance(shapes := keys.get("shapes"), dict) and shapes.keys() == {"image"}:
            keys = {**keys, "image_size": "x".join(map(str, shapes["image"]))}
            del keys["shapes"]
        return Generation({"kind": "llm", "model": model, **keys})
    if of_a_server:
        raise InputError(
            f"--{of_a_server[0].replace('_', '-')} is for a model that generates text, which "
            f"{model} does not. For the length of its input, give --seq-len."
        )
    return Work({"kind": "inference", "model": model, **keys})
