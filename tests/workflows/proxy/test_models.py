"""Alarms and guidance, and that a model which is late or broken costs the robot nothing."""

import threading
from pathlib import Path

import numpy as np
import pytest
from support import learning
from support.openpi import Robot, policy_server, soon

from recoup.core.contract import Contract
from recoup.core.errors import ContractError, ModelError
from recoup.core.policy import CHUNK, TASK, Alarm
from recoup.learn.guidance import Guide
from recoup.workflows.proxy.rollout import PLAIN_CHUNK

PLAIN = np.tile(np.float32([0.8, 0.15]), (4, 1))
ASTRAY = {"observation/state": np.array([0.5, 0.1]), "prompt": learning.GATE.name}


def limits(state=None, **action):
    """A contract for the puck."""
    own = {"names": ["x", "y"], "rate_hz": 10, "quantity": "delta", "max_velocity": 10} | action
    measured = {"names": ["x", "y"], "lower": -99, "upper": 99} | (state or {})
    return Contract(streams={"action": own, "observation.state": measured})


class Third:
    """Alarms at the third step of a task, or breaks there."""

    def reset(self):
        self.steps = 0

    def observe(self, sample):
        assert sample[CHUNK].shape == (4, 3)
        assert sample["observation.images.image"].shape == (48, 64, 3)
        self.steps += 1
        if self.steps >= 3 and sample[TASK] == "break":
            raise RuntimeError("out of memory")
        return Alarm(self.steps, None, "it wobbles") if self.steps >= 3 else None


def test_a_monitor_alarms_once_an_attempt_and_may_break(proxy, store):
    with proxy(monitor=Third) as running, Robot(running.url) as robot:
        for steps, prompt in (
            (5, "long"),
            (2, "short"),
            (5, "Outcome: success. break"),
            (3, "after"),
        ):
            robot.ask(steps, prompt)
    kept = list(store.by_id(running.summary.attempts))
    assert [(r.steps, r.metadata.get("alarm")) for r in kept] == [
        (5, "it wobbles"),
        (2, None),
        (5, None),
        (3, "it wobbles"),
    ]
    assert 0 < kept[0].metadata["alarm_s"] < kept[0].duration_s
    assert [n.attempt for n in running.told if n.kind == "alarm"] == [kept[0].id, kept[3].id]
    assert [n.attempt for n in running.said("out of memory")] == [kept[2].id]


def test_models_are_told_the_task_of_the_contract(proxy):
    contract = Contract(task="break")
    with proxy(monitor=Third, contract=contract) as running, Robot(running.url) as robot:
        robot.ask(3, prompt="")
    assert running.said("out of memory")


def test_a_predictor_of_steps_is_refused(proxy):
    with pytest.raises(ModelError, match="sees only decisions"):
        proxy(monitor=Path(__file__).parents[2] / "learn/schema-1/predictor.safetensors")


@pytest.fixture
def veering():
    asked = []
    with policy_server(lambda seen: asked.append(seen) or {"actions": PLAIN, "n": 1}) as address:
        yield address, asked


@pytest.mark.parametrize("best_of", [None, 3])
def test_guidance_moves_the_chunk_and_keeps_the_plain_one(proxy, store, veering, best_of):
    address, asked = veering
    guided = {"value": learning.value(), "deadline_ms": 30_000, "best_of": best_of}
    guided["contract"] = limits()
    with proxy(address, **guided) as running, Robot(running.url) as robot:
        np.testing.assert_array_equal(robot.ask(**ASTRAY)["actions"], PLAIN)
    assert running.said("Guidance is off")
    assert store.get(running.summary.attempts[0]).metadata["guidance_strength"] == 0
    with proxy(address, strength=0.3, **guided) as running, Robot(running.url) as robot:
        replies = [robot.ask(**ASTRAY) for _ in range(6)]
    sent = np.array([reply["actions"] for reply in replies])
    assert (replies[0]["n"], sent.dtype, len(asked)) == (1, np.float32, 1 + 6 * (best_of or 1))
    assert sent[..., 1].mean() < 0.14  # Back towards the gate.
    episode = store.episode(running.summary.attempts[0])
    np.testing.assert_array_equal(episode.streams[CHUNK].samples, sent)
    np.testing.assert_array_equal(episode.streams[PLAIN_CHUNK].samples, [PLAIN] * 6)
    assert {"guidance_strength": 0.3, "guided_steps": 6}.items() <= episode.metadata.items()
    assert episode.metadata.get("best_of") == best_of  # By which `train strength` finds it.


@pytest.mark.parametrize(
    ("contract", "sent"),
    [
        (limits(quantity="position", lower=0, upper=0.75, max_velocity=1), [0.6, 0.7, 0.75, 0.75]),
        (limits({"upper": 1.0}, max_velocity=2), [0.2, 0.2, 0.1, 0]),
    ],
)
def test_what_guidance_changes_stays_within_the_limits(proxy, veering, monkeypatch, contract, sent):
    monkeypatch.setattr(Guide, "shift", lambda _, seen, chunks: chunks + 50)
    guided = {"value": learning.value(), "deadline_ms": 30_000, "contract": contract}
    with proxy(veering[0], strength=0.3, **guided) as running, Robot(running.url) as robot:
        np.testing.assert_allclose(robot.ask(**ASTRAY)["actions"][:, 0], sent, atol=1e-6)
    with proxy(veering[0], strength=0, **guided) as running, Robot(running.url) as robot:
        np.testing.assert_array_equal(robot.ask(**ASTRAY)["actions"], PLAIN)


@pytest.mark.parametrize(
    ("contract", "lacks"),
    [(None, "names its columns"), (limits(max_velocity=None), "speed of 'x'")],
)
def test_it_does_not_guide_without_limits(proxy, contract, lacks):
    with pytest.raises(ContractError, match=lacks):
        proxy(value=learning.value(), contract=contract)


@pytest.mark.parametrize(
    ("contract", "says"),
    [
        (limits({"names": ["x", "y", "z"]}), "reads 2 state columns, but the contract has 3"),
        (limits(rate_hz=99), "steps a second, but the contract takes 99"),
    ],
)
def test_a_value_model_of_another_robot_is_refused_at_the_start(proxy, contract, says):
    with pytest.raises(ModelError, match=says):
        proxy(value=learning.value(), contract=contract)


def test_the_plain_action_goes_out_when_guidance_is_late_or_breaks(
    proxy, store, veering, monkeypatch
):
    guided = {"value": learning.value(), "strength": 0.3, "contract": limits()}
    with proxy(veering[0], deadline_ms=30_000, **guided) as running, Robot(running.url) as robot:
        np.testing.assert_array_equal(robot.ask(2)["actions"], PLAIN)  # Three joints, not two.
    said = store.get(running.summary.attempts[0]).metadata
    assert (said["guidance_broken"], said.get("guidance_strength")) == (2, None)  # It is no trial.
    assert (
        len(running.said("Guidance broke, so the plain action went out: The robot's state has 3"))
        == 1
    )

    hung = threading.Event()
    monkeypatch.setattr(Guide, "shift", lambda *_: hung.wait())
    with proxy(veering[0], **guided) as running, Robot(running.url) as robot:
        np.testing.assert_array_equal(robot.ask(3, **ASTRAY)["actions"], PLAIN)
        soon(lambda: running.said("--deadline-ms"))
    hung.set()
    assert store.get(running.summary.attempts[0]).metadata["guidance_late"] == 3
    assert (running.summary.fallbacks, running.summary.steps) == (3, 3)
