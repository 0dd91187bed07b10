"""Runs a policy or an operator through many scenes, a batch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np
from pydantic import JsonValue

from recoup.checking.contracts import load_contract
from recoup.core.contract import Contract
from recoup.core.control import (
    CUT_SHORT,
    ActionLimits,
    RunningAttempt,
    Stepwise,
    run_attempts,
)
from recoup.core.episode import Episode, Source
from recoup.core.errors import UsageError
from recoup.core.label import Label, is_assisted
from recoup.core.observation import CAMERA_EVERY, CHUNK_STEPS, INSTRUCTION, PRIVILEGED, STATE, WRIST
from recoup.core.policy import CHUNK, AnyPolicy, Monitor, PolicyInputs
from recoup.core.senses import inputs_of, is_privileged, require_monitor, require_task
from recoup.core.statistics import Rate
from recoup.core.stream import Camera, Clock, Floats, Picture, Signal, Stream, nominal_times
from recoup.core.vocabulary import SUCCESSES, ClockKind, Outcome, Role
from recoup.core.world import ACTION, Task, is_live
from recoup.media.images import ImageFrames
from recoup.runtime.executor import Executor, LocalExecutor
from recoup.runtime.files import PathLike
from recoup.sim.operators import Operator
from recoup.sim.tasks import open_task

BATCH = 50
"""Scenes in a job. It is fixed so that results do not depend on the number of workers."""

Sizes = Mapping[str, tuple[int, int]]
"""The (height, width) of each of some cameras, by its whole name."""

_PICTURE_BYTES = 100_000_000  # In a job, which has fewer scenes if their pictures would take more.
_SIDES = range(16, 2049)

R = TypeVar("R")


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """One attempt. `actions[t]` was executed after `states[t]`, and `states` has one row more.

    `collided` is None where the world has no such attribute, and so cannot tell. If pictures were
    kept, `pictures[camera]` goes with `states[::camera_every]`, and `chunks[t]` with `states[t]`.
    With `privileged`, a policy was shown what a robot could not know. `alarmed` is None
    unless a monitor watched. It has an `id` if a live world has kept it already.
    """

    task: Task
    scene: int
    states: Floats
    actions: Floats
    label: Label
    noise: float = 0.0
    collided: bool | None = None
    pictures: Mapping[str, Sequence[Picture]] = field(default_factory=dict)
    chunks: Sequence[Floats] = ()
    privileged: bool = False
    alarmed: bool | None = None
    id: str | None = None
    camera_every: int = 1
    chunk_steps: int = 0

    @classmethod
    def of(
        cls,
        task: Task,
        scene: int,
        attempt: RunningAttempt,
        noise: float,
        *,
        scripted: bool = False,
    ) -> Self:
        """An attempt that has stopped. One that was cut short is no negative: it might have won."""
        world, label = attempt.world, attempt.world.label()
        if note := CUT_SHORT.get(attempt.stopped_by):
            label = Label(
                author=label.author, source=label.source, outcome=Outcome.INCOMPLETE, note=note
            )
        return cls(
            task,
            scene,
            np.array(attempt.states),
            np.reshape(attempt.actions, (-1, len(task.spaces.action))),
            label,
            noise,
            collided=getattr(world, "collided", None),
            pictures=attempt.pictures,
            chunks=attempt.chunks,
            privileged=not scripted and is_privileged(attempt.inputs, task.spaces),
            alarmed=attempt.alarmed if attempt.monitor else None,
            id=attempt.attended.kept if attempt.attended else None,
            camera_every=attempt.camera_every,
            chunk_steps=attempt.chunk_steps,
        )

    def unfilmed(self) -> Self:
        """The same without what takes much memory."""
        return replace(self, pictures={}, chunks=())

    def __repr__(self) -> str:
        ending = f"{self.label.outcome} after {len(self.actions)} steps"
        return f"Rollout({self.task.name}, scene {self.scene}, {ending})"

    @property
    def succeeded(self) -> bool:
        """Whether the task was done, with nobody's help."""
        return self.label.outcome in SUCCESSES and not is_assisted(self.label)

    def episode(self, metadata: Mapping[str, JsonValue] | None = None) -> Episode:
        """The recording, as a store or a learner takes it.

        With pictures its state is the arm's own, and the other columns are the stream `privileged`.
        """
        spaces, steps = self.task.spaces, len(self.actions)
        times = nominal_times(steps, spaces.rate_hz)
        clock = Clock(ClockKind.MEASURED, "simulated", spaces.rate_hz)
        if is_live(self.task):
            clock = Clock(ClockKind.NOMINAL, rate_hz=spaces.rate_hz)
        signal = partial(Signal, times_ns=times, clock=clock)
        states, actions = self.states[:-1].astype(np.float32), self.actions.astype(np.float32)
        every = range(len(spaces.observation))
        own = list(spaces.own if self.pictures and spaces.own is not None else every)
        parts = (
            (STATE, Role.STATE, own),
            (PRIVILEGED, Role.OTHER, [c for c in every if c not in own]),
        )
        streams: dict[str, Stream] = {}
        for name, role, columns in parts:
            if names := tuple(spaces.observation[column] for column in columns):
                streams[name] = signal(name=name, role=role, values=states[:, columns], names=names)
        streams[ACTION] = signal(
            name=ACTION,
            role=Role.ACTION,
            values=actions,
            names=spaces.action,
            quantity=spaces.quantity,
            grippers=spaces.grippers,
        )
        if self.chunks:
            values = np.array(self.chunks, dtype=np.float32).reshape(steps, -1)
            shape = self.chunks[0].shape
            streams[CHUNK] = signal(name=CHUNK, role=Role.OTHER, values=values, sample_shape=shape)
        for name, pictures in self.pictures.items():
            streams[name] = Camera(
                name=name,
                times_ns=times[:: self.camera_every],
                clock=replace(clock, rate_hz=spaces.rate_hz / self.camera_every),
                frames=ImageFrames(pictures),
                viewpoint="moving" if name == WRIST else None,
            )
        known: dict[str, JsonValue] = {"scene": self.scene}
        if self.privileged:
            known[PRIVILEGED] = True
        if self.pictures and self.camera_every > 1:
            known[CAMERA_EVERY] = self.camera_every
        if self.chunk_steps > 1:
            known[CHUNK_STEPS] = self.chunk_steps
        if self.pictures and spaces.instruction:
            known[INSTRUCTION] = spaces.instruction
        if np.isfinite([spaces.low, spaces.high]).all():
            known["action_limits"] = [list(spaces.low), list(spaces.high)]
        if self.noise:
            known["exploration_noise"] = self.noise
        return Episode(
            source=Source("simulator", f"{self.task.name}/{self.scene}", "simulator"),
            id=self.id,
            streams=streams,
            task=self.task.name,
            metadata={**known, **(metadata or {})},
            labels=(self.label,),
        )


def roll_out(
    task: str | Task,
    actor: AnyPolicy | Operator,
    scenes: Iterable[int],
    *,
    noise: float = 0.0,
    seed: int = 0,
    cameras: Sizes | None = None,
    camera_every: int = 1,
    contract: Contract | PathLike | None = None,
    executor: Executor | None = None,
) -> list[Rollout]:
    """One attempt at each scene, until it ends or the task's horizon does.

    `noise` adds one Gaussian offset to each chunk, grippers aside; 1 is half an action's range.
    The scene and `seed` fix every random draw, so two actors meet the same luck. `cameras` gives
    the (height, width) of those whose pictures are to be kept, at one step in `camera_every`.
    `contract` may narrow the limits of position and speed.
    """
    return list(
        stream_rollouts(
            task,
            actor,
            scenes,
            noise=noise,
            seed=seed,
            cameras=cameras,
            camera_every=camera_every,
            contract=contract,
            executor=executor,
        )
    )


def stream_rollouts(
    task: str | Task,
    actor: AnyPolicy | Operator,
    scenes: Iterable[int],
    *,
    noise: float = 0.0,
    seed: int = 0,
    cameras: Sizes | None = None,
    camera_every: int = 1,
    watch: Callable[[], Monitor] | None = None,
    contract: Contract | PathLike | None = None,
    executor: Executor | None = None,
) -> Iterator[Rollout]:
    """`roll_out`, yielding each batch's attempts as it finishes.

    `watch` makes a monitor for each, whose alarm stops nothing.
    """
    if not (math.isfinite(noise) and noise >= 0):
        raise UsageError(f"Noise cannot be {noise}.", "Give 0 or more, such as 0.25.")
    if camera_every < 1:
        raise UsageError(f"Cannot film one step in {camera_every}.", "Give 1 or more.")
    task, film = open_task(task), dict(cameras or {})
    require_task(inputs_of(actor), task)
    require_monitor(watch and watch(), task)
    check_film(task, film)
    each = task.horizon * sum(3 * height * width for height, width in film.values())
    size = min(BATCH, max(1, _PICTURE_BYTES // max(each, 1)))
    limits = ActionLimits.of(task, load_contract(contract))
    work = partial(_run, task, actor, limits, noise, seed, film, camera_every, watch)
    if is_live(task):
        size, executor = 1, None
    yield from in_batches(work, scenes, size, seed, executor)


def check_film(task: Task, film: Sizes) -> None:
    """Refuse cameras that the task lacks, and sizes that cannot be kept."""
    require_task(PolicyInputs(film), task, "The recording")
    for height, width in film.values():
        if height not in _SIDES or width not in _SIDES:
            raise UsageError(
                f"Cannot keep pictures of {height} × {width}.",
                f"Give sides of {_SIDES[0]} to {_SIDES[-1]:,} pixels.",
            )


def success_rate(rollouts: Sequence[Rollout]) -> Rate:
    """How many succeeded."""
    return Rate.of(rollout.succeeded for rollout in rollouts)


def in_batches(
    work: Callable[[list[int]], list[R]],
    scenes: Iterable[int],
    size: int,
    seed: int,
    executor: Executor | None,
) -> Iterator[R]:
    """Each scene's result, in order. Without an executor, no batch starts before it is needed."""
    numbers = list(scenes)
    if min([seed, *numbers]) < 0:
        raise UsageError("Scenes and seeds cannot be negative.", "Give 0 or more.")
    batches = [numbers[first : first + size] for first in range(0, len(numbers), size)]
    for batch in (executor or LocalExecutor(1)).map(work, batches):
        yield from batch


def scene_generators(seed: int, scene: int) -> list[np.random.Generator]:
    """One each for acting, for noise and for learning, so that arms which differ share luck."""
    return [np.random.default_rng([seed, scene, purpose]) for purpose in (1, 2, 3)]


def check_steering(steered: Sequence[object], strength: float | None, best_of: int | None) -> None:
    """Refuse a way of steering that cannot be run. `steered` are those given a value model."""
    if not steered and (strength, best_of) != (None, None):
        raise UsageError("There is no value model to steer with.", "Give one with --value.")
    if any(isinstance(actor, Operator) for actor in steered):
        raise UsageError("A value model steers a policy, not an operator.", "Give a policy.")


def _run(
    task: Task,
    actor: AnyPolicy | Operator,
    limits: ActionLimits,
    noise: float,
    seed: int,
    film: Sizes,
    camera_every: int,
    watch: Callable[[], Monitor] | None,
    scenes: Sequence[int],
) -> list[Rollout]:
    spread, horizon = noise * limits.scale, task.horizon

    def begin(scene: int) -> RunningAttempt:
        acting, noising, _ = scene_generators(seed, scene)
        return RunningAttempt(
            task.start(scene),
            acting,
            limits,
            horizon,
            perturb=lambda chunk: chunk + spread * noising.normal(size=len(spread)),
            monitor=watch() if watch else None,
            task=task,
            heed=False,
            film=film,
            camera_every=camera_every,
        )

    attempts = list(map(begin, scenes))
    policy = Stepwise(partial(actor.begin, task)) if isinstance(actor, Operator) else actor
    run_attempts(policy, attempts)
    ended = partial(Rollout.of, task, noise=noise, scripted=isinstance(actor, Operator))
    return list(map(ended, scenes, attempts))
