"""Loops that ask again and again whether work has ended. Their repeats are charged in one step."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from cyclebed.runtimes.native.processes import Thread
from cyclebed.sim.threads import Waiter, current_thread
from cyclebed.sim.units import US

_REPEATS = 3
_TRIAL_POLLS = 1100
"""Many loops spin for up to 1,024 turns and then sleep. One whose turns are skipped never would."""
# A loop that reads the clock may be waiting for that too, so it is let run now and then.
_LEAST_SKIP_PS, _SKIPPED_SHARE = 20 * US, 0.02


@dataclass
class _Loop:
    """What one thread has asked since anything changed."""

    changes: int
    start_ps: int
    times_ps: dict[object, list[int]] = field(default_factory=dict)


_loops: "WeakKeyDictionary[Thread, _Loop]" = WeakKeyDictionary()


def is_spinning(thread: Thread) -> bool:
    """Whether it has asked again and again, and nothing has changed since."""
    loop, process = _loops.get(thread), thread.process
    if not loop or loop.changes != process.supervisor.changes or not process.outstanding:
        return False
    return any(len(each) == _REPEATS for each in loop.times_ps.values())


def in_vain(thread: Thread) -> None:
    """For a system call that found nothing, and did not wait. It must take time, or none passes."""
    thread.work(thread.process.host.machine.spec.whole("os.call"))
    skip(thread, (thread.notice.number, thread.notice.arguments[0]), "")


def skip(thread: Thread, question: object, function: str) -> None:
    """Hear that it was told to wait. If it has been before, let it spin until something changes."""
    process, now = thread.process, thread.clock.now
    supervisor, machine, loop = process.supervisor, process.host.machine, _loops.get(thread)
    thread.is_polling = True
    if not loop or loop.changes != supervisor.changes:
        loop = _loops[thread] = _Loop(supervisor.changes, now)
        thread.has_read_clock = False
    times_ps = loop.times_ps[question] = [*loop.times_ps.get(question, ()), now][-_REPEATS:]
    if len(times_ps) < _REPEATS or not process.outstanding:
        return
    thread.polls_in_vain += 1
    if thread.gives_up_spinning or thread.polls_in_vain < _TRIAL_POLLS:
        return
    period_ps = times_ps[-1] - times_ps[-2]
    most_ps = max(_LEAST_SKIP_PS, round(_SKIPPED_SHARE * (now - loop.start_ps)))
    supervisor.pollers.append(waiter := Waiter(current_thread()))
    waiter.wait("its requests, which it polls", most_ps if thread.has_read_clock else None)
    skipped_ps = thread.clock.now - now
    for each in loop.times_ps.values():
        each[:] = [time_ps + skipped_ps for time_ps in each]
    machine.cpu.cores.meter.add(now, now + skipped_ps, skipped_ps)
    if function:
        totals = machine.recorder.calls[function]
        totals.count += skipped_ps // period_ps
        totals.time_ps += skipped_ps
