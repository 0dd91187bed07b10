"""Ways to make an attempt differ from the last: smooth noise, and leaning where a critic points."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from recoup.core.control import ActionLimits
from recoup.core.policy import Policy
from recoup.core.settings import Settings
from recoup.core.stream import Floats
from recoup.core.vocabulary import Quantity
from recoup.core.world import Task, is_live
from recoup.learn.retry.critic import ChunkCritic

_OPTIONS, _AVERAGED = 24, 3
GENTLE = 0.02
"""What every shift is by default, for a task that `needs_gentleness`."""


def needs_gentleness(task: Task) -> bool:
    """The defaults shift a move by a part of its range. A real joint's position needs far less."""
    return is_live(task) and task.spaces.quantity not in (Quantity.DELTA, Quantity.VELOCITY)


class Perturbation(Settings):
    """An offset that follows a target: d = `smoothing` d + (1 - `smoothing`) target.

    Each target is held for `hold` steps. A `share` of them are Gaussian, of standard deviation
    `size` where 1 is half an action's range; the rest are zero. With `varied`, each attempt's
    size is that times the square of a uniform draw, so that some attempts suit a fussy task.
    """

    size: float = Field(default=0.1, ge=0, le=10)
    hold: int = Field(default=8, ge=1)
    smoothing: float = Field(default=0.7, ge=0, lt=1)
    share: float = Field(default=0.5, ge=0, le=1)
    varied: bool = False

    def gentle(self) -> Self:
        """The same, at a size that suits a real joint unless one was given."""
        return self if "size" in self.model_fields_set else self.model_copy(update={"size": GENTLE})

    def offsets(self, scale: Floats, rng: np.random.Generator) -> Iterator[Floats]:
        """One offset for each step, without end. `scale` is what 1 means in each column."""
        offset, size = np.zeros(len(scale)), self.size * (rng.random() ** 2 if self.varied else 1)
        while True:
            target = rng.normal(0, size * scale) * (rng.random() < self.share)
            for _ in range(self.hold):
                offset = self.smoothing * offset + (1 - self.smoothing) * target
                yield offset

    def adding(
        self, scale: Floats, rng: np.random.Generator
    ) -> Callable[[Floats], Iterator[Floats]]:
        """What adds the next offset to each action of a chunk, for one attempt."""
        offsets = self.offsets(scale, rng)
        return lambda chunk: (action + next(offsets) for action in chunk)


@dataclass(frozen=True)
class LeaningPolicy:
    """Shifts the policy's chunk at random by `spread`, and runs the mean of the best few shifts."""

    policy: Policy
    critic: ChunkCritic
    limits: ActionLimits
    spread: float

    def act(self, observations: Floats, rngs: Sequence[np.random.Generator]) -> Floats:
        """See `Policy.act`."""
        scale = self.spread * self.limits.scale
        chunks = self.policy.act(observations, rngs)
        shifts = np.array([rng.normal(0, scale, (_OPTIONS, 1, len(scale))) for rng in rngs])
        shifts[:, 0] = 0
        options = self.limits.clip(chunks[:, None] + shifts)
        best = np.argsort(-self.critic.gains(observations, options), axis=1)[:, :_AVERAGED]
        return np.asarray(np.take_along_axis(options, best[..., None, None], 1).mean(1))
