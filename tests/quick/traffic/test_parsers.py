"""Faults of servers' parsers, each beside the healthy server that it spoils."""
# ruff: noqa: E501

import json

import pytest

from laneproof.errors import DefinitionError
from support.scripted_chat import ENGINES, THOUGHT, tool, xml

TEXT, COUNT, LIST = {"type": "string"}, {"type": "integer"}, {"type": "array"}
TOOLS = [tool("edit", old=TEXT, line=COUNT, tags=LIST), tool("read", path=TEXT)]
EDIT = xml(("edit", {"old": "    if x:\n        return 1\n", "line": 7, "tags": ["a"]}))
READS = xml(("read", {"path": "a.py"}), ("read", {"path": "b.py"}))
DIGITS = xml(("read", {"path": "007"}))
TAGGED = xml(("edit", {"old": "<p></parameter> é</p>"}))
CODE = 'Use this:\n\ndef f(x):\n    """Doc."""\n    return x < 2'


def ask(desk, answer, engine="vllm-server", request=(), **script):
    desk.lane("mine", engine, says={"Do it.": answer}, **script)
    turns = [{"role": "user", "content": "Do it. It has <p></parameter> é</p> in it."}]
    desk.traffic([{"messages": turns, "tools": TOOLS, "temperature": 0, **dict(request)}])
    (attempt,) = desk.run()
    return attempt


def found(attempt):
    return {failure.code: failure.class_ for failure in attempt.validation.failures}


def arguments(change):
    def fault(said, streamed):
        for call in said["calls"]:
            call["arguments"] = change(call["arguments"])

    return fault


def values(change):
    return arguments(lambda text: json.dumps({k: change(v) for k, v in json.loads(text).items()}))


def calls(change):
    return lambda said, streamed: said.update(calls=change(said["calls"]))


def sets(**fields):
    return lambda said, streamed: said.update(
        {k: v.format(**said) if v else v for k, v in fields.items()}
    )


def only(way, fault):
    return lambda said, streamed: fault(said, streamed) if streamed == (way == "streamed") else None


def split_in_two(own):
    return [own[0] | {"arguments": ""}, own[0] | {"id": None, "name": None}]


# Modelled on these public reports, where one is named.
FAULTS = {
    "vllm 48846, values stripped": (EDIT, values(lambda v: v.strip() if isinstance(v, str) else v), "call_altered"),
    "vllm 51697, arguments flushed twice": (EDIT, only("streamed", arguments(lambda text: text * 2)), "call_altered"),
    "vllm 54964, arguments encoded twice": (EDIT, arguments(json.dumps), "call_altered"),
    "vllm 33965, first brace lost": (EDIT, only("streamed", arguments(lambda text: text[1:])), "call_altered"),
    "vllm 33965, arguments emptied": (EDIT, only("streamed", arguments(lambda _: "{}")), "call_altered"),
    "vllm 33965, second call of a tool lost": (READS, only("streamed", calls(lambda own: own[:1])), "call_lost"),
    "vllm 46042, thinking tags in the content": (CODE, only("streamed", sets(content="<think>{reasoning}</think>{content}", reasoning="")), "stream_differs"),
    "vllm 46183, content spoiled with no call": (CODE, lambda said, _: said.update(content=said["content"].replace("    ", " ")), "text_altered"),
    "sglang 23071, a call split in two": (EDIT, only("streamed", calls(split_in_two)), "call_altered"),
    "mlx-lm 1448, parallel calls dropped": (READS, sets(calls=[]), "call_lost"),
    "Rapid-MLX 425, a stream drops its calls": (EDIT, only("streamed", sets(calls=[], finish="stop")), "call_lost"),
    "Rapid-MLX 1518, cut at a closing tag": (TAGGED, values(lambda v: v.partition("</parameter>")[0]), "call_altered"),
    "omlx 2332, an array as a string": (EDIT, values(lambda v: json.dumps(v) if isinstance(v, list) else v), "call_altered"),
    "omlx 893, escaped twice": (EDIT, values(lambda v: v.replace("\n", "\\n") if isinstance(v, str) else v), "call_altered"),
    "qwen-code 400, parallel calls merged": (READS, only("streamed", calls(lambda own: [c | {"index": 0} for c in own])), "call_lost"),
    "digits taken for a number": (DIGITS, values(int), "call_altered"),
    "another tool's name": (DIGITS, calls(lambda own: [own[0] | {"name": "edit"}]), "call_altered"),
    "one id for two calls": (READS, calls(lambda own: [c | {"id": "call_0"} for c in own]), "bad_call_id"),
    "no id in a whole answer": (EDIT, only("whole", calls(lambda own: [own[0] | {"id": ""}])), "bad_call_id"),
    "calls end in stop": (EDIT, only("streamed", sets(finish="stop")), "wrong_finish_reason"),
    "a whole answer loses its reasoning": (EDIT, only("whole", sets(reasoning="")), "stream_differs"),
    "reasoning filed as the answer": (CODE, sets(content="{reasoning}{content}", reasoning=""), "text_altered"),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_parsers_fault_is_the_engines_failure(desk, name):
    answer, fault, code = FAULTS[name]
    assert found(ask(desk, answer, fault=fault)).get(code) == "engine"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("answer", [EDIT, READS, DIGITS, TAGGED, CODE, f"Reading.\n{READS}"])
def test_the_healthy_twins_pass_both_ways(desk, engine, answer):
    attempt = ask(desk, answer, engine)
    assert found(attempt) == {}
    assert attempt.parsed.streamed != attempt.reparsed.streamed
    assert attempt.parsed.reasoning.strip() == "Let me see."
    assert attempt.token_ids[:-1] == [*map(ord, THOUGHT + answer)]
    assert attempt.text == (attempt.parsed.content if engine == "openai" else THOUGHT + answer)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fault_of_the_stream_alone_shows_on_every_dialect(desk, engine):
    fault = only("streamed", values(lambda v: v.strip() if isinstance(v, str) else v))
    assert "stream_differs" in found(ask(desk, EDIT, engine, fault=fault))


def test_an_older_llama_cpp_gives_its_ids_among_log_probabilities(desk):
    attempt = ask(desk, TAGGED, "llama-server", old=True)
    assert (found(attempt), attempt.text) == ({}, THOUGHT + TAGGED)


def test_other_tokens_in_the_second_answer_are_no_fault(desk):
    answers = iter([READS, EDIT])
    attempt = ask(
        desk, "@", slip=lambda raw: raw.replace("@", next(answers)) if "@" in raw else raw
    )
    assert (found(attempt), attempt.reparsed) == ({}, None)


def test_markup_left_in_the_content_is_found_whatever_the_prompt_says(desk):
    turns = [
        {"role": "user", "content": 'Write <minimax:tool_call> <invoke name=""> <parameter. Do it.'}
    ]
    fault = sets(content=READS, calls=[], finish="stop")
    assert "unparsed_call" in found(ask(desk, READS, request={"messages": turns}, fault=fault))


NAMED = {"tool_choice": {"type": "function", "function": {"name": "edit"}}}


@pytest.mark.parametrize(
    ("answer", "asked", "code"),
    [
        (xml(("rm_rf", {"path": "/"})), {}, "unknown_tool"),
        (xml(("edit", {"line": 3})), {}, "arguments_outside_schema"),
        ("No.", {"tool_choice": "required"}, "tool_choice_ignored"),
        (READS, NAMED, "tool_choice_ignored"),
        (READS, {"tool_choice": "none"}, "tool_choice_ignored"),
        (READS, {"parallel_tool_calls": False}, "tool_choice_ignored"),
        (READS, {"max_tokens": 120}, "truncated"),
        (f"{READS}\nThat is all.", {}, "text_altered"),
        (xml(("read", {"path": "the file the file the file the file the file the file "})), {}, "phrase_loop"),
        (xml(("read", {"path": "a.py</invoke"})), {}, "tool_markup"),
        (xml(("read", {"path": "src/ma\ufffdn.py"})), {}, "replacement_character"),
        ("I should check the file first. " * 9 + f"</think>{READS}", {}, "phrase_loop"),
    ],
)  # fmt: skip
def test_what_a_model_gets_wrong_is_its_behaviour(desk, answer, asked, code):
    failures = found(ask(desk, answer, request=asked))
    assert code in failures
    assert "engine" not in failures.values()


def test_a_call_with_a_nul_and_broken_arguments_fails_and_is_on_record(desk):
    fault = calls(lambda own: [own[0] | {"name": "rm_rf\0", "arguments": '{"path": '}])
    attempt = ask(desk, DIGITS, "openai", fault=fault)
    assert {"unknown_tool", "invalid_arguments"} <= found(attempt).keys()
    assert attempt.parsed.tool_calls[0].name == "rm_rf\0"


@pytest.mark.parametrize(
    ("engine", "parses", "flag"),
    [
        ("vllm-server", "refuses", "--enable-auto-tool-choice"),
        ("llama-server", False, "--jinja"),
        ("sglang", False, "--tool-call-parser"),
    ],
)
def test_preflight_names_the_flag_that_a_server_lacks(desk, engine, parses, flag):
    desk.lane("mine", engine, parses=parses)
    desk.traffic([{"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS}])
    assert desk.run() == []
    assert desk.result.status == "refused"
    assert flag in desk.result.error.message


def test_an_engine_with_no_parser_refuses_before_it_starts(desk):
    desk.workspace.write("lanes/mine.toml", 'engine = "vllm"\nmodel = "org/model"\n')
    desk.traffic([{"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS}])
    with pytest.raises(DefinitionError, match="no parser for their calls; use a server"):
        desk.run()
    assert not (desk.folder / "run").exists()


HISTORY = """
max_tokens = 200
tool_choice = "auto"
cases = [{ file = "a.py" }]
validators = [{ use = "calls_tool", name = "read", arguments = { path = "{{file}}" } }]
tools = [{ name = "read", parameters = { properties = { path = { type = "string" }, all = { type = "boolean" } } } }]
[[messages]]
role = "user"
content = "Look around."
[[messages]]
role = "assistant"
reasoning = "First the list."
tool_calls = [{ function = { name = "read", arguments = { path = ".", all = true } } }]
[[messages]]
role = "tool"
content = "Now read {{file}}."
"""


@pytest.mark.parametrize(
    ("path", "failures"), [("a.py", {}), ("b.py", {"wrong_arguments": "behaviour"})]
)
def test_a_task_holds_a_history_that_reaches_the_template_as_it_was(desk, path, failures):
    server = desk.lane("mine", says={"Now read a.py.": xml(("read", {"path": path}))})
    desk.workspace.write("tasks/look.toml", HISTORY)
    (attempt,) = desk.run("look")
    prompt = "".join(map(chr, attempt.prompt_token_ids))
    assert found(attempt) == failures
    assert "First the list.\n</think>\n\n" + xml(("read", {"path": ".", "all": True})) in prompt
    assert prompt.index('"path"') < prompt.index('"all"')
    _, called, result = server.chats[-1]["messages"]
    assert result["tool_call_id"] == called["tool_calls"][0]["id"]


def test_the_parsed_hash_covers_calls_and_not_their_ids(desk):
    counter = iter(range(100))
    turns = [{"role": "user", "content": "Do it."}]
    desk.traffic([{"messages": turns, "tools": TOOLS, "temperature": 0}])
    desk.lane("mine", "openai", says={"Do it.": DIGITS})
    desk.run(repeat=3)
    assert desk.result.tasks["traffic"].stability["parsed"].stable is True
    desk.lane("mine", "openai", says={"Do it.": DIGITS}, fault=values(lambda _: str(next(counter))))
    desk.run(repeat=3, folder="again")
    assert desk.result.tasks["traffic"].stability["parsed"].stable is False


@pytest.mark.parametrize(
    ("answer", "failures"), [('{"n": 3}', {}), ('{"n": "3"}', {"outside_grammar": "engine"})]
)
def test_a_response_format_holds_after_the_reasoning(desk, answer, failures):
    schema = {"type": "object", "properties": {"n": COUNT}}
    asked = {
        "tools": None,
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }
    assert found(ask(desk, answer, request=asked)) == failures
