"""Failures on a schedule, and failures that begin late."""

import random

import pytest

from laneproof.metrics.patterns import patterns, schedule
from laneproof.metrics.rows import Row

LAB = [40, 79, 129, 168, 218, 257, 307, 346, 396, 435, 485]


def noted(failed, requests, cases=1):
    rows = [
        Row("accepted", 1, 1, task="page", case=str(n % cases), request_number=n)
        for n in range(1, requests + 1)
    ]
    return {note.code: note.message for note in patterns(rows, set(failed))}


def test_the_labs_eleven_failures_have_a_period_of_89():
    message = "failures recur with a period of 89 requests, from requests 40 and 79"
    assert noted(LAB, 512) == {"periodic_failures": message}


@pytest.mark.parametrize("period", [2, 7, 64, 89, 256])
def test_a_period_is_found_despite_a_missed_turn_and_a_stray_failure(period):
    turns = [5 + period * n for n in range(20) if n != 3]
    failed = sorted({*turns, 6 + period * 5})
    assert schedule(failed, range(1, 6 + period * 20)).period == period


def test_random_failures_are_seldom_given_a_pattern():
    pick = random.Random(0)
    sizes = [(pick.choice([30, 160, 512]), pick.choice([3, 4, 6, 11, 20])) for _ in range(400)]
    called = sum(bool(noted(pick.sample(range(1, n + 1), k), n)) for n, k in sizes)
    assert called <= 4


def test_failures_that_begin_late_are_said_to():
    assert noted(range(40, 129), 128) == {
        "late_failures": "failures of page begin at request 40: none of 39 before it, "
        "and 89 of 89 from then on"
    }


def test_a_case_that_always_fails_is_no_schedule():
    assert noted(range(3, 129, 8), 128, cases=8) == {}
