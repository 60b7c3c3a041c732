"""An engine played in the test's own process, so that a whole campaign takes under a second.

A lane's `[options]` say how it behaves, and so are part of its fingerprint. What must not be, such
as luck, is in `Stage.quirks`. A token is a character, and time is only reported, never spent.
"""

import itertools
import json
import random
import re
from collections import defaultdict
from functools import partial

import laneproof
from laneproof.checks.checker import Checker
from laneproof.engines.protocol import Rendered
from laneproof.errors import EngineError, TransientError
from laneproof.offline.recheck import recheck as recheck_run
from laneproof.promotion.status import status as read_status
from laneproof.runner.context import Context
from laneproof.worker.wire import Capabilities, Completion, EngineInfo, TokenScore

EOS = 0x110001
TASK = """
prompt = "Report on the lab."
grammar = "status"
max_tokens = 40
validators = [{ use = "shop:says_ready" }]
"""
VALIDATOR = """
from laneproof import Failure, validator

@validator
def says_ready(output):
    if "ready" not in output.text:
        yield Failure("not_ready", "it does not say ready")
"""
GREEDY_PROBES = {"requests": 10, "long": [], "sampled": []}
"""The engine never samples, which the audit sees once its reference has little doubt."""
STATUS = "All cards are ready."
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
WORDS = "harbour ferry lantern orchard meadow copper willow anchor market timber".split()  # noqa: SIM905


def right_answer(prompt):
    if country := re.search(r"capital of (\w+)", prompt):
        return f"It is {CAPITALS[country[1]]}."
    if "Report on the lab." in prompt:
        return STATUS.replace("ready", "rusty") if "the rusty one" in prompt else STATUS
    return "The {} by the {}.".format(*random.Random(prompt).sample(WORDS, 2))


def asked_in(prompt):
    return prompt.text() if prompt.conversation else prompt.user


class PlayedEngine:
    pid = None

    def __init__(self, lane, stage):
        self.launch = stage.launches.count(lane.name)
        stage.launches.append(lane.name)
        self.stage, self.numbers = stage, itertools.count(1)
        quirks = stage.quirks[lane.name]
        self.does = {**lane.options, **quirks, **quirks.get("in_launch", {}).get(self.launch, {})}
        if self.does.get("will_not_start"):
            raise EngineError("out of memory", code="out_of_memory")
        self.info = EngineInfo(
            mode=self.does.get("runs_as", lane.mode or "eager"),
            mode_evidence="as played",
            capabilities=Capabilities(
                ["regex"], True, self.does.get("scores", True), self.does.get("concurrent", True)
            ),
            settings={"dtype": "float32", "slots": self.does.get("slots")},
            model=self.does.get("loaded"),
            asked_model=lane.model if "loaded" in self.does else None,
            program_sha256=self.does.get("program"),
            graphs_cut_to=self.does.get("graphs_cut_to"),
            tokenizer_sha256=self.does.get("tokenizer"),
            weights_sha256=self.does.get("weights"),
            unhonoured=dict.fromkeys(lane.options.keys() & {"ignored"}, "it has no such option"),
            versions={"played": self.does.get("version", "1")},
            context_length=4096,
        )

    def render(self, prompt):
        text = f"{asked_in(prompt)}\x02{prompt.prefill}"
        return Rendered(prompt, text, [*map(ord, text)])

    def compile_grammar(self, grammar):
        return "played"

    def answer(self, prompt):
        return self.does.get("says") or right_answer(prompt)

    def generate(self, request):
        prompt, number = asked_in(request.prompt.prompt), 0
        if "Recite the alphabet" in prompt:
            obeys = request.grammar and not self.does.get("ignores_grammars")
            text = "qz7-kkxw" if obeys else "A, B, C, D, E"
        else:
            number = next(self.numbers)
            text = self.spoiled(self.answer(prompt), number, request)
        ids = [*map(ord, text), EOS][: request.max_tokens]
        return Completion(
            text=text[: len(ids)],
            token_ids=ids,
            generated_tokens=len(ids),
            finish_reason="stop" if ids[-1] == EOS else "length",
            started_at=next(self.stage.clock),
            elapsed_s=len(ids) / self.does.get("tok_s", 100),
            prompt_tokens=len(request.prompt.token_ids),
            normal_tokens=len(ids),
            saw_nan=number == self.does.get("nan_at"),
            cached_tokens=len(request.prompt.token_ids) if self.does.get("always_warm") else 0,
        )

    def spoiled(self, text, number, request):
        does, length = self.does, len(request.prompt.token_ids)
        self.stage.requests += 1
        if number == does.get("interrupted_at"):
            raise KeyboardInterrupt
        if number == does.get("crashes_at"):
            raise EngineError("the engine died")
        if number == does.get("runs_out_at"):
            raise EngineError("out of memory", code="out_of_memory")
        if number == does.get("drops_at"):
            raise TransientError("the connection was reset", code="reset", retry_after_s=0)
        if number in does.get("limited_at", ()):
            raise TransientError("429", code="rate_limited", retry_after_s=does.get("wait_s", 0))
        if number == does.get("zeros_at"):
            return "\0" * 12
        if number == does.get("nul_at"):
            return f"{text[:5]}\0{text[6:]}"
        if number in does.get("unready_at", ()) or length > does.get("unready_past", 10**9):
            return text.replace("ready", "rusty")
        if number in does.get("tied_at", ()):
            return text.replace("a", "o", 1)
        period, first = does.get("slips_every", (0, 0))
        slips = (period and number % period == first % period) or any(
            [
                does.get("slips_free") and not request.grammar,
                does.get("slips_in_batches") and request.overlap,
                length > does.get("slips_past", 10**9),
            ]
        )
        return f"{text[:5]}q{text[6:]}" if slips else text

    def score(self, prompt_ids, token_ids, top_k):
        """It expects its own answer, place by place, and finds "o" just as good as "a"."""
        prompt = "".join(map(chr, prompt_ids)).partition("\x02")[0]
        expected = [*map(ord, self.answer(prompt)), *[EOS] * len(token_ids)]
        gap, top = self.does.get("doubt", 12), -0.1 - 1e-6 * (len(token_ids) % 7)  # it rounds

        def logprobs(got, best):
            shows_ties = self.does.get("lists_ties") or got != best  # or it would look too greedy
            ties = {97: top, 111: top} if best in (97, 111) and shows_ties else {best: top}
            return {1: top - gap - 0.01, got: top - gap} | ties

        pairs = zip(token_ids, expected, strict=False)
        return [TokenScore.among(logprobs(got, best), got, top_k) for got, best in pairs]

    def decode_tokens(self, token_ids):
        return ["</s>" if token == EOS else chr(token) for token in token_ids]

    def close(self):
        if self.does.get("interrupted_stopping"):
            raise KeyboardInterrupt


class InProcessChecker:
    """`CheckerProcess` without the process, which takes a second to start."""

    opens_pages = False

    def __init__(self, tasks, model=None):
        self.checkers = {task.name: Checker(task, model) for task in tasks}
        self.special_tokens = frozenset()

    def learn_special_tokens(self, tokens):
        self.special_tokens = frozenset(tokens)

    def check(self, sample):
        return self.checkers[sample.task].check(sample, self.special_tokens)

    def close(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


IN_PROCESS = Context(start_checker=InProcessChecker)
status = partial(read_status, context=IN_PROCESS)
recheck = partial(recheck_run, context=IN_PROCESS)


class Stage:
    """A suite in the current folder, with the task `status` and the lanes `fast` and `plain`."""

    def __init__(self, workspace, monkeypatch):
        self.workspace, self.launches, self.requests = workspace, [], 0
        self.quirks, self.clock = defaultdict(dict), itertools.count(1_800_000_000, 10)
        monkeypatch.chdir(workspace.folder)
        for name in ("LANEPROOF_SUITE", "LANEPROOF_LEDGER"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # or the hub is asked how large the model is
        monkeypatch.setattr("os.fsync", lambda _: None)
        self.context = Context(start_engine=self.start_engine, start_checker=InProcessChecker)
        workspace.write("tasks/status.toml", TASK)
        workspace.write("grammars/status.regex", r"[A-Z][a-z ]{2,30}\.")
        workspace.write("validators/shop.py", VALIDATOR)
        self.lane("fast", 'mode = "graph"')
        self.lane("plain", 'mode = "eager"')

    def start_engine(self, lane, env, log):
        return PlayedEngine(lane, self)

    def lane(self, name, top='mode = "graph"', **options):
        table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        text = f'engine = "vllm"\nmodel = "org/model"\n{top}\n[options]\n{table}'
        self.workspace.write(f"lanes/{name}.toml", text)

    def promote(self, lane="fast", reference="plain", tasks="status", **more):
        return laneproof.promote(lane, reference, tasks, context=self.context, **more)

    def briefly(self, lane="fast", *, override=None, run_dir=None, **policy):
        """Under a policy that asks for few requests, and whatever else is given."""
        brief = {"repeat": 4, "probes": {"requests": 10, "long": []}, "scenarios": False}
        return self.promote(lane, policy=brief | policy, override=override, run_dir=run_dir)


def codes(notes):
    return [note.code for note in notes]


def said(notes, code):
    return next(note.message for note in notes if note.code == code)


def with_cases(stage, count, rejected):
    """Gives `status` that many cases. The model itself gets those numbered in `rejected` wrong."""
    rooms = (f"{n}, the rusty one" if n in rejected else n for n in range(1, count + 1))
    cases = "".join(f'[[cases]]\nroom = "{room}"\n' for room in rooms)
    stage.workspace.write("tasks/status.toml", TASK.replace("lab.", "lab. Room {{room}}.") + cases)
