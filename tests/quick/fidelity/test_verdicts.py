"""From scores to a verdict. The healthy and faulty levels are those measured on a 135M model."""

import pytest

from laneproof.definitions.task import Sampling
from laneproof.records.validation import Failure
from support.evidence import TEXT, Run, judged, requests

BFLOAT16, FLOAT16 = {"dtype": "bfloat16"}, {"dtype": "float16"}
Q8, Q4 = {"bits_per_weight": 8.5}, {"bits_per_weight": 5.3}
NUL = Failure("nul_character", "NUL in the output", 3, "engine")
NAN = Failure("nan_logits", "the engine computed NaN", 0, "engine")
WITH_NUL = TEXT.replace("dawn", "da\0n", 1)
LIKE_Q4 = {index: 0.1 + index % 7 / 5 for index in range(0, len(TEXT), 4)} | {9: 5.0}


def codes(notes):
    return [note.code for note in notes]


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (Run(difference=0.00001), "identical"),
        (Run(settings=FLOAT16, margins={5: 0.01}, difference=0.0008), "faithful"),
        (Run(settings=BFLOAT16, margins={5: 0.2}, difference=0.016), "faithful"),
        (Run(settings=Q8, margins={5: 0.33}, difference=0.025), "faithful"),
        (requests(settings=Q4, margins=LIKE_Q4, difference=0.33), "drifted"),
        (requests(settings=Q4, margins=LIKE_Q4, difference=None), "drifted"),
        (requests(settings=Q4, margins=LIKE_Q4 | {13: 25}, difference=0.33), "corrupted"),
        (Run(settings=BFLOAT16, margins={5: 8.7}), "corrupted"),
        (Run(settings=BFLOAT16, margins=dict.fromkeys(range(0, 200, 5), 9)), "corrupted"),
        (requests(settings=BFLOAT16, difference=0.04), "drifted"),
        (requests(2, margins={5: 0.2}), "corrupted"),
        (requests(2, difference={7: 0.05}), "drifted"),
        (Run(margins={5: 0.2}), "inconclusive"),
        (Run(difference={7: 0.05}), "inconclusive"),
        (Run(settings=BFLOAT16, margins={5: 0.25}, self_gaps={5: 0.25}), "corrupted"),
    ],
)
def test_noise_drift_and_corruption_are_told_apart(run, verdict):
    found = judged(run)
    assert (found.fidelity, found.passed) == (verdict, verdict in ("identical", "faithful"))


def test_the_worst_token_is_shown_with_what_was_expected():
    (worst, lesser) = judged(Run(margins={2: 0.5, 4: 13.1})).worst_tokens
    assert (worst.before, worst.token, worst.after[:6]) == ("The ", "h", "arbour")
    assert (worst.expected, worst.margin, lesser.index) == ("#", pytest.approx(13.1), 2)


def test_one_near_tie_in_a_short_output_does_not_make_a_mean():
    assert judged(Run(TEXT[:40], {5: 0.2}, settings=BFLOAT16)).fidelity == "faithful"


def test_exact_refuses_what_is_only_faithful():
    found = judged(Run(settings=BFLOAT16, margins={5: 0.1}), exact=True)
    assert (found.fidelity, found.passed, codes(found.reasons)) == (
        "faithful",
        False,
        ["not_exact"],
    )


def test_a_limit_takes_the_place_of_its_test():
    found = judged(Run(margins={5: 0.2}), limits={"margin": 0.3})
    assert (found.passed, found.noise_floor.limits["margin"]) == (True, 0.3)
    assert found.power.false_refusal is None
    assert (
        judged(Run(margins={5: 0.4}), controls={}, limits={"margin": 0.3}).fidelity == "corrupted"
    )


@pytest.mark.parametrize(
    ("ours", "lane", "theirs", "precision"),
    [
        ({"dtype": "float32"}, {}, FLOAT16, "float16"),
        (FLOAT16 | {"quantization": "inc"}, {}, FLOAT16 | {"quantization": "inc"}, "float16"),
        (FLOAT16 | {"quantization": "inc"}, {}, FLOAT16 | {"quantization": None}, "8bit"),
        (FLOAT16 | {"cache_dtype": "fp8"}, {}, FLOAT16, "8bit"),
        ({"bits_per_weight": 16.0}, {}, {"dtype": "float32"}, "float16"),
        ({"bits_per_weight": 16.0}, {"options": {"cache_type_k": "q8_0"}}, FLOAT16, "8bit"),
        ({}, {}, {"dtype": "float32"}, "bfloat16"),
    ],
)
def test_the_precision_that_controls_need_is_that_of_the_coarser_lane(
    ours, lane, theirs, precision
):
    found = judged(Run(settings=ours, lane=lane), Run(settings=theirs, prompt="Other."))
    assert found.noise_floor.precision == precision


@pytest.mark.parametrize(
    ("own_margin", "margin", "verdict"),
    [
        (0, 1.4, "inconclusive"),
        (0.6, 0.7, "faithful"),
        (0.6, 25, "corrupted"),
        (9, 4, "inconclusive"),
    ],
)
def test_with_no_control_a_lane_passes_within_the_references_own_noise(own_margin, margin, verdict):
    reference = Run(settings=FLOAT16, margins={3: own_margin}, prompt="Other.")
    lane = Run(settings=FLOAT16, margins={5: margin})
    assert judged(lane, reference, controls={}).fidelity == verdict


def test_two_lanes_with_one_subtle_fault_do_not_pass():
    found = judged(requests(difference=0.03), requests(difference=0.03))
    assert (found.fidelity, found.reasons[0].code) == ("inconclusive", "reference_broken")


@pytest.mark.parametrize(
    ("run", "code"),
    [
        (Run(failures=[NAN]), "nan_logits"),
        (Run(failures=[NUL], changes={"text": WITH_NUL}), "nul_character"),
        (Run(changes={"token_ids": [0] * len(TEXT)}), "token_zero"),
        (Run(changes={"text": TEXT.replace("dawn", "down")}), "text_differs"),
        (Run(changes={"text": TEXT[:5]}), "text_differs"),
        (Run(changes={"text": TEXT.replace(" ", "")}), "text_differs"),
        (Run(changes={"text": f"你好{TEXT}"}), "text_differs"),
        (Run(TEXT[:49], changes={"finish_reason": "stop", "max_tokens": 99}), "no_end_token"),
    ],
)
def test_two_lanes_that_agree_on_what_no_healthy_lane_gives_are_no_pass(run, code):
    found = judged(run, run)
    assert (found.fidelity, codes(found.reasons)) == ("corrupted", [code])


def test_a_broken_reference_neither_clears_nor_accuses():
    found = judged(Run(margins={5: 20}), Run(failures=[NAN], prompt="Other."))
    assert (found.fidelity, codes(found.reasons)) == ("inconclusive", ["reference_broken"])


@pytest.mark.parametrize(("margin", "verdict"), [(0, "identical"), (9, "corrupted")])
def test_a_nul_is_the_lanes_doing_only_if_the_reference_would_not_write_it(margin, verdict):
    margins = {WITH_NUL.index("\0"): margin} if margin else {}
    assert judged(Run(WITH_NUL, margins, failures=[NUL])).fidelity == verdict


def test_a_loop_whose_tokens_the_reference_accepts_is_the_models():
    found = judged(Run(failures=[Failure("word_loop", "a loop")]))
    assert (found.passed, "models_failures" in codes(found.notes)) == (True, True)


@pytest.mark.parametrize(
    ("run", "code"),
    [
        (Run(TEXT[:31]), "too_few_free_tokens"),
        (Run(regex=TEXT.replace(".", r"\.")), "too_few_free_tokens"),
        (Run(TEXT[:20], sampling=Sampling(temperature=0.8)), "too_few_sampled_tokens"),
        (Run(regex="(?=T).*"), "too_few_free_tokens"),
        (Run(regex="(?=T).*", margins={5: 9}), "unaudited"),
        (Run(changes={"finish_reason": "content_filter"}), "unaudited"),
        (Run(failures=[Failure("token_counts_differ", "too many")]), "unaudited"),
        (Run(scored=False), "unaudited"),
        (Run(changes={"max_tokens": 999}), "unaudited"),
        (Run(changes={"token_ids": None}, scored=False), "unaudited"),
        (Run(lane={"extra_body": {"logit_bias": {"7": 5}}}), "unaudited"),
    ],
)
def test_what_could_not_be_audited_is_never_a_pass(run, code):
    found = judged(run)
    assert (found.fidelity, found.reasons[0].code) == ("inconclusive", code)


def test_equal_tokens_need_no_scores_but_unequal_ones_do():
    reference = Run(scored=False)
    assert judged(Run(scored=False), reference).fidelity == "identical"
    assert judged(Run(scored=False, difference=2), reference).fidelity == "drifted"
    other = judged(Run(TEXT[:-1] + "!", scored=False), reference)
    assert (other.fidelity, other.hash_agreement["text"].equal) == ("inconclusive", 0)


@pytest.mark.parametrize(
    ("rival", "verdict"), [("#", "identical"), ("<|im_end|>", "inconclusive"), ("x", "corrupted")]
)
def test_only_a_rival_that_the_grammar_allowed_can_accuse(rival, verdict):
    found = judged(Run(regex="The [^#]+", margins={1: 15, 20: 9}, rival=rival))
    assert found.fidelity == verdict
    assert found.coverage.forced_tokens == 4
    assert found.coverage.free_tokens == len(TEXT) - 4 - (verdict == "inconclusive")


@pytest.mark.parametrize(
    ("penalty", "rival", "margin", "confirmed", "verdict"),
    [
        (1.3, "h", 4, True, "faithful"),
        (1.3, "h", 4, None, "inconclusive"),
        (1.05, "h", 4, None, "corrupted"),
        (1.3, "#", 4, True, "corrupted"),
    ],
)
def test_a_penalty_excuses_only_what_it_could_have_moved(
    penalty, rival, margin, confirmed, verdict
):
    sampling, first_k = Sampling(repetition_penalty=penalty), TEXT.index("k")
    scores = {"margins": {first_k: margin}, "rival": rival, "confirmed": confirmed}
    assert judged(Run(sampling=sampling, **scores)).fidelity == verdict


@pytest.mark.parametrize(
    ("cut_offs", "margin", "fails"),
    [
        ({}, 6, False),
        ({}, 19, True),
        ({"top_p": 0.9}, 1, False),
        ({"top_p": 0.9}, 9, True),
        ({"min_p": 0.1}, 1, False),
        ({"min_p": 0.1}, 4, True),
    ],
)
def test_a_sampled_token_fails_if_it_could_not_have_been_drawn(cut_offs, margin, fails):
    sampling = Sampling(temperature=0.6, **cut_offs)
    found = judged(Run(sampling=sampling, margins={5: margin}, difference=None))
    assert found.fidelity == ("corrupted" if fails else "faithful")
