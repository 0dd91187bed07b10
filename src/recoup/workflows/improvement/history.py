"""An improvement as the ledger keeps it: one event for its start, and one for each round.

A round that is to be checked is also kept as it stood before that, so no candidate is lost.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, computed_field, field_serializer

from recoup.core.errors import UsageError, suggest
from recoup.core.result import Result
from recoup.core.settings import Settings
from recoup.core.statistics import Rate
from recoup.evaluate.compare.margin import Standing
from recoup.evaluate.regression.result import SuiteResult
from recoup.store.catalogue import Catalogue
from recoup.store.filter import Filter
from recoup.store.record import Record, Status
from recoup.store.store import Store
from recoup.workflows.live import CHECK

STARTED, TRAINED, ROUND = "improvement.started", "improvement.trained", "improvement.round"


class StoredModel(Settings):
    """The fingerprint of a model's weights, and the hash of its file if the store has that."""

    fingerprint: str
    sha256: str = ""


class ImprovementStart(Settings):
    """What an improvement began with. `also` names other datasets of rollouts to learn from."""

    task: str
    policy: StoredModel
    demonstrations: tuple[str, ...]
    also: tuple[str, ...]
    suites: tuple[str, ...]
    contract: dict[str, Any]
    settings: dict[str, Any]
    scenes_before: int


class Spent(Settings):
    """What has been used. Each scene, and each trial of a check, is one reset.

    `steps` include withdrawals.
    """

    resets: int = 0
    steps: int = 0

    def after(self, attempts: Sequence[Record]) -> "Spent":
        """The total with these attempts too, and the withdrawals around them."""
        withdrawals = sum(
            int(str(each.metadata.get(key, 0)))
            for each in attempts
            for key in ("withdrawal_steps", "steps_after")
        )
        return Spent(
            resets=self.resets + sum(each.retry_of is None for each in attempts),
            steps=self.steps + sum(each.steps for each in attempts) + withdrawals,
        )


class SuiteCheck(Settings):
    """A candidate on one suite. It has not `passed` if it fell more than the margin behind."""

    suite: str
    passed: bool
    fixed: int
    still_failing: int
    came_back: int
    unfinished: int = 0

    @classmethod
    def of(cls, result: SuiteResult, margin: float) -> Self:
        """The counts of a run."""
        counts = {name: getattr(result, name) for name in cls.model_fields.keys() - {"suite"}}
        gain, *_ = result.whole.difference or (0,)
        return cls(suite=str(result.suite), **counts | {"passed": result.passed and gain > -margin})


class Round(Settings):
    """`spent` is the total so far; the three counts of scenes are this round's.

    A scene that a stop cut off is among the `failed`, and `model_labelled` counts the attempts
    whose outcome only the judge gave.

    `before` and `after` say for each fresh scene whether the policy in use, and the `candidate`,
    succeeded, and `standing` what that showed. `checks` counts the rollouts of those and of the
    suites, and `buffers` the episodes that were learnt from. Version 0.1.0 checked every round,
    with no `standing`, and left the checks out of `spent`.
    """

    number: int
    spent: Spent
    first_time: int
    recovered: int
    failed: int
    model_labelled: int = 0
    releases: tuple[str, ...]
    buffers: dict[str, int] = Field(default_factory=dict)
    critic: StoredModel | None
    candidate: StoredModel
    before: tuple[bool, ...] = ()
    after: tuple[bool, ...] = ()
    standing: Standing | None = None
    suites: tuple[SuiteCheck, ...] = ()
    checks: int = 0
    promoted: bool = False

    @property
    def checked(self) -> bool:
        """Whether it ended with a check."""
        return bool(self.standing or self.before)

    @property
    def reason(self) -> str:
        """Why the candidate was not promoted, or nothing."""
        if self.promoted:
            return ""
        if failed := next((check for check in self.suites if not check.passed), None):
            return f"{'could not finish' if failed.unfinished else 'failed'} {failed.suite}"
        if self.standing is Standing.UNDECIDED:
            return "not shown to be as good"
        return "worse on validation" if self.checked else "not checked"


class Improvement(Result):
    """A named run, as far as it has come.

    `improve` says whether its policy is `privileged`, and gives the `path` of what is in use: a
    policy's file, a checkpoint's folder, or a server's value model once one is promoted.
    """

    headline = ("name", "policy", "rounds")

    schema_version: int = Field(default=1, alias="schema")
    name: str
    start: ImprovementStart
    rounds: tuple[Round, ...]
    privileged: bool = Field(default=False, exclude=True)
    path: Path | None = None

    @computed_field
    @property
    def spent(self) -> Spent:
        """By the finished rounds."""
        return self.rounds[-1].spent if self.rounds else Spent()

    @property
    def policies(self) -> dict[int, StoredModel]:
        """Each policy that was in use, by the round that promoted it. The first is round 0."""
        return {0: self.start.policy} | {r.number: r.candidate for r in self.rounds if r.promoted}

    @property
    def in_use(self) -> StoredModel:
        """The last policy that was promoted, or else the first."""
        return self.policies[max(self.policies)]

    @property
    def unchecked(self) -> tuple[Round, ...]:
        """The rounds since the last check."""
        return self.rounds[max((r.number for r in self.rounds if r.checked), default=0) :]

    @property
    def latest(self) -> StoredModel:
        """What collects and learns next: a candidate that awaits a check, or the policy in use."""
        return self.unchecked[-1].candidate if self.unchecked else self.in_use

    @computed_field
    @property
    def policy(self) -> str:
        """The fingerprint of the policy in use."""
        return self.in_use.fingerprint

    @field_serializer("rounds")
    def _with_rates(self, rounds: tuple[Round, ...]) -> list[dict[str, Any]]:
        return [dict(r) | {"before": Rate.of(r.before), "after": Rate.of(r.after)} for r in rounds]


def append(store: Store, kind: str, name: str, record: ImprovementStart | Round) -> None:
    """Add an event to a run."""
    with store.transaction() as transaction:
        transaction.append(kind, name, record.model_dump(mode="json"), once=kind == STARTED)


def attempts_of(store: Store, name: str, number: int, *, checks: bool) -> list[Record]:
    """What a round has collected, or else its check's trials: the only count of what it spent.

    One that was killed before its first sample is in no dataset, and cost a reset all the same.
    """
    kept = Filter(seen_in=(dataset_of(name, checks=checks),))
    own = Filter(
        exactly={"improvement": (name,), "round": (str(number),)},
        derived=False,
        alternatives=(kept, Filter(status=(Status.OPEN, Status.CLOSED))),
    )
    return [each for each in store.records(own) if (CHECK in each.metadata) == checks]


def dataset_of(name: str, *, checks: bool) -> str:
    """Where a run keeps what it collects, or else its checks' trials."""
    return f"{name}-checks" if checks else name


def find_improvement(catalogue: Catalogue, name: str) -> Improvement:
    """The run of this name."""
    if (started := catalogue.document(STARTED, name)) is None:
        names = [event.subject for event in catalogue.events(STARTED)]
        remedy = suggest(name, names) if names else "Begin one with a task and a policy."
        raise UsageError(f"There is no improvement '{name}'.", remedy)
    rounds = (Round.model_validate(event.readable()) for event in catalogue.events(ROUND, name))
    return Improvement(name=name, start=started.readable(), rounds=tuple(rounds))
