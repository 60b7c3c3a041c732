"""Marks and order, on speeds made by hand."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneproof.records.attempt import Problem
from laneproof.sweep.ranking import ranked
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
    return {each.name: each for each in ranked(cells, 0, 0.04)}


def marks(*cells):
    return [(each.name, each.rank, each.mark) for each in table(*cells).values()]


def test_a_difference_inside_the_noise_is_neutral():
    speeds = {"base": 100, "slow": 85, "near": 92, "lucky": 108, "fast": 115}
    assert marks(*(cell(*pair) for pair in speeds.items())) == [
        ("fast", 1, "better"),
        ("lucky", 2, "neutral"),
        ("base", 3, "neutral"),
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
    assert marks(base, steady, wild)[:2] == [("wild", 1, "neutral"), ("steady", 2, "better")]


def test_two_launches_that_disagree_prove_nothing():
    assert table(cell("base", [100, 100]), cell("odd", [200, 95]))["odd"].mark == "neutral"


@pytest.mark.parametrize("launches", [1, 2, 5])
def test_equal_lanes_are_seldom_called_different(launches):
    noise = random.Random(launches)

    def lane(name):
        return cell(name, [100 * math.exp(noise.gauss(0, 0.04)) for _ in range(launches)])

    called = sum(table(lane("a"), lane("b"))["b"].mark != "neutral" for _ in range(2000))
    assert 40 < called < 115


def test_speed_decides_only_among_cells_that_are_trusted_alike():
    cells = [cell(verdict, 100 * 2**at, fidelity=verdict) for at, verdict in enumerate(VERDICTS)]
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
    found = table(cell("base", 0, 10), cell("fast", 0, 90), cell("whole", 5, 10))
    assert [(c.name, c.mark) for c in found.values()][:2] == [
        ("whole", "neutral"),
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
