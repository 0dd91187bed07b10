"""Fits a value model to successes and negatives, and gives it each task's course.

The target of a state is a blend of what followed and of the model's own value one chunk later. It
leans to whichever is better, so that a good stretch of a failed attempt keeps its credit.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from recoup.core.errors import ModelError
from recoup.learn.aim import Watched
from recoup.learn.course import CoursePlace, TaskCourse
from recoup.learn.experience import Data, Experience, Trajectory, load_for_training
from recoup.learn.fitting import device_named, fit, seeded
from recoup.learn.lookahead import Scorer
from recoup.learn.perception import Array, Sight
from recoup.learn.steps import Steps, allowed_actions, ended, fit_motion, steps_of, usually_ignored
from recoup.learn.value import ValueCard, ValueModel, ValueSettings
from recoup.runtime.progress import Progress, silent
from recoup.store.store import StoreLike

LEAST_OF_EACH = 5
"""The fewest successes, and the fewest negatives, to learn from."""

_TRUST_BETTER, _TRUST_WORSE = 0.68, 0.12
_TARGET_UPDATES = 6
_JITTER, _WIDE_JITTER = 0.1, 0.2
_WEIGHT_DECAY, _SIGHT_WEIGHT_DECAY = 0.3, 0.03
_UNNAMED_SHARE = 0.5
_PHASES = 24
_ENDS = 4  # A success stops at its end, so without this weight, whatever lies further looks lost.

_FEWEST, _MOST = 3, 50
_SHORTEST = 0.25  # Of the median length. Anything shorter is a fragment.
_ROLLOUT_KEYS = {"policy", "exploration_noise"}
_HALF_TRUSTED = 0.5  # The slope at the demonstrations, in usual slopes, that halves the trust.


def train_value(
    data: Data,
    settings: ValueSettings | None = None,
    *,
    store: StoreLike = None,
    device: str = "cpu",
    progress: Progress = silent,
) -> ValueModel:
    """Learn from the unaided successes and the negatives of `data`; the rest is left out."""
    settings = settings or ValueSettings()
    everything = load_for_training(data, store=store, viewing=settings.viewing, decisions=True)
    used = ended(everything, "value model")
    negatives = sum(trajectory.negative for trajectory in used)
    _require_both(len(used) - negatives, negatives, len(everything) - len(used))
    model = fit_value(used, settings, device=device, progress=progress)
    model.card = model.card.model_copy(update={"left_out": len(everything) - len(used)})
    return model


def fit_value(
    experience: Experience,
    settings: ValueSettings,
    *,
    device: str = "cpu",
    progress: Progress = silent,
) -> ValueModel:
    """`train_value` without its checks: every trajectory that is not a negative is a success."""
    where = device_named(device)
    if experience.decisions:
        settings = settings.model_copy(update={"chunk": 1})
    if sight := settings.sight_for(experience):
        settings = settings.model_copy(update={"side": sight.card.side})
        sight = sight.detailed([trajectory.pictures for trajectory in experience])
        experience = experience.only(t.by_chunks(settings.chunk) for t in experience)
    absolute = usually_ignored(experience.columns)
    defaults = {"ignore": absolute, "phases": _PHASES if absolute and not sight else 0}
    settings = settings.model_copy(update=defaults | settings.model_dump(exclude_none=True))
    if sight and settings.phases:
        raise ModelError("A course is made of states alone.", "Give --no-cameras, or no phases.")
    successes = [trajectory for trajectory in experience if not trajectory.negative]
    failed = {trajectory.task for trajectory in experience if trajectory.negative}
    judged = experience
    if sight and failed:  # Of a task that never failed, it learns only the aim.
        if not has_both_of_a_task(experience):
            raise ModelError(
                f"No task has both successes and negatives: those of '{min(failed)}' all failed.",
                "Add its successes. If they are there, give them the same `task`.",
            )
        judged = experience.only(t for t in experience if t.task in failed)
    card = ValueCard(
        settings=settings,
        columns=experience.columns,
        origins=experience.origins,
        tasks=judged.tasks,
        successes=len(successes),
        negatives=len(experience) - len(successes),
        sight=sight and sight.card,
        aims=tuple(sorted({t.task for t in successes})) if sight else (),
        rate_hz=None if experience.decisions else experience.rate_hz,
    )
    with seeded(settings.seed):
        model = ValueModel(card)
        usual = np.concatenate([t.states for t in successes])
        model.states.fit_spread(torch.from_numpy(usual[:, model.kept]))
        model.actions.fit_range(allowed_actions(experience))
        seen = _fit_sight(model, sight, experience) if sight else {}
        if settings.phases:
            for task, shown in demonstrations(experience).items():
                model.set_course(task, course_of(model, shown))
        each = [
            (own := model.features_of(t.states, seen.get(t), t.task), model.inputs(own, t.task))
            for t in judged
        ]
        features, inputs = (
            torch.from_numpy(np.concatenate(parts)).to(where) for parts in zip(*each, strict=True)
        )
        by_rows = settings.model_copy(update={"chunk": 1}) if sight else settings
        steps = steps_of(judged, by_rows.chunk, where)
        _fit_motion(model.to(where), by_rows, steps, features, inputs)
        _fit_values(model, by_rows, steps, inputs, progress)
    return _with_usual_slope(model.cpu().eval(), experience)


def has_both_of_a_task(experience: Experience) -> bool:
    """Whether some task has negatives and other trajectories, as a model with sight needs."""
    failed = {trajectory.task for trajectory in experience if trajectory.negative}
    return any(t.task in failed and not t.negative for t in experience)


def _fit_sight(model: ValueModel, sight: Sight, experience: Experience) -> dict[Trajectory, Array]:
    """Returns what it read of each trajectory."""
    model.sight, outline = sight, sight.card.outline
    seen = {trajectory: sight.read(trajectory.pictures) for trajectory in experience}
    usual = np.concatenate([rows[:, :outline] for t, rows in seen.items() if not t.negative])
    model.seen.fit_spread(torch.from_numpy(usual), least_share=0.5)

    def watched(t: Trajectory) -> Watched:
        return Watched(
            seen[t][:, outline:], None if t.negative else model.standardised(t.states)[-1]
        )

    by_task = [[watched(t) for t in experience if t.task == aim] for aim in model.card.aims]
    model.aim.learn(by_task, model.card.settings.updates)
    return seen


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


def _fit_motion(
    model: ValueModel, settings: ValueSettings, steps: Steps, features: Tensor, inputs: Tensor
) -> None:
    moves = model.actions(steps.moves) * torch.from_numpy(model.judged).to(features)

    def reached(rows: Tensor) -> Tensor:
        seen = inputs[rows]
        if model.carries_aims:
            unnamed = torch.rand(rows.shape, device=rows.device) < _UNNAMED_SHARE
            seen = seen * model.told(torch.where(unnamed, -1, steps.task[rows]))[0]
        drift, gain = model.outlook(features[rows], seen)
        return drift + torch.sum(moves[rows, :, None] * gain, 1)

    fit_motion(model.motion, reached, features, steps.left, settings)


def _fit_values(
    model: ValueModel, settings: ValueSettings, steps: Steps, inputs: Tensor, progress: Progress
) -> None:
    device, jitter = steps.left.device, _WIDE_JITTER if settings.phases or model.sight else _JITTER
    unnamed_share = 0 if model.sight and not model.carries_aims else _UNNAMED_SHARE
    outcomes = steps.succeeded * settings.discount ** (steps.left / settings.chunk)
    targets, done = outcomes, 0
    every = max(1, settings.updates // _TARGET_UPDATES)
    ends = steps.succeeded & (steps.left == 1) & bool(model.sight)
    pool = torch.repeat_interleave(torch.where(ends, _ENDS, 1))
    draw = _sampler(steps.task[pool], settings)

    def loss() -> Tensor:
        nonlocal targets, done
        if done and done % every == 0:
            targets = _blended(model, settings, steps, inputs, outcomes)
        done += 1
        rows = pool[draw()]
        unnamed = torch.rand(rows.shape, device=device) < unnamed_share
        task = torch.where(unnamed, -1, steps.task[rows])
        seen = inputs[rows]
        logits = model.logits(seen + jitter * torch.randn_like(seen), task)
        return binary_cross_entropy_with_logits(logits, targets[rows])

    fit(
        model,
        loss,
        updates=settings.updates,
        learning_rate=settings.learning_rate,
        weight_decay=_SIGHT_WEIGHT_DECAY if model.sight else _WEIGHT_DECAY,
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
    model: ValueModel, settings: ValueSettings, steps: Steps, inputs: Tensor, outcomes: Tensor
) -> Tensor:
    values = torch.cat(
        [
            model.logits(part.expand(settings.members, -1, -1), task)
            for part, task in zip(
                torch.split(inputs, 1024), torch.split(steps.task, 1024), strict=True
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


def _with_usual_slope(model: ValueModel, experience: Experience) -> ValueModel:
    """The median length of the gradient along the successes, by which strengths are measured."""

    def usual(successes: Sequence[Trajectory]) -> float:
        some = successes[:: len(successes) // 50 + 1]
        slopes = [Scorer(model, trajectory.task).slopes_along([trajectory]) for trajectory in some]
        return max(float(np.median(np.linalg.norm(np.concatenate(slopes), axis=1))), 1e-6)

    successes = [trajectory for trajectory in experience if not trajectory.negative]
    if model.carries_aims:  # On a task that it did not learn from, it can be many times as steep.
        each = [usual([t for t in successes if t.task == aim]) for aim in model.card.aims]
        model.usual_slope = torch.tensor(each)
    else:
        model.usual_slope = torch.tensor(usual(successes))
    return model


def add_courses(value: ValueModel, data: Data, *, store: StoreLike = None) -> ValueModel:
    """A copy of `value` that can also steer the new tasks in `data`, from their demonstrations.

    No weight changes. The gradient is trusted less at phases where it would have moved the
    demonstrations themselves.
    """
    if value.sight:
        raise ModelError(
            "A value model that reads pictures has no courses.",
            "Train it again, with the new task's demonstrations among its releases.",
        )
    if not value.courses:
        raise ModelError("This value model has no courses.", "Train it with --set phases=24.")
    columns = value.card.columns
    loaded = load_for_training(
        data,
        store=store,
        state=columns.state_streams,
        action=columns.action_stream,
        decisions=value.card.of_decisions,
    )
    columns.require(loaded.columns.state, loaded.columns.action, "the demonstrations")
    by_task, model = demonstrations(loaded), copy.deepcopy(value)
    for task, shown in by_task.items():
        if task in value.card.tasks:
            raise ModelError(
                f"The value model has learnt from '{task}' already.", "Give new tasks alone."
            )
        if not task:
            raise ModelError("These demonstrations name no task.", "Give each episode a `task`.")
        if len(shown) < _FEWEST:
            raise ModelError(
                f"A new task needs {_FEWEST} demonstrations, but '{task}' has {len(shown)}.",
                "Add unaided successes.",
            )
        model.set_course(task, course := course_of(model, shown))
        place = CoursePlace(course, np.concatenate([model.features(t.states) for t in shown]))
        slopes = Scorer(model, task).slopes_along(shown) / float(model.usual_slope)
        doubt = place.weights @ np.square(slopes / _HALF_TRUSTED)
        model.set_course(task, replace(course, trust=course.trust / (1 + doubt)))
    changed = {
        "origins": tuple(dict.fromkeys(value.card.origins + loaded.origins)),
        "calibrations": tuple(c for c in value.card.calibrations if c.task not in by_task),
    }
    model.card = model.card.model_copy(update=changed)
    return model


def demonstrations(experience: Experience) -> dict[str, list[Trajectory]]:
    """Each task's unaided successes that are no rollouts, or all of them if those are too few."""
    successes = [t for t in ended(experience, "course") if not t.negative]
    found = {}
    for task in sorted({trajectory.task for trajectory in experience}):
        if not (own := [trajectory for trajectory in successes if trajectory.task == task]):
            raise ModelError(
                f"There is no success of '{task}' to take a course from.", "Add its demonstrations."
            )
        shown = [trajectory for trajectory in own if _ROLLOUT_KEYS.isdisjoint(trajectory.metadata)]
        shown = shown if len(shown) >= _FEWEST else own
        shortest = _SHORTEST * np.median([len(trajectory) for trajectory in shown])
        found[task] = [trajectory for trajectory in shown if len(trajectory) >= shortest][:_MOST]
    return found


def course_of(model: ValueModel, shown: Sequence[Trajectory]) -> TaskCourse:
    """The course of these demonstrations, in the model's units."""
    settings = model.card.settings
    centre, spread = model.actions.centre.cpu().numpy(), model.actions.spread.cpu().numpy()
    moves = [(t.chunks(settings.chunk).mean(1) - centre) / spread for t in shown]
    course = TaskCourse.of([model.features(t.states) for t in shown], moves, settings.phases or 0)
    # Noise leaves grippers alone, so the data cannot tell what a change to one would do.
    course.trust[:, list(model.card.columns.grippers)] = 0
    return course
