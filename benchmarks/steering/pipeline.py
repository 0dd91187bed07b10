"""The product's path from demonstrations to a guided camera policy, for one task and seed.

Each stage keeps its result in the run's folder, so an interrupted run goes on where it stopped.
"""

import json
import time
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from recoup.collect.bulk import keep_episodes
from recoup.core.observation import STATE
from recoup.core.senses import USUAL_SIZE, inputs_of, is_privileged
from recoup.core.world import ACTION
from recoup.learn.experience import Viewing, load_experience
from recoup.learn.guidance import Guide, steered
from recoup.learn.policy import ChunkPolicy, PolicySettings, train_policy
from recoup.learn.retry.update import Update, updated
from recoup.learn.strength import choose_strength
from recoup.learn.value import ValueModel, ValueSettings
from recoup.learn.value_training import train_value
from recoup.release.build import build_release
from recoup.release.frozen import list_releases
from recoup.runtime.executor import Executor
from recoup.runtime.files import replacing
from recoup.sim.operators import OPERATORS
from recoup.sim.rollout import roll_out
from recoup.sim.sawyer import SPACES
from recoup.sim.scenes import scenes
from recoup.store.store import Store
from steering.options import DEMONSTRATIONS

NOISY, PLAIN, NOISE = 200, 150, 0.12
"""The base policy's rollouts in a round with noise and in one without, and the first noise."""
VALIDATION, STRENGTHS = 100, (0.05, 0.1)
CAMERAS = dict.fromkeys(SPACES.cameras, USUAL_SIZE)
EACH_DECISION = PolicySettings().execute
RECIPE = {
    "duplicates": "keep",
    "transform": {
        "keep": [STATE, ACTION, *CAMERAS],
        "resample": {"rate_hz": SPACES.rate_hz, "method": "previous"},
    },
}
SOUND = {"verdict": ["pass", "warn"], "any": [{"negative": True}, {"outcome": ["success"]}]}


def kept(path, kind, make):
    """The model in this file, which is made first if need be."""
    if not path.exists():
        make().save(path)
    return kind.load(path)


def remembered(path, make):
    """The JSON in this file, which is made first if need be, with the CPU seconds that it took."""
    if not path.exists():
        began = time.process_time()
        made = make() | {"cpu_s": round(time.process_time() - began, 1)}
        with replacing(path) as file:
            file.write(json.dumps(made).encode())
    return json.loads(path.read_text())


def won(experience):
    return sum(not t.negative for t in experience) / len(experience)


@dataclass
class Run:
    task: str
    seed: int
    work: Path
    episodes: int
    executor: Executor
    shown: int = DEMONSTRATIONS
    _read: dict = field(default_factory=dict, init=False)

    @classmethod
    def each(cls, options, work, executor):
        for seed in options.seed:
            for task in options.tasks:
                yield cls(task, seed, work, options.episodes, executor, options.demonstrations)

    @cached_property
    def folder(self):
        folder = self.work / f"{self.task}-{self.seed}-from-{self.shown}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def roll_out(self, actor, count, block, noise=0.0, every=EACH_DECISION):
        """Filmed rollouts in training scenes that no other `block` has."""
        numbers = scenes("train", count, seed=self.seed, skip=1000 * block)
        filming = {"cameras": CAMERAS, "camera_every": every}
        return roll_out(self.task, actor, numbers, noise=noise, executor=self.executor, **filming)

    def release(self, name, collect):
        """The experience in the release of `collect()`'s rollouts, which pass the gates first."""
        if name not in self._read:
            with Store.open(self.folder / "store", create=True) as store:
                if name not in {info.name for info in list_releases(store)}:
                    dataset = f"{name}-{store.position}"  # An interrupted try is left behind.
                    keep_episodes(store, (r.episode() for r in collect()), name=dataset)
                    recipe = RECIPE | {"select": {"dataset": dataset, **SOUND}}
                    build_release(recipe, name=name, store=store)
                self._read[name] = load_experience(name, store=store, viewing=Viewing())
        return self._read[name]

    def demonstrations(self):
        def collect():
            expert, numbers = OPERATORS["expert"], scenes("train", 2 * self.shown, seed=self.seed)
            good = [r.scene for r in roll_out(self.task, expert, numbers) if r.succeeded]
            return roll_out(self.task, expert, good[: self.shown], cameras=CAMERAS)

        return self.release("demonstrations", collect)

    @cached_property
    def policy(self):
        """The base policy. Its recipe is `PolicySettings`' defaults."""

        def train():
            return train_policy(self.demonstrations(), PolicySettings(seed=self.seed))

        return kept(self.folder / "policy.safetensors", ChunkPolicy, train)

    def first_rounds(self):
        """With noise, and without."""
        return self.round(1, NOISY, NOISE), self.round(2, PLAIN, 0.0)

    def experience(self):
        """The demonstrations and three rounds. What the first lost sets the last's noise."""
        noisy, plain = self.first_rounds()
        share = (won(noisy) + 0.01) / (won(plain) + 0.01)
        noise = 2 * NOISE if share > 0.8 else NOISE / 3 if share < 0.4 else NOISE
        return self.demonstrations() + noisy + plain + self.round(3, NOISY, noise)

    def round(self, number, count, noise):
        collect = partial(self.roll_out, self.policy, count, number, noise)
        return self.release(f"round-{number}", collect)

    def successes(self):
        return (both := self.experience()).only(t for t in both if not t.negative)

    @cached_property
    def fine_tuned(self):
        """The base policy, after it has gone on imitating the demonstrations and its successes."""

        def train():
            return updated(self.policy, self.successes(), None, Update(sharpness=0), seed=self.seed)

        return kept(self.folder / "fine-tuned.safetensors", ChunkPolicy, train)

    @cached_property
    def value(self):
        """The value model, with its strength chosen."""

        def train():
            return self.validated(train_value(self.experience(), ValueSettings(seed=self.seed)))

        return kept(self.folder / "value.safetensors", ValueModel, train)

    def validated(self, value):
        """The value model, with a strength from validation scenes."""
        numbers = scenes("validation", VALIDATION, seed=self.seed)
        how = {"strengths": STRENGTHS, "executor": self.executor}
        choose_strength(self.task, self.policy, value, numbers, **how)
        return value

    def guided(self, value):
        """The policy at the strength that was chosen, and notes."""
        strength = value.strength_for(self.task, self.policy.fingerprint(), "gradient").strength
        guide = Guide(value, strength, self.task)
        return steered(self.policy, guide), {"strength": strength}

    @property
    def test_scenes(self):
        return scenes("test", self.episodes, seed=self.seed)

    def result(self, arm, outcomes):
        return {
            "task": self.task,
            "seed": self.seed,
            "arm": arm,
            "successes": sum(outcomes),
            "episodes": len(outcomes),
            "outcomes": "".join(str(int(outcome)) for outcome in outcomes),
        }

    def base(self):
        return self.arm("base", lambda: (self.policy, {}))

    def arm(self, name, prepare):
        """The result on the test scenes of the policy from `prepare()`, which also gives notes."""

        def test():
            policy, notes = prepare()
            assert not is_privileged(inputs_of(policy), SPACES)
            if policy is self.policy and name != "base":  # The same draws would give the same.
                return self.base() | {"arm": name} | notes
            rollouts = roll_out(self.task, policy, self.test_scenes, executor=self.executor)
            return self.result(name, [rollout.succeeded for rollout in rollouts]) | notes

        return remembered(self.folder / f"{name}-{self.episodes}.json", test)
