"""Checks for what is left of a chat template once its special tokens are stripped.

A tool call that no parser took, the names of roles and channels, and turns after the model's own.
"""

import re
from collections.abc import Iterator

from laneproof.checks.corruption.scan import Hit, Scan
from laneproof.printable import quote

_CALL = r"(?:\w{1,16}_)?(?:tool|function)_?(?:calls?|use|code|request|results?|response)"
_TOOL_TAG = re.compile(
    rf"""<(?P<closes>/?)(?P<space>[\w-]{{1,24}}:|[|｜]\w{{1,24}}[|｜])?
         (?P<name>{_CALL} | invoke | arg_(?:key|value)
                 | (?P<common>function|parameters?|arguments|tool_name))
         (?P<next>[\s>=]|\Z)""",
    re.VERBOSE,
)
_OPENING_TAG = re.compile(r"<[A-Za-z]")
_PLACEHOLDER = re.compile(r"[\w ]{0,40}+>")
_CUT_CALL = re.compile(rf"\s*+(?:/?{_CALL}>|```{_CALL}\n)")
_BARE_CALL = re.compile(
    r"""functions\.[\w-]++:\d++\s*+\{                                # Kimi
      | to=(?:functions|browser)\.\w++                               # gpt-oss
      | call:\w++\{                                                  # Gemma
      | \[ARGS\]\{                                                   # Mistral
      | ^✿[A-Z]++✿: | <tools>\s*+\{                                  # Qwen
      | ^\[(?:END_)?TOOL_[A-Z]++\]                                   # LM Studio
      | </?(?:[a-z]++:)?tool_[a-z]*+\Z                               # cut short by a stop string
      | \{\s*+"name":\s*+"[\w.-]++",\s*+"(?:arguments|parameters)":\s*+[{"]
    """,
    re.VERBOSE | re.MULTILINE,
)
_CALLS = re.compile(r"\b(?:tools?|functions?|json|xml|markup)\b")

_CHANNEL = "(?:analysis|commentary|final)"
_ROLE_NAME = re.compile(
    rf"""assistant(?<![A-Za-z_/#@-].{{9}}){_CHANNEL}\w*+ | assistant{_CHANNEL}(?![a-z])\w*+
       | \A\s*+(?:{_CHANNEL}|assistant)(?=[A-Z][a-z']*+,?\ \w++\ )\w++
       | \A\s*+(?:assistant|analysis|thought|model)\n(?=\s*+[A-Z]\S*+\ )
    """,
    re.VERBOSE,
)
# The end token stood between a sentence and the name that follows it.
_GLUED_ROLE = re.compile(
    r"""(?:[.!?。！？]|[:)}\]"”*0-9](?=assistant\n\n))(?P<role>assistant|user)
        (?=\s*+\Z|\n++[^\sa-z]|[A-Z][a-z']*+,?\ \w)""",
    re.VERBOSE,
)
_PLAIN_SENTENCE = re.compile(r"(?:\A|[.!?] |[\">])[^\W_a-z](?:[^\n={}\[\]_<>/`.]|\.\d)*+\Z")

_TURN = re.compile(
    r"""(?:^|(?<=[.!?])\ ?)(?:\#{2,3}\ ?|\*\*)?
        (?: (?P<asks>Human|HUMAN|User|USER|(?<=\#\ )Instruction)(?:\*\*)?:
          | (?P<answers>Assistant|ASSISTANT|AI|(?<=\#\ )Response)(?:\*\*)?: )
      | ^(?: (?P<bare_asks>user) | (?P<bare_answers>assistant|model) )(?::\ |\n(?=\s*+\S++\ ))""",
    re.VERBOSE | re.MULTILINE,
)
_ENDS_ANSWER = re.compile(r"(?<!\.\.)(?:[^\s:：*#=-])\s*+\Z")
_INTRODUCTION = 80
_DIALOGUE = re.compile(
    r"dialog|\bchat|conversa|transcript|\bscript|role.?play|interview|exchange|few.shot|\bturns\b"
    r"|\b(?:user|human):"
)


def tool_markup(scan: Scan) -> Iterator[Hit]:
    """Unparsed tool-call markup is left in the text."""
    opened = set()
    for tag in _TOOL_TAG.finditer(scan.prose):
        name = tag["name"]
        if not tag["closes"]:
            opened.add(name)
        is_wanted = f"{name}>" in scan.given or f"<{name}" in scan.given
        if not is_wanted and not (name in opened and _is_xml(scan, tag)):
            yield Hit(*tag.span(), f"a tool call's markup: {quote(scan.after(tag.start()), 40)}")
    for call in filter(None, [_CUT_CALL.match(scan.text), *_BARE_CALL.finditer(scan.prose)]):
        is_json = '"name"' in call[0]
        if not (is_json and (scan.output.format == "json" or scan.asks_about(_CALLS))):
            yield Hit(*call.span(), f"a tool call as text: {quote(scan.after(call.start()), 40)}")


def _is_xml(scan: Scan, tag: re.Match[str]) -> bool:
    """<parameter> may be asked for, a placeholder, or part of a document with other elements."""
    if tag["next"] == "=" or not (tag["space"] or ":").endswith(":"):
        return False
    if "xml" in scan.output.prompt.lower():
        return True
    first = _OPENING_TAG.search(scan.prose)
    is_inner = first and not _TOOL_TAG.match(scan.prose, first.start())
    is_placeholder = _PLACEHOLDER.match(scan.prose, tag.end("name"))
    return bool(tag["common"] and (is_inner or is_placeholder))


def role_name(scan: Scan) -> Iterator[Hit]:
    """A role or channel name is left behind: `assistantfinal`."""
    for found in _ROLE_NAME.finditer(scan.prose):
        yield Hit(*found.span(), f"a role's or channel's name in {quote(found[0].strip(), 40)}")


def extra_turn(scan: Scan) -> Iterator[Hit]:
    """The output runs on into the next turn."""
    at = _glued_role(scan) or _next_turn(scan)
    if at:
        yield Hit(at, at, f"the output runs past the end of its turn: {quote(scan.after(at), 40)}")


def _glued_role(scan: Scan) -> int | None:
    for found in _GLUED_ROLE.finditer(scan.prose, len(scan.prefill)):
        left = scan.line_around(*found.span())[0]
        # After a full stop it may be an attribute, as in request.user.
        is_named = left.rpartition(" ")[2] + found[0] in scan.given
        is_last_word = found["role"] == "user" and not scan.after(found.end()).strip()
        is_header = (
            scan.text.startswith("assistant\n\n", found.start("role")) and left.count(" ") > 4
        )
        is_prose = is_header or _PLAIN_SENTENCE.search(left)
        if found[0][0] != "." or (is_prose and not (is_named or is_last_word)):
            return found.start("role")
    return None


def _next_turn(scan: Scan) -> int | None:
    """An answer, and then the user's turn. A dialogue starts at once, or after a colon."""
    turns = list(_TURN.finditer(scan.prose, len(scan.prefill)))
    if not turns or scan.asks_about(_DIALOGUE):
        return None
    first = turns[0]
    answer, turn = scan.before(first.start()), scan.after(first.end()).strip().partition("\n")[0]
    if not _ENDS_ANSWER.search(answer) or _DIALOGUE.search(answer.lower()[-_INTRODUCTION:]):
        return None
    asks = [bool(turn["asks"] or turn["bare_asks"]) for turn in turns]
    is_answered = asks[0] and not all(asks) and (first["bare_asks"] or not turn[:1].islower())
    is_question = asks[0] and turn.rstrip().endswith("?")
    is_bare = not turn or first[0] == "user\n"
    is_opened = asks[0] and is_bare and answer.rstrip().endswith(tuple(".!?"))
    is_header = first[0] == "assistant\n" or first[0].lstrip().startswith("### Human")
    is_header |= first[0] == "Assistant:" and answer.endswith("\n\n") and ":" not in answer
    return first.start() if is_answered or is_question or is_opened or is_header else None
