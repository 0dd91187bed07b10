"""openpi's own client is the robot of `recoup retry`, with the manual's files and command."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import threading
from pathlib import Path

import numpy as np
from openpi_client import msgpack_numpy
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

RECOUP = [os.environ["RECOUP_PYTHON"], "-m", "recoup"]
DOCS = Path(__file__).resolve().parents[2] / "docs"
MANUAL = "".join((DOCS / page).read_text() for page in ("proxy.md", "real-arm.md"))
SCENE = np.kron(np.random.default_rng(0).integers(30, 200, (14, 14, 3)), np.ones((16, 16, 1)))
START, METADATA = np.array([0.5, 0.6, 0.2, 0.0]), {"reset_pose": np.arange(3.0)}
path = [START]


def attend(connection):
    """The policy asks for three times the top speed, towards the edge of the workspace."""
    connection.send(msgpack_numpy.packb(METADATA))
    with contextlib.suppress(ConnectionClosed):
        for message in connection:
            assert msgpack_numpy.unpackb(message)["trial"] == 3
            connection.send(msgpack_numpy.packb({"actions": np.tile([3.0, 0, 0, 1], (50, 1))}))


def robot(url):
    client = WebsocketClientPolicy(url)
    np.testing.assert_equal(client.get_server_metadata(), METADATA)
    broker = ActionChunkBroker(client, 1)
    with contextlib.suppress(ConnectionClosed):
        while True:
            view = np.roll(SCENE, len(path), 0).astype(np.uint8)
            seen = {"image": view, "wrist_image": view[::-1], "state": path[-1]}
            request = {f"observation/{key}": value for key, value in seen.items()}
            request |= {"prompt": "Move the hand to the marker", "trial": 3}
            *move, gripper = broker.infer(request)["actions"]
            path.append(np.append(path[-1][:3] + 0.01 * np.array(move), gripper))


for name, text in re.findall(r"<!-- file: (\S+) -->\n```toml\n(.*?)```", MANUAL, re.DOTALL):
    text = text.replace("seconds = 20", "seconds = 0.25")
    Path(name).write_text(text.replace("[openpi]", "[openpi]\nport = 0"))

with serve(attend, "127.0.0.1", 0, compression=None, max_size=None) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    line = re.search(r"^recoup (retry openpi:.*)", MANUAL, re.MULTILINE)[1]
    line = line.replace("gpu:8000", f"127.0.0.1:{server.socket.getsockname()[1]}")
    command = [*RECOUP, *shlex.split(line.replace("--episodes 20", "--episodes 2")), "--json"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    outcomes = iter("fss")
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as run:
        for said in run.stderr:
            print(said, end="")
            if url := re.search(r"client at (ws:\S+)\.", said):
                threading.Thread(target=robot, args=[url[1]], daemon=True).start()
            elif "How did it end?" in said:
                print(next(outcomes), file=run.stdin)
            elif "Enter or Start" in said:
                print(file=run.stdin)
        done = run.stdout.read()
    assert run.returncode == 0

scenes = json.loads(done)["scenes"]
assert [[each["outcome"] for each in scene["attempts"]] for scene in scenes] == [
    ["failure", "success"],
    ["success"],
]
hand = np.array(path)[:, :3]
assert np.abs(np.diff(hand, axis=0)).max() < 0.01 + 1e-9
at_edge = np.isclose(hand[:, 0], 0.6)
assert hand[:, 0].max() < 0.6 + 1e-9 and np.allclose(hand[at_edge.argmax() :, 0].min(), START[0])
print("openpi-client's robot was retried, taken back and sent home, within its limits.")
