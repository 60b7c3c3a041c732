"""A played engine with slots, a prefix cache, chunks, drafts and a small KV cache, all counted.

The option `fault` names the one thing that it takes to make it write a wrong token.
"""

import random
import threading
from dataclasses import replace

from laneproof.errors import Cancelled, DefinitionError, EngineError
from laneproof.runner.prompts import shared_length
from laneproof.worker.wire import Counters, Features
from support.played import WORDS, PlayedEngine, Stage, asked_in

BLOCK, CHUNK, KV_TOKENS, SLOTS, CAPTURED = 16, 640, 6000, 12, [1, 2, 4, 8]
_GATHERING_S = 0.03


class BusyEngine(PlayedEngine):
    def __init__(self, lane, stage):
        super().__init__(lane, stage)
        does = self.does = {"slots": SLOTS, "caches": True, "drafts": True} | self.does
        features = Features(
            capture_sizes=CAPTURED,
            prefix_cache=does["caches"],
            block_size=BLOCK,
            chunk=does.get("chunk", CHUNK),
            speculation=does["drafts"],
            kv_tokens=KV_TOKENS,
            preempts=True,
        )
        self.info = replace(
            self.info,
            settings={
                "dtype": "float32",
                "slots": None if does.get("secretive") else does["slots"],
            },
            features=Features() if does.get("secretive") else features,
            context_length=None if does.get("secretive") else does.get("context", 4096),
        )
        self.changed, self.running, self.cache = threading.Condition(), [], []
        self.most = self.preemptions = self.cancelled = 0

    def answer(self, prompt):
        if "2000 words" in prompt:
            return " ".join(random.Random(prompt).choices(WORDS, k=400))
        return super().answer(prompt)

    def counters(self):
        with self.changed:
            most, self.most = self.most, 0
        if self.does.get("no_counters"):
            return Counters()
        return Counters(running=most, preemptions=self.preemptions)

    def batch_of(self, request):
        """All that came while it waited for company."""
        batch = [request]
        with self.changed:
            if request.overlap and len(self.running) < self.does.get("really", self.does["slots"]):
                for other in self.running:
                    batch.append(other[0])
                    other.append(request)
                self.running.append(batch)
                self.most = max(self.most, len(self.running))
                size = 0
                while size < (size := len(batch)):
                    self.changed.wait(_GATHERING_S)
                self.running[:] = [other for other in self.running if other is not batch]
        return batch

    def generate(self, request):
        does, ids = self.does, request.prompt.token_ids
        if len(ids) + request.max_tokens > does.get("context", 4096):
            raise DefinitionError("the prompt is too long", code="request_refused")
        self.cancelled += bool(request.cancel_after)  # before any of its batch can answer
        batch = self.batch_of(request)
        if request.cancel_after:
            raise Cancelled
        shared = max((shared_length(ids, other) for other in self.cache), default=0)
        shared *= does["caches"] and not request.cold
        self.cache.append(ids)
        cached, prompt = min(shared, len(ids) - 1) // BLOCK * BLOCK, asked_in(request.prompt.prompt)
        accepted = 8 * (does["drafts"] and "Repeat this text" in prompt and not does.get("idle"))
        is_preempted = sum(len(r.prompt.token_ids) + r.max_tokens for r in batch) > KV_TOKENS
        self.preemptions += is_preempted
        strikes = {
            "a batch": len(batch) > 1,
            "a batch past the graphs": len(batch) > max(CAPTURED),
            "a grammar in a batch": request.grammar and any(not r.grammar for r in batch),
            "greedy beside sampled": any(not r.sampling.greedy for r in batch if r is not request),
            "a prefix that ends on an edge": shared == cached > 0
            and "\n\n" in prompt[shared - 2 : shared],
            "a conversation's second turn": cached and request.prompt.prompt.conversation,
            "a second chunk": CHUNK < len(ids) <= CHUNK + 1,
            "a long context": len(ids) > 3500,
            "accepted drafts": accepted,
            "preemption": is_preempted,
            "a long answer": request.max_tokens > 1000,
            "a cancelled request": self.cancelled,
        }
        if does.get("crashes_in_a_batch") and len(batch) > 1:
            raise EngineError("the engine died")
        done = super().generate(request)
        at = 1000 if does.get("fault") == "a long answer" else 5
        if strikes.get(does.get("fault")):
            wrong = [*done.token_ids[:at], ord("q"), *done.token_ids[at + 1 :]]
            done = replace(done, text=f"{done.text[:at]}q{done.text[at + 1 :]}", token_ids=wrong)
        if request.logprobs:
            done = replace(done, logprobs=self.own_logprobs(request, done, len(batch) > 1))
        drafts = {"draft_tokens": 10, "accepted_draft_tokens": accepted} if does["drafts"] else {}
        return replace(done, cached_tokens=cached, **drafts)

    def own_logprobs(self, request, done, is_batched):
        length = len(request.prompt.token_ids)
        noise = self.does.get("batch_noise", 0) * is_batched + self.does.get("far_noise", 0) * (
            length > 3500
        )
        rng = random.Random(f"{self.info.mode} {done.text}")
        return [(own, own) for _ in done.token_ids for own in [-0.1 * 2 ** rng.gauss(0, 2 * noise)]]


class BusyStage(Stage):
    def start_engine(self, lane, env, log):
        return BusyEngine(lane, self)
