"""Runs and scores made by hand, for the pure part of an audit. A token is a character."""

import math
import random
from dataclasses import dataclass, field

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, Plan
from laneproof.definitions.task import Sampling, Task
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.distances import log_odds
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.precision import precision_of
from laneproof.fidelity.records import Strictness
from laneproof.records.attempt import Attempt, GrammarUse, Prompt
from laneproof.records.manifest import Hardware, Launch, Manifest
from laneproof.records.scores import ControlScores, Scored, ScoredToken, TopLogprob, output_key
from laneproof.records.validation import Validation
from laneproof.worker.wire import Capabilities, EngineInfo

TEXT = "The harbour wakes before dawn, when the first boats slip past the old stone pier. " * 3
BEST = -0.5
NOISE = {"float32": 1e-5, "float16": 0.005, "bfloat16": 0.045, "8bit": 0.07}


@dataclass
class Run:
    """One output, and what the reference makes of it."""

    text: str = TEXT
    margins: dict = field(default_factory=dict)
    """By index: how much likelier the reference finds `rival`."""
    rival: str = "#"
    difference: float | dict | None = 0.0
    """Of the lane's own log-probabilities: at every token, by index, or None for unknown."""
    self_gaps: dict = field(default_factory=dict)
    settings: dict = field(default_factory=lambda: {"dtype": "float32"})
    lane: dict = field(default_factory=dict)
    sampling: Sampling = field(default_factory=Sampling)
    regex: str | None = None
    failures: list = field(default_factory=list)
    changes: dict = field(default_factory=dict)
    scored: bool = True
    prompt: str = "Write."
    confirmed: bool | None = None

    def logprob(self, index):
        return BEST - self.margins.get(index, 0)

    def attempt(self):
        each = self.difference
        own = [
            self.logprob(i) - (each.get(i, 0) if isinstance(each, dict) else each or 0)
            for i in range(len(self.text))
        ]
        logprobs = [(p, p + self.self_gaps.get(i, 0)) for i, p in enumerate(own)]
        fields = {
            "task": "task",
            "prompt": Prompt(user=self.prompt),
            "prompt_token_ids": [*map(ord, self.prompt)],
            "grammar": self.regex and GrammarUse(name="g", sha256="0", backend=None),
            "text": self.text,
            "token_ids": [*map(ord, self.text)],
            "logprobs": None if each is None else logprobs,
            "sampling": self.sampling,
            "max_tokens": len(self.text),
            "validation": Validation(failures=self.failures, sha256="", chars=0),
        }
        numbers = {"repeat_index": 0, "attempt_index": 0, "launch": 0, "request_number": 1}
        times = {"started_at": 0, "elapsed_s": 1, "finish_reason": "length"}
        return Attempt(phase="measured", **(fields | numbers | times | self.changes))

    def scores(self):
        def token(index, char):
            ahead = [TopLogprob(id=ord(self.rival[0]), text=self.rival, logprob=BEST)]
            return ScoredToken(
                text=char,
                logprob=self.logprob(index),
                likelier=ahead * (index in self.margins),
                runners_up=[TopLogprob(id=1, text="~", logprob=-40)],
                confirmed=self.confirmed,
            )

        tokens = [token(index, char) for index, char in enumerate(self.text)]
        key = output_key(self.attempt())
        return {key: Scored(key=key, tokens=tokens, elapsed_s=0)} if self.scored else {}

    def evidence(self):
        grammar = self.regex and Grammar(name="g", kind="regex", text=self.regex)
        can = Capabilities(grammars=[], token_ids=True, score=True, concurrent=False)
        launch = Launch(
            index=0,
            laneproof_version="",
            started_at="",
            hardware=Hardware(os="", cpu="", cpu_count=1, memory_gb=1),
            environment={},
            engine=EngineInfo("eager", "", can, settings=self.settings),
            fingerprint_parts={"settings": self.settings},
            ending="finished",
        )
        definitions = Definitions(
            lane=Lane(**{"name": "lane", "engine": "vllm", "model": "m"} | self.lane),
            tasks=[Task(name="task", prompt=self.prompt, grammar=grammar)],
            plan=Plan(repeat=1),
        )
        manifest = Manifest(
            run_id="", request={}, definitions=definitions, task_sha256={}, launches=[launch]
        )
        return Evidence.of("run", manifest, [self.attempt()])


def control(name, level, runs, precision, changes=None, *, spike=0):
    """A control's lines: each log-probability of `runs` moved by about `level` nats of log-odds."""
    rng, lines = random.Random(name), {}
    for key, scored in (item for run in runs for item in run.scores().items()):
        odds = (log_odds(token.logprob) + rng.gauss(0, 1.5 * level) for token in scored.tokens)
        moved = [-math.log1p(math.exp(-each)) for each in odds]
        moved = moved if level else [token.logprob for token in scored.tokens]
        moved[3] -= spike
        fields = {"name": name, "changes": changes or {}, "precision": precision, "of": key}
        line = ControlScores(**fields, is_shape=False, logprobs=moved)
        lines[f"{key}/{name}"] = Scored(key=f"{key}/{name}", tokens=[], elapsed_s=0, control=line)
    return lines


def requests(count=12, **fields):
    """As many outputs, of one lane."""
    return [Run(prompt=f"Write {number}.", **fields) for number in range(count)]


def judged(candidate, reference=None, controls=None, **strictness):
    """Unless it is given, the reference is a quiet one that answered some other prompt.

    `controls` gives each one's level, alone or with more of `control`'s arguments. By default there
    are two, with the noise of a 135M model at the lanes' precision.
    """
    ours, theirs = (
        runs if isinstance(runs, list) else [runs]
        for runs in (candidate, reference or Run(prompt="Other."))
    )
    lane, other = (
        Evidence.of("run", runs[0].evidence().manifest, [run.attempt() for run in runs])
        for runs in (ours, theirs)
    )
    scores = {key: own for run in [*theirs, *ours] for key, own in run.scores().items()}
    precision = precision_of(lane.manifest, other.manifest)
    usual = {"one": NOISE[precision], "another": NOISE[precision]}
    for name, given in (usual if controls is None else controls).items():
        level, more = given if isinstance(given, tuple) else (given, {})
        scores |= control(name, level, ours, **{"precision": precision} | more)
    return assess(lane, [other], scores, Strictness(**strictness))
