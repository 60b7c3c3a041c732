"""A stored run as an audit needs it: each distinct output once, and every attempt in brief."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import Sampling
from laneproof.hashing import sha256_json
from laneproof.keys import keyed
from laneproof.metrics.rows import Row, missing_rows
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch, Manifest, gives_logits
from laneproof.records.scores import output_key

R = TypeVar("R", Attempt, Launch)

_MOVES_THE_CHOICE = re.compile(
    r"bias|penalty|bad_words|allowed_token|min_tokens|ignore_eos|temperature|samplers|mirostat|"
    r"^dry_|^xtc_|grammar|structured|guided|response_format"
)
_MOVES_THE_DRAW = re.compile(r"top_[kpn]|min_p|typical|dynatemp|^seed$")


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
    requests: list[str | None] = field(default_factory=list)
    """For each row: equal, in any run, for requests that ought to give the same tokens."""
    parts: list[tuple[Manifest, list[Row]]] = field(default_factory=list)
    """The stored runs that it was read from, with all their rows."""

    @classmethod
    def of(cls, run_dir: str, manifest: Manifest, attempts: Iterable[Attempt]) -> Self:
        evidence = cls(run_dir, manifest)
        evidence.parts.append((manifest, evidence.rows))
        grammars = {task.name: task.grammar for task in manifest.definitions.tasks}
        has_logits = gives_logits(manifest)
        for attempt in attempts:
            evidence.rows.append(Row.of(attempt))
            is_unseeded = attempt.sampling.seed is None and not attempt.sampling.greedy
            # What shares a batch with a scenario's request is not the same from run to run.
            evidence.requests.append(None if is_unseeded or attempt.part else request_key(attempt))
            if attempt.outcome != "engine_error":
                grammar = grammars.get(attempt.task) if attempt.grammar else None
                usable = not (has_logits or attempt.saw_nan)
                fresh = AuditedOutput(attempt, output_key(attempt), grammar)
                output = evidence.outputs.setdefault(_identity(fresh), fresh)
                output.logprobs = output.logprobs or (attempt.logprobs if usable else None)
        return evidence

    @classmethod
    def joined(
        cls,
        run_dir: str,
        runs: Sequence[tuple[Manifest, Iterable[Attempt]]],
        keep: Callable[[Attempt], bool] | None = None,
    ) -> Self:
        """Runs of one lane, oldest first, as if they were the launches of a single run."""
        launches: list[Launch] = []
        attempts: list[Iterable[Attempt]] = []
        parts: list[tuple[Manifest, list[Row]]] = []
        for manifest, own in runs:
            parts.append((manifest, []))
            kept = filter(keep, _noted(own, parts[-1][1]))
            attempts.append(_renumbered(kept, "launch", len(launches)))
            launches += list(_renumbered(manifest.launches, "index", len(launches)))
        every = [task for manifest, _ in runs for task in manifest.definitions.tasks]
        # A launch that only scores holds a task without its grammar.
        tasks = {task.name: task for task in [*every, *(task for task in every if task.grammar)]}
        last = runs[-1][0]
        definitions = last.definitions.model_copy(update={"tasks": list(tasks.values())})
        whole = last.model_copy(update={"definitions": definitions, "launches": launches})
        return replace(cls.of(run_dir, whole, itertools.chain(*attempts)), parts=parts)

    def steering(self, sampling: Sampling) -> list[str]:
        """The lane's extra request fields that change which token is chosen."""
        return [
            name
            for name, value in self.manifest.definitions.lane.extra_body.items()
            if (value and _MOVES_THE_CHOICE.search(name))
            or (not sampling.greedy and (name == "temperature" or _MOVES_THE_DRAW.search(name)))
        ]

    def missing_rows(self) -> int:
        """Attempts that its launches made, and that are no longer stored."""
        return sum(missing_rows(manifest, rows) for manifest, rows in self.parts)


def _noted(attempts: Iterable[Attempt], rows: list[Row]) -> Iterator[Attempt]:
    for attempt in attempts:
        rows.append(Row.of(attempt))
        yield attempt


def _renumbered(records: Iterable[R], field: str, by: int) -> Iterator[R]:
    return (r.model_copy(update={field: getattr(r, field) + by}) for r in records)


def random_stream(attempt: Attempt) -> int | str:
    """Equal for attempts that may have drawn the same random numbers.

    An engine that is given no seed may still begin every launch with the same one.
    """
    unseeded = f"{attempt.task} {attempt.phase} {attempt.repeat_index} {attempt.attempt_index}"
    return unseeded if attempt.sampling.seed is None else attempt.sampling.seed


def _choosing(attempt: Attempt) -> list[object]:
    sampling = attempt.sampling
    chooser = (
        sampling.repetition_penalty
        if sampling.greedy
        else [keyed(sampling), random_stream(attempt)]
    )
    return [attempt.grammar and attempt.grammar.sha256, chooser]


def request_key(attempt: Attempt) -> str:
    asked = [keyed(attempt.prompt), attempt.max_tokens, attempt.stop]
    return sha256_json([*asked, *_choosing(attempt)])


def _identity(output: AuditedOutput) -> str:
    attempt = output.attempt
    said = [keyed(attempt.prompt), attempt.token_ids, attempt.text, attempt.finish_reason]
    part = [attempt.scenario, attempt.repeat_index] if attempt.part else []
    return sha256_json([*said, *part, attempt.streamed_ids, *_choosing(attempt)])
