"""A CU's AXI port: its settings, and the bandwidth that follows from them and from its memory."""

from math import ceil
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import SECOND

_BURST_BYTES = 4096  # AXI lets no burst cross such a boundary
_WORTH_NAMING = 1.25  # times as fast, that a port must be without a limit for it to be the cause


class Port(BaseModel):
    """What is left out is the xclbin's, or else the catalog's."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    width_bits: Literal[8, 16, 32, 64, 128, 256, 512, 1024] | None = None
    burst: Annotated[int, Field(ge=1, le=256)] | None = None
    outstanding: Annotated[int, Field(ge=1, le=512)] | None = None
    direction: Literal["read", "write"] | None = None
    pattern: Literal["sequential", "random"] | None = None
    access_bytes: Annotated[int, Field(ge=1, le=2**30)] | None = None
    rama: bool | None = None
    switch: Annotated[int, Field(ge=0)] | None = None
    """Which of the HBM switch's groups it is attached to."""

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.pattern == "random" and not self.access_bytes:
            raise InputError('pattern = "random" needs access_bytes, the size of one access.')
        return self

    def over(self, other: "Port") -> "Port":
        """These settings, and the other's where these say nothing."""
        return other.model_copy(update=self.model_dump(exclude_none=True))


class Flow(NamedTuple):
    """What a port achieves while nothing else uses its memory."""

    bytes_per_s: float
    peak_bytes_per_s: float
    """With long bursts, in order."""
    limit: str
    """What holds it below that: `outstanding`, `burst`, `access` or `switching`."""
    latency_ps: float
    """Until the first of its data."""
    bank_load: float
    """How many bytes' worth of a bank's time each byte takes."""


def flow(
    port: Port,
    spec: Spec,
    clock_hz: float,
    kind: str,
    bank_bytes_per_s: float,
    span: int,
    hops: float,
) -> Flow:
    """Over `span` banks of one kind, which are on average `hops` lateral links away."""
    if kind != "hbm" and (
        key := "rama" if port.rama else "switch" if port.switch is not None else ""
    ):
        raise InputError(f"{key} is for a port on HBM, and this one is on {kind.upper()}.")
    if port.access_bytes and not port.pattern:
        raise InputError('access_bytes counts only with pattern = "random". Give the pattern.')
    width = port.width_bits // 8 if port.width_bits else spec["cu.port_width"]
    peak = min(width * clock_hz, bank_bytes_per_s)
    if kind == "sram":
        return Flow(peak, peak, "", 0, 1)
    is_random, cycle_ps = port.pattern == "random", SECOND / clock_hz
    burst_bytes = min((port.burst or spec["cu.burst"]) * width, _BURST_BYTES)
    size = (is_random and port.access_bytes) or burst_bytes
    bursts, latency_ps = (
        ceil(size / burst_bytes),
        spec[f"{kind}.{port.direction or 'read'}_latency"],
    )
    latency_ps += hops * spec["hbm.hop"] if hops else 0

    # The time for one access, by each thing that it must pass.
    gap = bursts * spec[f"{kind}.write_gap"] if port.direction == "write" else 0
    port_ps = (ceil(size / width) + max(gap, spec["cu.access_gap"] if is_random else 0)) * cycle_ps
    window_ps = (bursts * latency_ps + port_ps) / (port.outstanding or spec["cu.outstanding"])
    moving_ps = size * SECOND / bank_bytes_per_s
    bank_ps = max(moving_ps, spec[f"{kind}.random_access"]) if is_random else moving_ps
    overlaps = is_random and port.rama and span > 1  # it keeps several channels busy at once
    memory_ps = max(bank_ps / span, moving_ps * spec["hbm.efficiency"]) if overlaps else bank_ps
    # AXI answers in order, so a request to another channel waits for all that are under way.
    # A port with few outstanding requests has spent that time waiting already.
    switching_ps = (1 - 1 / span) * latency_ps if is_random and not port.rama else 0
    busy_ps = max(port_ps, memory_ps)
    each_ps = max(busy_ps + switching_ps, window_ps)

    if window_ps > _WORTH_NAMING * (busy_ps + switching_ps):
        limit = "outstanding"
    elif each_ps > _WORTH_NAMING * max(busy_ps, window_ps) or switching_ps > busy_ps:
        limit = "switching"
    elif not is_random or (bursts > 1 and (window_ps > busy_ps or (gap and port_ps > memory_ps))):
        limit = "burst"
    else:
        limit = "access"
    return Flow(size * SECOND / each_ps, peak, limit, latency_ps, bank_ps / moving_ps)
