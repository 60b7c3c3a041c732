"""A launch stops at the attempt that refuses its lane, and watching for that is cheap."""

from pathlib import Path

import pytest

from laneproof.hashing import sha256_text
from laneproof.records import store
from support.played import STATUS, TASK, codes, with_cases

# A reject is always looked at if it is the first. These come too soon after it for that.
EARLY = [20, 21]


def made_in_main(done):
    (folder,) = Path(done.run_dir).glob("**/*-main")
    return [a for a in store.StoredRun(folder).attempts() if a.phase == "measured"]


def test_the_evidence_read_grows_no_faster_than_the_cases(stage, monkeypatch):
    lines, read = store._lines, []

    def counted(*arguments):
        for record in lines(*arguments):
            read[-1] += 1
            yield record

    monkeypatch.setattr(store, "_lines", counted)
    for cases in (50, 200):
        with_cases(stage, cases, rejected=range(2, cases + 1, 2))
        read.append(0)
        assert stage.briefly(pass_rate=0.3)

    assert 0 < read[1] <= 4 * read[0]


def test_it_stops_at_the_first_reject_that_the_pass_rate_cannot_bear(stage):
    # By Clopper and Pearson's tables, 96 of 100 show 91.1%, and 95 only 89.8%.
    with_cases(stage, 100, rejected=range(20, 40))

    done = stage.briefly(pass_rate=0.9)

    assert (codes(done.reasons), len(made_in_main(done))) == (["not_delivered"], 24)


def test_a_reject_in_the_screen_counts_towards_that(stage):
    with_cases(stage, 100, rejected=[1, *range(20, 40)])
    assert len(made_in_main(stage.briefly(pass_rate=0.9))) == 22


@pytest.mark.parametrize("fault", ["drops_at", "zeros_at"])
def test_it_stops_at_an_engines_fault_among_rejects_that_are_allowed(stage, fault):
    with_cases(stage, 100, rejected=EARLY)
    stage.quirks["fast"] = {"in_launch": {1: {fault: 24}}}

    done = stage.briefly(pass_rate=0.5)

    assert (done.decision, made_in_main(done)[-1].request_number) == ("refused", 24)


@pytest.mark.parametrize("cause", ["pin_mismatch", "hashes_differ"])
def test_it_stops_at_a_hash_that_differs(stage, cause):
    is_pinned = cause == "pin_mismatch"
    pin = f'[[pins]]\ntext = "{sha256_text(STATUS)}"'
    stage.workspace.write("tasks/status.toml", TASK + pin * is_pinned)
    stage.quirks["fast"] = {"in_launch": {1: {"tied_at": [9]}}}

    done = stage.briefly(pass_rate=0.5, repeat=30, stable_hashes=not is_pinned)

    assert (codes(done.reasons), made_in_main(done)[-1].request_number) == ([cause], 9)
