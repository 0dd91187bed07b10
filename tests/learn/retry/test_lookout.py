"""Retries with a value model as the critic."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from support.reaching import SLOT, Slot, Straight, hard_scenes, policy, rollouts

from recoup import GymTask, RetrySettings, ValueSettings, record_retries, retry, train_value
from recoup.core.control import ActionLimits, RunningAttempt, Stepwise, run_attempts, withdraw
from recoup.core.errors import ModelError
from recoup.core.settings import settings_from
from recoup.core.vocabulary import Quantity
from recoup.sim.gym_task import GymWorld
from recoup.sim.operators import OPERATORS
from recoup.sim.sawyer import GRIPPER, HAND, OBJECT, SawyerTask
from recoup.workflows.improvement.method import suited_to
from recoup.workflows.improvement.settings import ImproveSettings

HARD = hard_scenes(6)
STEERED = RetrySettings(lean=0.3, alarm=0, adaptation=None, perturbation=None, give_up=0)


@cache
def value():
    quick = ValueSettings(width=24, updates=150, batch=64, learning_rate=2e-2)
    return train_value([rollout.episode() for rollout in rollouts()], quick)


def changed(**settings):
    return RetrySettings(**STEERED.model_dump(exclude_unset=True) | settings)


def test_a_black_box_is_steered_on_its_retries_and_not_before(tmp_path):
    critic = value().save(tmp_path / "value.safetensors")
    done = record_retries(SLOT, Straight(), STEERED, critic=critic, episodes=10, keep=False)
    assert not any(scene.tries[0].rollout.actions[:, 1].any() for scene in done.scenes)
    assert done.first_attempt.count + 4 <= done.successes.count


def test_an_alarm_stops_all_but_the_last_attempt_before_the_wall():
    (scene,) = retry(
        SLOT, Straight(), HARD[:1], changed(alarm=0.8, lean=0, attempts=2), critic=value()
    )
    assert [each.ended_by for each in scene.tries] == ["alarm", "environment"]
    assert scene.tries[0].rollout.states[-1, 0] > 0 and scene.tries[0].onset_s is not None


def test_it_adapts_recoups_own_policy_if_asked():
    settings = changed(lean=0, adaptation={"learning_rate": 2e-3})
    done = retry(SLOT, policy(), HARD, settings, critic=value())
    assert sum(scene.succeeded for scene in done) >= 4 and done[0].tries[1].pairs


def test_the_first_retry_is_only_steered_and_later_ones_are_adapted_and_perturbed():
    settings = RetrySettings(lean=1e-4, alarm=0, give_up=0, attempts=3)
    (scene,) = retry(SLOT, policy(), HARD[:1], settings, critic=value())
    changes = [(bool(each.pairs), bool(each.rollout.noise)) for each in scene.tries]
    assert changes == [(False, False), (False, False), (True, True)]


def test_a_scene_that_is_left_hopeless_is_given_up():
    class Knocked(Slot):
        def withdrawal(self):
            self.slot[1] *= 3
            yield from super().withdrawal()

    settings = changed(give_up=0.5)
    (lost,) = retry(
        GymTask("knocked", Knocked, steps=32), Straight(), HARD[:1], settings, critic=value()
    )
    (kept,) = retry(SLOT, Straight(), HARD[:1], settings, critic=value())
    assert (lost.gave_up, len(lost.tries)) == (True, 1) and len(kept.tries) > 1


def test_it_goes_back_to_before_its_best_and_further_each_time(monkeypatch):
    asked = []

    def back(world, steps):
        asked.append(steps)
        yield from [np.array([-0.8, 0.0])] * steps
        world.failed = False

    monkeypatch.setattr(GymWorld, "back", back, raising=False)
    monkeypatch.setattr(
        "recoup.learn.value.ValueModel.values", lambda _, seen, task: [1 - abs(seen[0][0] - 0.4)]
    )
    settings = changed(lean=0, attempts=4, backing={"lead": 4})
    (scene,) = retry(SLOT, Straight(), HARD[:1], settings, critic=value())
    starts = [each.rollout.states[0, 0] for each in scene.tries]
    assert starts == pytest.approx([1, 0.6, 0.8, 1], abs=0.06) and len(asked) == 2


@pytest.mark.parametrize(("to", "holding"), [(36, True), (12, False)])
def test_the_simulated_arm_goes_back_with_the_puck_or_puts_it_down(to, holding):
    task, rng = SawyerTask("pick-place"), np.random.default_rng(0)
    world, limits = task.start(1), ActionLimits.of(task)

    def expert_for(steps):
        attempt = RunningAttempt(world, rng, limits, steps, task=task)
        run_attempts(Stepwise(lambda rng: OPERATORS["expert"].begin(task, rng)), [attempt])
        return attempt.states

    there = expert_for(41)[to]
    withdraw(world, limits, path=world.back(41 - to))
    for part in (HAND, OBJECT):
        np.testing.assert_allclose(world.observation[part], there[part], atol=0.02)
    assert (world.observation[GRIPPER] < 0.9, world.label().outcome) == (holding, "incomplete")
    arrived = world.observation
    for _ in range(10):
        world.step([0, 0, 0, 1 if holding else -1])
    np.testing.assert_allclose(world.observation[HAND], arrived[HAND], atol=0.005)
    expert_for(100)
    assert world.succeeded


def test_a_real_joints_position_is_shifted_gently_unless_one_asks_for_more():
    live = SimpleNamespace(live=True, spaces=replace(SLOT.spaces, quantity=Quantity.POSITION))
    gentle = RetrySettings().suited_to(live)
    assert gentle.lean == gentle.perturbation.size == 0.02 < RetrySettings().suited_to(SLOT).lean
    assert RetrySettings(lean=0.3).suited_to(live).lean == 0.3
    others = ["retry.attempts=3", "retry.perturbation.hold=4", "explore.hold=4"]
    run = suited_to(live, Straight(), settings_from(ImproveSettings, others))
    assert run.retry.lean == run.retry.perturbation.size == run.explore.size == 0.02
    assert (run.retry.attempts, run.explore.hold, run.explore.share) == (3, 4, 1)
    sizes = ["retry.perturbation.size=0.1", "explore.size=0.15"]
    run = suited_to(live, Straight(), settings_from(ImproveSettings, sizes))
    assert (run.retry.perturbation.size, run.explore.size) == (0.1, 0.15)
    assert suited_to(live, Straight(), ImproveSettings(explore={"size": 0.15})).explore.size == 0.15
    assert settings_from(ImproveSettings, others).explore.size == ImproveSettings().explore.size


def test_a_black_box_whose_chunks_are_longer_than_the_value_models_is_refused():
    class Long:
        def act(self, observations, rngs):
            return np.full((len(rngs), 9, 2), 0.5)

    with pytest.raises(ModelError, match=r"executes 9 .* chunks of 4"):
        retry(SLOT, Long(), HARD[:1], STEERED, critic=value())
