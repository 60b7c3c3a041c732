"""No token passes unjudged, whatever chose it: a grammar, a penalty or a sampler."""

import json
from pathlib import Path

import numpy as np
import pytest

import laneproof
from laneproof.definitions.request import RunRequest
from laneproof.fidelity.audit import audit
from laneproof.fidelity.records import Strictness
from support import toy
from support.played import codes, status
from support.toy import ID, VOCABULARY, ToyStage


def table(optional=(), **properties):
    required = [key for key in properties if key not in optional]
    return {"type": "object", "properties": properties, "required": required}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
IDS = table(ids={"type": "array", "items": INTEGER})
RECORD = table(["note"], name=STRING, port=INTEGER, note=STRING)
SAID = 'Say: {"name": "Zoë \\"Z\\" Müller", "port": 8080, "note": "a hare"}'
COPY = "Say: Note hara fere lani orcho meau copa."
CUT_OFFS = {"temperature": 0.7, "top_k": 40, "top_p": 0.9}
BRIEF = {"repeat": 2, "probes": {"requests": 4, "long": []}, "scenarios": False}


@pytest.fixture
def stage(workspace, monkeypatch):
    return ToyStage(workspace, monkeypatch)


def banning(*tokens, after=""):
    bans = [ID[token] for token in tokens]
    return {"only_under_grammars": True, "bans": lambda text, _: bans * text.endswith(after)}


def audited(stage, run_dir):
    return audit(Path(run_dir), RunRequest(lane="plain"), Strictness(), None, stage.context)


def test_a_healthy_lane_is_promoted_greedy_sampled_penalized_and_under_grammars(stage):
    tasks = [
        stage.task(SAID, RECORD),
        stage.task("Write.", **CUT_OFFS),
        stage.task("Write.", repetition_penalty=1.3),
        stage.task("Write.", repetition_penalty=1.1, **CUT_OFFS),
        stage.task("Write.", r"( [a-z]{3,5}){12}\.", temperature=1),
        stage.task("Say: no colour", {"enum": ["~red", "^green", "|blue"]}),
    ]
    done = stage.promote(tasks=tasks, policy=BRIEF | {"repeat": 3})
    assert done.decision == "promoted", done.reasons
    assert set(done.fidelity.coverage.tasks) >= {*tasks, "probes@sampled"}
    assert status(verifying=True).problems == []


@pytest.mark.parametrize(
    ("prompt", "schema", "fault"),
    [
        ('Say: {"ids": [17, 4, 23]}', IDS, banning(",", *"0123456789", after="17")),
        (SAID, RECORD, banning(*"0123456789", after="80")),
        (SAID, RECORD, banning(",", *"0123456789", after="8080")),
        (SAID, RECORD, banning("ë", "ü")),
        (SAID, RECORD, banning("\\")),
        (SAID, RECORD, banning(*VOCABULARY[2:64], *toy.WORDS, after='"Z')),
        (
            'Say: {"id": "a"}',
            table(id={"anyOf": [INTEGER, STRING]}),
            banning('"', '",', '"}', '":', *" \t\n", after=": "),
        ),
    ],
    ids=["array", "number", "optional key", "unicode", "escape", "string", "branch"],
)
def test_structure_that_a_broken_mask_changes_is_corruption(stage, prompt, schema, fault):
    stage.quirks["fast"] = fault
    task = stage.task(prompt, schema, "max_tokens = 80")
    found = stage.compare(task, repeat=1)
    assert (found.fidelity, found.worst_tokens[0].task) == ("corrupted", task)


def test_keys_in_another_order_neither_fail_a_lane_nor_hide_its_faults(stage):
    task = stage.task('Say: {"port": 1, "name": "Zoë"}', RECORD)
    stage.quirks["fast"] = stage.quirks["plain"] = {"ignores_grammars": True}
    run = laneproof.run("fast", task, repeat=9, context=stage.context)
    assert audited(stage, run.run_dir).coverage.unjudged_tokens == 0
    stage.quirks["fast"] = {"ignores_grammars": True} | banning("ë")
    assert stage.compare(task, repeat=1).worst_tokens[0].expected == "ë"


def test_a_choice_among_tokens_that_the_reference_does_not_list_is_still_judged(stage):
    ranked = np.argsort(-toy.logits((*toy.encode("Say: x"), toy.ANSWER)))
    letters = [VOCABULARY[token] for token in ranked[25:] if VOCABULARY[token].isalnum()]
    task = stage.task("Say: x", f"[{letters[0]}{letters[-1]}]")
    run = laneproof.run("fast", task, repeat=1, context=stage.context)
    assert audited(stage, run.run_dir).coverage.tasks == {task: {"free": 1, "forced": 1}}
    stage.quirks["fast"] = banning(letters[0])
    assert stage.compare(task, repeat=1).worst_tokens[0].expected == letters[0]


@pytest.mark.parametrize("penalty", [1.05, 1.3])
def test_a_penalty_that_acts_as_a_ban_is_refused(stage, penalty):
    task = stage.task(COPY, repetition_penalty=penalty)
    assert stage.compare(task, repeat=1).passed
    words = {ID[word] for word in toy.WORDS}
    stage.quirks["fast"] = {"bans": lambda text, seen: [*words & {*seen}] * (text == "Note")}
    assert stage.compare(task, repeat=1).fidelity == "corrupted"


def test_a_penalty_that_is_ignored_is_no_pass(stage):
    stage.quirks["fast"] = {"samples_as": lambda s: s.model_copy(update={"repetition_penalty": 1})}
    found = stage.compare(stage.task("Write.", repetition_penalty=1.3), repeat=1)
    assert "under the repetition penalty" in found.reasons[0].message


def sampling_as(only=lambda asked: True, **changes):
    def real(asked):
        return asked.model_copy(update=changes) if not asked.greedy and only(asked) else asked

    return {"samples_as": real}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (sampling_as(temperature=0.9), "sampler_hot"),
        (sampling_as(temperature=0.55), "sampler_cold"),
        (sampling_as(top_p=1), "sampler_uncut"),
        ({"greedy_share": 0.3}, "sampler_greedy"),
        (sampling_as(seed=7), "sampler_stuck"),
        (sampling_as(lambda asked: asked.seed is None, temperature=0), "sampler_greedy"),
    ],
)
def test_a_broken_sampler_is_named(stage, fault, code):
    stage.quirks["fast"] = fault
    found = stage.compare(stage.task("Write.", **CUT_OFFS), probes=[], repeat=30)
    assert (found.fidelity, code in codes(found.reasons)) == ("corrupted", True), found.reasons


def test_the_default_probes_sample_at_the_models_own_settings_with_and_without_seeds(stage):
    stage.quirks["fast"] = {"model_sampling": {"temperature": 1.0, "top_p": 0.95, "top_k": 40}}
    assert stage.compare(probes=None).fidelity == "identical"
    sampled = [request.sampling for request in stage.asked if not request.sampling.greedy]
    assert {(s.temperature, s.top_p, s.top_k) for s in sampled} == {(1.0, 0.95, 40)}
    seeds = [s.seed for s in sampled]
    assert (seeds.count(None), len(set(seeds))) == (8, 9)


def test_a_sampler_fault_refuses_a_lane_that_is_promoted_for_greedy_tasks(stage):
    stage.quirks["fast"] = sampling_as(temperature=2)
    done = stage.promote(tasks=stage.task(COPY), policy=BRIEF)
    assert (done.decision, done.corrupted_tasks) == ("refused", ["free text"])


def test_a_token_that_the_cut_offs_leave_out_fails_at_once(stage):
    stage.quirks["fast"] = {"bans": lambda text, _: [] if text else range(100, 155)}
    found = stage.compare(stage.task("Write.", **CUT_OFFS), probes=[], repeat=1)
    assert any("that the sampler could not have drawn" in each.message for each in found.reasons)


def test_probes_do_not_clear_a_task_with_too_few_draws(stage):
    found = stage.compare(stage.task("Say: yes", temperature=1), repeat=2)
    assert (found.fidelity, codes(found.reasons)) == ("inconclusive", ["too_few_sampled_tokens"])


def test_a_reference_that_gives_no_alternatives_has_judged_nothing(stage):
    stage.quirks["plain"] = {"no_alternatives": True}
    done = stage.promote(tasks=stage.task(COPY), policy=BRIEF)
    assert done.decision == "inconclusive"
    assert "gave no top log-probabilities" in done.reasons[0].message


def test_a_keyword_that_no_back_end_enforces_brands_no_lane(stage):
    schema = table(tags={"type": "array", "items": INTEGER, "uniqueItems": True})
    done = stage.promote(tasks=stage.task('Say: {"tags": [3, 3]}', schema), policy=BRIEF)
    assert (codes(done.reasons), done.corrupted_tasks) == (["not_delivered"], [])
    assert stage.promote(tasks=stage.task(COPY), policy=BRIEF).decision == "promoted"


def test_a_grammar_may_begin_after_the_thinking(stage):
    stage.quirks["fast"] = stage.quirks["plain"] = {"ignores_grammars": True}
    task = stage.task("Say: <think>So, 7.</think>7", "[0-9]", "keep_thinking = true")
    found = stage.compare(task, repeat=1)
    assert (found.fidelity, found.candidate.rejected_attempts) == (
        "identical",
        found.reference.rejected_attempts,
    )
    assert laneproof.run("fast", task, repeat=1, context=stage.context).passed


@pytest.mark.parametrize("kept", [slice(0, 2), slice(1, None), slice(None, None, 2)])
@pytest.mark.parametrize("is_counted", [True, False], ids=["today", "version 1"])
def test_a_run_with_rows_missing_cannot_pass_its_audit(stage, kept, is_counted):
    task = stage.task("Write. {{marker}}")
    run = Path(laneproof.run("fast", task, repeat=4, context=stage.context).run_dir)
    if not is_counted:
        manifest = json.loads((run / "manifest.json").read_text())
        del manifest["launches"][0]["attempts"]
        (run / "manifest.json").write_text(json.dumps(manifest))
    assert audited(stage, run).passed
    rows = (run / "attempts.jsonl").read_text().splitlines(keepends=True)
    (run / "attempts.jsonl").write_text("".join(rows[kept]))
    assert codes(audited(stage, run).reasons) == ["rows_missing"]


KINDS = {
    "free text": ("Write.", None, {}),
    "regex": ("Write.", r"( [a-z]{3,5}){8}\.", {}),
    "schema": (SAID, RECORD, {}),
    "penalty": ("Write.", None, {"repetition_penalty": 1.3}),
    "sampled": ("Write.", None, CUT_OFFS),
    "top-k alone": ("Write.", None, {"temperature": 1, "top_k": 40}),
    "sampled under a schema": (SAID, RECORD, CUT_OFFS),
    "sampled with a penalty": ("Write.", None, {"repetition_penalty": 1.1, **CUT_OFFS}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_token_changed_to_one_far_out_of_reach_never_passes(stage, kind):
    prompt, grammar, sampling = KINDS[kind]
    tasks = [stage.task(prompt, grammar, **sampling), stage.task("Write more.")]
    plan = {"warmup_runs": 0}
    run = Path(laneproof.run("fast", tasks, repeat=2, plan=plan, context=stage.context).run_dir)
    assert audited(stage, run).passed
    first, *others = (run / "attempts.jsonl").read_text().splitlines()
    row, rng, changed = json.loads(first), np.random.default_rng(0), 0
    mask = next((request.grammar for request in stage.asked if request.prompt.text == prompt), None)
    for index in rng.permutation(len(row["token_ids"]) - 1).tolist():
        ids = row["token_ids"].copy()
        own = toy.logits((*row["prompt_token_ids"], *ids[:index]))
        is_far = own < own[ids[index]] - 20
        if mask:
            is_far &= not VOCABULARY[ids[index]].isspace()  # spacing is no content
            matcher = toy.matcher_for(mask).deep_copy()
            matcher.consume_tokens([*toy.decode(ids[:index]).encode()])
            is_far &= toy.allowed_by(matcher) & [not text.isspace() for text in VOCABULARY]
            is_far &= [text[0] != VOCABULARY[ids[index]][0] for text in VOCABULARY]
        if is_far[2:].any() and changed < 6:
            ids[index], changed = int(rng.choice(np.flatnonzero(is_far[2:]))) + 2, changed + 1
            ids = ids[: index + 1]  # or what follows would give it away
            cut = {"token_ids": ids, "text": toy.decode(ids), "max_tokens": len(ids)}
            line = json.dumps(row | cut | {"finish_reason": "length"})
            (run / "attempts.jsonl").write_text("\n".join([line, *others, ""]))
            assert not audited(stage, run).passed, cut["text"]
    assert changed >= 5
