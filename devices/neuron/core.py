"""One physical NeuronCore."""

from typing import Any

from cyclebed.devices.health import Health
from cyclebed.devices.neuron.dma import DmaEngines
from cyclebed.devices.neuron.engines import (
    Engine,
    GpSimdEngine,
    Port,
    ScalarEngine,
    TensorEngine,
    VectorEngine,
)
from cyclebed.devices.neuron.hbm import HbmStack
from cyclebed.devices.spec import Spec
from cyclebed.sim.recorder import Recorder


class NeuronCore:
    def __init__(self, recorder: Recorder, name: str, spec: Spec, stack: HbmStack) -> None:
        self.name = name
        self.spec = spec
        self.recorder = recorder
        self.stack = stack
        self.meter = recorder.meter(name, "core")
        """The time for which executions hold the core."""
        self.owner: str | None = None
        """The name of the process that has reserved it."""
        self.health = Health()
        sbuf, psum = Port(), Port()
        self.tensor = TensorEngine(recorder, name, spec, sbuf, psum)
        self.vector = VectorEngine(recorder, name, spec, sbuf, psum)
        self.scalar = ScalarEngine(recorder, name, spec, sbuf, psum)
        self.gpsimd = GpSimdEngine(recorder, name, spec, sbuf, psum)
        self.engines: tuple[Engine[Any], ...] = (self.tensor, self.vector, self.scalar, self.gpsimd)
        """In the order of a program's streams."""
        self.dma = DmaEngines(recorder, name, spec, stack)
