"""Steers a policy towards what a value model prefers. The policy's weights are never touched."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from recoup.core.errors import ModelError, UsageError
from recoup.core.policy import AnyPolicy
from recoup.core.senses import inputs_of
from recoup.core.stream import Floats
from recoup.learn.actions import outputs_of, require_units, span_of
from recoup.learn.course import Numbers
from recoup.learn.experience import Trajectory
from recoup.learn.lookahead import Lookahead, Scorer
from recoup.learn.policy import ChunkPolicy, Steer
from recoup.learn.value import Method, Seen, ValueModel

_FULL_PULL = 0.2  # The strength at which the pull goes the whole way.
_OPTIONS, _DRAWS = 16, 1  # A draw costs a whole decision, and a shift of one almost nothing.


@dataclass(frozen=True)
class Guide:
    """Moves chunks up a value model's gradient, and less far where its members disagree.

    Sizes are lengths in which 1 is half of each action's range. `strength` is the usual shift and
    `max_shift` the largest. `task` names the task for a model of several. A model with courses
    first pulls each chunk towards what the demonstrations did, by at most `max_pull`.
    """

    value: ValueModel
    strength: float
    task: str | None = None
    max_shift: float = 0.5
    max_pull: float = 1.0

    def __post_init__(self) -> None:
        names = "strength", "largest shift", "largest pull"
        for name, size in zip(names, (self.strength, self.max_shift, self.max_pull), strict=True):
            if not (math.isfinite(size) and size >= 0):
                raise UsageError(f"The {name} cannot be {size}.", "Give 0 or more, such as 0.1.")

    @cached_property
    def scorer(self) -> Scorer:
        """The value model on this task."""
        return Scorer(self.value, self.task)

    def steer(self, observations: Seen | Trajectory) -> Steer:
        """What moves (batch, steps, action) chunks that start from these observations."""
        if not self.strength:
            return lambda chunks: chunks
        ahead = self.scorer.at(observations)

        def steer(chunks: Tensor) -> Tensor:
            plain = chunks.detach().cpu().numpy()
            moves = self.scorer.moves(plain)
            pull = self.pull(ahead, moves)
            shifts = self._uphill(ahead, moves + pull)
            return torch.from_numpy(self.shifted(plain, pull + shifts)).to(chunks)

        return steer

    def _uphill(self, ahead: Lookahead, moves: Numbers) -> Numbers:
        pace = self.strength / self.scorer.usual_slope * ahead.trust
        return _within(pace * _agreed(ahead.slopes(moves)), self.max_shift)

    def shift(self, observations: Seen, chunks: Floats) -> Floats:
        """Finished (batch, steps, action) chunks, each moved once."""
        if not self.strength:
            return chunks
        return self.steer(observations)(torch.tensor(self._judgeable(chunks, 3))).numpy()

    def best(
        self, observations: Seen, drawn: Floats, rngs: Sequence[Generator], options: int = _OPTIONS
    ) -> Floats:
        """The best of `options` for each row, made of its (batch, draws, steps, action) chunks.

        A policy that learnt from few demonstrations proposes nearly the same chunk each time, so
        the second option is shifted up the gradient, and the later ones at random by the strength.
        One must beat the first by more than the members disagree on it. All are pulled.
        """
        scorer, ahead = self.scorer, self.scorer.at(observations)
        chunks = self._judgeable(drawn, 4).take(range(options), 1, mode="wrap").swapaxes(0, 1)
        batch, width = len(rngs), len(scorer.centre)
        shifts = np.zeros((batch, options, width))
        shifts[:, 1:] = [rng.standard_normal((options - 1, width)) for rng in rngs]
        shifts *= self.strength / math.sqrt(width)
        shifts = _within(shifts.swapaxes(0, 1) * ahead.trust, self.max_shift)
        pull = self.pull(ahead, moves := scorer.moves(chunks))
        if options > 1:
            shifts[1] = self._uphill(ahead, moves[1] + pull[1])
        chunks = self.shifted(chunks, pull + shifts)
        gains = ahead.gains(scorer.moves(chunks).swapaxes(0, 1))
        return np.asarray(chunks[gains.argmax(1), range(batch)])

    def _judgeable(self, proposed: Floats, axes: int) -> Floats:
        """A black box shows only by its chunks whether it fits the value model."""
        chunks, columns = np.asarray(proposed, np.float64), self.value.card.columns.action
        remedy = "Use a model that was trained on this policy's rollouts."
        if chunks.ndim != axes or chunks.shape[-1] != len(columns) or not chunks.size:
            raise ModelError(
                f"The policy gave chunks of shape {chunks.shape[axes - 2 :]}, but the value model "
                f"takes (steps, {len(columns)}).",
                remedy,
            )
        steps = chunks.reshape(-1, len(columns))
        own = steps.min(0), steps.max(0)
        require_units(own, span_of(self.value), columns, "the value model", remedy, least=0)
        return chunks

    def pull(self, ahead: Lookahead, moves: Numbers) -> Numbers:
        """The shifts of (..., batch, action) moves towards the demonstrations'."""
        if ahead.demonstrated is None:
            return np.zeros_like(moves)
        share = min(1.0, self.strength / _FULL_PULL)
        return _within(share * (ahead.demonstrated - moves), self.max_pull)

    def shifted(self, chunks: Numbers, shifts: Numbers) -> Numbers:
        """Each (..., steps, action) chunk moved by its shift, never out of the actions' range.

        A state that is not finite gives no shift.
        """
        centre, spread = self.scorer.centre, self.scorer.spread
        moved = chunks + np.where(np.isfinite(shifts), shifts * spread, 0)[..., None, :]
        moved = np.maximum(moved, np.minimum(chunks, centre - spread))
        return np.asarray(np.minimum(moved, np.maximum(chunks, centre + spread)))


def _within(shifts: Numbers, most: float) -> Numbers:
    lengths = np.sqrt((shifts * shifts).sum(-1, keepdims=True))
    return np.asarray(shifts * np.minimum(1, most / (lengths + 1e-12)))


def _agreed(slopes: Numbers) -> Numbers:
    """The members' mean m, times m² / (m² + their variance)."""
    mean = slopes.sum(0) / len(slopes)
    variance = np.square(slopes - mean).sum(0) / (len(slopes) - 1)
    return np.asarray(mean * mean * mean / (mean * mean + variance + 1e-12))


@dataclass(frozen=True)
class _Steered:
    """A policy under a guide that fits it. It is a `CameraPolicy` if the policy is."""

    policy: Any
    guide: Guide

    def __post_init__(self) -> None:
        require_fit(self.policy, self.guide.value)
        if inputs := inputs_of(self.policy):
            object.__setattr__(self, "inputs", self.guide.value.reading(inputs))

    @property
    def predicted(self) -> Floats | None:
        """See `CameraPolicy`."""
        return getattr(self.policy, "predicted", None)


@dataclass(frozen=True)
class GuidedPolicy(_Steered):
    """A diffusion or flow policy with the guide's gradient inside its sampling."""

    def act(self, observations: Seen, rngs: Sequence[Generator]) -> Floats:
        """See `Policy.act`."""
        return np.asarray(self.policy.act(observations, rngs, self.guide.steer(observations)))


@dataclass(frozen=True)
class ShiftedPolicy(_Steered):
    """A policy with only one chunk to offer, which is moved up the guide's gradient."""

    def act(self, observations: Seen, rngs: Sequence[Generator]) -> Floats:
        """See `Policy.act`."""
        return self.guide.shift(observations, self.policy.act(observations, rngs))


@dataclass(frozen=True)
class BestOfN(_Steered):
    """Any policy, sampled `n` times; the chunk that scores best is executed.

    With `draws`, it is sampled only so often, and the other options are shifts of those chunks.
    At strength 0 this is the plain best of the draws.
    """

    n: int = _OPTIONS
    draws: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.n <= 4096:
            raise UsageError(f"Cannot choose the best of {self.n}.", "Give 1 to 4096.")
        super().__post_init__()

    @property
    def predicted(self) -> Floats | None:
        """That of each row's first draw."""
        return None if (each := super().predicted) is None else each[:: self.draws or self.n]

    def act(self, observations: Any, rngs: Sequence[Generator]) -> Floats:
        """See `Policy.act`."""
        draws = self.draws or self.n
        each = [rng for rng in rngs for _ in range(draws)]
        if inputs_of(self.policy):
            chunks = self.policy.act([seen for seen in observations for _ in range(draws)], each)
        else:
            chunks = self.policy.act(np.repeat(observations, draws, axis=0), each)
        if (shape := np.shape(chunks))[:1] != (len(each),):
            raise ModelError(
                f"The policy gave actions of shape {shape} for {len(each)} observations.",
                "Return a chunk for each.",
            )
        card = self.guide.value.card
        if card.rate_hz and len(shape) == 3 and shape[1] > card.settings.chunk:
            raise ModelError(
                f"The policy executes {shape[1]} actions at a decision, but the value model judges "
                f"chunks of {card.settings.chunk}.",
                f"Train the value model with --set chunk={shape[1]}.",
            )
        drawn = np.reshape(chunks, (len(rngs), draws, *shape[1:]))
        return self.guide.best(observations, drawn, rngs, self.n)


def method_for(policy: AnyPolicy, best_of: int | None = None) -> Method:
    """How a policy is steered: as its `steering` says, or by whether its `act` takes `steer`."""
    if best_of is not None:
        return "best-of-n"
    inside = "steer" in inspect.signature(policy.act).parameters
    method: Method = getattr(policy, "steering", "gradient" if inside else "best-of-n")
    return method


def require_fit(policy: AnyPolicy, value: ValueModel) -> None:
    """Refuse a value model that does not read, or judge, what this policy sees and does."""
    if outputs := outputs_of(policy):
        outputs.require_value(value)
    if value.reading(inputs_of(policy)) is None and isinstance(policy, ChunkPolicy):
        own = policy.card.columns
        value.card.columns.require(own.state, own.action, "the policy")


def steered(policy: AnyPolicy, guide: Guide, *, best_of: int | None = None) -> Any:
    """`policy` under `guide`, by the best method that it allows. At strength 0, itself.

    The gradient enters a diffusion or flow sampler, a deterministic policy's chunk is shifted, and
    a black box runs the best of its chunk's shifts. With `best_of`, any policy is asked so many
    times instead.
    """
    actor: _Steered
    if best_of is not None:
        actor = BestOfN(policy, guide, best_of)
    elif (method := method_for(policy)) == "best-of-n":
        actor = BestOfN(policy, guide, draws=_DRAWS)
    else:
        actor = (
            GuidedPolicy(policy, guide) if method == "gradient" else ShiftedPolicy(policy, guide)
        )
    return actor if guide.strength else policy
