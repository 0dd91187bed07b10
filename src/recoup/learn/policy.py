"""Compact diffusion and flow-matching policies over action chunks.

Both mix a clean chunk x with noise e at a level t from 0 to 1, as `a x + s e`, and predict a
velocity v from which x follows:

    diffusion   a = cos(t pi/2)   s = sin(t pi/2)   v = a e - s x   x = a mixed - s v
    flow        a = 1 - t         s = t             v = e - x       x = mixed - s v

Sampling estimates x, works out e from it, and mixes them again at a lower level. That is DDIM for
the one and Euler's method for the other, and it is where guidance moves x.

The denoiser is conditioned on a row of features: the state, what it sees in each camera, and the
task's hashed words. For a policy on states alone, that row is the state.
"""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field, model_validator
from torch import Tensor, nn

from recoup.core.errors import ModelError
from recoup.core.observation import STATE, Observation
from recoup.core.policy import PolicyInputs
from recoup.core.stream import Floats
from recoup.learn.experience import Data, Experience, ModelColumns, load_for_training
from recoup.learn.files import Card, Model
from recoup.learn.fitting import Scaler, device_named, fit, seeded
from recoup.learn.perception import WORD_SLOTS, Array, Sight, SightCard, hashed_words, require_shown
from recoup.learn.steps import SightSettings
from recoup.runtime.progress import Progress, silent
from recoup.store.store import StoreLike

Seen = Floats | Sequence[Observation]
Steer = Callable[[Tensor], Tensor]
"""Moves an estimate of the clean chunks, in the actions' units."""

_STEER_EVERY = 4  # Steps, counted back from the last. An early shift picks a mode, then fades.
_FREQUENCIES = 8


class PolicySettings(SightSettings):
    """A policy predicts `predict` actions in `steps` denoising steps, and executes `execute`.

    One with cameras reads the task's text if that varies, unless `language` says otherwise.
    """

    sampler: Literal["diffusion", "flow"] = "diffusion"
    predict: int = Field(default=8, ge=1, le=1000)
    execute: int = Field(default=4, ge=1)
    steps: int = Field(default=8, ge=1, le=1000)
    width: int = Field(default=256, ge=1, le=8192)
    depth: int = Field(default=3, ge=1, le=32)
    updates: int = Field(default=3000, ge=1)
    batch: int = Field(default=128, ge=1, le=65536)
    learning_rate: float = Field(default=2e-3, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)
    language: bool | None = None

    @model_validator(mode="after")
    def _executes_what_it_predicts(self) -> Self:
        if self.execute > self.predict:
            raise ValueError(f"cannot execute {self.execute} of {self.predict} predicted actions")
        return self


class PolicyCard(Card):
    """A policy's settings and columns, how much it learnt from, and its final loss.

    An improved policy has the fingerprint of the `parent` from which it went on. `rate_hz` is
    the steps in a second.
    """

    settings: PolicySettings
    columns: ModelColumns
    episodes: int = 0
    loss: float | None = None
    parent: str | None = None
    sight: SightCard | None = None
    language: bool = False
    rate_hz: float | None = None

    @property
    def cameras(self) -> dict[str, tuple[int, int]]:
        """The (height, width) at which each was recorded."""
        return self.sight.cameras if self.sight else {}


class ChunkPolicy(Model):
    """A denoising policy. With `inputs` it is a `CameraPolicy`, and on states alone a `Policy`."""

    kind = "policy"
    card_type = PolicyCard
    card: PolicyCard

    def __init__(self, card: PolicyCard) -> None:
        super().__init__()
        self.card = card
        settings, states, actions = card.settings, len(card.columns.state), len(card.columns.action)
        self.shape = (settings.predict, actions)
        self.states, self.actions = Scaler(states), Scaler(actions)
        self.from_state = nn.Linear(states, settings.width)
        self.from_level = nn.Linear(2 * _FREQUENCIES, settings.width, bias=False)
        self.from_chunk = nn.Linear(math.prod(self.shape), settings.width, bias=False)
        widths = [settings.width] * settings.depth + [math.prod(self.shape)]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.sight = card.sight and Sight(card.sight)
        self.seen = card.sight and Scaler(card.sight.outline)
        perceived = (card.sight.width if card.sight else 0) + WORD_SLOTS * card.language
        self.from_sight = nn.Linear(perceived, settings.width, bias=False) if perceived else None
        self.predicted: Floats | None = None

    @property
    def inputs(self) -> PolicyInputs | None:
        """What it reads of an observation, or None if it is shown rows of numbers."""
        card = self.card
        if self.from_sight is None:
            return None
        return PolicyInputs(card.cameras, card.columns.state, card.language)

    def detailed(self, experience: Experience) -> Self:
        """A copy that acts alike, but can learn from the details of these pictures too."""
        if not (self.sight and self.seen and self.from_sight) or self.sight.card.details:
            return copy.deepcopy(self)
        sight = self.sight.detailed([trajectory.pictures for trajectory in experience])
        wider = type(self)(self.card.model_copy(update={"sight": sight.card}))
        outline, rest = self.from_sight.weight.tensor_split([sight.card.outline], 1)
        unused = outline.new_zeros(len(outline), sight.card.details)
        own = self.state_dict() | sight.state_dict(prefix="sight.")
        wider.load_state_dict(own | {"from_sight.weight": torch.hstack([outline, unused, rest])})
        return wider

    def features(self, observations: Seen) -> Floats:
        """What it makes of each observation, (batch, features): the state, sight and words."""
        with torch.inference_mode():
            return self._features(observations).double().cpu().numpy()

    def act(
        self, observations: Seen, rngs: Sequence[np.random.Generator], steer: Steer | None = None
    ) -> Floats:
        """See `Policy.act`."""
        noise = np.stack([rng.standard_normal(self.shape, dtype=np.float32) for rng in rngs])
        with torch.inference_mode():
            features = self._features(observations)
            chunks = self.sample(features, torch.from_numpy(noise).to(features.device), steer)
        self.predicted = predicted = chunks.double().cpu().numpy()
        return predicted[:, : self.card.settings.execute].copy()

    def perceive(self, states: Array, seen: Array | None, texts: Sequence[str]) -> Tensor:
        """The features of a batch, from its states, what its `sight` read, and the tasks' texts."""
        parts = [states] if seen is None else [states, seen]
        words = [hashed_words(texts)] if self.card.language else []
        return torch.from_numpy(np.hstack(parts + words)).to(self.states.centre)

    def sample(self, features: Tensor, noise: Tensor, steer: Steer | None = None) -> Tensor:
        """The chunks, (batch, predict, action), to which this noise of the same shape leads."""
        levels = torch.linspace(1, 0, self.card.settings.steps + 1, device=noise.device)
        signal, spread, kept = (part.tolist() for part in self._mixture(levels))
        context = self._context(features) + self._encode(levels[:-1])[:, None]
        mixed = noise
        for step in range(len(context)):
            velocity = self._velocity(context[step], mixed)
            clean = (kept[step] * mixed).sub_(velocity, alpha=spread[step]).clamp_(-1, 1)
            if steer is not None and (len(context) - 1 - step) % _STEER_EVERY == 0:
                estimate = self.actions.undo(clean)
                clean = clean.addcdiv(steer(estimate) - estimate, self.actions.spread)
            left = spread[step + 1] / spread[step]
            mixed = (left * mixed).add_(clean, alpha=signal[step + 1] - left * signal[step])
        return self.actions.undo(mixed)

    def errors(self, features: Tensor, chunks: Tensor, levels: Tensor, noise: Tensor) -> Tensor:
        """Each chunk's denoising error at its level with its noise: the training loss, by row."""
        clean = self.actions(chunks)
        signal, spread, kept = (part[:, None, None] for part in self._mixture(levels))
        diffusion = self.card.settings.sampler == "diffusion"
        wanted = kept * noise - (spread * clean if diffusion else clean)
        context = self._context(features) + self._encode(levels)
        velocity = self._velocity(context, signal * clean + spread * noise)
        return torch.square(velocity - wanted).mean((1, 2))

    def _features(self, observations: Seen) -> Tensor:
        card, like = self.card, self.states.centre
        given = [each for each in observations if isinstance(each, Observation)]
        if not given and (inputs := self.inputs):
            raise ModelError(
                f"The policy reads {', '.join(inputs.cameras) or 'text'}, but got rows of numbers.",
                "Give a recoup.Observation for each row, or train it with --no-cameras.",
            )
        if not given:
            return state_tensor(np.asarray(observations), card.columns, like)
        streams = card.columns.state_streams
        streams = streams if all(name in given[0] for name in streams) else (STATE,)
        states = state_tensor(state_rows(given, streams, "The policy"), card.columns, like)
        seen = self.sight.look(given, "The policy") if self.sight else None
        return self.perceive(states.cpu().numpy(), seen, [each.task for each in given])

    def _context(self, features: Tensor) -> Tensor:
        width = len(self.card.columns.state)
        context: Tensor = self.from_state(self.states(features[:, :width]))
        if self.from_sight is None:
            return context
        perceived = features[:, width:]
        if self.seen:
            width = len(self.seen.centre)
            perceived = torch.hstack([self.seen(perceived[:, :width]), perceived[:, width:]])
        return torch.addmm(context, perceived, self.from_sight.weight.T)

    def _mixture(self, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The shares of chunk and of noise, and the mixture's weight in the clean estimate."""
        if self.card.settings.sampler == "flow":
            return 1 - levels, levels, torch.ones_like(levels)
        signal = (levels * (math.pi / 2)).cos()
        return signal, (levels * (math.pi / 2)).sin(), signal

    def _encode(self, levels: Tensor) -> Tensor:
        angles = levels[:, None] * torch.arange(1, _FREQUENCIES + 1, device=levels.device) * 2
        return nn.functional.linear(
            torch.hstack([angles.sin(), angles.cos()]), self.from_level.weight
        )

    def _velocity(self, context: Tensor, mixed: Tensor) -> Tensor:
        hidden = torch.addmm(context, mixed.flatten(1), self.from_chunk.weight.T)
        for layer in self.layers:
            hidden = layer.forward(nn.functional.silu(hidden))
        return hidden.view(mixed.shape)


def state_tensor(observations: ArrayLike, columns: ModelColumns, like: Tensor) -> Tensor:
    """A batch of observations for a model with these columns."""
    states = torch.tensor(np.asarray(observations), dtype=like.dtype, device=like.device)
    if states.ndim != 2 or states.shape[1] != len(columns.state):
        raise ModelError(
            f"The model takes {len(columns.state)} state columns, but got {tuple(states.shape)}.",
            f"Give observations of shape (batch, {len(columns.state)}).",
        )
    return states


def state_rows(observations: Sequence[Observation], streams: Sequence[str], reader: str) -> Floats:
    """These streams of each observation, side by side."""
    remedy = "Give it under that name, or train the model with --state and one of those."
    require_shown(observations, streams, reader, remedy)
    return np.array([np.concatenate([np.ravel(seen[n]) for n in streams]) for seen in observations])


class Lessons:
    """Each step of some experience that has its pictures, as a policy's features and a chunk."""

    def __init__(self, shown: Experience, policy: ChunkPolicy) -> None:
        features, chunks = [], []
        for t in shown:
            every = t.every if policy.sight else 1
            seen = policy.sight.read(t.pictures) if policy.sight else None
            states = t.states[::every]
            features.append(policy.perceive(states, seen, [t.instruction] * len(states)))
            chunks.append(torch.from_numpy(t.chunks(policy.card.settings.predict)[::every]))
        self.features = torch.cat(features)
        self.chunks = torch.cat(chunks).to(self.features)

    def loss(self, policy: ChunkPolicy, rows: Tensor) -> Tensor:
        """The mean denoising error at these steps."""
        chunks = self.chunks[rows]
        levels = torch.rand(len(chunks), device=chunks.device)
        return policy.errors(self.features[rows], chunks, levels, torch.randn_like(chunks)).mean()


def train_policy(
    data: Data,
    settings: PolicySettings | None = None,
    *,
    store: StoreLike = None,
    device: str = "cpu",
    progress: Progress = silent,
) -> ChunkPolicy:
    """Imitate the episodes of `data`, leaving out those that ended badly."""
    settings, where = settings or PolicySettings(), device_named(device)
    experience = load_for_training(data, store=store, viewing=settings.viewing)
    shown = experience.fit_to_imitate()
    if not shown:
        raise ModelError(
            f"All {len(experience):,} episodes ended badly, so there is nothing to imitate.",
            "Build a release with the `imitation` recipe.",
        )
    sight = settings.sight_for(shown)
    if sight:
        settings = settings.model_copy(update={"side": sight.card.side})
    varied = bool(sight) and len({trajectory.instruction for trajectory in shown}) > 1
    card = PolicyCard(
        settings=settings,
        columns=shown.columns,
        origins=shown.origins,
        tasks=shown.tasks,
        episodes=len(shown),
        sight=sight and sight.card,
        language=varied if settings.language is None else settings.language,
        rate_hz=shown.rate_hz,
    )
    with seeded(settings.seed):
        policy = ChunkPolicy(card)
        policy.sight = sight
        lessons, width = Lessons(shown, policy.to(where)), len(card.columns.state)
        policy.states.fit_spread(lessons.features[:, :width])
        policy.actions.fit_range(lessons.chunks[:, 0])
        if policy.seen:
            policy.seen.fit_spread(lessons.features[:, width:][:, : len(policy.seen.centre)])
        steps, batch = len(lessons.chunks), (settings.batch,)
        final = fit(
            policy,
            lambda: lessons.loss(policy, torch.randint(steps, batch, device=where)),
            updates=settings.updates,
            learning_rate=settings.learning_rate,
            progress=progress,
        )
    policy.card = card.model_copy(update={"loss": final})
    return policy.cpu().eval()
