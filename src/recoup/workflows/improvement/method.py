"""The learning method: what judges the attempts, what steers the collection, and the update."""

from collections.abc import Iterable, Mapping, Set
from functools import partial
from typing import Any, TypeVar

from recoup.core.motion import ActionLimits
from recoup.core.observation import CHUNK_STEPS
from recoup.core.policy import AnyPolicy
from recoup.core.settings import Settings
from recoup.core.world import Task, is_live
from recoup.learn.actions import outputs_of
from recoup.learn.deploy import PreparedPolicy
from recoup.learn.experience import Trajectory
from recoup.learn.guidance import Guide, steered
from recoup.learn.policy import ChunkPolicy
from recoup.learn.retry.critic import train_critic
from recoup.learn.retry.exploration import GENTLE, LeaningPolicy, needs_gentleness
from recoup.learn.retry.runner import Critic as Critic
from recoup.learn.retry.runner import Retrier
from recoup.learn.retry.update import updated
from recoup.learn.steps import ended
from recoup.learn.value import ValueModel, ValueSettings
from recoup.learn.value_training import LEAST_OF_EACH, has_both_of_a_task, train_value
from recoup.workflows.improvement.buffers import Buffers
from recoup.workflows.improvement.settings import ImproveSettings
from recoup.workflows.rollouts import filmed

S = TypeVar("S", bound=Settings)

_NEGATIVES_TO_LEAN = 5  # A critic that has seen no failures leads a policy astray.
_GUIDED = 2 / 3  # A shift up the gradient goes further than the best of random ones.
_VARIED = {"size": 0.25, "smoothing": 0.0, "share": 1.0, "varied": True}


def suited_to(task: Task, policy: AnyPolicy, settings: ImproveSettings) -> ImproveSettings:
    """The same, with the defaults that the task and the policy need."""
    usual: dict[str, Any] = {}
    if isinstance(policy, ChunkPolicy) and policy.inputs:
        # What it is taught is only as good as the value model. That wants hundreds of scenes, and
        # noise that is new at each decision; and what one task shrugs off ruins another.
        own = policy.card.settings
        usual = {
            "scenes": 200,
            "check_every": 1,
            "explore": _VARIED | {"hold": own.execute},
            "retry": {"attempts": 1},
            "value": {"encoder": own.encoder},
        }
    if needs_gentleness(task):
        usual |= {"explore": {"size": GENTLE}, "lean": GENTLE}
    settings = _defaulting(settings, usual, settings.model_fields_set)
    return settings.model_copy(update={"retry": settings.retry.suited_to(task)})


def _defaulting(settings: S, usual: Mapping[str, Any], given: Set[str]) -> S:
    """With what is `usual` in place of each setting, or setting of a part, that was not `given`."""
    changed = {}
    for key, value in usual.items():
        if isinstance(part := getattr(settings, key), Settings):
            own = part.model_fields_set if key in given else set()  # A default states its own.
            changed[key] = _defaulting(part, value, own)
        elif key not in given:
            changed[key] = value
    return settings.model_copy(update=changed)


def is_on_states(policy: AnyPolicy) -> bool:
    """Whether its critic is a `ChunkCritic`."""
    return isinstance(policy, ChunkPolicy) and not policy.inputs


def critic_for(
    policy: AnyPolicy, buffers: Buffers, settings: ImproveSettings, device: str
) -> Critic | None:
    """A new critic, if these settings ask one. But for recoup's state policies, a value model."""
    if not settings.needs_critic:
        return None
    if not is_on_states(policy):
        return next_value(policy, buffers, settings, device)
    assert isinstance(policy, ChunkPolicy)
    own = {"chunk": policy.card.settings.execute, "seed": settings.seed}
    return train_critic(buffers.everything, settings.critic.model_copy(update=own), device=device)


def collector(
    task: Task,
    ready: PreparedPolicy,
    critic: Critic | None,
    settings: ImproveSettings,
    limits: ActionLimits,
) -> Retrier:
    """What runs a round's scenes."""
    steer, retry, policy = ready.steer, settings.retry, ready.plain
    own = policy.card.settings if isinstance(policy, ChunkPolicy) else None
    if critic is None:
        retry = retry.model_copy(update={"adaptation": None})
    elif isinstance(critic, ValueModel):
        if not (steer or own):  # Its own weights have learnt the steering.
            steer = partial(steered, guide=_guide(task, critic, settings))
    elif settings.lean and critic.card.negatives >= _NEGATIVES_TO_LEAN:
        steer = partial(LeaningPolicy, critic=critic, limits=limits, spread=settings.lean)
    return Retrier(
        task,
        ready.plain,
        critic,
        retry,
        limits,
        steer=steer,
        explore=settings.explore,
        seed=settings.seed,
        film=filmed(task, ready.actor, None),
        camera_every=own.execute if own and not is_live(task) else 1,
    )


def _guide(task: Task, value: ValueModel, settings: ImproveSettings) -> Guide:
    return Guide(value, settings.lean * _GUIDED, task.name)


def next_weights(
    task: Task,
    policy: ChunkPolicy,
    buffers: Buffers,
    critic: Critic | None,
    settings: ImproveSettings,
    number: int,
    device: str,
) -> ChunkPolicy:
    """One of recoup's own policies after round `number`."""
    experience = buffers.imitated if is_on_states(policy) else buffers.everything
    learn = partial(updated, policy, experience, seed=settings.seed + number, device=device)
    if isinstance(critic, ValueModel):
        return learn(_guide(task, critic, settings) if settings.lean else None, settings.update)
    return learn(critic, settings.update)


def next_value(
    policy: AnyPolicy, buffers: Buffers, settings: ImproveSettings, device: str
) -> ValueModel | None:
    """A value model for the policy, once there is enough to learn from."""
    usable = ended(buffers.everything, "value model")  # First, so that segments are refused early.
    if min(len(buffers.failures), len(usable) - len(buffers.failures)) < LEAST_OF_EACH:
        return None
    if usable.cameras and not has_both_of_a_task(usable):
        return None
    own = value_settings(policy, settings, buffers.successes + buffers.failures)
    return train_value(buffers.everything, own, device=device)


def value_settings(
    policy: AnyPolicy, settings: ImproveSettings, attempts: Iterable[Trajectory] = ()
) -> ValueSettings:
    """With the run's seed and the policy's chunk. Only `attempts` show a server's."""
    own, outputs = {"seed": settings.seed}, outputs_of(policy)
    if outputs and not outputs.executes <= settings.value.chunk <= outputs.predicts:
        own["chunk"] = outputs.executes
    elif not outputs:
        shown = (int(str(each.metadata.get(CHUNK_STEPS, 0))) for each in attempts)
        own["chunk"] = max([settings.value.chunk, *shown])
    return settings.value.model_copy(update=own)
