"""The one allocator behind every form of allocation, reservation and check."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.xrm import search
from cyclebed.runtimes.xrm.constants import Status
from cyclebed.runtimes.xrm.records import Channel, Client, Cu, Device, Reservation
from cyclebed.runtimes.xrm.status import invalid, no_kernel
from cyclebed.runtimes.xrm.wants import Want, in_words

C = TypeVar("C", Channel, Reservation)
Take = Callable[[Client, Cu, Want], C]


class Allocator:
    """Whatever cannot be done in full raises Refusal, and leaves the books as they were."""

    def __init__(self, devices: list[Device]) -> None:
        self.devices = devices
        self._last_service_id = 0

    def allocate(self, client: Client, wants: Sequence[Want]) -> list[Channel]:
        """A channel for each want of a list, in its order."""
        return self.grant(self.place(client, wants, Channel))

    def allocate_one(
        self, client: Client, want: Want, rule: search.Rule = search.by_policy
    ) -> Channel:
        if want.virtual_device is not None:
            raise invalid("A virtual device index has a meaning only in a list.")
        return self.grant([Channel(client, self._find(client, want, rule), want)])[0]

    def allocate_any(self, client: Client, options: Sequence[Sequence[Want]]) -> list[Channel]:
        """The first of the lists that fits. If none does, the refusal is that of the last."""
        for wants in options[:-1]:
            with suppress(Refusal):
                return self.allocate(client, wants)
        return self.allocate(client, options[-1])

    def grant(self, channels: list[Channel]) -> list[Channel]:
        """Give the channels of one successful call their service id."""
        self._last_service_id += 1
        for channel in channels:
            channel.service_id = self._last_service_id
        return channels

    def place(self, client: Client, wants: Sequence[Want], take: Take[C]) -> list[C]:
        """Take a CU for each want, each seeing the load of those before it."""
        taken: dict[int, C] = {}
        spoken_for: list[Device] = []
        try:
            for index, want in enumerate(wants):
                if want.virtual_device is None:
                    taken[index] = take(client, self._find(client, want, search.first_fit), want)
                elif index not in taken:
                    peers = {
                        i: w for i, w in enumerate(wants) if w.virtual_device == want.virtual_device
                    }
                    claims = self._place_together(client, list(peers.values()), take, spoken_for)
                    taken.update(zip(peers, claims, strict=True))
                    spoken_for.append(claims[0].cu.device)
        except Refusal:
            undo(list(taken.values()))
            raise
        return [taken[index] for index in range(len(wants))]

    def has_cus_for(self, wants: Sequence[Want]) -> bool:
        """Whether loaded CUs match a list whose wants share one device or have no constraint."""
        if wants[0].virtual_device is None:
            return all(any(device.matching(want) for device in self.devices) for want in wants)
        return any(all(device.matching(want) for want in wants) for device in self.devices)

    def device(self, device_id: int) -> Device:
        if not 0 <= device_id < len(self.devices):
            raise invalid(
                f"There is no device {device_id}: this machine has 0 to {len(self.devices) - 1}."
            )
        return self.devices[device_id]

    def cu(self, device_id: int, cu_id: int) -> Cu:
        cus = self.device(device_id).cus
        if not 0 <= cu_id < len(cus):
            raise invalid(f"Device {device_id} has no CU {cu_id}: it has {len(cus)} loaded.")
        return cus[cu_id]

    def cus(self) -> Iterator[Cu]:
        return (cu for device in self.devices for cu in device.cus)

    def admitting(self, client: Client, want: Want) -> list[Device]:
        return [device for device in self.devices if device.admits(client, want)]

    def shortage(self, want: Want) -> Refusal:
        """Why no CU was found."""
        devices = self.devices if want.device is None else [self.devices[want.device]]
        if any(device.candidates(want) for device in devices):
            why = "those with room are on devices that are down, or that this client cannot use"
        elif any(device.matching(want) for device in devices):
            why = "none that matches has the load or a channel to spare"
        elif any(device.cus for device in devices):
            why = "none that is loaded matches"
        else:
            why = "no xclbin is loaded"
        return no_kernel(f"No CU can give {want}: {why}.")

    def _find(self, client: Client, want: Want, rule: search.Rule) -> Cu:
        if want.unknown_constraint:
            raise invalid(f"deviceInfo has the unknown constraint type {want.unknown_constraint}.")
        if want.device is None:
            devices = self.admitting(client, want)
        else:
            devices = [device := self.device(want.device)]
            if not device.admits(client, want):
                why = "is in use by another client" if device.cus else "has no xclbin loaded"
                why = "is down" if device.usable.is_down else why
                raise Refusal(Status.XRM_ERROR_NO_DEV, f"Device {device.id} {why}.")
        cu = rule(devices, want)
        if cu is None:
            raise self.shortage(want)
        return cu

    def _place_together(
        self, client: Client, wants: list[Want], take: Take[C], spoken_for: list[Device]
    ) -> list[C]:
        for device in self.devices:
            if device in spoken_for:
                continue
            claims: list[C] = []
            for want in wants:
                cu = search.first_fit([device], want) if device.admits(client, want) else None
                if cu is None:
                    undo(claims)
                    break
                claims.append(take(client, cu, want))
            else:
                return claims
        other = "other " if spoken_for else ""
        raise no_kernel(f"No {other}device can give all of {in_words(wants)}.")


def undo(claims: Sequence[Channel | Reservation]) -> None:
    for claim in reversed(claims):
        claim.undo()


def count_successes(attempt: Callable[[], Sequence[Channel | Reservation]]) -> int:
    """How often an attempt succeeds in a row. All is then undone, but the ids stay spent."""
    claims: list[Channel | Reservation] = []
    successes = 0
    try:
        while True:
            claims += attempt()
            successes += 1
    except Refusal as refusal:
        if refusal.status is Status.XRM_ERROR_INVALID and not successes:
            raise
        return successes
    finally:
        undo(claims)
