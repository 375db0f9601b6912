"""The environment variables that the runtime reads."""

import re
from collections.abc import Iterator, Mapping

from cyclebed.devices.neuron.schema import logical_size
from cyclebed.devices.spec import Spec
from cyclebed.runtimes.nrt.status import invalid
from cyclebed.sim import units
from cyclebed.sim.errors import InputError, suggest

VISIBLE_CORES = "NEURON_RT_VISIBLE_CORES"
NUM_CORES = "NEURON_RT_NUM_CORES"
LOGICAL_NC_CONFIG = "NEURON_LOGICAL_NC_CONFIG"
EXEC_TIMEOUT = "NEURON_RT_EXEC_TIMEOUT"
QUEUE_DEPTH = "NEURON_RT_XU_COMPUTE_MAX_QUEUED_REQUESTS"
VALIDATE_HASH = "NEURON_RT_VALIDATE_HASH"
SHARED_WEIGHTS = "NEURON_RT_MULTI_INSTANCE_SHARED_WEIGHTS"
CONTIGUOUS_SCRATCHPAD = "NEURON_RT_CONTIGUOUS_SCRATCHPAD"
PAGE_SIZE = "NEURON_SCRATCHPAD_PAGE_SIZE"
ROOT_COMM_ID = "NEURON_RT_ROOT_COMM_ID"
_READ = (
    VISIBLE_CORES, NUM_CORES, LOGICAL_NC_CONFIG, EXEC_TIMEOUT, QUEUE_DEPTH, VALIDATE_HASH,
    SHARED_WEIGHTS, CONTIGUOUS_SCRATCHPAD, PAGE_SIZE, ROOT_COMM_ID,
)  # fmt: skip
_REMOVED = "NEURON_RT_ASYNC_EXEC_MAX_INFLIGHT_REQUESTS"

_TRUTHS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
_MIB = 2**20


class Environment:
    """Each variable is read when asked for. A bad value refuses that call with NRT_INVALID."""

    def __init__(self, variables: Mapping[str, str], spec: Spec) -> None:
        self._variables = variables
        self._spec = spec

    @property
    def lnc(self) -> int:
        try:
            return logical_size(self._spec, self._whole(LOGICAL_NC_CONFIG))
        except InputError as error:
            raise invalid(f"{LOGICAL_NC_CONFIG}: {error}") from None

    @property
    def total_cores(self) -> int:
        return self._spec.whole("chips") * self._spec.whole("chip.cores") // self.lnc

    @property
    def named_cores(self) -> list[int] | None:
        if not (text := self._text(VISIBLE_CORES)):
            return None
        try:
            return units.parse_numbers(text, self.total_cores, "logical core")
        except InputError as error:
            raise invalid(f"{VISIBLE_CORES}: {error}") from None

    @property
    def wanted_cores(self) -> int:
        named = self.named_cores
        return len(named) if named else self._whole(NUM_CORES) or self.total_cores

    @property
    def root_comm_id(self) -> str:
        return self._variables.get(ROOT_COMM_ID, "")

    @property
    def queue_depth(self) -> int:
        depth = self._whole(QUEUE_DEPTH)
        if depth is None:
            return self._spec.whole("runtime.compute_queue_depth")
        if not 1 <= depth <= (most := self._spec.whole("runtime.max_compute_queue_depth")):
            raise invalid(f"{QUEUE_DEPTH} is {depth}, but must be from 1 to {most}.")
        return depth

    @property
    def exec_timeout_ps(self) -> int:
        if not (text := self._text(EXEC_TIMEOUT)):
            return self._spec.whole("runtime.exec_timeout")
        try:
            if seconds := units.NUMBER.parse(text):
                return units.ticks(seconds)
        except InputError:
            pass
        raise invalid(f"{EXEC_TIMEOUT} is {text!r}, but must be a number of seconds above 0.")

    @property
    def validates_hash(self) -> bool:
        return self._flag(VALIDATE_HASH, default=False)

    @property
    def shares_weights(self) -> bool:
        return self._flag(SHARED_WEIGHTS, default=False)

    @property
    def scratchpad_page_bytes(self) -> int:
        spec = self._spec
        if self._flag(CONTIGUOUS_SCRATCHPAD, default=True) and self.lnc == spec["chip.max_lnc"]:
            return spec.whole("runtime.scratchpad_page")
        page_mib = self._whole(PAGE_SIZE)
        if page_mib is None:
            return spec.whole("runtime.large_scratchpad_page")
        if not 1 <= page_mib <= (most := spec.whole("runtime.max_scratchpad_page") // _MIB):
            raise invalid(f"{PAGE_SIZE} is {page_mib}, but must be from 1 to {most} (MB).")
        return page_mib * _MIB

    def ignored(self) -> Iterator[str]:
        """A warning for each Neuron variable that has no effect here."""
        for name in self._variables:
            if name == _REMOVED:
                yield f"{name} has no effect: SDK 2.32 removed it. Use nrta_execute_schedule."
            elif name.startswith("NEURON_") and name not in _READ:
                yield f"{name} has no effect in the simulator.{suggest(name, _READ, list_up_to=0)}"

    def _text(self, name: str) -> str:
        return self._variables.get(name, "").strip()

    def _whole(self, name: str) -> int | None:
        text = self._text(name)
        if text and not re.fullmatch(r"[0-9]{1,18}", text):
            raise invalid(f"{name} is {text!r}, but must be a whole number.")
        return int(text) if text else None

    def _flag(self, name: str, *, default: bool) -> bool:
        text = self._text(name).lower()
        if text and text not in _TRUTHS:
            raise invalid(f"{name} is {text!r}, but must be 0 or 1.")
        return _TRUTHS.get(text, default)
