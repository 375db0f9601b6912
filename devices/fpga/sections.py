"""What a result says of the ports and streams of FPGAs, under `ports` and `streams`."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from cyclebed.devices.fpga.dataflow import Dataflow
from cyclebed.devices.fpga.memory import MemoryBank
from cyclebed.devices.fpga.ports import Flow, Port
from cyclebed.sim.recorder import Recorder


class _Ports(dict[object, dict[str, Any]]):
    def __call__(self) -> list[dict[str, Any]]:
        return list(self.values())


class _Streams(list[tuple[Dataflow, Callable[[Any], str]]]):
    def __call__(self) -> list[dict[str, float]]:
        """For each set of joined CUs, the share that each worked of the time that data moved."""
        return [
            {
                name(cu): min(worked_ps / flow.flowed_ps, 1)
                for cu, worked_ps in flow.worked_ps.items()
            }
            for flow, name in self
            if flow.flowed_ps
        ]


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


def note_streams(recorder: Recorder, dataflow: Dataflow, name: Callable[[Any], str]) -> None:
    cast(_Streams, recorder.sections.setdefault("streams", _Streams())).append((dataflow, name))
