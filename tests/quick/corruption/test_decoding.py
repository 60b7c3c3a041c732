import random
import re
from itertools import accumulate

import pytest

ANSWERS = [
    "Bread keeps for three days, and longer if you wrap it in linen.",
    "The kiln was fired on Monday. It cooled slowly, so nothing cracked.",
    "Der Ofen wird am Montag angeheizt, kühlt langsam ab, und bleibt danach geschlossen.",
    "Печь топят по понедельникам, потом она остывает, и её снова закрывают.",
]
SHAPES = [("text", "{}"), ("json", '{{"note": "{}"}}'), ("html", "<main><p>{}</p></main>")]


def tokens(text):
    return re.findall(r" ?\w{1,6}|\W", text)


def cumulative(text, size):
    pieces = tokens(text)
    return "".join(accumulate("".join(pieces[n : n + size]) for n in range(0, len(pieces), size)))


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize(("format", "shape"), SHAPES)
@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda text: text.replace(" ", ""), "lost_spaces"),
        (lambda text: " ".join(tokens(text)), "added_spaces"),
        (lambda text: cumulative(text, 1), "cumulative_chunks"),
        (lambda text: cumulative(text, 3), "cumulative_chunks"),
        (lambda text: cumulative(text, 6), "cumulative_chunks"),
    ],
)
def test_an_answer_fails_once_it_is_put_together_wrongly(
    codes, answer, format, shape, damage, code
):
    checks = {"allow_scripts": ["Cyrillic"]}
    assert codes(shape.format(answer), format, checks) == set()
    assert code in codes(shape.format(damage(answer)), format, checks)


@pytest.mark.parametrize(
    ("text", "format", "code"),
    [
        ("ThekilnisinOslo.", "text", "lost_spaces"),
        ("<li>Bringalinenbagandcoinsforthebakery</li>", "html", "lost_spaces"),
        ("<p>It&amp;#39;s open.</p>", "html", "leftover_escapes"),
        ("Bread keeps three days , or four , in lin en .", "text", "added_spaces"),
        ("面 包 能 放 三 天 ， 包 好 更 久 ， 别 冷 藏 。", "text", "added_spaces"),
        ("面包面包能放面包能放三天面包能放三天左右。", "text", "cumulative_chunks"),
        (r"The caf\u00e9 opens at six.", "text", "leftover_escapes"),
        (r'{"town": "Z\\u00fcrich"}', "json", "leftover_escapes"),
        (r'{"towns": ["Oslo", "\\u041e\\u043c\\u0441\\u043a"]}', "json", "leftover_escapes"),
        (r"<p>Good \ud83d\ude00</p>", "html", "leftover_escapes"),
        (r"The caf\xc3\xa9 opens.", "text", "leftover_escapes"),
        (r"It opens at six.\n\nBring a bag.", "text", "leftover_escapes"),
        (r"Hours:\n- Monday: six\n- Sunday: eight", "text", "leftover_escapes"),
        (r'{"a": "It opens at six.\\nBring a bag.\\nPay cash."}', "json", "leftover_escapes"),
        (r"The sign says \"back at six\" today.", "text", "leftover_escapes"),
    ],
)
def test_other_forms_of_each_kind(codes, text, format, code):
    assert codes(text, format, {"allow_scripts": ["Han"]}) == {code}


def test_most_draws_of_single_bytes_are_noise(codes):
    draw = random.Random(0)
    texts = ["".join(chr(draw.randrange(33, 127)) for _ in range(90)) for _ in range(100)]
    assert sum("random_characters" in codes(text) for text in texts) >= 95


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ("Pneumonoultramicroscopicsilicovolcanoconiosis.", ""),
        ("Thermoelectrochemistry.", ""),
        ("Llanfairpwllgwyngyllgogerychwyrndrobwllllantysiliogogogoch!", ""),
        ("InternalFrameTitlePaneMaximizeButtonWindowNotFocusedState", ""),
        ("name,surname,occupation,neighbourhood,thoroughfare,withdrawals", ""),
        ("See www.thebakeryandthemillwithyou.com.", ""),
        ("MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQAPILSRVGDGTQDNLSGAEKAVQ", ""),
        ("Thekilnwasfiredandthencooled.", "Remove the spaces: The kiln was fired and then cooled."),
        ("rye  spelt  oat\nwheat  millet  rice\nteff  corn  barley", ""),
        ("Run git add . and then docker build . to finish.", ""),
        ("I\nI bake\nI bake bread\nI bake bread daily", ""),
        ("Here x , y , z are lengths .", ""),
        (r'Write "it says \"six\"" in the file.', ""),
        (r"printf 'Done.\n\nNext'", ""),
        ("".join(map(chr, range(33, 127))), ""),
        ("1 1 2 1 2 3 1 2 3 4 1 2 3 4 5", ""),
        ("Row, row, row your boat gently down the stream.", ""),
        (r"The letter is written \u00e9 there.", ""),
        (r'name = "caf\u00e9"', ""),
        (r"Use `caf\u00e9` there.", ""),
        (r"caf\u00e9", "Escape café for Java."),
        (r'{"pattern": "^[\\u4e00-\\u9fff]+$"}', ""),
        (r"^(?=.*[A-Z])(?=.*\d)(?=.*[@$!%*#?&])[\w@$!%*#?&+~;:<>,/-]{8,}$", ""),
        ("k7#Qv;2]xT9&mB!4(zR@8^w,L=p$3}d?Y+5<n~C*6%h/J-1>", "Gib mir 48 zufällige Zeichen."),
    ],
)
def test_what_only_looks_like_it_passes(failures, text, prompt):
    assert failures(text, prompt=prompt) == []


def test_a_doubled_digit_before_rows_that_are_alike_is_no_stream(codes):
    row = '{"name": "Port Elgin", "km": 2200, "note": "by the lighthouse"}'
    assert "cumulative_chunks" not in codes(f"[{row}, {row}, {row}]", "json")
