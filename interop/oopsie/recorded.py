"""recoup reads what Oopsie-Data's own recorder writes."""

import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
from oopsie_data_tools.annotation_tool.episode_recorder import EpisodeRecorder
from oopsie_data_tools.utils.robot_profile.robot_profile import RobotProfile

import recoup

STEPS, JOINTS, KEYS = 45, ["pan", "lift", "elbow"], ["joint_position", "gripper_position"]
profile = RobotProfile(
    policy_name="act",
    robot_name="arm",
    is_biarm=False,
    uses_mobile_base=False,
    gripper_name="parallel",
    control_freq=15,
    camera_names=["top"],
    robot_state_keys=KEYS,
    robot_state_joint_names=JOINTS,
    action_space=KEYS,
    action_joint_names=JOINTS,
)
path = np.sin(np.arange(STEPS + 1)[:, None] / 15 + np.arange(4))
# The recorder stamps files with a lab's name from its settings. Nothing is uploaded.
os.environ["OOPSIE_CONFIG_DIR"] = str(Path.cwd())
Path("contributor_config.yaml").write_text("lab_id: example\n")
recorder = EpisodeRecorder(profile, "recorded", "operator")
recorder.reset_episode_recorder()
for step in range(STEPS):
    state, action = (dict(zip(KEYS, np.split(row, [3]), strict=True)) for row in path[step:][:2])
    picture = np.full((192, 256, 3), (5 * step, 100, 0), np.uint8)
    recorder.record_step({"robot_state": state, "image_observation": {"top": picture}}, action)
recorder.finish_rollout("Put the cube in the bin", success=0.0)

(dataset,) = recoup.open_datasets("recorded")
(episode,) = (entry.load() for entry in dataset.entries)
assert (episode.task, episode.findings, episode.absent) == ("Put the cube in the bin", (), {})
assert [label.outcome for label in episode.labels] == ["failure"]
assert episode.reference.names == tuple(JOINTS)
assert np.allclose(episode.reference.values, path[1:, :3], atol=1e-6)
reds = [picture[..., 0].mean() for picture in episode.streams["top"].frames.rgb()]
assert np.allclose(reds, 5 * np.arange(STEPS), atol=4)
print(f"recoup read a recording of oopsie-data-tools {version('oopsie-data-tools')}.")
