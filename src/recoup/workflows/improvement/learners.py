"""How a candidate is made from the buffers, and kept: as new weights, or as new steering."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recoup.core.errors import UsageError
from recoup.core.observation import STATE
from recoup.core.senses import inputs_of
from recoup.core.world import ACTION, Task
from recoup.evaluate.compare.margin import Standing
from recoup.learn.deploy import PreparedPolicy, identity, prepare
from recoup.learn.experience import ModelColumns, Viewing
from recoup.learn.guidance import method_for
from recoup.learn.policy import ChunkPolicy
from recoup.learn.value import ChosenStrength, ValueModel
from recoup.release.frozen import list_releases
from recoup.workflows.improvement import method
from recoup.workflows.improvement.buffers import BufferReading, Buffers
from recoup.workflows.improvement.history import Improvement, StoredModel
from recoup.workflows.improvement.models import ModelFolder
from recoup.workflows.improvement.settings import ImproveSettings


@dataclass(frozen=True)
class Learner(ABC):
    """All that depends on the kind of `policy`, which is the one that `improve` was given."""

    task: Task
    policy: Any
    models: ModelFolder
    device: str | None

    def reading(self, settings: ImproveSettings) -> BufferReading:
        """What is loaded of the buffers: what the policy is shown, as a value model reads it."""
        spaces, inputs = self.task.spaces, inputs_of(self.policy)
        columns = ModelColumns(
            state_streams=(STATE,),
            action_stream=ACTION,
            state=spaces.state if inputs and inputs.cameras else spaces.observation,
            action=spaces.action,
            grippers=spaces.grippers,
        )
        cameras = tuple(inputs.cameras if inputs else ())
        viewing = method.value_settings(self.policy, settings).viewing
        return BufferReading(columns, replace(viewing, cameras=cameras))

    @abstractmethod
    def check_folder(self) -> None:
        """Refuse a folder in which something would be lost."""

    def demonstrations(self, named: Sequence[str]) -> Sequence[str]:
        """The releases to learn from, given those that the user has named."""
        return named

    def first(self) -> StoredModel:
        """Keep what the run begins with."""
        return StoredModel(fingerprint=identity(self.policy))

    @abstractmethod
    def ready(self, kept: StoredModel) -> PreparedPolicy:
        """The first policy or a candidate, to be run."""

    @abstractmethod
    def candidate(
        self, run: Improvement, buffers: Buffers, critic: method.Critic | None
    ) -> StoredModel:
        """Make and keep the successor of `run.latest`, or return that if there can be none yet."""

    @abstractmethod
    def publish(self, run: Improvement) -> Path | None:
        """Bring the folder up to date, and say where what is in use lies."""


class OwnWeights(Learner):
    """One of recoup's own policies goes on learning."""

    def reading(self, settings: ImproveSettings) -> BufferReading:
        """As its card says."""
        card = self.policy.card
        return BufferReading(card.columns, Viewing(tuple(card.cameras), card.settings.side))

    def check_folder(self) -> None:
        """See `Learner`."""
        self.models.check("policy", self.policy.as_bytes())

    def demonstrations(self, named: Sequence[str]) -> Sequence[str]:
        """By default, those that its card names."""
        if named:
            return named
        held = {(release.name, release.sha256) for release in list_releases(self.models.store)}
        origins, remedy = self.policy.card.origins, "Give --demonstrations."
        if not origins:
            raise UsageError("The policy names no release that it learnt from.", remedy)
        for origin in origins:
            if (origin.release, origin.sha256) not in held:
                raise UsageError(
                    f"The policy learnt from a release '{origin.release}' of another store.", remedy
                )
        return [origin.release for origin in origins]

    def first(self) -> StoredModel:
        """See `Learner`."""
        return self.models.keep(self.policy)

    def ready(self, kept: StoredModel) -> PreparedPolicy:
        """See `Learner`."""
        return prepare(self.task, self.models.load(ChunkPolicy, kept))

    def candidate(
        self, run: Improvement, buffers: Buffers, critic: method.Critic | None
    ) -> StoredModel:
        """See `Learner`."""
        parent, settings = self.ready(run.latest).plain, ImproveSettings.of(run.start)
        assert isinstance(parent, ChunkPolicy)
        number = len(run.rounds) + 1
        return self.models.keep(
            method.next_weights(
                self.task, parent, buffers, critic, settings, number, self.device or "cpu"
            )
        )

    def publish(self, run: Improvement) -> Path | None:
        """See `Learner`."""
        return self.models.publish(run, "policy")


class SteeringAlone(Learner):
    """The policy stays as it is. A candidate is a value model, with a strength in its card."""

    def check_folder(self) -> None:
        """See `Learner`."""
        self.models.check("value")

    def ready(self, kept: StoredModel) -> PreparedPolicy:
        """See `Learner`."""
        value = self.models.load(ValueModel, kept) if kept.sha256 else None
        return prepare(self.task, self.policy, value)

    def candidate(
        self, run: Improvement, buffers: Buffers, critic: method.Critic | None
    ) -> StoredModel:
        """The strength halves for each check that found the steering harmful."""
        settings = ImproveSettings.of(run.start)
        value = copy.deepcopy(critic) or method.next_value(
            self.policy, buffers, settings, self.device or "cpu"
        )
        if not isinstance(value, ValueModel):
            return run.latest
        harmful = sum(each.standing is Standing.WORSE for each in run.rounds)
        chosen = ChosenStrength(
            task=self.task.name,
            policy=identity(self.policy),
            method=method_for(self.policy),
            strength=settings.strength / 2**harmful,
            tried=(),
        )
        value.set_strength(chosen)
        return self.models.keep(value)

    def publish(self, run: Improvement) -> Path | None:
        """See `Learner`."""
        return self.models.publish(run, "value")
