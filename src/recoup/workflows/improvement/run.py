"""Begins an improvement or goes on with it, until its budget is spent.

What it begins with cannot change later, so that is checked first.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from recoup.checking.contracts import load_contract
from recoup.collect.spool import check_name, recover
from recoup.core.contract import Contract
from recoup.core.errors import SuiteError, UsageError, suggest
from recoup.core.motion import ActionLimits
from recoup.core.policy import AnyPolicy
from recoup.core.senses import inputs_of, is_privileged
from recoup.core.wording import counted
from recoup.core.world import Task, contract_of, is_live
from recoup.evaluate.compare.margin import standing
from recoup.evaluate.regression.freezing import check_not_held_out
from recoup.evaluate.regression.simulator import restore
from recoup.evaluate.regression.suite import FROZEN, check_suite_name, find_suite
from recoup.learn.deploy import identity, load_policy, policy_for
from recoup.learn.fitting import device_named
from recoup.learn.lerobot.policy import LeRobotPolicy
from recoup.learn.policy import ChunkPolicy
from recoup.runtime.executor import Executor
from recoup.runtime.files import PathLike, refuse_url
from recoup.runtime.outputs import MODEL, check_file
from recoup.runtime.progress import Progress, silent
from recoup.store.filter import Filter
from recoup.store.store import Store, StoreLike, opened
from recoup.workflows.improvement import method
from recoup.workflows.improvement.buffers import from_the_proxy, load_demonstrations
from recoup.workflows.improvement.history import (
    ROUND,
    STARTED,
    Improvement,
    append,
    find_improvement,
)
from recoup.workflows.improvement.learners import Learner, OwnWeights, SteeringAlone
from recoup.workflows.improvement.lerobot import LeRobotTrainer
from recoup.workflows.improvement.models import ModelFolder
from recoup.workflows.improvement.rounds import NextRound
from recoup.workflows.improvement.settings import Budget, ImproveSettings
from recoup.workflows.live import opened_task
from recoup.workflows.trials import require_one_task

log = logging.getLogger("recoup.improvement")


def improve(
    task: str | Task,
    policy: AnyPolicy | PathLike,
    settings: ImproveSettings | None = None,
    *,
    name: str = "improvement",
    resets: int | None = None,
    steps: int | None = None,
    demonstrations: Sequence[str] = (),
    also: Sequence[str] = (),
    suites: Sequence[str] = (),
    contract: Contract | PathLike | None = None,
    out: PathLike | None = None,
    store: StoreLike = None,
    device: str | None = None,
    trainer: Sequence[str] = (),
    executor: Executor | None = None,
    on_stage: Callable[[str], None] = lambda stage: None,
    progress: Progress = silent,
) -> Improvement:
    """Improve a policy round by round, within `resets` or `steps` in all, the checks' included.

    One of recoup's own learns here, and a LeRobot checkpoint in `lerobot-train`, with the further
    options `trainer`. Any other policy stays as it is, and its steering improves.

    A `name` that has begun goes on where it stopped, as it was set up then. `demonstrations` are
    releases, by default those that the policy learnt from. `also` names datasets of earlier
    rollouts to learn from, and `suites` more regression suites that a candidate must pass. The
    models are written to the folder `out`, by default `name`. `on_stage` is told each stage's name
    as it begins, and `progress` how many of its scenes have been run.
    """
    check_name(check_suite_name(name, "an improvement"), "dataset")
    refuse_url(name if out is None else out)
    device_named(device or "cpu")
    files = [policy] if isinstance(policy, str | os.PathLike) else []
    with ExitStack() as stack:
        task = stack.enter_context(opened_task(task))
        budget = Budget.of(resets, steps, task.horizon)
        ActionLimits.of(task, agreed := contract_of(task, load_contract(contract)))
        policy = policy_for(task, load_policy(files[0], task, device=device) if files else policy)
        needs_release = isinstance(policy, ChunkPolicy | LeRobotPolicy)
        held = stack.enter_context(opened(store, create=not needs_release))
        stack.enter_context(_alone(held, name))
        recover(held)
        models = ModelFolder(held, Path(name if out is None else out).expanduser())
        learner = _learner_for(task, policy, models, device, _names(trainer))
        learner.check_folder()
        given = {
            "task": task.name,
            "demonstrations": _names(demonstrations),
            "also": _names(also),
            "suites": _names(suites),
            "contract": agreed.model_dump(mode="json", by_alias=True, exclude_unset=True),
        }
        if begun := held.document(STARTED, name) is not None:
            check_same(run := find_improvement(held, name), learner, given, settings)
        else:
            if isinstance(learner, OwnWeights):
                check_file(
                    models.folder / "policy.safetensors", MODEL, overwrite=True, inputs=files
                )
            run = planned(held, name, learner, given, settings or ImproveSettings())
        reading = learner.reading(ImproveSettings.of(run.start))
        # As in `policy_for`, a policy on states is held to no rate: its task may state none.
        rate_hz = None if method.is_on_states(policy) else task.spaces.rate_hz
        shown = load_demonstrations(held, run.start.demonstrations, reading, rate_hz)
        coming = NextRound(run, learner, shown, budget, held, executor, on_stage, progress)
        if not coming.due:
            left = counted(budget.less(run.spent).rollouts, "rollout")
            short = f"The budget has {left} left, and the next check needs {coming.reserve:,}."
            remedy = "Give a larger one, with room for a round's scenes too."
            if not begun:
                raise UsageError(short, remedy)
            log.warning("%s %s", short, remedy)
        if not begun:
            _ = coming.retrier  # A mistake must show before the name is taken.
            append(held, STARTED, name, run.start)
        path = learner.publish(run)
        while coming.due:
            append(held, ROUND, name, coming.play())
            coming = replace(coming, run=find_improvement(held, name))
            path = learner.publish(coming.run)
    privileged = is_privileged(inputs_of(policy), task.spaces)
    return coming.run.model_copy(update={"privileged": privileged, "path": path})


def _learner_for(
    task: Task, policy: Any, models: ModelFolder, device: str | None, trainer: Sequence[str]
) -> Learner:
    if isinstance(policy, LeRobotPolicy):
        return LeRobotTrainer(task, policy, models, device, trainer)
    if trainer:
        raise UsageError("--trainer is only for a LeRobot checkpoint.", "Leave it out.")
    kind = OwnWeights if isinstance(policy, ChunkPolicy) else SteeringAlone
    return kind(task, policy, models, device)


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@contextmanager
def _alone(store: Store, name: str) -> Iterator[None]:
    try:
        lock = FileLock(store.path / "spool" / f"improvement-{name}.lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"'{name}' is running already.", "Wait for it to end.") from None
    with lock:
        yield


def planned(
    store: Store, name: str, learner: Learner, given: dict[str, Any], settings: ImproveSettings
) -> Improvement:
    """A run that has had no round, and is not yet in the ledger."""
    task = learner.task
    _check_datasets(store, name, task, given["also"])
    for suite in given["suites"]:
        _check_suite(store, suite, task, learner.policy)
    restores = settings.cases and not is_live(task)
    if restores and not np.allclose(task.start(0).observation, task.start(0).observation):
        raise UsageError(
            f"A scene of '{task.name}' does not begin the same way twice, so no suite can hold it.",
            "Draw each start from the seed of `reset`, or give --set cases=0.",
        )
    if standing((), settings.validation, settings.margin, settings.error_rate):
        log.warning(
            "No candidate will be promoted: validation=%d is too few scenes to show anything.",
            settings.validation,
        )
    settled = {
        "demonstrations": learner.demonstrations(given["demonstrations"]),
        "settings": method.suited_to(task, learner.policy, settings).model_dump(mode="json"),
        "policy": learner.first(),
        "scenes_before": store.count(Filter(exactly={"task": (task.name,)})),
    }
    return Improvement(name=name, start=given | settled, rounds=())


def check_same(
    run: Improvement, learner: Learner, given: dict[str, Any], settings: ImproveSettings | None
) -> None:
    """What is given again must agree. Any policy that the run has used stands for its first."""
    changed = [key for key, value in given.items() if value and value != getattr(run.start, key)]
    began = ImproveSettings.of(run.start)
    if settings:
        suited = method.suited_to(learner.task, learner.policy, settings)
        if any(getattr(suited, k) != getattr(began, k) for k in settings.model_fields_set):
            changed.append("settings")
    if identity(learner.policy) not in (kept.fingerprint for kept in run.policies.values()):
        changed.append("policy")
    if changed:
        raise UsageError(
            f"'{run.name}' began with other arguments: {', '.join(changed)}.",
            "Give the same to go on with it, or begin another with --name.",
        )


def _check_datasets(store: Store, name: str, task: Task, also: Sequence[str]) -> None:
    datasets = [dataset.name for dataset in store.datasets()]
    # A release's recipe ignores case, so `Pick` would learn from `pick`.
    if name.casefold() in map(str.casefold, datasets) or store.document(FROZEN, name):
        raise UsageError(f"A dataset or a suite is called '{name}'.", "Give another --name.")
    for dataset in also:
        if dataset not in datasets:
            raise UsageError(f"There is no dataset '{dataset}'.", suggest(dataset, datasets))
        if not store.count(own := Filter(seen_in=(dataset,), exactly={"task": (task.name,)})):
            raise UsageError(f"'{dataset}' has no attempt at '{task.name}'.", "Leave it out.")
        if (first := next(store.episodes(own), None)) is not None and first.of_decisions:
            raise from_the_proxy(dataset, "--also")


def _check_suite(store: Store, name: str, task: Task, policy: AnyPolicy) -> None:
    check_not_held_out(store, suite := find_suite(store, name))
    if is_live(task):
        require_one_task(suite, task)
        return
    tasks, problems = restore(suite.cases, task)
    if problems:
        raise SuiteError(
            f"No policy could pass '{suite}': {len(problems):,} of its starts cannot be restored. "
            + next(iter(problems.values())),
            "Give a suite of simulated failures.",
        )
    for each in tasks.values():
        policy_for(each, policy)
