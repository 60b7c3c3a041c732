"""A loopback server that speaks vLLM's, llama.cpp's and OpenAI's dialects, and follows a script.

In a test: `with ScriptedServer(**script) as server`. As a lane's command:
`python scripted_server.py FOLDER --host HOST --port PORT`, with `server.json` in FOLDER.

A token is a character. A script is a dict of quirks (see `Quirks`). Those at its top hold for
every request; those under `every` for a task's requests, and under `at` for the nth of these.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

EOS = 0x110001
PATIENCE_S = 60
BUDGETS = ("max_tokens", "max_completion_tokens", "n_predict")
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"


@dataclass
class Quirks:
    # What the model does.
    text: str = "ready"
    reasoning: str = ""
    recital: str | None = None
    """Its answer to preflight's question, if not the alphabet."""
    finish_reason: str | None = "stop"
    grammar: str = "enforced"
    """Or "ignored", "refused", "as_reasoning" or "in_prompt"."""
    prefill: str = "continued"
    """Or "echoed", "dropped", "refused" or "as_reasoning"."""
    turn_end: str = ""
    """What the template puts after a prefill that it does not continue."""
    ignores_budget: bool = False
    context: int = 4096
    # What the server has, and tells.
    key: str | None = None
    refuses: list = field(default_factory=list)
    """Request fields that get a 400."""
    refusal: str = "Unrecognized request argument: {}"
    models: list = field(default_factory=lambda: [{"id": "scripted"}])
    answers_as: str | None = None
    lacks: list = field(default_factory=list)
    """Paths that get a 404."""
    ids: bool = True
    usage: bool = True
    miscount: int = 1
    loses: str = ""
    """Characters that are left out of the stream, though their ids are sent."""
    stop_field: str | None = "stop_reason"
    reasoning_field: str = "reasoning_content"
    logprobs: object = None
    last_choice: dict = field(default_factory=dict)
    drafts: list | None = None
    """Proposed and accepted, in each request."""
    # How it is sent.
    tokens_per_event: int = 1
    bytes_per_write: int | None = None
    newline: str = "\n"
    before_each: str = ""
    content_type: str = "text/event-stream"
    chunked: bool = True
    streams: bool = True
    done: bool = True
    # What goes wrong.
    status: int = 200
    body: str | None = None
    retry_after: str | None = None
    insert: str = ""
    """Sent after the second event."""
    keep: int | None = None
    """Events to send, as the end of a slice."""
    then: str = "end"
    """Or "cut", "stall", "flood", "ping" or "die"."""
    hangs: bool = False
    hangs_up: bool = False
    log: str = ""
    gather: int = 0
    """Answer only once this many requests have been in flight together."""


@dataclass
class Answer:
    text: str
    reasoning: str
    echo: str
    ids: list
    finish_reason: str | None
    stop: str | None
    prompt_tokens: int
    cached_tokens: int


def template(messages, turn_end=""):
    prefill = messages[-1]["content"] + turn_end if messages[-1]["role"] == "assistant" else ""
    turns = [f"[{m['role']}]{m['content']}" for m in messages if m["role"] != "assistant"]
    return "".join(turns) + "[assistant]" + prefill


def encode(text):
    return [*map(ord, text)]


def decode(ids):
    return "".join("</s>" if i >= EOS else chr(i) for i in ids)


def grammar_of(body):
    names = ["structured_outputs", "response_format", "grammar", "json_schema", "regex"]
    return next((str(body[name]) for name in names if name in body), None)


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=0, *, every=None, at=None, loading=0, unready=0, **quirks):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.quirks, self.every, self.loading = quirks, every or {}, loading
        self.unready = unready  # unlike `loading`, for any path
        self.at = {int(number): step for number, step in (at or {}).items()}
        self.requests, self.paths, self.keys = [], [], set()
        self.tunnels, self.tls = [], None
        self.prompts, self.drafts = set(), [0, 0]
        self.in_flight = self.most_in_flight = 0
        self.changed = threading.Condition()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def step_for(self, body, prompt):
        if "Hello" in prompt or "Recite the alphabet" in prompt:
            return Quirks(**self.quirks)
        with self.changed:
            self.requests.append(body)
            return Quirks(**self.quirks | self.every | self.at.get(len(self.requests), {}))

    def gather(self, wanted):
        with self.changed:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self.changed.notify_all()
            self.changed.wait_for(lambda: self.most_in_flight >= wanted, PATIENCE_S)
        time.sleep(0.05 if wanted else 0)  # room for one request too many to show
        with self.changed:
            self.in_flight -= 1

    def answer(self, body, prompt, step):
        messages, grammar = body.get("messages", [{"role": None}]), grammar_of(body)
        prefill = messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
        if prefill and step.prefill == "dropped":
            prompt = template(messages[:-1])
        text, reasoning = step.text, step.reasoning
        if "Recite the alphabet" in prompt:
            text = step.recital or (" G, H, I, J" if prompt.endswith("F,") else "A, B, C, D")
            if grammar and step.grammar != "ignored":
                text = '{"qz7": "kxw"}' if "object" in grammar else "qz7-kkxw"
        if (grammar and step.grammar == "as_reasoning") or (
            prefill and step.prefill == "as_reasoning"
        ):
            text, reasoning = "", text
        prompt += grammar if grammar and step.grammar == "in_prompt" else ""

        stop = next((stop for stop in body.get("stop", []) if stop in text), None)
        text = text.partition(stop)[0] if stop else text
        ids = encode(reasoning + text) + (encode(stop) if stop else [EOS])
        budget, finish_reason = next(filter(None, map(body.get, BUDGETS))), step.finish_reason
        if len(ids) > budget and not step.ignores_budget:
            ids, finish_reason, stop = ids[:budget], "length", None
            text, reasoning = text[: max(budget - len(reasoning), 0)], reasoning[:budget]

        warm = prompt in self.prompts and body.get("cache_prompt", "cache_salt" not in body)
        self.prompts.add(prompt)
        self.drafts = [a + b for a, b in zip(self.drafts, step.drafts or [0, 0], strict=True)]
        echo = prefill if step.prefill == "echoed" else ""
        return Answer(text, reasoning, echo, ids, finish_reason, stop, len(prompt), 8 * warm)

    def facts(self, path, body):
        """The answer to anything but a generation."""
        match path:
            case "/v1/models":
                quirks = Quirks(**self.quirks)
                return {"data": [{**m, "max_model_len": quirks.context} for m in quirks.models]}
            case "/props":
                return {"model_path": "scripted.gguf", "build_info": "b1", "eos_token": "</s>"}
            case "/version":
                return {"version": "1.0"}
            case "/server_info":
                return {"vllm_config": {"compilation_config": {"mode": 0, "cudagraph_mode": 0}}}
            case "/metrics":
                counts = zip(["draft", "accepted"], self.drafts, strict=True)
                lines = [f'vllm:spec_decode_num_{k}_tokens_total{{a="b"}} {n}.0' for k, n in counts]
                return "\n".join(lines) if self.quirks.get("drafts") else ""
            case "/apply-template":
                return {"prompt": template(body["messages"])}
            case "/tokenize":
                text = template(body["messages"]) if "messages" in body else body.get("prompt")
                return {"tokens": encode(body.get("content", text))}
            case "/detokenize":
                return dict.fromkeys(["prompt", "content"], decode(body["tokens"]))
        return None


def ranked(token):
    """The model expects whatever token it is shown, and holds the 19 after it for rivals."""
    return {token + rank: -0.1 - rank for rank in range(20)}


def vllm_scores(body):
    """With a row for each token of the prompt too. After the prompt it expects "y"."""
    rows = (
        {
            i: {"logprob": p - 1 / 3e9, "rank": rank, "decoded_token": decode([i])}
            for rank, (i, p) in enumerate(ranked(token).items(), 1)
        }
        for token in body["prompt"][1:]
    )
    choice = {"prompt_logprobs": [None, *rows]}
    if body.get("logprobs") and body["return_tokens_as_token_ids"]:
        top = {f"token_id:{i}": p for i, p in ranked(ord("y")).items()}
        choice["logprobs"] = {"top_logprobs": [top]}
    return {"choices": [choice]}


def pieces(answer, step):
    """Each event's ids, reasoning and text."""
    thought, size = len(answer.reasoning), step.tokens_per_event
    for at in range(0, len(answer.ids), size):
        text = answer.text[max(at - thought, 0) : max(at + size - thought, 0)]
        text = "".join(char for char in text if char not in step.loses)
        ids = answer.ids[at : at + size] if step.ids else []
        yield ids, answer.reasoning[at : at + size], answer.echo * (at == 0) + text


def timings(answer, step):
    drafts = zip(["draft_n", "draft_n_accepted"], step.drafts or [], strict=False)
    return {"cache_n": answer.cached_tokens, **dict(drafts)}


def llama_events(answer, step):
    events = [
        {"content": text, "tokens": ids, "stop": False, "completion_probabilities": step.logprobs}
        for ids, _, text in pieces(answer, step)
    ]
    stop_type = "word" if answer.stop else {"stop": "eos", "length": "limit"}[answer.finish_reason]
    last = {
        "content": "",
        "tokens": [],
        "stop": True,
        "stop_type": stop_type,
        "stopping_word": answer.stop or "",
        "tokens_predicted": len(answer.ids) * step.miscount,
        "tokens_evaluated": answer.prompt_tokens,
        "tokens_cached": answer.prompt_tokens + len(answer.ids),
        "timings": timings(answer, step),
    }
    return [*events, last]


def openai_events(answer, step, body):
    if body.get("include_stop_str_in_output") and answer.finish_reason == "stop":
        answer.text += answer.stop or ""
    choices = []
    for ids, reasoning, text in pieces(answer, step):
        said = {"content": text, step.reasoning_field: reasoning or None}
        chat = {"delta" if step.streams else "message": said}
        choice = {"index": 0, "logprobs": step.logprobs, "finish_reason": None}
        choice |= chat if "messages" in body else {"text": text}
        choices.append(choice | ({"token_ids": ids} if ids and "return_token_ids" in body else {}))
    choices[-1]["finish_reason"] = answer.finish_reason
    choices[-1] |= ({step.stop_field: answer.stop} if step.stop_field else {}) | step.last_choice
    events = [
        {"choices": [choice], "model": step.answers_as or body["model"]} for choice in choices
    ]
    usage = {
        "prompt_tokens": answer.prompt_tokens,
        "completion_tokens": len(answer.ids) * step.miscount,
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
    }
    totals = {"usage": usage} | ({"timings": timings(answer, step)} if step.drafts else {})
    if not step.streams:
        return [events[0] | totals]
    return [*events, {"choices": [], **totals}] if step.usage else events


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            length = int(self.headers.get("Content-Length", 0))
            self.route(json.loads(self.rfile.read(length) or "{}"))

    do_POST = do_GET

    def do_CONNECT(self):
        """As a proxy, it is itself the far end of every tunnel."""
        self.server.tunnels.append((self.path, dict(self.headers)))
        self.send_response(200)
        self.end_headers()
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.connection, server_side=True) as secured,
        ):
            Handler(secured, self.client_address, self.server)
        self.close_connection = True

    def route(self, body):
        server, quirks = self.server, Quirks(**self.server.quirks)
        path, key = urlsplit(self.path).path.removeprefix("/proxy"), self.headers["Authorization"]
        server.paths.append(self.path)
        server.keys.add(key)
        if server.unready:
            server.unready -= 1
            self.refuse(503, "Loading model")
        elif quirks.key and key != f"Bearer {quirks.key}":
            self.refuse(401, f"Incorrect API key: {key}")
        elif path in quirks.lacks:
            self.refuse(404, "Not Found")
        elif unknown := [name for name in quirks.refuses if name in body]:
            self.refuse(400, quirks.refusal.format(unknown[0]))
        elif body.get("repeat_last_n", 0) < 0:
            self.refuse(400, "Field 'repeat_last_n': Value must be between 0 and 2147483647")
        elif "prompt_logprobs" in body and len(body["prompt"]) >= quirks.context:
            self.refuse(400, "the prompt leaves no room for a token")
        elif "prompt_logprobs" in body:
            self.whole(200, vllm_scores(body))
        elif path in ("/completion", "/v1/completions", "/v1/chat/completions"):
            self.generate(path, body, quirks)
        elif (facts := server.facts(path, body)) is not None:
            self.whole(200, facts)
        else:
            self.refuse(404, "Not Found")

    def generate(self, path, body, quirks):
        server = self.server
        if server.loading:
            server.loading -= 1
            return self.refuse(503, "Loading model")
        prompt = template(body["messages"], quirks.turn_end) if "chat" in path else body["prompt"]
        prompt = prompt if isinstance(prompt, str) else decode(prompt)
        step = server.step_for(body, prompt)
        if step.log:
            print(step.log, flush=True)
        server.gather(step.gather)
        if step.hangs:
            server.closing.wait()
        if step.hangs or step.hangs_up:
            return None
        if step.status != 200 or step.body is not None:
            return self.whole(step.status, step.body or "", step.retry_after)
        if step.grammar == "refused" and grammar_of(body):
            return self.refuse(400, "no grammars here")
        if step.prefill == "refused" and body.get("messages", [{}])[-1].get("role") == "assistant":
            return self.refuse(400, "the last message must be the user's")
        answer = server.answer(body, prompt, step)
        if not step.streams:
            step.tokens_per_event = len(answer.ids)
            return self.whole(200, openai_events(answer, step, body)[0])
        llama = path == "/completion"
        events = llama_events(answer, step) if llama else openai_events(answer, step, body)
        lines = [json.dumps(event, ensure_ascii=False) for event in events]
        return self.stream(lines + ["[DONE]"] * (step.done and not llama), step)

    def refuse(self, status, message):
        self.whole(status, {"error": {"message": message}})

    def whole(self, status, content, retry_after=None):
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(data))
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(data)

    def stream(self, lines, step):
        def send(data):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if step.chunked else data)

        self.send_response(200)
        self.send_header("Content-Type", step.content_type)
        self.send_header(
            *("Transfer-Encoding", "chunked") if step.chunked else ("Connection", "close")
        )
        self.end_headers()
        events = [f"{step.before_each}data: {line}\n\n" for line in lines][: step.keep]
        for event in filter(None, [*events[:2], step.insert, *events[2:]]):
            data = event.replace("\n", step.newline).encode(errors="surrogateescape")
            size = step.bytes_per_write or len(data)
            for at in range(0, len(data), size):
                send(data[at : at + size])
        match step.then:
            case "end":
                send(b"")
            case "stall":
                self.server.closing.wait()
            case "die":
                os._exit(1)
            case "flood":
                while True:
                    send(b"x" * (1 << 20))
            case "ping":
                while not self.server.closing.wait(0.02):
                    send(b": ping\n\n")


def main(folder, *address):
    script = json.loads((folder / "server.json").read_text())
    start, pids = script.pop("start", {}), [os.getpid()]
    if start.get("stubborn_child"):
        pids.append(subprocess.Popen([sys.executable, "-c", STUBBORN], start_new_session=True).pid)
    with (folder / "pids").open("a") as file:
        file.writelines(f"{pid}\n" for pid in pids)

    def leave(*_):
        os.write(1, b"stopping gracefully\n")
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    print("started with", *address, start.get("log", ""), flush=True)
    if "exit" in start:
        sys.exit(start["exit"])
    time.sleep(start.get("sleep", 0))
    ScriptedServer(int(address[address.index("--port") + 1]), **script).serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
