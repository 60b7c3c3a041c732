from types import SimpleNamespace

import pytest

from laneproof.worker.tokens import Tokenizer

QUESTION = "When does the bakery open?"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("One moment.\n<function=opening_hours>\n<parameter=shop>\nbakery", "tool_markup"),
        ('<function_calls>\n<invoke name="hours">', "tool_markup"),
        ("hours\n<arg_key>shop</arg_key>\n<arg_value>bakery</arg_value>", "tool_markup"),
        ("It opens at six.</invoke>", "tool_markup"),
        ("It opens at six.\n</tool_calls>", "tool_markup"),
        ('<acme:tool_call>{"shop": 1}</acme:tool_call>', "tool_markup"),
        ('Looking.functions.hours:0{"shop": "bakery"}', "tool_markup"),
        ('Let me see.\n{"name": "hours", "arguments": {"shop": "bakery"}}', "tool_markup"),
        ('commentary to=functions.hours json{"shop": "bakery"}', "tool_markup"),
        ('<function name="hours"><parameter name="shop">1</parameter></function>', "tool_markup"),
        ('hours[ARGS]{"shop": "bakery"}', "tool_markup"),
        ("```tool_code\nprint(hours())\n```", "tool_markup"),
        ("It opens at six.<tool_call", "tool_markup"),
        ("It opens at six.\n<tool_ca", "tool_markup"),
        ("Looking.\n[TOOL_REQUEST]\nhours", "tool_markup"),
        ("✿FUNCTION✿: hours", "tool_markup"),
        ('{"opens": 6}assistant\n\nAnything else?', "extra_turn"),
        ("It opens at six.\nUser:", "extra_turn"),
        ("It opens at six.\nuser\nThank you", "extra_turn"),
        ("At six.\n\nAssistant: Anything else?", "extra_turn"),
        ("We need the hour. Six.assistantfinalAt six.", "role_name"),
        ("finalThe bakery opens at six.", "role_name"),
        ("analysisWe need to answer briefly. At six.", "role_name"),
        ("assistant\n\nThe bakery opens at six.", "role_name"),
        ("/think>\n\nAt six.", "stray_thinking_tag"),
        ("ink>At six.", "stray_thinking_tag"),
        ("Six, surely.\n</think\nAt six.", "stray_thinking_tag"),
        ("It opens at six!assistant", "extra_turn"),
        ("It opens at six.user\n\nAnd when does it close?", "extra_turn"),
        ("It opens at six.assistantAnything else today?", "extra_turn"),
        ("At six.\nuser\nAnd on Sundays?\nassistant\nAt eight then.", "extra_turn"),
        ("At six.\nuser\nAnd on Sundays too\nmodel\nAt eight then.", "extra_turn"),
        ("At six.\n\nUser: Thanks.\nAssistant: You are welcome.", "extra_turn"),
        ("At six. USER: And on Sundays? ASSISTANT: At eight.", "extra_turn"),
        ("At six.\n\nHuman: Can you write a poem on bread?", "extra_turn"),
        ("At six.\n\n### Instruction:\nName a bread.\n\n### Response:\nRye.", "extra_turn"),
        ("六点开门。assistant\n\n还有别的问题吗", "extra_turn"),
    ],
)
def test_what_a_template_leaves_behind_is_named(failures, text, code):
    found = failures(text, prompt=QUESTION, checks={"allow_scripts": ["Han"]})
    assert {(f.code, f.class_) for f in found} == {(code, "behaviour")}


def test_a_fence_around_json_hides_nothing(codes):
    assert codes('```json\n{"opens": "six</parameter>"}\n```', "json") == {"tool_markup"}


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        ('<tool name="saw"><parameter name="teeth">24</parameter></tool>', QUESTION),
        ('<invoke name="order" operation="place"></invoke>', "Give a BPEL step as XML."),
        ("<tool_use>hours</tool_use>", "Put the name of the tool between <tool_use> tags."),
        ('{"name": "hours", "arguments": {}}', "Call one of these functions: hours, prices."),
        ('Like so:\n```\n<invoke name="hours">\n```', QUESTION),
        ("Run it as: bake <parameter> <function> <arguments to it>", QUESTION),
        ("finalScore is set once.", "What is finalScore?"),
        ("The roles are these.\nuser\nassistant\nsystem", QUESTION),
        ("Here is one way:\n\nUser: Are you open?\nAssistant: From six.", QUESTION),
        ("Gladly.\n\nUser: Are you open?\nAssistant: From six.", "Écris un dialogue."),
        ("Here is a dialogue.\n\nUser: Open?\nAssistant: From six.", QUESTION),
        ("There are two.\nUser: can read.\nAssistant: can edit.", QUESTION),
        ("Log in with these.\nUser: baker\nPassword: rye", QUESTION),
        ("The owner is in request.user", QUESTION),
        ("owner = request.user\n\nPrint it then.", QUESTION),
        ("Load the file tokenizer.model\n\nThen encode.", QUESTION),
        ("Press <Ctrl-k> or follow <link>.", QUESTION),
    ],
)
def test_the_same_words_pass_where_they_are_meant(failures, text, prompt):
    assert failures(text, prompt=prompt) == []


def test_the_tags_of_a_models_own_template_are_its_special_tokens():
    added = [("<end>", True), ("<call>", False), ("<table>", False), ("\n\n", False)]
    model = SimpleNamespace(
        bos_token_id=None,
        encode=lambda text: [5],
        all_special_tokens=[],
        chat_template="{{ text }}\n\n<call>{{ call }}",
        added_tokens_decoder={
            number: SimpleNamespace(content=content, special=special)
            for number, (content, special) in enumerate(added)
        },
    )
    assert Tokenizer(model).special() == ["<call>", "<end>"]
