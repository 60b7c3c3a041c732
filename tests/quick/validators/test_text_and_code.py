import pytest

from laneproof.errors import CheckError
from laneproof.grammar import patterns


@pytest.mark.parametrize(
    ("use", "text", "arguments"),
    [
        ("text_equals", " Paris\n", {"value": "Paris"}),
        ("text_equals", "STRASSE", {"value": "Straße", "ignore_case": True}),
        ("text_contains", "1 + (2)", {"value": ["1 +", "(2)"]}),
        ("text_contains", "ÉTÉ", {"value": "été", "ignore_case": True}),
        ("text_lacks", "sorry", {"value": ["Sorry", "s.rry"]}),
        ("text_regex", "It is 42.", {"pattern": r"\d+"}),
        ("text_regex", " 42\n", {"pattern": r"\d+", "whole": True}),
        ("text_length", "éé", {"min": 2, "max": 2}),
        ("ascii_only", "a\n\t~", {}),
        ("python_syntax", "async def f(a):\r\n    return '\\d'\r\n", {"defines": "f"}),
        ("python_syntax", "```python\nclass A: ...\n```\n", {"defines": "A", "allow_fence": True}),
        ("css_syntax", "```css\na { top: 0 }\n```", {"allow_fence": True}),
        ("javascript_syntax", "a()", {"allow_fence": True}),
    ],
)
def test_a_right_answer_passes(validate, use, text, arguments):
    assert validate(use, text, **arguments) == []


@pytest.mark.parametrize(
    ("use", "marked", "arguments", "code"),
    [
        ("text_equals", " MiniMax-M2.^6", {"value": "MiniMax-M2.7"}, "wrong_text"),
        ("text_equals", "Par^", {"value": "Paris"}, "wrong_text"),
        ("text_equals", "^paris", {"value": "Paris"}, "wrong_text"),
        ("text_equals", "Paris^\n", {"value": "Paris", "strip": False}, "wrong_text"),
        ("text_contains", "^a b", {"value": ["a", "B"]}, "missing_text"),
        ("text_lacks", "I am ^SORRY", {"value": "sorry", "ignore_case": True}, "forbidden_text"),
        ("text_regex", "^none", {"pattern": r"\d"}, "no_match"),
        ("text_regex", "^42 or so", {"pattern": r"\d+|none", "whole": True}, "no_match"),
        ("text_length", "ab^", {"min": 3}, "too_short"),
        ("text_length", "ab^c", {"max": 2}, "too_long"),
        ("ascii_only", "caf^é", {}, "not_ascii"),
        ("python_syntax", "é = 1\nb = 'é' + ^) + 1", {}, "invalid_python"),
        ("python_syntax", "a = 1\n^return a", {}, "invalid_python"),
        ("python_syntax", "```\na = 1\nb = ^)\n```", {"allow_fence": True}, "invalid_python"),
        ("python_syntax", "^def g():\n    def f(): ...", {"defines": "f"}, "missing_definition"),
        ("css_syntax", "```\na { ^14px }\n```", {"allow_fence": True}, "invalid_css"),
        ("javascript_syntax", "^```\na()\n```", {}, "code_fence"),
        ("javascript_syntax", "Here:\n^```\na()\n```", {"allow_fence": True}, "code_fence"),
        ("javascript_syntax", "```\na\n^```\nOr\n```\nb\n```", {"allow_fence": True}, "code_fence"),
    ],
)
def test_a_wrong_answer_fails_where_it_goes_wrong(first, use, marked, arguments, code):
    before, after = marked.split("^")
    assert first(use, before + after, **arguments) == (code, after)


def test_generated_code_is_never_run(validate, tmp_path):
    witness = str(tmp_path / "ran")
    python = f"open({witness!r}, 'w')\ndef f(a=open({witness!r}, 'w')): ...\nwhile True: ..."
    script = f"require('fs').writeFileSync({witness!r}, ''); for (;;);"
    assert validate("python_syntax", python, defines="f") == []
    assert validate("javascript_syntax", script) == []
    assert validate("html_javascript", f"<script>{script}</script>") == []
    assert [*tmp_path.iterdir()] == []


SLOW, BAIT = r"^(a|aa)+\1$", "a" * 200 + "b"


@pytest.mark.parametrize(
    ("use", "text", "arguments"),
    [
        ("text_regex", BAIT, {"pattern": SLOW}),
        ("html_text", f"<p>{BAIT}</p>", {"selector": "p", "pattern": SLOW}),
        ("html_style_has", f"<style>{BAIT}</style>", {"patterns": {"a": SLOW}}),
        ("html_script_has", f"<script>{BAIT}</script>", {"patterns": {"a": SLOW}}),
        ("json_schema", f'"{BAIT}"', {"schema": {"pattern": SLOW}}),
        ("json_schema", f'{{"{BAIT}": 1}}', {"schema": {"patternProperties": {SLOW: {}}}}),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_slow_pattern_is_an_error_and_no_verdict(validate, monkeypatch, use, text, arguments):
    monkeypatch.setattr(patterns, "TIME_LIMIT_S", 0.05)
    with pytest.raises(CheckError) as raised:
        validate(use, text, **arguments)
    assert raised.value.code == "check_timeout"
