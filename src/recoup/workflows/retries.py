"""Retrying on a task, and keeping every attempt with its link to the one before."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pydantic import (
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    computed_field,
    field_serializer,
)

from recoup.checking.contracts import load_contract
from recoup.collect.spool import check_name
from recoup.core.contract import Contract
from recoup.core.control import ActionLimits
from recoup.core.episode import Episode
from recoup.core.policy import AnyPolicy, Monitor
from recoup.core.result import Result
from recoup.core.statistics import Rate
from recoup.core.world import Task, contract_of, is_live
from recoup.learn.deploy import prepare
from recoup.learn.prediction.model import Predictor
from recoup.learn.retry.runner import Critic, Retried, Retrier, RetrySettings, load_critic
from recoup.learn.value import ValueModel
from recoup.runtime.executor import Executor
from recoup.runtime.files import PathLike
from recoup.runtime.progress import Progress, silent
from recoup.sim.rollout import check_steering, success_rate
from recoup.sim.scenes import Split
from recoup.store.store import Store, StoreLike
from recoup.workflows.live import opened_task, recording, sitting
from recoup.workflows.rollouts import (
    check_run,
    filmed,
    keep_all,
    keeping,
    model_labelled,
    next_scenes,
    privilege,
)

_SCENES_AT_ONCE, _FILMS_AT_ONCE = 25, 10


class Retries(Result):
    """What was run. `ids` has the attempts of each scene, or is empty if none was kept.

    `before` and `model_labelled` are as in `Rollouts`.
    """

    headline = ("task", "first_attempt", "successes", "scenes")

    task: str
    dataset: str
    scenes: list[Retried]
    metadata: dict[str, JsonValue]
    ids: list[list[str]] = Field(exclude=True)
    before: Rate | None = None
    model_labelled: int = 0

    @computed_field
    @property
    def first_attempt(self) -> Rate:
        """How many scenes succeeded at once."""
        return success_rate([scene.tries[0].rollout for scene in self.scenes])

    @computed_field
    @property
    def successes(self) -> Rate:
        """How many scenes succeeded in the end."""
        return Rate.of(scene.succeeded for scene in self.scenes)

    @field_serializer("scenes", mode="wrap")
    def _with_ids(
        self, scenes: list[Retried], plain: SerializerFunctionWrapHandler
    ) -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = plain(scenes)
        for scene, ids in zip(listed, self.ids, strict=False):
            scene["attempts"] = [{"id": i} | a for i, a in zip(ids, scene["attempts"], strict=True)]
        return listed

    @field_serializer("dataset")
    def _if_kept(self, dataset: str) -> str | None:
        return dataset if self.ids else None


def record_retries(
    task: str | Task,
    policy: AnyPolicy | PathLike,
    settings: RetrySettings | None = None,
    *,
    critic: Critic | PathLike | None = None,
    value: ValueModel | PathLike | None = None,
    strength: float | None = None,
    best_of: int | None = None,
    monitor: Monitor | Predictor | PathLike | None = None,
    contract: Contract | PathLike | None = None,
    episodes: int = 100,
    split: Split = "train",
    seed: int = 0,
    dataset: str = "retries",
    keep: bool = True,
    cameras: bool | None = None,
    store: StoreLike = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Retries:
    """`retry` on scenes chosen as by `record_rollouts`, with every attempt kept as it keeps them.

    Models may be given as files: for `monitor`, a failure predictor's.
    """
    check_run(episodes, split, seed)
    check_steering([] if value is None else [policy], strength, best_of)
    dataset, settings = check_name(dataset, "dataset"), settings or RetrySettings()
    with ExitStack() as stack:
        task = stack.enter_context(opened_task(task))
        settings = settings.suited_to(task)
        limits = ActionLimits.of(task, agreed := contract_of(task, load_contract(contract)))
        ready = prepare(task, policy, value, strength=strength, best_of=best_of)
        critic = load_critic(critic) if isinstance(critic, str | os.PathLike) else critic
        monitor = Predictor.load(monitor) if isinstance(monitor, str | os.PathLike) else monitor
        if isinstance(monitor, Predictor):
            rate_hz = None if monitor.card.inputs.of_decisions else task.spaces.rate_hz
            monitor = monitor.monitor(rate_hz=rate_hz)
        retrier = Retrier(task, ready.plain, critic, settings, limits, ready.steer, monitor)
        retrier = replace(retrier, seed=seed, film=filmed(task, retrier, cameras) if keep else {})
        metadata = ready.metadata | {
            **privilege(retrier, task),
            "split": split,
            **({"critic": critic.fingerprint()} if critic else {}),
        }
        held = stack.enter_context(keeping(store, keep=keep))
        now = sitting(task, held, episodes, metadata, dataset, settings, seed)
        metadata |= now.metadata
        numbers = next_scenes(held, task, split, episodes, seed)[now.before.total :]
        running = retrier.stream(numbers, executor)
        done, ids = keep_retried(
            held, running, len(numbers), metadata, dataset, agreed, progress, task=task
        )
    judged = model_labelled(each.rollout for scene in done for each in scene.tries)
    return Retries(
        task=task.name,
        dataset=dataset,
        scenes=done,
        metadata=metadata,
        ids=ids,
        before=now.before if now.before.total else None,
        model_labelled=now.model_labelled + judged,
    )


def keep_retried(
    store: Store | None,
    running: Iterable[Retried],
    total: int,
    metadata: Mapping[str, JsonValue],
    dataset: str,
    contract: Contract,
    progress: Progress,
    *,
    task: Task | None = None,
) -> tuple[list[Retried], list[list[str]]]:
    """The scenes and their attempts' ids. An error or Ctrl-C loses no scene that had finished.

    On a live `task`, nothing waits to be kept.
    """
    done: list[Retried] = []
    ids: list[list[str]] = []
    waiting: list[Episode] = []
    at_once = 1 if task and is_live(task) else _SCENES_AT_ONCE

    def keep() -> None:
        if waiting:
            keep_all(store, waiting, dataset, contract)
            waiting.clear()

    with recording(task, store, dataset, contract, metadata):
        try:
            for scene in running:
                done.append(scene.unfilmed())
                if store is not None:
                    waiting.extend(own := scene.episodes(metadata))
                    ids.append([str(episode.id) for episode in own])
                progress(len(done), total)
                films = sum(bool(episode.cameras) for episode in waiting)
                if len(done) % at_once == 0 or films >= _FILMS_AT_ONCE:
                    keep()
        finally:
            keep()
    return done, ids
