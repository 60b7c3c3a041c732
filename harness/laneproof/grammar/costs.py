"""What a text costs in tokens, by a model's tokenizer or at a token a byte."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from laneproof.errors import DefinitionError

TokenCounter = Callable[[str], int]
"""The tokens in a text."""

_FILE = "tokenizer.json"


def count_bytes(text: str) -> int:
    return len(text.encode())


@dataclass(frozen=True)
class CostedText:
    """A text that knows which of its characters the grammar forces, and so what it can cost."""

    text: str
    forced: bytes
    """One or zero for each character."""

    @classmethod
    def fixed(cls, text: str) -> Self:
        return cls(text, b"\1" * len(text))

    @classmethod
    def free(cls, text: str) -> Self:
        return cls(text, bytes(len(text)))

    def __len__(self) -> int:
        return len(self.text)

    def __bool__(self) -> bool:
        return True

    def cost(self, count: TokenCounter) -> int:
        """Forced text is tokenized normally. The rest a model may spell a byte at a time."""
        total = at = 0
        for forced, run in groupby(self.forced):
            end = at + len([*run])
            total += (count if forced else count_bytes)(self.text[at:end])
            at = end
        return total


def joined(parts: Iterable[CostedText | str]) -> CostedText:
    """A plain string is forced."""
    spelled = [CostedText.fixed(part) if isinstance(part, str) else part for part in parts]
    return CostedText("".join(s.text for s in spelled), b"".join(s.forced for s in spelled))


def token_counter(model: str, *, download: bool = True) -> TokenCounter:
    """`model` is a name on the Hugging Face hub, a model's folder, or a tokenizer.json."""
    import tokenizers

    try:
        tokenizer: Any = tokenizers.Tokenizer.from_file(_file_of(model, download))
    except Exception as error:  # the class that `tokenizers` raises
        reason = str(error).strip().partition("\n")[0]
        raise DefinitionError(f'cannot load the tokenizer "{model}": {reason}') from None
    # A file may ask for truncation or padding, and either would falsify a count.
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0
        tokenizer.truncation = tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()

    @lru_cache(maxsize=4096)
    def count(text: str) -> int:
        return len(tokenizer.encode(text, add_special_tokens=False).ids)

    return count


def _file_of(model: str, download: bool) -> str:
    path = Path(model).expanduser()
    if path.exists() or model.startswith(("/", ".", "~")) or model.endswith(".json"):
        return str(path / _FILE if path.is_dir() else path)
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(model, _FILE, local_files_only=not download))
