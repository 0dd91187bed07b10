"""A policy goes on learning: from its successes, and from what a critic makes of its attempts.

FAR's critic weights the successes' chunks by their advantage. But those come from the scenes that
the policy solves already. A value model also says what to do in the others: the policy is taught
its own chunks as guidance would have moved them.
"""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recoup.core.settings import Settings
from recoup.core.stream import Floats
from recoup.learn.experience import Experience, Trajectory
from recoup.learn.fitting import device_named, fit, seeded
from recoup.learn.guidance import Guide
from recoup.learn.policy import ChunkPolicy, Lessons
from recoup.learn.retry.critic import ChunkCritic

_ROWS_AT_ONCE = 8192
_GUIDED_SHARE = 0.8
_LOST = 0.3  # Of an attempt's best value. From there on, the gradient says nothing of use.


class Update(Settings):
    """A chunk's weight is exp(`sharpness` times its advantage), and at most `cap`.

    Advantages are standardised first. A sharpness of 0 is plain fine-tuning, and needs no critic.
    """

    sharpness: float = Field(default=0.5, ge=0)
    cap: float = Field(default=20, ge=1)
    updates: int = Field(default=1000, ge=1)
    batch: int = Field(default=128, ge=1, le=65536)
    learning_rate: float = Field(default=2e-3, gt=0)

    def weights(self, advantages: Floats) -> Floats:
        """One for each chunk."""
        standard = (advantages - advantages.mean()) / (advantages.std() + 1e-9)
        return np.asarray(np.exp(np.minimum(self.sharpness * standard, np.log(self.cap))))


def _guided(policy: ChunkPolicy, guide: Guide, attempt: Trajectory) -> tuple[Tensor, Tensor]:
    """The features at each decision until the attempt was lost, and the guided chunk for each."""
    rows = attempt.by_chunks(policy.card.settings.execute)
    values = guide.value.values(rows, guide.task)
    lost = attempt.negative & (values < _LOST * np.maximum.accumulate(values))
    kept = np.append(lost, True).argmax()
    seen = policy.sight.read(rows.pictures) if policy.sight else None
    features = policy.perceive(rows.states, seen, [rows.instruction] * len(rows))
    with torch.no_grad():
        noise = torch.randn(len(rows), *policy.shape).to(features)
        return features[:kept], policy.sample(features, noise, guide.steer(rows))[:kept]


def updated(
    policy: ChunkPolicy,
    experience: Experience,
    critic: ChunkCritic | Guide | None,
    settings: Update,
    *,
    seed: int = 0,
    device: str = "cpu",
) -> ChunkPolicy:
    """A copy of `policy` that has gone on learning. It imitates all but the negatives."""
    where = device_named(device)
    successes = experience.only(t for t in experience if not t.negative)
    with seeded(seed):
        learner = policy.detailed(experience).to(where)
    lessons = Lessons(successes, learner)
    seen, done = lessons.features.cpu().numpy(), lessons.chunks.cpu().numpy()
    advantages = np.zeros(len(seen))
    if isinstance(critic, ChunkCritic):
        for first in range(0, len(seen), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            advantages[part] = critic.advantages(seen[part], done[part])
    weights = settings.weights(advantages)
    if isinstance(critic, Guide):
        # A guide leads to its own task's goal, so it must not move the chunks of another.
        own = [t for t in experience if t.task == critic.task] or list(experience)
        with seeded(seed):
            features, chunks = zip(*(_guided(learner, critic, t) for t in own), strict=True)
        lessons.features = torch.cat([lessons.features, *features])
        lessons.chunks = torch.cat([lessons.chunks, *chunks])
        added = len(lessons.chunks) - len(weights)
        each = weights.sum() * _GUIDED_SHARE / (1 - _GUIDED_SHARE) / added
        weights = np.append(weights, np.full(added, each))
    shares = torch.from_numpy(weights.cumsum()).to(where)

    def loss() -> Tensor:
        drawn = shares[-1] * torch.rand(settings.batch).to(shares)
        return lessons.loss(learner, torch.searchsorted(shares, drawn))

    with seeded(seed):
        final = fit(learner, loss, updates=settings.updates, learning_rate=settings.learning_rate)
    learnt = {"origins": successes.origins, "tasks": successes.tasks, "episodes": len(successes)}
    learner.card = learner.card.model_copy(
        update=learnt | {"loss": final, "parent": policy.fingerprint()}
    )
    return learner.cpu().eval()
