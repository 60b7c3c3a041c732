"""Calls in each model's notation: reading them, and what a server's mask may have allowed."""
# ruff: noqa: E501

import itertools
import json
import re

import pytest

from laneproof.checks.checker import Checker
from laneproof.definitions.conversation import Conversation
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task import Task
from laneproof.definitions.task_file import load_task
from laneproof.grammar.choices import choices
from laneproof.records.attempt import Sample
from laneproof.runner.prompts import prompt_of
from laneproof.worker.wire import Parsed, ToolCall
from support.scripted_chat import tool, xml


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def bare(arguments, form):
    return "".join(
        form.format(k, v if isinstance(v, str) else dumps(v)) for k, v in arguments.items()
    )


def each(form, before="", after="", between=""):
    return lambda calls: before + between.join(form(*call) for call in calls) + after


def named(name, arguments):
    return dumps({"name": name, "arguments": arguments})


QWEN, GLM = (
    "<parameter={}>\n{}\n</parameter>\n",
    "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n",
)
NOTATIONS = {
    "minimax": lambda calls: xml(*calls),
    "hermes": each(lambda *call: f"<tool_call>\n{named(*call)}\n</tool_call>", between="\n"),
    "granite": each(named, "<|tool_call|>[", "]", ", "),
    "mistral": each(lambda name, own: f"[TOOL_CALLS]{name}[ARGS]{dumps(own)}"),
    "qwen3-coder": each(lambda name, own: f"<tool_call>\n<function={name}>\n{bare(own, QWEN)}</function>\n</tool_call>"),
    "glm": each(lambda name, own: f"<tool_call>{name}\n{bare(own, GLM)}</tool_call>"),
    "deepseek": each(
        lambda name, own: f"<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{dumps(own)}<｜tool▁call▁end｜>",
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>",
    ),
    "kimi": each(
        lambda name, own: f"<|tool_call_begin|>functions.{name}:0<|tool_call_argument_begin|>{dumps(own)}<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
}  # fmt: skip
AGENT = load_task(Suite((BUILT_IN,)), "agent_tools")


def sample(task, case, text, calls, content=""):
    given = [ToolCall(name, dumps(own), f"new{n}") for n, (name, own) in enumerate(calls)]
    parsed = Parsed(content, "", given, "tool_calls" if calls else "stop", streamed=False)
    known = {"task": task.name, "case": case and case.id, "prompt": prompt_of(task, case, None)}
    return Sample(**known, text=text, parsed=parsed, finish_reason="stop")


def recorded(case):
    functions = (call["function"] for call in case.request.answer.get("tool_calls", ()))
    return [(own["name"], json.loads(own["arguments"])) for own in functions]


def spoiled(calls):
    (name, own), *rest = calls
    return [(name, {**own, next(iter(own), "extra"): "spoiled"}), *rest]


@pytest.mark.parametrize("notation", NOTATIONS)
def test_the_agent_suites_answers_pass_and_can_be_audited_in_every_notation(notation):
    checker, write = Checker(AGENT), NOTATIONS[notation]
    assert len(AGENT.cases) == 40
    for case in AGENT.cases:
        calls, content = recorded(case), case.request.answer["content"] or ""
        text = write(calls) if calls else content
        right = sample(AGENT, case, text, calls, content)
        assert checker.check(right).failures == [], case.id
        tokens = re.findall(r"(?s)\w+|.", text)
        for token, choice in zip(tokens, choices(None, right, tokens), strict=True):
            assert choice.forced or choice.allows(token) is not False or token == "<", (
                case.id,
                token,
            )
        if calls:
            wrong = checker.check(sample(AGENT, case, text, spoiled(calls))).failures
            assert "call_altered" in {failure.code for failure in wrong}, case.id


def test_the_agent_suite_fails_a_wrong_answer_to_each_conversation():
    checker = Checker(AGENT)
    for case in AGENT.cases:
        calls = spoiled(recorded(case)) if recorded(case) else [("git_status", {})]
        failures = checker.check(sample(AGENT, case, xml(*calls), calls)).failures
        assert {"wrong_arguments", "unwanted_call", "arguments_outside_schema"} & {
            f.code for f in failures
        }, case.id


UNIT = {"type": "string", "enum": ["feet", "metres"]}
TOOLS = [
    tool("tide", port={"type": "string"}, unit=UNIT, days={"type": "integer"}),
    tool("time", day={"type": "string", "format": "date"}),
]
TOKEN, EOS = r"(?s)<[|｜][^<>]+>|</?tool_call>|\[[A-Z_]+\]|\w+|.", "<|im_end|>"
CALL = [("tide", {"port": "Oban", "unit": "feet", "days": 12})]


def choice_at(text, own, calls=CALL, content="", **asked):
    """At the token `own`, with all before it and all after as a token each."""
    turns = [{"role": "user", "content": "Go."}]
    task = Task(name="t", conversation=Conversation(messages=turns, tools=TOOLS, **asked))
    found = choices(None, sample(task, None, text, calls, content), text.partition(own))
    next(found)
    return next(found)


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize(
    ("own", "open_to", "closed_to"),
    [
        ("Oban", "Dover", "<|im_end|>"),
        ("feet", "metres", "yards"),
        ("12", "7", "soon"),
        ("de", "me", "ger"),
    ],
)
def test_a_value_is_judged_against_what_its_schema_allows(notation, own, open_to, closed_to):
    choice = choice_at(NOTATIONS[notation](CALL), own)
    assert not choice.forced
    assert (choice.allows(open_to), choice.allows(closed_to)) == (True, False)


@pytest.mark.parametrize(("notation", "rival"), [("hermes", "}}\n"), ("minimax", "</")])
def test_a_token_that_would_close_the_last_value_is_allowed(notation, rival):
    assert choice_at(NOTATIONS[notation](CALL), "2").allows(rival)


def test_the_choice_to_call_is_free_unless_a_call_is_required():
    text = "\n" + xml(*CALL)
    assert choice_at(text, "<minimax").allows("Sure")
    assert choice_at(text, "<minimax", tool_choice="required").forced
    assert choice_at(text, "invoke").forced


@pytest.mark.parametrize("notation", ["hermes", "minimax"])
def test_a_value_outside_its_schema_shows_that_no_mask_held_it(notation):
    calls = [("tide", {"port": "Oban", "unit": "fathoms"})]
    assert choice_at(NOTATIONS[notation](calls), "fathoms", calls).allows("yards")


@pytest.mark.parametrize("notation", ["hermes", "minimax"])
def test_a_narrowed_string_is_judged_within_its_schema(notation):
    calls = [("time", {"day": "2026-03-14"})]
    choice = choice_at(NOTATIONS[notation](calls), "14", calls)
    assert (choice.forced, choice.allows("15"), choice.allows("th")) == (False, True, False)


def parting(notation, calls, others, **asked):
    """The choice where the text of `calls` parts from that of `others`, and what that has there."""
    ours, theirs = ([*re.findall(TOKEN, NOTATIONS[notation](own)), EOS] for own in (calls, others))
    at = next(at for at, pair in enumerate(zip(ours, theirs, strict=False)) if len(set(pair)) > 1)
    turns = [{"role": "user", "content": "Go."}]
    task = Task(name="t", conversation=Conversation(messages=turns, tools=TOOLS, **asked))
    found = choices(None, sample(task, None, "".join(ours[:-1]), calls), ours)
    choice = next(itertools.islice(found, at, None))
    return not choice.forced and (
        choice.may_end if theirs[at] == EOS else choice.allows(theirs[at])
    )


@pytest.mark.parametrize("notation", NOTATIONS)
def test_to_make_one_more_call_or_none_is_a_choice(notation):
    assert parting(notation, CALL, CALL * 2)
    assert parting(notation, CALL * 2, CALL)
    assert parting(notation, CALL * 2, CALL * 3)
    assert not parting(notation, CALL, CALL * 2, parallel_tool_calls=False)


@pytest.mark.parametrize("notation", NOTATIONS)
def test_to_give_an_optional_argument_or_not_is_a_choice(notation):
    bare, unit, days = ([("tide", {"port": "Oban", **own})] for own in ({}, {"unit": "feet"}, {"days": 2}))  # fmt: skip
    for calls, others in itertools.permutations([bare, unit, days], 2):
        assert parting(notation, calls, others), (calls, others)


def test_json_that_only_looks_like_a_call_has_a_forced_end():
    turns, text = [{"role": "user", "content": "Go."}], '{"name": "a", "arguments": {"b": 1}}'
    asked = Conversation(messages=turns, response_format={"type": "json_object"})
    answer = sample(Task(name="t", conversation=asked), None, text, [], text)
    assert [*choices(None, answer, [text, EOS])][-1].forced


def test_a_notation_that_is_not_known_is_not_taken_for_judged():
    assert choice_at("[tide(port='Oban', unit='feet', days=12)]", "Oban") is None
