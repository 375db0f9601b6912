"""The keys of an `llm` workload."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from cyclebed.devices.neuron.options import dtype_name
from cyclebed.sim.errors import InputError
from cyclebed.workloads.arrivals.tables import Replayed
from cyclebed.workloads.distributions import Amount
from cyclebed.workloads.model_tables import NetworkModel
from cyclebed.workloads.serving.queued import RoutedWorkload
from cyclebed.workloads.settings import Count, Numbers

LENGTHS = ("input_tokens", "output_tokens")
"""Keys of the table, sizes in a trace, and the columns of a request's row."""


class LlmTable(RoutedWorkload):
    MEASURES: ClassVar[tuple[str, ...]] = ("", "ttft", "tpot")

    kind: Literal["llm"]
    model: NetworkModel
    tp: Count = 1
    max_batch: Count = 1
    max_seq_len: Count | None = None
    input_tokens: Amount | None = None
    output_tokens: Amount | None = None
    buckets: Annotated[list[Count], Field(min_length=1)] | None = None
    batching: Literal["continuous", "static"] = "continuous"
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
        if self.from_trace and not isinstance(self.arrivals, Replayed):
            raise InputError(
                f"give {' and '.join(self.from_trace)}, as a number or like {{ p50 = 500, "
                "p99 = 4000 }. Only a trace brings lengths of its own."
            )
        if self.buckets and self.max_seq_len and max(self.buckets) > self.max_seq_len:
            raise InputError(
                f"buckets has {max(self.buckets)}, which is more than max_seq_len = "
                f"{self.max_seq_len}."
            )
        return self

    @property
    def from_trace(self) -> tuple[str, ...]:
        """The lengths that are left to the trace."""
        return tuple(key for key in LENGTHS if getattr(self, key) is None)
