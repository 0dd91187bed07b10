"""Beginning an improvement, or taking it up again, and running it to its budget."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recoup.checking.contracts import load_contract
from recoup.collect.spool import recover
from recoup.curate.release.ledger import StoreLike, opened
from recoup.evaluate.improvement import (
    ROUND,
    STARTED,
    Improvement,
    Start,
    find_improvement,
)
from recoup.evaluate.regression.suite import FROZEN, find_suite
from recoup.learn.fitting import device_named
from recoup.learn.policy import ChunkPolicy
from recoup.learn.retry.limits import Limits
from recoup.model.contract import Contract
from recoup.model.errors import UsageError, suggest
from recoup.runtime.executor import Executor
from recoup.runtime.files import PathLike, refuse_url
from recoup.sim.tasks import Task, open_task
from recoup.store.filter import Filter
from recoup.store.store import Store
from recoup.workflows.improvement.buffers import load_demonstrations
from recoup.workflows.improvement.collecting import Budget
from recoup.workflows.improvement.models import Models
from recoup.workflows.improvement.rounds import NextRound
from recoup.workflows.improvement.settings import ImproveSettings


def improve(
    task: str | Task,
    policy: ChunkPolicy | PathLike,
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
    device: str = "cpu",
    executor: Executor | None = None,
    progress: Callable[[str], None] = lambda doing: None,
) -> Improvement:
    """Improve a policy round by round, until `resets` or `steps` are spent in all.

    A `name` that has begun goes on where it stopped, as it was set up then. `demonstrations` are
    releases, by default those that the policy learnt from. `also` names datasets of earlier
    rollouts to learn from, and `suites` more regression suites that a candidate must pass. The
    models are written to the folder `out`, by default `name`.
    """
    task, budget = open_task(task), Budget(resets, steps)
    if not re.fullmatch(r"\w([\w.+-]{0,58}\w)?", name):
        raise UsageError(
            f"{name[:80]!r} cannot name an improvement.", "Use up to 60 letters, digits and dashes."
        )
    device_named(device)
    policy = policy if isinstance(policy, ChunkPolicy) else ChunkPolicy.load(policy)
    policy.card.columns.require(task.spaces.observation, task.spaces.action, f"'{task.name}'")
    Limits.of(task.spaces, agreed := load_contract(contract))
    with opened(store) as held, _alone(held, name):
        recover(held)
        models = Models(held, _folder(name if out is None else out))
        given = {
            "task": task.name,
            "demonstrations": _names(demonstrations),
            "also": _names(also),
            "suites": _names(suites),
            "contract": agreed.model_dump(mode="json", by_alias=True, exclude_unset=True),
            "settings": settings.model_dump(mode="json") if settings else None,
        }
        if held.document(STARTED, name) is None:
            _begin(held, name, policy, given, models)
        run = find_improvement(held, name)
        _check_same(run, policy, given)
        shown = load_demonstrations(held, run.start.demonstrations, policy.card.columns)
        while (
            coming := NextRound(run, task, shown, budget, held, models, device, executor, progress)
        ).due:
            played = coming.play()
            with held.transaction() as transaction:
                transaction.append(ROUND, name, played.model_dump(mode="json"))
            run = find_improvement(held, name)
        models.publish(run)
    return run


def _begin(
    store: Store, name: str, policy: ChunkPolicy, given: dict[str, Any], models: Models
) -> None:
    datasets = [dataset.name for dataset in store.datasets()]
    if name in datasets or store.document(FROZEN, name):
        raise UsageError(f"A dataset or a suite is called '{name}'.", "Give another --name.")
    for dataset in set(given["also"]).difference(datasets):
        raise UsageError(f"There is no dataset '{dataset}'.", suggest(dataset, datasets))
    for suite in given["suites"]:
        find_suite(store, suite)
    releases = given["demonstrations"] or [origin.release for origin in policy.card.origins]
    if not releases:
        raise UsageError(
            "The policy names no release that it learnt from.", "Give --demonstrations RELEASE."
        )
    load_demonstrations(store, releases, policy.card.columns)
    settled = {
        "demonstrations": releases,
        "settings": given["settings"] or ImproveSettings().model_dump(mode="json"),
        "policy": models.keep(policy),
        "scenes_before": store.count(Filter(task=(given["task"],))),
    }
    with store.transaction() as transaction:
        start = Start.model_validate(given | settled)
        transaction.append(STARTED, name, start.model_dump(mode="json"), once=True)


def _check_same(run: Improvement, policy: ChunkPolicy, given: dict[str, Any]) -> None:
    """What is given again must agree. Any policy that the run has used stands for its first."""
    changed = [key for key, value in given.items() if value and value != getattr(run.start, key)]
    if policy.fingerprint() not in (kept.fingerprint for kept in run.policies.values()):
        changed.append("policy")
    if changed:
        raise UsageError(
            f"'{run.name}' began with other arguments: {', '.join(changed)}.",
            "Give the same to go on with it, or begin another with --name.",
        )


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _folder(out: PathLike) -> Path:
    refuse_url(out)
    folder = Path(out).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write models to {folder}: {error.strerror}.", "Give a folder with --out."
        ) from None
    return folder


@contextmanager
def _alone(store: Store, name: str) -> Iterator[None]:
    try:
        lock = FileLock(store.path / "spool" / f"improvement-{name}.lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"'{name}' is running already.", "Wait for it to end.") from None
    with lock:
        yield
