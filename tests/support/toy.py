"""A toy language model in the test's own process, with real masks, penalties and sampling.

Told to "Say: ..." it is sure of that text. Otherwise it writes thirty words or so, of which it is
not. A lane's faults are in `Stage.quirks`. They change what it generates, never how it scores.
Rounding is noise of `Stage.noise` nats, which differs with a lane's options and a pass's length.
"""

import itertools
import json
import re
import string
import zlib
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer, grammar_from

import laneproof
from laneproof.engines.protocol import Rendered
from laneproof.worker.wire import EVERY_GRAMMAR, Capabilities, Completion, EngineInfo, TokenScore
from support.played import CAPITALS, Stage

WORDS = [f" {a}{b}" for a in "har fer lan orch mea cop wil an mar tim".split() for b in "aeiou"]  # noqa: SIM905
VOCABULARY = ["<|end|>", "<|answer|>", *string.printable[:97], *"ëüé", '",', '"}', '":', *WORDS]
ID = {text: token for token, text in enumerate(VOCABULARY)}
END, ANSWER = 0, 1
PIECE = re.compile("|".join(map(re.escape, sorted(VOCABULARY, key=len, reverse=True))))
BYTES = LLTokenizer("byte")
TOP_LOGIT = 20


def encode(text):
    return [ID[piece] for piece in PIECE.findall(text)]


def decode(ids):
    return "".join(VOCABULARY[token] for token in ids)


@lru_cache(1 << 14)
def logits(ids):
    prompt, written = decode(ids).split("<|answer|>")
    rng = np.random.default_rng(zlib.crc32(f"{prompt}{written}".encode()))
    own = TOP_LOGIT - rng.uniform(9, 30, len(VOCABULARY))
    own[[END, ANSWER]] = -20
    if country := re.search(r"capital of (\w+)", prompt):
        prompt = f"Say: It is {CAPITALS[country[1]]}."
    if (said := prompt.partition("Say: ")[2]) and said.startswith(written):
        own[[*encode(said.removeprefix(written)), END][0]] = TOP_LOGIT
    elif said or written.endswith("."):
        own[ID["}"] if written.count("{") > written.count("}") else END] = TOP_LOGIT
    elif len(written) > 150:
        own[ID["."]] = TOP_LOGIT
    else:
        own[[ID[word] for word in rng.permutation(WORDS)]] = TOP_LOGIT - 0.45 * np.arange(
            len(WORDS)
        )
    return own


@lru_cache(64)
def matcher_for(grammar):
    if grammar.kind != "json_schema":
        return LLMatcher(BYTES, grammar_from(grammar.kind, grammar.text), log_level=0)
    source = LLMatcher.grammar_from_json_schema(grammar.text, overrides={"lenient": True})
    return LLMatcher(BYTES, source, log_level=0)


def allowed_by(matcher):
    spelled = ([*text.encode()] for text in VOCABULARY[2:])
    return np.array(
        [matcher.is_accepting(), False, *(matcher.validate_tokens(s) == len(s) for s in spelled)]
    )


def sample(own, sampling, rng):
    """In vLLM's order."""
    if sampling.greedy:
        return int(own.argmax())
    ranked = np.argsort(-own)[: sampling.top_k if sampling.top_k > 0 else None]
    chances = np.exp((own[ranked] - own.max()) / sampling.temperature)
    chances *= chances >= sampling.min_p
    chances *= np.cumsum(chances) - chances < sampling.top_p * chances.sum()
    return int(rng.choice(ranked, p=chances / chances.sum()))


class ToyEngine:
    pid = None

    def __init__(self, lane, stage):
        stage.launches.append(lane.name)
        self.stage, self.does = stage, stage.quirks[lane.name]
        self.arithmetic = f"{lane.mode} {lane.options}"
        self.noise = stage.noise * lane.options.get("noisier", 1)
        self.counts_prompt = lane.traits.penalizes_prompt
        self.unseeded = np.random.default_rng(len(stage.launches))
        can = Capabilities([*EVERY_GRAMMAR], True, True, False)
        own = self.does.get("model_sampling", {})
        self.info = EngineInfo(
            lane.mode or "eager",
            "as played",
            can,
            settings={"dtype": "float32"},
            model_sampling=own,
            context_length=self.does.get("context", 1024),
        )

    def logits(self, ids, shape, noisier=1):
        rng = np.random.default_rng(zlib.crc32(f"{self.arithmetic} {shape} {ids}".encode()))
        return logits(ids) + rng.normal(0, self.noise * noisier, len(VOCABULARY))

    def render(self, prompt):
        return Rendered(
            prompt, prompt.user, [*encode(prompt.user), ANSWER, *encode(prompt.prefill)]
        )

    def compile_grammar(self, grammar):
        return "llguidance"

    def generate(self, request):
        self.stage.asked.append(request)
        does, prompt, ids, logprobs = self.does, request.prompt.token_ids, [], []
        is_preflight = "Recite the alphabet" in request.prompt.prompt.user
        does = {} if is_preflight else does
        sampling = does.get("samples_as", lambda asked: asked)(request.sampling)
        rng = self.unseeded if sampling.seed is None else np.random.default_rng(sampling.seed)
        is_masked = request.grammar and not does.get("ignores_grammars")
        matcher = matcher_for(request.grammar).deep_copy() if is_masked else None
        while len(ids) < request.max_tokens and ids[-1:] != [END]:
            raw = self.logits((*prompt, *ids), self.stage.shape(1), does.get("decodes_noisier", 1))
            own, seen = raw.copy(), list({*prompt * self.counts_prompt, *ids})
            own[seen] /= sampling.repetition_penalty ** np.sign(own[seen])
            if matcher:
                own[~allowed_by(matcher)] = -np.inf
            if request.grammar or not does.get("only_under_grammars"):
                own[does.get("bans", lambda *_: [])(decode(ids), seen)] -= 1000
            is_greedy = not sampling.greedy and rng.random() < does.get("greedy_share", 0)
            ids.append(int(own.argmax()) if is_greedy else sample(own, sampling, rng))
            logprobs.append(tuple(raw[[ids[-1], raw.argmax()]] - np.logaddexp.reduce(raw)))
            if matcher and ids[-1] != END:
                matcher.consume_tokens([*VOCABULARY[ids[-1]].encode()])
        return Completion(
            text=decode(token for token in ids if token != END),
            token_ids=ids,
            generated_tokens=len(ids),
            finish_reason="stop" if ids[-1] == END else "length",
            started_at=next(self.stage.clock),
            elapsed_s=len(ids) / 100,
            prompt_tokens=len(prompt),
            logprobs=logprobs if request.logprobs else None,
        )

    def score(self, prompt_ids, token_ids, top_k):
        scores = []
        for index, token in enumerate(token_ids):
            own = self.logits((*prompt_ids, *token_ids[:index]), self.stage.shape(len(token_ids)))
            logprobs = own - np.logaddexp.reduce(own)
            top = [token] if self.does.get("no_alternatives") else np.argsort(-own)[:top_k].tolist()
            rank = int((own > own[token]).sum()) + 1
            scores.append(TokenScore(logprobs[token], [(i, logprobs[i]) for i in top], rank=rank))
        return scores

    def decode_tokens(self, token_ids):
        return [VOCABULARY[token] for token in token_ids]

    def close(self):
        pass


class ToyStage(Stage):
    def __init__(self, workspace, monkeypatch):
        super().__init__(workspace, monkeypatch)
        self.asked, self._names = [], (f"task{n}" for n in itertools.count())
        self.noise, self.shape = 1e-5, lambda length: length

    def start_engine(self, lane, env, log):
        return ToyEngine(lane, self)

    def task(self, prompt, grammar=None, top="", **sampling):
        """Writes a task, and gives its name. A grammar is a regex, or a schema as a table."""
        name = next(self._names)
        if isinstance(grammar, str):
            self.workspace.write(f"grammars/{name}.regex", grammar)
        elif grammar:
            self.workspace.write(f"grammars/{name}.json", json.dumps(grammar))
        lines = [f"prompt = {json.dumps(prompt)}", top, f'grammar = "{name}"' * bool(grammar)]
        lines += ["[sampling]", *(f"{key} = {value}" for key, value in sampling.items())]
        self.workspace.write(f"tasks/{name}.toml", "\n".join(lines))
        return name

    def compare(self, task=(), probes="probe", **more):
        self.workspace.write("tasks/probe.toml", 'prompt = "Ramble."')
        return laneproof.compare("fast", "plain", task, probes=probes, context=self.context, **more)
