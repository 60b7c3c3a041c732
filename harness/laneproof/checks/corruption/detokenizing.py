"""Traces of tokens that were joined without being decoded."""

import re
from collections.abc import Iterator

from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.printable import quote

_SPACE_MARKER = re.compile(r"[▁Ġ](?=[A-Za-z])(?<![A-ZĠĊĦŻ]Ġ)")
_PLAIN_MARKER = re.compile(
    r"<0x[0-9A-F]{2}>"  # byte fallback
    r"|\[UNK_BYTE_0x"  # llama.cpp
    r"|##(?<=[A-Za-z0-9] ##)[a-z]+"  # WordPiece
    r"|@@(?<=[a-z]@@) [a-z]+"  # subword-nmt
    r"| ⁇ "  # SentencePiece's unknown piece
)
# SentencePiece's marker is also the lowest bar of a sparkline, where it touches no word.
_SENTENCEPIECE = re.compile(r"▁(?<![▂-█]▁)[^\W_]+|▁(?<=[^\W\d_]▁)(?![▁-█])")
_BYTE_LEVEL = re.compile(r"[ĠĊ]+[A-Za-z]*")
_MALTESE = re.compile(r"[ċġħżĦŻ]|\b[Ii][lnrstxd]-|[Mm]alt[aei]|Gozo")

# How bytes 0x80 to 0xBF look in Latin-1, in Windows-1252 and in byte-level BPE's alphabet.
_TAIL = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ\u0122-\u0143]"
_UTF8_SEQUENCE = re.compile(f"[Â-ß]{_TAIL}|[à-ï]{_TAIL}{{2}}|[ð-ô]{_TAIL}{{3}}")
_UTF8_SEQUENCES = re.compile(f"(?:{_UTF8_SEQUENCE.pattern})++")
_FOLLOWS_WORDS = set("\xa0\xad«»‹›‘’“”…–—®™°²³ŠšŽž")


def undecoded_tokens(scan: Scan) -> Iterator[Finding]:
    """Markers in place of spaces, throughout. A weak model may write a marker, but not so."""
    if scan.text.isascii() or _SPACE_MARKER.search(scan.given):
        return
    start = len(scan.prefill)
    markers = [found.start() for found in _SPACE_MARKER.finditer(scan.text, start)]
    if len(markers) >= 3 and scan.text.count(" ", start) == 0:
        shown = quote(scan.after(markers[0]), 30)
        yield Finding(markers[0], markers[0], f"tokens were joined, not decoded: {shown}")


def tokenizer_marker(scan: Scan) -> Iterator[Finding]:
    for found in _markers(scan):
        if not scan.is_quoted(*found.span()):
            yield Finding(*found.span(), f"a tokenizer's marker in {quote(found[0], 30)}")


def _markers(scan: Scan) -> Iterator[re.Match[str]]:
    text = scan.text
    yield from _PLAIN_MARKER.finditer(text)
    if "▁" in text and "▁" not in scan.given:
        yield from _SENTENCEPIECE.finditer(text)
    if ("Ġ" in text or "Ċ" in text) and "Ġ" not in scan.given:
        # In Maltese they are capitals: at the start of a word, or among other capitals.
        is_maltese = _MALTESE.search(text) or _MALTESE.search(scan.given)
        for found in _BYTE_LEVEL.finditer(text):
            previous = text[found.start() - 1 : found.start()]
            if not is_maltese or previous.islower() or previous in tuple(".,!?:"):
                yield found


def mojibake(scan: Scan) -> Iterator[Finding]:
    if scan.text.isascii():
        return
    for found in _UTF8_SEQUENCES.finditer(scan.text):
        if _is_misread(found[0], scan.text[found.start() - 1 : found.start()]):
            yield Finding(*found.span(), f"{quote(found[0], 30)} is UTF-8, shown byte by byte")


def _is_misread(sequences: str, previous: str) -> bool:
    """Real text makes such sequences too, as "Spaß“" and "café…»" do."""
    lead, tail = sequences[0], sequences[1:]
    if not _UTF8_SEQUENCE.fullmatch(sequences):  # several in a row
        return True
    if lead.isupper() and previous.islower():
        return True
    if lead in "ÂÃ":
        return not (previous.isupper() and tail in _FOLLOWS_WORDS)
    return lead in "âïð" or (len(tail) > 1 and _FOLLOWS_WORDS.isdisjoint(tail))
