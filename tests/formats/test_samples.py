"""Real zarr, RLDS and table files have their published counts, and can be kept."""

from collections import Counter

import numpy as np
import pytest

import recoup


@pytest.mark.parametrize(
    ("path", "episodes", "steps", "outcomes"),
    [
        ("zarr/pusht-human.zarr", 206, 25_650, {}),
        ("rlds/bridge-debug", 50, 500, {}),
        ("tables/openarm-tracking.csv", 1, 175, {}),
        ("tables/screwdriving.parquet", 1250, 722_181, {"success": 1025, "failure": 225}),
    ],
)
def test_a_sample_is_read_whole_and_kept(samples, tmp_path, path, episodes, steps, outcomes):
    (dataset,) = recoup.open_datasets(samples / path)
    loaded = [entry.load() for entry in dataset.entries]
    assert (len(loaded), sum(episode.steps for episode in loaded)) == (episodes, steps)
    assert Counter(label.outcome for e in loaded for label in e.labels if label.outcome) == outcomes

    with recoup.Store.open(tmp_path / "store", create=True) as store:
        last = [loaded[-1].source.key]
        report = recoup.ingest(store, samples / path, episodes=last, video="off", workers=1)
        (result,) = report.episodes
        kept = store.episode(store.get(result.id))
    assert kept.reference.fingerprint() == loaded[-1].reference.fingerprint()


def first(path):
    (dataset,) = recoup.open_datasets(path)
    return dataset.entries[0].load()


def test_the_validation_split_of_bridge_repeats_its_training_split(samples):
    (dataset,) = recoup.open_datasets(samples / "rlds/bridge-debug")
    actions = {"train": set(), "val": set()}
    for episode in (entry.load() for entry in dataset.entries):
        actions[episode.metadata["split"]].add(episode.reference.fingerprint())
    assert len(actions["train"]) == 25 and actions["train"] == actions["val"]
    assert next(episode.cameras[0].frames.rgb()).shape == (64, 64, 3)


def test_commanded_and_actual_columns_are_the_action_and_the_state(samples):
    episode = first(samples / "tables/openarm-tracking.csv")
    (action,), (state,) = episode.signals("action"), episode.signals("state")
    assert (action.name, state.name) == ("pos_commanded", "pos_actual")
    assert action.names == state.names and action.width == 16


def test_tied_and_reversed_times_are_kept_as_recorded(samples):
    episode = first(samples / "tables/screwdriving.parquet")
    assert np.diff(episode.reference.times_ns).min() <= 0
    assert any("workpiece" in key for key in episode.metadata)
