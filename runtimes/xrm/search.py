"""Which CU a want gets. Nothing here changes the books.

Each rule takes the devices that admit the client, by id, and gives None if no CU will do.
"""

from collections.abc import Callable, Sequence

from cyclebed.runtimes.xrm.records import Cu, Device
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Policy, Want

Rule = Callable[[Sequence[Device], Want], Cu | None]

_RANK_STEPS = 1000  # devices whose loads differ by less than one of these can tie


def first_fit(devices: Sequence[Device], want: Want) -> Cu | None:
    """XRM's default: the first CU that has a channel already, or else the first of all."""
    first = None
    for device in devices:
        for cu in device.matching(want):
            if cu.channels:
                if cu.fits(want):
                    return cu
            elif first is None and cu.fits(want):
                first = cu
    return first


def first_idle(devices: Sequence[Device], want: Want) -> Cu | None:
    return next((cu for cu in _candidates(devices, want) if not cu.channels), None)


def least_used(devices: Sequence[Device], want: Want) -> Cu | None:
    """The first idle CU, or else the one with the least load, even for a want from a pool."""
    return first_idle(devices, want) or min(
        _candidates(devices, want), key=lambda cu: cu.used, default=None
    )


def by_policy(devices: Sequence[Device], want: Want) -> Cu | None:
    if not want.policy:
        return first_fit(devices, want)
    most = want.policy in (Policy.CU_MOST_USED, Policy.DEVICE_MOST_USED)
    if want.device is None and want.policy >= Policy.DEVICE_MOST_USED:
        ranked = sorted(devices, key=_rank, reverse=most)
        cus = next(filter(None, (device.candidates(want) for device in ranked)), [])
    else:
        cus = sorted(_candidates(devices, want), key=lambda cu: not cu.channels)

    def taken(cu: Cu) -> int:
        return cu.share(want.pool_id)[0]

    if not most:
        return min(cus, key=taken, default=None)
    filled = (cu for cu in cus if cu.room(want.pool_id) == want.load)
    return next(filled, None) or max(cus, key=taken, default=None)


def _candidates(devices: Sequence[Device], want: Want) -> list[Cu]:
    return [cu for device in devices for cu in device.candidates(want)]


def _rank(device: Device) -> tuple[int, int]:
    used = sum(cu.used for cu in device.cus)
    return _RANK_STEPS * used // (len(device.cus) * FULL_LOAD), device.id
