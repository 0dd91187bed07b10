"""What follows a scene's attempts: when to stop, how far to go back, and what is better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from pydantic import Field

from recoup.core.control import RunningAttempt, scene_over, withdraw
from recoup.core.policy import AnyPolicy, PolicyInputs
from recoup.core.senses import inputs_of
from recoup.core.settings import Settings
from recoup.core.stream import Floats
from recoup.core.world import Task
from recoup.learn.lookahead import Scorer
from recoup.learn.retry.critic import ChunkCritic
from recoup.learn.value import Seen, ValueModel


class Backing(Settings):
    """The arm goes back along its path to `lead` steps before its value was highest.

    Each later time it goes that much further. It goes home instead if it finds less than the share
    `found` of the value that it had there.
    """

    lead: int = Field(default=12, ge=0)
    found: float = Field(default=0.3, ge=0, le=1)


class SceneWatch:
    """With FAR's critic or none, it judges an attempt only afterwards, and always goes home."""

    def __init__(self, critic: ChunkCritic | None = None) -> None:
        self._critic = critic

    @property
    def judge(self) -> "ChunkCritic | SceneCritic | None":
        """What says which chunks are better."""
        return self._critic

    def watching(self, policy: AnyPolicy, attempt: RunningAttempt, alarm: float) -> Any:
        """The policy for one attempt, which may stop at under this share of its best value."""
        return policy

    def values(self, attempt: RunningAttempt) -> Floats | None:
        """The value before each of the attempt's steps, and after the last."""
        return self._critic.values(np.array(attempt.states)) if self._critic else None

    def shown(self, attempt: RunningAttempt) -> Any:
        """What the policy had last been shown, at each step."""
        return np.array(attempt.states) - attempt.drift

    def go_back(self, attempt: RunningAttempt, backing: Backing | None) -> None:
        """Make the arm ready for another attempt."""
        withdraw(attempt.world, attempt.limits, attempt.budget)

    def is_hopeless(self, attempt: RunningAttempt, share: float) -> bool:
        """Whether the scene is left with under this share of its first value."""
        return False


class SceneCritic(SceneWatch):
    """A value model at each decision. For each step of the latest attempt, it keeps `seen`."""

    def __init__(self, value: ValueModel, task: Task, policy: AnyPolicy) -> None:
        super().__init__()
        self._value, self._task, self.actions = value, task.name, value.actions
        self._inputs = value.reading(inputs_of(policy))
        self._path: list[float] = []  # The values from the scene's start to the latest attempt's.
        self._values: list[float] = []
        self.seen: list[Any] = []
        self._backed, self._began_with = 0, 0.0

    @property
    def judge(self) -> "SceneCritic":
        """See `SceneWatch`."""
        return self

    def watching(self, policy: AnyPolicy, attempt: RunningAttempt, alarm: float) -> Any:
        """See `SceneWatch`."""
        self._values, self.seen = [], []

        def note(seen: Any) -> None:
            self._filled(len(attempt.actions))
            self._values.append(now := self._valued(seen))
            self.seen.append(seen)
            self._began_with = self._began_with or now
            attempt.alarmed |= now < alarm * max(self._values)

        return _Watched(policy, self._value.reading(inputs_of(policy)), note)

    def values(self, attempt: RunningAttempt) -> Floats:
        """See `SceneWatch`. Each is that of the latest decision."""
        return self._filled(len(attempt.states))

    def shown(self, attempt: RunningAttempt) -> Any:
        """See `SceneWatch`."""
        return self.seen

    def go_back(self, attempt: RunningAttempt, backing: Backing | None) -> None:
        """After a failure, take the arm to its last good state if the world can, and else home."""
        world, values = attempt.world, self._filled(len(attempt.actions))
        path, self._path = [*self._path, *values], []
        self._backed += 1
        if backing and len(values) and (back := getattr(world, "back", None)):
            steps = len(values) - int(values.argmax()) + backing.lead * self._backed
            if steps < len(path):
                withdraw(world, attempt.limits, attempt.budget, back(steps))
                if (
                    scene_over(world, attempt.budget)
                    or self.now(attempt) >= backing.found * path[-steps]
                ):
                    self._path = path[:-steps]
                    return
        super().go_back(attempt, backing)

    def is_hopeless(self, attempt: RunningAttempt, share: float) -> bool:
        """See `SceneWatch`."""
        return self.now(attempt) < share * self._began_with

    def now(self, attempt: RunningAttempt) -> float:
        """The value of the attempt's scene, as it is now."""
        inputs = self._inputs
        return self._valued(attempt.senses.observe(inputs) if inputs else attempt.world.observation)

    def gains(self, observations: Seen, chunks: Floats) -> Floats:
        """As `ChunkCritic.gains`."""
        scorer = Scorer(self._value, self._task)
        return scorer.at(observations).gains(scorer.moves(chunks))

    def _filled(self, steps: int) -> Floats:
        for held in (self._values, self.seen):
            held[:] = (held + held[-1:] * (steps - len(held)))[:steps]
        return np.array(self._values)

    def _valued(self, seen: Any) -> float:
        return float(self._value.values([seen], self._task)[0])


@dataclass(frozen=True)
class _Watched:
    policy: Any
    inputs: PolicyInputs | None
    note: Callable[[Any], None]

    @property
    def predicted(self) -> Floats | None:
        return getattr(self.policy, "predicted", None)

    def act(self, observations: Any, rngs: Sequence[Generator]) -> Floats:
        self.note(observations[0])
        return np.asarray(self.policy.act(observations, rngs))
