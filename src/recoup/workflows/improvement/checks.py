"""A candidate against the policy in use: on fresh scenes, and then on the suites."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from recoup.core.contract import Contract
from recoup.core.world import Task
from recoup.evaluate.compare.margin import Standing, standing
from recoup.evaluate.regression.freezing import (
    EmptySuiteError,
    check_not_held_out,
    freeze_suite,
    held_out_cases,
)
from recoup.evaluate.regression.result import SuiteResult, keep_run
from recoup.evaluate.regression.robot import succeeded
from recoup.evaluate.regression.suite import FROZEN, Suite, find_suite
from recoup.learn.deploy import PreparedPolicy
from recoup.runtime.progress import Progress
from recoup.sim.scenes import scenes
from recoup.store.filter import Filter
from recoup.store.record import Record
from recoup.store.store import Store
from recoup.workflows.improvement.history import (
    Improvement,
    Round,
    SuiteCheck,
    attempts_of,
    dataset_of,
)
from recoup.workflows.improvement.settings import Budget, ImproveSettings
from recoup.workflows.live import CHECK
from recoup.workflows.trials import KeptTrials

_ARMS = "in use", "candidate"
_FIRST_FRESH = 100_000  # The validation scenes before it are for choosing settings.
_FEWEST_SCENES = 10


def reserve_for(store: Store, run: Improvement, budget: Budget) -> int:
    """The rollouts to set aside for the next check. A small budget gives it about half."""
    settings = ImproveSettings.of(run.start)
    names = [*run.start.suites, *[run.name] * bool(store.document(FROZEN, run.name))]
    cases = settings.cases + sum(len(find_suite(store, name).cases) for name in names)
    suites = 2 * settings.trials * cases
    affordable = max(_FEWEST_SCENES, (budget.rollouts // 2 - suites) // 2)
    return suites + 2 * min(settings.validation, affordable)


@dataclass(frozen=True)
class PromotionCheck:
    """The check of `trained`, the round after `run`'s last. `arms` are the old and the new."""

    run: Improvement
    trained: Round
    task: Task
    arms: tuple[PreparedPolicy, PreparedPolicy]
    budget: Budget
    store: Store
    progress: Progress

    def play(self) -> Round:
        """The round with its verdict, and with the check's cost."""
        settings, suites = self._settings, self._suites()
        pairs, found = self._fresh(sum(2 * settings.trials * len(s.cases) for s in suites))
        results: list[SuiteCheck] = []
        for suite in suites if found is Standing.NO_WORSE else ():
            if all(earlier.passed for earlier in results):
                results.append(SuiteCheck.of(self._on_suite(suite), settings.margin))
        verdict = {
            "spent": self.trained.spent.after(self._kept),
            "before": tuple(old for old, _ in pairs),
            "after": tuple(new for _, new in pairs),
            "standing": found,
            "suites": tuple(results),
            "checks": len(self._kept),
            "promoted": found is Standing.NO_WORSE and all(each.passed for each in results),
        }
        return self.trained.model_copy(update=verdict)

    def _fresh(self, reserved: int) -> tuple[list[tuple[bool, bool]], Standing]:
        """Scenes that no check has met, until the answer is clear or only `reserved` are left."""
        settings, pairs = self._settings, list[tuple[bool, bool]]()
        rule = settings.validation, settings.margin, settings.error_rate
        skip = _FIRST_FRESH + self.store.count(Filter(exactly={"task": (self.task.name,)}))
        begun = (int(str(r.metadata["scene"])) for r in self._kept if r.metadata[CHECK] == "fresh")
        first = min(begun, default=scenes("validation", 1, seed=settings.seed, skip=skip)[0])
        trials = self._trials(reserved)
        while (found := standing(pairs, *rule)) is None:
            scene = first + len(pairs)
            if not (pair := trials.on_scene(self.task, scene, "fresh", len(pairs))):
                return pairs, Standing.UNDECIDED
            pairs.append((succeeded(pair[0]), succeeded(pair[1])))
            self.progress(len(pairs), settings.validation)
        return pairs, found

    def _suites(self) -> list[Suite]:
        """The user's suites and the run's own, which gains failures and loses what is held out."""
        name, store = self.run.name, self.store
        since = tuple(str(each.number) for each in (*self.run.unchecked, self.trained))
        failed = Filter(seen_in=(name,), exactly={"round": since}, negative=True, derived=False)
        failures = [each for each in store.iter_records(failed) if not each.retry_of]
        failures.sort(key=lambda attempt: str(attempt.metadata["scene"]))
        new = [attempt.id for attempt in failures[: self._settings.cases]]
        old = held_out_cases(store, find_suite(store, name)) if store.document(FROZEN, name) else ()
        suites = [find_suite(store, given) for given in self.run.start.suites]
        for suite in suites:
            check_not_held_out(store, suite)
        with suppress(EmptySuiteError):
            suites.append(freeze_suite(name, new, extend=True, drop=old, store=store))
        return suites

    def _on_suite(self, suite: Suite) -> SuiteResult:
        policy = f"{self.run.name}, round {self.trained.number}"
        result = self._trials(0).on_suite(suite, self._settings.trials, policy, self.run.policy)
        keep_run(self.store, result)
        return result

    def _trials(self, reserved: int) -> KeptTrials:
        """Those that the budget pays for, if so many rollouts must be left."""

        def affords(trials: int, steps: int) -> bool:
            left = self.budget.less(self.trained.spent.after(self._kept)).reserving(reserved)
            return left.resets >= trials and left.steps >= trials * steps

        return KeptTrials(
            self.task,
            dict(zip(_ARMS, self.arms, strict=True)),
            Contract.model_validate(self.run.start.contract),
            self._settings.seed,
            self.store,
            dataset_of(self.run.name, checks=True),
            {"improvement": self.run.name, "round": self.trained.number},
            self._kept,
            affords,
        )

    @cached_property
    def _kept(self) -> list[Record]:
        return attempts_of(self.store, self.run.name, self.trained.number, checks=True)

    @cached_property
    def _settings(self) -> ImproveSettings:
        return ImproveSettings.of(self.run.start)
