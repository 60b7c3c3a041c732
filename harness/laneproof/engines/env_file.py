"""Sourcing an environment file with bash, and the slips that bash would take without a word."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from laneproof.definitions.files import read_bytes, read_script, shown
from laneproof.errors import DefinitionError
from laneproof.masking.harmless import redacted

_DEADLINE_S = 120
_SHELL_STATE = ("_", "SHLVL", "PWD", "OLDPWD")
_BASH_SETS = re.compile(r"BASH|COMP_|(?:REPLY|OPTARG|PS1|COLUMNS|LINES)$")
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*):?=")
_READ = re.compile(r"\$\{?[#!]?(\w+)")
_SLIPS = {
    r"(?i:set) +\"?\w+=": "bash sets no variable with `set`; write NAME=value",
    r"export +\w+=[\w./:,-]* +[A-Za-z_]\w* *$": "the value ends at the space; put it in quotes",
    r"(?:export +)?\w+=[^\s'\"`($]*&\w": "the value ends at the &; put it in quotes",
    r"(?:export +)?\w+=[“”‘’]": "curly quotes should be straight ones",
    r"(?:export +)?\w+=[^\s'\"]*[\xa0\u200b\ufeff]": "it holds a no-break or invisible space",
}
_IN_WORDS = re.compile(r"\w*_\w*|[A-Z\d]+|(?:[A-Z]?[a-z]{2,}+)+\d*|\w{1,3}")
_COMPLAINT = re.compile(r"^(.*?): (line \d+: .*)", re.MULTILINE)
_BASH_SAYS = re.compile(
    r"line \d+|[A-Z]+(?:_[A-Z\d]+)+|command not found|No such file or directory|Permission denied|"
    r"unbound variable|not a valid identifier|bad substitution|readonly variable|syntax error|"
    r"unexpected end of file|(?:syntax error near unexpected token|unexpected EOF .*) `.{1,7}'"
)
# Files, not pipes: the script may print anything, and may leave a background job holding them.
_SCRIPT = """\
compgen -v >| {folder}/before
_LANEPROOF_SOURCE={path}
source {source}
set +eux
{env} -0 >| {folder}/exported
IFS=$'\\n'
export $(compgen -v)
{env} -0 >| {folder}/all
"""


def assigned_in(path: Path) -> set[str]:
    """The names that the file itself may set, even to the values that they already have."""
    return set(_ASSIGNED.findall(read_script(path)))


def sourced(path: Path, env: dict[str, str]) -> dict[str, str]:
    """`env` after sourcing `path`, with what it sets and forgets to export."""
    if not (text := read_script(path)).strip():
        raise DefinitionError(f"{shown(path)}: is empty; write it again, or drop it from env_files")
    for number, line in enumerate(text.split("\n"), 1):
        for cause in (cause for sign, cause in _SLIPS.items() if re.match(sign, line.lstrip())):
            raise DefinitionError(f"{shown(path)}, line {number}: {cause}")
    after, unexported = _run(path, text, env)
    # A script's working variables are by custom not capitalised, but neither is http_proxy.
    never_read = set(_ASSIGNED.findall(text)) - set(_READ.findall(text))
    after |= {n: v for n, v in unexported.items() if n[0].isupper() or n in never_read}
    for name in (name for name, v in after.items() if v.endswith("\r") and env.get(name) != v):
        raise DefinitionError(
            f"{shown(path)}: {name} ends in a carriage return; if it comes from a file with "
            "Windows line ends, list that file in env_files instead of sourcing it"
        )
    # The end of a value in base64 reads as `name=` or `name==`, and names are never withheld.
    for name in sorted(after.keys() - env.keys()):
        if after[name] in ("", "=") and name in never_read and not _IN_WORDS.fullmatch(name):
            number = text.count("\n", 0, text.find(name)) + 1
            raise DefinitionError(
                f"{shown(path)}, line {number}: a value ends at a space or a line break, and the "
                "rest of it is taken for a variable; put it in quotes"
            )
    kept = {name: env[name] for name in _SHELL_STATE if name in env}
    return {name: value for name, value in after.items() if name not in _SHELL_STATE} | kept


def _run(path: Path, text: str, env: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that bash then exports, and the new ones that it does not."""
    place, bash, printenv = shown(path), shutil.which("bash"), shutil.which("env")
    if not (bash and printenv):
        raise DefinitionError(f"{place}: an environment file needs bash and env on the PATH")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as said:
        folder, source = Path(scratch), path
        if (clean := text.encode(errors="surrogateescape")) != read_bytes(path):
            # Bash takes a byte-order mark or a CR for text. A copy must still find its neighbours.
            source = folder / "copy"
            source.write_bytes(clean.replace(b"BASH_SOURCE", b"_LANEPROOF_SOURCE"))
        words = {"folder": folder, "path": path, "source": source, "env": printenv}
        script = _SCRIPT.format_map({key: shlex.quote(str(word)) for key, word in words.items()})
        try:
            status = subprocess.run(
                [bash, "--noprofile", "--norc", "-c", script],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                timeout=_DEADLINE_S,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            raise DefinitionError(f"{place}: still running after {_DEADLINE_S} s") from None
        said.seek(0)
        complaints = _COMPLAINT.findall(said.read().decode(errors="replace"))
        ended = (folder / "all").exists()
        # Without `set -e` bash carries on past its own errors, and half a lane would start.
        if status or not ended or any(file == str(source) for file, _ in complaints):
            reason = "bash reported an error" if ended else f"bash exited with status {status}"
            raise DefinitionError(
                f"{place}: {reason} while sourcing it; source it by hand to see all that it prints",
                log=[_without_values(words) for _, words in complaints[:5]],
            )
        exported, every = (_variables(folder / name) for name in ("exported", "all"))
        new = every.keys() - exported.keys() - set((folder / "before").read_text().split())
    return exported, {name: every[name] for name in sorted(new) if not _BASH_SETS.match(name)}


def _variables(path: Path) -> dict[str, str]:
    entries = os.fsdecode(path.read_bytes()).split("\0")[:-1]
    return dict(entry.partition("=")[::2] for entry in entries)


def _without_values(complaint: str) -> str:
    """Bash quotes what it cannot read, which may be half of a password."""
    clauses = complaint.split(": ")
    return ": ".join(each if _BASH_SAYS.fullmatch(each) else redacted(each) for each in clauses)
