"""The keys of an `inference` workload."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from cyclebed.devices.neuron.options import dtype_name
from cyclebed.workloads.distributions import Amount
from cyclebed.workloads.model_tables import AnyModel
from cyclebed.workloads.serving.queued import RoutedWorkload
from cyclebed.workloads.settings import Count, Numbers, Time


class InferenceTable(RoutedWorkload):
    kind: Literal["inference"]
    model: AnyModel
    batch: Count = 1
    max_wait: Time = "0 s"
    seq_len: Amount | None = None
    buckets: Annotated[list[Count], Field(min_length=1)] | None = None
    shapes: dict[str, Count | list[Count]] = Field(default_factory=dict)
    dtype: str | None = None
    device: str | None = None
    tp: Count = 1
    lnc: Count | None = None
    op_costs: dict[str, Time] = Field(default_factory=dict)
    cores: Numbers | None = None
    workers_per_core: Count = 1
    output_tokens: Amount | None = None
    beams: Count | None = None
    """These two are for an encoder-decoder, and the next two for a diffusion model."""
    steps: Amount | None = None
    guidance: bool | None = None

    @field_validator("dtype")
    @classmethod
    def _known_dtype(cls, dtype: str | None) -> str | None:
        return dtype and dtype_name(dtype)
