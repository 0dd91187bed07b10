import numpy as np
import pytest
from support.labs import SERIALS, codes, episodes, write_droid

from recoup import Store, check, ingest

STAMPS = "observation/timestamp"


def test_each_stream_has_its_own_measured_times(tmp_path):
    (episode,) = episodes(write_droid(tmp_path, 10))
    action, state = episode.reference, episode.streams["observation/robot_state/joint_positions"]
    wrist = episode.streams["wrist"]
    assert {(s.clock.kind, s.clock.domain) for s in (action, state, wrist)} == {
        ("measured", "host")
    }
    assert set(action.times_ns - state.times_ns) == {64_000_000}
    assert set(wrist.received_ns - state.times_ns) == {8_000_000}
    assert (wrist.times_ns <= state.times_ns - 41_000_000).all()
    assert [camera.viewpoint for camera in episode.cameras] == ["moving", "fixed", "fixed"]
    assert episode.signals("latency")[0].unit == "ms"
    assert (episode.metadata["operator"], episode.metadata["site"]) == ("operator 7", "Lab A")


def test_cameras_keep_their_places_without_the_metadata_file(tmp_path):
    (write_droid(tmp_path, 4) / "metadata_0.json").unlink()
    (episode,) = episodes(tmp_path / "trajectory.h5")
    assert {place: episode.metadata[f"{place}_cam_serial"] for place in SERIALS} == SERIALS


def test_a_crash_is_not_taken_for_a_failure(tmp_path):
    for seed, success in enumerate((True, False, None)):
        folder = tmp_path / ("success" if success else "failure") / f"2023-07-07/{seed}"
        write_droid(folder, 4, seed=seed, frames=0, success=success)
    found = [(episode.labels[0].outcome, codes(episode)) for episode in episodes(tmp_path)]
    assert found == [("failure", []), ("incomplete", ["stream.truncated"]), ("success", [])]


def test_each_attempt_lists_what_it_lacks(tmp_path):
    write_droid(tmp_path / "a", 20)
    write_droid(tmp_path / "b", 20, seed=1, frames=0)
    write_droid(tmp_path / "c", 20, seed=2, task=None)
    with Store.open(tmp_path / "store", create=True) as store:
        report = ingest(store, tmp_path, workers=1)
        assert store.count() == 3
    lacking = [
        {f.stream for f in episode.findings if f.code == "stream.missing"}
        for episode in report.episodes
    ]
    assert lacking == [set(), set(SERIALS), {"current_task"}]


@pytest.mark.parametrize(("frames", "defect"), [(44, False), (30, True)])
def test_a_video_may_be_one_frame_short_but_no_more(tmp_path, frames, defect):
    report = check(write_droid(tmp_path, 45, frames=frames), workers=1)
    (episode,) = report.episodes
    failed = {finding.code for finding in episode.findings if finding.severity == "fail"}
    assert failed == ({"video.count"} if defect else set())
    assert any("lack the last frame" in text for text in report.assumptions) != defect


def stall(arrays):
    for name in arrays:
        if name.startswith(STAMPS) and "skip" not in name:
            arrays[name] = arrays[name] + 600 * (np.arange(45) >= 20)


def slow_controller(arrays):
    arrays["observation/robot_state/prev_controller_latency_ms"] += 400


def late_camera(arrays):
    arrays[f"{STAMPS}/cameras/{SERIALS['ext1']}_estimated_capture"] -= 300


def test_the_timing_gates_find_planted_faults_and_nothing_else(tmp_path):
    for seed, edit in enumerate((None, None, stall, slow_controller, late_camera)):
        write_droid(tmp_path / str(seed), seed=seed, edit=edit)
    report = check(tmp_path, workers=1, video="off")
    timing = [
        {f.code for f in holder.findings if f.code.startswith(("time.", "sync.clock"))}
        for holder in (report, *report.episodes)
    ]
    assert timing[:3] == [set()] * 3
    assert "time.gap" in timing[3]
    assert "time.latency" in timing[4]
    assert timing[5] & {"sync.clock", "time.latency"}
