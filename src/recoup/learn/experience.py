"""From releases or episodes to the plain arrays that policies and critics learn from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
from pydantic import JsonValue

from recoup.checking.holdout import HELD_OUT_KEY, by_source
from recoup.core.episode import Episode
from recoup.core.errors import ModelError, suggest
from recoup.core.label import is_negative
from recoup.core.limits import within_limit
from recoup.core.observation import CAMERA_EVERY, IMAGES
from recoup.core.resolution import Resolved, resolve
from recoup.core.settings import Settings
from recoup.core.stream import Camera, Picture, Signal
from recoup.core.vocabulary import SUCCESSES, Outcome, Role
from recoup.core.whole import choose_whole, joined
from recoup.core.world import EXECUTED
from recoup.learn.files import Origin
from recoup.learn.perception import Array as Array
from recoup.learn.perception import squared
from recoup.release.training import Release, open_release
from recoup.store.store import StoreLike

SAME_RATE = 1.25
MAX_PICTURE_BYTES = 16 * 2**30

_SHARED_CAMERAS = "Name those that all have with --camera, or give --no-cameras."
TRUE_POSITION = "to_object_x"


class ModelColumns(Settings):
    """What a model reads: the `state_streams` side by side, and one stream of actions."""

    state_streams: tuple[str, ...]
    action_stream: str
    state: tuple[str, ...]
    action: tuple[str, ...]
    grippers: tuple[int, ...] = ()

    @property
    def privileged(self) -> bool:
        """Whether the state holds the true positions that only recoup's simulator knows."""
        return TRUE_POSITION in self.state

    def require(self, state: Sequence[str], action: Sequence[str], of: str) -> None:
        """Refuse other columns than these. A column without a name matches any."""
        for role, own, given in (("state", self.state, state), ("action", self.action, action)):
            remedy = "Use a model that was trained on the same columns."
            if len(own) != len(given):
                raise ModelError(
                    f"The model takes {len(own)} {role} columns, but {of} has {len(given)}.", remedy
                )
            for mine, theirs in zip(own, given, strict=True):
                if mine != theirs and not (mine.isdecimal() or theirs.isdecimal()):
                    raise ModelError(
                        f"The model takes the {role} column '{mine}' where {of} has '{theirs}'.",
                        remedy,
                    )


@dataclass(frozen=True)
class Viewing:
    """Which cameras to load, as squares of this `side`.

    None is every colour camera, or none if the state is privileged and so tells all that they show.
    One picture is loaded for `every` so many steps; by default, each that was taken.
    """

    cameras: Sequence[str] | None = None
    side: int = 64
    every: int | None = None


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One episode: `actions[t]` was executed after `states[t]`. `negative` is `is_negative`'s.

    `pictures` holds (pictures, side, side, 3) for each camera that was loaded: one for `every` so
    many steps, from the first.
    """

    id: str
    task: str
    states: Array
    actions: Array
    assessment: Resolved
    negative: bool
    metadata: Mapping[str, JsonValue]
    instruction: str = ""
    pictures: Mapping[str, Picture] = field(default_factory=dict)
    every: int = 1

    def __len__(self) -> int:
        return len(self.actions)

    def by_chunks(self, length: int) -> "Trajectory":
        """With one row for each chunk: what was seen at its start, and its mean action.

        A chunk that would start between two pictures starts at the earlier one.
        """
        starts = np.unique(np.arange(0, len(self), length) // self.every) * self.every
        pictures = {name: own[starts // self.every] for name, own in self.pictures.items()}
        states, moves = self.states[starts], self.chunks(length)[starts].mean(1)
        return replace(self, states=states, actions=moves, pictures=pictures, every=1)

    def chunks(self, length: int) -> Array:
        """The actions from each step on, (steps, length, action). The last is repeated to fill."""
        steps = np.arange(len(self))[:, None] + np.arange(length)
        return self.actions.take(steps, axis=0, mode="clip")


@dataclass(frozen=True, eq=False, repr=False)
class Experience:
    """Trajectories with the same columns, and the releases that they came from.

    They are not `whole` if any is a window or a marked stretch of its attempt. `cameras` has
    the recorded (height, width) of each that was loaded. With `decisions`, as from the proxy, a
    row is a whole chunk of the policy's, and holds only its first action.
    """

    trajectories: tuple[Trajectory, ...]
    columns: ModelColumns
    origins: tuple[Origin, ...] = ()
    whole: bool = True
    cameras: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    rate_hz: float | None = None
    decisions: bool = False

    def __iter__(self) -> Iterator[Trajectory]:
        return iter(self.trajectories)

    def __len__(self) -> int:
        return len(self.trajectories)

    def __repr__(self) -> str:
        return f"Experience({len(self)} episodes of {', '.join(self.tasks)})"

    def __add__(self, other: "Experience") -> "Experience":
        """Both. An attempt that both hold counts once, as does a segment of one."""
        self.columns.require(other.columns.state, other.columns.action, "the other episodes")
        if self and other and self.decisions != other.decisions:
            raise ModelError(
                "Attempts from the proxy have a row for each decision, and others for each step.",
                "Learn from one kind.",
            )
        if self and other and self.rate_hz and other.rate_hz and not self.decisions:
            require_one_rate({"some episodes": self.rate_hz, "the others": other.rate_hz})
        if self.cameras.keys() != other.cameras.keys():
            mine, theirs = (", ".join(each.cameras) or "none" for each in (self, other))
            raise ModelError(
                f"Some episodes have the cameras {mine}, and others {theirs}.", _SHARED_CAMERAS
            )

        def key(trajectory: Trajectory) -> tuple[str, bytes]:
            return trajectory.id, b"" if self.whole else trajectory.actions.tobytes()

        held = {key(trajectory) for trajectory in self if trajectory.id}
        added = (trajectory for trajectory in other if key(trajectory) not in held)
        origins = tuple(dict.fromkeys(self.origins + other.origins))
        whole = self.whole and other.whole
        both = replace(self, trajectories=(*self, *added), origins=origins, whole=whole)
        return both if self else replace(both, decisions=other.decisions, rate_hz=other.rate_hz)

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks' names."""
        return tuple(sorted({trajectory.task for trajectory in self} - {""}))

    def fit_to_imitate(self) -> "Experience":
        """Without what is known to have ended badly. A segment that a recipe chose may have."""
        endings = {*SUCCESSES, Outcome.UNKNOWN} if self.whole else set(Outcome)
        return self.only(t for t in self if t.assessment.outcome in endings and not t.negative)

    def only(self, trajectories: Iterable[Trajectory]) -> "Experience":
        """The same with these trajectories instead."""
        return replace(self, trajectories=tuple(trajectories))


Data = Experience | Release | str | Iterable[Release | str] | Iterable[Episode]
"""What a model can learn from: releases, by name or opened, or episodes in memory."""


def load_experience(
    data: Data,
    *,
    store: StoreLike = None,
    split: str | None = "train",
    state: Sequence[str] = (),
    action: str | None = None,
    viewing: Viewing | None = None,
) -> Experience:
    """The states and actions of `data`. By default every state stream, and the executed action.

    Pictures are loaded only with `viewing`. Episodes in memory have passed no gate, so their labels
    alone say whether they are negatives.
    """
    if isinstance(data, Experience):
        return data
    items = [data] if isinstance(data, str | Release) else list(data)
    named = (it for it in items if not isinstance(it, Episode))
    releases = [open_release(it, store) if isinstance(it, str) else it for it in named]
    paced = (release for release in releases if not release.manifest.layout.decisions)
    require_one_rate({f"the release '{release.name}'": release.rate_hz for release in paced})
    parts = [_from_release(release, split, state, action, viewing) for release in releases]
    if episodes := [(it, resolve(it.labels)) for it in items if isinstance(it, Episode)]:
        rows = ((e, e.id or "", said, is_negative(said, defect=False)) for e, said in episodes)
        decisions = any(episode.of_decisions for episode, _ in episodes)
        parts.append(replace(_gather(rows, state, action, viewing), decisions=decisions))
    if not parts:
        raise ModelError("There is nothing to learn from.", "Name a release, or give episodes.")
    return sum(parts[1:], parts[0])


def load_for_training(
    data: Data,
    *,
    store: StoreLike = None,
    state: Sequence[str] = (),
    action: str | None = None,
    viewing: Viewing | None = None,
    decisions: bool = False,
) -> Experience:
    """`load_experience` for every learner, which refuses what is kept for evaluation.

    Only one that can learn from `decisions` is given attempts from the proxy.
    """
    experience = load_experience(data, store=store, state=state, action=action, viewing=viewing)
    if experience.decisions and not decisions:
        raise ModelError(
            "This learner needs every step of the robot, and the proxy sees only the decisions.",
            "Train a predictor or a value model on them, or export them for openpi.",
        )
    for trajectory in experience:
        said = trajectory.metadata
        if reason := said.get(HELD_OUT_KEY) or ((held := by_source(said)) and held.reason):
            raise ModelError(
                f"An episode that is kept for evaluation cannot be trained on. {reason}",
                "Train on a release, or choose episodes with Filter(held_out=False).",
            )
    return experience


def origin_of(release: Release, split: str | None = "train") -> Origin:
    """How a model's card names a release. One for evaluation cannot be trained on."""
    if release.manifest.recipe.purpose == "evaluation" and split in ("train", None):
        raise ModelError(
            f"The release '{release.name}' is for evaluation only.", "Train on another release."
        )
    if split in ("train", None):
        release.refuse_if_leaking()
    return Origin(release=release.name, sha256=release.info.sha256)


def require_one_rate(rates_hz: Mapping[str, float]) -> None:
    """A chunk is a number of steps, so at another rate it would be another movement."""
    ordered = sorted(rates_hz, key=rates_hz.__getitem__)
    if ordered and rates_hz[fast := ordered[-1]] > SAME_RATE * rates_hz[slow := ordered[0]]:
        raise ModelError(
            f"There are {rates_hz[fast]:.4g} steps a second in {fast}, and {rates_hz[slow]:.4g} in "
            f"{slow}.",
            "Build each release at one rate: set rate_hz under [transform.resample] in its recipe.",
        )


def _from_release(
    release: Release,
    split: str | None,
    state: Sequence[str],
    action: str | None,
    viewing: Viewing | None,
) -> Experience:
    origin = origin_of(release, split)
    rows = ((s.episode, s.attempt, s.assessment, s.negative) for s in release.samples(split))
    whole = release.manifest.recipe.segments.kind == "episode"
    found, decisions = _gather(rows, state, action, viewing), release.manifest.layout.decisions
    return replace(found, origins=(origin,), whole=whole, decisions=decisions)


def _gather(
    rows: Iterable[tuple[Episode, str, Resolved, bool]],
    state: Sequence[str],
    action: str | None,
    viewing: Viewing | None,
) -> Experience:
    columns, rate_hz, held = None, None, 0
    trajectories: list[Trajectory] = []
    sizes: dict[str, tuple[int, int]] = {}
    for episode, attempt, said, negative in rows:
        title = f"episode {attempt or episode.source.key}"
        seen, done = _streams(episode, title, state, action)
        own = ModelColumns(
            state_streams=tuple(signal.name for signal in seen),
            action_stream=done.name,
            state=tuple(signal.column_name(i) for signal in seen for i in range(signal.width)),
            action=tuple(map(done.column_name, range(done.width))),
            grippers=done.grippers or (),
        )
        columns = columns or own
        columns.require(own.state, own.action, title)
        states = np.hstack([signal.values for signal in seen]).astype(np.float32)
        actions = done.values.astype(np.float32)
        if not (np.isfinite(states).all() and np.isfinite(actions).all()):
            raise ModelError(
                f"The states or actions of {title} are not all finite.",
                'Leave it out: verdict = ["pass", "warn"] in the recipe does.',
            )
        if not len(actions):
            continue
        pictures, every = {}, 1
        if viewing:
            if not trajectories:
                sizes = _sizes(episode, title, viewing.cameras, own)
            if sizes and not episode.of_decisions:
                taken = episode.metadata.get(CAMERA_EVERY)
                every = viewing.every or (max(taken, 1) if isinstance(taken, int) else 1)
            held += len(actions) // every * len(sizes) * viewing.side**2 * 3
            fewer = "Use fewer episodes or cameras, or a smaller side."
            within_limit(held, MAX_PICTURE_BYTES, "bytes of pictures to hold in memory", fewer)
            shape = len(actions), viewing.side, every
            pictures = {name: _pictures(episode, title, name, *shape) for name in sizes}
        rate_hz = rate_hz or done.clock.rate_hz
        known = said, negative, episode.metadata, episode.instruction, pictures, every
        trajectories.append(Trajectory(attempt, episode.task or "", states, actions, *known))
    if columns is None or not trajectories:
        raise ModelError("There are no steps to learn from.", "Use a release that has episodes.")
    return Experience(tuple(trajectories), columns, cameras=sizes, rate_hz=rate_hz)


def _sizes(
    episode: Episode, title: str, named: Sequence[str] | None, columns: ModelColumns
) -> dict[str, tuple[int, int]]:
    cameras = {camera.name: camera for camera in episode.cameras}
    if named is None:
        coloured = sorted(name for name in cameras if cameras[name].role is Role.CAMERA)
        named = () if columns.privileged else coloured
    sizes = {}
    for given in named:
        if (name := given if given in cameras else IMAGES + given) not in cameras:
            remedy = suggest(given, cameras) if cameras else "Record it with its pictures."
            raise ModelError(f"There is no camera '{given}' in {title}.", remedy)
        height, width, _ = next(cameras[name].frames.rgb(0, 1)).shape
        sizes[name] = height, width
    return sizes


def _pictures(
    episode: Episode, title: str, name: str, steps: int, side: int, every: int
) -> Picture:
    if not isinstance(camera := episode.streams.get(name), Camera):
        raise ModelError(f"There is no camera '{name}' in {title}.", _SHARED_CAMERAS)
    if len(camera) not in (steps, len(range(0, steps, every))):
        raise ModelError(
            f"'{name}' has {len(camera):,} pictures for {steps:,} actions in {title}.",
            "Learn from a release, which puts all streams on one grid.",
        )
    pictures = islice(camera.frames.rgb(), 0, None, every if len(camera) == steps else 1)
    return np.stack([squared(picture, side, name) for picture in pictures])


def _streams(
    episode: Episode, title: str, state: Sequence[str], action: str | None
) -> tuple[list[Signal], Signal]:
    signals = {signal.name: signal for signal in episode.signals()}
    actions = choose_whole(episode, Role.ACTION, action)["parts"]
    if actions[1:]:
        signals["action"] = replace(joined([signals[name] for name in actions]), name="action")
        actions = ["action"]
    states = list(state) or sorted(signal.name for signal in episode.signals(Role.STATE))
    action = action or (EXECUTED if EXECUTED in signals else next(iter(actions), None))
    if action is None or not states:
        raise ModelError(
            f"There is no {'state' if action else 'action'} stream in {title}.",
            f"Name one of: {', '.join(signals)}.",
        )
    for name in (action, *states):
        if name not in signals:
            raise ModelError(f"There is no signal '{name}' in {title}.", suggest(name, signals))
        if len(signals[name]) != len(signals[action]):
            raise ModelError(
                f"'{name}' and '{action}' differ in length in {title}.",
                "Learn from a release, which puts all streams on one grid.",
            )
    return [signals[name] for name in states], signals[action]
