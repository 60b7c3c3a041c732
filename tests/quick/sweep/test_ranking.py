"""Marks and order, on speeds made by hand."""

import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneproof.records.attempt import Problem
from laneproof.sweep.ranking import Ranking
from laneproof.sweep.records import CellResult, Measure

NO_MEMORY = Problem(source="engine", code="out_of_memory", message="out of memory")
VERDICTS = ["identical", "faithful", "drifted", "inconclusive", "corrupted"]


def cell(name, *speeds, fidelity="faithful"):
    """For each workload a speed, a list of one a launch, or None where it was blocked."""
    measures = [
        Measure(workload=f"w{at}", blocked=NO_MEMORY)
        if speed is None
        else Measure(workload=f"w{at}", speeds=speed if isinstance(speed, list) else [speed])
        for at, speed in enumerate(speeds)
    ]
    blocked = NO_MEMORY if None in speeds else None
    return CellResult(name=name, fidelity=fidelity, measures=measures, blocked=blocked)


def table(*cells):
    launches = max(len(measure.speeds) for each in cells for measure in each.measures)
    return {each.name: each for each in Ranking(cells, 0, launches, 0.04).ranked()}


def marks(*cells):
    return [(each.name, each.rank, each.mark) for each in table(*cells).values()]


def test_one_launch_shows_no_cell_to_be_better():
    speeds = {"base": 100, "slow": 85, "near": 92, "lucky": 108, "fast": 149}
    assert marks(*(cell(*pair) for pair in speeds.items())) == [
        ("base", 1, "neutral"),
        ("fast", 2, "neutral"),
        ("lucky", 3, "neutral"),
        ("near", 4, "neutral"),
        ("slow", 5, "worse"),
    ]


def test_each_workload_is_compared_with_the_same_one_of_the_baseline():
    patched = table(cell("base", 10, 1000, 50), cell("patched", 40, 500, 200))["patched"]
    assert [m.speedup for m in patched.measures] == pytest.approx([4, 0.5, 4])
    gain = patched.speedup
    assert (gain.mean.value, gain.least, gain.greatest) == pytest.approx((2, 0.5, 4))


def test_several_launches_show_a_small_gain_and_discount_an_unsteady_one():
    base = cell("base", [100, 90, 80, 70])  # a machine that slows over the day
    steady, wild = cell("steady", [105, 95, 84, 73]), cell("wild", [200, 80, 150, 60])
    assert marks(base, steady, wild)[::2] == [("steady", 1, "better"), ("wild", 3, "neutral")]


def test_two_launches_that_disagree_prove_nothing():
    assert table(cell("base", [100, 100]), cell("odd", [200, 95]))["odd"].mark == "neutral"


def simulated(chance, true_speeds, launches, luck):
    """A whole sweep, with its relaunches. `luck` gives the logarithm of one launch's."""

    def launched(speed, count):
        return [speed * math.exp(luck(chance)) for _ in range(count)]

    def ranking():
        return Ranking([cell(name, own) for name, own in speeds.items()], 0, launches, 0.04)

    speeds = {str(at): launched(speed, launches) for at, speed in enumerate(true_speeds)}
    for name in ranking().leaders():
        speeds[name] += launched(true_speeds[int(name)], 4)
    return ranking().ranked()


def quiet(chance):
    return chance.gauss(0, 0.04)


def busy(chance):
    """Five times the noise that is assumed, and now and then a launch at half its speed."""
    return chance.gauss(0, 0.2) - 0.7 * (chance.random() < 0.1)


@pytest.mark.parametrize("luck", [quiet, busy])
@pytest.mark.parametrize(("cells", "launches"), [(2, 1), (24, 1), (8, 2), (8, 3)])
def test_equal_lanes_are_seldom_called_better_however_many(cells, launches, luck):
    chance = random.Random(cells * launches)
    sweeps = [simulated(chance, [100] * cells, launches, luck) for _ in range(400)]
    lucky = [any(each.mark == "better" for each in sweep) for sweep in sweeps]
    assert sum(lucky) <= 20
    assert [not sweep[0].baseline for sweep in sweeps] == lucky


def test_a_real_gain_among_many_cells_is_found_and_not_overstated():
    chance = random.Random(0)
    firsts = [simulated(chance, [100] * 23 + [125], 1, quiet)[0] for _ in range(200)]
    gains = [best.speedup.mean.value for best in firsts if best.name == "23"]
    assert len(gains) >= 180
    assert statistics.geometric_mean(gains) == pytest.approx(1.25, abs=0.01)


def test_leaders_that_cannot_be_told_apart_are_tied():
    base, slow = cell("base", [100, 100, 101, 99, 100]), cell("slow", 60)
    one, other = cell("one", [150, 153, 149, 150, 151]), cell("other", [150, 148, 152, 149, 150])
    assert Ranking([base, slow, one, other], 0, 1, 0.04).ties() == ["other"]
    assert Ranking([base, slow, one, cell("untried", 149)], 0, 1, 0.04).ties() == ["untried"]


def test_speed_decides_only_among_cells_that_are_trusted_alike():
    cells = [
        cell(verdict, [100 * 2**at] * 3, fidelity=verdict) for at, verdict in enumerate(VERDICTS)
    ]
    assert marks(*cells, cell("big", None)) == [
        ("faithful", 1, "better"),
        ("identical", 2, "neutral"),
        ("drifted", 3, "better"),
        ("inconclusive", 4, "better"),
        ("big", None, "blocked"),
        ("corrupted", None, "corrupted"),
    ]


SPEED = st.none() | st.just(0) | st.floats(1, 1e4)


@given(st.lists(st.tuples(st.sampled_from(VERDICTS), SPEED, SPEED), min_size=1, max_size=6))
def test_a_corrupted_cell_is_never_above_another(rows):
    cells = [cell(str(at), *speeds, fidelity=v) for at, (v, *speeds) in enumerate(rows)]
    order = list(table(*cells).values())
    corrupted = [each.mark == "corrupted" for each in order]
    assert corrupted == sorted(corrupted)
    assert sum(corrupted) == sum(verdict == "corrupted" for verdict, *_ in rows)
    assert sum(each.baseline for each in order) == 1


def test_a_cell_that_delivers_nothing_on_one_task_is_worse_however_fast_it_is_on_another():
    cells = cell("base", 10, 10), cell("hollow", 0, 900), cell("slow", 1, 1)
    assert marks(*cells)[1:] == [("slow", 2, "worse"), ("hollow", 3, "worse")]


def test_no_cell_is_better_while_it_delivers_nothing_on_a_task():
    speeds = ("base", 0, 10), ("fast", 0, 90), ("whole", 5, 10)
    found = table(*(cell(name, [a] * 3, [b] * 3) for name, a, b in speeds))
    assert [(c.name, c.mark) for c in found.values()] == [
        ("whole", "neutral"),
        ("base", "neutral"),
        ("fast", "neutral"),
    ]
    assert {mark for *_, mark in marks(cell("a", 0), cell("b", 0))} == {"worse"}


def test_a_sound_cell_stands_in_for_a_baseline_without_a_speed():
    cells = cell("base", None), cell("bad", 90, fidelity="corrupted"), cell("a", 10), cell("b", 20)
    found = table(*cells)
    assert (found["a"].baseline, found["b"].speedup.mean.value) == (True, pytest.approx(2))


def test_a_cell_blocked_at_one_shape_keeps_its_other_figures_and_has_no_rank():
    small = table(cell("base", 10, 10), cell("small", 30, None))["small"]
    assert (small.mark, small.rank, small.speedup) == ("blocked", None, None)
    assert small.measures[0].speedup == pytest.approx(3)
