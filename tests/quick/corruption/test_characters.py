import pytest

from laneproof.markers import marker_for


@pytest.mark.parametrize(
    ("text", "format", "at"),
    [
        ('<input min="\0">', "html", "\0"),
        ("<p>&eacute;&amp; a&#0;b</p>", "html", "&#0;"),
        ("<p>a&#x00000000000;b</p>", "html", "&#x"),
        ("<!DOCTYPE html><p>a&#0;b</p>", "text", "&#0;"),
        (r'{"a": "\n\ud83d\ude00 \\ x\u0000"}', "json", r"\u0000"),
        (r'{"ke\u0000y": 1}', "json", r"\u0000"),
        (r'{"cut": "off\u0000 in the mid', "json", r"\u0000"),
        (r'{"a": [1, "b\u0000"]}', "text", r"\u0000"),
        (r'"b\u0000"', "text", r"\u0000"),
        ('Here it is:\n```json\n{\n  "a": "b\\u0000"\n}\n```', "text", r"\u0000"),
    ],
)
def test_nul_is_the_engines_fault_and_is_placed_in_the_raw_text(failures, text, format, at):
    [failure] = failures(text, format)
    assert (failure.code, failure.class_) == ("nul_character", "engine")
    assert failure.position == text.index(at)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("red\x1b[31m", "control_character"),
        ("a\x7fb", "control_character"),
        ("a\x85b", "control_character"),
        (r'{"tex": "\frac12"}', "control_character"),
        (r'{"a": "caf\ufffd"}', "replacement_character"),
        (r'{"a": "half \ud83d"}', "invalid_character"),
        ("pay\u202e001", "invalid_character"),
        ("a \ue123 b", "invalid_character"),
        ("a\ufeffb", "invalid_character"),
        ("Done\u200b\u200b\u200b\u200b", "invalid_character"),
        ("The cafÃ© is open.", "mojibake"),
        ("Itâ€™s open.", "mojibake"),
        ("ItâĢĻs open.", "mojibake"),
        ("Say ä½łå¥½ to them.", "mojibake"),
        ("Good ðŁĺĬ", "mojibake"),
        ("It is 20Â°C.", "mojibake"),
        ("The ▁gate closes.", "tokenizer_marker"),
        ("TheĠgate closes.", "tokenizer_marker"),
        ("The Ġgate Ġcloses", "tokenizer_marker"),
        ("It closes.ĊĊThen we go.", "tokenizer_marker"),
        ("One<0x0A>Two", "tokenizer_marker"),
        ("It is ⁇ fine.", "tokenizer_marker"),
        ("They are play ##ing.", "tokenizer_marker"),
    ],
)
def test_what_a_weak_model_might_write_too_is_behaviour(failures, text, code):
    assert {(f.code, f.class_) for f in failures(text)} == {(code, "behaviour")}


@pytest.mark.parametrize("text", ["▁The▁gate▁closes.", "TheĠgateĠclosesĠatĠdusk.Ċ"])
def test_markers_in_place_of_all_spaces_are_the_engines_fault(failures, text):
    assert [f.code for f in failures(text) if f.class_ == "engine"] == ["undecoded_tokens"]


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\r\nc\n\f\nd",
        'print("\\u0000", ["a"][0]); names = ["\\u0000"]',
        "Write &#0; for NUL.",
        "Naïve façade, Ærø, Łódź, Việt Nam, İstanbul’da, „Spaß“, « café\xa0», “IRMÃ”, výškář",
        "Load: ▁▂▃▅▇▅▂▁ today",
        "Ġorġ u Ċensu marru l-Ġgantija.",
        "## Heading\n\n#define JOIN(a, b) a ## b",
        "5 µm, 5 μm, 10 kΩ, 10 \u2126, 2πr, Δt, α = 0.05, sinθ, μmol, ∑ ℝ 𝑥 ≤ ∞ ™ €",
        "y = r cosθsinφ",
        "Use <s>old</s> new prices.",
        "f <|> g, x |> f, tool [ARGS]",
        "ChatML ends a turn with `<|im_end|>`.",
    ],
)
def test_unusual_but_healthy_characters_pass(failures, text):
    assert failures(text) == []


def test_references_that_browsers_understand_pass(failures):
    assert failures("<p>1&#150;2 &#x1F600; &#xe88a; &amp;#0; &nosuch;</p>", "html") == []


@pytest.mark.parametrize(
    "token",
    """<|im_end|> <|endoftext|> <|eot_id|> <|reserved_special_token_7|> <s> </s> [INST] <<SYS>>
    <start_of_turn> <unused17> <pad> <eos> <unk> [TOOL_CALLS] [control_12] <｜end▁of▁sentence｜>
    <｜Assistant｜> ]~b] [e~[ ]~!b[ <|channel|> <|return|> <turn|> [PAD] [gMASK] <extra_id_0>
    <minimax:tool_call> <EOS_TOKEN> <PAD>""".split(),  # noqa: SIM905
)
def test_a_well_known_special_token_is_a_leak_unless_the_prompt_names_it(failures, token):
    text = f"Stock is low.{token} Order more."
    assert ("special_token", 13) in [(f.code, f.position) for f in failures(text)]
    assert failures(text, prompt=f"Where does {token} go?") == []


def test_a_special_token_that_was_cut_short_is_a_leak(codes):
    assert codes("Stock is low.<|im_end") == {"special_token"}


def test_a_run_of_a_special_token_is_a_leak_though_the_prompt_names_it(codes):
    assert codes("It fills." + "<pad>" * 8, prompt="What is <pad>?") == {"special_token"}


def test_s_around_the_whole_output_is_no_element(codes):
    assert codes("<s> Stock is low.</s>") == {"special_token"}


def test_a_special_token_cannot_hide_behind_escapes(codes):
    assert codes(r'{"a": "\u003c|im_end|\u003e"}', "json") == {"special_token"}


def test_the_models_own_special_tokens_are_leaks(codes):
    assert codes("Low.«fin»") == set()
    assert codes("Low.«fin»", special_tokens=frozenset(["«fin»", "", "\n"])) == {"special_token"}


@pytest.mark.parametrize(
    ("text", "at"),
    [
        ("margin: 1क्2px", 9),
        ("version 2.山4", 10),
        ("the v\u0430lve", 5),
        ("all syst\u03b5ms", 8),
        ("g\u03bf on", 1),
        ("open και shut", 5),
        (r'{"a": "\n\u5c71"}', 9),
        ("page ٣", 5),
        ("open，then shut", 4),
        ("bay 1２", 5),
        ("a 𐌀 b", 2),
    ],
)
def test_one_letter_of_another_script_is_enough(failures, text, at):
    assert [(f.code, f.position) for f in failures(text)] == [("foreign_script", at)]


@pytest.mark.parametrize(
    ("text", "context"),
    [
        ("Вода", {"prompt": "Say water in Russian."}),
        ("水を飲むロボット", {"prompt": "Write a Japanese sentence."}),
        ("水 / น้ำ", {"prompt": "Languages: Chinese, Thai. Word: water"}),
        ("Вода", {"prompt": "Что это?"}),
        ("水です", {"prompt": "これは？"}),
        ("Это вода", {"prefill": "Это"}),
        ("νερό", {"checks": {"allow_scripts": ["greek"]}}),
    ],
)
def test_a_script_that_is_called_for_passes_but_no_other(codes, text, context):
    assert codes(text, **context) == set()
    assert codes(text + " 물", **context) == {"foreign_script"}


def test_a_nationality_in_the_prompt_asks_for_no_script(codes):
    assert codes("Try the 河 soup.", prompt="Review a Chinese restaurant.") == {"foreign_script"}


def test_only_a_valid_marker_of_another_request_is_a_leak(failures):
    own, other = marker_for("task", 0), marker_for("task", 1)
    miscopied = other[:-1] + str((int(other[-1]) + 1) % 10)
    [failure] = failures(f"{own} {miscopied} {other}", marker=own)
    assert (failure.code, failure.class_, failure.position) == ("foreign_marker", "engine", 30)
    assert failures(other, marker=own, prompt=f"Compare {own} and {other}.") == []


@pytest.mark.parametrize(
    ("reasoning", "code"),
    [
        ("Hm\0", "nul_character"),
        ("Hm 山", "foreign_script"),
        ("Hm" + "!" * 50, "punctuation_filler"),
        (f"Hm {marker_for('task', 1)}", "foreign_marker"),
    ],
)
def test_the_reasoning_is_read_too(failures, reasoning, code):
    [failure] = failures("Teal", reasoning=reasoning)
    assert (failure.code, failure.position) == (code, 0)
    assert "in the reasoning" in failure.message


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ("角度θが大きいほどsinθも大きい。", "角度とは？"),
        ("파장λ는 짧다.", "파장이란?"),
        ("Tofu (豆腐) is pressed curd. 豆腐 keeps a week.", "What is tofu?"),
        ("**Kyiv** (Ukrainian: Київ) lies on the Dnipro.", "Where is it?"),
        ("Wabi-sabi (侘び寂び, quiet simplicity) is an ideal.", "What is it?"),
        ("It is from the Greek word λόγος, meaning word.", "Whence logic?"),
        ("The character 米 (mǐ) is rice, and tea (茶 chá) goes with it.", "What is rice?"),
        ("Visit 京都 (Kyoto) in May.", "Where to?"),
        ("On dit ありがとう.", "Comment dit-on merci en japonais ?"),
        ("Das heißt спасибо.", "Wie sagt man danke auf Russisch?"),
        ("Se dice شكرا.", "¿Cómo se dice gracias en árabe?"),
        ("俄语是спасибо。", "谢谢用俄文怎么说？"),
        ("「감사합니다」です。", "韓国語でありがとうは？"),
    ],
)
def test_a_symbol_a_gloss_or_a_language_named_in_another_passes(codes, text, prompt):
    assert codes(text, prompt=prompt) == set()
    assert codes(f"{text} ก", prompt=prompt) == {"foreign_script"}


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ("Корεнь один.", "Сколько корней?"),
        ("It weighs 40 (吨) in all.", "How heavy?"),
        ("It is very 沉重 (and wide).", "How heavy?"),
        ("It is heavy (吨 tonnes).", "How heavy?"),
        ("It is heavy (吨пер).", "How heavy?"),
        ("The Chinese 河 soup is good.", "Review it."),
        ("It is from the Greek слово, meaning word.", "Whence logic?"),
        ("Le restaurant est bon河.", "Décris un restaurant chinois."),
        ("Wear 河 them.", "What goes with the chinos?"),
    ],
)
def test_a_stray_token_is_no_gloss(codes, text, prompt):
    assert codes(text, prompt=prompt) == {"foreign_script"}
