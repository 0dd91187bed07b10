"""The thread that does all the storing: it cuts what the relay saw into attempts, and labels them.

Nothing that goes wrong here stops it. It is reported, and steps are counted as lost meanwhile.
"""

import contextlib
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from recoup.collect.attempt import Attempt
from recoup.collect.clock import DecisionClock
from recoup.collect.console.link import ConsoleLink
from recoup.collect.console.messages import OUTCOMES, ConsoleCommand
from recoup.collect.recorder import Recorder
from recoup.collect.spool import RUN_KEY, BackgroundChecker
from recoup.core.errors import RecoupError, UsageError
from recoup.core.observation import INSTRUCTION
from recoup.core.policy import TASK
from recoup.core.stream import NS
from recoup.core.vocabulary import Outcome
from recoup.core.wording import counted, listing
from recoup.formats.openpi import last_line, unpack_message
from recoup.formats.shared.tags import untagged
from recoup.workflows.proxy.alarms import Lookout
from recoup.workflows.proxy.inbox import (
    Client,
    Disconnection,
    Exchange,
    Inbox,
    ProxyNotice,
    Tell,
    problem,
)
from recoup.workflows.proxy.rollout import Decision, ProxiedRollout, as_note

MAX_ROBOTS = 64

_POLL_S, _TEND_S, _RETRY_S, _REPEAT_S = 0.02, 0.25, 1.0, 60.0
_STILL_ASKING_NS = 3 * NS


@dataclass(eq=False)
class _Seat:
    """The place of one robot at a time. It lacks what the store has not let it make."""

    clock: DecisionClock
    recorder: Recorder | None = None
    desk: ConsoleLink | None = None
    client: Client | None = None
    rollout: ProxiedRollout | None = None
    last: Attempt | None = None
    heard_ns: int = 0
    refused_at: float = -math.inf


class _Order(NamedTuple):
    """A command. One from the terminal has no seat, and goes to the robot that asked last."""

    time_ns: int
    command: ConsoleCommand
    seat: _Seat | None
    id: str


class Keeper:
    """Empties the inbox into the store. An attempt also ends after `pause_s` without a request."""

    def __init__(
        self,
        inbox: Inbox,
        new_recorder: Callable[[DecisionClock], Recorder],
        now_ns: Callable[[], int],
        tell: Tell,
        alarms: Lookout | None,
        pause_s: float,
        on_quit: Callable[[], object],
    ) -> None:
        self._inbox, self._new_recorder, self._now_ns = inbox, new_recorder, now_ns
        self._tell, self._pause_ns, self._on_quit = tell, pause_s * NS, on_quit
        self._alarms = alarms
        self.kept: list[str] = []
        self.counts = Counter[str]()
        self._orders: deque[_Order] = deque()
        self._unwritten: deque[tuple[str, dict[str, Any]]] = deque()
        self._said: dict[str, float] = {}
        self._tended = -math.inf
        self._closing = False
        self._seats = [_Seat(DecisionClock())]
        self._first = self._furnish(self._seats[0])
        self._checker = BackgroundChecker(self._first.store)
        self._thread = threading.Thread(target=self._run, name="recoup-keeper", daemon=True)
        self._thread.start()

    def order(self, command: ConsoleCommand, seat: _Seat | None = None, id: str = "") -> None:
        """Have a command carried out, after all the steps that came before it was sent."""
        ago_ns = round(max(0, time.time() - command.sent) * NS)
        self._orders.append(_Order(self._now_ns() - ago_ns, command, seat, id))

    def close(self) -> None:
        """Record all that is waiting, and check it."""
        self._closing = True
        self._thread.join()

    def _run(self) -> None:
        while True:
            closing = self._closing
            if time.monotonic() - self._tended >= _TEND_S:
                with self._reported("The recordings could not be looked after"):
                    self._tend()
                self._tended = time.monotonic()
            now_ns = self._now_ns()  # Read first, so that no step overtakes a command in the post.
            order = self._orders[0] if self._orders else None
            if item := self._inbox.take(order.time_ns if order else now_ns):
                with self._reported("A step could not be recorded"):
                    if isinstance(item, Exchange):
                        self._take(item)
                    else:
                        self._see_off(item)
            elif order:
                self._carry_out(self._orders.popleft())
            elif closing:
                return self._finish()
            else:
                time.sleep(_POLL_S)

    @contextlib.contextmanager
    def _reported(self, what: str, attempt: str | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._say(problem(what, error, attempt))

    def _say(self, notice: ProxyNotice) -> None:
        """A trouble that lasts is told once a minute."""
        now, key = time.monotonic(), f"{notice.message[:60]}{notice.attempt}"
        self._said = {said: at for said, at in self._said.items() if now - at < _REPEAT_S}
        if key not in self._said:
            self._said[key] = now
            self._tell(notice)

    def _furnish(self, seat: _Seat) -> Recorder:
        seat.recorder = seat.recorder or self._new_recorder(seat.clock)
        if seat.desk is None:
            with self._reported("The console cannot be served"):
                seat.desk = ConsoleLink(seat.recorder, [s.desk.name for s in self._seats if s.desk])
                seat.desk.publish()
        return seat.recorder

    def _seat_of(self, client: Client) -> _Seat:
        for wanted in (client, None):
            if seat := next((seat for seat in self._seats if seat.client is wanted), None):
                return seat
        if len(self._seats) < MAX_ROBOTS:
            self._seats.append(_Seat(DecisionClock()))
            return self._seats[-1]
        self._say(problem(f"Over {MAX_ROBOTS} robots are asking, so attempts are being cut."))
        self._end(seat := min(self._seats, key=lambda seat: seat.heard_ns))
        return seat

    def _take(self, exchange: Exchange) -> None:
        seat, decision = self._seat_of(exchange.client), None
        seat.client, seat.heard_ns = exchange.client, exchange.answered_ns
        if isinstance(exchange.reply, str):
            why = f"The policy server failed: {last_line(exchange.reply)}."
            self._tell(problem(why))
            return self._end(seat, why)
        if exchange.request is not None:
            with self._reported("A step was passed on, but could not be read"):
                decision = Decision.of(exchange)
        if rollout := seat.rollout:
            other_task = decision and decision.task and rollout.task not in ("", decision.task)
            if other_task or exchange.time_ns - rollout.last_ns > self._pause_ns:
                self._end(seat)
        if decision and not decision.streams:  # Such as a server's own command to reset.
            return seat.rollout.note(decision.rest) if seat.rollout else None
        rollout = seat.rollout = seat.rollout or ProxiedRollout(
            "", exchange.time_ns, exchange.time_ns
        )
        rollout.last_ns = exchange.answered_ns
        seat.clock.move_to(exchange.time_ns)
        if exchange.steered:
            rollout.count(exchange.steered)
        if decision is None:
            rollout.lost += 1
            return None
        rollout.task = rollout.task or decision.task
        self._open(seat, rollout)
        if self._alarms:
            sample = {**decision.streams, TASK: untagged(rollout.task) or self._first.task or ""}
            self._alarms.show(rollout.watch, sample, (exchange.time_ns - rollout.first_ns) / NS)
        rollout.add(decision)
        if rollout.attempt and rollout.attempt.outcome:  # The contract's health rules ended it.
            self._end(seat)
        return None

    def _open(self, seat: _Seat, rollout: ProxiedRollout) -> None:
        if rollout.attempt or time.monotonic() - seat.refused_at < _RETRY_S:
            return
        task = untagged(rollout.task)  # So that a policy trained on tags compares with others.
        metadata: dict[str, Any] = {} if task == rollout.task else {INSTRUCTION: rollout.task}
        with contextlib.suppress(RecoupError):
            if seat.client and isinstance(seat.client.greeting, bytes):
                metadata["server_metadata"] = as_note(unpack_message(seat.client.greeting)) or None
        with self._reported("The store cannot open an attempt, so steps are being lost"):
            attempt = self._furnish(seat).attempt(task=task, metadata=metadata)
            rollout.attempt, rollout.watch.attempt = attempt, attempt.id
            said = f"Recording '{attempt.task}'." if attempt.task else "Recording."
            self._tell(ProxyNotice(kind="recording", message=said, attempt=attempt.id))
        if rollout.attempt is None:
            seat.refused_at = time.monotonic()

    def _see_off(self, gone: Disconnection) -> None:
        for seat in (seat for seat in self._seats if seat.client is gone.client):
            cut = gone.cut and gone.time_ns - seat.heard_ns < _STILL_ASKING_NS
            why = "The server or the proxy ended the connection while the robot was still asking."
            self._end(seat, why if cut else "")
            seat.client = None

    def _end(self, seat: _Seat, cut_short: str = "") -> None:
        if (rollout := seat.rollout) is None:
            return
        self._flush(rollout)
        if rollout.lost:
            self._open(seat, rollout)  # Even with nothing in it, the attempt is on record.
        attempt = seat.last = rollout.attempt
        seat.rollout = None
        self.counts.update(steps=rollout.steps, lost_steps=rollout.lost)
        self.counts.update(guided_steps=rollout.guided, fallbacks=rollout.fallbacks.total())
        if self._alarms:
            self._alarms.end(rollout.watch)
        if attempt is None:
            self._tell(problem(f"An attempt of {counted(rollout.lost, 'step')} was not kept."))
            return
        if rollout.lost:
            attempt.add_finding(rollout.loss(self._first.contract.budgets.frame_loss))
        if rollout.left_out:
            self._say(problem(f"A recording has no place for {listing(rollout.left_out)}."))
        if cut_short:
            attempt.finish(Outcome.INCOMPLETE, author="recorder", note=cut_short)
        if metadata := rollout.metadata():
            try:
                attempt.annotate(**metadata)
            except Exception:
                self._unwritten.append((attempt.id, metadata))
        with self._reported("The attempt was not kept whole", attempt.id):
            attempt.close()
            self.kept.append(attempt.id)
            lost = f", and {rollout.lost:,} lost" if rollout.lost else ""
            said = f"Kept {counted(rollout.steps, 'step')}{lost}. Outcome: {attempt.outcome}."
            self._tell(ProxyNotice(kind="kept", message=said, attempt=attempt.id))
        self._checker.ask(str(attempt.metadata[RUN_KEY]))

    def _carry_out(self, order: _Order) -> None:
        seat, refusal = order.seat or max(self._seats, key=lambda seat: seat.heard_ns), ""
        try:
            self._obey(seat, order.command, order.time_ns)
        except Exception as error:
            self._tell(notice := problem("Not done", error))
            refusal = notice.message.removeprefix("Not done: ")
        if order.seat and seat.desk:
            seat.desk.reply(order.id, refusal)
            self._tended = -math.inf

    def _obey(self, seat: _Seat, command: ConsoleCommand, time_ns: int) -> None:
        if command.verb == "quit":
            self._on_quit()
            return
        if command.verb == "start":
            self._end(seat)
            return
        attempt = seat.rollout.attempt if seat.rollout else seat.last
        if command.verb not in (*OUTCOMES, "onset"):
            raise UsageError(f"The proxy has no '{command.verb}'.", "It only watches the robot.")
        if attempt is None and command.verb in OUTCOMES:
            self._end(seat)  # The store has refused it, but the rollout is over all the same.
        if attempt is None or command.attempt not in (None, attempt.id):
            raise UsageError("There is no such attempt to mark.", "Label it afterwards instead.")
        if command.verb == "onset":
            if attempt.closed:
                raise UsageError("That attempt has ended.", "Mark its onset as you review it.")
            attempt.onset(ago_s=command.ago_s + (seat.clock.now_ns() - time_ns) / NS)
            return
        outcome, fields = OUTCOMES[command.verb], command.label_fields()
        label, was_open = attempt.checked_label(outcome, **fields), not attempt.closed
        if seat.rollout:
            attempt.finish(outcome, **fields)
            self._end(seat)
        if not (was_open and self.kept[-1:] == [attempt.id]):  # It did not go into the recording.
            attempt.add_label(label)
            self._tell(
                ProxyNotice(kind="labelled", message=f"Outcome: {outcome}.", attempt=attempt.id)
            )

    def _tend(self) -> None:
        """Four times a second: put the rows on the disk, and talk to the consoles."""
        self._note_alarms()
        self._write_metadata()
        for seat in self._seats:
            if seat.client and not self._inbox and self._now_ns() - seat.heard_ns > self._pause_ns:
                with self._reported("The attempt could not be ended"):
                    self._end(seat)
                seat.client = None
            if seat.rollout:
                self._flush(seat.rollout)
            if seat.desk:
                with self._reported("The console cannot be served"):
                    for id, command in seat.desk.commands():
                        self.order(command, seat, id)
                    seat.desk.publish()

    def _flush(self, rollout: ProxiedRollout) -> None:
        if (failure := rollout.flush()) and rollout.attempt:
            what = "The recording cannot be written, so steps are being lost"
            self._say(problem(what, failure, rollout.attempt.id))

    def _note_alarms(self) -> None:
        while self._alarms and not self._alarms.raised.empty():
            watch = self._alarms.raised.get()
            self.counts["alarms"] += 1
            if not (watch.alarm and watch.attempt):
                continue
            for rollout in (seat.rollout for seat in self._seats):
                if rollout and rollout.watch is watch and rollout.attempt:
                    rollout.attempt.request_intervention(watch.alarm.reason)
            said = {"alarm": watch.alarm.reason, "alarm_s": round(watch.alarm_s, 3)}
            self._unwritten.append((watch.attempt, said))

    def _write_metadata(self) -> None:
        """What the store refuses waits for the next time."""
        with self._reported("Some metadata cannot be kept yet"):
            while self._unwritten:
                id, metadata = self._unwritten[0]
                self._first.store.set_metadata([id], metadata)
                self._unwritten.popleft()

    def _finish(self) -> None:
        for seat in self._seats:
            with self._reported("The attempt could not be ended"):
                self._end(seat)
        if self._alarms:
            self._alarms.close()
            self._note_alarms()
        self._write_metadata()
        self._checker.stop()  # Each recorder takes in what is left as it closes.
        for seat in self._seats:
            with self._reported("The console cannot be served"):
                if seat.desk:
                    seat.desk.close()
            with self._reported("Some attempts wait in the store's spool until the next start"):
                if seat.recorder:
                    seat.recorder.close()
