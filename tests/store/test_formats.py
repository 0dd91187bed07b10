"""A store of every released format opens whole."""

import shutil
from pathlib import Path

import pytest
from support.base import TOP, numbers
from support.store import label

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
        success, overruled, reclaimed, first, second, aborted = store.records()
        assert [record.outcome for record in store.records()] == [
            *("success", "failure", "failure", "failure", "unknown", "operator_abort")
        ]
        assert (success.contract.version, success.metadata["mass_g"]) == ("2", 80)
        assert (overruled.negative, aborted.retry_of) == (True, overruled.id)
        assert (reclaimed.reclaimed, reclaimed.retention) == (True, "discard")
        assert (first.assessment.mode, second.retry_of) == ("snag", first.id)
        assert store.pins() == {"suite:new": [success.id]}
        assert (
            store.blob(store.document("example.noted", "first").payload["sha256"]) == b"a document"
        )
        assert numbers(store.episode(second).streams[TOP]) == [(2, row) for row in range(15, 30)]

        store.add_labels([(second, label("failure", mode="spill"))])
        assert store.get(second).negative and verify(store).ok
