"""Streams arrive, take their CUs through XRM, run for their session, and leave."""

from functools import partial
from typing import Any

from cyclebed.devices.fpga.video import Format
from cyclebed.runtimes.xrt.constants import ERT_CMD_STATE_ERROR
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import SECOND, ticks
from cyclebed.workloads.arrivals import start_arrivals
from cyclebed.workloads.arrivals.tables import Closed, Open, Replayed
from cyclebed.workloads.arrivals.times import Replay
from cyclebed.workloads.distributions import mean_ps
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.serving.clients import Retries
from cyclebed.workloads.transcode.admission import Admission, Ticket
from cyclebed.workloads.transcode.device import CLOSURES
from cyclebed.workloads.transcode.frames import FrameLog, Stream
from cyclebed.workloads.transcode.ladder import Ladder, in_words
from cyclebed.workloads.transcode.placement import Choice
from cyclebed.workloads.transcode.pool import Booking, DevicePool
from cyclebed.workloads.transcode.sessions import Source
from cyclebed.workloads.transcode.summary import Entry, rejected_interval, summarise
from cyclebed.workloads.transcode.table import LadderTable, TranscodeTable

_STAGES = ("admission", "session")
_SESSION, _TIMEOUT, _CUT_OFF = "session_s", "timeout", ERT_CMD_STATE_ERROR.name


class Lifecycle:
    def __init__(
        self, name: str, table: TranscodeTable, group: Group, simulation: Simulation
    ) -> None:
        if Admission not in group.servers:
            group.servers[Admission] = Admission(group, simulation)
        self._admission: Admission = group.servers[Admission]
        self._pool: DevicePool = self._admission.pool
        self._name, self._table = name, table
        self._clock, self._recorder = simulation.clock, simulation.recorder

        self._entries = [self._entry(each, group) for each in table.ladders]
        if len({entry.ladder.name for entry in self._entries}) < len(self._entries):
            raise InputError("Two ladders of the mix are alike, or have one name. Name them apart.")
        self._source = Source(name, table, self._entries, _mean_session_ps(table))
        self._admission.workloads[self._source] = self
        self._lines = [self._admission.lines[entry] for entry in self._entries]
        self._running, self._off_air = self._recorder.level(), self._recorder.level()
        self._peak = self._interruptions = 0
        self._warned = False

        self._log = self._recorder.request_log(name, _STAGES)
        self._log.has_queue, self._log.is_awaited = True, False
        self._log.is_stuck = lambda: any(map(self._is_stuck, self._entries))
        self._log.columns = ("ladder",)
        self._log.summaries.append(self._summarise)
        self._log.series = {"streams running": self._running}
        self._sessions = self._source.sessions(simulation.streams, name)
        self._retries = Retries(table, self._log, simulation)
        self._arrivals = start_arrivals(
            table.arrivals,
            self._log,
            simulation,
            self._arrive,
            needs=() if table.session else (_SESSION,),
            session_ps=self._source.mean_session_ps,
        )
        first, *others = (entry.ladder for entry in self._entries)
        if table.session and len(first.parts) == 1 and not others:  # or they may pack better
            streams = (self._log.offered_per_s or 0) * self._source.mean_session_ps / SECOND
            self._log.machines_filled = streams * self._pool.machines_for(first)
        if table.steady_start and simulation.cold_start:
            raise InputError("steady_start and cold_start contradict each other. Choose one.")

    def _entry(self, table: LadderTable, group: Group) -> Entry:
        outputs = [table.input] if table.outputs is None else table.outputs
        lookahead = self._table.lookahead if table.lookahead is None else table.lookahead
        work = f"to {', '.join(outputs)}" if outputs else "decode only"
        name = table.name or f"{table.input} {work}"
        formats = [Format.parse(each) for each in outputs]
        most = self._pool.devices[0].most
        ladder = Ladder(group.spec, name, Format.parse(table.input), formats, lookahead, most)
        for warning in ladder.warnings:
            self._recorder.warn(warning)
        if resource := ladder.impossible:
            self._recorder.warn(
                f"{name} can never run: it needs more {in_words(resource)} than a stream can have."
            )
        self._pool.add(ladder, self._table.placement)
        return Entry(
            ladder, table.weight, FrameLog(ticks(self._table.frame_deadline), ladder.hold_ps)
        )

    def place(self, ticket: Ticket, choice: Choice) -> None:
        """The room is booked at once, or streams that arrive together would all go for the same."""
        self._disarm(ticket)
        booking = self._pool.book(ticket.session.entry.ladder, choice)
        booking.devices[0].daemon.request(partial(self._admit, ticket, booking))

    def run(self, ticket: Ticket, booking: Booking, start_ps: int) -> None:
        stream = Stream(booking, start_ps + ticket.session.phase_ps, ticket.session.entry.frames)
        self._admission.start(stream, ticket)
        self._change_running(+1)
        self._check_rating(booking)
        assert ticket.end_ps is not None
        ticket.timer = self._clock.at(ticket.end_ps, partial(self._complete, ticket, stream))

    def cut_off(self, ticket: Ticket, stream: Stream) -> None:
        self._disarm(ticket)
        self._stop(stream)
        self._off_air.change(+1)
        self._interruptions += self._clock.now >= self._recorder.warmup_ps
        self._fail(ticket, _CUT_OFF)

    def _arrive(self, request: Request) -> None:
        session = next(self._sessions)
        if not self._table.session:
            session = session._replace(length_ps=round(request.sizes[_SESSION] * SECOND))
        ticket, entry = Ticket(session, request), session.entry
        request.values = (entry.ladder.name,)
        entry.present += 1
        if self._is_measured(ticket):
            entry.offered += 1
            entry.unanswered[request.id] = self._clock.now
        self._seek_room(ticket)

    def _seek_room(self, ticket: Ticket, *, has_asked: bool = False) -> None:
        table, ladder = self._table, ticket.session.entry.ladder
        if self._admission.lines[ticket.session.entry]:
            self._admission.offer_room()  # what has come free at this instant is theirs first
        choice = self._pool.choose(ladder)
        if not choice.short:
            self.place(ticket, choice)
        elif table.wait and not ladder.impossible:
            if table.queue_limit is None or sum(map(len, self._lines)) < table.queue_limit:
                self._wait(ticket)
            else:
                self._fail(ticket, choice.short)
        elif has_asked or choice.short in CLOSURES:
            self._fail(ticket, choice.short)
        else:  # even a no comes from a daemon, which may have freed some room by then
            daemon = self._pool.devices[choice.numbers[0]].daemon
            daemon.request(partial(self._seek_room, ticket, has_asked=True))

    def _wait(self, ticket: Ticket) -> None:
        self._admission.line_up(ticket)
        timeout, now = self._table.timeout, self._clock.now
        if ends_ps := [t for t in (timeout and now + ticks(timeout), ticket.end_ps) if t]:
            end_ps = max(min(ends_ps), now)
            ticket.timer = self._clock.at(end_ps, partial(self._stop_waiting, ticket), rank=2)

    def _stop_waiting(self, ticket: Ticket) -> None:
        ticket.timer = None
        del self._admission.lines[ticket.session.entry][ticket]
        if not self._is_over(ticket):
            self._retries.count("timeouts", ticket.request)
        self._fail(ticket, _TIMEOUT)

    def _admit(self, ticket: Ticket, booking: Booking) -> None:
        """The daemon has answered. A fault may have come first."""
        request, entry, now = ticket.request, ticket.session.entry, self._clock.now
        if self._is_over(ticket):
            self._admission.release(booking)
            self._fail(ticket, _CUT_OFF)
            return
        if any(device.closure for device in booking.devices):
            self._admission.release(booking)
            self._seek_room(ticket)
            return
        if ticket.start_ps is None:
            ticket.start_ps = now
        else:
            self._off_air.change(-1)
        if request:
            request.progress = booking.devices[0].machine.name, [ticket.start_ps]
            if request.id in entry.unanswered:
                entry.admitted += 1
                entry.wait_ps.add(now - entry.unanswered.pop(request.id))
        self.run(ticket, booking, now)

    def _complete(self, ticket: Ticket, stream: Stream) -> None:
        self._stop(stream)
        self._finish(ticket, Status.COMPLETED)
        if ticket.request and self._arrivals.waits_for_answers:  # once its room is free
            stream.booking.devices[0].daemon.request(partial(self._arrivals.answered, 1))

    def _stop(self, stream: Stream) -> None:
        self._admission.stop(stream)
        self._change_running(-1)
        stream.booking.devices[0].daemon.request(partial(self._admission.release, stream.booking))

    def _fail(self, ticket: Ticket, cause: str) -> None:
        """An attempt has come to nothing, for a fault, a timeout or the resource that is short."""
        if not ticket.session.entry.ladder.impossible and self._retries.schedule(
            ticket.request, ticket.retries, partial(self._seek_room, ticket), ticket.end_ps
        ):
            ticket.retries += 1
            return
        if ticket.end_ps is None:
            self._turn_away(ticket, cause)
            away_ps = ticket.session.length_ps
        else:
            away_ps = max(ticket.end_ps - self._clock.now, 0)
            self._off_air.change(-1)
            if self._clock.now >= self._recorder.warmup_ps and not self._is_measured(ticket):
                self._recorder.warn(
                    f"{self._name}: a fault ended streams from the warm-up or the steady start. "
                    "They count in interruptions, but not as failed, and not against the SLO."
                )
            self._finish(ticket, Status.FAILED, _CUT_OFF)
        if ticket.request and isinstance(clients := self._table.arrivals, Closed):
            # Asking again at once, it would be turned away thousands of times a second.
            delay_ps = 0 if mean_ps(clients.think) else max(away_ps, 1)
            self._clock.after(delay_ps, partial(self._arrivals.answered, 1))

    def _turn_away(self, ticket: Ticket, cause: str) -> None:
        assert ticket.request
        entry = ticket.session.entry
        since_ps = entry.unanswered.pop(ticket.request.id, None)
        if cause == _TIMEOUT and since_ps is not None:
            entry.wait_ps.add(self._clock.now - since_ps)
        if cause in (_TIMEOUT, *CLOSURES):
            self._finish(ticket, Status.FAILED, cause)
            return
        if since_ps is not None:
            entry.rejected[cause] += 1
            entry.fragmented += self._pool.is_fragmented_for(entry.ladder)
        could_wait = self._table.wait and not entry.ladder.impossible
        self._finish(ticket, Status.REJECTED, "queue full" if could_wait else in_words(cause))

    def _finish(self, ticket: Ticket, status: Status, reason: str = "") -> None:
        ticket.session.entry.present -= 1
        if request := ticket.request:
            machine, marks_ps = request.progress
            marks_ps = self._log.ending_now(marks_ps, self._clock.now)
            self._log.finish([request], machine, status, marks_ps, reason)

    def _disarm(self, ticket: Ticket) -> None:
        if ticket.timer is not None:
            self._clock.cancel(ticket.timer)
            ticket.timer = None

    def _is_over(self, ticket: Ticket) -> bool:
        return ticket.end_ps is not None and ticket.end_ps <= self._clock.now

    def _is_measured(self, ticket: Ticket) -> bool:
        return ticket.request is not None and ticket.request.arrival_ps >= self._recorder.warmup_ps

    def _change_running(self, by: int) -> None:
        if self._clock.now > self._recorder.warmup_ps:
            self._peak = max(self._peak, round(self._running.value))
        self._running.change(by)

    def _check_rating(self, booking: Booking) -> None:
        shares = (share for device in booking.devices for share in device.rated_shares.values())
        if not self._warned and any(share > 1 + 1e-6 for share in shares):
            self._warned = True
            ladder = booking.ladder
            most = ladder.rating or f"at most {min(ladder.ceilings.values())}"
            self._recorder.warn(
                f"{self._name}: XRM admitted more streams than the card is rated for. For "
                f"{ladder.name}, that is {most} a card. Real cards may not keep up, so this "
                "density is too hopeful."
                if ladder.outputs
                else f"{self._name}: there is no rating for {ladder.name}, and a card is rated for "
                f"{most} streams of any kind. Above that, only memory and XRM's count limit them "
                "here, so try this density on a real card."
            )

    def _is_stuck(self, entry: Entry) -> bool:
        """Whether a ladder's line, however short, has a stream whose wait has no end in sight."""
        oldest = next(iter(self._admission.lines[entry]), None)
        if oldest is None or self._table.timeout:
            return False
        # A run without a duration ends when nothing more can happen.
        if not self._recorder.has_duration or self._pool.choose(entry.ladder).short in CLOSURES:
            return True
        longest_ps = entry.wait_ps.statistic("max") if entry.wait_ps.count else 0
        usual_ps, now = max(2 * longest_ps, self._source.mean_session_ps), self._clock.now
        return now - oldest.since_ps > min(usual_ps, (now - self._recorder.warmup_ps) / 2)

    def _offered_streams(self, last_arrival_ps: int) -> float | None:
        """Those that would run at once if none were turned away, by Little's law."""
        arrivals, session_ps = self._table.arrivals, self._source.mean_session_ps
        if isinstance(arrivals, Closed):
            streams = arrivals.clients * session_ps / (session_ps + mean_ps(arrivals.think))
        elif self._log.offered_per_s is not None:
            streams = self._log.offered_per_s * session_ps / SECOND
        else:
            end_ps = self._clock.now if self._recorder.has_duration else last_arrival_ps
            if (span_ps := end_ps - self._recorder.warmup_ps) <= 0:
                return None
            streams = sum(entry.offered for entry in self._entries) * session_ps / span_ps
        if isinstance(arrivals, Open | Closed) and arrivals.count and not self._table.steady_start:
            return min(streams, arrivals.count)
        return streams

    def _summarise(self) -> dict[str, Any]:
        peak = max(self._peak, round(self._running.value))
        ledger, in_flight = self._log.read()
        rows, session_ps = ledger.rows(in_flight), self._source.mean_session_ps
        measured = rows[rows.arrival_ps >= self._recorder.warmup_ps]
        whole = summarise(self._table, self._entries, self._pool, self._clock.now)
        self._off_air.change(0)
        return whole | {
            "offered_streams": self._offered_streams(int(measured.arrival_ps.max(initial=0))),
            "interruptions": self._interruptions,
            "rejected_share_ci": rejected_interval(measured, whole["rejected_share"], session_ps),
            "streams_running": {"mean": self._running.mean(), "peak": peak},
            "off_air_s": self._off_air.total() / SECOND,
        }


def _mean_session_ps(table: TranscodeTable) -> float:
    if table.session:
        return mean_ps(table.session)
    assert isinstance(table.arrivals, Replayed)
    sessions_s = Replay.of(table.arrivals, (_SESSION,)).sizes.get(_SESSION)
    if sessions_s is None:
        raise InputError(
            f"{table.arrivals.file} has no column of session lengths. Name it in the arrivals, as "
            f'in columns = {{ {_SESSION} = "length" }}, or give a session = "10 min".'
        )
    return float(sessions_s.sum()) / max(len(sessions_s), 1) * SECOND
