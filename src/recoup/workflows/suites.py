"""A regression suite on a live task, where a person sets up each case."""

from contextlib import ExitStack

from recoup.collect.spool import recover
from recoup.core.errors import UsageError
from recoup.core.motion import ActionLimits
from recoup.core.policy import AnyPolicy
from recoup.core.world import Task, contract_of, is_live
from recoup.evaluate.regression.freezing import check_not_held_out
from recoup.evaluate.regression.result import SuiteResult, keep_run, runs_of, standards_of
from recoup.evaluate.regression.simulator import check_arms, policy_named
from recoup.evaluate.regression.suite import Suite, find_suite
from recoup.evaluate.regression.verdict import rounds
from recoup.learn.deploy import prepare
from recoup.runtime.files import PathLike
from recoup.store.filter import Filter
from recoup.store.store import StoreLike, opened
from recoup.workflows.live import RUN, opened_task, run_names
from recoup.workflows.trials import KeptTrials, require_one_task

_FINISHED = "run_finished"


def run_live_suite(
    suite: Suite | str,
    policy: AnyPolicy | PathLike,
    *,
    task: str | Task,
    baseline: AnyPolicy | PathLike | None = None,
    value: PathLike | None = None,
    baseline_value: PathLike | None = None,
    strength: float | None = None,
    best_of: int | None = None,
    trials: int = 10,
    seed: int = 0,
    label: str | None = None,
    accept: str = "",
    record: bool = True,
    store: StoreLike = None,
) -> SuiteResult:
    """`run_suite` on a live `task`, or its file. A run that was stopped goes on.

    The trials are kept in the dataset `suite-trials`, and held out from all training.
    """
    rounds(trials)
    check_arms(policy, baseline, value, baseline_value, strength, best_of)
    with ExitStack() as stack:
        if not is_live(task := stack.enter_context(opened_task(task))):
            raise UsageError(f"'{task.name}' is not live.", "Use recoup.run_suite.")
        ActionLimits.of(task, contract := contract_of(task))
        held = stack.enter_context(opened(store))
        check_not_held_out(held, suite := find_suite(held, suite))
        require_one_task(suite, task)
        given = ("baseline", baseline, baseline_value), ("candidate", policy, value)
        arms = {
            arm: prepare(task, actor, steering, strength=strength, best_of=best_of)
            for arm, actor, steering in given
            if actor is not None
        }
        names = {arm: policy_named(ready.metadata) for arm, ready in arms.items()}
        recover(held)
        for run in run_names(task.name, str(suite), names, label, trials, seed):
            kept = held.records(Filter(exactly={RUN: (run,)}, derived=False))
            if not any(_FINISHED in each.metadata for each in kept):
                break
        history, against = standards_of([r for r in runs_of(held, suite.name) if not r["campaign"]])
        result = KeptTrials(
            task, arms, contract, seed, held, "suite-trials", {RUN: run}, kept
        ).on_suite(
            suite, trials, label or names["candidate"], names.get("baseline", against), history
        )
        result = result.model_copy(update={"accepted": accept.strip()})
        if record:
            keep_run(held, result)
        held.set_metadata([each.id for each in kept[-1:]], {_FINISHED: True}, author="recoup")
    return result
