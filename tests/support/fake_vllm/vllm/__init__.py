"""A stand-in for vLLM that follows a script, so that the real worker can meet any fault quickly.

The folder named by SCRIPTED holds `script.json`. Requests are numbered from 1 across launches and
logged to `requests.jsonl`; every process started is logged to `pids`. Each entry of the script's
`when` changes the script of a launch that has all of its `variables`.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import make_dataclass
from pathlib import Path
from types import SimpleNamespace as Bag

from .exceptions import VLLMValidationError
from .tokenizer import EOS, Tokenizer

__version__ = "0.0.scripted"

FOLDER = Path(os.environ["SCRIPTED"])
SCRIPT = json.loads((FOLDER / "script.json").read_text())
for rule in SCRIPT.get("when", []):
    SCRIPT |= rule if os.environ.keys() >= set(rule["variables"]) else {}
OPTIONS = """dtype tensor_parallel_size max_model_len max_num_seqs max_num_batched_tokens block_size
    enable_prefix_caching enable_chunked_prefill enforce_eager compilation_config hf_token
    trust_remote_code distributed_executor_backend worker_extension_cls
    max_num_scheduled_tokens"""
EngineArgs = make_dataclass("EngineArgs", OPTIONS.split())
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(120)"


def SamplingParams(**fields):
    return Bag(**fields)


def log(name, entry):
    with (FOLDER / name).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def act(step):
    print(step.get("print", ""), flush=True)
    time.sleep(step.get("sleep", 0))
    if "signal" in step:
        os.kill(os.getpid(), getattr(signal, step["signal"]))
    if "raise" in step:
        raise RuntimeError(step["raise"])
    if "refuse" in step:
        raise VLLMValidationError(step["refuse"])


def preflight_answer(grammar):
    if not grammar or SCRIPT.get("ignores_grammars"):
        return " G, H, I, J"
    return '{"qz7": "kxw"}' if grammar.json else "qz7-kkxw"


class LLM:
    def __init__(self, model, **options):
        log("pids", os.getpid())
        log("launches.jsonl", {"model": model, "options": options, "env": dict(os.environ)})
        if SCRIPT.get("stubborn_child"):
            log(
                "pids",
                subprocess.Popen([sys.executable, "-c", STUBBORN], start_new_session=True).pid,
            )
        act(SCRIPT.get("start", {}))
        eager = options.get("enforce_eager")
        compilation = {"mode": "VLLM_COMPILE", "cudagraph_mode": "PIECEWISE"}
        compilation |= options.get("compilation_config", {})
        compilation |= {"mode": "NONE", "cudagraph_mode": "NONE"} if eager else {}
        settings = Bag(**{"max_model_len": 100_000, **options, **SCRIPT.get("overrides", {})})
        sections = ["model_config", "cache_config", "scheduler_config", "parallel_config"]
        self.llm_engine = self
        self.vllm_config = Bag(
            **dict.fromkeys(sections, settings), compilation_config=Bag(**compilation)
        )
        self.tokenizer = Tokenizer(SCRIPT.get("generation_prompt", "[assistant]"))
        self.tokenizer.pieces = SCRIPT.get("pieces", {})
        self.seen = set()
        self.queued = []
        self.numbers, self.served = itertools.count(), itertools.count(1)

    def get_tokenizer(self):
        return self.tokenizer

    def collective_rpc(self, method):
        compilation = self.vllm_config.compilation_config
        cudagraph = SCRIPT.get("rank_cudagraph", compilation.cudagraph_mode)
        state = {"compile": compilation.mode, "cudagraph": cudagraph, "device": "scripted"}
        replays = len(self.seen) * SCRIPT.get("replays", 3)
        return [{**state, "replays": replays, "compiled": SCRIPT.get("compiled")}]

    def generate(self, prompts, params, use_tqdm):
        return [self.answer(prompts[0], params)]

    def enqueue(self, prompts, params, use_tqdm):
        if hasattr(params, "prompt_logprobs"):
            act(SCRIPT.get("score", {}))
        number = str(next(self.numbers))
        self.queued.append((number, prompts[0], params))
        return [f"{number}-suffix"]

    def abort_request(self, request_ids, **_):
        numbers = {each.partition("-")[0] for each in request_ids}
        self.queued = [each for each in self.queued if each[0] not in numbers]

    def step(self):
        """Finishes the newest request, so that answers come out of order."""
        time.sleep(0.02)
        log("batches.jsonl", len(self.queued))
        number, prompt, params = self.queued.pop()
        return [Bag(**vars(self.answer(prompt, params)), finished=True, request_id=number)]

    def answer(self, prompt, params):
        asked = self.tokenizer.decode(prompt["prompt_token_ids"])
        if hasattr(params, "prompt_logprobs"):
            return self.score(prompt["prompt_token_ids"])
        if asked == "Hello":  # the worker's way to have a grammar compiled
            is_preflight = "qz7" in str(params.structured_outputs or "qz7")
            step = {"text": "", **({} if is_preflight else SCRIPT.get("grammar", {}))}
        elif "Recite the alphabet" in asked:
            step = {"text": preflight_answer(params.structured_outputs)}
        else:
            step = self.next_step(asked, prompt, params)
        act(step)
        text = asked.split("[user]")[-1].split("\n[")[0] if step.get("echo") else step["text"]
        ids = step.get("token_ids") or [*map(ord, text), EOS]
        if params.ignore_eos and not SCRIPT.get("always_ends"):
            text = text.ljust(params.max_tokens, ".")
            ids = [*map(ord, text), EOS]
        cut_off = len(ids) > params.max_tokens
        ids = ids[: params.max_tokens]
        warm = asked in self.seen and "cache_salt" not in prompt
        self.seen.add(asked)
        choice = Bag(
            text=text[: len(ids)] if cut_off else text + "</s>" * (ids[-1] == EOS),
            token_ids=ids,
            finish_reason=step.get("finish_reason", "length" if cut_off else "stop"),
            stop_reason=None,
            logprobs=[{token: Bag(logprob=-SCRIPT.get("own_doubt", 0.1))} for token in ids],
        )
        return Bag(outputs=[choice], num_cached_tokens=16 if warm else 0, metrics=None)

    def score(self, ids):
        """It expects its own text, place by place, and finds all else `margin` nats less likely."""
        log("scored.jsonl", len(ids))
        opening = [*map(ord, self.tokenizer.generation_prompt)]
        starts = [i for i in range(len(ids) + 1) if ids[max(i - len(opening), 0) : i] == opening]
        start = starts[-1 if opening[1:] else 0]  # a single character may recur in the answer
        expected = ids[:start] + [*map(ord, SCRIPT.get("text", "ready"))] + [EOS] * len(ids)
        other = Bag(logprob=-0.1 - SCRIPT.get("margin", 12), rank=2)
        pairs = zip(ids, expected, strict=False)
        listed = {
            ord(c): Bag(logprob=-0.1 - by, rank=2) for c, by in SCRIPT.get("runners_up", {}).items()
        }
        tops = [
            {1: Bag(logprob=-40, rank=3), got: other, **listed, best: Bag(logprob=-0.1, rank=1)}
            for got, best in pairs
        ]
        return Bag(prompt_logprobs=tops)

    def next_step(self, asked, prompt, params):
        grammar = params.structured_outputs and vars(params.structured_outputs)
        log(
            "requests.jsonl",
            {**vars(params), **prompt, "prompt": asked, "structured_outputs": grammar},
        )
        number = len((FOLDER / "requests.jsonl").read_text().splitlines())
        default = {"text": SCRIPT.get("text", "ready"), **SCRIPT.get("every", {})}
        default |= SCRIPT.get("in_each_launch", {}).get(str(next(self.served)), {})
        return default | SCRIPT.get("at", {}).get(str(number), {})
