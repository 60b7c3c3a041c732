"""Which values are plainly harmless. It goes by the text alone, so it is the same on any machine.

No rule of shape can tell the password `qzvkw` from a setting, nor `sunshine` from one. So a word is
harmless only if it is in a closed list of those that settings are made of.
"""

import re
from pathlib import Path

from laneproof.masking.seals import MASK

ENGINE_VARIABLE = re.compile(
    r"(VLLM|RAY|HF|LLAMA|GGML|CUDA|CUBLAS|NCCL|HIP|ROCM|ROCR|RCCL|ZE|SYCL|ONEAPI|UR|CCL|FI|IPEX|"
    r"TRITON|OMP|KMP|MKL|GLOO|FLASHINFER|PYTORCH)_|TORCH|LD_PRELOAD$|LD_LIBRARY_PATH$|PYTHONPATH$"
)
FLAG = re.compile(r"(?:--[a-z][a-z0-9]*(?:[-_.][a-z0-9]+)*|-[A-Za-z]{1,5}\d?(?:\.\w+)*)(?==|$)")

_WORDS = frozenset(Path(__file__).with_name("words.txt").read_text(encoding="utf-8").split())
_SWITCH = re.compile(r"-?\d{0,3}|true|false|on|off|yes|no|none|null|auto", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d{1,5}(?:\.\d{1,8})?(?:e[-+]?\d{1,3})?(?:[kmgt]i?b?|m?s|%)?", re.I)
# A list of devices or cores, a version, an address.
_SMALL_NUMBERS = re.compile(r"\d{1,3}(?:[-,.|: ]+\d{1,3})*(?::\d{1,5})?")
_NUMBER_FORMAT = re.compile(r"i?q\d|e\dm\d(?:fn)?|w\d+a\d+|b?f\d\d|[vo]\d")
_SEPARATORS = re.compile(r"[-_.,:;=+/*{}\s]+")
_PATH = re.compile(
    r"(?:(?:~|\.\.?|/(?:[a-z][\w.-]*|Users|Volumes|Library|Applications))/[^\s,:;=?&]*)|"
    r"[\w./-]+\.(?:py|sh|json|toml|ya?ml|txt|jinja|gguf|safetensors|so[\d.]*)"
)
_RANDOM = re.compile(r"(?=[a-zA-Z]*\d)(?=[a-z\d]*[A-Z])(?=[A-Z\d]*[a-z])[A-Za-z\d]{20}")
_BASE64 = re.compile(r"(?=.*[A-Z])/[A-Za-z\d+/]{11,}")
_USUAL_ROOT = re.compile(
    r"/(?:bin|data|dev|etc|home|lib|media|mnt|models?|opt|proc|raid|root|run|scratch|srv|sys|tmp|usr|"
    r"var|work(?:space)?|Users|Volumes|Library|Applications)\d*/"
)
_TOO_SHORT_TO_GUARD = 3

# These also name parts of a model (KEY_CACHE_DTYPE, eos_token), so only some endings count.
_CREDENTIAL = re.compile(
    r"(?:passw(?:or)?d|passphrase|(?:api|access|secret|private).?key(?:s|.?id)?|"
    r"(?:^|[^a-z])(?:(?:auth|access)?(?<!per.|[be]os.|pad.)token|authorization|hft))(?:.?\d+)?$",
    re.IGNORECASE,
)
_SOUNDS_SECRET = re.compile(
    r"passw(?:or)?d|api.?key|(?:^|[^a-z])(?:secrets?|credentials?)(?:$|[^a-z])|"
    r"(?:^|[^a-z])(?:key|token|auth|cookie|headers?|sig|signature|pin|pwd|"
    r"(?:db|user|admin|proxy|smtp|redis|mysql).?pass)(?:.?(?:id|\d+))?$",
    re.IGNORECASE,
)
_WHERE_IT_IS_KEPT = re.compile(r"[-_](?:env|file|path|dir)$|^(?:OLD)?PWD$", re.IGNORECASE)
_SETTING = re.compile(
    r"(?:^|[-_.])(?:model|tokenizer|revision|repo|alias|model.name|serve|dtype|type(?:.[kv])?|"
    r"quantization|backend|mode|method|format|parser|implementation|impl|cls|class|ops|policy|"
    r"samplers|architectures|devices?|selector|mask|affinity|bind|ifname|iface|hca|provider|"
    r"transport|algo|proto|level|alloc.conf|arch.list|plugins|kernels|version|host|ip|"
    r"dir|path|root|home|cache|preload)$|^-(?:m|md|hf|hfr|ot)$",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"(?:^|[-_.])(?:seed|size|len|length|bytes|tokens|ids|threshold)$", re.I)
_OF_THE_SHELL = re.compile(r"(?:PYTHON)?PATH|HOME|(?:OLD)?PWD|USER|LOGNAME|HOSTNAME|LANG|TERM")
_NAMES_AND_LISTS = re.compile(r"[\w.,:;+*|/\[\]() -]*")
_KEY_OF_A_LINE = re.compile(r"\s*(?:export +)?([\w.-]+)\s*=(?![=\s]*$)")
_WORD_OF_A_LINE = re.compile(r"""(?:(?!:-)[^\s"'“”‘’`,=\[\]{}\u200b\ufeff])+""")


def is_credential(name: str) -> bool:
    """By its name it only grants access, so another value leaves the lane as it was."""
    return bool(_CREDENTIAL.search(name))


def sounds_secret(name: str) -> bool:
    sounds = is_credential(name) or _SOUNDS_SECRET.search(name)
    return bool(sounds) and not _WHERE_IT_IS_KEPT.search(name)


def is_harmless(value: str, name: str = "") -> bool:
    """`name` is that of its variable, option or flag."""
    if _SWITCH.fullmatch(value):
        return True
    if sounds_secret(name) or "://" in value or MASK in value:
        return False
    if _is_number(value) or _is_wording(value) or (value.isdigit() and _QUANTITY.search(name)):
        return True
    if _RANDOM.search(value):
        return False
    is_paths = all(_is_path(p) or _is_wording(p) for p in value.split(":"))
    return is_paths or (_is_a_known_setting(name) and bool(_NAMES_AND_LISTS.fullmatch(value)))


def _is_number(value: str) -> bool:
    """A long one may be a PIN, unless it is as round as sizes are."""
    if long := re.fullmatch(r"([0-9]{6,15})(?:\.0)?", value):
        return int(long[1]) % 1000 == 0 or int(long[1]) % 1024 == 0
    return bool(_NUMBER.fullmatch(value) or _SMALL_NUMBERS.fullmatch(value))


def _is_path(value: str) -> bool:
    """One key in 64 that is written in base64 begins with a slash."""
    return bool(
        _PATH.fullmatch(value) and (_USUAL_ROOT.match(value) or not _BASE64.fullmatch(value))
    )


def _is_wording(value: str) -> bool:
    """Known words and small numbers, with at most a few letters besides: `fp8_e4m3`, `Q4_K_M`."""
    parts = _SEPARATORS.split(value.lower())
    unknown = "".join(part for part in parts if not _is_word(part))
    return len(unknown) <= _TOO_SHORT_TO_GUARD and sum(map(str.isdigit, parts)) <= 4


def _is_word(part: str) -> bool:
    stem = re.sub(r"\d{1,2}$", "", part)
    return not stem or stem in _WORDS or bool(_NUMBER_FORMAT.fullmatch(part))


def _is_a_known_setting(name: str) -> bool:
    """Anybody may call a variable DB_MODE, so it has to be an engine's."""
    is_an_engines = not name.isupper() or ENGINE_VARIABLE.match(name)
    return bool(_OF_THE_SHELL.fullmatch(name) or (is_an_engines and _SETTING.search(name)))


def redacted(text: str) -> str:
    """Text that has not been read as settings, with only its keys, marks and harmless words."""
    return "\n".join(map(_redacted_line, text.split("\n")))


def _redacted_line(line: str) -> str:
    key = _KEY_OF_A_LINE.match(line)
    name, start = (key[1], key.end()) if key else ("", 0)

    def shown(found: re.Match[str]) -> str:
        nonlocal name
        word, under = found[0], name
        is_a_name = FLAG.fullmatch(word) or (sounds_secret(word) and is_harmless(word))
        name = word if is_a_name else under * sounds_secret(under)
        return word if is_a_name or is_harmless(word, under) else MASK

    return line[:start] + _WORD_OF_A_LINE.sub(shown, line[start:])
