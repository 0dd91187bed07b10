"""openpi's own client runs through `recoup proxy`, and the server uses openpi's own packing."""

import json
import os
import subprocess
import threading
import traceback
from importlib.metadata import version

import numpy as np
from openpi_client import msgpack_numpy
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.sync.server import serve

RECOUP = [os.environ["RECOUP_PYTHON"], "-m", "recoup"]
METADATA, STEPS, EXECUTED = {"reset_pose": np.arange(3.0)}, 40, 5
SCENE = np.kron(np.random.default_rng(0).integers(30, 200, (14, 14, 3)), np.ones((16, 16, 1)))
heard = []


def attend(connection):
    assert connection.request.headers["Authorization"] == "Api-Key secret"
    connection.send(msgpack_numpy.packb(METADATA))
    for message in connection:
        heard.append(request := msgpack_numpy.unpackb(message))
        try:
            actions = np.full((10, 7), len(heard) / len(request["prompt"]), np.float32)
        except Exception:
            connection.send(traceback.format_exc())
            return connection.close(1011)
        connection.send(msgpack_numpy.packb({"actions": actions, "server_timing": {"infer_ms": 1}}))
    return None


def observe(robot, step):
    """The keys of each of openpi's examples. Attempts of one run must have states of one width."""
    one, other = (np.roll(SCENE, step, axis).astype(np.uint8) for axis in (0, 1))
    joints = np.sin(step / 9 + np.arange(8))
    return {
        "libero": {
            "observation/image": one,
            "observation/wrist_image": other,
            "observation/state": joints,
        },
        "droid": {
            "observation/exterior_image_1_left": one,
            "observation/wrist_image_left": other,
            "observation/joint_position": joints[:7],
            "observation/gripper_position": joints[7:8],
        },
        "aloha": {
            "images": {"cam_high": one.transpose(2, 0, 1), "cam_low": other.transpose(2, 0, 1)},
            "state": joints,
        },
    }[robot] | {"prompt": robot, "trial": np.int64(3)}


def said(*command):
    return json.loads(subprocess.check_output([*RECOUP, *command, "--json"]))


with serve(attend, "127.0.0.1", 0, compression=None, max_size=None) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    upstream = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
    command = [*RECOUP, "proxy", "--upstream", upstream, "--port", "0", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        try:
            host, port = json.loads(proxy.stdout.readline())["url"].rsplit(":", 1)
            client = WebsocketClientPolicy(host, int(port), api_key="secret")
            np.testing.assert_equal(client.get_server_metadata(), METADATA)
            for robot in ("libero", "droid", "aloha"):
                (broker := ActionChunkBroker(client, EXECUTED)).reset()
                for step in range(STEPS):
                    action = broker.infer(observe(robot, step))["actions"]
                    assert action.tolist() == [np.float32(len(heard) / len(robot))] * 7
                np.testing.assert_equal(heard[-1], observe(robot, STEPS - EXECUTED))
            try:
                client.infer({})
                raise AssertionError("The server's error did not come through.")
            except RuntimeError as error:
                assert "KeyError: 'prompt'" in str(error)
        finally:
            proxy.terminate()
        summary = json.loads(proxy.stdout.readlines()[-1])
    assert proxy.returncode == 0

    ours = (
        "import numpy, recoup, recoup.learn.openpi as o;"
        f"p = o.OpenpiPolicy('{upstream}?keys=aloha', recoup.PolicyInputs());"
        "a = {'observation.state': numpy.ones(2), 'observation.images.top': numpy.ones((4, 5, 3))};"
        "assert p.act([recoup.Observation(a, 'go')], [None]).shape == (1, 10, 7); p.close()"
    )
    subprocess.run(
        [RECOUP[0], "-c", ours], check=True, env=os.environ | {"OPENPI_API_KEY": "secret"}
    )
    assert heard[-1]["images"]["cam_high"].shape == (3, 4, 5)

kept = [said("show", id) for id in summary["attempts"]]
assert [(each["task"], each["steps"], each["outcome"]) for each in kept] == [
    ("libero", 8, "unknown"),
    ("droid", 8, "unknown"),
    ("aloha", 8, "incomplete"),
]
for each in kept:
    roles = [stream["role"] for stream in each["streams"].values()]
    assert (roles.count("camera"), roles.count("action"), "state" in roles) == (2, 1, True)
    assert not each["defect"], each["findings"]
print(f"openpi-client {version('openpi-client')} ran through the proxy as three kinds of robot.")
