"""A LeRobot checkpoint's candidates, which LeRobot's own trainer makes from a release."""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recoup.core.errors import ModelError, UsageError
from recoup.core.observation import STATE
from recoup.core.world import ACTION
from recoup.learn.deploy import PreparedPolicy, load_policy, prepare
from recoup.learn.experience import Viewing
from recoup.release.training import open_release
from recoup.release.writing.export import export_release
from recoup.runtime.outputs import output_folder
from recoup.runtime.weights import weights_files, weights_fingerprint
from recoup.workflows.improvement import method
from recoup.workflows.improvement.buffers import BufferReading, Buffers, frozen_release
from recoup.workflows.improvement.history import Improvement, StoredModel
from recoup.workflows.improvement.learners import Learner
from recoup.workflows.improvement.settings import ImproveSettings

_USUAL = "--steps=2000", "--policy.push_to_hub=false", "--trackio.enable=false"
# The trainer ends when its input does, so it never outlives a run that was killed.
_TRAINER = """\
import os, sys, threading
sys.argv[0] = "lerobot-train"
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
from lerobot.scripts.lerobot_train import main
main()"""


@dataclass(frozen=True)
class LeRobotTrainer(Learner):
    """Checkpoints are too large for the store. They lie in `candidates/`, and `policy` is a link.

    `options` are added to those of `lerobot-train`.
    """

    options: Sequence[str]

    def reading(self, settings: ImproveSettings) -> BufferReading:
        """Pictures are loaded only for a critic: the trainer reads them for itself."""
        reading = super().reading(settings)
        return reading if settings.needs_critic else reading._replace(viewing=Viewing(()))

    def check_folder(self) -> None:
        """See `Learner`."""
        for name in ("policy", "policy-[0-9]*"):
            for path in self.models.folder.glob(name):
                if not (path.is_symlink() or path.suffix):
                    raise UsageError(f"{path} is in the way.", "Give another folder with --out.")

    def demonstrations(self, named: Sequence[str]) -> Sequence[str]:
        """Without them, it would forget all that its own successes do not show."""
        recipes = [open_release(name, self.models.store).manifest.recipe for name in named]
        if not recipes or any(recipe.segments.kind != "episode" for recipe in recipes):
            raise UsageError(
                "A checkpoint goes on learning from its demonstrations too, as whole episodes.",
                "Ingest them, build a release with the `imitation` recipe, and give "
                "--demonstrations.",
            )
        return named

    def first(self) -> StoredModel:
        """A copy, as its own training may go on and replace it."""
        return self._keep(self.policy.checkpoint.folder)

    def ready(self, kept: StoredModel) -> PreparedPolicy:
        """See `Learner`."""
        if kept.fingerprint == self.policy.fingerprint():
            return prepare(self.task, self.policy)
        return prepare(self.task, load_policy(self._folder(kept), device=self.device))

    def candidate(
        self, run: Improvement, buffers: Buffers, critic: method.Critic | None
    ) -> StoredModel:
        """A training that was interrupted begins again."""
        number, store = len(run.rounds) + 1, self.models.store
        release = frozen_release(store, self._recipe(run, buffers), f"{run.name}-{number}-training")
        if release is None:
            return run.latest
        work, parent = self.models.folder.resolve() / ".training", self._folder(run.latest)
        shutil.rmtree(work, ignore_errors=True)
        training = export_release(release, work / "data", split="train", store=store).training
        if training.command is None:
            raise ModelError(f"LeRobot cannot train on '{release}'.", " ".join(training.notes))
        words = [w for w in shlex.split(training.command)[1:] if not w.startswith("--policy.")]
        words += [*_USUAL, f"--seed={ImproveSettings.of(run.start).seed + number}"]
        words += [f"--policy.device={self.device}"] * bool(self.device)
        words += [f"--rename_map={json.dumps(_renamed(parent))}", *self.options]
        _train([*words, f"--policy.path={parent}", f"--output_dir={work / 'run'}"], work / "log")
        kept = self._keep(weights_files(work / "run")[0].parent)
        shutil.rmtree(work)
        return kept

    def publish(self, run: Improvement) -> Path:
        """See `Learner`."""
        links = {f"policy-{number}": kept for number, kept in run.policies.items()}
        for name, kept in (links | {"policy": run.in_use}).items():
            (aside := self.models.folder / ".link").unlink(missing_ok=True)
            aside.symlink_to(Path("candidates", self._folder(kept).name), target_is_directory=True)
            aside.replace(self.models.folder / name)
        return self.models.folder / "policy"

    def _recipe(self, run: Improvement, buffers: Buffers) -> dict[str, Any]:
        """The demonstrations as their first release transforms them, and the successes."""
        shown = open_release(run.start.demonstrations[0], self.models.store)
        transform = shown.manifest.recipe.transform.model_dump(exclude_defaults=True)
        cameras = self.policy.inputs.cameras
        transform["keep"] = [STATE, ACTION, *cameras]
        transform.setdefault("resample", {}).setdefault("rate_hz", shown.rate_hz)
        if len(sizes := set(cameras.values())) == 1:
            transform["image_size"] = sizes.pop()
        ids = sorted({trajectory.id for trajectory in buffers.imitated})
        return {"select": {"episode": ids}, "duplicates": "keep", "transform": transform}

    def _keep(self, checkpoint: Path) -> StoredModel:
        kept = StoredModel(fingerprint=weights_fingerprint(checkpoint))
        if not (place := self._place(kept)).exists():
            with output_folder(place, inputs=[checkpoint]) as aside:
                shutil.copytree(checkpoint, aside, dirs_exist_ok=True)
        return kept

    def _place(self, kept: StoredModel) -> Path:
        return self.models.folder.resolve() / "candidates" / kept.fingerprint

    def _folder(self, kept: StoredModel) -> Path:
        if not (place := self._place(kept)).is_dir():
            raise ModelError(
                f"The run's checkpoint {place} is missing, and the store has no copy.",
                "Give the --out that it began with, or begin another with --name.",
            )
        return place


def _renamed(checkpoint: Path) -> dict[str, str]:
    """The trainer forgets a checkpoint's names for its cameras unless it is told them again."""
    steps = json.loads((checkpoint / "policy_preprocessor.json").read_bytes())["steps"]
    maps = (step.get("config", {}).get("rename_map", {}) for step in steps)
    return {old: new for each in maps for old, new in each.items()}


def _train(words: Sequence[str], log: Path) -> None:
    command = [sys.executable, "-c", _TRAINER, *words]
    with (
        log.open("wb") as file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file) as trainer,
    ):
        trainer.wait()
    if trainer.returncode:
        said = log.read_text(errors="replace").strip().rpartition("\n")[2][:400]
        raise ModelError(
            f"LeRobot's trainer failed: {said.rstrip('.')}.",
            f"Read {log}, and run the command again, with other --trainer options if need be. "
            "The round's attempts are kept.",
        )
