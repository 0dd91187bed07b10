"""The one loop by which a policy or an operator meets a world.

    observe -> act -> perturb -> limit -> monitor -> step -> ... until the attempt stops

Rollouts, retries, suites, improvement and the simulated rig all run it, and nothing else steps a
world. It knows only `Policy`, `World` and `Monitor`, so the world may be a robot. Every action
is held within its limits here, and none is sent to an `Attended` world once that has been stopped.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Protocol, cast

import numpy as np
from numpy.random import Generator

from recoup.core.errors import UsageError
from recoup.core.motion import ActionLimits as ActionLimits
from recoup.core.observation import Observation
from recoup.core.policy import CHUNK, TASK, AnyPolicy, Monitor, PolicyInputs
from recoup.core.senses import USUAL_SIZE, Senses, inputs_of, is_privileged
from recoup.core.stream import Floats, Picture
from recoup.core.world import ACTION, EXECUTED, Task, World

StopReason = Literal["success", "timeout", "environment", "alarm", "budget", "recorder", "person"]
"""What ends an attempt. `recorder` is a person or a check that stops a rig's recording."""
CUT_SHORT: dict[StopReason | None, str] = {
    "alarm": "A monitor's alarm stopped it.",
    "budget": "The steps ran out.",
}
"""Why an attempt that might have won has no outcome."""
Controller = Callable[[Floats], Floats]
"""From one observation to one action. It may remember, so each attempt has its own."""

_LONGEST_WITHDRAWAL = 10_000


class Attended(World, Protocol):
    """A world with a person beside it, who may stop it, say how it went, or take over.

    `commanded` is the last action that it was sent. It is `interrupted` once a person has ended
    the attempt, and `taken_over` while one drives. `kept` is the id of the last attempt, if the
    world has put that in a store itself.
    """

    commanded: Floats | None
    interrupted: bool
    taken_over: bool
    kept: str | None

    def attempting(self, attempt: "RunningAttempt") -> AbstractContextManager[None]:
        """Around an attempt. It looks afresh first, and at the end finds the outcome."""

    def moving(self, limits: ActionLimits) -> AbstractContextManager[None]:
        """Around any other motion. Both leave the robot at rest, and raise if it was stopped."""

    def may_move(self) -> bool:
        """Wait until the next action is due, and say whether it is still wanted."""

    def takeover(self) -> Iterator[Floats]:
        """The person's actions, until they hand back or end the attempt."""

    def offer_takeover(self, reason: str) -> bool:
        """Ask for a reset, which ends the scene, or for a takeover. True is the takeover."""


def attended(world: World) -> Attended | None:
    """The world, if a person attends it."""
    return cast("Attended", world) if hasattr(world, "may_move") else None


class Stepwise:
    """The `Policy` of those who decide a step at a time. `begin` makes an attempt's controller."""

    def __init__(self, begin: Callable[[Generator], Controller]) -> None:
        self._begin = begin
        self._controllers: dict[Generator, Controller] = {}

    def act(self, observations: Floats, rngs: Sequence[Generator]) -> Floats:
        """See `Policy.act`. An attempt is known by its generator."""
        for rng in rngs:
            if rng not in self._controllers:
                self._controllers[rng] = self._begin(rng)
        pairs = zip(rngs, observations, strict=True)
        return np.array([[self._controllers[rng](seen)] for rng, seen in pairs])


@dataclass(eq=False)
class RunningAttempt:
    """One attempt in progress. `actions[t]` was executed after `states[t]`, which has one more.

    It may take `horizon` steps, and stops when the world has taken `budget` in all. The policy
    draws from `rng`, and is shown each state less `drift`. `perturb` makes the actions to try of
    each chunk; it is asked for no more of them than are used. The cameras in `film` are drawn
    at their (height, width) before one action in `camera_every`, and kept in `pictures`, beside the
    `chunks` that were `predicted` at each step. Without `heed`, the monitor only watches.
    """

    world: World
    rng: Generator
    limits: ActionLimits
    horizon: int
    budget: float = math.inf
    perturb: Callable[[Floats], Iterable[Floats]] = iter
    drift: Floats | float = 0
    monitor: Monitor | None = None
    _: KW_ONLY
    task: Task
    heed: bool = True
    film: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    camera_every: int = 1

    def __post_init__(self) -> None:
        self.limits.checked_for(self.task)
        self.spaces, self.attended = self.task.spaces, attended(self.world)
        self.senses = Senses(self.world, self.spaces)
        self.inputs: PolicyInputs | None = None
        self.pictures: dict[str, list[Picture]] = {camera: [] for camera in self.film}
        self.predicted: Floats | None = None
        self.chunks: list[Floats] = []
        self._before: deque[Observation] = deque()
        self.states = [self.world.observation]
        self.actions: list[Floats] = []
        self.alarmed, self.chunk_steps = False, 0
        self.limited = 0
        """How many of its actions the limits have changed."""
        if self.monitor:
            self.monitor.reset()

    @property
    def stopped_by(self) -> StopReason | None:
        """Why it is over, or None while it goes on."""
        world = self.world
        if world.succeeded:
            return "success"
        if self.attended and self.attended.interrupted:
            return "person"
        if world.ended or getattr(world, "failed", False):
            return "environment"
        if len(self.actions) >= self.horizon:
            return "timeout"
        if world.steps >= self.budget:
            return "budget"
        return "alarm" if self.alarmed and self.heed else None

    def sensed(self) -> Floats:
        """The world's observation, as it reaches the policy."""
        return self.states[-1] - self.drift

    def observe(self, inputs: PolicyInputs | None) -> Floats | Observation:
        """What a policy with these inputs is shown. Without any, it is the world's whole row."""
        self.inputs, row = inputs, self.sensed()
        if inputs is None:
            return row
        return replace(self.senses.observe(inputs, row), before=tuple(self._before))

    def follow(self, chunk: Floats) -> None:
        """Execute a chunk, or as much of it as comes before the attempt stops."""
        self.chunk_steps = max(self.chunk_steps, len(chunk))
        remembered = self.inputs.history - 1 if self.inputs else 0
        self._before = deque(self._before, remembered)
        for done, action in enumerate(self.perturb(chunk)):
            if self.inputs and len(chunk) - done <= remembered:
                self._before.append(self.senses.observe(self.inputs, self.sensed()))
            self.step(action, decided=not done)
            if self.attended and self.attended.taken_over:
                return self.give_way(self.attended)
            if self.stopped_by:
                break
        return None

    def give_way(self, world: Attended) -> None:
        """Execute a person's actions, within the same limits. They use none of the horizon."""
        self._before.clear()
        for action in world.takeover():
            self.horizon += 1
            self.step(action)

    def step(self, wanted: Floats, *, decided: bool = False) -> None:
        """Execute the nearest action within the limits. After a heeded alarm, it is the last.

        It was just `decided` if it is the first of a chunk.
        """
        last = _commanded(self.world, self.actions[-1] if self.actions else None)
        action = self.limits.hold(wanted, self.world.observation, last)
        if self.monitor and (decided or not getattr(self.monitor, "of_decisions", False)):
            seen = self.senses.observe(self._watched(), self.sensed())
            sample = {**seen, ACTION: action, EXECUTED: action, TASK: np.array(self.task.name)}
            if self.predicted is not None:
                sample[CHUNK] = self.predicted
            self.alarmed |= self.monitor.observe(Observation(sample, seen.task)) is not None
        due = {} if len(self.actions) % self.camera_every else self.film
        pictures = {name: self.senses.picture(name, *size) for name, size in due.items()}
        if self.attended:
            if not self.attended.may_move():
                return
            self.limited += not np.array_equal(action, wanted)
        self.world.step(action)
        if self.film and self.predicted is not None:
            self.chunks.append(self.predicted)
        for camera, picture in pictures.items():
            self.pictures[camera].append(picture)
        self.actions.append(action)
        self.states.append(self.world.observation)

    def _watched(self) -> PolicyInputs:
        if own := inputs_of(self.monitor):
            return own
        sizes = {**self.film, **(self.inputs.cameras if self.inputs else {})}
        cameras = {n: sizes.get(n, USUAL_SIZE) for n in getattr(self.monitor, "cameras", ())}
        whole = is_privileged(self.inputs, self.spaces)
        return PolicyInputs(cameras, self.spaces.observation if whole else self.spaces.state)


def shown(policy: AnyPolicy, attempts: Sequence[RunningAttempt]) -> Any:
    """What `policy.act` is given: an `Observation` of each attempt, or else an array of rows."""
    inputs = inputs_of(policy)
    seen = [attempt.observe(inputs) for attempt in attempts]
    return np.array(seen) if inputs is None else seen


def run_attempts(policy: AnyPolicy, attempts: Sequence[RunningAttempt]) -> None:
    """Run attempts in different worlds to their ends. The policy decides for all in one batch."""
    with ExitStack() as stack:
        for attempt in attempts:
            if attempt.attended:
                stack.enter_context(attempt.attended.attempting(attempt))
                attempt.states[-1] = attempt.world.observation
                attempt.senses = Senses(attempt.world, attempt.spaces)  # It has looked afresh.
        while going := [attempt for attempt in attempts if not attempt.stopped_by]:
            proposed = policy.act(shown(policy, going), [attempt.rng for attempt in going])
            chunks = executable(proposed, len(going), len(going[0].limits.low))
            predicted = getattr(policy, "predicted", None)
            for row, attempt in enumerate(going):
                attempt.predicted = None if predicted is None else np.array(predicted[row])
                attempt.follow(chunks[row])


def withdraw(
    world: World,
    limits: ActionLimits,
    budget: float = math.inf,
    path: Iterable[Floats] | None = None,
) -> int:
    """Take the arm home between two attempts, while the scene lasts. Returns the steps taken.

    It goes by the world's own withdrawal, or else by `path`.
    """
    began, watched, last = world.steps, attended(world), None
    with watched.moving(limits) if watched else nullcontext():
        for wanted in world.withdrawal() if path is None else path:
            last = limits.hold(wanted, world.observation, _commanded(world, last))
            if watched and not watched.may_move():
                break
            world.step(last)
            if scene_over(world, budget):
                break
            if world.steps - began >= _LONGEST_WITHDRAWAL:
                raise UsageError(
                    f"The withdrawal has not ended after {_LONGEST_WITHDRAWAL:,} steps.",
                    "Check that it can get home within the limits of the actions.",
                )
    return world.steps - began


def ask_for_help(
    task: Task, world: World, limits: ActionLimits, reason: str
) -> RunningAttempt | None:
    """Give up a scene: whoever attends it resets it, or takes over. A simulator is left as it is.

    A takeover is an attempt of its own, which is returned once it has ended.
    """
    if not ((watched := attended(world)) and not world.ended and watched.offer_takeover(reason)):
        return None
    attempt = RunningAttempt(world, np.random.default_rng(0), limits, 0, task=task)
    with watched.attempting(attempt):
        attempt.give_way(watched)
    return attempt


def _commanded(world: World, last: Floats | None) -> Floats | None:
    """A gripper that holds something is not where it was sent, and must not let go for that."""
    return getattr(world, "commanded", last)


def scene_over(world: World, budget: float) -> bool:
    """Whether no further attempt can follow."""
    return world.ended or world.steps >= budget


def executable(proposed: Floats, count: int, width: int) -> Floats:
    """What a policy gave for `count` observations, if it is a finite chunk for each."""
    chunks = np.asarray(proposed, dtype=np.float64)
    if chunks.ndim != 3 or chunks.shape[::2] != (count, width) or not chunks.shape[1]:
        raise UsageError(
            f"The policy gave actions of shape {chunks.shape} for {count} observations.",
            f"Return ({count}, steps, {width}) with at least one step.",
        )
    if not np.isfinite(chunks).all():
        raise UsageError("The policy gave an action that is not finite.", "Check its weights.")
    return chunks
