"""The runtime of one process, from nrt_init to nrt_close: its cores and all that it has made."""

from collections import Counter, defaultdict
from collections.abc import Callable

from cyclebed.devices import networks
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.logical_core import LogicalCore
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.runtimes.api import Api, Refusal
from cyclebed.runtimes.handles import HandleTable
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.communicator import Communicator, Communicators, Rank
from cyclebed.runtimes.nrt.constants import NRT_INVALID, NRT_INVALID_HANDLE, NRT_STATUS
from cyclebed.runtimes.nrt.environment import Environment
from cyclebed.runtimes.nrt.handles import Allocation, Model, Region, Tensor
from cyclebed.runtimes.nrt.memory import CoreMemory, SharedWeights
from cyclebed.runtimes.nrt.queues import ExecutionUnit
from cyclebed.runtimes.nrt.status import invalid
from cyclebed.runtimes.nrt.vnc import Vnc
from cyclebed.sim.clock import Action
from cyclebed.sim.storage import Storage
from cyclebed.sim.threads import HostProcess, Waiter, current_thread

_ADDRESS_ALIGNMENT = 4096


class Runtime(HandleTable):
    """A process's initialised runtime. Creating one reserves its cores.

    Built-in workloads use it as the API functions do.
    """

    def __init__(self, machine: NeuronMachine, owner: str, env: Environment) -> None:
        super().__init__(null=NRT_INVALID, stale=NRT_INVALID_HANDLE, freed="freed")
        self.machine = machine
        self.env = env
        self.lnc, self.total_cores = env.lnc, env.total_cores
        self.units: list[ExecutionUnit] = []
        """A unit's id is its index plus 1, so that no sequence id is 0."""
        self.ranks: dict[Vnc, Rank] = {}
        """The cores that have joined a communicator."""
        self._blocked: list[list[Waiter]] = []
        """For each call in `wait_for`, the threads that wait for it in turn."""
        self._next_address = _ADDRESS_ALIGNMENT

        depth, page_bytes, shares = env.queue_depth, env.scratchpad_page_bytes, env.shares_weights
        shared: defaultdict[object, SharedWeights] = defaultdict(Counter)
        self.vncs = []
        for index, core in enumerate(self._choose_cores()):
            memory = CoreMemory(core, page_bytes, shared[core.stack] if shares else None)
            self.vncs.append(Vnc(index, core, memory, depth, self._new_unit))
        self._set_owner(owner)

    def vnc(self, index: int) -> Vnc:
        if not 0 <= index < len(self.vncs):
            raise invalid(f"There is no core {index}: this process has 0 to {len(self.vncs) - 1}.")
        return self.vncs[index]

    def load(self, executable: Executable, vnc: Vnc) -> Model:
        """Raises OutOfMemory if it does not fit."""
        if executable.options.lnc != self.lnc:
            raise invalid(
                f"The model was compiled with lnc={executable.options.lnc}, but the runtime's "
                f"logical core size is {self.lnc}. Compile it for this machine, with the lnc of "
                f"{environment.LOGICAL_NC_CONFIG}."
            )
        model = self.keep(Model(executable, vnc, self.env.exec_timeout_ps))
        for warning in networks.warnings(executable.graph, executable.options.op_costs_ps):
            self.machine.recorder.warn(warning)
        return model

    def join(self, vnc: Vnc, device_id: int, count: int) -> None:
        communicators = self.machine.state(Communicators)
        communicator = communicators.setdefault(self.env.root_comm_id, Communicator())
        self.ranks[vnc] = communicator.join(vnc, device_id, count)

    def allocate(self, size_bytes: int, name: str | None, vnc: Vnc | None) -> Tensor:
        """A tensor on a core, or else on the host. Raises OutOfMemory if it does not fit."""
        tensor, memory = Tensor(name), vnc.memory if vnc else self.machine.cpu.memory
        memory.take(size_bytes, tensor.what[0].upper() + tensor.what[1:])
        address = self._next_address
        self._next_address += size_bytes + -size_bytes % _ADDRESS_ALIGNMENT
        allocation = Allocation(
            Storage(size_bytes), vnc, address, lambda: memory.give_back(size_bytes)
        )
        tensor.attach(allocation, 0, size_bytes)
        return self.keep(tensor)

    def region(self, tensor: Tensor | None, name: str, offset: int, size: int) -> Region:
        return self.live(tensor, name).region(offset, size)

    def warn_of_writes(self, inputs: list[Region], began: str) -> None:
        if racing := [region.tensor.what for region in inputs if region.tensor.pending_writes]:
            self.machine.recorder.warn(
                f"{began} while a write to its input, {racing[0]}, was still under way. Nothing "
                "orders work across queues: wait for the write first."
            )

    def wait_for(self, start: Callable[[Action], object], what: str) -> None:
        """Block the calling thread in work outside the queues, which closing also waits for."""
        waiter = Waiter(current_thread())
        self._blocked.append(closers := list[Waiter]())
        start(waiter.wake)
        waiter.wait(what)
        self._blocked = [each for each in self._blocked if each is not closers]
        for closer in closers:
            closer.wake()

    def drain(self) -> None:
        """Block until all work under way has ended."""
        for unit in self.units:
            unit.drain()
        while self._blocked:
            self._blocked[0].append(waiter := Waiter(current_thread()))
            waiter.wait("another thread's call to end")

    def shut_down(self) -> None:
        """Drop queued work, and release memory and cores."""
        for unit in self.units:
            unit.abandon()
        self.free_all()
        while self.ranks:
            self.ranks.popitem()[1].leave()
        self._set_owner(None)

    def _new_unit(self, name: str, depth: int) -> ExecutionUnit:
        self.units.append(ExecutionUnit(self.machine.clock, name, len(self.units) + 1, depth))
        return self.units[-1]

    def _choose_cores(self) -> list[LogicalCore]:
        cores = self.machine.logical_cores(self.lnc)
        named, wanted = self.env.named_cores, self.env.wanted_cores
        candidates = [cores[number] for number in named] if named else cores
        free = [core for core in candidates if not any(part.owner for part in core.cores)]
        if len(free) >= wanted:
            return free[:wanted]
        owners = {part.owner: None for core in candidates for part in core.cores if part.owner}
        held = f" The rest are held by {', '.join(owners)}." if owners else ""
        raise Refusal(
            NRT_STATUS.NRT_FAILURE,
            f"The process wants {wanted} logical cores, and {len(free)} of those it could use are "
            f"free.{held} {environment.VISIBLE_CORES} or {environment.NUM_CORES} picks them.",
        )

    def _set_owner(self, owner: str | None) -> None:
        for vnc in self.vncs:
            for core in vnc.core.cores:
                core.owner = owner


class Library:
    """The library's state in one process, before and after the runtime is initialised."""

    def __init__(self, process: HostProcess) -> None:
        self.process = process
        if not isinstance(process.machine, NeuronMachine):
            reason = f"{process.machine.spec.name} has no Neuron device."
            raise Refusal(NRT_STATUS.NRT_FAILURE, reason)
        self.machine: NeuronMachine = process.machine
        self.env = Environment(process.env, self.machine.spec)
        self.runtime: Runtime | None = None
        self.closed = False
        """From the start of nrt_close, until nrt_init is called again."""
        process.on_exit(self.shut_down)

    def shut_down(self) -> None:
        if self.runtime:
            self.runtime.shut_down()
            self.runtime = None


def library(process: HostProcess) -> Library:
    """The context of calls that work at any time."""
    return process.state(Library)


def started(process: HostProcess) -> Runtime:
    """The context of calls that only ask about work, which they may do while it drains."""
    state = process.state(Library)
    if state.runtime is None:
        raise _not_running(state)
    return state.runtime


def running(process: HostProcess) -> Runtime:
    """The context of all other calls."""
    state = process.state(Library)
    if state.runtime is None or state.closed:
        raise _not_running(state)
    return state.runtime


def _not_running(state: Library) -> Refusal:
    if state.closed:
        return Refusal(NRT_STATUS.NRT_CLOSED, "This process has called nrt_close.")
    return Refusal(NRT_STATUS.NRT_UNINITIALIZED, "This process has not called nrt_init.")


API = Api(try_again=NRT_STATUS.NRT_QUEUE_FULL)
