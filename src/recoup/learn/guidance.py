"""Steers a policy towards what a value model prefers. The policy's weights are never touched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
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
        with torch.inference_mode():
            critic = self.critic(observations)
        pace = self.strength / float(self.value.usual_slope)

        def steer(chunks: Tensor) -> Tensor:
            with torch.inference_mode():
                slopes = critic.slopes(critic.moves(chunks)).cpu().numpy()
            return self.shifted(chunks, pace * _agreed(slopes))

        return steer

    def critic(self, observations: ArrayLike) -> Critic:
        """The value model at these observations. With one task, that needs no naming."""
        tasks = self.value.card.tasks
        return self.value.at(observations, self.task or (tasks[0] if len(tasks) == 1 else None))

    def shifted(self, chunks: Tensor, shifts: NDArray[Any]) -> Tensor:
        """Each chunk moved by its (batch, action) shift, never out of the actions' range."""
        low, high = self._range
        lengths = np.sqrt((shifts * shifts).sum(1, keepdims=True))
        shifts = shifts * np.minimum(1, self.max_shift / (lengths + 1e-12)) * ((high - low) / 2)
        plain = chunks.cpu().numpy()  # On arrays this small, NumPy takes a third of torch's time.
        moved = np.maximum(plain + shifts[:, None], np.minimum(plain, low))
        return torch.from_numpy(np.minimum(moved, np.maximum(plain, high))).to(chunks)

    @cached_property
    def _range(self) -> tuple[NDArray[Any], NDArray[Any]]:
        scaler = self.value.actions
        return (scaler.centre - scaler.spread).cpu().numpy(), (
            scaler.centre + scaler.spread
        ).cpu().numpy()


def _agreed(slopes: NDArray[Any]) -> NDArray[Any]:
    """The members' mean m, times m² / (m² + their variance)."""
    mean = slopes.sum(0) / len(slopes)
    variance = np.square(slopes - mean).sum(0) / (len(slopes) - 1)
    return np.asarray(mean * mean * mean / (mean * mean + variance + 1e-12))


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
        chunks = torch.tensor(np.ascontiguousarray(proposed), dtype=torch.float64)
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
        chunks = self.guide.shifted(chunks, shifts.reshape(-1, width))
        chunks = chunks.view(batch, self.n, -1, width)
        scores = critic.scores(critic.moves(chunks.to(self.guide.value.read)))
        doubt, gain = torch.std_mean(scores - scores[..., :1], dim=0)
        return np.asarray(chunks[range(batch), (gain - doubt).argmax(1).cpu()])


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
