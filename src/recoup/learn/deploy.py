"""From whatever names a policy to one that is ready for a task, steered as far as is validated."""

import logging
import os
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pydantic import JsonValue

from recoup.core.policy import AnyPolicy, PolicyInputs
from recoup.core.senses import inputs_of, require_task
from recoup.core.world import Task, is_live
from recoup.formats.openpi import is_address
from recoup.learn.actions import outputs_of, require_robot
from recoup.learn.fitting import device_named
from recoup.learn.guidance import Guide, method_for, require_fit, steered
from recoup.learn.lerobot.checkpoint import find_checkpoint, is_checkpoint
from recoup.learn.lerobot.policy import LeRobotPolicy
from recoup.learn.openpi import OpenpiPolicy
from recoup.learn.policy import ChunkPolicy
from recoup.learn.value import Method, ValueModel
from recoup.runtime.files import PathLike

log = logging.getLogger("recoup.guidance")


_SERVER_PICTURES = (224, 224)  # What openpi's models resize to.


def load_policy(source: PathLike, task: Task | None = None, *, device: str | None = None) -> Any:
    """The policy in a file of recoup's, a LeRobot checkpoint or Hub id, or at an openpi address.

    A checkpoint is its folder, or that of a training run for the last one, and runs on `device`: by
    default a GPU if it was trained on one. A server is sent what `task` has to show.
    """
    if is_address(address := os.fspath(source)):
        cameras, state = (task.spaces.cameras, task.spaces.state) if task else ((), ())
        sizes = dict.fromkeys(cameras, _SERVER_PICTURES)
        server = OpenpiPolicy(address, PolicyInputs(sizes, state, language=True, pads=True))
        if relay_to := getattr(task, "relay_to", None):  # A robot that has an openpi client.
            relay_to(server)
        return server
    if is_checkpoint(source):
        return LeRobotPolicy(find_checkpoint(source), device and str(device_named(device)))
    return ChunkPolicy.load(source)


def identity(policy: object) -> str:
    """The hash of a policy's weights, or else a server's address, or a black box's class."""
    if callable(fingerprint := getattr(policy, "fingerprint", None)):
        return str(fingerprint())
    return policy.address if isinstance(policy, OpenpiPolicy) else type(policy).__name__


def policy_for(task: Task, policy: AnyPolicy | PathLike, value: ValueModel | None = None) -> Any:
    """The policy, loaded if need be. It is refused unless it, the task and `value` all fit."""
    ready = load_policy(policy, task) if isinstance(policy, str | os.PathLike) else policy
    spaces, named = task.spaces, f"'{task.name}'"
    if (inputs := inputs_of(ready)) is None:
        for model in (ready, value):
            if isinstance(model, ChunkPolicy | ValueModel):
                model.card.columns.require(spaces.observation, spaces.action, named)
    elif outputs := outputs_of(ready):
        outputs.require_task(spaces, named)
    require_task(inputs, task)
    if value is not None:
        if inputs:
            require_robot(value, spaces, named)
        require_fit(ready, value)
        require_task(inputs and value.reading(inputs), task, "The value model")
    if isinstance(ready, OpenpiPolicy) and is_live(task):
        ready.greeting()  # Before a person has set a scene for nothing.
    return ready


class Guidance(NamedTuple):
    """A `guide`, and the `metadata` that names it in attempts. A `note` says why it is at 0."""

    guide: Guide
    metadata: dict[str, JsonValue]
    note: str | None = None


def guidance_for(
    value: ValueModel, task: str, policy: str, method: Method, strength: float | None = None
) -> Guidance:
    """The guide for a task and a policy's `identity`: at the validated strength, or else at 0.

    A `strength` that is given is a trial, from which one can be chosen later.
    """
    said: dict[str, JsonValue] = {"value_model": value.fingerprint(), "guidance_method": method}
    note = None
    if strength is not None:
        said["guidance_trial"] = True
    else:
        chosen = value.strength_for(task, policy, method)
        strength = chosen.strength if chosen else 0.0
        if not strength:
            why = "has been shown to help" if chosen else "has been validated for"
            note = (
                f"Guidance is off: no strength {why} the policy {policy} on '{task}' ({method}). "
                f"Choose one with `recoup train strength {shlex.quote(task)} --value FILE`: add "
                "--policy for a simulator, or --trials after keeping runs at --strength 0 and at a "
                "small one."
            )
    said["guidance_strength"] = float(strength)
    return Guidance(Guide(value, strength, task), said, note)


class PreparedPolicy(NamedTuple):
    """`actor` is what to run, and `metadata` names it in attempts.

    It is `plain` under `steer`, which can also steer a copy that a retry has adapted.
    """

    actor: AnyPolicy
    metadata: dict[str, JsonValue]
    plain: AnyPolicy
    steer: Callable[[AnyPolicy], Any] | None = None


def prepare(
    task: Task,
    policy: AnyPolicy | PathLike,
    value: ValueModel | PathLike | None = None,
    *,
    strength: float | None = None,
    best_of: int | None = None,
) -> PreparedPolicy:
    """`policy_for` the task, under the `guidance_for` it of any value model."""
    if isinstance(value, str | os.PathLike):
        value = ValueModel.load(value)
    plain = policy_for(task, policy, value)
    metadata: dict[str, JsonValue] = {"policy": (name := identity(plain))}
    if value is None:
        return PreparedPolicy(plain, metadata, plain)
    guide, said, note = guidance_for(value, task.name, name, method_for(plain, best_of), strength)
    steer = partial(steered, guide=guide, best_of=best_of)
    actor = steer(plain)
    if note:
        log.warning(note)
    if best_of is not None:
        said["best_of"] = best_of
    return PreparedPolicy(actor, metadata | said, plain, steer)
