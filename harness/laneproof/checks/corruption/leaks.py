"""What was never meant for this answer: special tokens, and other requests' markers."""

import re
from collections.abc import Iterator
from functools import lru_cache

from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.definitions.task import THINKING_TAG
from laneproof.markers import markers_in
from laneproof.printable import quote

_WELL_KNOWN = re.compile(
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


def foreign_marker(scan: Scan) -> Iterator[Finding]:
    for found in markers_in(scan.text):
        if found[0] != scan.output.marker and found[0] not in scan.output.prompt:
            yield Finding(*found.span(), f"{found[0]} is the marker of another request")


def special_token(scan: Scan) -> Iterator[Finding]:
    text = scan.text
    tokens = {*_WELL_KNOWN.findall(text)}
    for head, own in _by_head(scan.output.special_tokens).items():
        if head in text:
            tokens.update(token for token in own if token in text)
    if not tokens:
        return
    elements = {name for name in _ALSO_ELEMENTS if _is_element(scan, name)}
    spans = {found.span() for found in _WELL_KNOWN.finditer(text)}
    for token in tokens & scan.output.special_tokens:
        spans.update(found.span() for found in re.finditer(re.escape(token), text))
    named = {token.replace("/", "") for token in _WELL_KNOWN.findall(scan.given)}
    for start, end in sorted(spans):
        token = text[start:end]
        meant = token.strip("</>") in elements or token.replace("/", "") in named
        if text.startswith(3 * token, start):  # no mention, even of a token that the prompt names
            yield Finding(start, start + 3 * len(token), f"a run of {quote(token)}")
        elif not meant and not scan.is_quoted(start, end):
            yield Finding(start, end, f"the special token {quote(token)}")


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
