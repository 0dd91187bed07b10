"""Live tasks in a run: opening one from its file, recording it, and going on after a stop."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from recoup.collect.live.lerobot import RobotTask, device_from
from recoup.collect.live.task import HOME, LiveTask
from recoup.collect.live.world import OutcomeSource
from recoup.collect.spool import recover
from recoup.core.contract import Contract
from recoup.core.errors import ContractError, UsageError
from recoup.core.label import Label
from recoup.core.settings import Settings, parse_settings, parse_toml
from recoup.core.statistics import Rate
from recoup.core.values import DOTTED
from recoup.core.vocabulary import Outcome
from recoup.core.world import Task
from recoup.evaluate.regression.robot import succeeded
from recoup.runtime.files import read_settings
from recoup.sim.scenes import FILE_PREFIXES, is_task_file
from recoup.sim.tasks import open_task
from recoup.store.filter import Filter
from recoup.store.record import Record
from recoup.store.store import Store
from recoup.workflows.proxy.driven import ClientSettings, OpenpiTask

RUN = "run"
"""The metadata key that the sittings of one run on a live task share."""
CHECK = "check"
"""The metadata key of what a trial is for: a suite's case, or fresh scenes."""

_RUNS = RUN, "improvement"
_TAUGHT, _FEWEST_OF_EACH = (Outcome.SUCCESS, Outcome.FAILURE), 5

log = logging.getLogger("recoup.robot")


class TaskFile(Settings):
    """A live task, as its TOML file gives it. `contract` is a path from that file, or a table."""

    task: str | None = None
    seconds: float | None = Field(default=None, gt=0)
    fps: float | None = Field(default=None, gt=0)
    contract: Any = None
    outcomes: OutcomeSource = "person"
    encoder: str | None = None
    home: Annotated[dict[str, float] | None, DOTTED] = None
    robot: dict[str, Any] | None = None
    teleop: dict[str, Any] | None = None
    openpi: ClientSettings | None = None
    gym: str | None = None

    @model_validator(mode="after")
    def _names_one_body(self) -> Self:
        if [self.robot, self.openpi, self.gym].count(None) != 2:
            raise ValueError('give either a [robot] table or gym = "ID", or an [openpi] table')
        if self.gym is None and not (self.task and self.seconds):
            raise ValueError("a robot needs `task`, its text, and `seconds`, above the first table")
        if self.openpi and self.fps:
            raise ValueError("with [openpi], the rate is the contract's: rate_hz of its action")
        if self.robot is None and (self.teleop or self.home):
            raise ValueError("`teleop` and `home` are for a [robot]")
        return self


def read_task(path: Path) -> LiveTask:
    """The task in a file. Nothing is connected yet."""
    table = parse_toml(read_settings(path, "task file", UsageError), str(path), UsageError)
    said = parse_settings(TaskFile, table, str(path), UsageError)
    shared = said.model_dump(include={"outcomes", "encoder"})
    if isinstance(said.contract, dict):
        own = said.contract
        shared["contract"] = parse_settings(
            Contract, own, str(path), ContractError, section="contract"
        )
    elif said.contract is not None:
        shared["contract"] = path.parent / Path(str(said.contract)).expanduser()
    if said.gym:
        from recoup.sim.gym_task import GymTask

        body = GymTask(said.gym, rate_hz=said.fps, instruction=said.task or "")
        if said.seconds:
            steps = max(1, round(said.seconds * body.spaces.rate_hz))
            body = GymTask(said.gym, None, steps, said.fps, said.task or "")
        return LiveTask(body, **shared)
    shared |= said.model_dump(include={"task", "seconds", "fps", "home"}, exclude_none=True)
    if said.openpi:
        return OpenpiTask(**shared, **said.openpi.model_dump())
    teleop = said.teleop and device_from(said.teleop, "teleoperator", str(path))
    return RobotTask(
        device_from(said.robot or {}, "robot", str(path)), teleop=teleop or None, **shared
    )


def opened_task(task: str | Task) -> AbstractContextManager[Task]:
    """`open_task`, or else the live task in a file, which is disconnected afterwards."""
    if isinstance(task, str) and is_task_file(task):
        file = task.partition(":")[2] if task.startswith(FILE_PREFIXES) else task
        return read_task(Path(file).expanduser())
    return nullcontext(open_task(task))


@contextmanager
def recording(
    task: Task | None,
    store: Store | None,
    dataset: str,
    contract: Contract | None,
    metadata: Mapping[str, JsonValue],
) -> Iterator[None]:
    """Meanwhile a `LiveTask` keeps each attempt as it runs. Any other is left to the caller.

    A run that goes on keeps its home, wherever the stop left the arm.
    """
    if not isinstance(task, LiveTask) or store is None:
        yield
        return
    judge = _judge(store, task.encoder) if task.outcomes == "judge" else None
    with task.recording(store, dataset, contract, metadata, judge):
        for last in store.by_id(store.ids(Filter(exactly={"task": (task.name,)}))[-1:]):
            same = any(last.metadata.get(k) == metadata[k] for k in _RUNS if k in metadata)
            if (same or was_cut(last)) and isinstance(home := last.metadata.get(HOME), list):
                task.remember_home(np.array(home, dtype=np.float64))
        yield


def was_cut(attempt: Record) -> bool:
    """Whether a stop or a crash cut it off, so that it says nothing. A safety stop says much."""
    cut = attempt.metadata.get("ended_by") in (None, "stop")
    return cut and attempt.outcome is not Outcome.SAFETY_STOP


def won(attempt: Record) -> bool:
    """Whether it succeeded unaided, by its outcome, or where it has none, by the judge's word."""
    judged = attempt.outcome is Outcome.UNKNOWN and attempt.metadata.get("ended_by") == "success"
    return judged or succeeded(attempt)


class Sitting(NamedTuple):
    """A run's `metadata`, the scenes that succeeded `before` this sitting, and the outcomes then
    that were `model_labelled`.
    """

    metadata: dict[str, JsonValue]
    before: Rate = Rate(0, 0)
    model_labelled: int = 0


def sitting(task: Task, store: Store | None, scenes: int, *arguments: object) -> Sitting:
    """On a `LiveTask`, go on with the run of these arguments that has not had its `scenes`.

    A scene counts once its first attempt has ended, even if its retries were then cut off.
    """
    if store is None or not isinstance(task, LiveTask):
        return Sitting({})
    recover(store)
    for run in run_names(task.name, scenes, *arguments):
        attempts = [a for a in store.records(Filter(exactly={RUN: (run,)})) if not was_cut(a)]
        if (done := sum(each.retry_of is None for each in attempts)) < scenes:
            break
    if done:
        log.warning("Going on with a run that was stopped after %d of %d scenes.", done, scenes)
    judged = sum(each.outcome is Outcome.UNKNOWN for each in attempts)
    return Sitting({RUN: run}, Rate(sum(map(won, attempts)), done), judged)


def run_names(*arguments: object) -> Iterator[str]:
    """The names of the first run of these arguments, the second, and so on."""
    plan = json.dumps(arguments, sort_keys=True, default=repr)
    return (f"{hashlib.sha256(plan.encode()).hexdigest()[:8]}-{number}" for number in count(1))


def _judge(store: Store, encoder: str | None) -> Callable[[str], Label | None]:
    from recoup.learn.judge.embedding import DEFAULT_ENCODER, Embedder

    _ = Embedder(store, encoder or DEFAULT_ENCODER).method  # Missing weights must show at once.
    return partial(_judged, store, encoder or DEFAULT_ENCODER)


def _judged(store: Store, encoder: str, id: str) -> Label | None:
    """The judge's label. Nobody checks it before the robot acts on it, so it needs enough."""
    from recoup.learn.judge.outcomes import judge_outcomes, last_judgement

    own = {"task": (str(store.get(id).task),)}
    kinds = (Filter(exactly=own, outcome=(kind,), reviewed=True) for kind in _TAUGHT)
    if min(map(store.count, kinds)) < _FEWEST_OF_EACH:
        return None
    with suppress(UsageError):
        judge_outcomes(store, Filter(id=(id,)), encoder=encoder)
    label = last_judgement(store.get(id).labels)
    return label if label and label.outcome else None
