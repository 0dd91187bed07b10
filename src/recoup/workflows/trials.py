"""Trials of one policy or two, for a promotion's check and for a suite on a robot.

Each trial is kept as it ends, and its outcome is read from the store. So trials that were
interrupted are simply run anew, and only those that are lacking take place.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from recoup.collect.live.task import LiveTask
from recoup.core.contract import Contract
from recoup.core.ending import FAIR, Ending
from recoup.core.errors import SuiteError, UsageError
from recoup.core.motion import ActionLimits
from recoup.core.statistics import Rate
from recoup.core.wording import listing
from recoup.core.world import Task, is_live
from recoup.evaluate.regression.result import SuiteResult
from recoup.evaluate.regression.robot import case_result, set_up, succeeded
from recoup.evaluate.regression.simulator import restore, staged
from recoup.evaluate.regression.suite import Suite, SuiteCase
from recoup.evaluate.regression.verdict import CaseBaseline, judge
from recoup.learn.deploy import PreparedPolicy
from recoup.learn.retry.runner import Retrier, RetrySettings
from recoup.runtime.progress import silent
from recoup.store.record import Record
from recoup.store.store import Store
from recoup.workflows.live import CHECK
from recoup.workflows.retries import keep_retried
from recoup.workflows.rollouts import filmed

_TRIES = 3


@dataclass(frozen=True)
class KeptTrials:
    """`arms` are the policies by name, the candidate last. `kept` are the attempts so far.

    `affords` says whether so many more trials, each of so many steps, can be paid for.
    """

    task: Task
    arms: Mapping[str, PreparedPolicy]
    contract: Contract
    seed: int
    store: Store
    dataset: str
    metadata: Mapping[str, JsonValue]
    kept: list[Record]
    affords: Callable[[int, int], bool] = lambda trials, steps: True

    def on_suite(
        self,
        suite: Suite,
        trials: int,
        policy: str,
        against: str | None,
        history: Mapping[str, CaseBaseline] | None = None,
    ) -> SuiteResult:
        """As `run_suite` judges it: against the first arm, or else the `history`.

        A case is unfinished if its trials cannot be paid for.
        """
        cases = {case.id: case for case in suite.cases}
        tasks, problems = ({}, {}) if is_live(self.task) else restore(suite.cases, self.task)
        done: dict[str, list[Sequence[Record]]] = defaultdict(list)

        def candidate(ids: Sequence[str], trials: int) -> dict[str, list[bool]]:
            for id in (id for id in ids if id not in problems):
                while len(done[id]) < trials and (
                    each := self._on_case(cases[id], tasks, len(done[id]))
                ):
                    done[id].append(each)
            return {id: [succeeded(each[-1]) for each in done[id]] for id in ids}

        def baseline(ids: Sequence[str], trials: int) -> Mapping[str, CaseBaseline]:
            if len(self.arms) == 1:
                return history or {}
            rates = {id: Rate.of(succeeded(each[0]) for each in done[id]) for id in ids}
            return {id: CaseBaseline(r, r, grows=True) for id, r in rates.items() if r.total}

        verdicts = judge(list(cases), candidate, baseline, trials)
        return SuiteResult(
            suite=suite,
            policy=policy,
            baseline=against,
            trials=trials,
            cases=[case_result(cases[id], verdicts[id], [e[-1] for e in done[id]]) for id in cases],
            rollouts=len(self.arms) * sum(map(len, done.values())),
            seed=self.seed,
        )

    def on_scene(
        self, task: Task, scene: int, check: str, trial: int, request: str = ""
    ) -> Sequence[Record]:
        """A trial of each arm, or of none if they cannot all be paid for.

        They share their luck. Chance picks which goes first, and nobody is told.
        """
        draws = np.random.default_rng([self.seed, trial, *check.encode()])
        luck, order = int(draws.integers(2**31)), draws.permutation(len(self.arms))
        marks: list[dict[str, JsonValue]] = [
            {CHECK: check, "trial": trial, "arm": arm} for arm in self.arms
        ]
        for own in (marks[arm] for arm in order):
            unfair = 0
            while not self._trial(own):
                if unfair == _TRIES:
                    raise UsageError(
                        f"{_TRIES} attempts in a row were no fair trial. The last, "
                        f"{self.kept[-1].id}, ended as '{self.kept[-1].ending}'.",
                        "Label it or mend the rig, and run the same command again.",
                    )
                if not self.affords(sum(not self._trial(each) for each in marks), task.horizon):
                    return ()
                self._attempt(_asking(task, request), scene, luck, own)
                unfair += 1
            request = request or "Set the scene as it was at the start of the last attempt."
        return [record for each in marks if (record := self._trial(each))]

    def _on_case(self, case: SuiteCase, tasks: Mapping[str, Task], trial: int) -> Sequence[Record]:
        task = self.task if is_live(self.task) else staged(tasks[str(case.task)], case.setup)
        return self.on_scene(task, case.scene or 0, case.id, trial, set_up(case))

    def _trial(self, marks: Mapping[str, JsonValue]) -> Record | None:
        """On a robot, an abort, a disturbance or a defect is no trial. A safety stop is one."""
        fair = (*FAIR, Ending.SAFETY_STOP) if is_live(self.task) else tuple(Ending)
        own = (each for each in self.kept if marks.items() <= each.metadata.items())
        return next((each for each in own if each.ending in fair), None)

    def _attempt(self, task: Task, scene: int, luck: int, marks: dict[str, JsonValue]) -> None:
        ready = self.arms[str(marks["arm"])]
        retrier = Retrier(
            task,
            ready.actor,
            None,
            RetrySettings(attempts=1),
            ActionLimits.of(task, self.contract),
            seed=luck,
            film=filmed(task, ready.actor, None if is_live(task) else False),
        )
        metadata = {**ready.metadata, **marks, **self.metadata}
        metadata["split"] = "validation"  # It keeps the attempt out of all training.
        running = retrier.stream([scene])
        _, (ids,) = keep_retried(
            self.store, running, 1, metadata, self.dataset, self.contract, silent, task=task
        )
        self.kept.extend(self.store.by_id(ids))


def require_one_task(suite: Suite, task: Task) -> None:
    """On a live task, the policy is told that task in every trial, whatever the case."""
    if len(tasks := sorted({case.task for case in suite.cases if case.task})) > 1:
        raise SuiteError(
            f"'{suite}' has cases of {listing(tasks)}, but the robot is set to '{task.name}'.",
            "Freeze a suite for each task, and run it with that task's file.",
        )


def _asking(task: Task, request: str) -> Task:
    """The task, which makes this request at its reset. No judge's word passes a policy."""
    if not isinstance(task, LiveTask):
        return task
    asking = task.staging(request) if request else copy.copy(task)
    if asking.outcomes == "judge":
        asking.outcomes = "person"
    return asking
