"""A token a character, with a BOS that both `encode` and the chat template add."""

BOS, EOS = 0x110000, 0x110001
SPECIAL = {BOS: "<s>", EOS: "</s>"}


class Tokenizer:
    bos_token_id = BOS
    all_special_tokens = list(SPECIAL.values())

    def __init__(self, generation_prompt):
        self.generation_prompt = generation_prompt

    def encode(self, text, add_special_tokens=True):
        ids = [BOS] if text.startswith("<s>") else []
        ids += map(ord, text.removeprefix("<s>"))
        return [BOS, *ids] if add_special_tokens else ids

    pieces: dict
    """Tokens of more than a character, which a script may define."""

    def decode(self, ids, **_):
        return "".join(
            self.pieces.get(str(token)) or SPECIAL.get(token) or chr(token) for token in ids
        )

    def apply_chat_template(self, messages, **_):
        turns = "".join(f"[{turn['role']}]{turn['content']}\n" for turn in messages)
        return f"<s>{turns}{self.generation_prompt}"

    def get_vocab(self):
        return {text: token for token, text in SPECIAL.items()}
