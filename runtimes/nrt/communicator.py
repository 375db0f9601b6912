"""Ranks, in any threads and processes of a machine, and how they meet for a collective."""

from collections.abc import Sequence
from typing import NamedTuple

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.constants import NRT_STATUS
from cyclebed.runtimes.nrt.queues import Finish, Request
from cyclebed.runtimes.nrt.status import invalid
from cyclebed.runtimes.nrt.vnc import Vnc
from cyclebed.sim.units import format_time


class Communicator:
    """Joining never blocks. A rank that is missing is found when others come to need it."""

    def __init__(self) -> None:
        self.count = 0
        self.members: dict[int, Vnc] = {}
        self.waiting: list[Meeting] = []

    def join(self, vnc: Vnc, device_id: int, count: int) -> "Rank":
        if not 0 <= device_id < count:
            raise invalid(f"The device id {device_id} is not one of {count}, counted from 0.")
        apart = f"Separate jobs need their own {environment.ROOT_COMM_ID}."
        if self.members and count != self.count:
            raise invalid(
                f"Rank {device_id} says that there are {count} ranks, but "
                f"{_ranks(sorted(self.members))} said {self.count}. {apart}"
            )
        for other, member in self.members.items():
            if other == device_id and member is not vnc:
                raise invalid(f"Rank {device_id} is taken, by {member.core.name}. {apart}")
            if other != device_id and member is vnc:
                raise invalid(f"Core {vnc.index} is rank {other}, and cannot also be {device_id}.")
            if len(member.core.cores) != len(vnc.core.cores):
                raise invalid(f"Ranks {other} and {device_id} differ in their logical core size.")
        self.count, self.members[device_id] = count, vnc
        return Rank(self, device_id, vnc)


class Communicators(dict[str, Communicator]):
    """Those of one machine, by the root id that their processes were given."""

    def __init__(self, machine: NeuronMachine) -> None:
        super().__init__()


class Rank(NamedTuple):
    communicator: Communicator
    device_id: int
    vnc: Vnc

    def leave(self) -> None:
        del self.communicator.members[self.device_id]


class Meeting(Request):
    """One rank's part in work that begins when all of its `group` have come to the same."""

    def __init__(self, rank: Rank, group: Sequence[int], what: str, timeout_ps: int) -> None:
        """`what` is the work in words, on which the ranks must agree."""
        self.rank, self.group, self.what = rank, tuple(group), what
        self.machine = rank.vnc.core.chip.machine
        self.aborted = False
        self._timeout_ps = timeout_ps

    def start(self, finish: Finish) -> None:
        self.finish = finish
        self._timer = self.machine.clock.after(self._timeout_ps, self._time_out)
        self.rank.communicator.waiting.append(self)
        present = self._present()
        if len(present) < len(self.group):
            return
        party = [present[device_id] for device_id in self.group]
        for each in party:
            each._stop_waiting()
        if len({each.what for each in party}) == 1:
            self.begin(party)
            return
        views = "; ".join(f"rank {each.rank.device_id} has {each.what}" for each in party)
        self.machine.clock.after(
            0, lambda: end_all(party, invalid(f"The ranks disagree: {views}."))
        )

    def begin(self, party: Sequence["Meeting"]) -> None:
        """Do the work of all, who are in the order of the group. Called on the last to come."""
        raise NotImplementedError

    def abort(self) -> None:
        self.aborted = True
        if self in self.rank.communicator.waiting:
            self._stop_waiting()

    def _present(self) -> dict[int, "Meeting"]:
        return {
            each.rank.device_id: each
            for each in self.rank.communicator.waiting
            if type(each) is type(self) and each.group == self.group
        }

    def _stop_waiting(self) -> None:
        self.rank.communicator.waiting.remove(self)
        self.machine.clock.cancel(self._timer)

    def _time_out(self) -> None:
        """All who wait fail together: none of them can now go on."""
        present = self._present()
        missing = ", and ".join(self._whereabouts(i) for i in self.group if i not in present)
        reason = (
            f"In {self.what}, {_ranks(sorted(present))} waited {format_time(self._timeout_ps)} "
            f"for {missing}."
        )
        for each in present.values():
            each._stop_waiting()
        end_all(list(present.values()), Refusal(NRT_STATUS.NRT_TIMEOUT, reason))

    def _whereabouts(self, device_id: int) -> str:
        communicator = self.rank.communicator
        if device_id not in communicator.members:
            return f"rank {device_id}, which has not joined or has left"
        for each in communicator.waiting:
            if each.rank.device_id == device_id:
                return f"rank {device_id}, which waits in {each.what} of {_ranks(each.group)}"
        return f"rank {device_id}, which has not come to it"


def end_all(party: Sequence[Meeting], failure: Refusal | None) -> None:
    for each in party:
        if not each.aborted:
            each.finish(failure)


def cores_of(party: Sequence[Meeting]) -> tuple[list[int], int]:
    """The machine's numbers for the ranks' logical cores, and their size."""
    cores = [each.rank.vnc.core for each in party]
    lnc, machine = len(cores[0].cores), cores[0].chip.machine
    assert isinstance(machine, NeuronMachine)
    return [machine.logical_cores(lnc).index(core) for core in cores], lnc


def _ranks(device_ids: Sequence[int]) -> str:
    return f"rank{'s' * (len(device_ids) > 1)} {', '.join(map(str, device_ids))}"
