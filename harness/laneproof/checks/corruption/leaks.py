"""Checks for what leaks from an engine: other requests' markers, special and undecoded tokens."""

import re
from collections.abc import Iterator
from functools import lru_cache

from laneproof.checks.corruption.scan import Hit, Scan
from laneproof.definitions.task import THINKING_TAG
from laneproof.markers import markers_in
from laneproof.printable import quote

_WELL_KNOWN_TOKEN = re.compile(
    r"""
      <(?: [|｜][^\s<>|｜]{1,64}[|｜]>                 # ChatML, Llama 3, Phi, DeepSeek, gpt-oss
         | \|[a-z_]{3,32}> | [a-z_]{3,32}\|>          # Gemma's newer pairs
         | \|[a-z_]{3,32}\|?\Z                        # cut short by a stop string
         | (?:BOS|EOS|PAD|UNK)(?:_TOKEN)?>            # Command R, and many small models
         | </?SYS>>                                   # Llama 2
         | /?(?: s | bos | eos | pad | unk | mask | sep | cls | sop | eop
               | (?:unused|extra_id_|reserved_|SPECIAL_|dummy)\d+
               | (?:start|end|begin|beginning)_of_[a-z]+ | (?:image|audio)_soft_token
               | fim_[a-z]+ | file_sep | endoftext | EOT
               | (?:minimax:|seed:)?tool_(?:call|response) | seed:[a-z]+ )>)
    | \[(?: /?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)    # Mistral
          | (?:control_|unused|PAD)\d+ | PAD | UNK | CLS | SEP | [gs]?MASK | BOS | EOS )\]
    | \]~!?b[\[\]] | \[e~\[ | \]!p~\[ | \]!d~\[ | \]<\][a-z\ ]{1,32}\[>\[       # MiniMax
    """,
    re.VERBOSE,
)
_ALSO_ELEMENTS = ("s", "mask")  # of HTML and of SVG
_HEAD = 4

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


def foreign_marker(scan: Scan) -> Iterator[Hit]:
    """The marker of another request appears."""
    for found in markers_in(scan.text):
        if found[0] != scan.output.marker and found[0] not in scan.output.prompt:
            yield Hit(*found.span(), f"{found[0]} is the marker of another request")


def special_token(scan: Scan) -> Iterator[Hit]:
    """A special token or template tag appears, such as `</s>`."""
    text = scan.text
    tokens = {*_WELL_KNOWN_TOKEN.findall(text)}
    for head, own in _by_head(scan.output.special_tokens).items():
        if head in text:
            tokens.update(token for token in own if token in text)
    if not tokens:
        return
    elements = {name for name in _ALSO_ELEMENTS if _is_element(scan, name)}
    spans = {found.span() for found in _WELL_KNOWN_TOKEN.finditer(text)}
    for token in tokens & scan.output.special_tokens:
        spans.update(found.span() for found in re.finditer(re.escape(token), text))
    named = {token.replace("/", "") for token in _WELL_KNOWN_TOKEN.findall(scan.given)}
    for start, end in sorted(spans):
        token = text[start:end]
        meant = token.strip("</>") in elements or token.replace("/", "") in named
        if text.startswith(3 * token, start):  # no mention, even of a token that the prompt names
            yield Hit(start, start + 3 * len(token), f"a run of {quote(token)}")
        elif not meant and not scan.is_quoted(start, end):
            yield Hit(start, end, f"the special token {quote(token)}")


def _is_element(scan: Scan, name: str) -> bool:
    """Opened and closed in turn, and not around the whole output as BOS and EOS would be."""
    tags = re.findall(rf"<(/?){name}[\s>]", scan.text)
    text = scan.text.strip()
    wraps_all = text.startswith(f"<{name}>") and text.endswith(f"</{name}>")
    return tags == ["", "/"] * (len(tags) // 2) and not wraps_all


@lru_cache(maxsize=4)
def _by_head(tokens: frozenset[str]) -> dict[str, list[str]]:
    """A model may have thousands, but they begin in few ways."""
    groups: dict[str, list[str]] = {}
    for token in tokens:
        if token.strip() and not THINKING_TAG.fullmatch(token):
            groups.setdefault(token[:_HEAD], []).append(token)
    return groups


def undecoded_tokens(scan: Scan) -> Iterator[Hit]:
    """`▁` or `Ġ` replaces every space.

    A weak model may write a marker, but not throughout.
    """
    if scan.text.isascii() or _SPACE_MARKER.search(scan.given):
        return
    start = len(scan.prefill)
    markers = [found.start() for found in _SPACE_MARKER.finditer(scan.text, start)]
    if len(markers) >= 3 and scan.text.count(" ", start) == 0:
        shown = quote(scan.after(markers[0]), 30)
        yield Hit(markers[0], markers[0], f"tokens were joined, not decoded: {shown}")


def tokenizer_marker(scan: Scan) -> Iterator[Hit]:
    """A single `▁`, `Ġ`, `<0x0A>` or the like appears."""
    for found in _markers(scan):
        if not scan.is_quoted(*found.span()):
            yield Hit(*found.span(), f"a tokenizer's marker in {quote(found[0], 30)}")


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


def mojibake(scan: Scan) -> Iterator[Hit]:
    """UTF-8 is shown byte by byte: `cafÃ©`."""
    if scan.text.isascii():
        return
    for found in _UTF8_SEQUENCES.finditer(scan.text):
        if _is_misread(found[0], scan.text[found.start() - 1 : found.start()]):
            yield Hit(*found.span(), f"{quote(found[0], 30)} is UTF-8, shown byte by byte")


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
