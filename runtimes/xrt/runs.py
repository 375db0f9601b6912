"""A run of a kernel: its arguments, the choice of a compute unit, and the wait for its end."""

from collections.abc import Mapping

from cyclebed.devices.fpga.compute_unit import ComputeUnit, Job, Traffic
from cyclebed.devices.fpga.dataflow import Fifo
from cyclebed.devices.fpga.layout import chain_of
from cyclebed.devices.fpga.memory import MemoryBank
from cyclebed.devices.fpga.ports import Port
from cyclebed.devices.fpga.xclbin import CuType
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.handles import Handle
from cyclebed.runtimes.xrt import kernels
from cyclebed.runtimes.xrt.constants import Errno, ert_cmd_state
from cyclebed.runtimes.xrt.handles import BufferObject, Kernel, check_usable
from cyclebed.runtimes.xrt.library import Library, invalid
from cyclebed.sim.errors import InputError
from cyclebed.sim.threads import Waiter, current_thread

_MAX_ARGUMENTS = 1024
_OF_A_WHOLE_PORT = ("width_bits", "rama", "switch")


class Run(Handle):
    """Once started it goes on to its end, even if it is closed, and holds the image until then."""

    def __init__(self, owner: Library, kernel: Kernel) -> None:
        self.what = f"a run of {kernel.name}"
        self.state = self._outcome = ert_cmd_state.ERT_CMD_STATE_NEW
        self._owner = owner
        self._kernel = kernel
        self._arguments: dict[int, object] = {}
        self._waiters: list[Waiter] = []
        self._needs = ""  # for the message of a deadlock

    def set_argument(self, index: int, value: object) -> None:
        if not 0 <= index < _MAX_ARGUMENTS:
            raise invalid(f"An argument's index is 0 to {_MAX_ARGUMENTS - 1}, not {index}.")
        if isinstance(value, BufferObject):
            self._check_buffer(index, value)
        self._arguments[index] = value

    def start(self) -> None:
        kernel = self._owner.live(self._kernel, "The run's kernel")
        if self.state is ert_cmd_state.ERT_CMD_STATE_RUNNING:
            raise Refusal(Errno.EBUSY, f"This run of {kernel.name} has not ended. Wait for it.")
        if kernel.fpga.usable.is_down:
            self.state = ert_cmd_state.ERT_CMD_STATE_ERROR
            check_usable(kernel.fpga)
        buffers = {i: each for i, each in self._arguments.items() if isinstance(each, BufferObject)}
        for index, buffer in buffers.items():
            self._check_buffer(index, buffer)
        cu = self._choose_cu(buffers)
        cu.run(self._job(cu, buffers), self._complete)
        others = [x.info.kernel for x in chain_of(cu) if x is not cu]
        self._needs = f", which streams join to a run of {' and '.join(others)}" if others else ""
        self.state = ert_cmd_state.ERT_CMD_STATE_RUNNING
        kernel.fpga.holders.add(self)
        kernel.fpga.on_loss[self._fail] = None

    def wait(self, timeout_ps: int | None) -> ert_cmd_state:
        if self.state is ert_cmd_state.ERT_CMD_STATE_NEW:
            raise invalid(f"This run of {self._kernel.name} has not been started.")
        if self.state is ert_cmd_state.ERT_CMD_STATE_RUNNING:
            self._waiters.append(waiter := Waiter(current_thread()))
            if not waiter.wait(f"{self.what} to end{self._needs}", timeout_ps):
                return ert_cmd_state.ERT_CMD_STATE_TIMEOUT
            return self._outcome  # another thread may have started it again since
        return self.state

    def _job(self, cu: ComputeUnit, buffers: dict[int, BufferObject]) -> Job:
        machine, name = self._owner.machine, self._kernel.name
        models = kernels.kernel_models(machine)
        work = kernels.compute(
            machine, name, self._arguments, (x for x in cu.fifos.values() if x is not None)
        )
        settings = models.get(name, kernels.KernelModel()).ports
        for index in settings.keys() - buffers.keys():
            raise InputError(
                f"set_kernel gave {name} a port for argument {index}, which is no buffer."
            )
        traffic = []
        for index, buffer in buffers.items():
            port = _port(cu, index, settings)
            banks: tuple[MemoryBank, ...] = (buffer.bank,)
            if port.pattern == "random":  # over all that it reaches, as a large buffer would lie
                banks = tuple(
                    filter(None, map(self._kernel.fpga.bank, self._kernel.groups(cu)[index]))
                )
            traffic.append(Traffic(banks, work.sizes_bytes[index], port, cu.info.bundle_of(index)))
        for each in cu.joined:
            if model := models.get(each.info.kernel):
                each.set_streams("set_kernel", model.interval, model.fifo_depth)
        return cu.job(name, work.cycles, traffic, self._streamed(cu, buffers, work.sizes_bytes))

    def _streamed(
        self, cu: ComputeUnit, buffers: dict[int, BufferObject], sizes_bytes: dict[int, int]
    ) -> dict[Fifo, int]:
        """A stream of no given size carries as much as the largest buffer, or else stream."""
        if cu.fifos and not sizes_bytes:
            message = (
                f"{cu.info.name} has no buffer, so the bytes in its streams are not known. Have "
                'its function in set_kernel return {"bytes": {N: size}}, where N is the argument '
                f'of a stream. A description gives that as in "{cu.info.instance}.0".'
            )
            if any(map(self._kernel.groups, cu.joined)):  # which would wait for it for ever
                raise InputError(message)
            self._owner.machine.recorder.warn(message)
        largest_bytes = max((sizes_bytes[index] for index in buffers or sizes_bytes), default=0)
        return {
            fifo: largest_bytes if at is None else sizes_bytes.get(at, largest_bytes)
            for fifo, at in cu.fifos.items()
        }

    def _complete(self, _started_ps: int) -> None:
        self._end(ert_cmd_state.ERT_CMD_STATE_COMPLETED)

    def _fail(self) -> None:
        self._end(ert_cmd_state.ERT_CMD_STATE_ERROR)

    def _end(self, state: ert_cmd_state) -> None:
        self.state = self._outcome = state
        del self._kernel.fpga.on_loss[self._fail]
        self._kernel.fpga.holders.discard(self)
        for waiter in self._waiters:
            waiter.wake()
        self._waiters.clear()

    def _check_buffer(self, index: int, buffer: BufferObject) -> None:
        if self._owner.live(buffer, f"Argument {index}").fpga is not self._kernel.fpga:
            raise invalid(
                f"Argument {index} is on device {buffer.fpga.index}, but {self._kernel.what} is "
                f"on device {self._kernel.fpga.index}."
            )

    def _choose_cu(self, buffers: dict[int, BufferObject]) -> ComputeUnit:
        obstacles = {cu: self._obstacle(cu, buffers) for cu in self._kernel.cus}
        if able := [cu for cu, obstacle in obstacles.items() if not obstacle]:
            return min(able, key=lambda cu: cu.backlog)
        reasons = dict.fromkeys(f"{cu.info.name} {obstacle}" for cu, obstacle in obstacles.items())
        raise invalid(f"No compute unit can take the run: {'; '.join(reasons)}.")

    def _obstacle(self, cu: ComputeUnit, buffers: dict[int, BufferObject]) -> str | None:
        """Why a CU cannot run with these buffers, if it cannot."""
        if cu.info.free_running:
            return "is free-running, and has no control interface to start it by"
        if cu.info.type is CuType.SOFT:
            return "is a soft kernel, which these calls cannot start"
        groups = self._kernel.groups(cu)
        for index, buffer in buffers.items():
            if buffer.group not in (reached := groups.get(index, [])):
                tags = ", ".join(self._kernel.banks[group].tag for group in reached) or "no memory"
                return f"connects argument {index} to {tags}, not to {buffer.bank.tag}"
        if missing := groups.keys() - buffers.keys():
            return f"needs a buffer as argument {min(missing)}"
        return None


def _port(cu: ComputeUnit, argument: int, settings: Mapping[int, Port]) -> Port:
    """An argument's settings over the xclbin's. Some hold for all arguments on its port."""
    port = cu.info.port_of(argument)
    sharers = [x for x in settings if cu.info.bundle_of(x) == cu.info.bundle_of(argument)]
    for key in _OF_A_WHOLE_PORT if sharers else ():
        given = {x: value for x in sharers if (value := getattr(settings[x], key)) is not None}
        if len(values := set(given.values())) > 1:
            raise InputError(
                f"set_kernel gave arguments {' and '.join(map(str, given))} of {cu.info.kernel} "
                f"different {key}, but they share a port. A description's ports can part them."
            )
        port = port.model_copy(update={key: values.pop()}) if values else port
    return settings[argument].over(port) if argument in settings else port
