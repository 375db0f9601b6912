"""`cyclebed.size`: what should be bought for a model, a load and an SLO?"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.devices.spec import Spec
from cyclebed.published.statements import chip_of
from cyclebed.reports.study import Study
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError, NoTimes
from cyclebed.sim.units import RATE
from cyclebed.studies.plan import planning
from cyclebed.studies.planning import answer
from cyclebed.studies.planning.option import Option, price_per_hour
from cyclebed.studies.sizing import climb
from cyclebed.studies.sizing.work import GROUP, WORKLOAD, Length, work_for
from cyclebed.workloads.arrivals.tables import Replayed
from cyclebed.workloads.arrivals.times import Replay


def size(
    model: str | Path | Mapping[str, Any] | Sequence[object],
    *,
    slo: Mapping[str, object],
    rate: str | None = None,
    trace: str | Path | None = None,
    input_tokens: Length = None,
    output_tokens: Length = None,
    seq_len: Length = None,
    on: str | Path | Sequence[str | Path] = (),
    server: str | None = None,
    spare: int = 0,
    prices: Mapping[str, str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    steps: Length = None,
    beams: int | None = None,
    images: int | None = None,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
) -> Study:
    """Plan for a model at a `rate`, as in "40/s", within an `slo`, as in {"p99": "20 ms"}.

    It chooses the type and number of machines, the batch size, tp and buckets. `on` names the types
    to choose among, and by default is all that have a price. A `trace` gives the requests, at its
    own pace unless there is a `rate` too. Lengths are numbers or distributions, as in a scenario.
    """
    if not (isinstance(slo, Mapping) and slo):
        raise InputError('Give an SLO, as in --slo p99=20ms or slo={"p99": "20 ms"}.')
    if not (rate or trace):
        raise InputError("Give the load: a rate, as in --rate 40/s, or a log with --trace.")
    types = [on] if isinstance(on, str | Path) else list(on)
    given = {"input_tokens": input_tokens, "output_tokens": output_tokens, "seq_len": seq_len}
    others = {"server": server, "steps": steps, "beams": beams, "images": images}
    sizes = {k: v if isinstance(v, int) else list(v) for k, v in (shapes or {}).items()}
    keys = {**given, **others, "shapes": sizes or None}
    work = work_for(model, {key: value for key, value in keys.items() if value is not None})
    arrivals = {"kind": "trace", "file": trace} if trace else {"kind": "poisson", "rate": rate}
    name = Path(model).name if isinstance(model, str | Path) else "a model"
    document = {
        "name": name,
        "duration": None if trace else "1 s",
        "prices": dict(prices) if prices else None,
        "machines": {GROUP: {"type": types[0] if types else "inf2.xlarge"}},
        "workloads": {WORKLOAD: work.table | {"arrivals": arrivals, "slo": dict(slo)}},
    }
    settings = _loaded(document, {})
    if trace and rate:
        pace = {f"workloads.{WORKLOAD}.arrivals.{k}": v for k, v in _pace(settings, rate).items()}
        settings = _loaded(document, pace)

    by_chip: dict[str, dict[str, tuple[Spec, float | None]]] = {}
    for machine in types or catalog.names():
        own = _loaded(settings.resolved(), {f"machines.{GROUP}.type": machine})
        spec = catalog.load(whole_name := own.machines[GROUP].type)
        price = price_per_hour(own, GROUP, spec)
        if types or (price and chip_of(spec)):
            by_chip.setdefault(chip_of(spec) or whole_name, {})[whole_name] = spec, price
    with _naming_arguments():
        settings, notes = work.completed(settings)
    with planning(settings, "", spare, False, jobs, scheduler) as terms:
        tried = terms.executor.map(
            lambda machines: climb.on_one_chip(work, settings, machines, terms), by_chip.values()
        )
        options = _worth_listing(tried, are_named=bool(types))
        with _naming_arguments():
            found = answer.cheapest_fleet(options)
    found |= {"notes": found["notes"] + notes, "made_scenario": True}
    return answer.study(options, terms, found)


def _loaded(document: Mapping[str, Any], keys: Mapping[str, object]) -> Scenario:
    with _naming_arguments():
        return scenarios.load(document, keys, limited=False)


@contextmanager
def _naming_arguments() -> Iterator[None]:
    """In messages, since the caller has seen no scenario."""
    try:
        yield
    except InputError as error:
        text = str(error).replace(f"workloads.{WORKLOAD}.arrivals.file", "trace")
        text = text.replace(f"workloads.{WORKLOAD}.arrivals.", "")
        text = text.replace(f"workloads.{WORKLOAD}.", "").replace(f"workloads.{WORKLOAD}: ", "")
        text = text.replace('rate = "5/s"', "--rate 5/s")
        raise InputError(text.replace(f"machines.{GROUP}.type", "on")) from None


def _pace(settings: Scenario, rate: str) -> dict[str, object]:
    """The keys that give its trace that mean rate."""
    arrivals = getattr(settings.workloads[WORKLOAD], "arrivals", None)
    assert isinstance(arrivals, Replayed)
    try:
        own_per_s = Replay.of(arrivals, ()).about.get("mean_per_s")
    except NoTimes:
        own_per_s = None
    return {"speed": RATE.parse(rate) / own_per_s} if own_per_s else {"rate": rate}


def _worth_listing(by_chip: list[list[Option]], are_named: bool) -> list[Option]:
    """That a setting does not fit is no news, unless none does. The largest then tells most.

    Machines that were named are not dropped without a word.
    """
    options = [option for each in by_chip for option in each]
    if not (able := [option for option in options if not option.fault]):
        return options[-1:]
    unable = (each for each in by_chip if are_named and all(option.fault for option in each))
    return able + [option for each in unable for option in each[-1:]]
