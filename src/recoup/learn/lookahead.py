"""What a value model makes of a chunk: its score, and which way that rises.

It is written out in NumPy. On arrays this small, torch would take three times as long, and
autograd several times the policy's own step.
"""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from recoup.learn.course import CoursePlace, Numbers
from recoup.learn.experience import Trajectory
from recoup.learn.steps import MOTION_SCALE
from recoup.learn.value import Seen, ValueModel

_CONSTANT = 2e-6  # An action with no more spread than this never varied, so it cannot be judged.


class Scorer:
    """A value model on one task. Moves are mean actions, scaled to [-1, 1]."""

    def __init__(self, model: ValueModel, task: str | None = None) -> None:
        self.model, self.task, self.course = model, task, model.course(task)
        self.centre, self.spread = _arrays(model.actions.centre, model.actions.spread)
        self._varied, self.judged = self.spread > _CONSTANT, model.judged
        read, bias = model.told(model.number(task))
        self.shown = _arrays(read)[0] if model.carries_aims else 1
        aim = model.aim_of(task) if model.carries_aims else None
        self.usual_slope = float(model.usual_slope.max() if aim is None else model.usual_slope[aim])
        self.first = _arrays(model.first.weight * read[:, None], model.first.bias + bias)
        self.second = _arrays(model.second.weight, model.second.bias)
        self.last = _arrays(model.last.weight, model.last.bias)
        self.motion = _arrays(*(weights.t() for weights in model.motion.parameters()))

    def moves(self, chunks: Numbers) -> Numbers:
        """From (..., steps, action) chunks in the actions' units, of which the first are run."""
        run = chunks[..., : self.model.card.settings.chunk, :]
        return np.where(self._varied, (run.sum(-2) / run.shape[-2] - self.centre) / self.spread, 0)

    def at(self, observations: Seen | Trajectory) -> "Lookahead":
        """What scores moves from these observations."""
        return Lookahead(self, self.model.features(observations, self.task))

    def slopes_along(self, trajectories: Iterable[Trajectory]) -> Numbers:
        """The members' mean gradient at each step that was taken, (steps, action)."""
        chunk = 1 if self.model.sight else self.model.card.settings.chunk  # A row is a chunk there.
        slopes = (self.at(t).slopes(self.moves(t.chunks(chunk))) for t in trajectories)
        return np.concatenate([own.mean(0) for own in slopes])


class Lookahead:
    """A scorer at a batch of states. With a course, `demonstrated` holds its moves from there."""

    def __init__(self, scorer: Scorer, features: Numbers) -> None:
        self._scorer, seen = scorer, features * scorer.shown
        self.demonstrated: Numbers | None = None
        self.trust: Numbers = scorer.judged
        if scorer.course:
            place = CoursePlace(scorer.course, features)
            seen = np.concatenate((features, place.description), 1)
            self.demonstrated, self.trust = place.demonstrated(), place.shares @ scorer.course.trust
        inner, inner_bias, outer, outer_bias = scorer.motion
        motion = MOTION_SCALE * (_silu(seen @ inner + inner_bias)[0] @ outer + outer_bias)
        motion = motion.reshape(len(features), -1, features.shape[1])
        self._drift, self._gain = features + motion[:, 0], motion[:, 1:] * scorer.judged[:, None]

    def scores(self, moves: Numbers) -> Numbers:
        """Each member's score, (members, batch, options), for (batch, options, action) moves."""
        scorer = self._scorer
        seen = (self._drift[:, None] + moves @ self._gain).reshape(-1, self._drift.shape[1])
        if scorer.course:
            seen = CoursePlace(scorer.course, seen).description
        for weight, bias in (scorer.first, scorer.second):
            seen = _silu(seen @ weight + bias)[0]
        return np.reshape(seen @ scorer.last[0] + scorer.last[1], (-1, *moves.shape[:2]))

    def gains(self, moves: Numbers) -> Numbers:
        """How far each option beats its row's first: the members' mean, less their disagreement."""
        scores = self.scores(moves.astype(self._scorer.centre.dtype))
        gains = scores - scores[..., :1]
        return np.asarray(gains.mean(0) - gains.std(0, ddof=1))

    def slopes(self, moves: Numbers) -> Numbers:
        """Each member's gradient of its score, (members, batch, action), at these moves."""
        scorer, changes = self._scorer, self._gain
        seen = self._drift + (moves[:, None] @ changes)[:, 0]
        if scorer.course:
            place = CoursePlace(scorer.course, seen)
            seen, changes = place.description, place.changes(changes)
        (first, first_bias), (second, second_bias) = scorer.first, scorer.second
        inner = _silu(seen @ first + first_bias)
        outer = _silu(inner[0] @ second + second_bias)
        slope = (_rise(*outer) * scorer.last[0].swapaxes(1, 2)) @ second.swapaxes(1, 2)
        slope = (_rise(*inner) * slope) @ first.swapaxes(1, 2)
        return np.asarray((changes @ slope.transpose(1, 2, 0)).transpose(2, 0, 1))


def _arrays(*tensors: Tensor) -> list[Numbers]:
    return [tensor.detach().cpu().numpy() for tensor in tensors]


def _silu(inputs: Numbers) -> tuple[Numbers, Numbers]:
    """The activation, and the sigmoid within it."""
    gate = 0.5 * np.tanh(0.5 * inputs) + 0.5
    return inputs * gate, gate


def _rise(output: Numbers, gate: Numbers) -> Numbers:
    """The derivative of `_silu`, from what it gave."""
    return np.asarray(gate + output * (1 - gate))
