"""The three buffers. Each is a query on the store, frozen as a release for the round."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recoup.curate.release.build import build_release
from recoup.curate.release.plan import EmptySelectionError
from recoup.learn.experience import Columns, Experience, Trajectory, load_experience
from recoup.store.store import Store

_SOUND = {"verdict": ["pass", "warn"]}
_QUERIES: dict[str, dict[str, Any]] = {
    "successes": {"outcome": ["success"], "assisted": False, "behaviour": ["pass", "unchecked"]},
    "failures": {"negative": True},
}


@dataclass(frozen=True)
class Buffers:
    """Demonstrations; online successes, recoveries among them; and failures."""

    demonstrations: Experience
    successes: Experience
    failures: Experience

    @property
    def imitated(self) -> Experience:
        """What the policy learns from."""
        return self.demonstrations + self.successes

    @property
    def everything(self) -> Experience:
        """What the critic learns from."""
        return self.imitated + self.failures


def load_demonstrations(store: Store, releases: Sequence[str], columns: Columns) -> Experience:
    """The releases' training splits, without any negatives, in a policy's columns."""
    shown = load_experience(
        releases, store=store, state=columns.state_streams, action=columns.action_stream
    )
    columns.require(shown.columns.state, shown.columns.action, f"'{releases[0]}'")
    return shown.only(sorted((t for t in shown if not t.negative), key=_by_scene))


def freeze_buffers(
    store: Store, demonstrations: Experience, task: str, datasets: Sequence[str], prefix: str
) -> Buffers:
    """The online buffers as of now, as the releases `prefix-successes` and `prefix-failures`."""
    online = []
    for name, query in _QUERIES.items():
        select = {"task": [task], "dataset": list(datasets), **_SOUND, **query}
        try:
            recipe = {"select": select, "duplicates": "keep"}
            built = (
                build_release(recipe, name=f"{prefix}-{name}", store=store) if datasets else None
            )
        except EmptySelectionError:
            built = None
        if built is None or "train" not in built.manifest.splits:
            online.append(demonstrations.only(()))
        else:
            found = load_experience(built.info.name, store=store)
            online.append(found.only(sorted(found, key=_by_scene)))
    return Buffers(demonstrations, *online)


def _by_scene(trajectory: Trajectory) -> tuple[str, str]:
    """Ids are random. In this order, the same attempts train the same weights."""
    return str(trajectory.metadata.get("scene")), str(trajectory.metadata.get("attempt"))
