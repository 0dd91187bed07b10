"""recoup's core, installed beside LeRobot, reads what LeRobot records and writes what it loads."""

from importlib.metadata import version

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import recoup

CAMERA, EPISODES, STEPS, BROKEN = "observation.images.top", 4, 40, 1
JOINTS = {"dtype": "float32", "shape": (3,), "names": ["pan", "lift", "elbow"]}
PICTURES = {"dtype": "video", "shape": (96, 128, 3), "names": ["height", "width", "channels"]}
random = np.random.default_rng(0)
ground = random.integers(60, 180, (12, 16, 1)).repeat(8, 0).repeat(8, 1).repeat(3, 2)


def draw(episode: int, step: int) -> np.ndarray:
    """The ground, under a row of red squares that spell the episode and step in binary."""
    picture = ground.astype(np.uint8)
    bits = (64 * episode + step) >> np.arange(8) & 1
    picture[:16, bits.repeat(16) == 1] = (255, 0, 0)
    return picture


def shown(picture: np.ndarray) -> tuple[int, int]:
    red, green, _ = picture[8, 8::16].astype(float).T
    return divmod(int((red - green > 128) @ (1 << np.arange(8))), 64)


features = {"action": JOINTS, "observation.state": JOINTS, CAMERA: PICTURES}
recorded = LeRobotDataset.create("any/name", fps=30, features=features, root="recorded")
for episode in range(EPISODES):
    path = np.sin(np.arange(STEPS + 1)[:, None] / 15 + random.uniform(0, 6, 3)).astype(np.float32)
    actions = path[1:].copy()
    if episode == BROKEN:
        actions[10:30] = np.nan
    for step in range(STEPS):
        frame = {"action": actions[step], "observation.state": path[step]}
        recorded.add_frame({**frame, CAMERA: draw(episode, step), "task": "Slide the red square"})
    recorded.save_episode()
recorded.finalize()

(dataset,) = recoup.open_datasets("recorded")
assert dataset.format == "lerobot-v3.0" and not dataset.findings, dataset.findings
for episode, entry in enumerate(dataset.entries):
    pictures = entry.load().streams[CAMERA].frames.rgb()
    assert list(map(shown, pictures)) == [(episode, step) for step in range(STEPS)]
report = recoup.check("recorded", workers=1)
assert [result.index for result in report.episodes if result.defect] == [BROKEN]

kept = [(e, step) for e in range(EPISODES) if e != BROKEN for step in range(STEPS)]
recoup.clean("recorded", "cleaned", workers=1)
recoup.ingest("store", "recorded", workers=1)
recoup.build_release({"select": {"verdict": ["pass", "warn"]}}, name="r1", store="store")
for codec in ("h264", "av1", "png"):
    recoup.export_release("r1", codec, format="lerobot-v3", codec=codec, store="store")
for root in ("cleaned", "h264", "av1", "png"):
    loaded = LeRobotDataset("any/name", root=root, video_backend="pyav")
    pictures = (loaded[row][CAMERA].permute(1, 2, 0).numpy() * 255 for row in range(len(loaded)))
    assert list(map(shown, pictures)) == kept, root
print(f"recoup read and wrote beside LeRobot {version('lerobot')}, with PyAV {version('av')}.")
