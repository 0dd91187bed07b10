"""Fits a value model to successes and negatives.

The target of a state is a blend of what followed and of the model's own value one chunk later. It
leans to whichever is better, so that a good stretch of a failed attempt keeps its credit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from recoup.curate.release.ledger import StoreLike
from recoup.learn.experience import Data, Experience, load_experience
from recoup.learn.fitting import Progress, device_named, fit, seeded
from recoup.learn.value import ValueCard, ValueModel, ValueSettings
from recoup.model.errors import ModelError, suggest
from recoup.model.vocabulary import Outcome

LEAST_OF_EACH = 5
"""The fewest successes, and the fewest negatives, to learn from."""

_TRUST_BETTER, _TRUST_WORSE = 0.68, 0.12
_TARGET_UPDATES = 6
_JITTER = 0.1
_WEIGHT_DECAY = 0.3
_UNNAMED_SHARE = 0.5
_LOOK_AHEAD = 1.5  # Chunks. An arm lags its commands, so one chunk shows only part of their effect.
_RELATIVE = "to_object_x"
_ABSOLUTE = ("hand_[xy]", "object_[xy]", "object_q?", "goal_?")


@dataclass(frozen=True)
class _Steps:
    """All trajectories end to end. `left` counts a step's own and those after it."""

    states: Tensor
    moves: Tensor
    left: Tensor
    succeeded: Tensor
    task: Tensor


def train_value(
    data: Data,
    settings: ValueSettings | None = None,
    *,
    store: StoreLike = None,
    device: str = "cpu",
    progress: Progress | None = None,
) -> ValueModel:
    """Learn from the unaided successes and the negatives of `data`; the rest is left out."""
    everything = load_experience(data, store=store)
    if not everything.whole:
        raise ModelError(
            "A value model learns from how episodes end, but these are segments of them.",
            "Build a release with the `value` recipe.",
        )
    used = everything.only(
        t for t in everything if t.negative or t.assessment.outcome is Outcome.SUCCESS
    )
    negatives = sum(trajectory.negative for trajectory in used)
    _require_both(len(used) - negatives, negatives, len(everything) - len(used))
    model = fit_value(used, settings or ValueSettings(), device=device, progress=progress)
    model.card = model.card.model_copy(update={"left_out": len(everything) - len(used)})
    return model


def fit_value(
    experience: Experience,
    settings: ValueSettings,
    *,
    device: str = "cpu",
    progress: Progress | None = None,
) -> ValueModel:
    """`train_value` without its checks: every trajectory that is not a negative is a success."""
    where = device_named(device)
    negatives = sum(trajectory.negative for trajectory in experience)
    if settings.ignore is None:
        ignore = _ABSOLUTE if _RELATIVE in experience.columns.state else ()
        settings = settings.model_copy(update={"ignore": ignore})
    card = ValueCard(
        settings=settings,
        columns=experience.columns,
        origins=experience.origins,
        tasks=experience.tasks,
        successes=len(experience) - negatives,
        negatives=negatives,
    )
    with seeded(settings.seed):
        model = ValueModel(card).to(where)
        steps = _steps(experience, settings.chunk, where)
        model.read = _read(card).to(where)
        model.states.fit_spread(steps.states[steps.succeeded])
        model.actions.fit_range(_limits(experience).to(where))
        _fit_motion(model, steps)
        _fit_values(model, steps, progress)
    return _with_usual_slope(model.cpu().eval(), experience)


def _require_both(successes: int, negatives: int, left_out: int) -> None:
    if min(successes, negatives) >= LEAST_OF_EACH:
        return
    others = f", besides {left_out:,} that are neither" if left_out else ""
    raise ModelError(
        f"A value model needs {LEAST_OF_EACH} successes and {LEAST_OF_EACH} negatives; found "
        f"{successes:,} and {negatives:,}{others}.",
        "Add successes: demonstrations, or rollouts with less noise."
        if successes < negatives
        else "Add real task failures, such as rollouts with --noise, in a release from the `value` "
        "recipe. Defects, aborts, disturbances and unknown outcomes are not negatives.",
    )


def _steps(experience: Experience, chunk: int, device: torch.device) -> _Steps:
    numbers = {task: number for number, task in enumerate(experience.tasks)}
    parts = [
        (
            t.states,
            t.chunks(chunk).mean(1),
            np.arange(len(t), 0, -1),
            np.full(len(t), not t.negative),
            np.full(len(t), numbers.get(t.task, -1)),
        )
        for t in experience
    ]
    joined = (np.concatenate(column) for column in zip(*parts, strict=True))
    return _Steps(*(torch.from_numpy(column).to(device) for column in joined))


def _read(card: ValueCard) -> Tensor:
    names, read = card.columns.state, torch.ones(len(card.columns.state))
    for pattern in card.settings.ignore or ():
        if not (matching := [i for i, name in enumerate(names) if fnmatchcase(name, pattern)]):
            raise ModelError(f"No state column matches '{pattern}'.", suggest(pattern, names))
        read[matching] = 0
    if not read.any():
        raise ModelError("Every state column is ignored.", "Leave at least one.")
    return read


def _limits(experience: Experience) -> Tensor:
    """Rows that span the actions allowed: all that were seen, and any declared limits."""
    rows = [trajectory.actions for trajectory in experience]
    for trajectory in experience:
        declared = trajectory.metadata.get("action_limits")
        try:
            limits = np.array(declared, dtype=np.float32)
        except (TypeError, ValueError):
            continue
        if limits.shape == (2, rows[0].shape[1]) and np.isfinite(limits).all():
            rows.append(limits)
    return torch.from_numpy(np.concatenate(rows))


def _fit_motion(model: ValueModel, steps: _Steps) -> None:
    settings = model.card.settings
    features, moves = model.features(steps.states), model.actions(steps.moves)
    ahead = (steps.left - 1).clamp(max=round(_LOOK_AHEAD * settings.chunk))

    def loss() -> Tensor:
        rows = torch.randint(len(features), (2 * settings.batch,), device=features.device)
        drift, gain = model.outlook(features[rows])
        reached = drift + (moves[rows, :, None] * gain).sum(1)
        return smooth_l1_loss(reached, features[rows + ahead[rows]], beta=0.05)

    fit(model.motion, loss, updates=1 + settings.updates * 2 // 3, learning_rate=1e-2)


def _fit_values(model: ValueModel, steps: _Steps, progress: Progress | None) -> None:
    settings, device = model.card.settings, steps.left.device
    features = model.features(steps.states)
    outcomes = steps.succeeded * settings.discount ** (steps.left / settings.chunk)
    targets, done = outcomes, 0
    every = max(1, settings.updates // _TARGET_UPDATES)
    # The last row stands for a task without a name, which is how a new task is met.
    told = torch.eye(len(model.card.tasks) + 1, device=device)[:, :-1]

    draw = _sampler(steps.task, settings)

    def loss() -> Tensor:
        nonlocal targets, done
        if done and done % every == 0:
            targets = _blended(model, steps, features, told, outcomes)
        done += 1
        rows = draw()
        unnamed = torch.rand(rows.shape, device=device) < _UNNAMED_SHARE
        task = torch.where(unnamed, -1, steps.task[rows])
        seen = features[rows]
        logits = model.logits(seen + _JITTER * torch.randn_like(seen), told[task] @ model.for_task)
        return binary_cross_entropy_with_logits(logits, targets[rows])

    fit(
        model,
        loss,
        updates=settings.updates,
        learning_rate=settings.learning_rate,
        weight_decay=_WEIGHT_DECAY,
        progress=progress,
    )


def _sampler(task: Tensor, settings: ValueSettings) -> Callable[[], Tensor]:
    """Draws (members, batch) rows, equally from each task.

    Of three tasks or more, each member misses some. Members then disagree on what does not carry
    over between tasks, and guidance backs off there.
    """
    shape, device = (settings.members, settings.batch), task.device
    sizes = torch.unique(task, return_counts=True)[1]
    if len(sizes) == 1:
        return lambda: torch.randint(len(task), shape, device=device)
    order, starts = task.argsort(stable=True), sizes.cumsum(0) - sizes
    shares = torch.ones(settings.members, len(sizes), device=device)
    if len(sizes) >= 3:
        shares[torch.arange(len(sizes)) % settings.members, torch.arange(len(sizes))] = 0

    def draw() -> Tensor:
        drawn = shares.multinomial(settings.batch, replacement=True)
        return order[starts[drawn] + torch.randint(2**40, shape, device=device) % sizes[drawn]]

    return draw


@torch.no_grad()
def _blended(
    model: ValueModel, steps: _Steps, features: Tensor, told: Tensor, outcomes: Tensor
) -> Tensor:
    settings = model.card.settings
    values = torch.cat(
        [
            model.logits(part.expand(settings.members, -1, -1), told[task] @ model.for_task)
            for part, task in zip(
                torch.split(features, 1024), torch.split(steps.task, 1024), strict=True
            )
        ],
        dim=1,
    )
    values, targets = values.sigmoid().mean(0), outcomes.clone()
    chunks_left = (steps.left - 1) // settings.chunk
    for rows in torch.split(chunks_left.argsort(), chunks_left.bincount().tolist())[1:]:
        then = rows + settings.chunk
        surprise = targets[then] - values[then]
        trust = torch.where(surprise > 0, _TRUST_BETTER, _TRUST_WORSE)
        targets[rows] = settings.discount * (values[then] + trust * surprise)
    return targets


@torch.no_grad()
def _with_usual_slope(model: ValueModel, experience: Experience) -> ValueModel:
    """The median length of the gradient along the successes, by which strengths are measured."""
    successes = [trajectory for trajectory in experience if not trajectory.negative]
    lengths = []
    for trajectory in successes[:: len(successes) // 100 + 1]:
        chunk = model.card.settings.chunk
        critic = model.at(trajectory.states[::chunk], trajectory.task)
        moves = critic.moves(torch.from_numpy(trajectory.chunks(chunk)[::chunk]))
        lengths.append(critic.slopes(moves).mean(0).norm(dim=1))
    model.usual_slope = torch.cat(lengths).median().clamp(min=1e-6)
    return model
