"""One-token changes to the scripts of working pages, and an oracle for what each change does.

The oracle shares no code with the validators. It is told where everything is in each page (`parts`
in tests/samples), works the page from inside it with inputs of its own, and demands exact results.
"""

import random
import re
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Error

from support.samples import SAMPLES, SCRIPTED

ORACLE = (Path(__file__).parent / "oracle.js").read_text(encoding="utf-8")
SESSIONS = {"task_tracker": 5}
"""How often the oracle loads a page, where that is more than once."""

_SCRIPT = re.compile(r'<script[^>]*>(.*?)</script>|\son[a-z]+="([^"]*)"', re.DOTALL)
_TOKEN = re.compile(r"//.*|[A-Za-z_]\w*|\d+(?:\.\d+)?|[=!]==?|[<>]=|=>|&&|\|\||\+\+|\?\?|\S")
_OPERATORS = ["+ - * /", "< > <= >= === !==", "&& ||", "true false"]
_STRAY = ["kelompok", "ously", "0", "the"]


@dataclass(frozen=True)
class Mutant:
    task: str
    style: int
    text: str
    change: str


def mutants(count, seed):
    """The tasks take turns, and so do their pages."""
    chance = random.Random(seed)
    for number in range(count):
        turn, place = divmod(number, len(SCRIPTED))
        pages = SAMPLES[SCRIPTED[place]]["good"]
        style = turn % len(pages)
        yield Mutant(SCRIPTED[place], style, *_mutated(pages[style], chance))


def _mutated(page, chance):
    tokens = [
        token
        for script in _SCRIPT.finditer(page)
        for token in _TOKEN.finditer(page, *script.span(script.lastindex))
        if not token[0].startswith("//")
    ]
    words = sorted({token[0] for token in tokens if token[0][0].isalpha()})
    # Most changes keep to a token's kind, since a syntax error is too easily caught.
    kind = chance.choices(
        ["word", "typo", "number", "operator", "drop", "stray"], [4, 2, 3, 4, 1, 1]
    )
    while True:
        token = chance.choice(tokens)
        new = _changed(token[0], kind[0], words, chance)
        if new not in (None, token[0]):
            before, after = page[: token.start()], page[token.end() :]
            return before + new + after, f"{before[-25:]}[{token[0]} -> {new}]{after[:25]}"
        if chance.random() < 0.002:  # this page may have no such token
            kind = ["word"]


def _changed(old, kind, words, chance):
    match kind:
        case "word" if old in words:
            return chance.choice(words)
        case "typo" if old in words and len(old) > 2:
            at = chance.randrange(len(old) - 1)
            return old[:at] + old[at + 1] + old[at] + old[at + 2 :]
        case "number" if old[0].isdigit():
            return chance.choice(["0", "1", "2", "10", f"{old}0"])
        case "operator":
            kin = next((each.split() for each in _OPERATORS if old in each.split()), [None])
            return chance.choice(kin)
        case "drop":
            return ""
        case "stray":
            return f"{old} {chance.choice(_STRAY)} "
    return None


def oracle(browser, task, style, text):
    """One of "works", "syntax error", "throws" and "wrong", with the cause."""
    errors = []
    with browser.new_context(viewport={"width": 1024, "height": 720}) as context:
        context.route(
            "**/*",
            lambda route: route.fulfill(
                body=text if route.request.is_navigation_request() else "",
                content_type="text/html; charset=utf-8",
            ),
        )
        page = context.new_page()
        page.set_default_timeout(15_000)
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: dialog.accept())
        given = {"task": task, "parts": SAMPLES[task]["parts"][style]}
        try:
            for session in range(SESSIONS.get(task, 1)):
                page.goto("https://oracle.invalid/")
                found = page.wait_for_function(ORACLE, arg={**given, "session": session})
                if (wrong := found.json_value()["wrong"]) or errors:
                    break
        except Error as error:
            wrong = error.message.splitlines()[0]
    if errors:
        is_syntax = errors[0].name == "SyntaxError" and "JSON" not in errors[0].message
        return "syntax error" if is_syntax else "throws", errors[0].message
    return ("wrong", wrong) if wrong else ("works", "")
