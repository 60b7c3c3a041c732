"""The origin lab's worked records, and the figures that laneproof adds."""

import pytest

from laneproof.metrics.rates import metrics
from laneproof.metrics.rows import Row
from laneproof.metrics.statistics import pass_rate_lower_bound
from laneproof.metrics.summary import stability


def spread(total, count):
    """`count` parts that add up to exactly `total`; the lab published only the sums."""
    part = 1 if isinstance(total, int) else 0.5
    return [total - part * (count - 1)] + [part] * (count - 1)


def record(accepted, rejected, prompt_tokens):
    prompts = iter(spread(prompt_tokens, accepted[0] + rejected[0]))
    return [
        Row(outcome, seconds, tokens, repeat_index=index, prompt_tokens=next(prompts))
        for outcome, (count, all_tokens, elapsed) in [
            ("rejected", rejected),
            ("accepted", accepted),
        ]
        for index, (tokens, seconds) in enumerate(
            zip(spread(all_tokens, count), spread(elapsed, count), strict=True)
        )
    ]


def test_worked_record_a():
    tokens = [175, 191, 209, 181, 178, 163, 191, 179, 158, 196]
    rows = [
        Row("rejected" if count in (209, 196) else "accepted", seconds, count, repeat_index=index)
        for index, (count, seconds) in enumerate(
            zip(tokens, spread(19.260061626904644, 10), strict=True)
        )
    ]
    assert metrics(rows, 10).effective_accepted_output_tok_s == 73.52001397658927


def test_worked_record_b():
    good, whole = 26.18209777714219, 35.03714039421175
    m = metrics(record((30, 2298, good), (8, 3117 - 2298, whole - good), 4329), 30)
    assert (m.accepted_outputs, m.rejected_attempts) == (30, 8)
    assert m.accepted_output_tok_s == 87.76989603966065
    assert m.effective_accepted_output_tok_s == 65.5875443641981
    assert m.all_output_tok_s == 88.96273967937574
    assert m.all_total_tok_s_counting_prompt_per_candidate == 212.5173434881719


def test_worked_record_c():
    good, whole = 7.923770159948617, 17.027108813170344
    m = metrics(record((9, 660, good), (5, 1554 - 660, whole - good), 30636), 9)
    assert m.accepted_output_tok_s == 83.29368301670677
    assert m.effective_accepted_output_tok_s == 38.761718577231086
    assert m.all_total_tok_s_counting_prompt_per_candidate == 1890.514728789498


def test_warm_ups_are_left_out_and_the_first_repeat_can_be():
    rows = [
        Row("accepted", 50.0, 10, phase="warmup"),
        Row("rejected", 4.0, 10, started_at=50),
        Row("accepted", 2.0, 10, attempt_index=1, normal_tokens=6, started_at=54),
        Row("accepted", 1.0, 20, repeat_index=1, normal_tokens=8, started_at=90),
    ]
    m = metrics(rows, 2)
    assert m.effective_accepted_output_tok_s == m.effective_wall_accepted_output_tok_s == 30 / 7
    assert m.post_first_effective_accepted_output_tok_s == 20
    assert m.accepted_output_mean_decode_tok_s == 12.5
    assert m.effective_accepted_normal_tok_s == 2
    assert m.seconds_per_accepted_output == 3.5
    assert m.first_attempt_pass_rate == 0.5


def test_overlapping_requests_count_once_in_wall_time():
    spans = [(0, 4.0), (1, 1.0), (3, 3.0), (10, 2.0)]
    rows = [Row("accepted", s, 10, repeat_index=at, started_at=at) for at, s in spans]
    assert metrics(rows, 4).effective_wall_accepted_output_tok_s == 40 / 8


def test_an_unknown_count_gives_no_rate_rather_than_a_low_one():
    uncounted = Row("accepted", 1.0, None, repeat_index=1, started_at=5)
    m = metrics([Row("accepted", 1.0, 10), uncounted], 2)
    assert m.effective_accepted_output_tok_s is None
    assert m.seconds_per_accepted_output == 1


@pytest.mark.parametrize(
    ("cached", "label"),
    [([0, 0], "cold"), ([0, 128], "warm"), ([0, None], "unknown"), ([], "unknown")],
)
def test_the_cache_label_follows_the_cached_tokens(cached, label):
    assert metrics([Row("accepted", 1.0, 1, cached_tokens=n) for n in cached], 2).cache == label


@pytest.mark.parametrize(
    ("passes", "trials", "bound"),
    [(30, 30, 0.905), (59, 59, 0.950), (299, 299, 0.990), (29, 30, 0.851), (0, 30, 0)],
)
def test_the_pass_rate_bound_matches_the_tables(passes, trials, bound):
    assert pass_rate_lower_bound(passes, trials) == pytest.approx(bound, abs=6e-4)


@pytest.mark.parametrize(
    ("requests", "one"), [(["a", "a"], True), (["a", "b"], False), ([None, None], False)]
)
def test_it_says_when_the_repeats_are_one_greedy_request(requests, one):
    rows = [Row("accepted", 1.0, 1, greedy_request=request) for request in requests]
    assert metrics(rows, 2).repeats_one_greedy_request is one


def hashed(request, tokens, parsed="value"):
    hashes = {"tokens": tokens, "text": tokens, "parsed": parsed}
    return Row("accepted", 1.0, 1, greedy_request=request, hashes=hashes)


def test_two_token_hashes_can_be_one_parsed_value():
    levels = stability([hashed("q", "a"), hashed("q", "a"), hashed("q", "a"), hashed("q", "b")])
    tokens = levels["tokens"]
    assert (tokens.distinct, tokens.commonest_share, tokens.commonest_sha256) == (2, 0.75, "a")
    assert (tokens.stable, levels["parsed"].stable) == (False, True)


def test_only_identical_greedy_requests_are_compared():
    rows = [hashed("q1", "a"), hashed("q2", "b"), hashed(None, "c"), hashed(None, "d")]
    assert stability(rows)["tokens"].stable is None
    assert stability([*rows, hashed("q2", "b")])["tokens"].stable is True


def test_an_output_that_does_not_parse_is_not_a_stable_value():
    assert stability([hashed("q", "a"), hashed("q", "b", None)])["parsed"].stable is False
    assert stability([hashed("q", "a", None)] * 2)["parsed"].stable is None
