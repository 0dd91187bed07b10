"""A store or a bundle of every released format opens whole."""

import shutil
from pathlib import Path

import pytest
from support.base import TOP, numbers
from support.store import label

from recoup.collect.campaign.campaign import Campaign
from recoup.curate.pooling.bundle import BUNDLE_SCHEMA
from recoup.curate.pooling.merge import merge
from recoup.curate.release.training import open_release
from recoup.curate.release.verify import verify_release
from recoup.store import schema
from recoup.store.history import Kind
from recoup.store.store import Store
from recoup.store.verify import verify


@pytest.mark.parametrize("version", range(1, int(schema.REVISION) + 1))
def test_an_earlier_store_opens_whole(version, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "formats" / f"v{version}.zip", tmp_path)
    with Store.open(tmp_path) as store:
        assert verify(store).problems == ()
        if version == int(schema.REVISION):
            assert {event.kind for event in store.events()} > set(Kind)
        success, overruled, reclaimed, first, second, aborted, slotted = store.records()
        assert [record.outcome for record in store.records()] == [
            *("success", "failure", "failure", "failure", "unknown", "operator_abort", "success")
        ]
        assert (success.contract.version, success.metadata["mass_g"]) == ("2", 80)
        assert (overruled.negative, aborted.retry_of) == (True, overruled.id)
        assert (reclaimed.reclaimed, reclaimed.retention) == (True, "discard")
        assert (first.assessment.mode, second.retry_of) == ("snag", first.id)
        assert store.pins() == {
            "holdout:holdout": [overruled.id],
            "release:r1": [success.id],
            "suite:new": [success.id],
        }
        assert (
            store.blob(store.document("example.noted", "first").payload["sha256"]) == b"a document"
        )
        assert numbers(store.episode(second).streams[TOP]) == [(2, row) for row in range(15, 30)]
        assert verify_release("r1", store).ok
        assert [sample.episode.steps for sample in open_release("r1", store).samples()] == [30]
        assert (slotted.metadata["slot"], Campaign.open(store).open_attempt().slot.number) == (1, 2)

        store.add_labels([(second, label("failure", mode="spill"))])
        assert store.get(second).negative and verify(store).ok


@pytest.mark.parametrize("version", range(1, BUNDLE_SCHEMA + 1))
def test_an_earlier_bundle_merges_whole(version, tmp_path):
    shutil.unpack_archive(
        Path(__file__).parent / "formats" / f"bundle-v{version}.zip", tmp_path / "b"
    )
    merged = merge(tmp_path / "store", tmp_path / "b")
    with Store.open(tmp_path / "store") as store:
        assert (store.count(), len(merged.without_files), verify(store).problems) == (7, 1, ())
        assert merged.held_out == [store.find(1)]
        assert store.get("2#1").assessment.mode == "snag"
        assert numbers(store.episode("2#2").streams[TOP]) == [(2, row) for row in range(15, 30)]
