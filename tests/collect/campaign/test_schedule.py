from collections import Counter
from itertools import groupby

from hypothesis import given, settings
from hypothesis import strategies as st
from support.campaigns import plan

from recoup.collect.campaign.version import Version


def frozen(**changes):
    return Version.first(plan(**changes), "ana")


def test_every_block_holds_every_cell_and_operators_share_each_level():
    version = frozen()
    assert version.scheduled == 32
    assert set(Counter((p.block, p.cell) for p in version.places).values()) == {1}
    assert set(Counter((p.block, p.operator) for p in version.places).values()) == {4}
    assert set(Counter((p.cell, p.operator) for p in version.places).values()) == {2}


def test_the_seed_fixes_the_order():
    assert frozen(seed=1).places == frozen(seed=1).places != frozen(seed=2).places


def test_one_attempt_a_cell_still_crosses_operators_with_each_factor():
    for seed in range(5):
        places = frozen(quota=1, seed=seed).places
        shared = Counter((p.operator, level) for p in places for level in p.cell.split("/"))
        assert set(shared.values()) == {2}


def test_blocks_smaller_than_the_cells_are_balanced_on_each_factor():
    places = frozen(block_size=2).places
    assert set(
        Counter((p.block, level) for p in places for level in p.cell.split("/")).values()
    ) == {1}


def test_scripted_faults_come_last_in_blocks_of_their_own_and_mirror_their_controls():
    families = {"weak_grip": {"quota": 2}, "nudge": {"quota": 4}, "shifted_camera": {"quota": 1}}
    version = frozen(families=families)
    blocks = [
        {version.cells[place.cell].family for place in places}
        for _, places in groupby(version.places, lambda place: place.block)
    ]
    assert blocks == [{None, "nudge"}] * 4 + [{"weak_grip"}, {"shifted_camera"}]
    operators = {(p.cell, p.repeat): p.operator for p in version.places}
    assert all(p.operator == operators[p.cell.split(":")[-1], p.repeat] for p in version.places)


@settings(max_examples=20)
@given(
    levels=st.lists(st.integers(1, 4), max_size=3),
    quota=st.integers(3, 12),
    operators=st.integers(0, 5),
    block_size=st.none() | st.integers(1, 40),
    by=st.floats(1.1, 3),
    taken=st.sets(st.integers(1, 60)),
)
def test_any_order_meets_its_quotas_before_and_after_an_amendment(
    levels, quota, operators, block_size, by, taken
):
    design = {
        "factors": {f"f{n}": list(range(size)) for n, size in enumerate(levels)},
        "operators": [f"o{n}" for n in range(operators)],
        "block_size": block_size,
        "quota": quota,
    }
    first = frozen(**design)
    more = [{"when": {"f0": 0} if levels else {}, "by": by, "reason": "Rare."}]
    second = first.amended(plan(**design, oversample=more), taken, "ana", "More.")
    assert {p for p in first.places if p.number in taken} == set(first.places) & set(second.places)
    for version in (first, second):
        places = version.places
        assert Counter(p.cell for p in places) == {n: c.quota for n, c in version.cells.items()}
        assert len({(p.cell, p.repeat) for p in places}) == len(places)
        assert list(version.numbers) == sorted(set(version.numbers))
        assert max(Counter(p.block for p in places).values()) <= (block_size or len(places))
        turns = Counter((p.cell, p.operator) for p in places)
        for cell in version.cells if operators else ():
            shares = [turns[cell, operator] for operator in design["operators"]]
            assert max(shares) - min(shares) <= 1


def test_an_operator_only_in_bright_light_is_flagged_and_a_crossed_schedule_is_not():
    apart = [
        {"when": {"operator": "ana", "light": "dim"}, "reason": "Works days."},
        {"when": {"operator": "ben", "light": "bright"}, "reason": "Works nights."},
    ]
    (confound,) = frozen(exclude=apart).confounding
    assert (confound.by, confound.factor, confound.strength) == ("operator", "light", 1)
    assert "ana has 16 of 16 in bright" in confound.message
    assert frozen().confounding == []


def test_camps_that_share_no_level_are_flagged_however_many_levels_there_are():
    objects, operators = list("abcdefgh"), list("stuvwxyz")
    camps = [
        {"when": {"operator": operators[:4], "object": objects[:4]}, "reason": "Other site."},
        {"when": {"operator": operators[4:], "object": objects[4:]}, "reason": "Other site."},
    ]
    design = {"factors": {"object": objects}, "operators": operators, "quota": 8}
    assert [c.strength for c in frozen(**design, exclude=camps).confounding] == [1]
    assert frozen(**design).confounding == []
