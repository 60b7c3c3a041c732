"""The code that a lane's `command` runs, hashed so that mending it makes another lane.

That is the command's program and the files that it names, and the same of the process that ends
up listening, which a wrapper may have started. Only what is the same at every launch counts: not
logs, caches or passing helpers.
"""

import ast
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import psutil

from laneproof.hashing import sha256_json, sha256_text
from laneproof.masking.masker import without_credentials
from laneproof.worker import provenance

_SETTINGS_SUFFIXES = {".sh", ".yaml", ".yml"}
_INPUT_SUFFIXES = {*_SETTINGS_SUFFIXES, ".py", ".js", ".mjs", ".jar", ".jinja", ".gguf"}
_CODE = re.compile(r"\.(?:py|so|dylib|cu|cuh|cpp|h|cubin|spv)(?:\.\d+)*$")
_PYTHON = re.compile(r"python[\d.]*")
_FIND_MODULES = """
import importlib.util, json, sys
sys.path[0] = sys.argv[1]
specs = filter(None, map(importlib.util.find_spec, sys.argv[2:]))
print(json.dumps([place for s in specs for place in s.submodule_search_locations or [s.origin]]))
"""


def program_sha256(argv: Sequence[str], env: Mapping[str, str], pid: int, port: int) -> str:
    """Of a started command, whose processes descend from `pid`. Folders do not count."""
    places = set(_places(argv, env, Path.cwd()))
    for server in _listening(pid, port):
        with contextlib.suppress(psutil.Error):
            own_env = {**env, **server.environ()}
            places |= {*with_libraries(Path(server.exe()))}
            places |= {*_places(server.cmdline(), own_env, Path(server.cwd()))}
    return sha256_json(sorted(filter(None, map(_sha256, {place.resolve() for place in places}))))


def with_libraries(program: Path) -> list[Path]:
    """llama.cpp's kernels lie beside its server, or in the `lib` next to it."""
    return [program] + [
        library
        for folder in (program.parent, program.parent.parent / "lib")
        for pattern in ("libllama*", "libggml*")
        for library in folder.glob(pattern)
        if not library.is_symlink()
    ]


def _listening(pid: int, port: int) -> Iterator[psutil.Process]:
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            if any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets):
                yield process


def _places(argv: Sequence[str], env: Mapping[str, str], folder: Path) -> Iterator[Path]:
    """The files and package folders that one command line leads to."""
    if not argv:
        return
    first = str(folder / argv[0]) if os.sep in argv[0] else argv[0]
    program = shutil.which(first, path=env.get("PATH", os.defpath))
    # A path may follow "=", or lie inside the one word that `sh -c` is given.
    words = [*argv[1:], *(part for word in argv[1:] for part in re.split(r"[\s=]", word))]
    files = [folder / word for word in words if os.path.isfile(folder / word)]
    named = [f for f in files if f.suffix in _INPUT_SUFFIXES or _begins_as_a_script(f)]
    yield from named
    if program and Path(program).name != "env":  # which only sets variables
        yield from with_libraries(Path(program).resolve())
    if program and _PYTHON.fullmatch(Path(program).name):
        yield from _imported(program, argv[1:], named, env, folder)


def _begins_as_a_script(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(2) == b"#!"
    return False


def _imported(
    python: str, words: Sequence[str], named: Sequence[Path], env: Mapping[str, str], folder: Path
) -> list[Path]:
    """The package that `-m` names, or those which the script itself imports."""
    script = next((file for file in named if file.suffix != ".gguf"), None)
    flags = [*takewhile(lambda word: folder / word != script, words)]
    if "-m" in flags[:-1]:
        modules, beside = {flags[flags.index("-m") + 1]}, folder
    elif script:
        modules, beside = _imports_of(script), script.resolve().parent
    else:
        return []
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    if not packages:
        return []
    asking = [python, "-c", _FIND_MODULES, str(beside), *packages]
    said = subprocess.run(asking, env=env, cwd=folder, capture_output=True, text=True, check=False)
    return [*map(Path, json.loads(said.stdout.splitlines()[-1]))] if said.returncode == 0 else []


def _imports_of(script: Path) -> set[str]:
    try:
        nodes = [*ast.walk(ast.parse(script.read_bytes()))]
    except (SyntaxError, ValueError):
        return set()
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module}


def _sha256(place: Path) -> str | None:
    """None for what cannot be read."""
    with contextlib.suppress(OSError):
        if place.is_dir():
            code = (path for path in place.rglob("*") if _CODE.search(path.name))
            return provenance.sha256_files(place, code)
        if place.suffix in _SETTINGS_SUFFIXES:  # which may hold a key: short, or soon rotated
            return sha256_text(without_credentials(place.read_text("utf-8", "surrogateescape")))
        return provenance.weights_sha256(place)
    return None
