"""Runs a suite in the simulator: restores each start, and tries a policy there."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import JsonValue

from recoup.collect.campaign.setups import Setup
from recoup.core.errors import RecoupError, SuiteError, UsageError
from recoup.core.policy import AnyPolicy
from recoup.core.senses import PRIVILEGE, inputs_of, is_privileged
from recoup.core.statistics import Rate
from recoup.core.world import Spaces, Task, World, is_live
from recoup.evaluate.regression.freezing import check_not_held_out
from recoup.evaluate.regression.result import (
    CaseResult,
    SuiteResult,
    keep_run,
    runs_of,
    standards_of,
)
from recoup.evaluate.regression.suite import Suite, SuiteCase, find_suite
from recoup.evaluate.regression.verdict import (
    CaseBaseline,
    CaseState,
    CaseVerdict,
    judge,
    rounds,
)
from recoup.runtime.executor import Executor
from recoup.runtime.files import PathLike
from recoup.runtime.progress import Progress, silent
from recoup.sim.operators import Operator
from recoup.sim.rollout import check_steering, stream_rollouts
from recoup.sim.scenes import GYM_PREFIX
from recoup.sim.tasks import open_task
from recoup.store.store import StoreLike, opened

Actor = AnyPolicy | Operator | PathLike

_SAME_STATE = 1e-4
_LUCK_BITS = 64


@dataclass(frozen=True)
class _Trials:
    """A task whose scenes are trials: many numbers, each with its own luck, share one start."""

    plain: Task
    setup: Setup

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def spaces(self) -> Spaces:
        return self.plain.spaces

    @property
    def horizon(self) -> int:
        return staged(self.plain, self.setup).horizon

    def start(self, scene: int) -> World:
        return staged(self.plain, self.setup).start(scene >> _LUCK_BITS)


def staged(task: Task, setup: Setup) -> Task:
    """The task with a case's conditions and family acted out."""
    if not str(setup) or task.name.startswith(GYM_PREFIX):
        return task
    from recoup.sim.rig_slots import variations_of  # Gymnasium tasks need no MuJoCo.
    from recoup.sim.staging import StagedTask

    return StagedTask(task.name, variations_of(setup))


def restore(
    cases: Iterable[SuiteCase], given: str | Task | None
) -> tuple[dict[str, Task], dict[str, str]]:
    """The tasks by name, and why each case that cannot be restored cannot."""
    tasks, problems = dict[str, Task](), {}
    if task := given and open_task(given):
        if is_live(task):
            raise SuiteError(
                f"'{task.name}' is live, so no start can be restored.", "Use recoup.run_live_suite."
            )
        # What `gym:MODULE:ID` makes may have been recorded as `gym:ID`.
        tasks = dict.fromkeys((task.name, re.sub(":.*:", ":", task.name)), task)
    for case in cases:
        try:
            _check(case, tasks)
        except RecoupError as error:
            problems[case.id] = error.cause
    return tasks, problems


def _check(case: SuiteCase, tasks: dict[str, Task]) -> None:
    if case.scene is None or case.task is None:
        raise SuiteError("There is no simulated scene.")
    if case.setup.missing_plan:
        raise SuiteError("The campaign's plan is not in this store.")
    if case.task not in tasks:
        tasks[case.task] = open_task(case.task)
    seen = np.asarray(staged(tasks[case.task], case.setup).start(case.scene).observation)
    own = list(tasks[case.task].spaces.own or ())
    filmed = np.append(seen[own], np.delete(seen, own))  # The arm's own state, and then the rest.
    # A recording may hold only a part of the observation, as with a goal-conditioned environment.
    if len(seen) == len(case.first_state) and not any(
        np.allclose(row, case.first_state, rtol=_SAME_STATE, atol=_SAME_STATE)
        for row in (seen, filmed)
    ):
        raise SuiteError("The scene no longer begins in the state that was recorded.")


def prepared(
    task: Task, actor: Actor, value: PathLike | None, strength: float | None, best_of: int | None
) -> tuple[AnyPolicy | Operator, str]:
    """What drives on this task, and its name. Only a model needs torch."""
    if isinstance(actor, Operator):
        return actor, actor.name
    named = hasattr(actor, "fingerprint") or hasattr(actor, "address")
    if not (value or isinstance(actor, str | os.PathLike) or named):
        return actor, type(actor).__name__
    from recoup.learn.deploy import prepare

    ready = prepare(task, actor, value, strength=strength, best_of=best_of)
    return ready.actor, policy_named(ready.metadata)


def policy_named(said: Mapping[str, JsonValue]) -> str:
    """A prepared policy in words, from its metadata."""
    steered = " steered by {value_model} at {guidance_strength}" * ("value_model" in said)
    return ("{policy}" + steered + ", best of {best_of}" * ("best_of" in said)).format_map(said)


class CaseRunner:
    """Runs trials as they are asked for. `endings` has each one's failure mode, or None."""

    def __init__(
        self,
        cases: Iterable[SuiteCase],
        tasks: Mapping[str, Task],
        actors: Mapping[str, AnyPolicy | Operator],
        seed: int,
        executor: Executor | None,
        progress: Progress,
    ) -> None:
        self._cases = {case.id: case for case in cases}
        self._tasks, self._actors, self._seed = tasks, actors, seed
        self._executor, self._progress = executor, progress
        self.endings: dict[str, list[str | None]] = defaultdict(list)

    @property
    def privileged(self) -> bool:
        """Whether a policy is shown what a robot could not know."""
        return any(
            is_privileged(inputs_of(actor), self._tasks[name].spaces)
            for name, actor in self._actors.items()
            if not isinstance(actor, Operator)
        )

    def __call__(self, cases: Sequence[str], trials: int) -> dict[str, list[bool]]:
        """See `verdict.Trials`."""
        alike: dict[object, dict[int, SuiteCase]] = defaultdict(dict)
        for case in map(self._cases.__getitem__, cases):
            for trial in range(len(self.endings[case.id]), trials):
                alike[case.task, str(case.setup)][_number(case, trial)] = case
        total = sum(map(len, alike.values()))
        for done, (id, ending) in enumerate((e for a in alike.values() for e in self._run(a)), 1):
            self.endings[id].append(ending)
            self._progress(done, total)
        return {id: [ending is None for ending in self.endings[id]] for id in cases}

    def _run(self, trials: Mapping[int, SuiteCase]) -> Iterator[tuple[str, str | None]]:
        any_case = next(iter(trials.values()))
        name = str(any_case.task)
        task, actor = _Trials(self._tasks[name], any_case.setup), self._actors[name]
        for one in stream_rollouts(task, actor, trials, seed=self._seed, executor=self._executor):
            yield trials[one.scene].id, None if one.succeeded else one.label.mode or "unknown"


def _number(case: SuiteCase, trial: int) -> int:
    """The scene, then luck that is the same in any store and is not that of the frozen failure."""
    luck = hashlib.sha256(ascii((str(case), trial)).encode()).digest()[: _LUCK_BITS // 8]
    return (case.scene or 0) << _LUCK_BITS | int.from_bytes(luck)


def run_suite(
    suite: Suite | str,
    policy: Actor,
    *,
    baseline: Actor | None = None,
    value: PathLike | None = None,
    baseline_value: PathLike | None = None,
    strength: float | None = None,
    best_of: int | None = None,
    task: str | Task | None = None,
    trials: int = 10,
    seed: int = 0,
    label: str | None = None,
    allow_skips: bool = False,
    accept: str = "",
    record: bool = True,
    store: StoreLike = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> SuiteResult:
    """Try a policy on every case, against a `baseline` policy or else the suite's history.

    `value` steers the policy and `baseline_value` the baseline. `task` stands for the task of its
    name, and `label` names the policy. A case that cannot be restored keeps the run from passing,
    unless `allow_skips`. `accept` is the reason to begin the history afresh with this run.
    """
    rounds(trials)
    check_arms(policy, baseline, value, baseline_value, strength, best_of)
    with opened(store) as held:
        suite = find_suite(held, suite)
        check_not_held_out(held, suite)
        tasks, problems = restore(suite.cases, task)
        if not (cases := [case for case in suite.cases if case.id not in problems]):
            raise SuiteError(
                f"No start of '{suite}' can be restored. {next(iter(problems.values()))}",
                "For a real robot, give its file as --task, or use `recoup regress plan`.",
            )

        def runner(actor: Actor, steering: PathLike | None) -> tuple[CaseRunner, str]:
            names = dict.fromkeys(str(case.task) for case in cases)
            if isinstance(actor, str | os.PathLike):  # Once for all tasks: it may take gigabytes.
                from recoup.learn.deploy import load_policy

                actor = load_policy(actor, tasks[next(iter(names))])
            ready = partial(prepared, actor=actor, value=steering, strength=strength)
            made = {name: ready(tasks[name], best_of=best_of) for name in names}
            actors = {name: each for name, (each, _) in made.items()}
            called = "; ".join(dict.fromkeys(called for _, called in made.values()))
            return CaseRunner(cases, tasks, actors, seed, executor, progress), called

        candidate, called = runner(policy, value)
        runners, ids = [candidate], [case.id for case in cases]
        if baseline is None:
            runs = [run for run in runs_of(held, suite.name) if not run["campaign"]]
            standards, against = standards_of(runs)
            verdicts = judge(ids, candidate, lambda *_: standards, trials)
        else:
            other, against = runner(baseline, baseline_value)
            runners.append(other)
            verdicts = judge(ids, candidate, partial(_standards, other), trials)
        for id, why in problems.items():
            verdicts[id] = CaseVerdict(
                CaseState.UNFINISHED, Rate(0, 0), note=f"Not restored. {why}"
            )
        results = [
            CaseResult(
                case=case,
                verdict=verdicts[case.id],
                failures=Counter(filter(None, candidate.endings[case.id])),
            )
            for case in suite.cases
        ]
        result = SuiteResult(
            suite=suite,
            policy=label or called,
            baseline=against,
            trials=trials,
            cases=results,
            rollouts=sum(len(endings) for each in runners for endings in each.endings.values()),
            seed=seed,
            skipped=len(problems) if allow_skips else 0,
            accepted=accept.strip(),
            notes=list(_notes(cases, runners)),
        )
        if record:
            keep_run(held, result)
    return result


def check_arms(
    policy: Actor,
    baseline: Actor | None,
    value: PathLike | None,
    baseline_value: PathLike | None,
    strength: float | None,
    best_of: int | None,
) -> None:
    """Refuse a steering that has nothing to steer, or nothing to steer with."""
    steered = [actor for actor, by in ((policy, value), (baseline, baseline_value)) if by]
    check_steering(steered, strength, best_of)
    if baseline_value and baseline is None:
        raise UsageError("There is no baseline policy to steer.", "Give one with --baseline.")


def _standards(runner: CaseRunner, cases: Sequence[str], trials: int) -> dict[str, CaseBaseline]:
    rates = {id: Rate.of(outcomes) for id, outcomes in runner(cases, trials).items()}
    return {id: CaseBaseline(rate, rate, grows=True) for id, rate in rates.items()}


def _notes(cases: Sequence[SuiteCase], runners: Sequence[CaseRunner]) -> Iterator[str]:
    for who, runner in zip(("Privileged", "The baseline is privileged"), runners, strict=False):
        if runner.privileged:
            yield f"{who}: {PRIVILEGE}."
    if unchecked := sum(not case.first_state for case in cases):
        yield f"Starts that had no recorded state to check them by: {unchecked:,}."
    if any(str(case.setup) for case in cases):
        yield (
            "Conditions and families are acted out, but what only misled the scripted operator is "
            "not repeated."
        )
