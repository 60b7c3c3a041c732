"""What a lane must show to be promoted. With no file, these defaults are the policy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.files import read_toml, shown
from laneproof.definitions.scenario import BUILT_IN_SCENARIOS, MAX_CONTEXT, MAX_IN_FLIGHT, BuiltIn
from laneproof.definitions.task import HashLevel
from laneproof.fidelity.pass_rates import MARGIN
from laneproof.fidelity.records import Strictness

REPEATS, PROBE_REQUESTS, LAUNCHES, NARROW_REQUESTS = 30, 128, 2, 256

_MOST_REQUESTS = 100_000
_SHOWN_BY_DEFAULT = 0.9  # by 30 of 30
_VARIED = """
    css_component prose_explain code_python html_fragment json_record prose_story sql_query
    marker_ticket code_javascript prose_letter markdown_table short_sum short_copy short_json
""".split()  # noqa: SIM905

Requests = Annotated[int, Field(gt=0, le=_MOST_REQUESTS)]


class Probes(Definition):
    """Free text, which only the audit and the corruption checks judge."""

    tasks: list[str] = Field(default=_VARIED, min_length=1)
    """Whose prompts are asked, one of each in turn."""
    requests: Requests = PROBE_REQUESTS
    """In one launch."""
    max_tokens: PositiveInt = 32
    long: list[str] = ["static_lab_status", "fidelity_long"]
    """Asked once each, for faults that come late in an output."""
    long_max_tokens: PositiveInt = 384
    sampled: list[str] = ["fidelity_sampled"]
    """Whose prompts are asked `requests` times too, at the model's own sampling settings."""


class ScenarioPolicy(Definition):
    """Those that the lane's settings call for are run, unless this narrows them."""

    skip: list[BuiltIn] = []
    add: list[str] = []
    """Your own, by name or path."""
    max_context: int = Field(default=MAX_CONTEXT, ge=256, le=1 << 21)
    max_in_flight: int = Field(default=MAX_IN_FLIGHT, gt=0, le=MAX_IN_FLIGHT)
    seed: int = Field(default=0, ge=0, le=1000)

    def concessions(self) -> Iterator[str]:
        if set(self.skip) == set(BUILT_IN_SCENARIOS):
            yield "no built-in scenarios"
            return
        yield from (f"no scenario {name}" for name in dict.fromkeys(self.skip))
        for key in ("max_context", "max_in_flight"):
            if getattr(self, key) < type(self).model_fields[key].default:
                yield f"scenarios.{key} {getattr(self, key)}"


class Reference(Definition):
    known_answers: list[str] = ["short_capital"]
    """Tasks whose first few cases the reference must get right."""
    own_cache: bool = True
    """Turn it off for a running server, whose compile cache cannot be seen."""


class Speed(Definition):
    floor: PositiveFloat | None = None
    """In accepted tok/s of normally tokenized text."""
    speedup: PositiveFloat | None = None
    """Over the lane now promoted, or else the reference. 1.05 asks for 5%, and 1 for any gain."""
    launches: int = Field(default=6, ge=2, le=100)
    """Of each lane."""
    requests: Requests = 8
    """Of each task in each launch."""

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if self.floor is None and self.speedup is None:
            raise ValueError("give a floor, a speedup or both")
        return self


class Drift(Definition):
    """A bound on how far a quantized lane may lie from full precision."""

    reference: str
    mean_margin: PositiveFloat
    """In nats."""


class Narrow(Definition):
    """A promotion for one task under its grammar, which says nothing of free-form output."""

    min_free_tokens: PositiveInt
    """In delivered outputs: tokens that the grammar left to the lane."""
    requests: int = Field(default=NARROW_REQUESTS, ge=NARROW_REQUESTS, le=_MOST_REQUESTS)
    """Varied requests of the task in one launch."""


class Paired(Definition):
    """For traffic and sampled tasks, on which the reference misses too."""

    margin: float = Field(default=MARGIN, gt=0, lt=1)
    """By how much the lane's pass rate may lie below the reference's, with 95% confidence."""
    least_pass_rate: float = Field(default=0.5, ge=0, le=1)
    """Of the reference. Two lanes that fail alike show nothing."""


class Policy(Definition):
    description: str = ""
    tasks: list[str] = []
    repeat: Requests = REPEATS
    """Raised to a task's number of cases, and to what `pass_rate` needs. Unless it is given, a
    paired task with sampled requests gets 400."""
    pass_rate: float | None = Field(default=None, gt=0, le=0.9999)
    """To be shown with 95% confidence. Without it, every first attempt must be delivered, but for
    tasks that are `paired`."""
    paired: Paired = Paired()
    launches: int = Field(default=LAUNCHES, gt=0, le=100)
    stable_hashes: HashLevel | None = None
    """The hash that must be equal for equal greedy requests. `true` means the tokens'."""
    concurrency: list[Annotated[int, Field(gt=0, le=1024)]] = []
    contexts: list[Annotated[int, Field(ge=256, le=10_000_000)]] = []
    """Lengths in tokens, prompt and budget together."""
    probes: Probes = Probes()
    scenarios: ScenarioPolicy = ScenarioPolicy()
    """`false` skips all the built-in ones."""
    reference: Reference = Reference()
    fidelity: Strictness = Strictness()
    speed: Speed | None = None
    drift: Drift | None = None
    narrow: Narrow | None = None

    @field_validator("stable_hashes", mode="before", json_schema_input_type=HashLevel | bool)
    @classmethod
    def _yes_or_no(cls, level: object) -> object:
        return ("tokens" if level else None) if isinstance(level, bool) else level

    @field_validator("scenarios", mode="before", json_schema_input_type=ScenarioPolicy | bool)
    @classmethod
    def _all_or_none(cls, given: object) -> object:
        return (
            {"skip": [] if given else [*BUILT_IN_SCENARIOS]} if isinstance(given, bool) else given
        )

    def concessions(self) -> Iterator[str]:
        """Where it asks for less than the default policy, which every report then says."""
        usual = Probes()
        if self.repeat < REPEATS:
            yield f"repeat {self.repeat}"
        if self.pass_rate and self.pass_rate < _SHOWN_BY_DEFAULT:
            yield f"pass_rate {self.pass_rate}"
        if self.paired.margin > MARGIN:
            yield f"paired.margin {self.paired.margin}"
        if self.paired.least_pass_rate < Paired().least_pass_rate:
            yield f"paired.least_pass_rate {self.paired.least_pass_rate}"
        if self.launches < LAUNCHES:
            yield f"launches {self.launches}"
        for key in () if self.narrow else ("requests", "max_tokens", "long_max_tokens"):
            if getattr(self.probes, key) < getattr(usual, key):
                yield f"probes.{key} {getattr(self.probes, key)}"
        if not (self.narrow or self.probes.long):
            yield "no long probes"
        if not (self.narrow or self.probes.sampled):
            yield "no sampled probes"
        yield from self.scenarios.concessions()
        if not self.reference.known_answers:
            yield "no test of the reference on known answers"
        if not self.reference.own_cache:
            yield "reference.own_cache off"
        if self.fidelity.limits or self.fidelity.precision:
            yield "fixed limits in place of measured noise"
        if self.fidelity.min_free_tokens < Strictness().min_free_tokens:
            yield f"fidelity.min_free_tokens {self.fidelity.min_free_tokens}"


def read_policy(path: Path) -> Policy:
    return parse(Policy, read_toml(path), shown(path))
