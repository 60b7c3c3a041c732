"""What a campaign decides, and how soon."""

import pytest

from laneproof import LaneproofError
from laneproof.errors import DefinitionError
from laneproof.hashing import sha256_text
from laneproof.records.store import StoredRun
from support.played import GREEDY_PROBES, TASK, codes, said

CANDIDATES = ("01-screen", "03-main")
NARROW = {"narrow": {"min_free_tokens": 256}, "scenarios": False}


def standing(promotion):
    return {each.name: each.status for each in promotion.requirements}


def test_a_healthy_lane_is_promoted_on_the_default_policys_evidence(stage):
    stage.lane("plain", 'mode = "eager"', block_size=256)
    stage.lane("fast", block_size=256)

    done = stage.promote(run_dir="campaign")

    assert (done.decision, done.reasons, done.free_form_cleared) == ("promoted", [], True)
    assert stage.launches == ["fast", "plain", "fast", "plain"]
    main = [a for a in stage.workspace.attempts("campaign/03-main") if a["phase"] == "measured"]
    assert sum(a["task"] == "status" for a in main) == 30
    assert len({a["prompt"]["user"] for a in main if a["task"] == "probes@free"}) == 128
    assert done.fidelity.coverage.unaudited_outputs == 0
    assert done.untested["options.block_size"] == 256
    assert "mode" not in done.untested
    assert "weak_policy" not in codes(done.notes)


def test_a_lane_that_passes_repeat_30_and_slips_every_89th_request_is_refused(stage):
    stage.lane("fast", slips_every=[89, 40])

    done = stage.promote(policy={"probes": {"requests": 400, "sampled": []}, "scenarios": False})

    assert (done.decision, codes(done.reasons)) == ("refused", ["corrupted"])
    assert standing(done)["task status"] == "proven"
    assert "period of 89 requests, from request 40" in said(done.notes, "periodic_failures")


def test_gross_corruption_is_refused_on_a_small_share_of_the_requests(stage):
    assert stage.promote()
    whole, stage.requests = stage.requests, 0
    stage.lane("fast", slips_free=True)

    done = stage.promote()

    assert (done.decision, done.launches, done.corrupted_tasks) == ("refused", 2, ["free text"])
    assert stage.requests < whole / 4


@pytest.mark.parametrize(
    ("quirks", "code", "launches"),
    [
        ({"runs_as": "cudagraph_none"}, "mode_differs", 1),
        ({"ignores_grammars": True}, "corrupted", 1),
        ({"nul_at": 3}, "corrupted", 2),
        ({"nan_at": 3}, "nan_logits", 1),
        ({"crashes_at": 3}, "engine_crash", 2),
        ({"drops_at": 3}, "reset", 2),
        ({"will_not_start": True}, "out_of_memory", 1),
        ({"in_launch": {1: {"nul_at": 1}}}, "outside_grammar", 3),  # a warm-up
    ],
)
def test_it_stops_as_soon_as_refusal_is_certain(stage, quirks, code, launches):
    stage.quirks["fast"] = quirks

    done = stage.briefly(run_dir="campaign")

    assert (done.decision, len(stage.launches), done.next_step) == ("refused", launches, None)
    assert code in codes(done.reasons)
    assert sum(len(stage.workspace.attempts(f"campaign/{n}")) for n in CANDIDATES) <= 9 + 1


def test_a_mode_that_cannot_be_seen_is_no_pass(stage):
    stage.quirks["fast"] = {"runs_as": "unknown"}
    assert codes(stage.briefly().reasons) == ["mode_unknown"]
    stage.quirks["fast"] = {"runs_as": "not_applicable"}
    assert stage.briefly()


@pytest.mark.parametrize(
    ("top", "options", "launches"),
    [
        ('mode = "graph"', {}, 0),
        ('mode = "graph"\ncache_root = "other"', {}, 0),
        ('mode = "graph"', {"ignored": 1}, 2),
        ('mode = "graph"\nenv = { VLLM_LOGGING_LEVEL = "DEBUG" }', {}, 2),
    ],
)
def test_a_lane_is_not_its_own_reference_under_another_name(stage, top, options, launches):
    stage.lane("plain", top, **options)

    done = stage.briefly()

    assert (done.decision, codes(done.reasons)) == ("refused", ["own_reference"])
    assert len(stage.launches) == launches


def test_the_reference_has_a_compile_cache_of_its_own(stage, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/shared")
    assert stage.briefly(run_dir="campaign")
    launch = stage.workspace.read_json("campaign/02-screen-audit/manifest.json")["launches"][0]
    assert launch["environment"]["VLLM_CACHE_ROOT"].endswith("campaign/compile-caches/reference")

    stage.lane("fast", 'mode = "graph"\ncache_root = "one"')
    stage.lane("plain", 'mode = "eager"\ncache_root = "one"')
    assert codes(stage.briefly().reasons) == ["shared_compile_cache"]
    stage.lane("fast")
    stage.lane("plain", 'mode = "eager"\ncache_root = "/shared"')
    assert codes(stage.briefly().reasons) == ["shared_compile_cache"]


@pytest.mark.parametrize(
    "quirks",
    [{"nul_at": 2}, {"scores": False}, {"runs_as": "cudagraph_none"}, {"crashes_at": 2}],
)
def test_a_broken_reference_decides_nothing(stage, quirks):
    stage.quirks["plain"] = quirks

    done = stage.briefly()

    assert (done.decision, codes(done.reasons)) == ("inconclusive", ["reference_broken"])
    assert len(stage.launches) == 2


def test_two_lanes_that_agree_on_nonsense_do_not_pass(stage):
    stage.quirks["fast"] = stage.quirks["plain"] = {"says": "The whiskey is ready."}

    done = stage.briefly()

    assert done.decision == "inconclusive"
    assert "capital of France" in said(done.reasons, "reference_broken")


def test_a_reference_that_gets_known_answers_wrong_accuses_nobody(stage):
    stage.quirks["plain"] = {"says": "The whiskey is ready."}
    done = stage.briefly()
    assert (done.decision, done.corrupted_tasks) == ("inconclusive", [])


def test_tasks_are_never_pooled(stage):
    stage.workspace.write("tasks/other.toml", TASK)
    stage.quirks["fast"] = {"in_launch": {1: {"unready_at": [5]}}}
    stage.quirks["plain"] = {"doubt": 0}

    done = stage.promote(tasks=["status", "other"], policy={"pass_rate": 0.95, "scenarios": False})

    assert codes(done.reasons) == ["not_delivered"]
    assert "status: 1 first attempt rejected" in done.reasons[0].message
    assert done.corrupted_tasks == []


def test_a_reject_that_was_the_lanes_doing_is_audited_so_that_the_refusal_stands(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"unready_at": [3]}}}

    done = stage.briefly()

    assert (codes(done.reasons), done.corrupted_tasks) == (
        ["corrupted", "not_delivered"],
        ["status"],
    )


def test_repeats_follow_from_a_pass_rate_and_more_of_them_allow_a_reject(stage):
    assert stage.briefly(pass_rate=0.95).tasks["status"].metrics.judged_repeats == 59
    stage.quirks["fast"] = {"in_launch": {3: {"unready_at": [5]}}}
    stage.quirks["plain"] = {"doubt": 0}

    done = stage.briefly(pass_rate=0.95, repeat=93, probes=GREEDY_PROBES)

    assert (done.decision, done.tasks["status"].metrics.first_attempt_passes) == ("promoted", 92)


def test_a_harmless_variant_is_reported_and_refuses_only_on_demand(stage):
    stage.quirks["fast"] = {"tied_at": [3]}

    done = stage.briefly()

    assert done.decision == "promoted"
    assert "hashes_differ" in codes(done.notes)
    assert codes(stage.briefly(stable_hashes=True).reasons) == ["hashes_differ"]


def test_a_pin_refuses_whatever_the_pass_rate_allows(stage):
    pin = f'[[pins]]\ntext = "{sha256_text("All cards are ready.")}"'
    stage.workspace.write("tasks/status.toml", TASK + pin)
    stage.quirks["fast"] = {"in_launch": {1: {"tied_at": [3]}}}
    assert codes(stage.briefly(pass_rate=0.5, repeat=30).reasons) == ["pin_mismatch"]


def test_a_sampled_task_cannot_show_stable_hashes(stage):
    stage.workspace.write("tasks/status.toml", TASK + "sampling = { temperature = 0.7 }")
    assert codes(stage.briefly(stable_hashes="text").reasons) == ["hashes_unknown"]


@pytest.mark.parametrize(
    ("fault", "cover"),
    [
        ({"slips_in_batches": True}, {"concurrency": [2]}),
        ({"slips_past": 900}, {"contexts": [1024]}),
    ],
)
def test_a_fault_shows_only_where_the_policy_sends_requests(stage, fault, cover):
    assert stage.briefly(**cover)
    stage.lane("fast", **fault)
    assert stage.briefly()
    assert "corrupted" in codes(stage.briefly(**cover).reasons)


def test_what_an_engine_cannot_cover_is_inconclusive(stage):
    stage.quirks["fast"] = {"concurrent": False}
    assert codes(stage.briefly(concurrency=[2]).reasons) == ["concurrency_not_covered"]
    stage.quirks["fast"] = {"slots": 1}
    assert codes(stage.briefly(concurrency=[2]).reasons) == ["concurrency_not_covered"]
    too_long = stage.briefly(contexts=[8192])
    assert (too_long.decision, too_long.error.source) == ("inconclusive", "definition")


def test_one_prompt_over_and_over_is_refused_before_any_launch(stage):
    with pytest.raises(LaneproofError, match="1 distinct prompt, and 10 varied requests need 10"):
        stage.briefly(probes={"tasks": ["short_pinned"], "requests": 10, "long": []})


def test_drift_from_full_precision_is_bounded_apart(stage):
    stage.lane("full", 'mode = "eager"', doubt=1)
    for lane in ("fast", "plain"):
        stage.quirks[lane] = {"says": "All discs are ready."}
    stage.quirks["full"] = {"says": "All discs are early."}
    unasked = {"reference": {"known_answers": []}}

    def within(nats):
        return stage.briefly(drift={"reference": "full", "mean_margin": nats}, **unasked)

    assert within(0.5)
    assert codes(within(0.05).reasons) == ["drift"]


def test_a_narrow_grant_clears_one_task_of_a_lane_that_corrupts_free_text(stage):
    stage.lane("fast", slips_free=True)
    assert not stage.briefly()

    done = stage.promote(policy=NARROW, run_dir="campaign")

    assert (done.decision, done.scope, done.free_form_cleared) == ("promoted", "narrow", False)
    assert "free-form output is not cleared" in said(done.notes, "narrow")
    attempts = list(StoredRun(stage.workspace.folder / "campaign/03-main").attempts())
    assert len({a.prompt.user for a in attempts if a.phase == "measured"}) == 1 + 256
    assert all(attempt.grammar for attempt in attempts)


@pytest.mark.parametrize(
    ("options", "code"),
    [({"slips_every": [89, 40]}, "corrupted"), ({"unready_at": [200]}, "not_delivered")],
)
def test_a_narrow_grant_is_refused_for_a_wrong_token_in_the_task_itself(stage, options, code):
    stage.lane("fast", **options)
    assert codes(stage.promote(policy=NARROW).reasons) == [code]
    assert codes(stage.promote(policy=NARROW).reasons) == ["refusal_stands"]


def test_a_narrow_grant_does_not_cover_a_context_at_which_nothing_is_delivered(stage):
    stage.lane("fast", unready_past=900)
    assert codes(stage.promote(policy=NARROW | {"contexts": [1024]}).reasons) == ["not_delivered"]


def test_free_text_that_a_task_is_asked_for_does_not_bar_its_narrow_grant(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"slips_free": True}}}
    assert stage.briefly().corrupted_tasks == ["free text"]


def test_a_narrow_grant_needs_its_free_tokens_and_one_constrained_task(stage):
    few = stage.promote(policy={"narrow": {"min_free_tokens": 100_000}})
    assert (few.decision, codes(few.reasons)) == ("inconclusive", ["too_few_free_tokens"])
    with pytest.raises(LaneproofError, match="exactly one task, with a grammar"):
        stage.promote(tasks="short_sum", policy=NARROW)


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# pass_rate = 0.99\n"])
def test_an_empty_policy_is_refused_before_any_launch(stage, text):
    stage.workspace.write("policy.toml", text)
    with pytest.raises(DefinitionError, match=r"policy\.toml: the policy is empty"):
        stage.promote(policy="policy.toml")
    assert stage.launches == []
