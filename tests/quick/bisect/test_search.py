"""The search, on lanes that are only rules about which mixes fail."""

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom

from laneproof.bisect.search import RISK, Search, Unrepeatable, sensitivity

BOTH_LANES = 2


def searched(count, causes, starts=lambda mix: True):
    tried = []

    def trial(mix):
        tried.append(mix)
        if not starts(mix):
            return "skipped"
        return "faulty" if any(set(cause) <= mix for cause in causes) else "clean"

    search = Search(count, trial)
    search.run()
    assert len(set(tried)) == len(tried)
    return search, tried


@pytest.mark.parametrize("guilty", range(16))
def test_one_setting_among_16_is_convicted_and_its_revert_cleared_in_8_launches(guilty):
    search, tried = searched(16, [{guilty}])
    others = set(range(16)) - {guilty}
    assert (search.causes, search.cleared) == ([{guilty}], others)
    assert {guilty} in tried
    assert others in tried
    assert BOTH_LANES + len(tried) <= 8


def test_launches_grow_with_the_logarithm_of_the_settings():
    for count in [*range(1, 20), 32, 33]:
        for guilty in range(count):
            search, tried = searched(count, [{guilty}])
            assert (search.causes, {guilty} in tried) == ([{guilty}], True)
            assert len(tried) <= math.ceil(math.log2(count)) + 2


def test_every_pair_among_16_is_found_and_each_of_the_two_is_tried_alone():
    for pair in itertools.combinations(range(16), 2):
        search, tried = searched(16, [pair])
        assert (search.causes, search.inseparable(search.causes[0])) == ([set(pair)], set())
        assert all({one} in tried for one in pair)
        assert BOTH_LANES + len(tried) <= 14


@settings(max_examples=30)
@given(st.permutations(range(16)), st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_independent_causes_of_any_size_are_all_found(order, sizes):
    numbers = iter(order)
    causes = {frozenset(itertools.islice(numbers, size)) for size in sizes}
    search, _ = searched(16, causes)
    assert set(search.causes) == causes
    assert search.cleared == set(numbers)


@settings(max_examples=30)
@given(st.permutations(range(16)), st.booleans())
def test_settings_that_only_start_together_do_not_hide_another(order, mutual):
    guilty, a, b, c, d = order[:5]

    def starts(mix):
        return all(
            (x in mix) == (y in mix) or (y in mix and not mutual) for x, y in [(a, b), (c, d)]
        )

    search, _ = searched(16, [{guilty}], starts)
    assert (search.causes, search.dependents) == ([{guilty}], set())


@settings(max_examples=30)
@given(st.permutations(range(16)))
def test_a_setting_that_the_guilty_one_cannot_start_without_is_called_unproven(order):
    guilty, needed = order[:2]
    search, _ = searched(16, [{guilty}], lambda mix: guilty not in mix or needed in mix)
    assert search.causes == [{guilty, needed}]
    assert search.inseparable(search.causes[0]) == {needed}


@settings(max_examples=30)
@given(st.permutations(range(16)))
def test_a_setting_that_cannot_start_without_the_guilty_one_is_reverted_and_not_blamed(order):
    guilty, follower = order[:2]
    search, _ = searched(16, [{guilty}], lambda mix: follower not in mix or guilty in mix)
    assert (search.causes, search.dependents) == ([{guilty}], {follower})
    assert search.cleared == set(order[2:])


def test_when_no_mix_starts_nothing_is_proven():
    search, _ = searched(16, [{3}], lambda mix: len(mix) in (0, 16))
    assert search.inseparable(search.causes[0]) == set(range(16))


def test_a_fault_that_the_good_lane_shares_convicts_nothing():
    search, tried = searched(16, [set()])
    assert (search.causes, search.cleared) == ([], None)
    assert len(tried) <= 6


@pytest.mark.parametrize("count", [1, 2, 16])
def test_a_fault_that_no_mix_has_is_soon_given_up_and_not_blamed_on_every_setting(count):
    tried = []
    search = Search(count, lambda mix: tried.append(mix) or "clean")
    with pytest.raises(Unrepeatable):
        search.run()
    assert (search.causes, len(tried) <= 11) == ([], True)


@given(st.randoms(use_true_random=True), st.integers(1, 9))
def test_whatever_the_mixes_do_every_finding_was_seen(draw, count):
    seen = {frozenset(range(count)): "faulty", frozenset(): "clean"}
    outcomes = ["faulty", "clean", "skipped"]
    tried = []
    search = Search(
        count, lambda mix: tried.append(mix) or seen.setdefault(mix, draw.choice(outcomes))
    )
    search.run()
    assert seen[search.cleared] == "clean"
    assert search.causes
    for cause in search.causes:
        assert (seen[cause], cause in tried) == ("faulty", True)
        assert all(seen[cause - {one}] != "faulty" for one in cause)


def test_a_mix_is_asked_the_fewest_requests_that_keep_a_miss_under_one_in_a_hundred():
    found = sensitivity([number % 12 == 0 for number in range(1, 257)], 22, 512)
    chances = [hypergeom.pmf(5, 60 + n, 5, 60) for n in (found.requests - 1, found.requests)]
    assert (found.faults, found.among, chances[0] > RISK >= chances[1]) == (5, 60, True)
    assert found.chance_of_missing == pytest.approx(chances[1])


def test_a_mix_outlasts_a_late_fault_and_the_limit_raises_the_stated_chance():
    assert sensitivity([False] * 39 + [True] * 9, 22, 512).requests >= 44
    once = sensitivity([True] + [False] * 255, 22, 512)
    assert (once.requests, once.chance_of_missing) == (512, pytest.approx(1 / 3))


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.4])
def test_an_intermittent_fault_seldom_misleads_the_search(rate):
    draw, wrong, trials = random.Random(7), 0, 400
    for _ in range(trials):
        guilty, shown = draw.randrange(16), [draw.random() < rate for _ in range(256)]
        missed = (1 - rate) ** sensitivity(shown, 13, 512).requests

        def trial(mix, guilty=guilty, missed=missed):
            return "faulty" if guilty in mix and draw.random() >= missed else "clean"

        search = Search(16, trial)
        search.run()
        wrong += search.causes != [{guilty}]
    assert wrong / trials <= 3 * RISK  # about three mixes have the guilty setting
