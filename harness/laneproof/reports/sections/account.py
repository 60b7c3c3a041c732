"""A verdict in plain words: what was compared, what that covers, and what to do next."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from laneproof.engines.fingerprint import CACHE_SETTINGS
from laneproof.fidelity.records import PASSING_VERDICTS, Fidelity
from laneproof.records.result import Note
from laneproof.reports.document import Fact
from laneproof.reports.formats.text import shell_line

OUTCOMES = {
    "corrupted": "corrupts its output",
    "drifted": "is measurably different from {}",
    "inconclusive": "could be neither cleared nor refused against {}",
}
UNDECIDED = "the lane may be healthy, but that is not shown: see above for what is missing"

_MOST_SETTINGS, _LONGEST_VALUE = 6, 32
_SAME_ANYWAY = {*CACHE_SETTINGS, "base_url"}
_LIMITING = {
    *("weak_policy", "sampling_changed", "overridden", "weights_differ"),
    *("same_lane", "settings_unknown", "no_logprobs", "unscored"),
    *("mode_differs", "graphs_assumed", "option_not_honoured", "unproven"),
    *("checks_off", "cases_left_out", "no_pin_applies", "not_both_ways", "no_control"),
}


def limits_and_notes(notes: Iterable[Note], passed: bool) -> tuple[list[str], list[str]]:
    """What limits a pass is no mere note."""
    parted: dict[bool, list[str]] = {True: [], False: []}
    for note in notes:
        parted[passed and note.code in _LIMITING].append(note.message)
    return parted[True], parted[False]


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def differing(found: Fidelity) -> list[tuple[str, str, str]]:
    """Each setting with its two values, less the engine's echo of what a lane asked for."""
    pairs = {n: pair for n, pair in found.settings_differences.items() if n not in _SAME_ANYWAY}
    named = {_setting(name): pair for name, pair in reversed(pairs.items())}
    echoes = {_setting(name) for name in pairs if _is_an_echo(name, pairs)}
    own = ((name, pair) for name, pair in reversed(named.items()) if name not in echoes)
    return [(name, _value(ours), _value(theirs)) for name, (ours, theirs) in own]


def _setting(name: str) -> str:
    return (
        name.partition(".")[2]
        if name.startswith(("options.", "settings.", "environment."))
        else name
    )


def _is_an_echo(name: str, pairs: Mapping[str, tuple[object, object]]) -> bool:
    """As `slots` is of `parallel`."""
    asked = (pair for own, pair in pairs.items() if own.startswith("options."))
    return name == "settings.slots" and any(pair[0] == pairs[name][0] for pair in asked)


def _value(value: object) -> str:
    digest, colon, function = str(value).partition(":")
    if len(digest) == 64 and digest.isalnum():
        return function if colon else digest[:8]
    said = "unset" if value is None else str(value)
    return said if len(said) <= _LONGEST_VALUE else f"...{said[-_LONGEST_VALUE:]}"


def compared(found: Fidelity | None, lane: str, reference: str) -> str:
    pair = f"{lane} with the reference {reference}"
    if not (found and found.reference and (apart := differing(found))):
        return pair
    said = [f"{name} ({ours} against {theirs})" for name, ours, theirs in apart]
    more = len(said) - _MOST_SETTINGS
    return f"{pair}. They differ in {listed(said[:_MOST_SETTINGS] + [f'{more} more'] * (more > 0))}"


def matched(found: Fidelity, reference: str) -> str:
    """Such as "cache_type_k=q8_0 matched cache_type_k=f16, up to 4,096 tokens"."""
    apart, reach = differing(found), found.coverage.longest_context
    said = f"matched {reference}"
    if len(apart) == 1 and "unset" not in apart[0]:
        said = "{0}={1} matched {0}={2}".format(*apart[0])
    return f"{said}, up to {reach:,} tokens" if reach else said


def what_passed(found: Fidelity) -> str:
    seen = found.coverage
    count = f"all {seen.free_tokens + seen.sampled_tokens:,} audited tokens"
    if found.fidelity == "faithful" or found.signals["margin"]:
        return f"{count} are the reference's choice, or differ no more than a healthy lane's do"
    drawn = ", or a fair draw where they were sampled" * bool(seen.sampled_tokens)
    return f"{count} are the reference's own choice{drawn}"


def scope(found: Fidelity) -> Iterator[Fact]:
    seen = found.coverage
    if (own := seen.conditions) is None:
        return
    if not found.passed:
        yield "tested", seen.line()
        return
    yield "covers", seen.line()
    gaps = ["longer contexts"] * ((seen.longest_context or 0) < 0.95 * (own.context_limit or 1e9))
    gaps += ["sampling"] * (not seen.sampled_tokens)
    whys = {name: why.partition(":")[0] for name, why in own.unseen.items()}
    for why in dict.fromkeys(whys.values()):
        gaps.append(f"{listed([name for name in whys if whys[name] == why])} ({why})")
    gaps.append("a fault that the reference has too, or one below the model's rounding noise")
    yield "not covered", "; ".join(gaps)


def advice(found: Fidelity) -> str:
    """For a verdict that is no pass."""
    if found.fidelity == "inconclusive":
        return UNDECIDED
    if found.fidelity in PASSING_VERDICTS:
        return "drop --exact, if a difference in rounding will do"
    apart = differing(found)
    blame = f"the settings that differ: `{_bisect(found)}` finds the one at fault"
    if "base_url" in found.settings_differences:  # which hides settings, and cannot be bisected
        blame = "the flags and files that it has, and the reference has not"
    elif found.reference and len(apart) < 2:
        blame = f"{apart[0][0]}, the one setting that differs" if apart else "the engine's build"
    if found.fidelity == "corrupted":
        return f"do not serve this lane. Suspect {blame}"
    return (
        "if the lane is meant to be coarser, as by quantization, test it against a plain lane of "
        f"its own precision. If not, do not serve it, and suspect {blame}"
    )


def _bisect(found: Fidelity) -> str:
    """One name stands for two lanes where flags set them apart, and bisect needs a file of each."""
    lanes = [side.runtime.lane for side in (found.reference, found.candidate) if side]
    named = lanes if len(set(lanes)) == 2 else ["REFERENCE", "LANE"]
    scenario = ["--scenario", found.scenario] if found.scenario else []
    return shell_line(["laneproof", "bisect", *named, *scenario])
