"""A candidate against the policy in use: on fresh scenes, and then on the suites.

Each trial is kept as it ends, and its outcome is read from the store. So a check that was
interrupted is simply run anew, and pays only for the trials that it lacks.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import JsonValue

from recoup.collect.live.task import LiveTask
from recoup.core.contract import Contract
from recoup.core.ending import FAIR, Ending
from recoup.core.errors import UsageError
from recoup.core.motion import ActionLimits
from recoup.core.statistics import Rate
from recoup.core.world import Task, is_live
from recoup.evaluate.compare.margin import Standing, standing
from recoup.evaluate.regression.freezing import (
    EmptySuiteError,
    check_not_held_out,
    freeze_suite,
    held_out_cases,
)
from recoup.evaluate.regression.result import SuiteResult, keep_run
from recoup.evaluate.regression.robot import case_result, set_up, succeeded
from recoup.evaluate.regression.simulator import restore, staged
from recoup.evaluate.regression.suite import FROZEN, Suite, SuiteCase, find_suite
from recoup.evaluate.regression.verdict import CaseBaseline, judge
from recoup.learn.deploy import PreparedPolicy
from recoup.learn.retry.runner import Retrier, RetrySettings
from recoup.runtime.progress import Progress, silent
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
from recoup.workflows.retries import keep_retried
from recoup.workflows.rollouts import filmed

_ARMS = "in use", "candidate"
_FIRST_FRESH = 100_000  # The validation scenes before it are for choosing settings.
_FEWEST_SCENES = 10
_TRIES = 3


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
        begun = (
            int(str(r.metadata["scene"])) for r in self._kept if r.metadata["check"] == "fresh"
        )
        first = min(begun, default=scenes("validation", 1, seed=settings.seed, skip=skip)[0])
        while (found := standing(pairs, *rule)) is None:
            scene = first + len(pairs)
            if not (pair := self._pair(self.task, scene, "fresh", len(pairs), reserved=reserved)):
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
        """As `run_suite` judges it. A case is unfinished if its trials cannot be paid for."""
        cases = {case.id: case for case in suite.cases}
        tasks, problems = ({}, {}) if is_live(self.task) else restore(suite.cases, self.task)
        pairs: dict[str, list[Sequence[Record]]] = defaultdict(list)

        def candidate(ids: Sequence[str], trials: int) -> dict[str, list[bool]]:
            for id in (id for id in ids if id not in problems):
                while len(pairs[id]) < trials and (
                    pair := self._on_case(cases[id], tasks, len(pairs[id]))
                ):
                    pairs[id].append(pair)
            return {id: [succeeded(new) for _, new in pairs[id]] for id in ids}

        def baseline(ids: Sequence[str], trials: int) -> dict[str, CaseBaseline]:
            rates = {id: Rate.of(succeeded(old) for old, _ in pairs[id]) for id in ids}
            return {id: CaseBaseline(r, r, grows=True) for id, r in rates.items() if r.total}

        verdicts = judge(list(cases), candidate, baseline, self._settings.trials)
        result = SuiteResult(
            suite=suite,
            policy=f"{self.run.name}, round {self.trained.number}",
            baseline=self.run.policy,
            trials=self._settings.trials,
            cases=[case_result(cases[id], verdicts[id], [p[1] for p in pairs[id]]) for id in cases],
            rollouts=2 * sum(map(len, pairs.values())),
            seed=self._settings.seed,
        )
        keep_run(self.store, result)
        return result

    def _on_case(self, case: SuiteCase, tasks: Mapping[str, Task], trial: int) -> Sequence[Record]:
        task = self.task if is_live(self.task) else staged(tasks[str(case.task)], case.setup)
        return self._pair(task, case.scene or 0, case.id, trial, request=set_up(case))

    def _pair(
        self, task: Task, scene: int, check: str, trial: int, reserved: int = 0, request: str = ""
    ) -> Sequence[Record]:
        """The old policy's trial and the new one's, or neither if the budget cannot pay for both.

        They share their luck. Chance picks which goes first, and nobody is told.
        """
        draws = np.random.default_rng([self._settings.seed, trial, *check.encode()])
        luck, order = int(draws.integers(2**31)), draws.permutation(len(_ARMS))
        marks: list[dict[str, JsonValue]] = [
            {"check": check, "trial": trial, "arm": arm} for arm in _ARMS
        ]
        for arm in order:
            unfair = 0
            while not self._trial(marks[arm]):
                if unfair == _TRIES:
                    raise UsageError(
                        f"{_TRIES} attempts in a row were no fair trial. The last, "
                        f"{self._kept[-1].id}, ended as '{self._kept[-1].ending}'.",
                        "Label it or mend the rig, and run the same command again.",
                    )
                lacking = sum(not self._trial(each) for each in marks)
                left = self.budget.less(self.trained.spent.after(self._kept)).reserving(reserved)
                if left.resets < lacking or left.steps < lacking * task.horizon:
                    return ()
                self._attempt(_asking(task, request), scene, self.arms[arm], luck, marks[arm])
                unfair += 1
            request = request or "Set the scene as it was at the start of the last attempt."
        return [record for each in marks if (record := self._trial(each))]

    def _trial(self, marks: Mapping[str, JsonValue]) -> Record | None:
        """On a robot, an abort, a disturbance or a defect is no trial. A safety stop is one."""
        fair = (*FAIR, Ending.SAFETY_STOP) if is_live(self.task) else tuple(Ending)
        own = (each for each in self._kept if marks.items() <= each.metadata.items())
        return next((each for each in own if each.ending in fair), None)

    def _attempt(
        self, task: Task, scene: int, ready: PreparedPolicy, luck: int, marks: dict[str, JsonValue]
    ) -> None:
        contract, name = Contract.model_validate(self.run.start.contract), self.run.name
        retrier = Retrier(
            task,
            ready.actor,
            None,
            RetrySettings(attempts=1),
            ActionLimits.of(task, contract),
            seed=luck,
            film=filmed(task, ready.actor, None if is_live(task) else False),
        )
        metadata = ready.metadata | marks
        metadata |= {"improvement": name, "round": self.trained.number}
        metadata["split"] = "validation"  # It keeps the attempt out of all training.
        running, dataset = retrier.stream([scene]), dataset_of(name, checks=True)
        _, (ids,) = keep_retried(
            self.store, running, 1, metadata, dataset, contract, silent, task=task
        )
        self._kept.extend(self.store.by_id(ids))

    @cached_property
    def _kept(self) -> list[Record]:
        return attempts_of(self.store, self.run.name, self.trained.number, checks=True)

    @cached_property
    def _settings(self) -> ImproveSettings:
        return ImproveSettings.of(self.run.start)


def _asking(task: Task, request: str) -> Task:
    """The task, which makes this request at its reset. No judge's word promotes a policy."""
    if not isinstance(task, LiveTask):
        return task
    asking = task.staging(request) if request else copy.copy(task)
    if asking.outcomes == "judge":
        asking.outcomes = "person"
    return asking
