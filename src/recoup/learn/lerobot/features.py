"""What a LeRobot policy reads and gives, from its config and its preprocessor."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from recoup.core.errors import ModelError
from recoup.core.observation import STATE, Observation
from recoup.core.policy import PolicyInputs
from recoup.core.stream import Floats
from recoup.core.world import ACTION
from recoup.learn.actions import PolicyOutputs
from recoup.learn.lerobot.checkpoint import WITH_LANGUAGE

_ENVIRONMENT = "observation.environment_state"


class Features:
    """`inputs` are by the dataset's names, from before the preprocessor renames them.

    A fine-tuned model's config keeps its base model's cameras and widths, so the statistics of its
    own data count first. With `averages`, ACT blends its chunks and decides at every step.
    """

    def __init__(self, config: Any, preprocessor: Any) -> None:
        steps = {type(step).__name__: step for step in preprocessor.steps}
        renamed = getattr(steps.get("RenameObservationsProcessorStep"), "rename_map", {})
        given_as = {new: old for old, new in renamed.items()}
        normaliser = steps.get("NormalizerProcessorStep")
        stats = {k: v.numpy() for k, v in (normaliser.state_dict() if normaliser else {}).items()}
        language = config.type in WITH_LANGUAGE

        cameras = [name for name in config.image_features if ".empty_camera_" not in name]
        if language:  # These do without a camera that their data lacked.
            known = {*given_as, *(key.rpartition(".")[0] for key in stats)}
            cameras = [name for name in cameras if name in known] or cameras
        sizes = {given_as.get(n, n): tuple(config.image_features[n].shape[1:]) for n in cameras}
        feature = config.robot_state_feature
        state = _columns(stats, STATE, feature) if feature else ()
        self.averages = getattr(config, "temporal_ensemble_coeff", None) is not None
        # One step of history tells the ensemble where an attempt begins.
        history = 2 if self.averages else config.n_obs_steps if config.type == "diffusion" else 1
        self.inputs = PolicyInputs(sizes, state, language, history, pads=language)
        self._shapes = {name: (*size, 3) for name, size in sizes.items()}
        if state:
            self._shapes[given_as.get(STATE, STATE)] = (len(state),)
        if config.env_state_feature:
            self._shapes[_ENVIRONMENT] = tuple(config.env_state_feature.shape)

        mode = config.normalization_mapping.get("ACTION", "IDENTITY")
        if mode != "IDENTITY" and not any(key.startswith(f"{ACTION}.") for key in stats):
            raise ModelError(
                "The checkpoint has no statistics of its actions, so they would come out in no "
                "robot's units.",
                "If it is a base model, fine-tune it on your own dataset first.",
            )
        relative = getattr(steps.get("RelativeActionsProcessorStep"), "enabled", False)
        self.outputs = outputs_in(config, stats, relative=relative)

    def batch(self, observations: Sequence[Observation]) -> dict[str, Any]:
        """The observations as a preprocessor takes them."""
        batch: dict[str, Any] = {"task": [seen.task for seen in observations]}
        if self.inputs.language and not all(batch["task"]):
            raise ModelError("The policy reads the task's text, but there is none.", "Give it one.")
        for name in self._shapes:
            values = torch.from_numpy(np.stack([self._read(seen, name) for seen in observations]))
            values = values.float()
            if name in self.inputs.cameras:
                values = values.permute(0, 3, 1, 2).contiguous() / 255
            batch[name] = values
        return batch

    def _read(self, seen: Observation, name: str) -> Any:
        remedy = "Use a policy that was trained on this robot's cameras and state."
        if name not in seen:
            raise ModelError(f"The policy reads '{name}', but is shown {', '.join(seen)}.", remedy)
        values, camera = np.asarray(seen[name]), name in self.inputs.cameras
        wanted = self._shapes[name]
        if camera and self.inputs.pads:
            wanted = (*values.shape[:2], 3)
        if values.shape != wanted or (camera and values.dtype != np.uint8):
            raise ModelError(
                f"The policy reads '{name}' as {wanted}{' uint8' * camera}, but is shown "
                f"{values.shape} {values.dtype}.",
                remedy,
            )
        return values


def outputs_in(
    config: Any, stats: Mapping[str, Floats], *, relative: bool = False
) -> PolicyOutputs:
    """From a config, and statistics under names such as `action.min`.

    `relative` actions are added to the state, and so are of its size.
    """
    actions = _columns(stats, ACTION, config.action_feature)
    span = _span(stats, STATE if relative else ACTION)
    return PolicyOutputs(
        tuple(getattr(config, "action_feature_names", None) or actions),
        getattr(config, "chunk_size", None) or config.horizon - config.n_obs_steps + 1,
        config.n_action_steps,
        span if span and len(span[0]) == len(actions) else None,
    )


def _columns(stats: Mapping[str, Floats], name: str, feature: Any) -> tuple[str, ...]:
    span = _span(stats, name)
    return tuple(map(str, range(len(span[0]) if span else feature.shape[0])))


def _span(stats: Mapping[str, Floats], name: str) -> tuple[Floats, Floats] | None:
    if f"{name}.min" in stats and f"{name}.max" in stats:
        return stats[f"{name}.min"].ravel(), stats[f"{name}.max"].ravel()
    if f"{name}.mean" in stats and f"{name}.std" in stats:
        mean, reach = stats[f"{name}.mean"].ravel(), 2 * stats[f"{name}.std"].ravel()
        return mean - reach, mean + reach
    return None
