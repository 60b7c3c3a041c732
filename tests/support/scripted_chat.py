"""The scripted server with a model of MiniMax's shape: thinking always opens, and calls are XML.

Its chat endpoint parses as a healthy server does, and then a test's `fault` may spoil the result.
It also scores, as vLLM does, and expects just what its model would say.
"""

import json
import re
import uuid

from support.played import right_answer
from support.scripted_server import EOS, decode, encode
from support.scripted_sglang import ScriptedSglang, SglangHandler

TURN, END, OPEN = "]~b]", "[e~[\n", "]~b]ai\n<think>\n"
THOUGHT = "Let me see.\n</think>\n\n"
ENGINES = ["vllm-server", "llama-server", "sglang", "openai"]
BRIEF = {
    "launches": 1,
    "scenarios": False,
    "repeat": 4,
    "paired": {"margin": 0.3},
    "probes": {"requests": 4, "long": [], "sampled": []},
    "reference": {"own_cache": False, "known_answers": []},
}
"""A policy that such a server can meet."""


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": [*properties][:1]}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def xml(*calls):
    """Each call is a name and its arguments."""
    lines = []
    for name, arguments in calls:
        bare = {k: v if isinstance(v, str) else json.dumps(v) for k, v in arguments.items()}
        values = (f'<parameter name="{key}">{text}</parameter>' for key, text in bare.items())
        lines += [f'<invoke name="{name}">', *values, "</invoke>"]
    return "\n".join(["<minimax:tool_call>", *lines, "</minimax:tool_call>"])


def template(body):
    text = f"{TURN}system\n" + "".join(
        f"<tool>{json.dumps(t)}</tool>" for t in body.get("tools", ())
    )
    for turn in body["messages"]:
        text += f"{END}{TURN}{turn['role']}\n"
        if reasoning := turn.get("reasoning_content"):
            text += f"<think>\n{reasoning}\n</think>\n\n"
        text += turn.get("content") or ""
        if calls := [call["function"] for call in turn.get("tool_calls", ())]:
            text += xml(*((call["name"], json.loads(call["arguments"])) for call in calls))
    return text + END + OPEN


def parse(raw, tools, is_cut):
    reasoning, _, answer = raw.partition("</think>")
    content, _, block = answer.partition("<minimax:tool_call>") if tools else (answer, "", "")
    schemas = {t["function"]["name"]: t["function"]["parameters"]["properties"] for t in tools}
    calls = []
    for name, inner in re.findall(r'(?s)<invoke name="(.*?)">(.*?)</invoke>', block):
        values = re.findall(r'(?s)<parameter name="(.*?)">(.*?)</parameter>\n(?=<par|\Z)', inner)
        types = {key: own["type"] for key, own in schemas.get(name, {}).items()}
        typed = {k: v if types.get(k, "string") == "string" else json.loads(v) for k, v in values}
        calls.append({"id": uuid.uuid4().hex, "name": name, "arguments": json.dumps(typed)})
    finish = "length" if is_cut else "tool_calls" if calls else "stop"
    return {"content": content.strip(), "reasoning": reasoning, "calls": calls, "finish": finish}


class ScriptedChat(ScriptedSglang):
    def __init__(self, engine, says=(), fault=None, slip=None, parses=True, old=False, **script):
        """`says` gives the model's answer by a phrase of the last turn. `slip` spoils its text."""
        super().__init__(logprobs={"sglang": -1e-6, "llama-server": []}.get(engine), **script)
        self.RequestHandlerClass = ChatHandler
        self.engine, self.says, self.parses, self.old = engine, dict(says), parses, old
        self.fault, self.slip = fault or (lambda said, streamed: None), slip or (lambda raw: raw)
        self.chats = []

    def model(self, prompt):
        asked, _, begun = prompt.rpartition(OPEN)
        last = asked.rpartition(TURN)[2]
        answer = next((own for phrase, own in self.says.items() if phrase in last), None)
        if "qz7_get_weather" in asked:
            answer = xml(("qz7_get_weather", {"city": "Oslo"}))
        answer = right_answer(last) if answer is None else answer
        if begun.startswith("</think>\n\n"):
            return answer[len(begun) - len("</think>\n\n") :]
        return (answer if "</think>" in answer else THOUGHT + answer)[len(begun) :]

    def step_for(self, body, prompt):
        step = super().step_for(body, prompt)
        step.text = self.slip(self.model(prompt))
        return step

    def facts(self, path, body):
        if path == "/apply-template":
            return {"prompt": template(body)}
        if path == "/tokenize" and "messages" in body:
            return {"tokens": encode(template(body))}
        if path == "/detokenize":
            return dict.fromkeys(["prompt", "content", "text"], decode(body["tokens"]))
        if path == "/version":
            return {"version": self.url}
        if path == "/server_info" and self.engine != "sglang":
            return {"vllm_config": {"compilation_config": {"mode": 0, "cudagraph_mode": 0}}}
        return super().facts(path, body)

    def scores(self, ids):
        text = decode(ids)
        start = text.rfind(OPEN) + len(OPEN)
        start += len("</think>\n\n") * text.startswith("</think>\n\n", start)
        wanted = [*ids[:start], *encode(self.model(text[:start])), *[EOS] * len(ids)]
        rows = [{1: -40.0, got: -20.0, best: -1e-6} for got, best in zip(ids, wanted, strict=False)]
        rows = [{i: {"logprob": p} for i, p in row.items()} for row in rows[1:]]
        return {"choices": [{"prompt_logprobs": [None, *rows]}]}


class ChatHandler(SglangHandler):
    def route(self, body):
        server = self.server
        if "prompt_logprobs" in body:
            return self.whole(200, server.scores(body["prompt"]))
        if self.path != "/v1/chat/completions":
            return super().route(body)
        streamed, tools = body.get("stream", False), body.get("tools", [])
        if tools and server.parses == "refuses":
            return self.refuse(400, '"auto" tool choice requires a parser')
        if streamed and server.engine == "sglang" and body.get("return_token_ids"):
            return self.refuse(400, "return_token_ids is not supported with streaming")
        server.chats.append(body)
        prompt = template(body)
        raw = server.model(prompt)
        if "qz7" in json.dumps(body.get("response_format")):
            raw = "Hm, hm, " * 5 + THOUGHT + '{"qz7": "kxw"}'
        budget = body.get("max_tokens") or body["n_predict"]
        ids = [*encode(raw if "qz7" in prompt else server.slip(raw)), EOS][:budget]
        raw = decode(ids).removesuffix("</s>")
        said = parse(raw, tools if server.parses else [], is_cut=ids[-1] != EOS)
        if not re.search("qz7|Hello|Recite", prompt):
            server.fault(said, streamed)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        choice, top = self.tokens(body, ids, streamed)
        choice["finish_reason"] = said["finish"]
        calls = [
            {
                "index": call.get("index", n),
                "id": call["id"],
                "function": {key: call[key] for key in ("name", "arguments")},
            }
            for n, call in enumerate(said["calls"])
        ]
        words = {"content": said["content"], "reasoning_content": said["reasoning"]}
        if not streamed:
            choice["message"] = words | {"tool_calls": calls}
            return self.whole(200, {"choices": [choice], "usage": usage, **top})
        deltas = [words]
        for call in calls:
            arguments = call["function"].pop("arguments")
            halves = (
                {"index": call["index"], "function": {"arguments": half}}
                for half in (arguments[:5], arguments[5:])
            )
            deltas += [{"tool_calls": [part]} for part in (call, *halves)]
        events = [{"choices": [{"delta": delta}]} for delta in deltas]
        events.append({"choices": [choice | {"delta": {}}], "usage": usage})
        return self.stream([*map(json.dumps, events), "[DONE]"], server.step_for({}, "Hello"))

    def tokens(self, body, ids, streamed):
        """What a choice says of them, and what the answer says beside its choices."""
        engine, shown = self.server.engine, [{"token": decode([i]), "logprob": 0} for i in ids]
        if engine == "llama-server":
            shown = [{"id": i, **entry} for i, entry in zip(ids, shown, strict=True)]
            verbose = body.get("verbose") and not (streamed or self.server.old)
            choice = {"logprobs": {"content": shown[:: 1 + streamed]}} if "n_probs" in body else {}
            return choice, {"__verbose": {"tokens": ids}} if verbose else {}
        if engine == "sglang":
            return {"logprobs": {"content": shown}} if streamed else {"response_token_ids": ids}, {}
        return {"token_ids": ids} if body.get("return_token_ids") else {}, {}
