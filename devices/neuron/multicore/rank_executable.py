"""What `cyclebed.compile` makes of a decoder: the prefill of one rank."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

from cyclebed.devices import artifact
from cyclebed.devices.neuron import artifact as neff
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.multicore.llm_server import LlmServer
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.spec import Spec
from cyclebed.models.builder import GraphBuilder
from cyclebed.models.decoders.decoder import Decoder, Experts, Latent, Quantisation
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import DEFAULT_SEQ_LEN, Sizes
from cyclebed.sim.errors import InputError


class RankExecutable(Executable):
    """Its own graph only reads the prompts and writes the tokens. `step` is the work between."""

    def __init__(self, graph: Graph, sharded: ShardedDecoder) -> None:
        super().__init__(graph, Options(sharded.formats.dtype, sharded.lnc), sharded.spec)
        self.sharded = sharded
        if [len(x.shape) for x in graph.inputs[:1]] != [2]:
            raise InputError("The compiled decoder is damaged: it takes no batch of prompts.")
        self._batch, self._length = graph.inputs[0].shape

    @property
    def step(self) -> StepCost:
        return self.sharded.prefill(self._batch, self._length)

    @cached_property
    def constant_bytes(self) -> int:
        """With the KV cache, which each loaded copy also keeps."""
        memory = self.sharded.memory(self._batch, self._length)
        return memory["constants"] + memory["kv_cache"]

    @property
    def scratch_bytes(self) -> int:
        return self.sharded.memory(self._batch, self._length)["model_shared_scratchpad"]


def encode(sharded: ShardedDecoder, sizes: Sizes) -> bytes:
    length = DEFAULT_SEQ_LEN if sizes.seq_len is None else sizes.seq_len
    sharded.check(sizes.batch, length)
    net = GraphBuilder(sharded.decoder.name)
    for warning in sharded.decoder.warnings:
        net.warn(warning)
    prompts = net.input("input_ids", (sizes.batch, length), "int32")
    graph = net.build(tokens=net.reduce("max", prompts, 1, name="next"))
    decoder = asdict(sharded.decoder) | {"quantisation": sharded.formats.stored}
    options = asdict(Options(sharded.formats.dtype, sharded.lnc))
    return artifact.encode(graph, "neuron", options | {"tp": sharded.tp, "decoder": decoder})


def load(data: bytes, spec: Spec) -> Executable:
    """Whatever `cyclebed.compile` gave, be it a rank of a decoder or a whole network."""
    graph, options = neff.decode(data)
    if stored := artifact.unpack(data, "neuron", _sharding):
        decoder, tp = stored
        kernels = LlmServer(spec, None).lone_call(decoder)
        sharded = ShardedDecoder(decoder, spec, tp, options.lnc, options.dtype, compilation=kernels)
        return RankExecutable(graph, sharded)
    return Executable(graph, options, spec)


def _sharding(document: dict[str, Any]) -> tuple[Decoder, int] | None:
    options = document["options"]
    if not (fields := options.get("decoder")):
        return None
    fields |= {
        "windows": tuple(fields["windows"]),
        "warnings": tuple(fields["warnings"]),
        "latent": Latent(**fields["latent"]) if fields.get("latent") else None,
        "experts": fields["experts"] and Experts(**fields["experts"]),
        "quantisation": fields["quantisation"] and Quantisation(*fields["quantisation"]),
    }
    return Decoder(**fields), int(options["tp"])
