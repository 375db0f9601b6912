"""Finding a network's identical layers, so that a few of them can stand for all."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from cyclebed.devices.neuron.mapper.stages import Stage
from cyclebed.models.graph import Kind, Operator

HEAD, TAIL = 3, 2
"""The layers that are simulated before and after those left out."""


@dataclass(frozen=True)
class Repeats:
    """From stage `start` on, `count` layers of `period` stages each."""

    start: int
    period: int
    count: int

    @property
    def left_out(self) -> int:
        return self.count - HEAD - TAIL

    def layer(self, index: int) -> range:
        return range(self.start + index * self.period, self.start + (index + 1) * self.period)


def shorten(stages: list[Stage]) -> tuple[dict[int, Stage], Repeats] | None:
    """The stages, by their indices, without the middle of the longest run of identical layers."""
    repeats = _longest_run(stages)
    if repeats is None:
        return None
    first, resume = repeats.layer(HEAD).start, repeats.layer(repeats.count - TAIL).start
    producer = {stage.output.name: index for index, stage in enumerate(stages)}
    if not _wired_alike(stages, repeats, producer):
        return None

    # What the rest reads from the last layer left out, it now reads from the last one before them.
    needed = {producer.get(tensor.name, -1) for stage in stages[resume:] for tensor in stage.inputs}
    bridges = {}
    for index in sorted(index for index in needed if first <= index < resume):
        if index < resume - repeats.period:
            return None
        twin, output = stages[index - (resume - first)].output, stages[index].output
        bridges[index] = Stage((Operator(output.name, Kind.RESHAPE, (twin,), output),))
    kept = dict(enumerate(stages[:first])) | bridges | dict(enumerate(stages[resume:], resume))
    return kept, repeats


def _longest_run(stages: list[Stage]) -> Repeats | None:
    kinds: dict[object, int] = {}
    ids = np.array([kinds.setdefault(_signature(stage), len(kinds)) for stage in stages])
    best, saved = None, 0
    for period in range(1, len(stages) // (HEAD + TAIL + 2) + 1):
        same = ids[period:] == ids[:-period]
        if same.sum() <= saved:
            continue
        start = 0
        for alike, run in groupby(same.tolist()):
            length = len(list(run))
            repeats = Repeats(start, period, length // period + 1)
            if alike and repeats.left_out > 1 and repeats.left_out * period > saved:
                best, saved = repeats, repeats.left_out * period
            start += length
    return best


def _signature(stage: Stage) -> object:
    return tuple(
        (
            (op.kind, op.function, op.axes, op.window, op.groups, op.output.shape),
            tuple((tensor.shape, tensor.constant) for tensor in op.inputs),
            op.name if op.kind is Kind.OPAQUE else None,  # each may have a cost of its own
        )
        for op in stage.operators
    )


def _wired_alike(stages: list[Stage], repeats: Repeats, producer: dict[str, int]) -> bool:
    """Whether each stage reads what its twin a layer earlier did, or that tensor's twin."""
    for index in range(repeats.layer(2).start, repeats.layer(repeats.count).start):
        twin = stages[index - repeats.period]
        for mine, twins in zip(stages[index].inputs, twin.inputs, strict=False):
            source, twins_source = producer.get(mine.name, -1), producer.get(twins.name, -1)
            if source not in (twins_source, twins_source + repeats.period):
                return False
    return True
