"""A stored run as an audit needs it: each distinct output once, and every attempt in brief."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

from laneproof.definitions.grammar import Grammar
from laneproof.hashing import sha256_json
from laneproof.keys import keyed
from laneproof.metrics.rows import Row
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch, Manifest, gives_logits
from laneproof.records.scores import output_key

R = TypeVar("R", Attempt, Launch)

_MOVES_THE_CHOICE = re.compile(
    r"bias|penalty|bad_words|allowed_token|min_tokens|ignore_eos|temperature|samplers|mirostat|"
    r"^dry_|^xtc_|grammar|structured|guided|response_format"
)


@dataclass
class AuditedOutput:
    attempt: Attempt
    """The first to give it."""
    key: str
    grammar: Grammar | None
    logprobs: list[tuple[float, float]] | None = None


@dataclass(frozen=True)
class Evidence:
    run_dir: str
    manifest: Manifest
    rows: list[Row] = field(default_factory=list)
    outputs: dict[str, AuditedOutput] = field(default_factory=dict)
    requests: list[str] = field(default_factory=list)
    """For each row: equal, in any run, for requests that ought to give the same tokens."""

    @classmethod
    def of(cls, run_dir: str, manifest: Manifest, attempts: Iterable[Attempt]) -> Self:
        evidence = cls(run_dir, manifest)
        grammars = {task.name: task.grammar for task in manifest.definitions.tasks}
        has_logits = gives_logits(manifest)
        for attempt in attempts:
            evidence.rows.append(Row.of(attempt))
            evidence.requests.append(request_key(attempt))
            if attempt.outcome != "engine_error":
                grammar = grammars.get(attempt.task) if attempt.grammar else None
                usable = not (has_logits or attempt.saw_nan)
                fresh = AuditedOutput(attempt, output_key(attempt), grammar)
                output = evidence.outputs.setdefault(_identity(fresh), fresh)
                output.logprobs = output.logprobs or (attempt.logprobs if usable else None)
        return evidence

    @classmethod
    def joined(cls, run_dir: str, runs: Sequence[tuple[Manifest, Iterable[Attempt]]]) -> Self:
        """Runs of one lane, oldest first, as if they were the launches of a single run."""
        launches: list[Launch] = []
        attempts: list[Iterable[Attempt]] = []
        for manifest, own in runs:
            attempts.append(_renumbered(own, "launch", len(launches)))
            launches += list(_renumbered(manifest.launches, "index", len(launches)))
        tasks = {task.name: task for manifest, _ in runs for task in manifest.definitions.tasks}
        last = runs[-1][0]
        definitions = last.definitions.model_copy(update={"tasks": list(tasks.values())})
        whole = last.model_copy(update={"definitions": definitions, "launches": launches})
        return cls.of(run_dir, whole, itertools.chain(*attempts))

    def steering(self) -> list[str]:
        """The lane's extra request fields that change which token is chosen."""
        extra = self.manifest.definitions.lane.extra_body
        return [name for name, value in extra.items() if value and _MOVES_THE_CHOICE.search(name)]


def _renumbered(records: Iterable[R], field: str, by: int) -> Iterator[R]:
    return (r.model_copy(update={field: getattr(r, field) + by}) for r in records)


def _choosing(attempt: Attempt) -> list[object]:
    sampling = attempt.sampling
    chooser = sampling.repetition_penalty if sampling.greedy else sampling.model_dump()
    return [attempt.grammar and attempt.grammar.sha256, chooser]


def request_key(attempt: Attempt) -> str:
    asked = [keyed(attempt.prompt), attempt.max_tokens, attempt.stop]
    return sha256_json([*asked, *_choosing(attempt)])


def _identity(output: AuditedOutput) -> str:
    return sha256_json([output.key, output.attempt.text, *_choosing(output.attempt)])
