"""Checks for text that was put together wrongly: its spaces, escapes, chunks or bytes.

A model can write each of these on purpose, so a prompt that speaks of the matter excuses it.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

import regex

from laneproof.checks.corruption.scan import Hit, Scan
from laneproof.printable import quote

_SPACING = re.compile(
    r"\b(?:no|without|remove|removing|strip|omit|delete|add|extra|double|two)\b[\w ]{0,16} spaces"
    r"|whitespace|spacing|spaces between|tokeni[sz]|concatenat|hashtag|(?:one|single) word"
)
_UNSPACED = re.compile(r"""(?<![^\s">])[^\W\d_][\w,.;:!?'’()*%$/=+-]{14,}+(?![^\s"<])""")
_WORD_BEFORE, _WORD_AFTER = re.compile(r"[^\s.!?:*-] \Z"), re.compile(r" [a-z]")
_LOWER_RUN = regex.compile(r"\p{Ll}+")
_GLUED_MARK = regex.compile(r"\p{Ll}{2}(?:[,;:]\p{L}|[.!?]\p{Lu}|['’][st])\p{Ll}")
_COMMON_WORD = re.compile(
    r"\A(?:The|This|It|You|We|Here|Yes|No|Sure)|the|and|that|with|was|you|this|have|has|from|will"
    r"|for|not|are|can|only|which|of|(?:is|in|at|on|to)(?=[A-Z0-9])|is(?=a|in|on|to)"
)
_LONG_WORD, _LONGEST_WORD = 30, 90

_WIDE_GAP = regex.compile(r"(?<=\p{L},?)  (?=\p{L})")
_NARROW_GAP = regex.compile(r"(?<=\p{L},?) (?=\p{L})")
_LOOSE_MARK = regex.compile(r"""(?<=\p{L}{2}|\p{Lo}) [,.，。](?=  ?\p{L}| ?[\n"<]| ?\Z)""")
_TIGHT_MARK = regex.compile(r"""(?<=\p{L})(?:[,.](?![^\s"<])|[，。])""")

_ESCAPING = re.compile(r"escap|entit|unicode|encod|ascii|code ?point|regex|literal|bytes|\\[unx]")
_ESCAPES = regex.compile(
    r"""(?P<unicode>(?:\\u(?!00[0-7])\p{AHex}{4})++)
      | (?<![\w:\\])(?:\\[^\W\x00-\x7f]){3,}+                # a backslash before each letter
      | (?:\\x[c-fC-F]\p{AHex}(?:\\x[89abAB]\p{AHex})++)++   # UTF-8
      | (?P<reference>(?<=\p{L})&(?:\#39|\#x27|apos);(?=\p{L}))
      | (?P<lines>(?<=\p{L}[.!?:])\\n                        # twice, after a sentence
            (?:\\n(?=\p{Lu})|(?=(?:\p{Lu}|-\ |1\.\ )[^\\\n"]{1,200}+\\n[-\d\p{Lu}])))
      | (?P<quotes>(?<=\p{L}[,:]?\ )\\"\p{L}[^\\\n"]{0,200}+\\")""",
    regex.VERBOSE,
)
_PROGRAM = re.compile(r"""[=\[^]|\w\(|>>>|\b[bru]['"]|:\\""")
_JSON_VALUE = re.compile(r'.*(?:":\s*+\[?|\[|",\s*+)"')

_RANDOMNESS = re.compile(r"passw|random|secret|\bkey|salt|cipher|crypt|encod|regex|golf|ascii")
_PRINTABLE_RUN = re.compile(r"[!-~]{40,}+")
_WORD = re.compile(r"[a-z]{4,}")
_BRACKETS = re.compile(r"\\.|[^()\[\]{}]")
_SAMPLE = 80

# A stream is cumulative from its first chunks on, which a fixed opening may precede.
_OPENING, _LONGEST_CHUNK = 300, 200
_SAID_AGAIN = re.compile(rf"(?<![A-Za-z])(?=(\S.{{0,{_LONGEST_CHUNK}}}?)\1)", re.DOTALL)


def lost_spaces(scan: Scan) -> Iterator[Hit]:
    """Words run together: `Thekilnwasfired,andthencooled.`"""
    for found in _UNSPACED.finditer(scan.text):
        if _is_sentence(scan, found) and not scan.asks_about(_SPACING):
            yield Hit(*found.span(), f"a sentence without spaces: {quote(found[0], 40)}")


def _is_sentence(scan: Scan, found: re.Match[str]) -> bool:
    """A long word, a name in code or a row of fields shows a sign or two of a sentence."""
    text = found[0]
    runs = [*map(len, _LOWER_RUN.findall(text))]
    if "_" in text or sum(runs) < 0.7 * len(text) or max(runs) < 8:
        return False
    signs = len({*_COMMON_WORD.findall(text)}) + (max(runs) >= _LONG_WORD)
    if max(runs) >= 18 and len(set(text)) > 12:
        signs += 2 * len(_GLUED_MARK.findall(text)) + 3 * (max(runs) > _LONGEST_WORD)
    left, right = scan.line_around(*found.span())
    if text[0].isupper() and not _WORD_BEFORE.search(left) and not _WORD_AFTER.match(right):
        words = scan.output.prompt[-_OPENING:].split()
        signs += len({a + b for a, b in pairwise(words) if len(a + b) > 5 and a + b in text})
        return signs >= (3 if text[-1] in ".!?:" else 4)
    return signs >= 6 and max(runs) >= _LONG_WORD and not text.isalpha()


def added_spaces(scan: Scan) -> Iterator[Hit]:
    """Extra spaces stand between words or before punctuation, throughout."""
    text = scan.prose[len(scan.prefill) :]
    wide, loose = len(_WIDE_GAP.findall(text)), len(_LOOSE_MARK.findall(text))
    if (wide < 4 and loose < 2) or scan.asks_about(_SPACING) or _LOOSE_MARK.search(scan.given):
        return
    tight = len(_TIGHT_MARK.findall(text))
    is_wide = wide > len(_NARROW_GAP.findall(text)) and (loose > tight or wide >= 12)
    is_loose = loose >= 3 * (tight + 1) or (not tight and " , " in text and text.endswith(" ."))
    if is_wide or is_loose:
        first = (_WIDE_GAP if is_wide else _LOOSE_MARK).search(text)
        at = len(scan.prefill) + (first.start() if first else 0)
        yield Hit(at, at, f"spaces between tokens: {quote(scan.after(at), 40)}")


def leftover_escapes(scan: Scan) -> Iterator[Hit]:
    r"""Escapes remain after decoding: `caf\u00e9`."""
    if ("\\" not in scan.text and "&" not in scan.text) or scan.asks_about(_ESCAPING):
        return
    for found in _ESCAPES.finditer(scan.prose):
        if _stands_in_text(scan, found):
            yield Hit(*found.span(), f"escapes in place of characters: {quote(found[0], 40)}")


def _stands_in_text(scan: Scan, found: regex.Match[str]) -> bool:
    """Rather than in a program, or as the name of a character."""
    left, right = scan.line_around(*found.span())
    own = _JSON_VALUE.sub("", left, count=1)
    if found["reference"]:  # which is in order in markup that was not decoded
        return scan.output.format == "html" or "<" not in scan.before(found.start())
    if (found["lines"] or found["quotes"]) and not own.rpartition(">")[2][:1].isupper():
        return False
    if found["quotes"] and '"' in (own if scan.output.format == "json" else left):
        return False
    if found["unicode"] and len(found[0]) == len(r"\u0000"):
        is_whole_value = left and not own and right.startswith('"')
        is_in_word = left[-1:].isalpha() or right[:1].isalpha()
        char = chr(int(found[0][2:], 16))
        if not ((is_in_word and char.isprintable()) or (is_whole_value and char.isalpha())):
            return False
    return not _PROGRAM.search(own)


def random_characters(scan: Scan) -> Iterator[Hit]:
    """A run of 40 or more letters, digits and marks looks random.

    Such a run is one-byte tokens, drawn by chance. Noise made of words is left to the audit.
    """
    for found in _PRINTABLE_RUN.finditer(scan.text):
        if "://" in found[0] or not _is_noise(found[0][-_SAMPLE:]) or scan.asks_about(_RANDOMNESS):
            continue
        is_labelled = scan.before(found.start()).endswith((": ", "= ")) and found[0][0] != '"'
        is_code = scan.prose.startswith("``", found.start())
        if not (is_labelled or is_code or len(found[0]) in scan.requested.numbers):
            yield Hit(*found.span(), f"characters at random: {quote(found[0], 40)}")


def _is_noise(text: str) -> bool:
    """Unlike a pattern or packed code, it uses most marks, repeats little and closes nothing."""
    marks = {char for char in text if not char.isalnum()}
    pairs = {text[at : at + 2] for at in range(len(text) - 1)}
    if len(marks) < 14 or len(pairs) < 0.88 * len(text) or len(_WORD.findall(text)) > 2:
        return False
    if sum(a < b for a, b in pairwise(text)) > 0.8 * len(text):  # a table of characters
        return False
    brackets = _BRACKETS.sub("", text)
    for _ in range(len(brackets)):
        brackets = brackets.replace("()", "").replace("[]", "").replace("{}", "")
    return bool(brackets) or len(marks) >= 18


def cumulative_chunks(scan: Scan) -> Iterator[Hit]:
    """Each streamed chunk repeats those before it."""
    start = len(scan.prefill)
    for found in _SAID_AGAIN.finditer(scan.text, start, start + _OPENING + 2 * _LONGEST_CHUNK):
        chunks = [*_growing_chunks(scan.text, found.start(), found[1])]
        if _is_stream(chunks):
            end = found.start() + sum(map(len, chunks)) + len(chunks[-1])
            shown = quote(scan.after(found.start()), 50)
            yield Hit(found.start(), end, f"each chunk repeats all those before it: {shown}")
            return


def _is_stream(chunks: list[str]) -> bool:
    """Rows and coin tosses begin alike too, but add nothing new, or are set apart."""
    news = sum(later[len(earlier) :] not in earlier for earlier, later in pairwise(chunks))
    words = chunks[:4][-1].split()
    if len(set(words)) <= 0.6 * len(words):
        return False
    letters = len(set(filter(str.isalpha, chunks[-1])))
    is_glued = not chunks[0][-1].isspace() and " " in chunks[-1] and "<" not in chunks[-1]
    is_glued &= not chunks[0].isdigit()  # as in 2200, where a row that is said twice begins
    return letters > 7 if news == 1 and is_glued else news >= 2 and letters > 5


def _growing_chunks(text: str, at: int, chunk: str) -> Iterator[str]:
    """`chunk` is at `at`. Each is said again at once, and then goes on with something new."""
    while True:
        yield chunk
        at += len(chunk)
        reach = at + 2 * len(chunk) + _LONGEST_CHUNK
        again = text.find(chunk, at + len(chunk), reach)
        while again >= 0 and not text.startswith(text[at:again], again):
            again = text.find(chunk, again + 1, reach)
        if again <= at + len(chunk):
            return
        chunk = text[at:again]
