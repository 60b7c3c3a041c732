"""Judging a mix by the good lane's scores of its own output, on evidence made by hand."""

import pytest

from laneproof.definitions.task import Sampling
from laneproof.fidelity.oracle import Oracle
from laneproof.fidelity.records import Strictness
from laneproof.records.scores import TopLogprob
from laneproof.records.validation import Failure
from support.evidence import BEST, TEXT, Run

RUNNERS_UP = {"t": 0.001, "u": 4.0, "v": 9.0}
ROUNDED = TEXT[:4] + "t" + TEXT[5:].upper()


def judged(mix, own=(), good=None, **strictness):
    good = good or Run()
    rest = [TopLogprob(id=ord(c), text=c, logprob=BEST - by) for c, by in RUNNERS_UP.items()]
    scores = {
        key: scored.model_copy(
            update={"tokens": [t.model_copy(update={"runners_up": rest}) for t in scored.tokens]}
        )
        for key, scored in good.scores().items()
    }
    oracle = Oracle(good.evidence(), scores, Strictness(**strictness))
    own = {key: scored for run in own for key, scored in run.scores().items()}
    return oracle.judge(mix.evidence().manifest, [mix.attempt()], own)


def with_token(char, **changes):
    return Run(text=TEXT[:4] + char + TEXT[5:], **changes)


def test_the_good_lanes_own_output_is_clean_even_if_a_validator_rejects_it():
    found = judged(Run(failures=[Failure("wrong_answer", "a weak model")]))
    assert (found.faults, found.fidelity, found.stood_in) == ([], "identical", False)


@pytest.mark.parametrize(("char", "margin"), [("u", 4.0), ("#", 9.0)])
def test_a_wrong_token_is_seen_where_it_departs_whether_or_not_it_was_listed(char, margin):
    found = judged(with_token(char))
    assert (found.glaring, found.worst.index, found.worst.margin) == (True, 4, margin)
    assert (found.worst.token, found.worst.expected) == (char, "h")


def test_a_departure_within_a_given_limit_is_no_fault():
    assert not judged(with_token("u", difference=None), limits={"margin": 5}).faults


def test_a_token_that_a_grammar_forced_or_that_was_sampled_is_no_fault():
    assert not judged(with_token("u", regex="The u.*", difference=None)).faults
    assert not judged(with_token("u", sampling=Sampling(temperature=1), difference=None)).faults


def test_an_answer_to_another_rendering_of_the_prompt_is_unknown():
    found = judged(with_token("u", changes={"prompt_token_ids": [1, 2]}))
    assert (found.faults, found.fidelity) == ([], "inconclusive")


def test_what_follows_a_near_tie_is_unknown_and_not_clean():
    found = judged(Run(text=ROUNDED))
    assert found.fidelity == "inconclusive"
    assert found.reasons[0].message.endswith("the reference has not scored it")


def test_a_mix_that_scores_as_the_good_lane_does_may_score_the_rest_itself():
    mix = Run(text=ROUNDED)
    found = judged(mix, own=[Run(), mix])
    assert (found.faults, found.fidelity, found.stood_in) == ([], "identical", True)

    corrupt = Run(text=ROUNDED, margins={50: 12})
    assert judged(corrupt, own=[Run(), corrupt]).worst.index == 50


@pytest.mark.parametrize("proof", [[], [Run(margins={9: 2})]])
def test_a_mix_that_scores_otherwise_or_has_not_shown_it_cannot_clear_itself(proof):
    mix = Run(text=ROUNDED)
    found = judged(mix, own=[*proof, mix])
    assert (found.faults, found.fidelity, found.stood_in) == ([], "inconclusive", False)


def test_drift_and_engine_failures_are_faults_with_no_wrong_token():
    drifted = judged(Run(difference=0.01), limits={"mean_difference": 0.001})
    assert ([f.code for f in drifted.faults], drifted.glaring) == (["mean_difference"], False)
    assert judged(Run(failures=[Failure("nul", "NUL", 0, "engine")])).glaring
