"""Counting tokens as a model does."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from laneproof.errors import DefinitionError
from laneproof.grammar.spelling import Count

_FILE = "tokenizer.json"


def token_counter(model: str, *, download: bool = True) -> Count:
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
