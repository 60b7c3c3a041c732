"""Some of a run's outputs: each way of failing, what each task delivered, and hash variants.

Long text is cut down to its marked places, so that no output can swell a report.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby, pairwise

from laneproof.printable import plural
from laneproof.records.attempt import Attempt, Problem
from laneproof.reports.document import Passage, Piece, Section
from laneproof.reports.stored import OpenRun, is_reported

_WHOLE_UP_TO, _AROUND_A_MARK = 1600, 240
_MOST_CHARACTERS, _MOST_PIECES = 4000, 300
_MOST_REJECTS, _MOST_DELIVERED, _MOST_FAILURES = 8, 6, 6
_LONGEST_PAGE = 40_000
_MOST_SHOWN, _MOST_OF_A_REQUEST = 12, 4
_MOST_WORDS = 800  # matching takes quadratic time, or worse
_WORD = re.compile(r"\w+|\W")

_Hashes = tuple[str | None, str | None]


def problem_section(problem: Problem | None) -> Section:
    if problem is None or not problem.log:
        return Section("What stopped it", [])
    log = Passage("From the engine's log", excerpt([Piece("\n".join(problem.log))]))
    return Section("What stopped it", [log], f"{problem.code}: {problem.message}")


def rejects_section(run: OpenRun) -> Section:
    failed = {n: r for n, r in enumerate(run.rows) if r.outcome != "accepted" and is_reported(r)}
    first: dict[tuple[bool, str, str], int] = {}
    for place, row in failed.items():
        for failure in row.failures:
            first.setdefault((failure.class_ != "engine", failure.code, row.task), place)
    # Engine failures lead, and every code is shown once before any is shown for a second task.
    turns: Counter[str] = Counter()
    ranked = []
    for (mild, code, _), place in first.items():
        ranked.append((turns[code], mild, place))
        turns[code] += 1
    places = [*dict.fromkeys(place for *_, place in sorted(ranked))][:_MOST_REJECTS]
    attempts = run.whole(places)
    return Section(
        "Rejects",
        [_passage(run, attempts[place]) for place in places],
        f"{some_of(len(places), len(failed), 'failed attempt')}: the first to show each failure.",
    )


def delivered_section(run: OpenRun, tasks: Container[str] = ()) -> Section:
    first: dict[str, int] = {}
    for place, row in enumerate(run.rows):
        if row.measured and row.outcome == "accepted" and (not tasks or row.task in tasks):
            first.setdefault(row.task, place)
    attempts = run.whole([*first.values()][:_MOST_DELIVERED])
    return Section(
        "Accepted output",
        [_passage(run, attempt) for attempt in attempts.values()],
        f"The first that the checks accepted, for {some_of(len(attempts), len(first), 'task')}.",
    )


def _passage(run: OpenRun, attempt: Attempt) -> Passage:
    prefill, failures = attempt.prompt.prefill, attempt.validation.failures
    text = prefill + attempt.text
    faults = {f.position for f in failures[:_MOST_FAILURES] if 0 < f.position < len(text)}
    cuts = sorted({0, len(prefill), len(text), *faults, *(fault + 1 for fault in faults)})
    pieces = [
        Piece(text[a:b], "fault" if a in faults else "given" if a < len(prefill) else "plain")
        for a, b in pairwise(cuts)
    ]
    said = [*dict.fromkeys(f"{f.code} ({f.class_}): {f.message}" for f in failures)]
    remarks = said[:_MOST_FAILURES]
    if others := len(said) - len(remarks):
        remarks.append(f"and {plural(others, 'other failure')}")
    is_page = any(
        task.name == attempt.task and task.format == "html"
        for task in run.manifest.definitions.tasks
    )
    page = text[:_LONGEST_PAGE] if is_page and attempt.text else None
    picture = attempt.validation.screenshot
    return Passage(run.place(attempt), excerpt(pieces), remarks, page=page, screenshot=picture)


def variants_section(run: OpenRun) -> Section:
    requests: defaultdict[str, list[int]] = defaultdict(list)
    for place, row in enumerate(run.rows):
        if row.measured and row.judged and row.greedy_request:
            requests[row.greedy_request].append(place)
    varied = [own for places in requests.values() if len(own := _variants(run, places)) > 1]
    pairs = [(own[0], other) for own in varied for other in own[1 : 1 + _MOST_OF_A_REQUEST]]
    pairs = pairs[:_MOST_SHOWN]
    attempts = run.whole(place for pair in pairs for place, _ in pair)
    others = plural(sum(len(own) - 1 for own in varied), "variant")
    return Section(
        "Hash variants",
        [_variant(run, attempts[a], usual, attempts[b], count) for (a, usual), (b, count) in pairs],
        f"{plural(len(varied), 'greedy request')} gave more than one output. Of {others}, "
        f"{len(pairs)} shown as changes to the commonest. Healthy lanes vary too; only an audit "
        "tells.",
    )


def _variants(run: OpenRun, places: list[int]) -> list[tuple[int, int]]:
    """Where each first occurs, and how often, commonest first."""
    first: dict[_Hashes, int] = {}
    hashes = ((place, run.rows[place].hashes) for place in places)
    counts = Counter(first.setdefault((own["tokens"], own["text"]), place) for place, own in hashes)
    return counts.most_common()


def _variant(
    run: OpenRun, usual: Attempt, usual_count: int, variant: Attempt, count: int
) -> Passage:
    remarks = [
        f"{_hash(variant)} came {plural(count, 'time')} and was {variant.outcome}; "
        f"the commonest, {_hash(usual)}, came {plural(usual_count, 'time')}"
    ]
    if usual.token_ids and variant.token_ids and usual.token_ids != variant.token_ids:
        remarks.append(f"they part at token {_alike(usual.token_ids, variant.token_ids)}")
    parsed = usual.validation.parsed_sha256
    if usual.text == variant.text:
        remarks.append("the text is the same, in other tokens")
    elif parsed and parsed == variant.validation.parsed_sha256:
        remarks.append("the parsed value is the same")
    return Passage(run.place(variant), excerpt(_differences(usual.text, variant.text)), remarks)


def _hash(attempt: Attempt) -> str:
    return (attempt.token_sha256 or attempt.validation.sha256)[:12]


def _alike(one: Sequence[object], other: Sequence[object]) -> int:
    """How far the two agree."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _differences(old_text: str, new_text: str) -> Iterator[Piece]:
    old, new = _WORD.findall(old_text), _WORD.findall(new_text)
    start = _alike(old, new)
    yield Piece("".join(old[:start]))
    old, new = old[start:], new[start:]
    end = _alike(old[::-1], new[::-1])
    ending = "".join(old[len(old) - end :])
    old, new = old[: len(old) - end], new[: len(new) - end]
    changes = [("replace", 0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MOST_WORDS:
        matcher = SequenceMatcher(str.isspace, old, new)
        # Outputs that have gone their own ways read better whole than as confetti.
        changes = [*matcher.get_opcodes()] if matcher.ratio() > 0.5 else changes
    for change, a, b, c, d in changes:
        yield Piece("".join(old[a:b]), "plain" if change == "equal" else "removed")
        if change != "equal":
            yield Piece("".join(new[c:d]), "added")
    yield Piece(ending)


def excerpt(pieces: Iterable[Piece]) -> list[Piece]:
    """Every cut is shown as a gap that says how much is missing."""
    joined = list(_joined(pieces))
    total = sum(len(piece.text) for piece in joined)
    if total <= _WHOLE_UP_TO and len(joined) <= _MOST_PIECES:
        return joined
    reach = _AROUND_A_MARK if len(joined) > 2 else _WHOLE_UP_TO // 2
    kept: list[Piece] = []
    room = _MOST_CHARACTERS
    for piece in joined:
        if room <= 0 or len(kept) >= _MOST_PIECES:
            return [*kept, _gap(total)]
        kept += _shortened(piece, reach)
        room -= min(len(piece.text), 2 * reach)
        total -= len(piece.text)
    return kept


def some_of(shown: int, count: int, noun: str) -> str:
    return plural(count, noun) if shown == count else f"{shown} of {plural(count, noun)}"


def _joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    filled = (piece for piece in pieces if piece.text or piece.tip)
    for is_plain, group in groupby(filled, lambda piece: piece.style == "plain"):
        if is_plain:
            yield Piece("".join(piece.text for piece in group))
        else:
            yield from group


def _shortened(piece: Piece, reach: int) -> list[Piece]:
    text = piece.text
    if len(text) <= 3 * reach:
        return [piece]
    start, end = replace(piece, text=text[:reach]), replace(piece, text=text[-reach:])
    return [start, _gap(len(text) - 2 * reach), end]


def _gap(characters: int) -> Piece:
    return Piece(f"{plural(characters, 'character')} left out", "gap")
