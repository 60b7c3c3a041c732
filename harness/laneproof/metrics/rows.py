"""Attempts cut down to what the figures need, so that a long run fits in memory."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from laneproof.definitions.derived import in_words
from laneproof.definitions.task import HashLevel
from laneproof.hashing import sha256_text
from laneproof.records.attempt import Attempt, Outcome, Phase
from laneproof.records.manifest import Manifest
from laneproof.records.validation import Failure


@dataclass(frozen=True, slots=True)
class Row:
    outcome: Outcome
    elapsed_s: float
    tokens: int | None
    task: str = ""
    case: str | None = None
    phase: Phase = "measured"
    scenario: str | None = None
    repeat_index: int = 0
    attempt_index: int = 0
    launch: int = 0
    request_number: int = 1
    started_at: float = 0.0
    prompt_tokens: int | None = None
    normal_tokens: int | None = None
    cached_tokens: int | None = None
    first_token_s: float | None = None
    drafts: tuple[int, int] | None = None
    """Accepted, and proposed."""
    retried: bool = False
    greedy_request: str | None = None
    """Equal for requests that ought to give the same output. None for a sampled one."""
    hashes: dict[HashLevel, str | None] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()
    calls: tuple[str, ...] | None = None
    """The tools that it called, if it had any."""
    both_ways: bool = False
    """Its tokens came both streamed and not, and what was parsed of them was compared."""
    text: str | None = None
    """Kept for the first repeat only."""

    @property
    def measured(self) -> bool:
        return self.phase == "measured"

    @property
    def judged(self) -> bool:
        return self.outcome in ("accepted", "rejected")

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        prompt_ids, conversation = attempt.prompt_token_ids, attempt.prompt.conversation
        parsed = attempt.parsed if conversation and conversation.tools else None
        return cls(
            outcome=attempt.outcome,
            elapsed_s=attempt.elapsed_s,
            tokens=attempt.tokens,
            task=attempt.task,
            case=attempt.case,
            phase=attempt.phase,
            scenario=attempt.scenario,
            repeat_index=attempt.repeat_index,
            attempt_index=attempt.attempt_index,
            launch=attempt.launch,
            request_number=attempt.request_number,
            started_at=attempt.started_at,
            prompt_tokens=attempt.prompt_tokens if prompt_ids is None else len(prompt_ids),
            normal_tokens=attempt.normal_tokens,
            cached_tokens=attempt.cached_tokens,
            first_token_s=attempt.first_token_s,
            drafts=(attempt.accepted_draft_tokens or 0, attempt.draft_tokens)
            if attempt.draft_tokens
            else None,
            retried=attempt.backoff_s is not None,
            greedy_request=_request_key(attempt) if attempt.sampling.greedy else None,
            hashes={
                "tokens": attempt.token_sha256,
                "text": sha256_text(attempt.prompt.prefill + attempt.text),
                "parsed": attempt.validation.parsed_sha256,
            },
            calls=tuple(call.name for call in parsed.tool_calls) if parsed else None,
            both_ways=attempt.reparsed is not None,
            text=attempt.text if attempt.repeat_index == 0 else None,
            failures=tuple(attempt.validation.failures),
        )


class _Asked(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def scenario(self) -> str | None: ...
    @property
    def request_number(self) -> int: ...


def place_of(asked: _Asked) -> str:
    what = f"the scenario {asked.scenario}" if asked.scenario else in_words(asked.task)
    return f"{what}, request {asked.request_number}"


_STEPS = {
    "screen": "the quick check",
    "screen-audit": "the audit of the quick check",
    r"launch-(\d+)": r"launch \1",
    r"concurrency-(\d+)": r"the launch with \1 requests at once",
    r"speed-(\d+)-(candidate|reference|promoted).*": r"speed test \1 of the \2 lane",
    r"(.*)-audit": r"the \1 audit",
    "(audit|baseline)": r"the \1",
    "(.*)": r"the \1 launch",
}


def step_in_words(step: str) -> str:
    found = ((re.fullmatch(pattern, step), said) for pattern, said in _STEPS.items())
    return next(match.expand(said) for match, said in found if match)


def launch_in_words(folder: str) -> str:
    """A campaign's are named like 03-main."""
    step = re.fullmatch(r"\d+-(.+)", folder)
    return step_in_words(step[1]) if step else folder


def _request_key(attempt: Attempt) -> str:
    """Within a task only the prompt varies; a greedy request has no use for its seed."""
    prompt = attempt.prompt
    asked = (prompt.conversation.sha256, attempt.case) if prompt.conversation else ()
    return sha256_text(repr((attempt.task, prompt.system, prompt.user, *asked)))


def by_repeat(rows: Iterable[Row]) -> dict[tuple[str, int], list[Row]]:
    """The judged attempts of each measured repeat, in order."""
    repeats: defaultdict[tuple[str, int], list[Row]] = defaultdict(list)
    for row in rows:
        if row.measured and row.judged:
            repeats[row.task, row.repeat_index].append(row)
    return dict(repeats)


def is_settled(attempts: list[Row], cap: int) -> bool:
    """Whether a repeat has been delivered or has used up its attempts."""
    return len(attempts) >= cap or any(row.outcome == "accepted" for row in attempts)


def missing_rows(manifest: Manifest, rows: Sequence[Row]) -> int:
    """How many attempts its launches made that `rows` lack, at the least."""
    missing, definitions = 0, manifest.definitions
    for launch in manifest.launches:
        numbers = {row.request_number for row in rows if row.launch == launch.index}
        unnumbered = max(numbers, default=0) if launch.ending == "finished" else 0
        missing += max(
            (unnumbered if launch.attempts is None else launch.attempts) - len(numbers), 0
        )
    # Format version 1 did not count a launch's attempts, but one that finished did all its plan.
    if any(last.attempts is None and last.ending == "finished" for last in manifest.launches[-1:]):
        plan, done = definitions.plan, by_repeat(rows)
        planned = ((task.name, n) for task in definitions.tasks for n in range(plan.repeats(task)))
        unsettled = (not is_settled(done.get(key, []), plan.retry_until_pass) for key in planned)
        missing = max(missing, sum(unsettled))
    return missing
