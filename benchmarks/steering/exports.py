"""What a trainer makes of failures, tagged or weighted row by row as an export marks them.

The trainer is recoup's own, from scratch, on the demonstrations and the first two rounds.
"""

from dataclasses import dataclass, replace
from itertools import groupby

from recoup.formats.shared.tags import ADVANTAGE_TAGS
from recoup.learn.policy import ChunkPolicy, PolicySettings, train_policy
from recoup.release.recipe.model import Publishing
from recoup.release.training import open_release
from recoup.release.writing.signals import RowSignals
from steering.pipeline import SPACES


@dataclass(frozen=True)
class Prompted:
    policy: ChunkPolicy

    @property
    def inputs(self):
        return self.policy.inputs

    def act(self, observations, rngs):
        told = [replace(seen, task=f"{ADVANTAGE_TAGS[1]} {seen.task}") for seen in observations]
        return self.policy.act(told, rngs)


def collected(run):
    return sum(run.first_rounds(), run.demonstrations())


def stretches(run):
    """Each stretch of rows with one advantage, as a trajectory. They begin at a picture."""
    loaded = {trajectory.id: trajectory for trajectory in collected(run)}
    for name in ("demonstrations", "round-1", "round-2"):
        for sample in open_release(name, run.folder / "store").samples("train"):
            t, first = loaded[sample.attempt], 0
            signals = RowSignals(sample, Publishing(), SPACES.rate_hz)
            for advantage, rows in groupby(signals.advantage[:: t.every].tolist()):
                end = first + len(list(rows))
                steps = slice(first * t.every, end * t.every)
                pictures = {camera: own[first:end] for camera, own in t.pictures.items()}
                cut = {"states": t.states[steps], "actions": t.actions[steps], "pictures": pictures}
                yield advantage, replace(t, negative=False, **cut)
                first = end


def trained(run, trajectories):
    data = replace(collected(run).only(trajectories), whole=False)
    return train_policy(data, PolicySettings(seed=run.seed))


def successes_alone(run):
    return trained(run, [t for t in collected(run) if not t.negative]), {}


def tagged(run):
    told = (
        replace(t, instruction=f"{ADVANTAGE_TAGS[advantage]} {t.instruction}")
        for advantage, t in stretches(run)
    )
    return Prompted(trained(run, told)), {}


def weighted(run):
    """The weights are 1, a half and 0, so a row is there twice, once or not at all."""
    return trained(run, [t for advantage, t in stretches(run) for _ in range(advantage + 1)]), {}
