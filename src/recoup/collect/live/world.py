"""One scene on something real: what the person says of it, and how each attempt ends."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import JsonValue

from recoup.collect.console.messages import OUTCOMES, ConsoleCommand, Verb
from recoup.collect.live.attendant import Attendant
from recoup.collect.live.desk import Prompt
from recoup.collect.live.drive import Drive, faults
from recoup.collect.live.outcomes import SuccessRule
from recoup.collect.live.take import Keeping, Take
from recoup.core.control import CUT_SHORT, RunningAttempt
from recoup.core.errors import LabelError, StoppedError
from recoup.core.label import Intervention, Label
from recoup.core.motion import ActionLimits
from recoup.core.senses import Senses
from recoup.core.stream import Floats, Picture
from recoup.core.vocabulary import FAILURES, LabelSource, Outcome
from recoup.core.world import Spaces

OutcomeSource = Literal["person", "rule", "judge", "environment"]
"""Who says how an attempt ended, unless the person has."""

_ENDINGS: tuple[Verb, ...] = ("success", "failure", "abort")
_GOING_ON: tuple[Verb, ...] = ("failure", "onset", "hand_back")
_UNSAID = Label(author="recorder", source=LabelSource.ASSUMED, outcome=Outcome.UNKNOWN)


@dataclass(frozen=True)
class LiveSetting:
    """What a live task gives its scenes. `by_hand` is the teleoperator's action after the last."""

    spaces: Spaces
    attendant: Attendant
    outcomes: OutcomeSource
    rule: SuccessRule | None
    keeping: Keeping | None
    by_hand: Callable[[Floats], Floats] | None
    metadata: Mapping[str, JsonValue]


class LiveWorld:
    """See `World` and `Attended`. A scene in which a person has helped ends with that attempt."""

    def __init__(self, drive: Drive, setting: LiveSetting) -> None:
        self.drive, self._setting, self._person = drive, setting, setting.attendant
        self.steps = self._number = self._withdrawn = 0
        self.succeeded = self.ended = self.failed = self.interrupted = self.taken_over = False
        self.kept: str | None = None
        self._said: Label | None = None
        self._running: RunningAttempt | None = None
        self._take: Take | None = None
        self._states: list[Floats] = []
        self._actions: list[Floats] = []
        self._helped: list[list[int]] = []
        self._trigger = "operator"

    @property
    def observation(self) -> Floats:
        """See `World`."""
        return self.drive.world.observation

    @property
    def commanded(self) -> Floats | None:
        """See `Attended`."""
        return self.drive.commanded

    def step(self, action: ArrayLike) -> None:
        """See `World.step`. It takes as long as a step does."""
        self.drive.send(sent := np.asarray(action, dtype=np.float64))
        self.steps += 1
        if self._take:
            self._take.acted(sent)
        self.drive.settle()
        if self._take:
            self._take.observed()
        body, rule = self.drive.world, self._setting.rule
        self.ended |= body.ended
        if self._running:
            steps = len(self._running.actions) + 1
            if body.succeeded or body.ended or getattr(body, "failed", False):
                self._settle(self._bodys_label())
            elif rule and (label := rule.label(self.observation, steps, over=False)):
                self._settle(label)
        self._listen()

    def withdrawal(self) -> Iterator[Floats]:
        """See `World`."""
        return self.back(len(self._actions))

    def back(self, steps: int) -> Iterator[Floats]:
        """See `World`. A body that has a withdrawal of its own goes home by that instead."""
        if not self._actions:
            return
        began, kept = self.steps, max(len(self._actions) - steps, 0)
        yield from self.drive.world.withdrawal()  # Even an empty one clears the body's `failed`.
        if self.steps > began:
            kept = 0
        elif limits := self.drive.limits:
            last = self._actions[kept - 1] if kept else None
            yield from limits.retraced(self._states[kept:], self._actions[kept:], last)
        del self._states[kept + 1 :], self._actions[kept:]

    def render(self, width: int = 128, height: int = 128) -> Picture:
        """See `World.render`."""
        return self.drive.world.render(width, height)

    def picture(self, camera: str, height: int, width: int) -> Picture:
        """See `World`."""
        return Senses(self.drive.world, self._setting.spaces).picture(camera, height, width)

    def frame(self, camera: str) -> Picture | None:
        """A camera's picture as it came, if it has a size of its own."""
        return getattr(self.drive.world, "streams", {}).get(camera)

    def label(self) -> Label:
        """The word of whoever gave the outcome. A success after help is one with correction."""
        label, rate_hz = self._said or _UNSAID, self._setting.spaces.rate_hz
        spans = [(first / rate_hz, max(first + 1, end) / rate_hz) for first, end in self._helped]
        if not spans:
            return label
        helped = tuple(Intervention(start_s=a, end_s=b, trigger=self._trigger) for a, b in spans)
        corrected = label.outcome is Outcome.SUCCESS
        outcome = Outcome.SUCCESS_WITH_CORRECTION if corrected else label.outcome
        return label.model_copy(update={"outcome": outcome, "interventions": helped})

    def may_move(self) -> bool:
        """See `Attended.may_move`."""
        self.drive.wait()
        by_hand = self.taken_over
        self._listen()
        return by_hand == self.taken_over and not self.interrupted

    @contextmanager
    def moving(self, limits: ActionLimits) -> Iterator[None]:
        """See `Attended.moving`. A halt ends the scene, as the arm is then not where it began."""
        with self._attending():
            self._begin(limits, Prompt("The arm is going back.", moving=True))
            began = self.steps
            try:
                yield
            finally:
                self._rest()
                self._charge(self._withdrawn + self.steps - began)
            self.ended |= self.interrupted

    @contextmanager
    def attempting(self, attempt: RunningAttempt) -> Iterator[None]:
        """See `Attended.attempting`."""
        by_hand, self._number = self.taken_over, self._number + 1
        self._said, self._helped, self.failed, self.taken_over = None, [], False, False
        with self._attending():
            self._begin(attempt.limits, self._driving())
            self._running, late_s = attempt, self.drive.late_s
            try:
                try:
                    self._record(attempt)
                    if by_hand:
                        self._hand_over(True)
                    yield
                finally:
                    self._rest()
                    self._states[-1:] = attempt.states
                    self._actions += attempt.actions
                self._conclude(attempt, self.drive.late_s - late_s)
            except BaseException as error:
                self.ended = True
                self._break_off(error)
                raise
            finally:
                self._running, self._take, self.taken_over = None, None, False

    def takeover(self) -> Iterator[Floats]:
        """See `Attended.takeover`. Without a teleoperator, the robot holds still for the help."""
        limits, by_hand = self.drive.limits, self._setting.by_hand
        while limits and self.taken_over and not (self.interrupted or self._said):
            still = limits.still(self.observation, self.commanded)
            with faults():
                action = by_hand(still) if by_hand else still
            yield action

    def offer_takeover(self, reason: str) -> bool:
        """See `Attended.offer_takeover`."""
        text = f"{reason} Press Enter or Start for a reset, or take over."
        answer = self._person.ask(Prompt(text, ("start", "take_over")))
        self.taken_over, self._trigger = answer.verb == "take_over", reason
        self.ended = not self.taken_over
        return self.taken_over

    @contextmanager
    def _attending(self) -> Iterator[None]:
        """Raise any stop at the end."""
        with self._person.listening():
            yield
            self._person.raise_if_stopped()

    def _begin(self, limits: ActionLimits, prompt: Prompt) -> None:
        """What was said while the robot was at rest halts it, unless it fits with going on."""
        said = self._person.heard()
        self._person.raise_if_stopped()
        self.interrupted = any(x.verb not in _GOING_ON or x.recoverable is False for x in said)
        self._person.show(prompt)
        self.drive.begin(limits)

    def _rest(self) -> None:
        self.drive.rest()
        self._person.show(Prompt(""))

    def _driving(self) -> Prompt:
        text = "You have taken over." if self.taken_over else f"Attempt {self._number} is running."
        swap: Verb = "hand_back" if self.taken_over else "take_over"
        return Prompt(text, (*_ENDINGS, "onset", swap), moving=True)

    def _record(self, attempt: RunningAttempt) -> None:
        if keeping := self._setting.keeping:
            metadata = {**self._setting.metadata, "attempt": self._number}
            if self.kept:
                metadata["withdrawal_steps"] = self._withdrawn
            self._take = Take(keeping, attempt, self.drive.world, metadata, self.kept)
            self._charge(0)
            self.kept, self._person.latest = self._take.attempt.id, self._take.attempt
            self._take.observed()

    def _charge(self, withdrawn: int) -> None:
        """A withdrawal is on the last attempt's account until a retry takes it over."""
        if (keeping := self._setting.keeping) and self.kept and withdrawn != self._withdrawn:
            after: dict[str, JsonValue] = {"steps_after": withdrawn or None}
            keeping.recorder.store.set_metadata([self.kept], after, author="recoup")
        self._withdrawn = withdrawn

    def _listen(self) -> None:
        """Whatever is said that has no meaning now halts the robot."""
        recording = self._take and self._take.attempt
        for said in self._person.heard():
            if self.interrupted or said.verb not in self._person.prompt.verbs:
                self.interrupted = True
                if self._running and said.verb in _ENDINGS:
                    self._obey(said)
            elif said.verb in _ENDINGS:
                self.interrupted = True
                self._obey(said)
            elif said.verb != "onset":
                self._hand_over(said.verb == "take_over")
            elif recording:
                recording.onset(ago_s=said.ago_s)
        unwell = recording and (recording.paused or not recording.running)
        self.interrupted |= bool(self._person.stop or unwell)

    def _hand_over(self, to_person: bool) -> None:
        self.taken_over, steps = to_person, len(self._running.actions) if self._running else 0
        if to_person:
            self._helped.append([steps, steps])
        self._helped[-1][1] = steps
        if self._take and to_person:
            self._take.attempt.take_over(self._trigger)
        elif self._take:
            self._take.attempt.hand_back()
        self._person.show(self._driving())

    def _obey(self, said: ConsoleCommand) -> None:
        """A person's word stands over any other."""
        self._settle(
            Label(outcome=OUTCOMES[said.verb], **{"author": "operator"} | said.label_fields())
        )

    def _settle(self, label: Label) -> None:
        if self._said is None or label.source is LabelSource.PERSON:
            self._said = label
            self.succeeded = label.outcome is Outcome.SUCCESS and not self._helped
            again = label.outcome in (*FAILURES, Outcome.INCOMPLETE) and not label.defect
            self.ended |= not again or label.recoverable is False or bool(self._helped)
            self.failed = self._running is not None and self._running.stopped_by is None

    def _bodys_label(self) -> Label:
        return self.drive.world.label().model_copy(update={"source": LabelSource.IMPORT})

    def _conclude(self, attempt: RunningAttempt, late_s: float) -> None:
        """Find the outcome, and keep the attempt."""
        recording, judge = self._take and self._take.attempt, None
        if self.taken_over:
            self._helped[-1][1] = len(attempt.actions)
        if recording:
            recording.stop()
            recording.annotate(limited_steps=attempt.limited, waited_s=round(late_s, 2))
        if (stop := self._person.stop) and (stop.verb == "safety_stop" or not self._said):
            if recording and stop.verb != "safety_stop":
                recording.abort(**stop.label_fields())
            self._person.raise_if_stopped()
        if attempt.stopped_by == "alarm" and self._said is None:
            self._after_alarm(attempt)
        if label := self._said or self._known(attempt):
            self._settle(label)
        elif self._setting.outcomes == "judge" and self._setting.keeping:
            judge = self._setting.keeping.judge
        if recording and judge:
            self._person.show(Prompt("The judge is looking."))
            recording.result()
            if label := judge(recording.id):
                self._settle(label)
            for said in self._person.heard():
                self.interrupted = True
                if said.verb in _ENDINGS:
                    self._obey(said)
        if self._said and self._said.source is not LabelSource.PERSON:
            self.ended |= self.interrupted  # No retry follows a halt without the person's word.
        if self._said is None:
            self._obey(self._person.ask(Prompt("How did it end?", _ENDINGS)))
            self.interrupted |= self.ended
        self._keep(attempt)

    def _after_alarm(self, attempt: RunningAttempt) -> None:
        """The task may have been done by then, and to go back would undo it."""
        if rule := self._setting.rule:
            label = rule.label(self.observation, len(attempt.actions), over=True)
            if label and label.outcome is Outcome.SUCCESS:
                self._settle(label)
        elif self._setting.outcomes != "environment":
            text = "An alarm stopped it. Say how it ended, or Enter or Start takes the arm back."
            if (said := self._person.ask(Prompt(text, ("start", *_ENDINGS)))).verb != "start":
                self.interrupted = True
                self._obey(said)

    def _known(self, attempt: RunningAttempt) -> Label | None:
        """The outcome, where nobody need be asked."""
        recording, rule = self._take and self._take.attempt, self._setting.rule
        cut = Label(author="recorder", source=LabelSource.IMPORT, outcome=Outcome.INCOMPLETE)
        if recording and (recording.outcome or recording.failure or recording.paused):
            why = next((alert.message for alert in recording.active_alerts), "")
            return cut.model_copy(update={"defect": True, "note": why})
        if note := CUT_SHORT.get(attempt.stopped_by):
            return cut.model_copy(update={"note": note})
        if self.interrupted or self.taken_over:
            return None
        if self._setting.outcomes == "environment":
            return self._bodys_label()
        return rule.label(self.observation, len(attempt.actions), over=True) if rule else None

    def _keep(self, attempt: RunningAttempt) -> None:
        assert self._said and self._said.outcome
        label, outcome = self._said, self._said.outcome
        if recording := self._take and self._take.attempt:
            recording.annotate(ended_by=attempt.stopped_by)
            if label.source is not LabelSource.MODEL:
                fields = label.model_dump(exclude_none=True, exclude={"outcome"})
                try:
                    recording.checked_label(outcome, **fields)
                except LabelError:  # A mistyped mode must not cost the outcome, or the run.
                    fields |= {"mode": None, "note": label.mode or label.note}
                    self._person.show(
                        Prompt(f"'{label.mode}' is no mode, so it is kept as a note.")
                    )
                recording.finish(outcome, **fields)
            recording.close()
        self._person.show(Prompt(f"Outcome: {self.label().outcome}, by {label.author}."))

    def _break_off(self, error: BaseException) -> None:
        """An attempt that was stopped only as its outcome was asked for is left without one."""
        if (recording := self._take and self._take.attempt) and not recording.closed:
            stopped = isinstance(error, StoppedError)
            try:
                if stopped or isinstance(error, KeyboardInterrupt):
                    recording.annotate(ended_by="stop")
            finally:
                recording.close(None if stopped else error)
