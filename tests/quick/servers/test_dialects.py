"""What each dialect sends, and what it makes of the many shapes of a sound reply."""

import json

import pytest

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import Sampling
from laneproof.errors import DefinitionError
from support.scripted_server import EOS, decode

REGEX = Grammar(name="word", kind="regex", text="ready")
SCHEMA = {"type": "object"}
JSON = Grammar(name="any", kind="json_schema", text=json.dumps(SCHEMA))
TEXT = 'né 你好 🙂\u2028"data: [DONE]"\n\nerror'

SHAPES = {
    "CRLF": {"newline": "\r\n"},
    "CR": {"newline": "\r"},
    "comments": {"before_each": ": keep-alive\n\n: more\n"},
    "named events": {"before_each": "id: 1\nretry: 5\nevent: message\n"},
    "pings": {"insert": 'event: ping\ndata: {"type": "ping"}\n\ndata:\n\n'},
    "a byte at a time": {"bytes_per_write": 1, "newline": "\r\n", "tokens_per_event": 9},
    "several tokens an event": {"tokens_per_event": 4},
    "unframed": {"chunked": False},
    "the wrong content type": {"content_type": "application/json"},
    "no end mark": {"done": False},
}


def sent(bench, *names):
    return [bench.server.requests[-1].get(name) for name in names]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_answer_is_the_same_however_it_is_framed(bench, dialect, shape):
    done = bench.attach(dialect, every={"text": TEXT, **SHAPES[shape]}).launch().generate()

    assert (done.text, done.finish_reason) == (TEXT, "stop")
    assert done.token_ids == [*map(ord, TEXT), EOS]
    assert done.generated_tokens == len(TEXT) + 1


@pytest.mark.parametrize("size", [None, 1, 3])
def test_the_end_mark_ends_a_stream_that_is_held_open(bench, size):
    bench.attach(every={"then": "ping", "bytes_per_write": size}).launch()
    assert bench.generate().elapsed_s < bench.engine._endpoint.deadlines.attempt_s


def test_a_byte_order_mark_may_begin_the_stream(bench):
    body = '\ufeffdata: {"choices": [{"text": "ready", "finish_reason": "stop"}]}\n\ndata:[DONE]'
    assert bench.attach(every={"body": body}).launch().generate().text == "ready"


def test_the_first_token_comes_before_the_end(bench, dialect):
    done = bench.attach(dialect).launch().generate()
    assert 0 < done.first_token_s < done.elapsed_s


@pytest.mark.parametrize("quirk", [{"streams": False}, {"tokens_per_event": 99}], ids=str)
def test_an_answer_in_one_piece_has_no_time_to_first_token(bench, quirk):
    done = bench.attach(**quirk).launch().generate()
    assert (done.text, done.generated_tokens, done.first_token_s) == ("ready", 6, None)


@pytest.mark.parametrize(
    ("given", "recorded"), [("eos_token", "stop"), ("content_filter",) * 2, (None, None)]
)
def test_only_a_finish_known_to_mean_stop_is_one(bench, given, recorded):
    bench.attach(every={"finish_reason": given}).launch()
    assert bench.generate().finish_reason == recorded


def test_a_spent_budget_is_reported(bench, dialect):
    done = bench.attach(dialect).launch().generate(max_tokens=3)
    assert (done.text, done.finish_reason) == ("rea", "length")


def test_tokens_are_counted_from_ids_or_usage_and_never_from_chunks(bench, workspace):
    at = {2: {"ids": False}, 3: {"usage": False}, 4: {"ids": False, "usage": False, "done": False}}

    result = bench.attach(every={"tokens_per_event": 2}, at=at).run(repeat=4)

    counted = [a["tok_s"] and round(a["tok_s"] * a["elapsed_s"]) for a in workspace.attempts()]
    assert counted == [6, 6, 6, None]
    assert result.passed
    assert result.metrics.effective_accepted_output_tok_s is None
    assert result.metrics.decode_tok_s is None


def test_ids_that_disagree_with_the_count_are_not_kept(bench, dialect):
    assert bench.attach(dialect, every={"miscount": 2}).launch().generate().token_ids is None


@pytest.mark.parametrize("engine", ["vllm-server", "llama-server"])
def test_a_prefill_is_the_end_of_the_prompts_ids(bench, engine):
    bench.attach(engine).launch().generate({"system": "Be brief.", "prefill": "I am "})
    assert decode(*sent(bench, "prompt")) == "[system]Be brief.[user]Say ready.[assistant]I am "


def test_a_prefill_is_a_message_to_continue(bench):
    bench.attach().launch().generate({"prefill": "I am "})
    messages, *flags = sent(bench, "messages", "continue_final_message", "add_generation_prompt")
    assert messages[-1] == {"role": "assistant", "content": "I am "}
    assert flags == [True, False]


def test_a_raw_prompt_goes_as_written_and_has_no_echo_to_remove(bench):
    done = bench.attach().launch().generate({"format": "raw", "prefill": "re"}, echoed=True)
    assert (sent(bench, "prompt"), done.text) == (["Say ready.re"], "ready")


@pytest.mark.parametrize(
    ("engine", "lane", "grammar", "field", "value"),
    [
        ("vllm-server", {}, REGEX, "structured_outputs", {"regex": "ready"}),
        ("vllm-server", {}, JSON, "structured_outputs", {"json": JSON.text}),
        ("llama-server", {}, JSON, "json_schema", SCHEMA),
        ("openai", {"regex_field": "regex"}, REGEX, "regex", "ready"),
        (
            "openai",
            {"regex_field": "a.b.regex", "extra_body": {"a": {"c": 1}}},
            REGEX,
            "a",
            {"b": {"regex": "ready"}, "c": 1},
        ),
        (
            "openai",
            {},
            JSON,
            "response_format",
            {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
        ),
    ],
)
def test_a_grammar_goes_in_the_servers_own_field(bench, engine, lane, grammar, field, value):
    bench.attach(engine, lane).launch().generate(grammar=grammar)
    assert sent(bench, field) == [value]


@pytest.mark.parametrize(
    ("engine", "lane"),
    [("llama-server", {}), ("openai", {"regex_field": "grammar", "regex_syntax": "gbnf"})],
)
def test_llama_cpp_gets_a_regex_as_gbnf(bench, engine, lane):
    bench.attach(engine, lane).launch().generate(grammar=REGEX)
    assert sent(bench, "grammar")[0].startswith("root ::=")


def test_the_text_ends_with_its_stop_string(bench, dialect):
    done = bench.attach(dialect, every={"text": "one; two"}).launch().generate(stop=["!", ";"])
    assert (done.text, done.finish_reason, *sent(bench, "stop")) == ("one;", "stop", ["!", ";"])


@pytest.mark.parametrize(("stop_field", "stop"), [("matched_stop", [";"]), (None, None)])
def test_a_server_gets_stop_strings_only_if_it_says_which_it_met(bench, stop_field, stop):
    bench.attach(stop_field=stop_field, every={"text": "one; two"}).launch()
    assert bench.generate(stop=[";"]).text == "one;"
    assert sent(bench, "stop") == [stop]


def test_sampling_and_extra_fields_reach_the_server(bench, dialect):
    given = {"temperature": 0.7, "top_p": 0.9, "top_k": 40, "min_p": 0.05, "seed": 11}
    penalty = "repeat_penalty" if dialect == "llama-server" else "repetition_penalty"

    bench.attach(dialect, {"extra_body": {"priority": 3}}).launch()
    bench.generate(sampling=Sampling(**given, repetition_penalty=1.1))

    assert sent(bench, *given, penalty, "priority") == [*given.values(), 1.1, 3]


def test_llama_cpps_penalty_reaches_back_over_all_of_the_text(bench):
    bench.attach("llama-server").launch()
    done = bench.generate(max_tokens=40, sampling=Sampling(repetition_penalty=1.2))
    assert bench.server.requests[-1]["repeat_last_n"] == done.prompt_tokens + 40


def test_a_server_that_takes_only_openais_own_fields_can_be_used(bench):
    bench.attach(refuses=["return_token_ids", "top_k", "min_p", "repetition_penalty"]).launch()
    done = bench.generate()
    assert (done.text, done.token_ids, done.generated_tokens) == ("ready", None, 6)
    assert not bench.engine.info.capabilities.token_ids


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_reasoning_is_kept_apart_from_the_answer(bench, name):
    done = bench.attach(every={"reasoning": "hmm", "reasoning_field": name}).launch().generate()
    assert (done.reasoning, done.text, done.generated_tokens) == ("hmm", "ready", 9)


def test_cached_tokens_are_reported_and_a_cold_request_has_none(bench, dialect):
    bench.attach(dialect).launch()
    cached = [bench.generate(cold=cold).cached_tokens for cold in (False, False, True, True)]
    assert cached == [0, 8, 0, 0]
    salts = [body.get("cache_salt") for body in bench.server.requests[2:]]
    assert dialect == "llama-server" or salts[0] != salts[1]


def test_drafts_are_reported_for_each_request(bench, dialect):
    bench.attach(dialect, drafts=[8, 5]).launch()
    drafts = [
        (d.draft_tokens, d.accepted_draft_tokens) for d in (bench.generate(), bench.generate())
    ]
    assert drafts == [(8, 5), (8, 5)]


@pytest.mark.parametrize(
    ("suffix", "path"),
    [
        ("/v1/", "/v1/chat/completions"),
        ("/proxy/v1", "/proxy/v1/chat/completions"),
        ("/v1?api-version=1", "/v1/chat/completions?api-version=1"),
    ],
)
def test_a_base_url_keeps_its_path_and_query(bench, suffix, path):
    bench.attach().lane["base_url"] += suffix
    bench.launch().generate()
    assert bench.server.paths[-1] == path


def test_a_server_without_the_api_is_the_lanes_mistake(bench, dialect):
    bench.attach(dialect, lacks=["/v1/models", "/props"])
    with pytest.raises(DefinitionError, match="answered 404"):
        bench.launch()
