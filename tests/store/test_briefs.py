"""Briefs say what the records say."""

import pytest
from support.store import label

from recoup.store.brief import Brief

NESTED = ("source", "contract", "streams", "findings", "details")


def assert_agree(catalogue):
    for brief, record in zip(catalogue.briefs(), catalogue.records(), strict=True):
        for name in {*Brief.__struct_fields__, "measures", "fingerprints", "labels"} - {*NESTED}:
            assert getattr(brief, name) == getattr(record, name), name
        parts = [(brief.source, record.source), (brief.contract, record.contract)]
        parts += zip(brief.findings, record.findings, strict=True)
        parts += [(brief.streams[name], whole) for name, whole in record.streams.items()]
        for part, whole in parts:
            for name in getattr(part, "__struct_fields__", ()):
                assert getattr(part, name) == getattr(whole, name), name


@pytest.mark.both_databases
def test_briefs_follow_the_records_now_and_in_the_past(store):
    before = store.position
    store.add_labels([(1, label("failure", onset_s=0.5))])
    odd = {"note": "caf\udce9", "big": 2**70, "whole": 1.0, "list": [1, None, {"a": "\n"}]}
    store.set_metadata([0], odd | {"task": "caf\udce9"})
    flawed = next(record for record in store.records() if record.findings)
    store.overrule(flawed, flawed.findings[0].code, reason="It is fine.")
    assert_agree(store)
    with store.snapshot(before) as past:
        assert_agree(past)
        assert past.briefs()[0].task != store.briefs()[0].task
