"""The three buffers. Each is a query on the store, frozen as a release for the round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from recoup.collect.live.task import LiveTask
from recoup.core.errors import ModelError, UsageError
from recoup.core.observation import STATE
from recoup.core.world import ACTION, Task
from recoup.learn.experience import (
    Experience,
    ModelColumns,
    Trajectory,
    Viewing,
    load_experience,
    require_one_rate,
)
from recoup.release.build import build_release, plan_release
from recoup.release.frozen import list_releases, read_manifest
from recoup.release.planning.plan import EmptySelectionError
from recoup.release.training import open_release
from recoup.sim.scenes import split_of
from recoup.store.filter import Filter
from recoup.store.store import Store

_SOUND = {"verdict": ["pass", "warn"]}
_QUERIES: dict[str, dict[str, Any]] = {
    "successes": {"outcome": ["success"], "assisted": False, "behaviour": ["pass", "unchecked"]},
    "failures": {"negative": True},
}


class BufferReading(NamedTuple):
    """What is loaded of each attempt."""

    columns: ModelColumns
    viewing: Viewing


@dataclass(frozen=True)
class Buffers:
    """Demonstrations; online successes, recoveries among them; and failures."""

    demonstrations: Experience
    successes: Experience
    failures: Experience

    @property
    def imitated(self) -> Experience:
        """What the policy learns from."""
        return self.demonstrations + self.successes

    @property
    def everything(self) -> Experience:
        """What the critic learns from."""
        return self.imitated + self.failures


def load_demonstrations(
    store: Store, releases: Sequence[str], reading: BufferReading, rate_hz: float | None
) -> Experience:
    """What is fit to imitate in the releases' training splits, as a policy reads it.

    They must be at `rate_hz`. Without one, a step of theirs is taken for a step of the task.
    """
    if not releases:
        side = reading.viewing.side
        cameras = dict.fromkeys(reading.viewing.cameras or (), (side, side))
        return Experience((), reading.columns, cameras=cameras)
    first, *others = (_load(store, name, reading) for name in releases)
    if not (shown := sum(others, first).fit_to_imitate()):
        raise ModelError(
            f"There is nothing to imitate in '{releases[0]}'.", "Give a release of successes."
        )
    if shown.decisions:
        raise from_the_proxy(releases[0], "--demonstrations")
    if rate_hz and shown.rate_hz:
        require_one_rate({"the demonstrations": shown.rate_hz, "the task": rate_hz})
    return replace(shown.only(sorted(shown, key=_by_scene)), rate_hz=rate_hz)


def from_the_proxy(name: str, option: str) -> UsageError:
    """The refusal of a release or a dataset that the proxy recorded."""
    return UsageError(
        f"'{name}' is from the proxy, with a row for each decision; a run has one for each step.",
        f"Leave it out of {option}.",
    )


def freeze_buffers(
    store: Store,
    demonstrations: Experience,
    reading: BufferReading,
    task: Task,
    datasets: Sequence[str],
    prefix: str,
) -> Buffers:
    """The online buffers as of now, as the releases `prefix-successes` and `prefix-failures`."""
    if not datasets:
        return Buffers(demonstrations, *[demonstrations.only(())] * len(_QUERIES))
    streams = [STATE, ACTION, *(reading.viewing.cameras or ())]
    # A release would take its slowest stream's rate, and a chunk would be another movement.
    transform = {"keep": streams, "resample": {"rate_hz": task.spaces.rate_hz}}
    shared: dict[str, Any] = {"duplicates": "keep", "transform": transform}
    if isinstance(task, LiveTask) and task.outcomes == "judge":
        shared["labels"] = {"judge_confidence": 0.5}  # Where it was unsure, a person was asked.
    if barred := _kept_for_judging(store, task.name, datasets):
        shared["exclude"] = {"episode": barred}
    online = []
    for name, query in _QUERIES.items():
        select = {"task": [task.name], "dataset": list(datasets), **_SOUND, **query}
        release = frozen_release(store, shared | {"select": select}, f"{prefix}-{name}")
        found = _load(store, release, reading) if release else demonstrations.only(())
        online.append(found.only(sorted(found, key=_by_scene)))
    return Buffers(demonstrations, *online)


def _kept_for_judging(store: Store, task: str, datasets: Sequence[str]) -> list[str]:
    """The attempts on validation and test scenes, even where nobody has noted their split."""
    return [
        record.id
        for record in store.iter_records(Filter(exactly={"task": (task,)}, seen_in=tuple(datasets)))
        if type(scene := record.metadata.get("scene")) is int and split_of(scene) != "train"
    ]


def frozen_release(store: Store, recipe: dict[str, Any], name: str) -> str | None:
    """The release of what the recipe takes now, if that is anything to train on.

    A round that was interrupted may have frozen other attempts or labels. Then it is `name.2`.
    """
    taken = {release.name: release for release in list_releases(store)}
    free, last, number = name, None, 1
    while free in taken:
        free, last, number = f"{name}.{number + 1}", taken[free], number + 1
    try:
        plan = plan_release(recipe, name=free, store=store)
    except EmptySelectionError:
        return None
    if "train" not in plan.manifest.splits:
        return None
    if last and read_manifest(store, last).episodes == plan.manifest.episodes:
        return last.name
    return build_release(plan, store=store).info.name


def _load(store: Store, name: str, reading: BufferReading) -> Experience:
    """By the policy's streams if the release has them: only a recorder writes `executed_action`."""
    release, columns = open_release(name, store), reading.columns
    streams = release.manifest.layout.streams.keys()
    found = load_experience(
        release,
        state=columns.state_streams if streams >= set(columns.state_streams) else (),
        action=columns.action_stream if columns.action_stream in streams else None,
        viewing=reading.viewing,
    )
    columns.require(found.columns.state, found.columns.action, f"'{name}'")
    return found


def _by_scene(trajectory: Trajectory) -> tuple[str, str]:
    """Ids are random. In this order, the same attempts train the same weights."""
    return str(trajectory.metadata.get("scene")), str(trajectory.metadata.get("attempt"))
