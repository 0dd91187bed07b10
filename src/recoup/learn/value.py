"""A value model that says which way to move an action.

Two small networks learn from successes and failures alike. An ensemble learns V(s), the chance of
success discounted by the time that it takes. The other learns where a chunk leads: s + b(s) +
B(s) u, for the chunk's mean action u. A chunk's score is the logit of V there.

One chunk barely changes an outcome, so a classifier on actions needs thousands of episodes to learn
a gradient. A state sums up all the actions before it, and every step shows what an action does.
"""

from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn.functional import silu

from recoup.learn.experience import Columns
from recoup.learn.files import Card, Model
from recoup.learn.fitting import Scaler
from recoup.learn.policy import state_tensor
from recoup.model.settings import Settings
from recoup.model.stream import Floats

_LINEAR_SPREADS = 3.0
_MOTION_SCALE = 0.3


class ValueSettings(Settings):
    """`chunk` is the number of actions executed per decision, and `discount` applies per chunk.

    `ignore` holds patterns such as `goal_*` for state columns that V may not read: it would tell
    episodes apart by them, and learn their outcomes by heart.
    """

    chunk: int = Field(default=4, ge=1, le=1000)
    ignore: tuple[str, ...] | None = None
    discount: float = Field(default=0.97, gt=0, le=1)
    members: int = Field(default=4, ge=2, le=64)
    width: int = Field(default=64, ge=1, le=4096)
    updates: int = Field(default=1200, ge=1)
    batch: int = Field(default=128, ge=1, le=65536)
    learning_rate: float = Field(default=6e-3, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_or_more(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given


class Tried(Settings):
    """One strength on the validation scenes, against the unguided policy on the same ones."""

    strength: float
    successes: int
    episodes: int
    fixed: int
    broken: int


class Calibration(Settings):
    """The strength chosen for a task and a policy (by fingerprint), with the evidence."""

    task: str
    policy: str
    method: Literal["gradient", "best-of-n"]
    strength: float
    tried: tuple[Tried, ...]


class ValueCard(Card):
    """A value model's settings and columns, what it learnt from, and the strengths chosen."""

    settings: ValueSettings
    columns: Columns
    successes: int = 0
    negatives: int = 0
    left_out: int = 0
    calibrations: tuple[Calibration, ...] = ()


class Ensemble(nn.Module):
    """One linear layer per member: (members, batch, inputs) to (members, batch, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / inputs**0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        """Each member's layer on its own batch."""
        return torch.baddbmm(self.bias, inputs, self.weight)


class ValueModel(Model):
    """Scores states and chunks. With several tasks it is told which, or that the task is new."""

    kind = "value"
    card_type = ValueCard
    card: ValueCard
    read: Tensor
    usual_slope: Tensor

    def __init__(self, card: ValueCard) -> None:
        super().__init__()
        self.card = card
        members, width = card.settings.members, card.settings.width
        states, actions = len(card.columns.state), len(card.columns.action)
        self.states, self.actions = Scaler(states), Scaler(actions)
        self.register_buffer("read", torch.ones(states))
        self.register_buffer("usual_slope", torch.ones(()))
        self.first = Ensemble(members, states, width, gain=2.0)
        self.second = Ensemble(members, width, width)
        self.last = Ensemble(members, width, 1)
        self.for_task = nn.Parameter(torch.zeros(members, len(card.tasks), width))
        self.motion = nn.Sequential(
            nn.Linear(states, width), nn.SiLU(), nn.Linear(width, states * (actions + 1))
        )

    def values(self, observations: ArrayLike, task: str | None = None) -> Floats:
        """V for each row of (batch, state) observations, from 0 to 1."""
        with torch.inference_mode():
            features = self.features(self._tensor(observations))
            logits = self.logits(features.expand(len(self.for_task), -1, -1), self._bias(task))
            return np.asarray(logits.sigmoid().mean(0).double().cpu().numpy())

    def at(self, observations: ArrayLike, task: str | None = None) -> "Critic":
        """What scores chunks from these (batch, state) observations."""
        features = self.features(self._tensor(observations))
        return Critic(self, *self.outlook(features), self._bias(task))

    def features(self, states: Tensor) -> Tensor:
        """Standardised states, drawn in where a failure has strayed far."""
        return _LINEAR_SPREADS * torch.asinh(self.states.forward(states) / _LINEAR_SPREADS)

    def outlook(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """s + b(s), (batch, state), and B(s), (batch, action, state)."""
        motion = self.motion(features).view(len(features), -1, features.shape[1])
        return features.add(motion[:, 0], alpha=_MOTION_SCALE), _MOTION_SCALE * motion[:, 1:]

    def logits(self, features: Tensor, task_bias: Tensor) -> Tensor:
        """Each member's logit of V, (members, batch), for (members, batch, state) features."""
        hidden = silu(self.first.forward(features * self.read) + task_bias)
        return self.last.forward(silu(self.second.forward(hidden)))[..., 0]

    def _bias(self, task: str | None) -> Tensor:
        known = self.card.tasks.index(task) if task in self.card.tasks else None
        return self.for_task.new_zeros(()) if known is None else self.for_task[:, known, None]

    def _tensor(self, observations: ArrayLike) -> Tensor:
        return state_tensor(observations, self.card.columns, self.read)


class Critic:
    """A value model at a batch of states. Moves are mean actions, scaled to [-1, 1]."""

    def __init__(self, model: ValueModel, drift: Tensor, gain: Tensor, task_bias: Tensor) -> None:
        # The first layer is linear in the move, so all but the move is worked out once.
        weight = model.first.weight * model.read[:, None]
        self._offset = (drift @ weight).add_(model.first.bias).add_(task_bias)
        self._gain = gain @ weight[:, None]
        self._second, self._last, self._scaled = model.second, model.last, model.actions.forward
        self._chunk = model.card.settings.chunk

    def moves(self, chunks: Tensor) -> Tensor:
        """From (..., steps, action) chunks in the actions' units, of which the first are run."""
        return self._scaled(chunks[..., : self._chunk, :].mean(-2))

    def scores(self, moves: Tensor) -> Tensor:
        """Each member's score, (members, batch, options), for (batch, options, action) moves."""
        inner = (self._offset[:, :, None] + moves @ self._gain).flatten(1, 2)
        outer = self._second.forward(silu(inner))
        return self._last.forward(silu(outer)).view(-1, *moves.shape[:2])

    def slopes(self, moves: Tensor) -> Tensor:
        """Each member's gradient of its score, (members, batch, action), at (batch, action) moves.

        It is written out because autograd would cost several times the policy's own step.
        """
        backward = torch.ops.aten.silu_backward.default
        inner = (moves.unsqueeze(2) * self._gain).sum(2).add_(self._offset)
        outer = self._second.forward(silu(inner))
        slope = backward(self._last.weight.mT.expand_as(outer), outer).bmm(self._second.weight.mT)
        return torch.sum(self._gain * backward(slope, inner).unsqueeze(2), 3)
