"""An attempt in progress: its phases, takeovers, health and outcome."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from recoup.collect.campaign.campaign import Ticket
from recoup.collect.capture import Capture, CaptureSettings, log
from recoup.collect.health import Alert, Response
from recoup.collect.timeline import marked
from recoup.core.errors import LabelError
from recoup.core.label import Label
from recoup.core.policy import TASK, Monitor
from recoup.core.settings import parse_settings
from recoup.core.stream import NS, Picture
from recoup.core.vocabulary import FAILURES, SUCCESSES, Cause, LabelSource, Outcome, Quality, Role
from recoup.formats.recording.layout import RecordingStart
from recoup.store.record import Record

_CANCELLING = (KeyboardInterrupt, SystemExit, GeneratorExit)


@dataclass(frozen=True)
class RecorderHooks:
    """The recorder's side of an attempt. `keep` gets None for a recording that was not sealed."""

    author: str
    source: LabelSource
    monitor: Monitor | None
    problems: Callable[[Label], list[str]]
    annotate: Callable[[Mapping[str, Any]], dict[str, JsonValue]]
    add_label: Callable[[Label], None]
    keep: Callable[[Label | None, bool], None]
    result: Callable[[], Record]


class Attempt(Capture):
    """One try, from `Recorder.attempt`. It is kept however it ends; the first outcome stands."""

    def __init__(
        self,
        path: Path,
        opening: RecordingStart,
        settings: CaptureSettings,
        hooks: RecorderHooks,
        ticket: Ticket,
    ) -> None:
        self.id, self.retry_of, self.slot = opening.id, opening.retry_of, ticket.slot
        self.policy = ticket.policy
        """In a blind comparison, the name of the policy to run. Show it to nobody."""
        self.task, self.metadata = opening.task, dict(opening.metadata)
        self.alerts: list[Alert] = []
        """Every alert so far."""
        self.intervention_requested: str | None = None
        """Why a takeover is asked for, until somebody takes over."""
        self.closed = False
        self._hooks = hooks
        self._label: Label | None = None
        self._span: tuple[int, int] | None = None
        self._others: list[Label] = []
        self._late: list[Label] | None = []
        self._added: dict[str, JsonValue] = {}
        self._paused_ns: int | None = None
        self._intended: Any = None
        self._corrections: int | None = None
        self._pictures: dict[str, Picture] = {}
        if hooks.monitor:
            hooks.monitor.reset()
        super().__init__(path, opening, settings)

    def __repr__(self) -> str:
        return f"Attempt({self.id!r}, {self.outcome or 'open'})"

    @property
    def outcome(self) -> Outcome | None:
        """How it ended, once that has been said."""
        return self._label.outcome if self._label else None

    @property
    def paused(self) -> bool:
        """See `Capture.paused`."""
        return self._paused_ns is not None

    @property
    def taken_over(self) -> bool:
        """Whether somebody has taken over and not handed back."""
        return self._corrections is not None

    def annotate(self, **metadata: Any) -> None:
        """Add metadata. This writes to the ledger, so do it before or after the loop."""
        self._added |= self._hooks.annotate(metadata)
        self.metadata = self.metadata | self._added  # The console's thread may be reading it.

    def add_label(self, label: Label) -> None:
        """Keep another author's label too, such as a simulator's or a success detector's."""
        with self._lock:
            (self._add_late if self.closed else self._others.append)(self._checked(label))

    def phase(self, name: str) -> None:
        """Begin a phase of the task. It lasts until the next."""
        self.event("phase", name)

    def control_mode(self, name: str) -> None:
        """Record the control mode from now on."""
        self.event("control_mode", name)

    def onset(self, *, ago_s: float = 0.0) -> None:
        """Mark where things began to go wrong. The earliest mark becomes the label's onset."""
        self._event(max(self.opened_ns, self._now_ns() - round(ago_s * NS)), "onset", "", {})

    def request_intervention(self, trigger: str, *, intended_action: Any = None) -> None:
        """Ask for a takeover. The loop sees it as `intervention_requested`, and decides."""
        with self._lock:
            if not (self.intervention_requested or self.taken_over):
                self.event("intervention_requested", trigger)
                self.intervention_requested, self._intended = trigger, intended_action

    def take_over(self, trigger: str | None = None, *, intended_action: Any = None) -> None:
        """Begin an intervention. By default the policy's intention is the last logged action."""
        with self._lock:
            if self.taken_over:
                return
            known = (intended_action, self._intended, self._last(Role.ACTION))
            self.event(
                "takeover",
                trigger or self.intervention_requested or "operator",
                state_before=self._last(Role.STATE),
                intended_action=next((each for each in known if each is not None), None),
            )
            self.intervention_requested, self._intended, self._corrections = None, None, 0

    def hand_back(self, result: str = "handed back", *, correction: Any = None) -> None:
        """End an intervention. By default the correction is the actions logged during it."""
        with self._lock:
            if self.taken_over:
                done = {"logged_actions": self._corrections} if correction is None else correction
                self.event("handback", result, state_after=self._last(Role.STATE), correction=done)
                self._corrections = None

    def succeed(self, *, quality: Quality | str | None = None, **fields: Any) -> bool:
        """End as a success, which after a takeover is a success with correction."""
        return self.finish(Outcome.SUCCESS, quality=quality, **fields)

    def fail(
        self, mode: str | None = None, cause: Cause | str | None = None, **fields: Any
    ) -> bool:
        """End as a failure of the task."""
        return self.finish(Outcome.FAILURE, mode=mode, cause=cause, **fields)

    def abort(self, note: str = "", **fields: Any) -> bool:
        """End as given up, which says nothing about the task."""
        return self.finish(Outcome.OPERATOR_ABORT, note=note, **fields)

    def safety_stop(self, note: str = "", **fields: Any) -> bool:
        """End because the robot was stopped for safety. It is on record after any other outcome."""
        self.event("safety_stop", note)
        with self._lock:
            if self.outcome is Outcome.SAFETY_STOP:
                return False
            if (earlier := self._label) and earlier.source is not LabelSource.ASSUMED:
                note, self._label = f"{note} (It had ended as {earlier.outcome}.)".strip(), None
                if self.closed:  # In the ledger, only the same voice replaces an outcome.
                    fields |= {"author": earlier.author, "source": earlier.source}
            return self.finish(Outcome.SAFETY_STOP, note=note, **fields)

    def finish(self, outcome: Outcome | str, **fields: Any) -> bool:
        """End with any outcome and any fields of a `Label`. False if it had ended already.

        `running` turns false. Samples are still kept until the attempt is closed. One that was
        closed without an outcome may still be given one.
        """
        bare = self.checked_label(outcome)
        with self._lock:
            if self._label and self._label.source is not LabelSource.ASSUMED:
                return False
            self.hand_back(str(bare.outcome))
            self._halt()
            self._label = bare  # A slip in the details must not cost the outcome.
            try:
                self._label = self.checked_label(outcome, **fields)
            finally:
                if self.closed:
                    self._add_late(self._label)
            return True

    def checked_label(self, outcome: Outcome | str, **fields: Any) -> Label:
        """The label that `finish` would give, or a `LabelError`."""
        # A simulator knows how the task went; that it was broken off is the recorder's word.
        source = self._hooks.source if outcome in SUCCESSES | FAILURES else LabelSource.IMPORT
        said = {"author": self._hooks.author, "source": source, "outcome": outcome}
        return self._checked(parse_settings(Label, said | fields, "The label", LabelError))

    def close(self, error: BaseException | None = None) -> None:
        """Write it out and close it in the ledger. Without an outcome, it goes by `error`."""
        with self._lock:
            if self.closed:
                return
            if isinstance(error, _CANCELLING) or type(error).__name__ == "CancelledError":
                self.abort("It was cancelled.")
            elif error is not None:
                self.finish(Outcome.INCOMPLETE, note=f"The loop raised {self.describe(error)}")
            self.finish(Outcome.UNKNOWN, source=LabelSource.ASSUMED)
            self.closed, label = True, self._label
        assert label is not None
        sealed = None
        try:
            with _one_interrupt_put_off():
                self._span = self._span_ns()
                label = self._completed(label)
                self._seal((label, *self._others), self._added)
                sealed = label
        finally:
            try:
                self._hooks.keep(sealed, self.recorded)
            finally:
                with self._lock:
                    late, self._late = self._late or [], None
                    for each in late:
                        self._add_late(each)

    def describe(self, error: BaseException) -> str:
        """An error of the loop. Its own words could give a hidden policy away."""
        said = "see the recorder's terminal." if self.policy else error
        return f"{type(error).__name__}: {said}"[:500]

    def result(self) -> Record:
        """Close it if need be, wait for the gates, and return the store's record."""
        self.close()
        return self._hooks.result()

    def _add_late(self, label: Label) -> None:
        """What is said while it is being saved waits, since it must follow the closing label."""
        if self._late is not None:
            self._late.append(label)
        else:
            self._hooks.add_label(self._completed(label) if label is self._label else label)

    def _checked(self, label: Label) -> Label:
        if problems := self._hooks.problems(label):
            raise LabelError(problems[0])
        return label

    def _completed(self, label: Label) -> Label:
        found = marked(self._events, *self._span) if self._span else {}
        if label.onset_s is not None:
            found.pop("onset_s", None)
        for name in found.keys() & {"intervals", "interventions"}:
            found[name] += getattr(label, name) or ()
        if label.outcome is Outcome.SUCCESS and "interventions" in found:
            found["outcome"] = Outcome.SUCCESS_WITH_CORRECTION
        return label.model_copy(update=found)

    def _last(self, role: Role) -> dict[str, Any] | None:
        latest = self._latest.copy().items()
        return {name: row for name, row in latest if self._inlets[name].track.role is role} or None

    def _saw(self, name: str, picture: Picture, layout: str) -> None:
        if name in getattr(self._hooks.monitor, "cameras", ()):
            channels = [layout.index(colour) for colour in "rgb"] if picture.ndim == 3 else [0] * 3
            self._pictures[name] = picture.reshape(*picture.shape[:2], -1)[..., channels]

    def _acted(self) -> None:
        if self._corrections is not None:
            self._corrections += 1
            return
        monitor = self._hooks.monitor if self._running else None
        told = {TASK: self.task} if self.task and hasattr(monitor, "tasks") else {}
        if monitor and (alarm := monitor.observe({**told, **self._latest, **self._pictures})):
            self.request_intervention(alarm.reason)

    def _beat(self, now_ns: int) -> None:
        if not self._running:
            return
        for alert in self._watcher.review(now_ns):
            self._raise(alert)
        holding = [alert for alert in self.active_alerts if alert.response is Response.PAUSE]
        if bool(holding) != self.paused:
            self._paused_ns = now_ns if holding else None
            self.event("pause" if holding else "resume")
        if self._paused_ns and now_ns - self._paused_ns > self._watcher.rules.max_pause_s * NS:
            self._terminate(f"The pause did not end: {holding[0].message}")

    def _raise(self, alert: Alert) -> None:
        self.alerts.append(alert)
        self.event("alert", alert.message, check=alert.check, response=alert.response)
        if alert.response is Response.TERMINATE:
            self._terminate(alert.message)
        if self._settings.on_alert is None:
            log.warning("%s: %s", alert.response, alert.message)
            return
        try:
            self._settings.on_alert(alert)
        except Exception:
            log.exception("on_alert failed; the recording goes on.")

    def _terminate(self, why: str) -> None:
        self.finish(Outcome.INCOMPLETE, defect=True, author="recorder", note=why)


@contextmanager
def _one_interrupt_put_off() -> Iterator[None]:
    """A Ctrl-C while the queues are written out waits for them. A second one does not."""
    usual, came = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return

    def put_off(number: int, frame: object) -> None:
        signal.signal(number, usual)
        came.append(number)

    signal.signal(signal.SIGINT, put_off)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if came:
        signal.raise_signal(signal.SIGINT)
