"""How an improvement is set up, and what it may spend."""

import math
from dataclasses import dataclass, replace
from typing import Self

from pydantic import Field, field_validator

from recoup.core.errors import UsageError
from recoup.core.settings import Settings
from recoup.learn.retry.critic import CriticSettings
from recoup.learn.retry.exploration import Perturbation
from recoup.learn.retry.runner import RetrySettings
from recoup.learn.retry.update import Update
from recoup.learn.steps import OrNone
from recoup.learn.value import ValueSettings
from recoup.workflows.improvement.history import ImprovementStart, Spent


class ImproveSettings(Settings):
    """A round collects `scenes` scenes and learns, and every `check_every` rounds comes a check.

    First attempts are perturbed by `explore`, and the critic leans every attempt by `lean`. A check
    meets up to `validation` fresh scenes, and passes a candidate that is `margin` worse with a
    chance of at most `error_rate`. Its suite gains up to `cases` failures each time. A server is
    steered by a `value` model at `strength`.
    """

    scenes: int = Field(default=50, ge=1, le=100_000)
    explore: OrNone[Perturbation] = Field(default_factory=lambda: Perturbation(size=0.15, share=1))
    lean: float = Field(default=0.15, ge=0, le=10)
    retry: RetrySettings = Field(default_factory=lambda: RetrySettings(attempts=2, alarm=0))
    critic: CriticSettings = Field(default_factory=CriticSettings)
    update: Update = Field(default_factory=Update)
    value: ValueSettings = Field(default_factory=ValueSettings)
    strength: float = Field(default=0.1, gt=0, le=10)
    check_every: int = Field(default=3, ge=1)
    validation: int = Field(default=60, ge=1, le=100_000)
    margin: float = Field(default=0.08, gt=0, lt=1)
    error_rate: float = Field(default=0.05, gt=0, le=0.5)
    cases: int = Field(default=4, ge=0)
    trials: int = Field(default=2, ge=2)
    seed: int = Field(default=0, ge=0, lt=2**31)

    @field_validator("retry")
    @classmethod
    def _lets_attempts_end(cls, retry: RetrySettings) -> RetrySettings:
        """One that an alarm stops is no negative, so it would teach nothing."""
        asked = "alarm" in retry.model_fields_set
        return retry if asked else retry.model_copy(update={"alarm": 0.0})

    @classmethod
    def of(cls, start: ImprovementStart) -> Self:
        """Those of a run. One from version 0.1.0 goes on checking every round."""
        return cls.model_validate({"check_every": 1} | start.settings)

    @property
    def needs_critic(self) -> bool:
        """Whether anything would ask it."""
        adapts = self.retry.adaptation is not None and self.retry.attempts > 1
        return adapts or bool(self.lean or self.update.sharpness)


@dataclass(frozen=True)
class Budget:
    """The resets and the steps that may still be used. One rollout takes up to `horizon` steps."""

    resets: float
    steps: float
    horizon: int

    @classmethod
    def of(cls, resets: int | None, steps: int | None, horizon: int) -> Self:
        """From totals, of which one may be left out."""
        if min((size for size in (resets, steps) if size is not None), default=0) < 1:
            raise UsageError(
                "An improvement needs a budget.", "Give --resets or --steps, of 1 or more."
            )
        return cls(resets or math.inf, steps or math.inf, horizon)

    @property
    def rollouts(self) -> int:
        """How many it pays for, even if each runs to the horizon."""
        return int(max(0, min(self.resets, self.steps / self.horizon)))

    def less(self, spent: Spent) -> Self:
        """What is left after this."""
        return replace(self, resets=self.resets - spent.resets, steps=self.steps - spent.steps)

    def reserving(self, rollouts: int) -> Self:
        """What is left if so many rollouts are set aside."""
        return self.less(Spent(resets=rollouts, steps=rollouts * self.horizon))
