"""How to train on a written dataset: a `lerobot-train` command, or a data config for openpi."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recoup.core.observation import IMAGES
from recoup.core.policy import CHUNK
from recoup.core.result import Result
from recoup.core.vocabulary import Outcome
from recoup.core.wording import counted, listing
from recoup.formats.lerobot import layout
from recoup.formats.lerobot.depth import is_marked
from recoup.formats.lerobot.writing.scores import SIGNAL
from recoup.formats.openpi import REQUEST_KEYS
from recoup.formats.shared.tags import ADVANTAGE_TAGS, OUTCOME_TAGS
from recoup.release.manifest import Manifest
from recoup.release.writing.signals import EpisodeKinds

_PROMPTS = {"advantage": ADVANTAGE_TAGS[1], "outcome": OUTCOME_TAGS[Outcome.SUCCESS]}
_SCENE = "observation.environment_state"
_OPENPI_COLUMNS = 32
_OPENPI_BASE, _OPENPI_WRISTS = "cam_high", ("cam_left_wrist", "cam_right_wrist")
_OPENPI_INPUTS = {
    "libero": "libero_policy.LiberoInputs(model_type=model.model_type)",
    "droid": "droid_policy.DroidInputs(model_type=model.model_type)",
    "aloha": "aloha_policy.AlohaInputs(adapt_to_pi=False)",
}
_OPENPI = """\
data=SimpleDataConfig(
    repo_id={repo_id},
    data_transforms=lambda model: _transforms.Group(
        inputs=[{inputs}],
        outputs=[lambda data: {{"actions": data["actions"][:, :{width}]}}],
    ),
    base_config=DataConfig(
        repack_transforms=_transforms.Group(inputs=[_transforms.RepackTransform({{
{read}
            "actions": {action}, "prompt": "prompt",
        }})]),
        action_sequence_keys={stacked},
        prompt_from_task=True,
    ),
),"""


class Training(Result):
    """How to train on a copy. What a copy does not fit is None, and the `notes` say why.

    `command` trains a policy with LeRobot, and `reward_command` its reward classifier. `openpi` is
    the `data` argument of a `TrainConfig`. `prompt` goes before the task when the policy is run.
    """

    command: str | None = None
    reward_command: str | None = None
    openpi: str | None = None
    prompt: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def code(self) -> dict[str, str]:
        """The commands and the config that there are, by a title for each."""
        titled = {
            "A policy, with LeRobot:": self.command,
            "A reward classifier:": self.reward_command,
            "With openpi, in a TrainConfig:": self.openpi,
        }
        return {title: code for title, code in titled.items() if code}

    @property
    def sentences(self) -> list[str]:
        """The `notes`, and the `prompt` in words."""
        prompted = f"When you run the policy, put '{self.prompt} ' before its task."
        return [*self.notes, *[prompted] * bool(self.prompt)]


@dataclass(frozen=True)
class TrainingSet:
    """The dataset to train on."""

    format: str
    manifest: Manifest
    repo_id: str
    features: dict[str, dict[str, Any]]
    episodes: EpisodeKinds

    def training(self, root: Path | None) -> Training:
        """How to train on it where it lies: at `root`, or else on the Hub.

        A relative `root` is for its card, which does not know where that is.
        """
        if self.manifest.recipe.segments.windows:
            return _cannot("These windows are for predictors, and not for a policy to imitate.")
        if len(self.episodes.failures) == self.episodes.total:
            return _cannot("Every episode is a failure, so there is nothing to imitate.")
        if (prompt := _PROMPTS.get(self._tag)) and not self.episodes.asked_for:
            return _cannot(
                f"Nothing here is tagged '{prompt}', so no policy could be asked for that. Label "
                "the successes and build again, or leave out the tag."
            )
        if self.manifest.layout.decisions and self.format != "lerobot-v2.1":
            return _cannot(
                f"Each row is a decision, so train on '{CHUNK}' and not on runs of rows. "
                "With --format lerobot-v2.1, openpi can."
            )
        if self.format == "lerobot-v3":
            return self._for_lerobot(root)
        if self.format == "lerobot-v2.1":
            return self._for_openpi(root)
        hint = "To imitate only the successes, set hdf5_filter_key to outcome_success_train."
        return (
            _cannot(hint) if self.format == "robomimic" and self.episodes.failures else Training()
        )

    @property
    def _tag(self) -> str:
        return self.manifest.recipe.export.tag

    def _mistakes(self, *, weighted: bool = False, reads_text: bool = True) -> list[str]:
        """A note, if the trainer is not told of what went wrong in the episodes that it keeps."""
        if not self.episodes.erring or weighted or (reads_text and self._tag == "advantage"):
            return []
        return [
            f"It imitates all of {counted(self.episodes.erring, 'episode')} with a mistake or a "
            "reset. The recipes `imitation` and `corrections` leave those steps out."
        ]

    @property
    def _cameras(self) -> list[str]:
        return [name for name, f in self.features.items() if _is_picture(f) and not is_marked(f)]

    def _for_lerobot(self, root: Path | None) -> Training:
        export, features = self.manifest.recipe.export, self.features
        cameras = [name for name in self._cameras if name.startswith("observation.")]
        if lacking := [name for name in ("action", "observation.state") if name not in features]:
            return _cannot(f"lerobot-train needs {listing(lacking)}: see rename under [transform].")
        if not (cameras or _SCENE in features):
            return _cannot("lerobot-train needs a camera whose name begins with 'observation.'.")
        weighted, prompt = "weight" in export.signals, _PROMPTS.get(export.tag)
        reads_text = bool(cameras and (weighted or prompt))
        options: dict[str, Any] = {"policy.type": "smolvla" if reads_text else "act"}
        options |= {"policy.load_vlm_weights": True} if reads_text else {}
        options |= {"policy.push_to_hub": False}
        if len(cameras) < sum(map(_is_picture, features.values())):
            inputs = ["observation.state", *(cameras or [_SCENE])]
            options["policy.input_features"] = self._as_inputs(inputs)
        notes = ["Run it in the export's folder."] if root and not root.is_absolute() else []
        if reads_text and weighted:
            score = {"type": "rabc", "score_name": Path(layout.SCORE).stem, "signal_name": SIGNAL}
            options |= {f"sample_weighting.{key}": value for key, value in score.items()}
        elif self.episodes.failures and not reads_text:
            options["dataset.exclude_episodes"] = list(self.episodes.failures)
            failures = counted(len(self.episodes.failures), "failure")
            notes.append(f"ACT reads no task text, so this leaves out {failures}.")
        notes += self._mistakes(weighted=weighted and reads_text, reads_text=reads_text)
        classifier = self._classifier() if "reward" in export.signals else {}
        if "reward" in export.signals and not classifier:
            notes.append("LeRobot's reward classifier needs [transform] image_size = [128, 128].")
        elif classifier and not export.reward_s:
            notes.append("Only a success's last row is rewarded: for more, set [export] reward_s.")
        return Training(
            command=self._command(root, "policy", options),
            reward_command=self._command(root, "reward", classifier) if classifier else None,
            prompt=prompt if reads_text else None,
            notes=tuple(notes),
        )

    def _classifier(self) -> dict[str, Any]:
        """Its own default encoder runs code from the Hub, and it finds no camera by itself."""
        inputs = self._as_inputs([n for n in self._cameras if n.startswith("observation.image")])
        if {tuple(each["shape"]) for each in inputs.values()} != {(3, 128, 128)}:
            return {}
        options = {"type": "reward_classifier", "model_name": "microsoft/resnet-18"}
        seen = {"num_cameras": len(inputs), "input_features": inputs}
        return {f"reward_model.{key}": value for key, value in (options | seen).items()}

    def _as_inputs(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        inputs = {}
        for name in names:
            kind, shape = "ENV" if name == _SCENE else "STATE", self.features[name]["shape"]
            if _is_picture(self.features[name]):
                kind, shape = "VISUAL", [3, *shape[:2]] if shape[2] == 3 else shape
            inputs[name] = {"type": kind, "shape": shape}
        return inputs

    def _command(self, root: Path | None, model: str, own: dict[str, Any]) -> str:
        options = {
            "dataset.repo_id": self.repo_id,
            **({"dataset.root": root} if root else {}),
            **own,
        }
        if root and not root.is_absolute():
            options["output_dir"] = f"../{self.repo_id.partition('/')[2]}-{model}"
        words = (f"--{key}={shlex.quote(_as_option(value))}" for key, value in options.items())
        return " ".join(["lerobot-train", *words])

    def _for_openpi(self, root: Path | None) -> Training:
        features, tag = self.features, self._tag
        v3 = "lerobot-train reads only the format lerobot-v3."
        decisions = self.manifest.layout.decisions
        actions = (CHUNK,) if decisions else ("action", "actions")
        action = next((name for name in actions if name in features), None)
        state = next((name for name in ("observation.state", "state") if name in features), None)
        if not (action and state and self._cameras):
            return _cannot(f"openpi needs an action, a state and a camera. {v3}")
        if max(width := features[action]["shape"][-1], *features[state]["shape"]) > _OPENPI_COLUMNS:
            return _cannot(f"openpi's models take up to {_OPENPI_COLUMNS} columns. {v3}")
        if self.episodes.failures and tag == "none":
            return _cannot("openpi would imitate the failures here, since they have no tag.")
        repo_id, notes = self.repo_id, []
        if root and root.is_absolute():
            repo_id = root.name
            notes.append(f"Run openpi with HF_LEROBOT_HOME={shlex.quote(str(root.parent))}")
        elif root:
            which = f"the folder '{root}'" if root.parts else "the export"
            notes.append(f"Put {which} at $HF_LEROBOT_HOME/{repo_id}, where openpi looks.")
        family, read = self._openpi_keys(state)
        seen = read.get("images", read).values()
        if unread := [name for name in self._cameras if name not in seen]:
            notes.append(f"It does not read {listing(unread)}.")
        notes.append(f"Its server takes requests with the keys of openpi's {family} example.")
        config = _OPENPI.format(
            repo_id=_quoted(repo_id),
            inputs=_OPENPI_INPUTS[family],
            width=width,
            read="\n".join(f"{'':12}{_quoted(k)}: {_quoted(v)}," for k, v in read.items()),
            action=_quoted(action),
            stacked="()" if decisions else f"({_quoted(action)},)",
        )
        horizon = f"Give the model action_horizon={features[action]['shape'][0]}, as in its chunks."
        notes += [*self._mistakes(), horizon if decisions else v3]
        return Training(openpi=config, prompt=_PROMPTS.get(tag), notes=tuple(notes))

    def _openpi_keys(self, state: str) -> tuple[str, dict[str, Any]]:
        """A family of keys, and the feature under each. ALOHA's suits any robot.

        A client that the proxy recorded keeps its own, or it could not ask the new policy.
        """
        for family in ("libero", "droid"):
            keys = REQUEST_KEYS[family]
            read = {key: IMAGES + key.partition("/")[2] for key in (*keys.fixed, *keys.moving)}
            read |= {key: key.replace("/", ".") for key in keys.state}
            if all(name in self.features for name in read.values()):
                return family, read
        return "aloha", {"images": _openpi_cameras(self._cameras), "state": state}


def local_id(name: str) -> str:
    """The id under which LeRobot is told of a dataset that is not on the Hub."""
    return f"local/{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')[:90] or 'release'}"


def _cannot(why: str) -> Training:
    return Training(notes=(why,))


def _as_option(value: object) -> str:
    return str(value) if isinstance(value, str | Path) else json.dumps(value, separators=(",", ":"))


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_picture(feature: dict[str, Any]) -> bool:
    return feature["dtype"] in ("video", "image")


def _openpi_cameras(cameras: Sequence[str]) -> dict[str, str]:
    """The cameras that the model sees, by the keys under which recoup would send it them."""
    short = {name.removeprefix(IMAGES): name for name in cameras}
    keys = {key: short[name] for name, key in REQUEST_KEYS["aloha"].camera_keys(short).items()}
    base = keys.get(_OPENPI_BASE, cameras[0])
    return {_OPENPI_BASE: base} | {k: keys[k] for k in _OPENPI_WRISTS if keys.get(k, base) != base}
