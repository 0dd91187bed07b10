"""Steers a policy towards what a value model prefers. The policy's weights are never touched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recoup.learn.policy import ChunkPolicy, Steer
from recoup.learn.value import Critic, ValueModel
from recoup.model.errors import ModelError, UsageError
from recoup.model.policy import Policy
from recoup.model.stream import Floats


@dataclass(frozen=True)
class Guide:
    """Moves chunks up a value model's gradient, and less far where its members disagree.

    Sizes are lengths in which 1 is half of each action's range. `strength` is the usual shift and
    `max_shift` the largest. `task` names the task for a model of several.
    """

    value: ValueModel
    strength: float
    task: str | None = None
    max_shift: float = 0.5

    def __post_init__(self) -> None:
        for name, size in (("strength", self.strength), ("largest shift", self.max_shift)):
            if not (math.isfinite(size) and size >= 0):
                raise UsageError(f"The {name} cannot be {size}.", "Give 0 or more, such as 0.1.")

    def steer(self, observations: ArrayLike) -> Steer:
        """What moves (batch, steps, action) chunks that start from these observations."""
        if not self.strength:
            return lambda chunks: chunks
        with torch.no_grad():
            critic = self.critic(observations)
        pace = self.strength / float(self.value.usual_slope)

        @torch.no_grad()
        def steer(chunks: Tensor) -> Tensor:
            spread, slope = torch.var_mean(critic.slopes(critic.moves(chunks)), dim=0)
            agreement = slope.square()
            shift = slope.mul_(pace).mul_(agreement).div_(spread.add_(agreement).add_(1e-12))
            return self.shifted(chunks, shift)

        return steer

    def critic(self, observations: ArrayLike) -> Critic:
        """The value model at these observations. With one task, that needs no naming."""
        tasks = self.value.card.tasks
        return self.value.at(observations, self.task or (tasks[0] if len(tasks) == 1 else None))

    def shifted(self, chunks: Tensor, shifts: Tensor) -> Tensor:
        """Each chunk moved by its (batch, action) shift, never out of the actions' range."""
        centre, spread = self.value.actions.centre, self.value.actions.spread
        moved = torch.addcmul(chunks, shifts.renorm(2, 0, self.max_shift)[:, None], spread)
        return moved.clamp_(chunks.minimum(centre - spread), chunks.maximum(centre + spread))


@dataclass(frozen=True)
class GuidedPolicy:
    """A diffusion or flow policy with the guide's gradient inside its sampling."""

    policy: ChunkPolicy
    guide: Guide

    def __post_init__(self) -> None:
        own = self.policy.card.columns
        self.guide.value.card.columns.require(own.state, own.action, "the policy")

    def act(self, observations: Floats, rngs: Sequence[np.random.Generator]) -> Floats:
        """See `Policy.act`."""
        return self.policy.act(observations, rngs, self.guide.steer(observations))


@dataclass(frozen=True)
class BestOfN:
    """Any policy, sampled `n` times; the chunk that scores best is executed.

    A policy that learnt from few demonstrations proposes nearly the same chunk each time, so all
    but the first are also shifted at random by the guide's strength. A shift must win by more
    than the members disagree on it. At strength 0 this is the plain best of n.
    """

    policy: Policy
    guide: Guide
    n: int = 16

    def __post_init__(self) -> None:
        if not 1 <= self.n <= 4096:
            raise UsageError(f"Cannot choose the best of {self.n}.", "Give 1 to 4096.")

    @torch.no_grad()
    def act(self, observations: Floats, rngs: Sequence[np.random.Generator]) -> Floats:
        """See `Policy.act`."""
        critic, batch = self.guide.critic(observations), len(rngs)
        each = [rng for rng in rngs for _ in range(self.n)]
        proposed = self.policy.act(np.repeat(observations, self.n, axis=0), each)
        chunks = torch.tensor(np.asarray(proposed), dtype=torch.float64)
        width = len(self.guide.value.card.columns.action)
        if chunks.ndim != 3 or chunks.shape[::2] != (len(each), width):
            raise ModelError(
                f"The policy gave actions of shape {tuple(chunks.shape)} for {len(each)} "
                f"observations, but the value model takes {width} action columns.",
                "Use a model that was trained on this policy's rollouts.",
            )
        shifts = np.zeros((batch, self.n, width))
        shifts[:, 1:] = [rng.standard_normal((self.n - 1, width)) for rng in rngs]
        shifts *= self.guide.strength / math.sqrt(width)
        chunks = self.guide.shifted(chunks, torch.from_numpy(shifts).flatten(0, 1))
        chunks = chunks.unflatten(0, (batch, self.n))
        scores = critic.scores(critic.moves(chunks.float()))
        doubt, gain = torch.std_mean(scores - scores[..., :1], dim=0)
        return chunks[range(batch), (gain - doubt).argmax(1)].numpy()


def steered(policy: Policy, guide: Guide, *, best_of: int | None = None) -> Policy:
    """`policy` guided by the gradient, or by the best of `best_of`. At strength 0, itself."""
    if best_of is not None:
        return BestOfN(policy, guide, best_of) if guide.strength else policy
    if not isinstance(policy, ChunkPolicy):
        raise ModelError(
            "The gradient can only enter the sampling of recoup's own policies.",
            "Use best-of-N for any other, or LeRobotGuide for LeRobot's.",
        )
    return GuidedPolicy(policy, guide)
