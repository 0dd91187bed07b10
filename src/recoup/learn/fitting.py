"""What every network here shares: normalisation, seeding, the device and the training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import Parameter

from recoup.core.errors import ModelError, UsageError
from recoup.runtime.progress import Progress, silent

_WARM_UP = 0.03
_LEAST_SPREAD = 0.25


class Scaler(torch.nn.Module):
    """Maps each column to `(value - centre) / spread`. It is saved with its model."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def forward(self, values: Tensor) -> Tensor:
        """From the data's units."""
        return (values - self.centre) / self.spread

    def undo(self, values: Tensor) -> Tensor:
        """Back to the data's units."""
        return torch.addcmul(self.centre, values, self.spread)

    def fit_spread(self, rows: Tensor, least_share: float = _LEAST_SPREAD) -> None:
        """Standardise. A column that hardly varies is not blown up: it will vary in use."""
        spread = rows.std(0, correction=0)
        varying = spread[spread > 1e-6]
        least = least_share * varying.median() if len(varying) else torch.tensor(1.0)
        self.centre, self.spread = rows.mean(0), spread.maximum(least)

    def fit_range(self, rows: Tensor) -> None:
        """Map the range of the rows to [-1, 1]."""
        low, high = rows.aminmax(dim=0)
        self.centre, self.spread = (low + high) / 2, ((high - low) / 2).clamp(min=1e-6)


class Ensemble(torch.nn.Module):
    """One linear layer per member: (members, batch, inputs) to (members, batch, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / inputs**0.5
        self.weight = Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor, members: slice | None = None) -> Tensor:
        """Each member's layer on its own batch."""
        if members is None:
            return torch.baddbmm(self.bias, inputs, self.weight)
        return torch.baddbmm(self.bias[members], inputs, self.weight[members])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and leave the caller's random state as it was."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def device_named(name: str) -> torch.device:
    """`cpu`, `cuda`, `cuda:1`, or `auto` for CUDA where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, dtype=torch.float64, device=name).item()  # Apple's `mps` has no doubles.
    except (RuntimeError, AssertionError, ImportError, TypeError):
        raise UsageError(f"Torch cannot use the device '{name}'.", "Use cpu or auto.") from None
    return torch.device(name)


def fit(
    model: torch.nn.Module,
    loss: Callable[[], Tensor],
    *,
    updates: int,
    learning_rate: float,
    weight_decay: float = 0.0,
    progress: Progress = silent,
) -> float:
    """Minimise `loss()` with AdamW on a cosine schedule. Returns its mean over the last tenth."""
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=weight_decay, fused=True)
    last: list[Tensor] = []
    for update in range(updates):
        warm = min(1.0, (update + 1) / (_WARM_UP * updates))
        cool = (1 + math.cos(math.pi * update / updates)) / 2
        optimiser.param_groups[0]["lr"] = learning_rate * warm * cool
        value = loss()
        torch.autograd.backward(value)
        optimiser.step()
        optimiser.zero_grad()
        if update >= updates - 1 - updates // 10:
            last.append(value.detach())
        progress(update + 1, updates)
    if not math.isfinite(mean := float(torch.stack(last).mean())):
        raise ModelError("Training diverged.", "Lower the learning rate.")
    return mean
