"""`run`, `baseline`, `compare` and `promote` for a test suite. They print nothing and never exit.

A mistake in a definition raises `LaneproofError`, as does a lane's URL at which no server answers.
Whatever an engine does after that is in the result.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

from laneproof.definitions.base import parse
from laneproof.definitions.request import RunRequest
from laneproof.fidelity import compare as comparing
from laneproof.fidelity.records import Fidelity, Strictness
from laneproof.promotion.baseline import Measurement, measure
from laneproof.promotion.driver import run_promotions
from laneproof.promotion.outside import Witness
from laneproof.promotion.plan import PromotionRequest, prepare_all
from laneproof.promotion.policy import Policy
from laneproof.promotion.records import Promotion
from laneproof.records.result import Result
from laneproof.reports.folders import leave_report
from laneproof.runner import run as running
from laneproof.runner.context import Context, Observer

__all__ = [
    "BaselineResult",
    "Comparison",
    "Observer",
    "PromotionResult",
    "RunResult",
    "baseline",
    "compare",
    "promote",
    "run",
]

Name = str | os.PathLike[str]
"""A name in the suite, or a path. For a lane, also the URL of a running server."""
Names = Name | Sequence[Name]
Table = Mapping[str, Any]
"""Keys and values as a TOML file would have them."""

_PLACE = "the arguments"


class _Verdict:
    """True only if it passed, so that a bare `assert` cannot let a failure through."""

    def __bool__(self) -> bool:
        return bool(vars(self)["passed"])


class RunResult(_Verdict, Result):
    def __repr__(self) -> str:
        done, cause = (
            self.metrics,
            self.error.message if self.error else self.metrics.failure_counts,
        )
        delivered = f"{done.accepted_outputs}/{done.expected_outputs} delivered"
        return f"<{self.status}: {delivered}{f', {cause}' if cause else ''}; see {self.run_dir}>"


class Comparison(_Verdict, Fidelity):
    def __repr__(self) -> str:
        return f"<{'; '.join([self.fidelity, *(r.message for r in self.reasons)])}>"


class PromotionResult(_Verdict, Promotion):
    def __repr__(self) -> str:
        return f"<{'; '.join([self.decision, *(r.message for r in self.reasons)])}>"


class BaselineResult(_Verdict, Measurement):
    def __repr__(self) -> str:
        return f"<{'; '.join(r.message for r in self.reasons) or 'a baseline'} in {self.run_dir}>"


class PromotionResults(list[PromotionResult]):
    """True only if every lane was promoted."""

    @property
    def passed(self) -> bool:
        return len(self) > 0 and all(self)

    def __bool__(self) -> bool:
        return self.passed


def run(
    lane: Name,
    tasks: Names,
    *,
    repeat: int | None = None,
    retry_until_pass: int | None = None,
    lane_changes: Table | None = None,
    task_changes: Table | None = None,
    plan: Table | None = None,
    suite: Name | None = None,
    run_dir: Name | None = None,
    observer: Observer | None = None,
    context: Context | None = None,
) -> RunResult:
    """As `laneproof run`. `plan` holds its other flags, such as `concurrency` and `warmup_runs`."""
    counts = _given(repeat=repeat, retry_until_pass=retry_until_pass)
    request = _request(
        lane,
        lane_changes,
        suite,
        tasks=_names(tasks),
        task_flags=task_changes,
        plan={**(plan or {}), **counts},
    )
    context = _with(observer, context)
    result = running.run(request, _path(run_dir), context)
    return _returned(RunResult, result, result.run_dir, context)


def baseline(
    reference: Name,
    out: Name,
    tasks: Names = (),
    *,
    controls: Names = (),
    policy: Name | Table | None = None,
    sampling: Table | None = None,
    lane_changes: Table | None = None,
    suite: Name | None = None,
    observer: Observer | None = None,
    context: Context | None = None,
) -> BaselineResult:
    """As `laneproof baseline`. If it passes, `out` can be the reference of any other function."""
    changes = {**(lane_changes or {}), **_given(controls=_names(controls) or None)}
    flags = sampling and {"sampling": sampling}
    request = _request(reference, changes, suite, tasks=_names(tasks), task_flags=flags)
    context = _with(observer, context)
    made = measure(request, _policy(policy), Path(out), context)
    return _returned(BaselineResult, made, made.run_dir if made.passed else None, context)


def compare(
    candidate: Name,
    reference: Name,
    tasks: Names = (),
    *,
    repeat: int | None = None,
    probes: Names | None = None,
    scenarios: Names | None = None,
    exact: bool = False,
    lane_changes: Table | None = None,
    reference_changes: Table | None = None,
    task_changes: Table | None = None,
    plan: Table | None = None,
    strictness: Table | None = None,
    ledger: Name | None = None,
    suite: Name | None = None,
    run_dir: Name | None = None,
    observer: Observer | None = None,
    context: Context | None = None,
) -> Comparison:
    """As `laneproof compare`. `lane_changes` apply to the candidate alone."""
    plan = {**(plan or {}), **_given(repeat=repeat)}
    ours = _request(
        candidate, lane_changes, suite, tasks=_names(tasks), task_flags=task_changes, plan=plan
    )
    ours = ours if scenarios is None else ours.with_changes({"scenarios": _names(scenarios)})
    theirs = _request(reference, reference_changes, suite)
    limits = parse(Strictness, {"exact": exact, **(strictness or {})}, "strictness")
    limits = limits.as_given("strictness")
    chosen = None if probes is None else _names(probes)
    context = _with(observer, context)
    witness = Witness("compare", _path(ledger), ours.suite)
    found = witness.noted(comparing.compare(ours, theirs, chosen, limits, _path(run_dir), context))
    return _returned(Comparison, found, found.saved_as and Path(found.saved_as).parent, context)


@overload
def promote(lane: Name, reference: Name, tasks: Names = (), **more: Any) -> PromotionResult: ...
@overload
def promote(
    lane: list[Any] | tuple[Name, ...], reference: Name, tasks: Names = (), **more: Any
) -> PromotionResults: ...
def promote(  # type: ignore[misc]
    lane: Names,
    reference: Name,
    tasks: Names = (),
    *,
    policy: Name | Table | None = None,
    sampling: Table | None = None,
    override: str | None = None,
    lane_changes: Table | None = None,
    reference_changes: Table | None = None,
    ledger: Name | None = None,
    suite: Name | None = None,
    run_dir: Name | None = None,
    observer: Observer | None = None,
    context: Context | None = None,
) -> PromotionResult | PromotionResults:
    """As `laneproof promote`. `policy` is a file, or its keys. A list of lanes gives a list."""
    ours = _request(
        None,
        lane_changes,
        suite,
        tasks=_names(tasks),
        task_flags=sampling and {"sampling": sampling},
    )
    theirs = _request(reference, reference_changes, suite)
    more = _given(policy=_policy(policy), ledger=ledger)
    request = parse(PromotionRequest, {"candidate": ours, "reference": theirs, **more}, _PLACE)
    context = _with(observer, context)
    campaigns = prepare_all(request, _names(lane), _path(run_dir), observer=context.observer)
    done = run_promotions(campaigns, context, override)
    results = [_returned(PromotionResult, each, each.run_dir, context) for each in done]
    return results[0] if isinstance(lane, str | os.PathLike) else PromotionResults(results)


def _policy(policy: Name | Table | None) -> str | Policy | None:
    if isinstance(policy, Mapping):
        return parse(Policy, _given(policy=policy)["policy"], "policy")
    return None if policy is None else str(_plain(policy))


def _with(observer: Observer | None, context: Context | None) -> Context:
    context = context or Context()
    return replace(context, observer=observer) if observer else context


def _request(
    lane: Name | None, changes: Table | None, suite: Name | None, **rest: object
) -> RunRequest:
    return parse(RunRequest, _given(lane=lane, lane_flags=changes, suite=suite, **rest), _PLACE)


def _given(**arguments: object) -> dict[str, Any]:
    return {name: _plain(value) for name, value in arguments.items() if value is not None}


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value


def _names(names: Names | None) -> list[str]:
    several = [names] if isinstance(names, str | os.PathLike) else names or ()
    return [str(_plain(name)) for name in several]


def _path(name: Name | None) -> Path | None:
    return None if name is None else Path(name)


V = TypeVar("V", RunResult, BaselineResult, Comparison, PromotionResult)


def _returned(
    kind: type[V],
    result: Result | Measurement | Fidelity | Promotion,
    folder: Name | None,
    context: Context,
) -> V:
    """By now the engine is stopped and the evidence is stored, so Ctrl-C can go on its way."""
    try:
        if folder:
            leave_report(Path(folder))
    except Exception as error:  # which may not change the verdict
        context.observer.say(f"no report was written: {error}")
    if result.interrupted:
        raise KeyboardInterrupt
    return kind(**dict(result))
