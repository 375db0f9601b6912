"""Short keys, such as `batch` or `hbm.bandwidth`, and the keys of a scenario that they mean."""

from collections.abc import Iterator

from cyclebed.devices import catalog
from cyclebed.devices.families import FAMILIES
from cyclebed.inputs.spelling import fold
from cyclebed.scenario.tables import MachinesTable, Scenario
from cyclebed.sim.errors import InputError, suggest


def is_short(key: str) -> bool:
    return fold(key).partition(".")[0] not in Scenario.model_fields


def full_key(key: str, settings: Scenario, option: str) -> str:
    """`option` is where the key was given, for a message."""
    meanings: dict[str, list[str]] = {}
    for table, name, rest, short in _places(settings):
        for written in dict.fromkeys((rest, short, f"{name}.{rest}", f"{name}.{short}")):
            meanings.setdefault(written, []).append(f"{table}.{name}.{rest}")
    # What lies within a table, as slo.p99 does, is checked when the scenario is loaded.
    head = max((x for x in meanings if f"{key}.".startswith(f"{x}.")), key=len, default=None)
    found = [full + key[len(head) :] for full in meanings[head]] if head else []
    if len(found) > 1:
        raise InputError(f"{option}: {key} could mean {' or '.join(found)}. Write one of those.")
    if not found:
        raise InputError(
            f"{option}: {key}: the scenario and its machines have no such key."
            f"{suggest(key, [*Scenario.model_fields, *meanings], list_up_to=0)} In full, a key "
            "reads workloads.NAME.batch or machines.GROUP.set.hbm.bandwidth."
        )
    return found[0]


def _places(settings: Scenario) -> Iterator[tuple[str, str, str, str]]:
    """Each key that a short one may mean: its table, whose it is, the key there, and in short."""
    for name, group in settings.machines.items():
        for key in MachinesTable.model_fields:
            yield "machines", name, key, key
        for key in FAMILIES[catalog.load(group.type).family].figures:
            if key not in MachinesTable.model_fields:
                yield "machines", name, f"set.{key}", key
    for name, workload in settings.workloads.items():
        for key in type(workload).model_fields:
            yield "workloads", name, key, key
        written = workload.model_dump(exclude_none=True)
        for inner in ("arrivals", "params"):
            for key in written.get(inner, ()):
                yield "workloads", name, f"{inner}.{key}", key
