"""The different outputs that one greedy request gave, and how each differs from the commonest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from laneproof.printable import plural
from laneproof.records.attempt import Attempt
from laneproof.reports.content.excerpts import excerpt
from laneproof.reports.content.runs import OpenRun
from laneproof.reports.document import Passage, Piece, Section

_MOST_SHOWN, _MOST_OF_A_REQUEST = 12, 4
_MOST_WORDS = 800  # matching takes quadratic time, or worse
_WORD = re.compile(r"\w+|\W")

_Hashes = tuple[str | None, str | None]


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
        [_passage(run, attempts[a], usual, attempts[b], count) for (a, usual), (b, count) in pairs],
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


def _passage(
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
