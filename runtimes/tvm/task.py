"""One task of a launch: how far it has come, and where its time has gone."""

from cyclebed.sim.threads import HostThread, Waiter


class Task:
    def __init__(self, number: int, kernel: str, launcher: HostThread) -> None:
        self.number = number
        self.name = f"{launcher.name}/task{number}"
        self.thread = launcher
        """Until a worker is given the task."""
        self.at_barrier: Waiter | None = None
        self.ending = ""
        """How it ended, in words, once it has."""
        self.error: str | None = None
        """Its thread's last error, if it returned a failure."""
        self.busy_ps = self.contention_ps = self.barrier_ps = 0
        self._kernel = kernel
        self._recorder = launcher.process.machine.recorder
        self._track = f"{launcher.process.machine.name}/{self.name}"
        self._marks = 0, 0, 0

    def begin_phase(self) -> None:
        """A phase runs from the task's start or a barrier to the next barrier or its end."""
        thread = self.thread
        self._marks = thread.clock.now, thread.worked_ps, thread.held_up_ps

    def end_phase(self, end_ps: int) -> int:
        """Returns how long it was busy in this one."""
        thread, (start_ps, worked_ps, held_up_ps) = self.thread, self._marks
        busy_ps = thread.worked_ps - worked_ps
        self.busy_ps += busy_ps
        self.contention_ps += thread.held_up_ps - held_up_ps
        if end_ps > start_ps:
            self._recorder.span(self._track, self._kernel, start_ps, end_ps)
        return busy_ps

    def waited_at_barrier(self, since_ps: int) -> None:
        now_ps = self.thread.clock.now
        self.barrier_ps += now_ps - since_ps
        if self.thread.name != self.name:  # a worker's calls are drawn on this track already
            self._recorder.span(self._track, "TVMBackendParallelBarrier", since_ps, now_ps)
