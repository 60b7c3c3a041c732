import random
import re
from pathlib import Path

import pytest

from laneproof.checks.corruption import CHECKS
from laneproof.definitions.base import parse
from laneproof.definitions.task import CODES, CheckSettings
from laneproof.errors import DefinitionError

DOCS = (Path(__file__).parents[3] / "docs/checks.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"off": ["stuter"]}, 'off: unknown check "stuter" (did you mean "stutter"?)'),
        ({"allow_scripts": ["cyrilic"]}, 'unknown script "cyrilic" (did you mean "Cyrillic"?)'),
        ({"max_mark": 3}, 'unknown key "max_mark" (did you mean "max_marks"?)'),
    ],
)
def test_a_mistake_is_refused_with_a_suggestion(table, message):
    with pytest.raises(DefinitionError, match=re.escape(message)):
        parse(CheckSettings, table, "task.toml")


def test_turning_one_check_off_leaves_the_others(codes):
    assert codes("a\0 山", checks={"off": ["foreign_script"]}) == {"nul_character"}


def test_japanese_stands_for_its_three_scripts():
    settings = CheckSettings(allow_scripts=["japanese", "Han"])
    assert settings.allow_scripts == ["Han", "Hiragana", "Katakana"]


@pytest.mark.parametrize(
    ("setting", "text", "just_enough"),
    [
        ("max_blank_lines", "a" + "\n" * 41 + "b", 40),
        ("max_spaces", "a" + " " * 250 + "b", 250),
        ("max_marks", "Wow" + "!" * 9, 9),
        ("max_character_repeats", "N" + "o" * 20, 20),
        ("max_digits", "1" + "0" * 100, 100),
        ("max_rule_length", "a\n" + "=" * 300 + "\nb", 300),
        ("max_word_repeats", "tora tora tora", 3),
        ("max_phrase_repeats", "So, " + "over and out, " * 5, 5),
        ("max_item_repeats", "<li>Free</li>" * 30, 30),
        ("max_value_repeats", str([7] * 300), 300),
        ("max_counted_repeats", "".join(f"Bay {n} is free for use.\n" for n in range(15)), 15),
        ("max_doubled_words", "an an owl owl flew flew", 3),
    ],
    ids=lambda value: str(value)[:22],
)
def test_a_threshold_is_the_most_that_passes(codes, setting, text, just_enough):
    assert codes(text, checks={setting: just_enough}) == set()
    assert codes(text, checks={setting: just_enough - 1})


def test_the_variety_that_prose_needs_can_be_lowered(codes):
    six_words = ["so", "it", "is", "rather", "good", "and"]
    text = " ".join(random.Random(0).sample(six_words * 6, 32))
    assert "drifting_loop" in codes(text, checks={"min_distinct_words": 7})
    assert "drifting_loop" not in codes(text, checks={"min_distinct_words": 6})


def test_prose_that_recycles_its_phrases_needs_twice_the_variety(codes):
    text = "So " + " ".join("it is " + "very " * int(n) + "good and" for n in "0121002")
    assert codes(text, checks={"min_distinct_words": 4}) == {"drifting_loop"}
    assert codes(text, checks={"min_distinct_words": 3}) == set()


def test_a_task_can_name_every_check():
    assert [check.code for check in CHECKS] == CODES


def test_the_docs_give_every_threshold_its_default():
    for name, field in CheckSettings.model_fields.items():
        if isinstance(field.default, int):
            assert f"`{name}` ({field.default})" in DOCS
