"""Sorts attempts into kinds that never overlap, and counts them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from recoup.model.label import is_negative
from recoup.model.statistics import Rate
from recoup.model.vocabulary import SUCCESSES, Cause, Outcome
from recoup.store.record import Record

UNLABELLED = "unlabelled"


class Kind(StrEnum):
    """What an attempt counts as. Only the first three are fair trials of the task."""

    AUTONOMOUS = "autonomous_success"
    ASSISTED = "assisted_success"
    NEGATIVE = "negative"
    RIG_ARTIFACT = "rig_artifact"
    DISTURBANCE = "disturbance"
    SAFETY_STOP = "safety_stop"
    ABORT = "abort"
    UNKNOWN = "unknown"
    DUPLICATE = "duplicate"


TRIALS = (Kind.AUTONOMOUS, Kind.ASSISTED, Kind.NEGATIVE)


def kind_of(record: Record) -> Kind:
    """Defects and disturbances set successes aside too: dropping only failures would flatter."""
    if record.duplicate_of:
        return Kind.DUPLICATE
    # A trial from a sheet has no recording to learn from, but it failed all the same.
    if record.negative if record.revision else is_negative(record.assessment, defect=record.defect):
        return Kind.NEGATIVE
    if record.outcome is Outcome.SAFETY_STOP:
        return Kind.SAFETY_STOP
    if record.defect:
        return Kind.RIG_ARTIFACT
    if record.cause is Cause.SCENE_DISTURBANCE:
        return Kind.DISTURBANCE
    if record.outcome in SUCCESSES:
        return Kind.ASSISTED if record.assisted else Kind.AUTONOMOUS
    return Kind.UNKNOWN if record.outcome is Outcome.UNKNOWN else Kind.ABORT


@dataclass(frozen=True)
class Tally:
    """Counts of some attempts. `modes` and `causes` count negatives, commonest first."""

    kinds: dict[Kind, int]
    modes: dict[str, int]
    causes: dict[str, int]

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        """The tally of these attempts."""
        sorted_out = [(kind_of(record), record) for record in records]
        kinds = Counter(kind for kind, _ in sorted_out)
        negatives = [record for kind, record in sorted_out if kind is Kind.NEGATIVE]
        return cls(
            {kind: kinds[kind] for kind in Kind},
            dict(Counter(r.assessment.mode or UNLABELLED for r in negatives).most_common()),
            dict(Counter(str(r.cause) for r in negatives).most_common()),
        )

    @property
    def attempts(self) -> int:
        """How many attempts there are, of any kind."""
        return sum(self.kinds.values())

    @property
    def trials(self) -> int:
        """How many were fair trials."""
        return sum(self.kinds[kind] for kind in TRIALS)

    def rate(self, kind: Kind) -> Rate:
        """A kind of trial out of the trials, or any other kind out of the attempts."""
        return Rate(self.kinds[kind], self.trials if kind in TRIALS else self.attempts)

    def as_json(self) -> dict[str, Any]:
        """Plain data. Modes and causes are rates out of the trials."""
        return {
            "attempts": self.attempts,
            "trials": self.trials,
            "kinds": {kind: self.rate(kind).as_json() for kind in Kind},
            "modes": {name: Rate(n, self.trials).as_json() for name, n in self.modes.items()},
            "causes": {name: Rate(n, self.trials).as_json() for name, n in self.causes.items()},
        }
