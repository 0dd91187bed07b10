"""The adapter's own logic. `interop/lerobot/record.py` runs it on LeRobot's classes."""

import numpy as np
from support.recording import picture

import recoup


class Arm:
    name = "arm"
    observation_features = {"a.pos": float, "b.pos": float, "front": (48, 64, 3)}
    action_features = {"a.pos": float, "b.pos": float}

    def __init__(self):
        self.at = {"a.pos": 0.0, "b.pos": 0.0}

    def get_observation(self):
        return {**self.at, "front": picture()}

    def send_action(self, action):
        self.at = {key: min(value, 1.0) for key, value in action.items()}
        return self.at


class Pad:
    """Intervenes at its fourth to sixth reading, and presses success at the ninth."""

    name, readings = "pad", 0

    def get_action(self):
        return {"b.pos": 2.0, "a.pos": 0.5}

    def get_teleop_events(self):
        self.readings += 1
        return {"is_intervention": 4 <= self.readings <= 6, "success": self.readings == 9}


def test_a_teleoperator_corrects_a_policy_and_gives_the_outcome(tmp_path):
    rig = recoup.LeRobotRig(Arm(), Pad(), fps=200)
    with rig.recorder(tmp_path / "store", checks="now") as rec, rec.attempt() as attempt:
        rig.run(attempt, lambda seen: {"a.pos": 0.1, "b.pos": 0.2})
        record, streams = attempt.result(), rec.store.episode(attempt.id).streams
    by_policy, by_hand = [[0.1, 0.2]], [[0.5, 2.0]]
    assert streams["action"].values.tolist() == by_policy * 3 + by_hand * 3 + by_policy * 2
    assert np.array_equal(streams["executed_action"].values, streams["action"].values.clip(max=1))
    assert (streams["action"].names, streams["action"].quantity) == (("a.pos", "b.pos"), "position")
    assert len(streams["observation.images.front"]) == len(streams["observation.state"]) == 9
    assert (record.outcome, record.reviewed) == ("success_with_correction", True)
    assert (record.metadata["robot"], record.metadata["teleoperator"]) == ("arm", "pad")
