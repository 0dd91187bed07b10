"""Tries a scene again after a failure, without resetting it.

    attempt -> failure or alarm -> blame -> go back -> adapt -> steered, perturbed attempt -> ...

Scenes run one after another, so a task may be a real robot.
"""

import fnmatch
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from pydantic import Field, JsonValue, PositiveInt, computed_field

from recoup.checking.contracts import load_contract
from recoup.collect.bulk import new_id
from recoup.core.contract import Contract
from recoup.core.control import (
    ActionLimits,
    RunningAttempt,
    StopReason,
    ask_for_help,
    run_attempts,
    scene_over,
)
from recoup.core.episode import Episode
from recoup.core.errors import ModelError, UsageError
from recoup.core.label import Label
from recoup.core.policy import AnyPolicy, Monitor, PolicyInputs
from recoup.core.result import Result, Results
from recoup.core.senses import inputs_of, require_monitor, require_task
from recoup.core.settings import Settings
from recoup.core.stream import Floats
from recoup.core.vocabulary import LabelSource, Outcome
from recoup.core.world import Task, World, is_live
from recoup.learn.files import read_header
from recoup.learn.guidance import Guide, require_fit, steered
from recoup.learn.policy import ChunkPolicy
from recoup.learn.retry.adaptation import Adaptation, Attribution, Blame, PolicyAdapter
from recoup.learn.retry.critic import ChunkCritic
from recoup.learn.retry.exploration import GENTLE, Perturbation, needs_gentleness
from recoup.learn.retry.lookout import Backing, SceneCritic, SceneWatch
from recoup.learn.steps import OrNone, Patterns, columns_matching
from recoup.learn.value import ValueModel
from recoup.runtime.executor import Executor, LocalExecutor
from recoup.runtime.files import PathLike
from recoup.sim.rollout import Rollout, Sizes, in_batches, scene_generators
from recoup.sim.tasks import open_task

_SCENES_PER_JOB = 10

Critic = ChunkCritic | ValueModel
"""What judges attempts. Only a value model reads pictures."""

_ORIENTATION = "object_q[wxyz]"


def load_critic(path: PathLike) -> Critic:
    """The critic or the value model in a file."""
    return (ValueModel if read_header(path)["kind"] == ValueModel.kind else ChunkCritic).load(path)


class RetryAttempt(Result):
    """One attempt, after a withdrawal of `withdrawal_steps` and an adaptation on `pairs`.

    A failure has the `blame` of the `critic` with that fingerprint, if there was one.
    """

    headline = ("ended_by", "steps")

    rollout: Rollout = Field(exclude=True)
    ended_by: StopReason
    withdrawal_steps: int = Field(default=0, exclude=True)
    pairs: int = Field(default=0, serialization_alias="adapted_on_pairs")
    blame: Blame | None = Field(default=None, exclude=True)
    critic: str = Field(default="", exclude=True)

    @computed_field
    @property
    def steps(self) -> int:
        """Its own, without the withdrawal's."""
        return len(self.rollout.actions)

    @computed_field
    @property
    def outcome(self) -> Outcome | None:
        """As the world saw it."""
        return self.rollout.label.outcome

    @computed_field
    @property
    def mode(self) -> str | None:
        """How it failed, where the world can tell."""
        return self.rollout.label.mode

    @computed_field(alias="attributed_onset_s")
    @property
    def onset_s(self) -> float | None:
        """When the critic says that it began to go wrong."""
        onset = self.blame.onset if self.blame else None
        return None if onset is None else onset / self.rollout.task.spaces.rate_hz


class Retried(Result):
    """The attempts at one scene, in order. `steps` counts the withdrawals too.

    If recoup `gave_up`, it judged that only a reset or a person could save the scene.
    """

    headline = ("scene", "succeeded", "steps")

    scene: int
    tries: tuple[RetryAttempt, ...] = Field(serialization_alias="attempts")
    steps: int
    gave_up: bool = False

    @computed_field
    @property
    def succeeded(self) -> bool:
        """Whether its last attempt did."""
        return self.tries[-1].rollout.succeeded

    def episodes(self, metadata: Mapping[str, JsonValue] | None = None) -> list[Episode]:
        """The recordings, each with a new id and a link to the one that it retries."""
        episodes: list[Episode] = []
        after = self.steps - sum(t.steps + t.withdrawal_steps for t in self.tries)
        for number, each in enumerate(self.tries, 1):
            own: dict[str, JsonValue] = {"attempt": number, "ended_by": each.ended_by}
            if number > 1:
                own |= {"withdrawal_steps": each.withdrawal_steps, "adapted_on_pairs": each.pairs}
            if after and number == len(self.tries):
                own["steps_after"] = after  # A withdrawal that no attempt followed.
            episode = each.rollout.episode({**(metadata or {}), **own})
            earlier = episodes[-1].id if episodes else None
            labels = tuple(self._labels(each))
            episodes.append(
                replace(episode, id=episode.id or new_id(), retry_of=earlier, labels=labels)
            )
        return episodes

    def unfilmed(self) -> Self:
        """The same without its attempts' pictures."""
        tries = tuple(t.model_copy(update={"rollout": t.rollout.unfilmed()}) for t in self.tries)
        return self.model_copy(update={"tries": tries})

    def _labels(self, each: RetryAttempt) -> list[Label]:
        label = each.rollout.label
        if self.succeeded and len(self.tries) > 1:
            recoverable = {} if each.rollout.succeeded else {"recoverable": True}
            label = label.model_copy(update={"recovered": True, **recoverable})
        if each.onset_s is None:
            return [label]
        author = f"critic {each.critic}"
        return [label, Label(author=author, source=LabelSource.MODEL, onset_s=each.onset_s)]


class RetrySettings(Settings):
    """A scene gets `attempts`, and at most `steps` with its withdrawals.

    Without `adaptation` and `perturbation`, a retry is the same policy again. It sees the state
    columns in `recentre` less what the earlier attempts changed in them. By default those are the
    simulator's object orientation, which is the same at every start and so misleads once it is not.

    A value model as the critic also ends an attempt that has under the share `alarm` of its best
    value, and steers retries at the strength `lean`. Steering is then all that the first retry
    gets. A scene that is left with under the share `give_up` of its first value is not tried again.
    """

    attempts: int = Field(default=5, ge=1, le=1000)
    steps: OrNone[PositiveInt] = None
    recentre: Patterns = None
    attribution: Attribution = Field(default_factory=Attribution)
    adaptation: OrNone[Adaptation] = Field(default_factory=Adaptation)
    perturbation: OrNone[Perturbation] = Field(default_factory=Perturbation)
    alarm: float = Field(default=0.5, ge=0, lt=1)
    backing: OrNone[Backing] = Field(default_factory=Backing)
    lean: float = Field(default=0.1, ge=0, le=10)
    give_up: float = Field(default=0.3, ge=0, le=1)

    def suited_to(self, task: Task) -> Self:
        """The same, with gentler defaults if the task needs them."""
        if not needs_gentleness(task):
            return self
        lean = self.lean if "lean" in self.model_fields_set else GENTLE
        perturbation = self.perturbation and self.perturbation.gentle()
        return self.model_copy(update={"perturbation": perturbation, "lean": lean})


@dataclass(frozen=True)
class Retrier:
    """All that a scene needs. `steer` wraps the policy; `explore` perturbs first attempts."""

    task: Task
    policy: AnyPolicy
    critic: Critic | None
    settings: RetrySettings
    limits: ActionLimits
    steer: Callable[[Any], AnyPolicy] | None = None
    monitor: Monitor | None = None
    explore: Perturbation | None = None
    seed: int = 0
    film: Sizes = field(default_factory=dict)
    camera_every: int = 1

    def __post_init__(self) -> None:
        spaces, inputs = self.task.spaces, inputs_of(self.policy)
        self.limits.checked_for(self.task)
        require_task(inputs, self.task)
        require_monitor(self.monitor, self.task)
        if isinstance(self.critic, ValueModel):
            require_fit(self.policy, self.critic)
            require_task(self.critic.reading(inputs), self.task, "The value model")
        elif self.critic and inputs:
            raise ModelError(
                "This critic reads only states, and the policy reads cameras.",
                "Give a model from `recoup train value` as the critic.",
            )
        for model in () if inputs else (self.policy, self.critic):
            if isinstance(model, ChunkPolicy | Critic):
                model.card.columns.require(spaces.observation, spaces.action, f"'{self.task.name}'")
        columns_matching(spaces.observation, self.settings.recentre or ())
        if not self.settings.adaptation or self.settings.attempts == 1 or self._value:
            return
        without = "turn adaptation off: --no-adapt, or RetrySettings(adaptation=None)."
        if not isinstance(self.policy, ChunkPolicy):
            raise ModelError(
                "Only recoup's own policies can be adapted.",
                f"Steer the retries with a value model as the critic, or {without}",
            )
        if self.critic is None:
            command = f"`recoup train {'value' if inputs else 'critic'}`"
            raise UsageError("Adaptation needs a critic.", f"Give one from {command}, or {without}")

    @property
    def inputs(self) -> PolicyInputs | None:
        """All that the policy, its steering and the critic read."""
        inputs = inputs_of(self._steered(self.policy, again=False))
        return self._value.reading(inputs) if self._value else inputs

    def stream(self, scenes: Iterable[int], executor: Executor | None = None) -> Iterator[Retried]:
        """Each scene's attempts. With one worker, no scene starts before it is asked for."""
        executor = None if is_live(self.task) else executor
        size = 1 if executor in (None, LocalExecutor(1)) else _SCENES_PER_JOB
        return in_batches(self._run_all, scenes, size, self.seed, executor)

    def run(self, scene: int, steps: int | None = None) -> Retried:
        """Attempts until one succeeds, or the scene, the attempts or the steps are at an end."""
        settings, world = self.settings, self.task.start(scene)
        budget = min(steps or np.inf, settings.steps or np.inf)
        acting, noising, learning = scene_generators(self.seed, scene)
        policy, adapter, noise = self.policy, None, self.explore
        first, drift = world.observation, np.zeros(len(self._recentred))
        tries: list[RetryAttempt] = []
        critic = self.critic
        lookout = (
            SceneCritic(critic, self.task, policy)
            if isinstance(critic, ValueModel)
            else SceneWatch(critic)
        )
        withdrawn = pairs = 0
        gave_up = False
        while True:
            final = len(tries) + 1 == settings.attempts
            attempt = RunningAttempt(
                world,
                acting,
                self.limits,
                self.task.horizon,
                budget,
                perturb=noise.adding(self.limits.scale, noising) if noise else iter,
                drift=drift,
                monitor=None if final else self.monitor,  # Nothing better could follow the last.
                task=self.task,
                film=self.film,
                camera_every=self.camera_every,
            )
            actor = self._steered(policy, again=bool(tries))
            run_attempts(
                lookout.watching(actor, attempt, 0 if final else settings.alarm), [attempt]
            )
            rollout = Rollout.of(self.task, scene, attempt, noise.size if noise else 0.0)
            ended = RetryAttempt(
                rollout=rollout,
                ended_by=attempt.stopped_by,
                withdrawal_steps=withdrawn,
                pairs=pairs,
            )
            tries.append(last := self._blamed(ended, partial(lookout.values, attempt)))
            if final or world.succeeded or scene_over(world, budget):
                break
            before = world.steps
            lookout.go_back(attempt, settings.backing)
            withdrawn = world.steps - before
            if scene_over(world, budget):
                break
            if lookout.is_hopeless(attempt, settings.give_up):
                gave_up = True
                tries += self._helped(scene, world, withdrawn)
                break
            noise, drift = None, self._recentred * (world.observation - first)
            if self._guide and len(tries) == 1:
                continue
            noise, adaptation, judge = settings.perturbation, settings.adaptation, lookout.judge
            if adaptation and judge and last.blame and isinstance(policy, ChunkPolicy):
                adapter = adapter or PolicyAdapter(policy, judge, adaptation, self.limits, learning)
                pairs = adapter.learn(lookout.shown(attempt), rollout.actions, last.blame.steps)
                policy = adapter.policy
        return Retried(scene=scene, tries=tries, steps=world.steps, gave_up=gave_up)

    def _helped(self, scene: int, world: World, withdrawn: int) -> list[RetryAttempt]:
        """Give the scene up. If a person takes over, theirs is its last attempt."""
        taken = ask_for_help(self.task, world, self.limits, "Another attempt is unlikely to work.")
        if taken is None:
            return []
        rollout = Rollout.of(self.task, scene, taken, 0.0, scripted=True)
        ended_by = taken.stopped_by or "person"
        return [RetryAttempt(rollout=rollout, ended_by=ended_by, withdrawal_steps=withdrawn)]

    def _steered(self, policy: AnyPolicy, *, again: bool) -> Any:
        if again and self._guide:
            return steered(policy, self._guide)
        return self.steer(policy) if self.steer else policy

    def _run_all(self, scenes: list[int]) -> list[Retried]:
        return [self.run(scene) for scene in scenes]

    def _blamed(self, attempt: RetryAttempt, values: Callable[[], Floats | None]) -> RetryAttempt:
        if attempt.ended_by in ("success", "budget") or not attempt.steps:
            return attempt
        blame = None if (each := values()) is None else self.settings.attribution.blame(each)
        return attempt.model_copy(update={"blame": blame, "critic": self._critic_name})

    @property
    def _value(self) -> ValueModel | None:
        return self.critic if isinstance(self.critic, ValueModel) else None

    @cached_property
    def _guide(self) -> Guide | None:
        value, lean = self._value, self.settings.lean
        return Guide(value, lean, self.task.name) if value and lean else None

    @cached_property
    def _recentred(self) -> Floats:
        names, patterns = self.task.spaces.observation, self.settings.recentre
        if patterns is None:
            patterns = tuple(fnmatch.filter(names, _ORIENTATION))
        return columns_matching(names, patterns).astype(np.float64)

    @cached_property
    def _critic_name(self) -> str:
        return self.critic.fingerprint() if self.critic else ""


def retry(
    task: str | Task,
    policy: AnyPolicy,
    scenes: Iterable[int],
    settings: RetrySettings | None = None,
    *,
    critic: Critic | None = None,
    guide: Guide | None = None,
    best_of: int | None = None,
    monitor: Monitor | None = None,
    contract: Contract | PathLike | None = None,
    seed: int = 0,
    executor: Executor | None = None,
) -> Results[Retried]:
    """Try each scene until it succeeds, learning from each failure. `policy` is left as it was.

    An attempt fails by the task's time limit, by the environment's word, or at `monitor`'s alarm.
    `guide` steers every attempt that a value model as the `critic` does not, and `contract` may
    narrow the actions' limits.
    """
    if guide is None and best_of is not None:
        raise UsageError("There is no guide to choose the best with.", "Give one as `guide`.")
    task = open_task(task)
    limits = ActionLimits.of(task, load_contract(contract))
    steer = partial(steered, guide=guide, best_of=best_of) if guide else None
    settings = (settings or RetrySettings()).suited_to(task)
    retrier = Retrier(task, policy, critic, settings, limits, steer, monitor, seed=seed)
    return Results(retrier.stream(scenes, executor))
