"""What a result says of the ports and streams of FPGAs, under `ports` and `streams`."""

from collections.abc import Sequence
from typing import Any, cast

from cyclebed.devices.fpga.dataflow import Dataflow
from cyclebed.devices.fpga.memory import MemoryBank
from cyclebed.devices.fpga.ports import Flow, Port
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND


class _Ports(dict[object, dict[str, Any]]):
    def __call__(self) -> list[dict[str, Any]]:
        return list(self.values())


class _Streams(list[Dataflow]):
    def __call__(self) -> list[dict[str, float]]:
        """For each set of joined CUs, the share that each worked of the time that data moved.

        A stream, named `from -> to`, works in each cycle in which it passes a word.
        """
        sets = []
        for flow in self:
            worked_ps: dict[str, float] = {
                cast(Any, cu).name: time_ps for cu, time_ps in flow.worked_ps.items()
            }
            for fifo in flow.fifos:
                producer, consumer = cast(Any, fifo.producer), cast(Any, fifo.consumer)
                key, words = (
                    f"{producer.name} -> {consumer.name}",
                    fifo.passed_bytes / fifo.width_bytes,
                )
                worked_ps[key] = max(worked_ps.get(key, 0), words * SECOND / producer.clock_hz)
            if flow.flowed_ps:
                sets.append({key: min(ps / flow.flowed_ps, 1) for key, ps in worked_ps.items()})
        return sets


def note_port(
    recorder: Recorder, cu: str, port: Port, banks: Sequence[MemoryBank], flow: Flow
) -> None:
    """One that sets the pace of a job. Those that are alike in a group are listed once."""
    section = cast(_Ports, recorder.sections.setdefault("ports", _Ports()))
    if (key := (cu.partition("/")[0], port, len(banks), banks[0].kind)) not in section:
        section[key] = {
            "cu": cu,
            "memory": banks[0].kind,
            "banks": len(banks),
            **port.model_dump(exclude_none=True),
            "bytes_per_s": flow.bytes_per_s,
            "share_of_peak": min(flow.bytes_per_s / flow.peak_bytes_per_s, 1),
            "limit": flow.limit,
        }


def note_streams(recorder: Recorder, dataflow: Dataflow) -> None:
    cast(_Streams, recorder.sections.setdefault("streams", _Streams())).append(dataflow)
