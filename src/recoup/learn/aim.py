"""Where the arm will be when the task is done, as the successes show it.

A picture does not say how far the arm is from its goal, and a few hundred outcomes are too few to
learn that from. But each success ends at its goal, so all of its steps can be told in hindsight.

From successes alone, it would learn that the goal is wherever the arm is heading, and so follow the
arm astray. A failure's goal is where it seemed to be early on, and all of its steps are told that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu, smooth_l1_loss

from recoup.learn.fitting import Ensemble, fit
from recoup.learn.perception import Array

_WIDTH, _BATCH = 128, 128
_NEAR = 0.6  # Standard deviations of a state column. Further off than this, size counts for less.
_WEIGHT = 3.0  # Beside a standardised column's. It is what a value model should go by.


class Watched(NamedTuple):
    """An attempt's (steps, detail) rows, and its last state if it succeeded."""

    details: Array
    end: Array | None


class Aim(nn.Module):
    """One network for each task, from the details of pictures to the state's columns."""

    def __init__(self, tasks: int, details: int, states: int) -> None:
        super().__init__()
        self.inner, self.outer = Ensemble(tasks, details, _WIDTH), Ensemble(tasks, _WIDTH, states)
        self.direct = Ensemble(tasks, details, states, 0.1)

    def forward(self, details: Tensor, tasks: slice | None = None) -> Tensor:
        """(tasks, batch, state) ends for (tasks, batch, detail) inputs."""
        hidden = silu(self.inner.forward(details, tasks))
        return self.outer.forward(hidden, tasks) + self.direct.forward(details, tasks)

    def ends(self, details: Array, task: int | None) -> Array:
        """For each row. For a task that it does not know, the mean of those that it does."""
        tasks = slice(None) if task is None else slice(task, task + 1)
        with torch.inference_mode():
            given = torch.from_numpy(details).to(self.inner.weight)
            ends = self.forward(given.expand(len(self.inner.weight[tasks]), -1, -1), tasks)
            return ends.mean(0).cpu().numpy()

    def way(self, states: Array, details: Array, task: int | None) -> Array:
        """How far each state column has to go."""
        return np.asarray(_WEIGHT * np.arcsinh((self.ends(details, task) - states) / _NEAR))

    def learn(self, attempts: Sequence[Sequence[Watched]], updates: int) -> None:
        """From each task's attempts, of which at least one succeeded."""
        told = [[each for each in own if each.end is not None] for own in attempts]
        self._fit(told, 1 + updates // 2)
        for task, (own, known) in enumerate(zip(attempts, told, strict=True)):
            early = 1 + int(np.median([len(each.details) for each in known])) // 2
            known.extend(
                Watched(details, np.median(self.ends(details[:early], task), axis=0))
                for details, end in own
                if end is None
            )
        self._fit(told, updates)

    def _fit(self, attempts: Sequence[Sequence[Watched]], updates: int) -> None:
        like, every = self.inner.weight, [each for own in attempts for each in own]
        details = torch.from_numpy(np.concatenate([each.details for each in every])).to(like)
        ends = np.array([each.end for each in every]).repeat([len(e.details) for e in every], 0)
        wanted = torch.from_numpy(ends).to(like)
        steps = [[sum(len(each.details) for each in own)] for own in attempts]
        sizes = torch.tensor(steps, device=like.device)

        def loss() -> Tensor:
            drawn = torch.randint(2**40, (len(sizes), _BATCH), device=like.device)
            rows = sizes.cumsum(0) - sizes + drawn % sizes
            return smooth_l1_loss(self.forward(details[rows]), wanted[rows], beta=0.1)

        fit(self, loss, updates=updates, learning_rate=3e-3, weight_decay=0.03)
