"""The `camera` workload: an application that preprocesses each frame and runs a model on it."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from cyclebed.devices import networks
from cyclebed.devices.edge import images
from cyclebed.devices.edge.backends import choose
from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.network import Network
from cyclebed.devices.spec import Spec
from cyclebed.models.architectures import architecture_of
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.lanes import DEFAULT_PRIORITY, Done
from cyclebed.runtimes.larod.ports import ports_of
from cyclebed.runtimes.larod.service import Job, Model, Service
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request, RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import SECOND, ticks
from cyclebed.workloads.backends import backend_of, edge
from cyclebed.workloads.backends.backend import CompileOptions
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.model_tables import CoarseModel, NetworkModel, files_of, sizes, source
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.settings import Count, Time, written_as
from cyclebed.workloads.workload import ExpectedSize, Scale, Workload

STAGES = ("queue", "preprocess_wait", "preprocess", "inference_wait", "inference", "postprocess")


_MOST_FPS = 1000


class Camera(Workload):
    """An application on each camera, which runs a model on the frames of its streams."""

    kind: Literal["camera"]
    fps: Annotated[float, Field(gt=0, le=_MOST_FPS)]
    resolution: Annotated[str, written_as(lambda text: sizes(text, "1920x1080"))]
    format: Literal["nv12", "rgb-interleaved", "rgb-planar"] = "nv12"
    preprocess: str | None = None
    model: NetworkModel
    device: str | None = None
    dtype: str | None = None
    shapes: dict[str, Count | list[Count]] = Field(default_factory=dict)
    op_costs: dict[str, Time] = Field(default_factory=dict)
    postprocess: Time = "0 s"
    streams: Count = 1
    buffers: Count = 2
    access: edge.Access = "tracked"
    connection: str | None = None
    priority: Annotated[int, Field(ge=0, le=100)] = DEFAULT_PRIORITY

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        _Application(name, self, group, simulation)

    def compile(self, spec: Spec) -> Network:
        return edge.EdgeBackend(spec).compile(source(self.model), self._options)

    def expected_size(self, scale: Scale) -> ExpectedSize:
        streams = self.streams * scale.machines
        counts = {"streams": streams, "buffers": self.buffers}
        return ExpectedSize({k: (limits.STREAMS, n) for k, n in counts.items()}, self.fps * streams)

    def files(self) -> Iterator[Path]:
        return iter(files_of(self.model))

    def accuracy_family(self, spec: Spec) -> str:
        if isinstance(self.model, CoarseModel):
            return "coarse"
        graph = networks.read(source(self.model), self._options.sizes)
        return backend_of(spec).accuracy_family(architecture_of(graph), self._options)

    @property
    def _options(self) -> CompileOptions:
        sizes = Sizes(shapes=self.shapes)
        return CompileOptions(sizes, self.dtype, device=self.device, op_costs=self.op_costs)

    @property
    def ends_by_itself(self) -> bool:
        return False

    def scaled(self, factor: float) -> dict[str, Any]:
        return {"fps": min(self.fps * factor, _MOST_FPS)}


class _Application:
    """Each machine of the group runs the application, on `streams` streams of frames."""

    def __init__(self, name: str, table: Camera, group: Group, simulation: Simulation) -> None:
        machines = [each for each in group.machines if isinstance(each, EdgeMachine)]
        if not machines:
            raise InputError(f"{group.spec.name} is no camera. Take one such as axis-q1656.")
        self._table, self._simulation = table, simulation
        self._clock, self._frames = simulation.clock, 0
        self._log = log = simulation.recorder.request_log(name, STAGES)
        log.summaries.append(self._summary)
        network = table.compile(group.spec)
        conversion = _conversion(table, network, group.spec)
        self._streams: list[_Stream] = []
        for machine in machines:
            service = machine.state(Service)
            key = machine, "connection", table.connection or name
            if key not in group.servers:
                group.servers[key] = service.connect(), []
            session, sharers = group.servers[key]
            sharers.append(name)
            model = Model(name, network, session, size_bytes=network.weight_bytes, content=name)
            converter = Model(name, conversion, session) if conversion else None
            with as_input_error():
                for each in filter(None, (converter, model)):
                    service.keep(each)
            replica = edge.replica(service, model)
            streams = [
                _Stream(log, table, replica, service, converter, model)
                for _ in range(table.streams)
            ]
            self._streams += streams
            resume = partial(_resume, streams)
            replica.start(cold=simulation.cold_start, on_ready=resume, on_failure=resume)
        if table.priority != DEFAULT_PRIORITY:
            self._clock.at(0, partial(self._check_priority, sharers))
        self._clock.at(0, self._capture)

    def _check_priority(self, sharers: list[str]) -> None:
        if len(sharers) == 1:
            self._simulation.recorder.warn(
                f"The priority of {self._log.name} has no effect: larod orders jobs only within "
                'a session. Applications with the same connection = "NAME" share one.'
            )

    def _capture(self) -> None:
        self._frames += 1
        next_ps = round(self._frames * SECOND / self._table.fps)
        if next_ps < (self._simulation.end_ps or 0):
            self._clock.at(next_ps, self._capture)
        for stream in self._streams:
            stream.capture()

    def _summary(self) -> dict[str, Any]:
        measured_s = (self._clock.now - self._simulation.recorder.warmup_ps) / SECOND
        results = sum(stream.results for stream in self._streams)
        return {
            "fps": self._table.fps,
            "achieved_fps": results / len(self._streams) / measured_s,
            "dropped_frames": sum(stream.dropped for stream in self._streams),
        }


def _conversion(table: Camera, network: Network, spec: Spec) -> images.Conversion | None:
    """From the stream's frames to the model's input, unless they are the same."""
    if table.preprocess == "none":
        return None
    port, *others = ports_of(network)[0]
    dims, is_planar = port.tensor.shape, port.layout == c.LAROD_TENSOR_LAYOUT_NCHW
    if others or len(dims) != 4 or (dims[0], dims[1 if is_planar else 3]) != (1, 3):
        takes = f"{network.graph.name} takes {list(dims)}{' and more' if others else ''}"
        raise InputError(f'{takes}, and not one RGB image. Set preprocess = "none".')
    height, width = dims[2:] if is_planar else dims[1:3]
    wanted = images.PLANAR if is_planar else images.INTERLEAVED, width, height
    frame_width, frame_height = sizes(table.resolution, "1920x1080")
    if (table.format, frame_width, frame_height) == wanted:
        return None
    backend = choose(spec, table.preprocess, preprocesses=True)
    try:
        conversion = images.Conversion(
            backend,
            images.image_for(backend, table.format, frame_width, frame_height),
            images.image_for(backend, *wanted, port.pitches[-1] if is_planar else None),
        )
        conversion.check(conversion.source.whole)
    except InputError as error:
        raise InputError(f'{error} Name another device as preprocess, or "none".') from None
    return conversion


def _resume(streams: list["_Stream"]) -> None:
    for stream in streams:
        if not stream.is_busy:
            stream.take_next()


class _Stream:
    """Frames are taken one at a time. One that finds all the stream's buffers full is dropped."""

    def __init__(
        self,
        log: RequestLog,
        table: Camera,
        replica: Replica,
        service: Service,
        converter: Model | None,
        model: Model,
    ) -> None:
        self.results = self.dropped = 0
        self._log, self._machine = log, service.machine
        self._clock, self._warmup_ps = service.machine.clock, service.machine.recorder.warmup_ps
        self._buffers, self._postprocess_ps = table.buffers, ticks(table.postprocess)
        self._frames: deque[Request] = deque()
        self._replica, self.is_busy = replica, False
        self._marks_ps: list[float] = []
        spec, first = service.machine.spec, converter or model
        edge.allocate(service.machine, first.inputs, table.buffers)
        edge.allocate(service.machine, [*(converter.outputs if converter else ()), *model.outputs])

        def job(model: Model, props: int, done: Done) -> Job:
            steps = [
                *edge.own_work(model, model.inputs, spec, table.access, props),
                *model.steps(spec),
                *edge.own_work(model, model.outputs, spec, table.access),
            ]
            return Job(service, model.owner, model, steps, done, table.priority)

        # Frames come in dma-bufs. The converter's outputs are themselves the model's inputs.
        between = converter.outputs[0].allocated_props if converter else c.LAROD_FD_TYPE_DMA
        self._preprocess = converter and job(converter, c.LAROD_FD_TYPE_DMA, self._preprocessed)
        self._inference = job(model, between, self._inferred)

    def capture(self) -> None:
        now = self._clock.now
        frame = self._log.arrive(now)
        if len(self._frames) < self._buffers:
            self._frames.append(frame)
            if not self.is_busy:
                self.take_next()
        else:
            self.dropped += now >= self._warmup_ps
            marks_ps = self._log.ending_now((), now)
            self._log.finish((frame,), self._machine.name, Status.REJECTED, marks_ps, "dropped")

    def take_next(self) -> None:
        """Frames wait while the model loads. While the hardware is down, their jobs fail."""
        replica = self._replica
        self.is_busy = bool(self._frames) and (replica.is_loaded or replica.is_down)
        if not self.is_busy:
            return
        now = self._clock.now
        self._marks_ps = [now] if self._preprocess else [now, now, now]
        (self._preprocess or self._inference).submit()

    def _preprocessed(self, failure: Refusal | None) -> None:
        assert self._preprocess
        if self._passed(self._preprocess, failure):
            self._inference.submit()

    def _inferred(self, failure: Refusal | None) -> None:
        if not self._passed(self._inference, failure):
            return
        if self._postprocess_ps:
            self._clock.at(self._machine.cpu.cores.reserve(self._postprocess_ps), self._finish)
        else:
            self._finish()

    def _passed(self, job: Job, failure: Refusal | None) -> bool:
        marks_ps, now = self._marks_ps, self._clock.now
        marks_ps += (marks_ps[-1] + job.started_ps - job.queued_ps, now)
        if failure:
            edge.log_failure(self._machine, failure)
            self._end(Status.FAILED, self._log.ending_now(marks_ps, now), failure.status.name)
        return not failure

    def _finish(self) -> None:
        self._marks_ps.append(now := self._clock.now)
        self.results += now > self._warmup_ps
        self._end(Status.COMPLETED, self._marks_ps, "")

    def _end(self, status: Status, marks_ps: list[float], reason: str) -> None:
        self._log.finish((self._frames.popleft(),), self._machine.name, status, marks_ps, reason)
        self.take_next()
