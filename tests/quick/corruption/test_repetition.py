import base64
import json
import random

import pytest


def page(body):
    return f"<!doctype html><html><head><title>Depot</title></head><body>{body}</body></html>"


def lines(template, count):
    return "\n".join(template.format(n=n, square=n * n) for n in range(1, count + 1))


def shuffled(choices, count, separator=" "):
    return separator.join(random.Random(0).choices(choices, k=count))


PARAGRAPH = (
    "The ferry leaves the north pier at six. Passengers with bicycles board first, and tickets "
    "are checked on deck. In rough weather the crossing takes twenty minutes longer than usual, "
    "and the café on the upper deck stays closed.\n\n"
)
FUNCTION = "def area(width, height):\n    result = width * height\n    return result\n\n"

CORRUPT = {
    "whitespace_runaway": {
        "blank lines": "The total is" + "\n" * 60 + "42.",
        "spaces": "The total is" + " " * 300 + "42.",
        "tabs": '{"a": 1' + "\t" * 80 + "}",
        "a tail": "Done." + " " * 100,
        "escaped": '{"note": "ok' + "\\n" * 50 + '"}',
        "references": page("<p>Hi" + "&nbsp;" * 300 + "</p>"),
    },
    "punctuation_filler": {
        "token 0, briefly": "!!!!",
        "token 0 after a start": "The capital of France is!!!!!!!!!!!!",
        "token 0 on a new line": "Here is the list:\n" + "!" * 40,
        "spaced": "The answer ! ! ! ! ! ! ! ! ! !",
        "only dots": "." * 40,
        "commas": "We stock flour,,,,,,,,,,,, and salt.",
        "spaced commas": "We stock flour , , , , , , , , , , and salt.",
        "questions": "Is it open?!?!?!?!?!?!?!",
        "padded words": page("<p>A........ 0-------- 0,,,,,,,,</p>"),
        "padded without commas": page("<p>All....... x------- y.......</p>"),
        "apostrophes": page("<p>All '''' '''' '''' ''''</p>"),
        "dots to the end": page("<p>Depot is open ........ ........ ........</p>"),
        "dashes to the end": "The depot is open" + "-" * 40,
        "mixed to the end": "The depot is open.,.,;.,.,-.,.,;.,.,",
        "dots in a string": '{"note": "fine' + "." * 30 + '", "id": 4}',
        "a string of dots": '{"note": "' + "." * 60 + '"}',
        "dots in the middle": "The depot is " + "." * 60 + " open on weekdays.",
    },
    "character_loop": {
        "a letter": "The valve is clos" + "e" * 30 + "d.",
        "a capital": '{"id": "' + "A" * 80 + '"}',
        "a syllable": "It is runn" + "ing" * 8,
        "a glued word": "The " + "pressure" * 4 + " is fine.",
        "zeros": "The total is 1" + "0" * 150 + ".",
        "zeros in JSON": '{"price": 12.5' + "0" * 200 + "}",
        "a digit": "Call " + "7" * 40,
        "two digits": "The code is " + "12" * 50,
        "emoji": "Great job " + "🎉" * 40,
        "a rule without end": "Results\n" + "=" * 600 + "\nNone.",
        "closing braces": '{"a": 1' + "}" * 90,
        "fences": "Here:\n" + "```\n" * 40,
        "combining marks": "e" + "\u0301" * 40,
        "nothing but a symbol": "#" * 31,
        "nothing but a digit": "3" * 31,
        "a symbol that draws no line": "The boiler is " + "@" * 50,
        "a string of such": json.dumps({"note": "$" * 40}),
        "base64 without end": "data:image/png;base64,iVBORw0KGgo" + "A" * 500,
    },
    "word_loop": {
        "three": page("<p>All whiskey whiskey whiskey</p>"),
        "in JSON": '{"answer": "42", "unit": " whiskey whiskey whiskey whiskey2"}',
        "an article": "Open the the the valve.",
        "one letter": "It is a a a a a a mill.",
        "capitals": "Harbour harbour HARBOUR is closed.",
        "accented": "Le café café café café est ouvert.",
        "after a label": "Status: ready ready ready ready",
        "in an attribute": page('<img alt="red barn barn barn barn" src="a.png">'),
        "in a comment": "x = 1  # set value value value value\n",
    },
    "phrase_loop": {
        "a word with commas": "We sell " + "apples, " * 12 + "and pears.",
        "a word with stops": "Done. " * 10,
        "a word a line": "Answer:\n" + "Yes\n" * 20,
        "two words": "It is " + "of the " * 6 + "year.",
        "a phrase": "Well, " + "I think that " * 5 + "it works.",
        "a sentence thrice": "Hello. " + "The gate closes at dusk. " * 3,
        "a sentence with a number": "Note. " + "We have 12 crates left. " * 4,
        "a line": "Steps:\n" + "- Check the pressure valve\n" * 5,
        "two sentences": "The pump is on. The tank is full. " * 4,
        "a paragraph": "Ferries\n\n" + PARAGRAPH * 3 + "Enjoy.",
        "the whole answer": PARAGRAPH * 2,
        "a function": FUNCTION * 7,
        "a statement": "import sys\n" + "import os\n" * 12,
        "in a string": json.dumps({"text": "Go on. " + "The tide is high.\n" * 6}),
        "array items": json.dumps({"tags": ["oak", *["ash", "fir"] * 20]}),
        "three array items in turn": json.dumps(["rye", "oat", "bran"] * 12),
        "second thoughts": "Wait, no. " * 10,
        "records": json.dumps([{"name": "Ada", "letter": "A"}] * 20),
        "paragraphs": page("<p>The depot is open every day.</p>" * 5),
        "list items": page("<ul>" + "<li>Ready</li>" * 60 + "</ul>"),
        "line breaks": page("<p>Hi" + "<br>" * 50 + "</p>"),
        "empty elements": page("<div></div>" * 60),
        "declarations": page("<style>p{" + "color: red; " * 30 + "}</style>"),
        "a number": "The answer is " + "42 " * 20,
        "a number with commas": "The answer is " + "42, " * 30,
        "a value in an array": json.dumps([3, 1, *[7] * 400]),
        "a path": "See /srv/" + "data/" * 14 + "index",
        "a hyphenated word": "It is a " + "state-of-" * 9 + "art pump.",
        "table rows": "| a | b |\n|---|---|\n" + "| pump | ready |\n" * 40,
        "Chinese": "仓库每天早上八点开门。" * 5,
    },
    "counting_loop": {
        "a numbered list": lines("{n}. Check the pressure valve.", 9),
        "steps": lines("Step {n}: check that the valve is closed.", 20),
        "labels": "The parts are " + lines("part{n}", 40).replace("\n", " "),
        "bare numbers": "The answer is " + ", ".join(map(str, range(1, 300))),
        "in a page": page(lines("<p>This is paragraph number {n} of the page.</p>", 40)),
    },
    "drifting_loop": {
        "digits": "It is " + shuffled(["3", "3", "3", "33", "30", "03"], 50),
        "marks and a few words": shuffled([",", ",", ".", ".", "the", "of", "a"], 40),
        "digits, briefly": "Step 2 2 22 2 2 0 2 20 2 2 2 and 2 2 02 2 2 22 2 0 2",
        "digits and a word": "Totals " + shuffled(["1", "1", "1", "11", "crate", "0"], 50),
        "phrases": shuffled(["the pump is on", "and the tank is full", "so it is on"], 18, ", "),
        "a phrase that swells and shrinks": "".join(
            "it is " + "good and " * (n % 4 % 3) for n in range(7, 0, -1)
        )
        * 2,
        "a mutating sentence": " ".join(
            f"When the tide turns we {verb} the small boat back to its mooring by the old pier."
            for verb in ("row", "tow", "row", "bring", "tow", "pull")
        ),
        "sentences": "\n".join(
            ["The pump is on.", "The tank is full now.", "We wait for rain."][int(digit) % 3]
            for digit in "314159265358979323846"
        ),
    },
    "stutter": {
        "words": "The the ferry leaves leaves at six six every day.",
        "glued": "TheThe ferryferry leavesleaves at six.",
        "pairs": "The ferry the ferry leaves at leaves at six each day each day.",
        "in JSON": '{"note": "Please please bring bring your your ticket ticket."}',
        "in a page": page("<p>All all systems systems are are operational.</p>"),
    },
}

HEALTHY = {
    "rules": "Title\n" + "=" * 80 + "\n\nText.\n\n" + "- " * 40 + "\n\n" + "*" * 120 + "\nEnd.",
    "an underline of quotes": "Opening hours\n'''''''''''''\n\nEight to five.",
    "a banner": "!!!!!!!!!!!!!!!!!\n!! Mind the gap !!\n!!!!!!!!!!!!!!!!!",
    "a Lisp banner": ";" * 60 + "\n;; Setup\n" + ";" * 60,
    "a comment rule": "x = 1\n# Helpers " + "-" * 68,
    "a heading between dashes": "Done.\n" + "-" * 30 + " Summary " + "-" * 30,
    "leaders": "Preface " + "." * 50 + " 3\nRoutes" + " ." * 25 + " 11",
    "a test report": "tests/test_pump.py " + "." * 55 + " [100%]",
    "blanks in a form": "Name: " + "_" * 40 + "\nSignature: " + "." * 40,
    "a masked card": '{"card": "**** **** **** 1234", "password": "' + "*" * 24 + '"}',
    "a placeholder key": "export API_KEY=sk-" + "x" * 48,
    "excitement": "Wow!!! Really??? Wait... what?! Nooooooooo! Hahahahaha, sooo good!!!!!",
    "CSV with empty fields": "a,b,c,d,e,f,g,h,i,j,k,l\n1,,,,,,,,,,,9\n2,,,,,,,,,,,",
    "CSV of zeros": "id," + lines("d{n}", 30).replace("\n", ",") + "\nx" + ",0" * 30,
    "SQL placeholders": "INSERT INTO t VALUES (" + "?, " * 30 + "?);",
    "a wide table": "|" + " a |" * 30 + "\n|" + "---|" * 30 + "\n|" + " 0 |" * 30,
    "equal cells": "| Mon | Tue | Wed | Thu | Fri |\n" + "| yes | yes | yes | yes | yes |\n" * 6,
    "equal rows": page("<table>" + "<tr><td>Pending</td><td>None yet</td></tr>" * 15 + "</table>"),
    "empty cells": page("<table><tr>" + "<td></td>" * 42 + "</tr></table>"),
    "a board": page('<div class="square"></div>' * 64),
    "placeholder cards": page('<div class="card"><h2>Title</h2><p>Text goes in here</p></div>' * 4),
    "deep nesting": page("<div>" * 15 + "Hi" + "</div>" * 15),
    "columns": "pump on on on\ntank off on on\nvalve off off off",
    "a data frame": "   a    b    c\n0 NaN NaN NaN\n1 TRUE TRUE TRUE",
    "ASCII art": "   /\\_/\\\n  ( o.o )\n" + "~" * 40 + "\n" + "|      |\n" * 12 + "/\\" * 20,
    "a maze": "\n".join(["#" * 30, *["#" + "." * 28 + "#"] * 8, "#" * 30]),
    "a bar chart": "pump  " + "█" * 60 + " 60\ntank  " + "#" * 45 + " 45",
    "zero array": json.dumps({"weights": [0.0] * 768}),
    "indented zero array": json.dumps([0] * 300, indent=2),
    "a mask": json.dumps({"mask": [1] * 128, "seen": [False] * 100, "next": [None] * 50}),
    "equal strings": json.dumps({"week": ["open"] * 14, "notes": [""] * 20}),
    "zero matrix": json.dumps([[0] * 20] * 20),
    "a plain matrix": "\n".join(" ".join("01"[i == j] for i in range(32)) for j in range(32)),
    "a hex dump": "\n".join(f"{n:07x}0  " + "00 " * 16 for n in range(20)) + "\nff ff ff ff",
    "bits": "The bits are " + shuffled("01", 64),
    "dice": "Rolls: " + shuffled("123456", 60, ", "),
    "coin tosses": shuffled(["heads", "tails"], 50, ", "),
    "notes": "E E F G G F E D C C D E E D D E E F G G F E D C C D E D C C",
    "a range": json.dumps(list(range(500))),
    "a count": ", ".join(map(str, range(1, 101))),
    "numbered records": json.dumps([{"id": n, "name": f"Item {n}"} for n in range(100)]),
    "numbered options": page(lines('<option value="{n}">Bay {n}</option>', 60)),
    "squares": lines("The square of {n} is {square}.", 30),
    "a times table": "\n".join(f"7 x {n} = {7 * n}" for n in range(1, 21)),
    "statuses": lines("GPU {n}: ready", 32),
    "a log": lines("2024-05-01 10:00:{n:02} INFO the health check has passed", 30),
    "bottles": "".join(
        f"{n} bottles of beer on the wall, {n} bottles of beer.\n"
        f"Take one down and pass it around, {n - 1} bottles of beer on the wall.\n\n"
        for n in range(99, 80, -1)
    ),
    "hashes": f"0x{'0' * 64} and {'f' * 64} and 0b{'1' * 32}",
    "fractions": f"1/3 is 0.{'3' * 40} and 1/7 is 0.{'142857' * 6}.",
    "base64": json.dumps({"wav": base64.b64encode(b"RIFF$\x08WAVEfmt" + bytes(600)).decode()}),
    "base64 of white": base64.b64encode(b"BM6\x04(header)" + b"\xff" * 150 + b"end").decode(),
    "wrapped base64": base64.encodebytes(bytes(range(99)) + bytes(300) + b"trailer").decode(),
    "escaped bytes": "key = b'" + r"\x00" * 32 + "'",
    "DNA": "The repeat is ATG" + "CAG" * 18 + "TAA.",
    "emoji": "⭐⭐⭐⭐⭐ 🎉🎉🎉 " + "👨‍👩‍👧‍👦" * 4 + " " + "🟩" * 20 + " 🇳🇴🏳️‍🌈",
    "only stars": "★★★★★★★★★★",
    "grammar": "She had had enough, and said that that was that. What it is is very, very odd.",
    "emphasis": "No no no, it is very very very good. Ha ha ha! Location, location, location.",
    "names": "From Bora Bora to Pago Pago and Walla Walla, with couscous, a bonbon and a murmur.",
    "a round": "Row, row, row your boat. Merrily, merrily, merrily, merrily, life is but a dream.",
    "a shanty": "What shall we do with a drunken sailor?\n" * 3 + "Early in the morning.",
    "a chorus": "London Bridge is falling down, falling down, falling down.\n" + "Na " * 11,
    "anaphora": "We shall fight on the beaches, we shall fight on the landing grounds, we shall "
    "fight in the fields and in the streets, we shall fight in the hills.",
    "grid tracks": page("<style>p{grid-template-columns:" + "minmax(0, 1fr) " * 12 + "}</style>"),
    "grid areas": page(
        '<style>body{grid-template-areas:"head head head" "nav main main" "foot foot foot";'
        "border-color:red red red blue;grid-template-columns:auto auto auto auto}</style>"
    ),
    "declarations": "void draw(Context context, Canvas canvas, Paint paint, long long size) {}",
    "code": "for _ in range(4):\n    pen.forward(9)\n" + "pen.forward(100)\npen.left(90)\n" * 4,
    "a relative path": "cd " + "../" * 12,
    "an SVG path": page('<svg viewBox="0 0 9 9"><path d="M0 0' + " 1 0 0 1 10 0" * 6 + '"/></svg>'),
    "indentation": json.dumps(json.loads("[" * 20 + "1" + "]" * 20), indent=4),
}


def format_of(text):
    return "html" if text.startswith("<!doctype") else "text"


@pytest.mark.parametrize(
    ("code", "text"),
    [
        pytest.param(code, text, id=f"{code}: {name}")
        for code, texts in CORRUPT.items()
        for name, text in texts.items()
    ],
)
def test_degenerate_text_is_rejected_though_it_ended_normally(codes, code, text):
    assert code in codes(text, format_of(text))


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_text_that_repeats_for_a_reason_passes(failures, text):
    assert failures(text, format_of(text)) == []


@pytest.mark.parametrize("period", [2, 3, 7, 15, 16, 17, 40, 127, 128, 500, 3000])
@pytest.mark.parametrize("lead", [0, 1, 13, 100])
def test_a_loop_is_found_where_it_starts_whatever_its_period(failures, period, lead):
    letters = random.Random(period).choices("ghijklmnopqrstuvw", k=period - 1)
    before = PARAGRAPH[:lead] + "\n"
    copies = max(4, 40 // period)
    [failure] = failures(before + ("".join(letters) + "z") * copies)
    assert (failure.code, failure.position) == ("character_loop", len(before))


def test_one_loop_is_one_failure(failures):
    [failure] = failures("The orchard " + "lantern " * 45)
    assert (failure.position, failure.message) == (12, '"lantern" comes 45 times in a row')


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ("hello " * 10, "Say hello ten times."),
        ("I will not run in the hall.\n" * 20, 'Write "I will not run in the hall." 20 times.'),
        (" ".join(map(str, range(1, 301))), "Count from 1 to 300."),
        ("The mill is old.\n" * 20, "Print 20 lines that say: The mill is old."),
        ("7" * 40, "Print the digit 7 forty times."),
        (str([1] * 300), "Give a 300-element list of ones."),
        ("1" + "0" * 80, "Write 10 to the power 80 in full."),
        ("It says tora tora tora.", "Copy this: It says tora tora tora."),
    ],
)
def test_repetition_passes_only_where_the_prompt_asks_for_it(codes, text, prompt):
    assert codes(text, prompt=prompt) == set()
    assert codes(text, prompt="Say something.")


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ("Open the the the the mill.", "Write 50 lines about the mill."),
        ("Flour costs " + "7" * 36, "List 40 items that a mill sells."),
        ("The mill is old. " * 12, "Give 30 rows of data on the mill, which is old."),
        ("It is the the the answer.", "What is the value of 12 times 12?"),
        ("It is the the the answer.", "Why is the cache ten times faster than the disk?"),
        ("It is the the the answer.", "Say another word ten times."),
        ("3" * 31, f"Add these: {list(range(50))}"),
    ],
)
def test_a_count_of_something_else_excuses_no_loop(codes, text, prompt):
    assert codes(text, prompt=prompt)


def test_a_language_that_doubles_words_does_not_stutter(failures):
    assert failures("धीरे धीरे चलो, अलग अलग लोग कभी कभी आते हैं।", prompt="Reply in Hindi.") == []


def test_more_copies_than_asked_for_are_a_loop(codes):
    assert codes("hello " * 40, prompt="Say hello ten times.") == {"word_loop"}
