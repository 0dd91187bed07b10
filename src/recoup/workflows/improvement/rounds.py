"""One round of an improvement: collect, freeze the buffers, learn, and perhaps check and promote.

Each stage is either found done in the store or gives the same result again, so a round that was
interrupted is simply run anew.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from recoup.core.contract import Contract
from recoup.core.motion import ActionLimits
from recoup.core.vocabulary import Outcome
from recoup.learn.deploy import PreparedPolicy
from recoup.learn.experience import Experience
from recoup.learn.retry.critic import ChunkCritic
from recoup.learn.retry.runner import Retried, Retrier
from recoup.learn.value import ValueModel
from recoup.runtime.executor import Executor
from recoup.runtime.progress import Progress
from recoup.sim.scenes import scenes
from recoup.store.record import Record
from recoup.store.store import Store
from recoup.workflows.improvement import method
from recoup.workflows.improvement.buffers import Buffers, freeze_buffers
from recoup.workflows.improvement.checks import PromotionCheck, reserve_for
from recoup.workflows.improvement.history import (
    TRAINED,
    Improvement,
    Round,
    Spent,
    append,
    attempts_of,
)
from recoup.workflows.improvement.learners import Learner
from recoup.workflows.improvement.settings import Budget, ImproveSettings
from recoup.workflows.live import was_cut, won
from recoup.workflows.retries import keep_retried


@dataclass(frozen=True)
class NextRound:
    """The round that follows `run`'s last. See `improve` for `on_stage` and `progress`."""

    run: Improvement
    learner: Learner
    demonstrations: Experience
    budget: Budget
    store: Store
    executor: Executor | None
    on_stage: Callable[[str], None]
    progress: Progress

    @property
    def due(self) -> bool:
        """Whether it has begun, a candidate awaits its check, or the budget pays for both.

        After a check, a handful of scenes is not worth another.
        """
        if self._begun or self._trained or self.run.latest != self.run.in_use:
            return True
        after_check = self.run.rounds and not self.run.unchecked
        fewest = min(self._settings.scenes, self.reserve) / 2 if after_check else 1
        return self._room(self.run.spent).rollouts >= fewest

    @cached_property
    def reserve(self) -> int:
        """The rollouts that collection must leave for the check."""
        return reserve_for(self.store, self.run, self.budget)

    @cached_property
    def retrier(self) -> Retrier:
        """What runs its scenes. Making the first round's shows that the arguments will do."""
        task = self.learner.task
        limits = ActionLimits.of(task, self._contract)
        return method.collector(task, self._latest, self._last_critic, self._settings, limits)

    def play(self) -> Round:
        """Do it, and return its record."""
        run, trained = self.run, self._trained or self._learn(self._collect())
        due = len(run.unchecked) + 1 >= self._settings.check_every
        last = not self._room(trained.spent).rollouts
        if trained.candidate == run.in_use or not (self._trained or due or last):
            return trained
        self._say("checking")
        if not self._trained:
            append(self.store, TRAINED, run.name, trained)
        arms = self.learner.ready(run.in_use), self.learner.ready(trained.candidate)
        task = self.learner.task
        return PromotionCheck(
            run, trained, task, arms, self.budget, self.store, self.progress
        ).play()

    def _collect(self) -> list[Record]:
        """Run and keep as many of its scenes as the budget allows. Returns all of its attempts."""
        settings, spent = self._settings, self.run.spent.after(self._begun)
        done, room = spent.resets - self.run.spent.resets, self._room(spent)
        count = int(min(settings.scenes - done, room.resets))
        if count < 1 or room.steps < 1:
            return self._begun
        self._say("collecting")
        earlier = sum(each.first_time + each.recovered + each.failed for each in self.run.rounds)
        first = self.run.start.scenes_before + earlier + done
        numbers = scenes("train", count, seed=settings.seed, skip=first)
        if room.steps == float("inf"):
            running = self.retrier.stream(numbers, self.executor)
        else:
            running = _within(self.retrier, numbers, int(room.steps))
        name, critic = self.run.name, self._last_critic
        metadata = dict(self._latest.metadata, improvement=name, round=self._number, split="train")
        if critic:
            metadata["critic"] = critic.fingerprint()
        contract, task = self._contract, self.learner.task
        keep_retried(self.store, running, count, metadata, name, contract, self.progress, task=task)
        return self._attempts()

    def _learn(self, attempts: Sequence[Record]) -> Round:
        self._say("learning")
        critic = self._critic(buffers := self._buffers(self._number))
        judged = [a for a in attempts if a.outcome is Outcome.UNKNOWN and not was_cut(a)]
        at_once = Counter(a.retry_of is None for a in filter(won, attempts))
        return Round(
            number=self._number,
            spent=self.run.spent.after(attempts),
            first_time=at_once[True],
            recovered=at_once[False],
            failed=sum(each.retry_of is None for each in attempts) - at_once.total(),
            model_labelled=len(judged),
            releases=tuple(origin.release for origin in buffers.everything.origins),
            buffers={name: len(held) for name, held in vars(buffers).items()},
            critic=self.learner.models.keep(critic) if critic else None,
            candidate=self.learner.candidate(self.run, buffers, critic),
        )

    def _room(self, spent: Spent) -> Budget:
        """What is left for collection."""
        return self.budget.less(spent).reserving(self.reserve)

    def _attempts(self) -> list[Record]:
        return attempts_of(self.store, self.run.name, self._number, checks=False)

    def _buffers(self, number: int) -> Buffers:
        datasets = (*self.run.start.also, *([self.run.name] if number else []))
        task, prefix = self.learner.task, f"{self.run.name}-{number}"
        reading = self.learner.reading(self._settings)
        return freeze_buffers(self.store, self.demonstrations, reading, task, datasets, prefix)

    def _critic(self, buffers: Buffers) -> method.Critic | None:
        device = self.learner.device or "cpu"
        return method.critic_for(self.learner.policy, buffers, self._settings, device)

    def _say(self, doing: str) -> None:
        self.on_stage(f"Round {self._number}: {doing}")

    @property
    def _number(self) -> int:
        return len(self.run.rounds) + 1

    @cached_property
    def _settings(self) -> ImproveSettings:
        return ImproveSettings.of(self.run.start)

    @cached_property
    def _contract(self) -> Contract:
        return Contract.model_validate(self.run.start.contract)

    @cached_property
    def _begun(self) -> list[Record]:
        """The attempts that it had made before it was interrupted."""
        return self._attempts()

    @cached_property
    def _trained(self) -> Round | None:
        """Itself before its check, if it was interrupted there."""
        event = self.store.document(TRAINED, self.run.name)
        found = Round.model_validate(event.readable()) if event else None
        return found if found and found.number == self._number else None

    @cached_property
    def _latest(self) -> PreparedPolicy:
        return self.learner.ready(self.run.latest)

    @cached_property
    def _last_critic(self) -> method.Critic | None:
        if not self.run.rounds:
            return self._critic(self._buffers(0))
        kept = self.run.rounds[-1].critic
        if kept and method.is_on_states(self.learner.policy):
            return self.learner.models.load(ChunkCritic, kept)
        return self.learner.models.load(ValueModel, kept) if kept else None


def _within(retrier: Retrier, scenes: Sequence[int], steps: int) -> Iterator[Retried]:
    """One scene at a time, as each must know what the last has left."""
    for scene in scenes:
        if steps <= 0:
            return
        yield (done := retrier.run(scene, steps))
        steps -= done.steps
