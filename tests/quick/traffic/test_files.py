"""Reading traffic files, and drawing a sample from them."""

import json

import pytest

from laneproof.definitions.suite import Suite
from laneproof.definitions.task_file import TaskFlags, load_task
from laneproof.definitions.traffic import about_traffic
from laneproof.errors import DefinitionError
from laneproof.keys import key_of
from support.scripted_chat import tool

TOOL = tool("read", path={"type": "string"})
ASK = {"role": "user", "content": "Open {{café}}."}
CALL = {"function": {"name": "read", "arguments": '{"path": "a"}'}}
BODY = {"messages": [ASK], "tools": [TOOL]}
LINE = json.dumps(BODY, ensure_ascii=False)


@pytest.fixture
def load(desk):
    def loaded(content, name="traffic.jsonl", **flags):
        is_text = isinstance(content, str | bytes)
        desk.workspace.write(name, content) if is_text else desk.traffic(content, name)
        return load_task(Suite.at(), name, TaskFlags(**flags))

    return loaded


def test_every_format_gives_the_same_request_and_recorded_answer(load):
    tuned = {**BODY, "messages": [ASK, {"role": "assistant", "tool_calls": [CALL]}]}
    batch = {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": tuned}
    call = json.dumps({"name": "read", "arguments": {"path": "a"}})
    turns = [{"from": "human", "value": ASK["content"]}, {"from": "function_call", "value": call}]
    shared = {"conversations": turns, "tools": json.dumps([TOOL["function"]])}
    tasks = [load([tuned]), load([batch]), load(json.dumps([shared], indent=2), "traffic.json")]
    for request in (task.cases[0].request for task in tasks):
        assert request.conversation.body() == BODY
        assert request.answer["tool_calls"][0]["function"] == CALL["function"]
    assert all(task.private for task in tasks)


@pytest.mark.parametrize(
    "saved",
    [
        f"{LINE}\r\n\r\n{LINE}",
        f"\ufeff{LINE}\n\ufeff{LINE}\n",
        f"{LINE}\r\n{LINE}\r\n".encode("utf-16"),
        json.dumps([BODY, BODY], indent=1),
        2 * json.dumps(BODY, indent=1),
    ],
)
def test_a_file_as_people_save_it_is_the_same_task(load, saved):
    assert key_of(load(saved)) == key_of(load([BODY, BODY]))


def test_requests_across_the_readers_chunks_are_whole(load, monkeypatch):
    bodies = [{"messages": [{"role": "user", "content": "é" * n}]} for n in range(1, 40)]
    monkeypatch.setattr("laneproof.definitions.json_stream._CHUNK", 7)
    for text in (json.dumps(bodies, indent=1), "\n".join(map(json.dumps, bodies))):
        assert [case.request.conversation.body() for case in load(text).cases] == bodies


def test_the_order_of_keys_is_part_of_a_request(load):
    tools = (
        {"name": "f", "parameters": {"properties": dict.fromkeys(k, True)}} for k in ("ab", "ba")
    )
    one, other = (load([{**BODY, "tools": [own]}]) for own in tools)
    assert key_of(one) != key_of(other)


def test_each_request_is_sent_with_its_own_settings(desk):
    server = desk.lane("mine")
    own = {"temperature": 0.4, "top_k": 7, "max_completion_tokens": 99.0, "stop": "END"}
    desk.traffic([{"messages": [ASK], **own}, {"messages": [ASK]}])
    _, second = desk.run(repeat=2)
    sent = server.chats[0]
    assert (sent["temperature"], sent["top_k"], sent["max_tokens"]) == (0.4, 7, 99)
    assert (sent["stop"], sent["messages"]) == (["END"], [ASK])
    assert second.max_tokens == 4096 - len(second.prompt_token_ids) - 1
    assert not second.sampling.greedy
    for attempt in desk.run(repeat=2, folder="flags", sampling={"temperature": 0}, max_tokens=70):
        assert (attempt.sampling.greedy, attempt.max_tokens) == (True, 70)


def test_what_is_skipped_or_not_sent_is_said(load):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}
    task = load(
        [
            {**BODY, "verbosity": "low", "presence_penalty": 0, "model": "m"},
            {"messages": [picture]},
            {"url": "/v1/embeddings", "body": {"input": "x"}},
            {**BODY, "logit_bias": {"5": 9}},
            {**BODY, "tools": [tool("read", path={"type": "str"})]},
        ]
    )
    said = "\n".join(about_traffic(task, {}))
    assert len(task.cases) == 1
    for part in ("images", "(line 2)", "another endpoint", "logit_bias", "a schema", "(line 5)"):
        assert part in said
    assert "1 of the file's 5 requests" in said
    assert said.endswith('not sent: "verbosity"')


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[:-9], "not valid JSON"),
        ('"hello"', "a request is a JSON object"),
        ('{"mesages": []}', 'is it "mesages"'),
        (LINE.replace("user", "usr"), 'did you mean "user"'),
        (LINE.replace('"tools"', '"temperature": "hot", "tools"'), "temperature"),
        (LINE.replace('"tools"', '"max_tokens": 0, "tools"'), "max_tokens"),
        (LINE.replace('"tools"', '"messages": [], "tools"'), "messages"),
        (LINE.replace('"tools"', '"tool_choice": "any", "tools"'), "tool_choice"),
        (LINE.replace('"tools"', '"response_format": {"type": "x"}, "tools"'), "response_format"),
        (LINE.replace("é", "\\ud800"), "surrogate"),
        (LINE.replace("é", "\udce9"), "byte 0xe9 is not UTF-8"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(load, line, cause):
    with pytest.raises(DefinitionError, match=rf"traffic\.jsonl, line 3: .*{cause}"):
        load(f"{LINE}\n\n{line}\n{LINE}\n".encode(errors="surrogateescape"))


def test_an_array_that_was_cut_short_is_refused(load):
    with pytest.raises(DefinitionError, match="the array must end"):
        load(f"[{LINE},\n{LINE},\n")


def test_a_sample_is_seeded_and_has_the_rare_kinds(load):
    requests = [{"messages": [{"role": "user", "content": f"Say {n:04}."}]} for n in range(2000)]
    requests[700] = {**BODY, "tool_choice": "required"}
    requests[1500] = {"messages": [{"role": "user", "content": "long " * 900}]}
    requests[1900]["temperature"] = 0
    chosen = [int(case.id) for case in load(requests, sample=20).cases]
    assert len(set(chosen)) == 20
    assert {701, 1501, 1901} < set(chosen)
    assert chosen == [int(case.id) for case in load(requests, "copy.jsonl", sample=20).cases]


def test_a_task_file_gives_a_lines_fields_to_its_validators(desk):
    desk.lane("mine", says={"Open": "It is 42."})
    desk.traffic({"messages": [ASK], "expected": word} for word in ("42", "43"))
    validators = 'validators = [{ use = "text_contains", value = "{{expected}}" }]'
    desk.workspace.write("tasks/own.toml", f'requests = "../traffic.jsonl"\n{validators}\n')
    assert [each.outcome for each in desk.run("own", repeat=2)] == ["accepted", "rejected"]
