"""Between text and tokens, the same way for every engine."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Any

from .wire import Refusal

# A grammar masks special tokens whatever their text, and a server need not say which they are.
LOOKS_SPECIAL = re.compile(r"<[^\s<>]+>|\[/?[A-Z_]{3,}\]|[\[\]]\S*~\S*[\[\]]")
# Decoders differ over spaces that part no words, and over characters that come in pieces.
_BY_DECODER = re.compile(r"(?<!\w) +| +(?!\w)| (?=n't)")
_BUT_ASCII = re.compile(r"[^!-~]")


def comparable(*texts: str) -> list[str]:
    """The texts without what two decoders may write differently."""
    unsure = _BUT_ASCII if any("\ufffd" in text for text in texts) else _BY_DECODER
    return [unsure.sub("", text).lstrip(" ") for text in texts]


def spells(all_but_last: str, last: str, text: str, stops: list[str]) -> bool:
    """Whether some tokens spell `text`. It may lack the last, or what follows a stop string."""
    shown, least, most = comparable(text, all_but_last, all_but_last + last)
    return most.startswith(shown) and (any(s in text for s in stops) or shown.startswith(least))


def with_one_bos(bos: list[int], ids: list[int]) -> list[int]:
    return ids if ids[:1] == bos else bos + ids


def cut_after_stop(text: str, stops: list[str]) -> str:
    return text[: min((text.find(s) + len(s) for s in stops if s in text), default=len(text))]


def _is_tag_of(template: str, token: str) -> bool:
    return len(token) > 2 and token[0] + token[-1] in ("<>", "[]") and token in template


class Tokenizer:
    """A Hugging Face tokenizer, as both worker engines need it."""

    def __init__(self, tokenizer: Any, chat_template: str | None = None) -> None:
        self._tokenizer = tokenizer
        self._template = {"chat_template": chat_template} if chat_template else {}
        bos = tokenizer.bos_token_id
        self._bos = [bos] if tokenizer.encode("a")[:1] == [bos] else []

    def template(self, messages: list[dict[str, Any]], **more: Any) -> str:
        """The conversation as text, up to where the assistant's answer begins."""
        try:
            text = self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **self._template | more
            )
        except Exception as error:
            raise Refusal(
                f"the model's chat template cannot render this prompt: {error} "
                "(for a model without one, use --prompt-format raw)"
            ) from error
        return str(text)

    def encode(self, text: str, bos: bool = False) -> list[int]:
        """With `bos`, begin as the tokenizer would, unless the text does so already."""
        ids = list(self._tokenizer.encode(text, add_special_tokens=False))
        return with_one_bos(self._bos if bos else [], ids)

    def decode(self, ids: list[int]) -> str:
        return str(
            self._tokenizer.decode(
                ids, skip_special_tokens=False, clean_up_tokenization_spaces=False
            )
        )

    def decode_after(self, prompt_ids: list[int], ids: list[int]) -> str:
        # Decoded alone, a SentencePiece continuation loses its leading space.
        context = prompt_ids[-6:]
        return self.decode(context + ids)[len(self.decode(context)) :]

    def decode_tokens(self, ids: list[int]) -> list[str]:
        context = self.encode("a")
        return [self.decode_after(context, [token]) for token in ids]

    def special(self) -> list[str]:
        """With the tags that the chat template writes, such as <tool_call>, marked or not."""
        added = getattr(self._tokenizer, "added_tokens_decoder", {}).values()
        own = getattr(self._tokenizer, "chat_template", "")
        template = str(self._template.get("chat_template") or own)
        marked = {t.content for t in added if t.special or _is_tag_of(template, t.content)}
        return sorted(marked | set(self._tokenizer.all_special_tokens))

    def sha256(self) -> str:
        vocabulary = json.dumps(self._tokenizer.get_vocab(), sort_keys=True)
        return hashlib.sha256(vocabulary.encode()).hexdigest()
