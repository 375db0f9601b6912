"""The keys of an `llm` workload."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from cyclebed.devices.neuron.options import dtype_name
from cyclebed.inputs.spelling import fold
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import NUMBER
from cyclebed.workloads.arrivals.tables import After, Replayed
from cyclebed.workloads.distributions import Amount, Duration
from cyclebed.workloads.model_tables import NetworkModel, sizes
from cyclebed.workloads.serving.queued import RoutedWorkload, Routing
from cyclebed.workloads.settings import Count, Numbers, Share, Table, Whole, written_as

LENGTHS = ("input_tokens", "output_tokens")
"""Keys of the table, sizes in a trace, and the columns of a request's row."""
EAGLE = "eagle3"

Sizes = Annotated[list[Count], Field(min_length=1)]


class Speculation(Table):
    draft: NetworkModel = EAGLE
    tokens: Annotated[Count, Field(le=64)]
    """Drafted in each step."""
    accepted: float
    """The mean tokens that a step gives a request, the target's own included."""

    @field_validator("draft", mode="wrap")
    @classmethod
    def _eagle_or_a_model(cls, draft: object, locate: Callable[[object], object]) -> object:
        return EAGLE if fold(draft) == EAGLE else locate(draft)

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if not isinstance(self.draft, str):
            raise InputError(f'draft must be "{EAGLE}", a model\'s name or a config.json.')
        if not 1 <= self.accepted <= self.tokens + 1:
            raise InputError(
                f"accepted = {self.accepted:g} must be from 1 to {self.tokens + 1} with tokens = "
                f"{self.tokens}. It is the mean tokens that a step gives, and not a share."
            )
        return self


class Prefill(Table):
    """The copies that only read prompts."""

    on: str
    tp: Count | None = None
    max_batch: Count | None = None
    cores: Numbers | None = None


class ServerSettings(Table):
    """Each takes the place of the server's own. The catalog's servers/ideal.toml explains them."""

    prefill_buckets: Sizes | None = None
    decode_buckets: Sizes | None = None
    batch_buckets: Sizes | None = None
    bucket_edge: Literal["inclusive", "exclusive"] | None = None
    admission: Literal["paged", "full-length", "slots"] | None = None
    memory_share: Share | None = None
    cache_share: Share | None = None
    cache_blocks: Count | None = None
    block_tokens: Count | None = None
    prefix_cache: bool | None = None
    prompts: Literal["singly", "together"] | None = None
    sampling: Literal["device", "cpu"] | None = None
    overlap: bool | None = None
    kv_heads: Literal["copied", "shared"] | None = None
    sequence_parallel: bool | None = None
    ep: Count | None = None
    kv_dtype: Literal["fp8", "bf16", "fp16"] | None = None
    allowed_tp: Sizes | None = None
    quantisation: list[str] | None = None


class LlmTable(ServerSettings, RoutedWorkload):
    WORK_EACH: ClassVar[int] = 10
    MEASURES: ClassVar[tuple[str, ...]] = ("", "ttft", "tpot", "itl")

    kind: Literal["llm"]
    model: NetworkModel
    server: Literal["nxdi", "vllm-neuron", "optimum", "tgi", "ideal"] | None = None
    routing: Literal[Routing, "prefix-affinity"] = "shared-queue"  # type: ignore[assignment]
    tp: Count = 1
    max_batch: Count = 1
    max_seq_len: Count | None = None
    input_tokens: Amount | None = None
    output_tokens: Amount | None = None
    images: Whole | None = None
    """In each prompt. Their tokens are counted within `input_tokens`."""
    image_size: Annotated[str, written_as(lambda text: sizes(text, "640x480"))] | None = None
    shared_prefix: Whole | None = None
    turns: Amount | None = None
    think: Duration | None = None
    buckets: Sizes | None = None
    batching: Literal["continuous", "static"] = "continuous"
    prefill_chunk: Count | None = None
    speculation: Speculation | None = None
    prefill: Prefill | None = None
    cores: Numbers | None = None
    lnc: Count | None = None
    dtype: str | None = None
    weight_dtype: str | None = None

    @field_validator("model", mode="before")
    @classmethod
    def _named(cls, model: object) -> object:
        if isinstance(model, dict):
            raise InputError('give a name like "llama-3.1-8b", or the path of a config.json.')
        return model

    @field_validator("dtype")
    @classmethod
    def _known_dtype(cls, dtype: str | None) -> str | None:
        return dtype and dtype_name(dtype)

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if problems := [*self._beyond_limits(), *self._contradictions()]:
            raise InputError(" ".join(problems))
        return self

    def _beyond_limits(self) -> Iterator[str]:
        if self.from_trace and not isinstance(self.arrivals, Replayed):
            yield (
                f"give {' and '.join(self.from_trace)}, as a number or like {{ p50 = 500, "
                "p99 = 4000 }. Only a trace brings lengths of its own."
            )
        limits = dict.fromkeys(("buckets", "prefill_buckets", "decode_buckets"), "max_seq_len")
        for key, limit in (limits | {"batch_buckets": "max_batch"}).items():
            sizes, most = getattr(self, key), getattr(self, limit)
            if sizes and most and max(sizes) > most:
                yield f"{key} has {max(sizes)}, which is more than {limit} = {most}."
        if isinstance(self.input_tokens, int) and (self.shared_prefix or 0) > self.input_tokens:
            yield (
                f"shared_prefix = {self.shared_prefix} is more than input_tokens = "
                f"{self.input_tokens}, within which it is counted."
            )
        for key, tp in ("tp", self.tp), ("prefill.tp", self.prefill and self.prefill.tp):
            if self.ep and tp and tp % self.ep:
                yield f"ep = {self.ep} must divide {key} = {tp}."

    def _contradictions(self) -> Iterator[str]:
        for key in ("prefix_cache", "prefill_chunk", "prefill"):
            if self.batching == "static" and getattr(self, key):
                yield f'batching = "static" reads whole prompts together, so it cannot have {key}.'
        if self.overlap and (self.speculation or self.sampling == "cpu"):
            other = "speculation" if self.speculation else 'sampling = "cpu"'
            yield f"overlap cannot go with {other}, where each step needs the last one's tokens."
        if self.turns and isinstance(self.arrivals, Replayed | After):
            yield f'turns cannot go with arrivals.kind = "{self.arrivals.kind}".'
        if self.image_size and self.images is None:
            yield "image_size is that of a prompt's images, so it needs images, as in images = 1."
        if self.think and not self.turns:
            yield "think is the time between turns, so it needs turns. Closed arrivals have theirs."

    @property
    def from_trace(self) -> tuple[str, ...]:
        """The lengths that are left to the trace."""
        return tuple(key for key in LENGTHS if getattr(self, key) is None)

    @property
    def overrides(self) -> dict[str, Any]:
        """The server's settings that it changes."""
        given: dict[str, Any] = dict.fromkeys(
            ("prefill_buckets", "decode_buckets"), self.buckets or ()
        )
        given |= self.model_dump(include=set(ServerSettings.model_fields), exclude_none=True)
        given |= {key: NUMBER.parse(given[key]) for key in given if key.endswith("_share")}
        return {key: value for key, value in given.items() if value != ()}
