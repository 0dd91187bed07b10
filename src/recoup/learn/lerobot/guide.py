"""Guidance inside a control loop that calls a LeRobot policy itself."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recoup.core.errors import ModelError
from recoup.core.observation import STATE, Observation
from recoup.core.world import ACTION
from recoup.learn.guidance import Guide
from recoup.learn.lerobot.features import outputs_in
from recoup.learn.lerobot.sampling import Shift, guided_sampler, guided_velocity, shift_in_samples
from recoup.learn.value import Seen

Velocity = Callable[[Tensor, Tensor], Tensor]
Shown = Seen | Mapping[str, Any]
"""What a guide takes, one observation, or a batch as LeRobot's preprocessor takes it."""


@dataclass(frozen=True)
class LeRobotGuide:
    """Steers a LeRobot policy whose samples are `(action - centre) / spread`."""

    guide: Guide
    centre: ArrayLike = 0.0
    spread: ArrayLike = 1.0

    @classmethod
    def of(cls, policy: Any, guide: Guide, stats: Any) -> "LeRobotGuide":
        """With the normalisation under which `policy` learnt from `dataset.meta.stats`.

        A value model of other actions, other units or another length of chunk is refused.
        """
        known = {f"{ACTION}.{k}": np.asarray(v) for k, v in (stats or {}).get(ACTION, {}).items()}
        outputs_in(policy.config, known).require_value(guide.value)
        mode = policy.config.normalization_mapping.get("ACTION", "IDENTITY")
        mode = getattr(mode, "value", mode)
        ends = {
            "MIN_MAX": ("min", "max"),
            "QUANTILES": ("q01", "q99"),
            "QUANTILE10": ("q10", "q90"),
        }
        if mode == "IDENTITY":
            return cls(guide)
        try:
            first, second = (np.asarray(stats[ACTION][k]) for k in ends.get(mode, ("mean", "std")))
        except KeyError as missing:
            raise ModelError(
                f"The statistics lack {missing}, which {mode} needs.", "Give dataset.meta.stats."
            ) from None
        if mode in ends:
            return cls(guide, (first + second) / 2, (second - first) / 2)
        return cls(guide, first, second)

    @contextmanager
    def steering(self, policy: Any, states: Shown) -> Iterator[None]:
        """Within the block, `policy` is guided from these `states`, not yet preprocessed.

        They are (batch, state) rows or, with pictures, `Observation`s or LeRobot's own batch.
        It takes a `DiffusionPolicy`, or a flow policy with `model.denoise_step`, such as SmolVLA,
        pi0 and pi0.5. The weights are never touched, and the policy is as before afterwards.
        """
        first = policy.config.n_obs_steps - 1 if hasattr(policy, "diffusion") else 0
        with guided_sampler(policy, self._shift(states, first)):
            yield

    def velocity(self, plain: Velocity, states: Shown, *, noise_at_one: bool = True) -> Velocity:
        """A guided `denoise_fn` for LeRobot's `euler_integrate`, under either convention."""
        steer = self._shift(states)

        def guided(mixed: Tensor, time: Tensor) -> Tensor:
            if noise_at_one:
                return guided_velocity(plain(mixed, time), mixed, time, steer)
            return -guided_velocity(-plain(mixed, time), mixed, 1 - time, steer)

        return guided

    def _shift(self, states: Shown, first: int = 0) -> Shift:
        width = len(self.guide.value.card.columns.action)
        centre, spread = (
            torch.tensor(np.asarray(part), dtype=torch.float32, device="cpu").expand(width)
            for part in (self.centre, self.spread)
        )
        # Most calls of `select_action` take a queued action, and need no picture looked at.
        steer = cache(lambda: self.guide.steer(_seen(states)))
        return shift_in_samples(lambda chunks: steer()(chunks), centre, spread, first)


def _seen(shown: Shown) -> Seen:
    if not isinstance(shown, Mapping):
        return shown
    if STATE not in shown:
        raise ModelError(
            f"The guide reads '{STATE}', but is shown {', '.join(shown) or 'nothing'}.",
            "Give it what the policy's preprocessor is given.",
        )
    batched, arrays = np.ndim(shown[STATE]) > 1, {}
    for name in (name for name in shown if name.startswith("observation.")):
        values = shown[name].cpu().numpy() if isinstance(shown[name], Tensor) else shown[name]
        values = np.asarray(values if batched else [values])
        if values.ndim == 4 and values.shape[1] == 3:
            values = values.transpose(0, 2, 3, 1)
        if values.ndim == 4 and values.dtype.kind == "f":
            if values.min() < 0 or values.max() > 1:
                raise ModelError(
                    f"'{name}' is not within 0 to 1.", "Give it as it is before preprocessing."
                )
            values = np.rint(values * 255).astype(np.uint8)
        arrays[name] = values
    rows = range(len(arrays[STATE]))
    return [Observation({name: values[row] for name, values in arrays.items()}) for row in rows]
