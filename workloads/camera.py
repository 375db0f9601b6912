"""The `camera` workload: an application that preprocesses each frame and runs a model on it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from cyclebed.devices import networks
from cyclebed.devices.edge import images
from cyclebed.devices.edge.backends import choose
from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.network import Network
from cyclebed.devices.spec import Spec
from cyclebed.models.architectures import architecture_of
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.lanes import DEFAULT_PRIORITY, Done
from cyclebed.runtimes.larod.ports import ports_of
from cyclebed.runtimes.larod.service import Job, Model, Service, Session, TimedJob, Timing
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.streams import Streams
from cyclebed.sim.units import SECOND, ticks
from cyclebed.workloads.backends import backend_of, edge
from cyclebed.workloads.backends.backend import CompileOptions
from cyclebed.workloads.camera_load import Load
from cyclebed.workloads.camera_stream import STAGES, Jobs, Stream
from cyclebed.workloads.distributions import CountSpread, draws
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.model_tables import (
    AnyModel,
    CoarseModel,
    TimedModel,
    files_of,
    sizes,
    source,
)
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.settings import Count, Table, Time, written_as
from cyclebed.workloads.workload import ExpectedSize, Scale, Workload

_MOST_FPS = _MOST_DETECTIONS = 1000

_Detections = Annotated[
    Annotated[float, Field(ge=0, le=_MOST_DETECTIONS), Tag("<constant>")]
    | Annotated[CountSpread, Tag("<table>")],
    Discriminator(lambda value: "<table>" if isinstance(value, dict | Table) else "<constant>"),
]


def _one_model(model: object) -> object:
    if isinstance(model, list):
        raise InputError("a camera runs one model. Give each model a workload of its own.")
    return model


class Camera(Workload):
    """An application on each camera, which runs a model on the frames of its streams."""

    WORK_EACH: ClassVar[int] = 4

    kind: Literal["camera"]
    fps: Annotated[float, Field(gt=0, le=_MOST_FPS)]
    resolution: Annotated[str, written_as(lambda text: sizes(text, "1920x1080"))] | None = None
    format: Literal["nv12", "rgb-interleaved", "rgb-planar"] = "nv12"
    preprocess: str | None = None
    model: Annotated[AnyModel, BeforeValidator(_one_model)]
    detections: _Detections = 1
    device: str | None = None
    dtype: str | None = None
    shapes: dict[str, Count | list[Count]] = Field(default_factory=dict)
    op_costs: dict[str, Time] = Field(default_factory=dict)
    postprocess: Time = "0 s"
    streams: Count = 1
    total_streams: Count | None = None
    """Shared among the group's machines, whereas each of them has `streams`."""
    buffers: Count = 2
    access: edge.Access = "tracked"
    connection: str | None = None
    priority: Annotated[int, Field(ge=0, le=100)] = DEFAULT_PRIORITY

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.total_streams and self.streams != 1:
            raise InputError("give streams for each machine, or total_streams for all, not both.")
        if self.mean_detections > _MOST_DETECTIONS:
            raise InputError(f"detections must average at most {_MOST_DETECTIONS:,} a frame.")
        if not isinstance(self.model, TimedModel):
            if not self.resolution:
                raise InputError('resolution is missing. Give one such as "1920x1080".')
        elif self.preprocess not in (None, "none"):
            raise InputError(
                "a service_time has no input size to preprocess for. Add that time to postprocess."
            )
        return self

    @property
    def mean_detections(self) -> float:
        each = self.detections
        return each.average if isinstance(each, CountSpread) else each

    @property
    def is_recorder(self) -> bool:
        """Whether its capacity is worked out, and a plan may lengthen its runs."""
        is_timed = isinstance(self.model, TimedModel)
        return bool(self.total_streams or self.detections != 1 or is_timed)

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        _Application(name, self, group, simulation)

    def compile(self, spec: Spec) -> Network:
        return edge.EdgeBackend(spec).compile(self._source, self._options)

    def expected_size(self, scale: Scale) -> ExpectedSize:
        streams = self.total_streams or self.streams * scale.machines
        key = "total_streams" if self.total_streams else "streams"
        counts = {key: (limits.STREAMS, streams), "buffers": (limits.STREAMS, self.buffers)}
        return ExpectedSize({**counts}, self.fps * streams, events_each=self.mean_detections or 1)

    def files(self) -> Iterator[Path]:
        return iter(files_of(self.model))

    def accuracy_family(self, spec: Spec) -> str:
        if isinstance(self.model, CoarseModel):
            return "coarse"
        if isinstance(self.model, TimedModel):
            return "timed"
        graph = networks.read(self._source, self._options.sizes)
        return backend_of(spec).accuracy_family(architecture_of(graph), self._options)

    @property
    def _source(self) -> str | Graph:
        assert isinstance(self.model, str | CoarseModel)
        return source(self.model)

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
    """Each machine of the group runs the application, on its streams of frames."""

    def __init__(self, name: str, table: Camera, group: Group, simulation: Simulation) -> None:
        machines = [each for each in group.machines if isinstance(each, EdgeMachine)]
        if not machines:
            raise InputError(f"{group.spec.name} is no camera. Take one such as axis-q1656.")
        self._table, self._simulation = table, simulation
        self._clock, self._frames = simulation.clock, 0
        self._log = log = simulation.recorder.request_log(name, STAGES)
        log.summaries.append(self._summary)
        deploy = self._deployer(name, group.spec)
        detections = _draws(table.detections, simulation.streams, f"{name}/detections")
        postprocess_ps = ticks(table.postprocess)
        each, extra = divmod(table.total_streams or table.streams * len(machines), len(machines))
        by_machine: dict[EdgeMachine, list[Stream]] = {}
        for index, machine in enumerate(machines[: None if each else extra]):
            service = machine.state(Service)
            key = machine, "connection", table.connection or name
            if key not in group.servers:
                group.servers[key] = service.connect(), []
            session, sharers = group.servers[key]
            sharers.append(name)
            replica, jobs = deploy(service, session)
            streams = by_machine[machine] = [
                Stream(log, machine, replica, jobs, detections, table.buffers, postprocess_ps)
                for _ in range(each + (index < extra))
            ]
            resume = partial(_resume, streams)
            replica.start(cold=simulation.cold_start, on_ready=resume, on_failure=resume)
        self._streams = list(chain(*by_machine.values()))
        kept = 1 - sum(table.objective.shares.values())
        load = Load(by_machine, table.fps, table.mean_detections, postprocess_ps, kept)
        if table.is_recorder:
            log.summaries.append(load.summary)
        if table.total_streams:
            log.machines_filled = load.machines_filled
        if table.priority != DEFAULT_PRIORITY:
            self._clock.at(0, partial(self._check_priority, sharers))
        self._clock.at(0, self._capture)

    def _deployer(
        self, name: str, spec: Spec
    ) -> Callable[[Service, Session], tuple[Replica, Jobs]]:
        """What puts the model on a machine. It is compiled once for all of them."""
        table = self._table
        if isinstance(table.model, TimedModel):
            times_ps = table.model.times_ps(self._simulation.streams, f"{name}/service")
            mean_ps = ticks(table.model.service_time)
            timing = Timing(name, choose(spec, table.device), times_ps, mean_ps)
            return lambda service, session: (
                edge.timed_replica(service.machine, timing),
                lambda _, done: (None, TimedJob(service, session, timing, done, table.priority)),
            )
        network = table.compile(spec)
        conversion = _conversion(table, network, spec)

        def deploy(service: Service, session: Session) -> tuple[Replica, Jobs]:
            model = Model(name, network, session, size_bytes=network.weight_bytes, content=name)
            converter = Model(name, conversion, session) if conversion else None
            with as_input_error():
                for each in filter(None, (converter, model)):
                    service.keep(each)
            return edge.replica(service, model), partial(_jobs, table, service, converter, model)

        return deploy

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


def _draws(detections: float | CountSpread, streams: Streams, name: str) -> Iterator[int]:
    """A fraction is rounded up or down by chance, which keeps the mean."""
    if isinstance(detections, CountSpread):
        return draws(detections, streams, name, least=0)
    whole, part = int(detections), detections % 1
    if not part:
        return repeat(whole)
    return (whole + up for up in streams.choices(name, (1 - part, part)))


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


def _jobs(
    table: Camera,
    service: Service,
    converter: Model | None,
    model: Model,
    preprocessed: Done,
    inferred: Done,
) -> tuple[Job | None, Job]:
    """Those of one stream, with tensors of its own."""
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
    preprocess = job(converter, c.LAROD_FD_TYPE_DMA, preprocessed) if converter else None
    return preprocess, job(model, between, inferred)


def _resume(streams: list[Stream]) -> None:
    for stream in streams:
        if not stream.is_busy:
            stream.take_next()
