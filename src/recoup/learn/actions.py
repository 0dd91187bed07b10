"""What a policy's actions are like, and whether a value model or a task means the same by them.

No file states its actions' units, so they are told by their sizes: degrees from radians,
millimetres from metres, and positions from changes.
"""

from dataclasses import dataclass

import numpy as np

from recoup.core.errors import ModelError
from recoup.core.senses import same_columns
from recoup.core.stream import Floats
from recoup.core.world import Spaces
from recoup.learn.experience import SAME_RATE
from recoup.learn.policy import ChunkPolicy
from recoup.learn.value import ValueModel

_LARGER = 5.0
_LEAST = 1 / 25  # A policy may use little of what is allowed. A radian is 57 degrees.
_UNUSED = 1e-5


@dataclass(frozen=True, eq=False)
class PolicyOutputs:
    """A policy `predicts` so many steps at a decision, and `executes` the first of them.

    `columns` are numbered where they have no names. `span` is their (lows, highs), if it is known,
    and `rate_hz` the steps in a second that it learnt from.
    """

    columns: tuple[str, ...]
    predicts: int
    executes: int
    span: tuple[Floats, Floats] | None = None
    rate_hz: float | None = None

    def require_task(self, spaces: Spaces, of: str) -> None:
        """Refuse a task that takes other actions."""
        remedy = "Use a policy that was trained on this task's actions."
        _require_columns("The policy gives", self.columns, of, spaces.action, remedy)
        _require_rate("The policy", self.rate_hz, f"{of} takes", spaces.rate_hz)
        if self.span:
            limits = np.array(spaces.low), np.array(spaces.high)
            require_units(self.span, limits, self.columns, of, remedy, least=0)

    def require_value(self, value: ValueModel) -> None:
        """Refuse a value model that judges other actions, or another number of them."""
        remedy, chunk = "Train it on this policy's rollouts.", value.card.settings.chunk
        judged = value.card.columns.action
        _require_columns("The policy gives", self.columns, "the value model", judged, remedy)
        if not (value.card.of_decisions or self.executes <= chunk <= self.predicts):
            raise ModelError(
                f"The policy executes {self.executes} of the {self.predicts} actions that it "
                f"predicts at a decision, but the value model judges chunks of {chunk}.",
                f"Train the value model with --set chunk={self.executes}.",
            )
        _require_rate("The policy", self.rate_hz, "the value model learnt from", value.card.rate_hz)
        if self.span:
            require_units(self.span, span_of(value), self.columns, "the value model", remedy)


def require_robot(value: ValueModel, spaces: Spaces, of: str) -> None:
    """Refuse a value model of other actions or another rate, which most policies do not state."""
    card, remedy = value.card, "Use a model that was trained on the same columns."
    _require_columns("The value model judges", card.columns.action, of, spaces.action, remedy)
    _require_rate("The value model", card.rate_hz, f"{of} takes", spaces.rate_hz)


def _require_columns(
    who: str, own: tuple[str, ...], of: str, given: tuple[str, ...], remedy: str
) -> None:
    if len(own) != len(given):
        raise ModelError(f"{who} {len(own)} action columns, but {of} takes {len(given)}.", remedy)
    for mine, theirs in zip(own, given, strict=True):
        if not same_columns([mine], [theirs]):
            raise ModelError(f"{who} the action '{mine}' where {of} takes '{theirs}'.", remedy)


def _require_rate(model: str, own_hz: float | None, whose: str, other_hz: float | None) -> None:
    if own_hz and other_hz and not 1 / SAME_RATE <= own_hz / other_hz <= SAME_RATE:
        raise ModelError(
            f"{model} learnt from {own_hz:.4g} steps a second, but {whose} {other_hz:.4g}.",
            "Train on a release at the right rate: set rate_hz under [transform.resample].",
        )


def outputs_of(policy: object) -> PolicyOutputs | None:
    """What the policy says of its actions. A black box says nothing."""
    if isinstance(policy, ChunkPolicy):
        settings = policy.card.settings
        columns = policy.card.columns.action
        return PolicyOutputs(
            columns, settings.predict, settings.execute, span_of(policy), policy.card.rate_hz
        )
    said = getattr(policy, "outputs", None)
    return said if isinstance(said, PolicyOutputs) else None


def span_of(model: ChunkPolicy | ValueModel) -> tuple[Floats, Floats]:
    """The (lows, highs) of the actions that one of recoup's models knows."""
    centre, spread = model.actions.centre.cpu().numpy(), model.actions.spread.cpu().numpy()
    return centre - spread, centre + spread


def require_units(
    own: tuple[Floats, Floats],
    other: tuple[Floats, Floats],
    columns: tuple[str, ...],
    of: str,
    remedy: str,
    *,
    least: float = _LEAST,
) -> None:
    """Refuse a policy's (lows, highs) if most of its columns are on another scale than `other`."""
    (low, high), (other_low, other_high) = own, other
    size, usual = np.abs(own).max(0), np.abs(other).max(0)
    judged = np.isfinite(usual) & (np.minimum(size, usual) > _UNUSED)
    odd = judged & ((size > _LARGER * usual) | (size / np.maximum(usual, _UNUSED) < least))
    if 2 * odd.sum() > judged.sum():
        at = int(odd.argmax())
        raise ModelError(
            f"The policy's actions seem to be in other units than those of {of}: its column "
            f"'{columns[at]}' goes from {low[at]:.3g} to {high[at]:.3g}, against "
            f"{other_low[at]:.3g} to {other_high[at]:.3g}.",
            remedy,
        )
