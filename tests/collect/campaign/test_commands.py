import pytest
from support.campaigns import attempt, authorise
from support.cli import recoup

from recoup.collect.campaign.campaign import Campaign
from recoup.store.store import Store

PLAN = """\
name = "mugs"
quota = 1
[factors]
light = ["[red]bright", "dim"]
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.toml").write_text(PLAN)


def campaign(*arguments):
    return recoup("campaign", *arguments)


def test_from_a_plan_to_a_full_cell_and_its_override(tmp_path):
    assert "not frozen" in campaign("plan", "plan.toml", "--dry-run").out
    assert "recoup campaign plan FILE" in campaign("next").err
    assert "[red]bright" in campaign("plan", "plan.toml", "--slots").out
    slots = campaign("plan", "plan.toml", "--json").json["slots"]
    assert campaign("next", "--json").json["slot"]["cell"] == slots[0]["cell"]
    blocked = campaign("next", "--rig", "rig")
    assert blocked.status == 1 and "not authorised" in blocked.out

    with Store.open() as store:
        authorise(Campaign.open(store))
        attempt(Campaign.open(store), cell="dim")
    full = campaign("next", "--cell", "dim", "--json")
    assert (full.status, full.json["slot"]) == (1, None) and "is full" in full.json["refused"]
    assert campaign("next", "--override", "Why not.").status == 2
    assert "Beyond the quota: dim" in campaign("next", "--cell", "dim", "--override", "Glare.").out
    assert "Glare." in campaign("status").out

    (tmp_path / "plan.toml").write_text(PLAN.replace("quota = 1", "quota = 3"))
    assert campaign("plan", "plan.toml").status == 2
    assert "version 2 (frozen): 6 attempts" in campaign("plan", "plan.toml", "--amend", "More.").out


def test_a_stop_fails_the_status_until_it_is_lifted(tmp_path):
    campaign("plan", "plan.toml")
    campaign("stop", "--reason", "Smoke from the wrist.", "--author", "cy")
    stopped = campaign("status")
    assert stopped.status == 1 and "cy stopped it: Smoke from the wrist." in stopped.out
    assert len(campaign("resume", "--reason", "New motor.", "--json").json["lifted"]) == 1
    assert campaign("status").status == 0

    (tmp_path / "plan.toml").write_text(PLAN.replace("mugs", "bowls"))
    campaign("plan", "plan.toml")
    assert "Choose from: bowls, mugs" in campaign("status").err
    assert campaign("status", "bowls", "--json").json["decisions"] == []
