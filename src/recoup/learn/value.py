"""A value model that says which way to move an action.

Two small networks learn from successes and failures alike. An ensemble learns V(s), the chance of
success discounted by the time that it takes. The other learns where a chunk leads: s + b(s) +
B(s) u, for the chunk's mean action u. A chunk's score is the logit of V there.

One chunk barely changes an outcome, so a classifier on actions needs thousands of episodes to learn
a gradient. A state sums up all the actions before it, and every step shows what an action does.

With cameras, s is the arm's state, what its `Sight` sees, and how far it is from its `Aim`. Where
the state is itself relative to the object, V reads it as a place on the task's `TaskCourse`.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Literal, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field, FiniteFloat
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from recoup.core.errors import ModelError
from recoup.core.observation import STATE, Observation
from recoup.core.policy import PolicyInputs
from recoup.core.result import Result
from recoup.core.stream import Floats
from recoup.learn.aim import Aim
from recoup.learn.course import CoursePlace, Numbers, TaskCourse
from recoup.learn.experience import Array, ModelColumns, Trajectory, Viewing
from recoup.learn.files import Card, Model
from recoup.learn.fitting import Ensemble, Scaler
from recoup.learn.perception import Sight, SightCard
from recoup.learn.policy import state_rows, state_tensor
from recoup.learn.steps import (
    LINEAR_SPREADS,
    MOTION_SCALE,
    BaseValueSettings,
    OrNone,
    SightSettings,
    columns_read,
)
from recoup.runtime.files import PathLike

_SEEN_WEIGHT = 0.5  # Beside a state column's: there are many more, and most say little.

Seen = ArrayLike | Sequence[Observation]
"""A batch of what a policy is shown: (batch, state) rows, or whole observations."""
Method = Literal["gradient", "shift", "best-of-n"]
"""The ways of steering."""


class ValueSettings(BaseValueSettings, SightSettings):
    """`phases` is the length of each task's course, or 0 for none.

    Its default, and that of `ignore`, depend on the columns.
    """

    phases: OrNone[Annotated[int, Field(ge=0, le=200)]] = None

    @property
    def viewing(self) -> Viewing:
        """One picture for each chunk."""
        return Viewing(self.cameras, self.side, self.chunk)


class TriedStrength(Result):
    """One strength against 0. `fixed` and `broken` count the scenes that both tried.

    From kept trials, `lead` is its gain over 0 and the ends of that gain's interval, as shares.
    """

    strength: float
    successes: int
    episodes: int
    fixed: int
    broken: int
    lead: tuple[float, float, float] | None = None


class ChosenStrength(Result):
    """The strength chosen for a task and a policy (by fingerprint), with the evidence.

    While kept trials show no gain, `trials_needed` more at 0 and at the leader would probably tell.
    """

    headline = ("task", "policy", "strength", "tried")

    task: str
    policy: str
    method: Method
    strength: FiniteFloat
    tried: tuple[TriedStrength, ...]
    source: Literal["simulator", "trials"] = "simulator"
    trials_needed: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def use(self) -> tuple[str, str, Method]:
        """All that the choice holds for."""
        return self.task, self.policy, self.method


class ValueCard(Card):
    """A value model's settings and columns, what it learnt from, and the strengths chosen.

    `courses` names the tasks whose demonstrations it holds. It learnt from those in `tasks` alone.
    With `sight`, it knows where those in `aims` end. `rate_hz` is the steps in a second.
    """

    settings: ValueSettings
    columns: ModelColumns
    successes: int = 0
    negatives: int = 0
    left_out: int = 0
    courses: tuple[str, ...] = ()
    sight: SightCard | None = None
    aims: tuple[str, ...] = ()
    rate_hz: float | None = None
    calibrations: tuple[ChosenStrength, ...] = ()

    @property
    def of_decisions(self) -> bool:
        """Whether it judges a chunk of any length by its first action, as the proxy records one."""
        return self.rate_hz is None and self.settings.chunk == 1


class ValueModel(Model):
    """Values states. With several tasks it is told which, or that the task is new.

    Its features are the standardised state columns that it keeps. With courses, V reads their
    description instead, and on a new task only the sizes of the deviations, not their signs.
    With sight, what it sees follows them, and then the way to its aim. On a new task, V reads
    only the way.
    """

    kind = "value"
    card_type = ValueCard
    card: ValueCard
    read: Tensor
    usual_slope: Tensor

    def __init__(self, card: ValueCard) -> None:
        super().__init__()
        self.card = card
        settings, actions = card.settings, len(card.columns.action)
        members, width = settings.members, settings.width
        read = columns_read(card.columns, settings.ignore or ())
        self.kept = [column for column, on in enumerate(read.tolist()) if on or not settings.phases]
        states = len(self.kept)
        described = 2 * states + 1 if settings.phases else 0
        self.states, self.actions = Scaler(states), Scaler(actions)
        self.sight = card.sight and Sight(card.sight)
        self._local = states if settings.phases else 0
        if card.sight:
            outline, details = card.sight.outline, card.sight.details
            self._local = (states + outline) * self.carries_aims
            self.seen, self.aim = Scaler(outline), Aim(len(card.aims), details, states)
            read = torch.cat([read, read.new_ones(outline), read])
            states += outline + states
        self.register_buffer("read", torch.ones(described) if described else read)
        self.register_buffer("usual_slope", torch.ones((len(card.aims),) * self.carries_aims))
        self.first = Ensemble(members, described or states, width, gain=2.0)
        self.second = Ensemble(members, width, width)
        self.last = Ensemble(members, width, 1)
        self.for_task = nn.Parameter(torch.zeros(members, len(card.tasks), width))
        self.motion = nn.Sequential(
            nn.Linear(states + described, width),
            nn.SiLU(),
            nn.Linear(width, states * (actions + 1)),
        )
        shapes = TaskCourse.shapes(settings.phases or 0, states, actions)
        self.courses = nn.ModuleList(
            _holding({name: torch.zeros(shape) for name, shape in shapes.items()})
            for _ in card.courses
        )

    @property
    def carries_aims(self) -> bool:
        """Whether it has the aims of several tasks, and so a usual slope for each."""
        return len(self.card.aims) > 1

    def values(self, observations: Seen | Trajectory, task: str | None = None) -> Floats:
        """V for each of the observations, from 0 to 1."""
        features = self.features(observations, task)
        inputs = torch.from_numpy(self.inputs(features, task)).to(self.read)
        with torch.inference_mode():
            logits = self.logits(inputs.expand(len(self.for_task), -1, -1), self.number(task))
            return np.asarray(logits.sigmoid().mean(0).double().cpu().numpy())

    def features(self, observations: Seen | Trajectory, task: str | None = None) -> Array:
        """Standardised, and drawn in where a failure strays. A trajectory has a picture a row."""
        columns, given, seen = self.card.columns, observations, None
        if isinstance(given, Trajectory):
            seen = self.sight.read(given.pictures) if self.sight else None
            given = given.states
        elif isinstance(given, Sequence) and given and isinstance(given[0], Observation):
            shown = cast(Sequence[Observation], given)
            given = state_rows(shown, columns.state_streams, "The value model")
            seen = self.sight.look(shown, "The value model") if self.sight else None
        elif self.sight:
            raise _no_pictures(self.sight)
        states = state_tensor(cast(ArrayLike, given), columns, self.read).cpu().numpy()
        return self.features_of(states, seen, task)

    def features_of(self, states: Array, seen: Array | None, task: str | None) -> Array:
        """The same, from the states and what its `sight` has read."""
        own = self.standardised(states)
        if seen is None:
            return own
        outline, details = np.hsplit(seen, [len(self.seen.centre)])
        way = self.aim.way(own, details, self.aim_of(task))
        return np.hstack([own, _SEEN_WEIGHT * _drawn_in(outline, self.seen), way])

    def aim_of(self, task: str | None) -> int | None:
        """The task's place among the aims, if it has one."""
        aims, name = self.card.aims, self._named(task) or ""
        return aims.index(name) if name in aims else None

    def standardised(self, states: Array) -> Array:
        """The state's own features."""
        return _drawn_in(states[:, self.kept], self.states)

    @property
    def judged(self) -> Numbers:
        """For each action column, whether it counts.

        Noise leaves grippers alone, so pictures cannot tell what a change to one would do.
        """
        columns = self.card.columns
        return ~np.isin(range(len(columns.action)), columns.grippers if self.sight else ())

    def reading(self, shown: PolicyInputs | None) -> PolicyInputs | None:
        """What a policy and this model read together. Both read the same state."""
        columns = self.card.columns
        if shown is None:
            if self.sight:
                raise _no_pictures(self.sight)
            return None
        if columns.state_streams != (STATE,):
            raise ModelError(
                f"The value model reads {', '.join(columns.state_streams)}, but beside its "
                f"cameras the policy is shown only {STATE}.",
                f"Train the value model with --state {STATE}.",
            )
        if shown.state:
            columns.require(shown.state, columns.action, "the policy")
        cameras = {**(self.sight.card.cameras if self.sight else {}), **shown.cameras}
        return replace(shown, cameras=cameras, state=shown.state or columns.state)

    def inputs(self, features: Array, task: str | None) -> Array:
        """What V reads."""
        course = self.course(task)
        return CoursePlace(course, features).description if course else features

    def outlook(self, features: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """s + b(s), (batch, state), and B(s), (batch, action, state).

        With sight, `inputs` are the features less those that a new task hides.
        """
        seen = torch.hstack([features, inputs]) if self.courses else inputs
        motion = MOTION_SCALE * self.motion(seen).view(len(features), -1, features.shape[1])
        return features + motion[:, 0], motion[:, 1:]

    def logits(self, inputs: Tensor, number: Tensor) -> Tensor:
        """Each member's logit of V, (members, batch), for (members, batch, input) inputs."""
        read, bias = self.told(number)
        hidden = silu(self.first.forward(inputs * read) + bias)
        return self.last.forward(silu(self.second.forward(hidden)))[..., 0]

    def number(self, task: str | None) -> Tensor:
        """The task's place among those that were learnt, or -1. The only one needs no naming."""
        tasks, name = self.card.tasks, self._named(task)
        return torch.tensor(tasks.index(name) if name in tasks else -1, device=self.read.device)

    def told(self, number: Tensor) -> tuple[Tensor, Tensor]:
        """For tasks by number: which inputs are read, and the first layer's bias."""
        named = one_hot(number.expand(number.shape or (1,)) + 1, len(self.card.tasks) + 1)[..., 1:]
        local = torch.arange(len(self.read), device=number.device) < self._local
        hidden = local & (number[..., None] < 0)
        return self.read * ~hidden, named.to(self.read) @ self.for_task

    def course(self, task: str | None) -> TaskCourse | None:
        """The task's course, if this model has courses. One without a name serves any task."""
        if not self.courses:
            return None
        for name in (self._named(task), ""):
            if name in self.card.courses:
                held = self.courses[self.card.courses.index(name)].named_buffers()
                return TaskCourse(**{field: tensor.cpu().numpy() for field, tensor in held})
        known = ", ".join(self.card.courses)
        if task is None:
            raise ModelError("The value model has several tasks.", f"Name one of: {known}.")
        raise ModelError(
            f"The value model has no demonstrations of '{task}', only of: {known}.",
            "Add them with `recoup train course`.",
        )

    def save_added(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write this model over the one that it adds to. To replace a part needs `overwrite`."""
        earlier, own = ValueModel.load(path), self.state_dict()
        # Trials that showed nothing are still in their store, and are looked at again and again.
        held = (c for c in earlier.card.calibrations if c.strength or c.source != "trials")
        loses = any(c not in self.card.calibrations for c in held) or not all(
            name in own and torch.equal(own[name].cpu(), tensor)
            for name, tensor in earlier.state_dict().items()
        )
        return self.save(path, overwrite=overwrite or not loses)

    def strength_for(self, task: str, policy: str, method: Method) -> ChosenStrength | None:
        """What was chosen for this task, policy (by fingerprint) and method, if anything."""
        return next((c for c in self.card.calibrations if c.use == (task, policy, method)), None)

    def set_strength(self, chosen: ChosenStrength) -> None:
        """Add the choice to the card, or replace that for the same use."""
        others = (c for c in self.card.calibrations if c.use != chosen.use)
        self.card = self.card.model_copy(update={"calibrations": (*others, chosen)})

    def set_course(self, task: str, course: TaskCourse) -> None:
        """Add the task's course, or replace it."""
        tensors = {f.name: torch.tensor(getattr(course, f.name)) for f in fields(course)}
        held = dict(zip(self.card.courses, self.courses, strict=True)) | {task: _holding(tensors)}
        self.courses = nn.ModuleList(held.values())
        self.card = self.card.model_copy(update={"courses": tuple(held)})

    def _named(self, task: str | None) -> str | None:
        """With only one aim, it never learnt to meet a new task, so it takes any for that one."""
        tasks, aims = self.card.tasks, self.card.aims
        if len(aims) == 1 and task not in tasks:
            return aims[0]
        return tasks[0] if task is None and len(tasks) == 1 else task


def _drawn_in(rows: Array, scaler: Scaler) -> Array:
    centre, spread = scaler.centre.cpu().numpy(), scaler.spread.cpu().numpy()
    return np.asarray(LINEAR_SPREADS * np.arcsinh((rows - centre) / (LINEAR_SPREADS * spread)))


def _no_pictures(sight: Sight) -> ModelError:
    return ModelError(
        f"The value model reads {', '.join(sight.card.cameras)}, but is given rows of numbers.",
        "Give a recoup.Observation for each row, or train it with --no-cameras.",
    )


def _holding(tensors: dict[str, Tensor]) -> nn.Module:
    module = nn.Module()
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor)
    return module
