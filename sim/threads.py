"""Host threads and processes: plain functions that block in simulated time.

This is the one place that knows greenlet. Runtimes block only through `HostThread.sleep_until`
and `Waiter`, so that threads of another kind can stand behind the same two calls.
"""

import gc
import math
from collections.abc import Callable, Mapping
from typing import Any

from greenlet import GreenletExit, getcurrent, greenlet

from cyclebed.sim.clock import Action, Clock
from cyclebed.sim.errors import Deadlock, Interrupted
from cyclebed.sim.stateful import Stateful
from cyclebed.sim.units import format_time

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000

Reason = str | Callable[[], str]
"""What a thread waits for, in words. A function is asked only when a report is made."""


def current_thread() -> "HostThread":
    thread: HostThread | None = getattr(getcurrent(), "host_thread", None)
    if thread is None:
        raise RuntimeError(
            "This call needs a simulated host thread. Make it inside `with Testbed(...)` or in a "
            "function given to bed.spawn, not in a SimPy process, a callback or a Python thread."
        )
    return thread


class HostProcess(Stateful):
    """Threads that share variables and runtime state. It ends when its first thread does."""

    def __init__(self, name: str, machine: Any, env: Mapping[str, object] | None = None) -> None:
        super().__init__()
        self.name = name
        self.machine = machine
        self.env = {key: str(value) for key, value in (env or {}).items()}
        self.threads: list[HostThread] = []
        self._exit_actions: list[Action] = []

    def on_exit(self, action: Action) -> None:
        self._exit_actions.append(action)

    def exit(self) -> None:
        """Stop the threads that remain, and release what the process held."""
        while self.threads:
            self.threads[-1].stop()
        while self._exit_actions:
            self._exit_actions.pop()()


class Waiter:
    """One wait of one thread. Hand `wake` to whatever will end it, then call `wait`."""

    __slots__ = ("_blocked", "_over", "_thread", "value", "woken")

    def __init__(self, thread: "HostThread") -> None:
        self._thread = thread
        self._blocked = self._over = self.woken = False
        self.value: Any = None

    def wake(self, value: object = None) -> bool:
        """End the wait. False if it was over already: woken, timed out or stopped."""
        if self._over:
            return False
        self._over = self.woken = True
        self.value = value
        if self._blocked:
            self._thread.clock.after(0, self._resume)
        return True

    def wait(self, what: Reason, timeout_ps: int | None = None) -> bool:
        """Block until woken, or return False after the timeout."""
        if self._over:
            return self.woken
        clock = self._thread.clock
        timer = None if timeout_ps is None else clock.after(timeout_ps, self._time_out)
        deadline = clock.now + (timeout_ps or 0)
        self._blocked = True
        try:
            self._thread._block(what)
        finally:
            self._blocked, self._over = False, True
            if timer is not None and clock.now < deadline:
                clock.cancel(timer)
        return self.woken

    def _time_out(self) -> None:
        if not self._over:
            self._over = True
            self._resume()

    def _resume(self) -> None:
        if self._blocked:
            self._thread._enter()


class HostThread:
    """A simulated thread. `Testbed.spawn` returns one, and `Testbed.join` waits for it."""

    def __init__(
        self,
        scheduler: "Scheduler",
        process: HostProcess,
        name: str,
        body: Action | None,
        anchor: "HostThread | None" = None,
    ) -> None:
        self.scheduler = scheduler
        self.clock = scheduler.clock
        self.process = process
        self.name = name
        self.alive = True
        self.waiting_for: Reason = "its turn to start" if body else ""
        self.in_call = ""
        """The API function that it is in."""
        self.worked_ps = 0
        """What its work so far would have taken on a machine of its own."""
        self.held_up_ps = 0
        """How much longer that took, for want of a core or of memory bandwidth."""
        self._anchor = anchor
        self._exit_actions: list[Action] = []
        self._value: object = None
        self._error: BaseException | None = None
        self._joiners: list[Waiter] = []
        self._body = body
        self._greenlet = getcurrent() if body is None else greenlet(self._run, scheduler._hub)
        self._greenlet.host_thread = self  # type: ignore[attr-defined]
        process.threads.append(self)
        scheduler.threads[self] = None

    def __repr__(self) -> str:
        return f"<host thread {self.name}>"

    def sleep_until(self, time_ps: int, what: str = "time to pass") -> None:
        # A thread that has the clock to itself need not switch away and back.
        if not self.alive or self.scheduler.descriptor_checks or not self.clock.skip_to(time_ps):
            Waiter(self).wait(what, time_ps - self.clock.now)

    def join(self, timeout_ps: int | None = None) -> Any:
        """Wait for this thread to end. Returns its value, or raises its exception."""
        if self.alive:
            waiter = Waiter(current_thread())
            self._joiners.append(waiter)
            if not waiter.wait(f"thread {self.name} to end", timeout_ps):
                raise TimeoutError(f"Thread {self.name} has not ended.")
        if self._error:
            self.scheduler.unjoined.pop(self, None)
            raise self._error
        return self._value

    def fork(self, name: str, body: Action) -> "HostThread":
        """Start a thread that may point into this one's C stack. This one must `stop` it.

        greenlet moves a suspended stack away, so the new thread is only ever entered from this
        one, whose stack is then back in its place. Stopping it from elsewhere stops both.
        """
        thread = HostThread(self.scheduler, self.process, name, body, anchor=self)
        self.clock.after(0, thread._start)
        return thread

    def on_exit(self, action: Action) -> None:
        self._exit_actions.append(action)

    def stop(self) -> None:
        """End the thread where it stands. Its `finally` blocks run, but cannot wait."""
        if self._anchor and self._anchor._greenlet is not getcurrent():
            self._anchor.stop()
        self._retire()
        if self._body and self._greenlet and self._greenlet is not getcurrent():
            self._greenlet.parent = getcurrent()
            self._greenlet.throw()

    def _block(self, what: Reason) -> None:
        if not self.alive:
            raise GreenletExit
        self.waiting_for = what
        self.scheduler.check_descriptors()
        forked = self.scheduler._hub.switch()
        while forked:  # not this thread's turn, but that of one which it has forked
            forked = forked._greenlet.switch()
        self.waiting_for = ""

    def _enter(self) -> None:
        if self._anchor:
            self._anchor._greenlet.switch(self)
        else:
            self._greenlet.switch()

    def _start(self) -> None:
        if self.alive:
            self._enter()

    def _run(self) -> None:
        assert self._body
        self.waiting_for = ""
        try:
            self._value = self._body()
        except GreenletExit:
            pass
        except SystemExit as exit_:
            if exit_.code:
                self._error = self.scheduler.unjoined[self] = exit_
        except Exception as error:
            self._error = self.scheduler.unjoined[self] = error
        if self.alive:
            was_first = self is self.process.threads[0]
            self._retire()
            if was_first:
                self.process.exit()
            self.scheduler.check_descriptors()

    def _retire(self) -> None:
        if self.alive:
            self.alive = False
            self.process.threads.remove(self)
            del self.scheduler.threads[self]
            for waiter in self._joiners:
                waiter.wake()
            while self._exit_actions:
                self._exit_actions.pop()()


class Scheduler:
    """Runs the clock, and the threads that wait on it, one at a time."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.threads: dict[HostThread, None] = {}
        """Those alive, oldest first."""
        self.unjoined: dict[HostThread, BaseException] = {}
        """Threads that died of an exception which nobody has seen."""
        self.descriptor_checks: list[Action] = []
        """One for each thread that watches real descriptors, which any thread may write."""
        self._hub = getcurrent()
        self._outer_thread = getattr(self._hub, "host_thread", None)
        self._spawned = 0

    def spawn(self, process: HostProcess, name: str, body: Action) -> HostThread:
        self._spawned += 1
        thread = HostThread(self, process, f"{name}-{self._spawned}", body)
        self.clock.after(0, thread._start)
        return thread

    def run(self, until_ps: int | None = None, *, or_sooner: bool = False) -> bool:
        """Run until that time, or until all is done. Returns whether more is due after it.

        The clock stops `or_sooner` if all is done by then. The caller is not a host thread.
        """
        self.clock.horizon = math.inf if until_ps is None else until_ps
        # Requests live just long enough to set off full collections, which took a third of a run.
        thresholds = gc.get_threshold()
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        try:
            more = self.clock.advance()
        except KeyboardInterrupt:
            raise self.interrupted() from None
        finally:
            gc.set_threshold(*thresholds)
        if self.threads and not more:
            raise self._deadlock()
        self.clock.ran_dry = self.clock.runs_dry and not more
        if until_ps is not None and (more or not or_sooner):
            self.clock.now = until_ps
        return more

    def adopt_caller(self, process: HostProcess, time_limit_ps: int | None) -> HostThread:
        """Make the caller the first thread. The clock then runs whenever the caller blocks."""
        self.clock.horizon = math.inf if time_limit_ps is None else time_limit_ps
        caller = getcurrent()
        self._outer_thread = getattr(caller, "host_thread", None)
        self._hub = greenlet(lambda: self._serve(caller))
        return HostThread(self, process, "main", None)

    def shut_down(self) -> None:
        """End every process, and hand the caller back to whatever it was before."""
        while self.threads:
            next(reversed(self.threads)).process.exit()
        caller = getcurrent()
        if self._hub is not caller:
            self._hub.throw()
        caller.host_thread = self._outer_thread  # type: ignore[attr-defined]

    def check_descriptors(self) -> None:
        for check in self.descriptor_checks:
            check()

    def interrupted(self) -> Interrupted:
        return Interrupted(self._report(f"Interrupted at {format_time(self.clock.now)}."))

    def _serve(self, caller: greenlet) -> None:
        while True:
            error: BaseException
            try:
                error = self._past_limit() if self.clock.advance() else self._deadlock()
            except KeyboardInterrupt:
                error = self.interrupted()
            except Exception as raised:  # by a callback or a SimPy process
                error = raised
            caller.throw(type(error), error, error.__traceback__)

    def _deadlock(self) -> Deadlock:
        when = format_time(self.clock.now)
        return Deadlock(self._report(f"Deadlock at {when}: all threads wait, and nothing is due."))

    def _past_limit(self) -> Deadlock:
        self.clock.now = int(self.clock.horizon)
        return Deadlock(
            self._report(f"The time limit of {format_time(self.clock.now)} has passed.")
        )

    def _report(self, headline: str) -> str:
        lines = [headline]
        for thread in self.threads:
            call = f" in {thread.in_call}" if thread.in_call else ""
            what = thread.waiting_for() if callable(thread.waiting_for) else thread.waiting_for
            doing = f"waits{call} for {what}" if what else f"is running{call}"
            lines.append(f"  {thread.name} ({thread.process.name}) {doing}")
        lines += [f"  {thread.name} died of {error!r}" for thread, error in self.unjoined.items()]
        return "\n".join(lines)
