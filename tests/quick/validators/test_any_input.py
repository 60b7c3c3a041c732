"""No output crashes or hangs a validator, and every failure's position lies within it."""

import random
import re
import time
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laneproof import Output

SIZE = 20_000
ARGUMENTS = {
    "calls_tool": {"name": "read_file"},
    "html_has": {"selectors": ["main p"]},
    "html_lacks": {"selectors": ["li"]},
    "html_count": {"selector": "td", "exactly": 1},
    "html_text": {"selector": "p", "equals": "a"},
    "html_style_has": {"patterns": {"a query": "@media"}},
    "html_script_has": {"patterns": {"a call": r"\("}, "numbers": [2.5]},
    "json_schema": {"schema": {"items": {"$ref": "#"}, "uniqueItems": True, "multipleOf": 0.5}},
    "json_equals": {"value": {"items": [{"n": 1}]}},
    "text_equals": {"value": "ß", "ignore_case": True},
    "text_contains": {"value": "a"},
    "text_lacks": {"value": "a"},
    "text_regex": {"pattern": "a+b"},
    "text_length": {"min": 5, "max": 50},
}
PIECES = [
    *"{}[]()<>\"'`\\/:;,.=&#@!*+-|%$ \n\r\f\0é河\ud800\ufeff",
    *re.findall(
        r"\S+",
        """a 0 1.5 1e999 px <p> </p> <li> <table> <td> <svg> <math> <select> <template> <style>
        </style> <script> </script> <!-- --> <!doctype <html> </html> <frameset> <plaintext> style=
        onclick= /* */ // ``` @media @keyframes @page url( var( rgb( calc( :not( :nth-child( --a
        color: margin: U+1 const function await => ?? def NaN \\u \\ud800 &#x110000;""",
    ),
]
SAMPLES = [
    text
    for path in sorted((Path(__file__).parents[2] / "samples").glob("*.toml"))
    for text in tomllib.loads(path.read_text(encoding="utf-8"))["good"]
]


@pytest.fixture(scope="module")
def check_all(built_in):
    checks = [each.bind(ARGUMENTS.get(name, {}), "task.toml") for name, each in built_in.items()]

    def check_all(text):
        output = Output(text)
        for check in checks:
            assert all(0 <= failure.position <= len(text) for failure in check(output)), text

    return check_all


@settings(max_examples=100)
@given(text=st.text(st.characters(exclude_categories=())))
def test_any_text(check_all, text):
    check_all(text)


@pytest.mark.parametrize("around", ["%s", "a{%s}", "a{top:%s}", "%s{}", "<p %s>", '{"a":[%s]}'])
def test_any_soup_of_syntax(check_all, around):
    chance = random.Random(around)
    for _ in range(150):
        check_all(around % "".join(chance.choices(PIECES, k=chance.randrange(10))))


def test_any_damage_to_a_good_answer(check_all):
    chance = random.Random(0)
    for text in SAMPLES * 4:
        start = chance.randrange(len(text))
        end = start + chance.choice([0, 1, 5, len(text)])
        check_all(text[:start] + chance.choice(PIECES) + text[end:])


@pytest.mark.parametrize(
    ("before", "unit", "after"),
    [
        *(("", unit, "") for unit in ["<", "(", "[", "{", '"', "-", " ", "a.", "1+", "/*", "<!--"]),
        *(("", unit, "") for unit in ["<b>", "<x/>", "<optgroup>", "<rt>", "</p>", "<a b='"]),
        ("```\n", " \n", ""),
        ("<p ", "a ", ">"),
        ("<p>>", "a='", "</p>"),
        ("<svg>", "<g>", ""),
        ("a{top:", "calc(", "}"),
        ("a{font-family:", "a ", "}"),
        ("a{animation:", "a 1s,", "a}"),
        ("a{grid-template-columns:", "minmax(0,1fr) ", "}"),
        ("<script>", "a??", "a</script>"),
        ("<script>async()=>", "await ", "a</script>"),
        ("<script>", "if(a){break}else ", ";</script>"),
        ("<script>", "let a;", "</script>"),
    ],
)
def test_a_long_loop_is_judged_quickly(check_all, before, unit, after):
    started = time.process_time()
    check_all(before + unit * (SIZE // len(unit)) + after)
    assert time.process_time() - started < 3
