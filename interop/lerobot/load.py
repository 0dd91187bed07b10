"""LeRobot's loader gives, from an export, the rows, tasks and pictures of the source dataset."""

import json
import os
from importlib.metadata import version
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
from lerobot.datasets.lerobot_dataset import LeRobotDataset

CAMERA = "observation.images.top"
source = Path(os.environ["RECOUP_SAMPLES"], "lerobot/cr5-v21-av1")
old = version("lerobot").startswith("0.3.")
root = Path(os.environ["RECOUP_EXPORTS"], "lerobot-v2.1" if old else "lerobot-v3")

# Asking for a chunk of actions makes the loader verify the time grid.
chunk = {"action": [0.0, 0.1]}
dataset = LeRobotDataset("any/name", root=root, video_backend="pyav", delta_timestamps=chunk)
records = [json.loads(line) for line in (root / "meta/recoup/episodes.jsonl").open()]
assert dataset.num_episodes == len(records) > 1

first = 0
for record in records:
    name = f"episode_{int(record['metadata']['source_episode']):06d}"
    rows = pq.read_table(source / f"data/chunk-000/{name}.parquet").to_pydict()
    steps = len(rows["action"])
    with av.open(source / f"videos/chunk-000/{CAMERA}/{name}.mp4") as video:
        for row, frame in enumerate(video.decode(video=0)):
            if row not in (0, steps // 2, steps - 1):
                continue
            item = dataset[first + row]
            assert item["task"] == "put the banana on the plate"
            assert np.allclose(item["action"][0], rows["action"][row])
            assert np.allclose(item["observation.state"], rows["observation.state"][row])
            picture = (item[CAMERA] * 255).round().permute(1, 2, 0).numpy()
            assert np.array_equal(picture, frame.to_ndarray(format="rgb24")), (name, row)
    first += steps
assert len(dataset) == first
print(f"LeRobot {version('lerobot')} read {len(records)} episodes, {first} rows, of {root.name}.")
