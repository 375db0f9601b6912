"""Why each instruction of a kernel started later than the one before it on its stream ended."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cyclebed.devices.neuron.instructions import Work
from cyclebed.devices.neuron.kernel.lowering import Lowered
from cyclebed.devices.neuron.kernel.steps import Kernel, Step
from cyclebed.devices.neuron.kernel.tiles import overlap
from cyclebed.devices.neuron.program import FIRST_DMA_QUEUE
from cyclebed.devices.neuron.sequencer import DmaQueue, EngineStream
from cyclebed.devices.neuron.solo import Solo
from cyclebed.devices.spec import Spec

CAUSES = ("data", "buffer", "latency", "turn")


class Timing(NamedTuple):
    """One instruction. `id` and `awaited` count through the kernel's steps."""

    id: int
    label: int
    work: Work
    start_ps: int
    end_ps: int
    stalls_ps: tuple[int, int, int, int]
    """For each of `CAUSES`."""
    awaited: int | None
    """The instruction whose end, or the latency after it, held this one up."""


def timings(kernel: Kernel, lowered: Lowered, solo: Solo, spec: Spec) -> list[Timing]:
    """In the order in which the kernel issued them."""
    ids: defaultdict[int, list[int]] = defaultdict(list)
    for number, step in enumerate(kernel.steps):
        ids[lowered.stream_of[step]].append(number)
    rows = {stream: solo.rows[solo.rows["stream"] == stream] for stream in ids}
    ends = {stream: each["end"].tolist() for stream, each in rows.items()}

    def of_stream(stream: int) -> Iterator[Timing]:
        latency_ps = spec.whole(
            (EngineStream if stream < FIRST_DMA_QUEUE else DmaQueue).latency_key
        )
        starts, instructions = rows[stream]["start"].tolist(), lowered.program.streams[stream]
        free_ps = signal_ps = signaller = 0
        for number, each, start_ps, end_ps in zip(
            ids[stream], instructions, starts, ends[stream], strict=True
        ):
            for other, count in each.waits:
                if ends[other][count - 1] > signal_ps:
                    signal_ps, signaller = ends[other][count - 1], ids[other][count - 1]
            blocked_ps, ready_ps = max(0, signal_ps - free_ps), max(free_ps, signal_ps + latency_ps)
            is_data = blocked_ps > 0 and _feeds(kernel.steps[signaller], kernel.steps[number])
            stalls_ps = (
                blocked_ps if is_data else 0,
                0 if is_data else blocked_ps,
                ready_ps - free_ps - blocked_ps,
                start_ps - ready_ps,
            )
            awaited = signaller if signal_ps and ready_ps > free_ps else None
            yield Timing(number, each.label, each.work, start_ps, end_ps, stalls_ps, awaited)
            free_ps = end_ps

    return sorted((each for stream in ids for each in of_stream(stream)), key=lambda each: each.id)


def _feeds(writer: Step, reader: Step) -> bool:
    return any(overlap(writer.out, tile) for tile in reader.reads)
