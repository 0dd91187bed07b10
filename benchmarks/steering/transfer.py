"""One value model of many tasks, used on tasks that it never saw."""

from dataclasses import dataclass, replace
from functools import cached_property

from recoup.learn.value import ValueModel, ValueSettings
from recoup.learn.value_training import train_value
from recoup.sim.operators import OPERATORS
from steering.pipeline import Run

SCRIPTED_TASKS = ("box-close", "coffee-push", "hand-insert", "pick-out-of-hole", "push")
"""More tasks to learn from. A novice drives these, which saves training their policies."""
SCRIPTED_ROLLOUTS = 50
VALIDATION_TASK = "pick-place-wall"
"""Also unseen. The strength for tasks without any rollouts is chosen on it."""
FEW, FEW_NOISE = 40, 0.12


@dataclass
class Transfer:
    seen: list[Run]
    held_out: list[Run]

    @staticmethod
    def used(tasks):
        """Every task that has a part in the model that learns from these."""
        return [*tasks, *SCRIPTED_TASKS, VALIDATION_TASK]

    def unseen(self, run):
        """Nothing of this task has been seen, not even to choose the strength."""
        return run.guided(self.general, self.general.card.calibrations[0].strength)

    def few(self, run):
        """With its demonstrations and a few rollouts, and validated on its own scenes."""
        return run.guided(self.adapted, run.validate(self.adapted))

    @cached_property
    def general(self):
        def train():
            value = train_value(self._experience, self._settings)
            self._run_of(VALIDATION_TASK).validate(value)
            return value

        return self._kept("general", self.seen, train)

    @cached_property
    def adapted(self):
        def train():
            experience = sum(map(_few, self.held_out), self._experience)
            return train_value(experience, self._settings)

        return self._kept("adapted", self.seen + self.held_out, train)

    @property
    def _settings(self):
        return ValueSettings(seed=self.seen[0].seed, width=96, updates=2400)

    @cached_property
    def _experience(self):
        first, *others = (run.experience() for run in self.seen)
        return sum([*others, *(_scripted(self._run_of(task)) for task in SCRIPTED_TASKS)], first)

    def _run_of(self, task):
        return replace(self.seen[0], task=task)

    def _kept(self, name, runs, train):
        tasks = "+".join(run.task for run in runs)
        path = self.seen[0].work / f"{name}-{self.seen[0].seed}-{tasks}.safetensors"
        if not path.exists():
            train().save(path)
        return ValueModel.load(path)


def _scripted(run):
    return run.release("novice", lambda: run.roll_out(OPERATORS["novice"], SCRIPTED_ROLLOUTS, 60))


def _few(run):
    few = run.release("few", lambda: run.roll_out(run.policy, FEW, 70, FEW_NOISE))
    return run.demonstrations() + few
