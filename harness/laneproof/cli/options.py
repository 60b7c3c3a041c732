"""The flags that several commands share, and where in a request each one's value goes."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from laneproof.masking.harmless import redacted

if TYPE_CHECKING:
    from laneproof.definitions.request import RunRequest
    from laneproof.fidelity.records import Strictness


C = TypeVar("C", bound=Callable[..., Any])

_STEP = "__"


def setting(flags: str, path: str, text: str, **details: Any) -> Callable[[C], C]:
    """An option whose value, when given, goes to the dotted `path` of a `RunRequest`."""
    return click.option(flags, path.replace(".", _STEP), help=text, default=None, **details)


def together(*options: Callable[[C], C]) -> Callable[[C], C]:
    def apply(command: C) -> C:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, as the tables of a request."""
    tables: dict[str, Any] = {}
    for name, value in settings.items():
        if value is not None and value != ():
            place(tables, name.split(_STEP), list(value) if isinstance(value, tuple) else value)
    return tables


def place(tables: dict[str, Any], path: list[str], value: object) -> None:
    *parents, key = path
    for parent in parents:
        tables = tables.setdefault(parent, {})
        if not isinstance(tables, dict):
            raise click.UsageError(f'"{parent}" is given both as a value and as a table')
    tables[key] = value


def naming_flags(message: str, command: click.Command) -> str:
    """`message`, with each place in a request called by the flag that fills it."""
    from laneproof.definitions.base import as_key
    from laneproof.definitions.lane_file import FLAGS

    own = (param for param in command.params if isinstance(param, click.Option))
    flags = {as_key(str(param.name).split(_STEP)): param.opts[0] for param in own}

    def named(found: re.Match[str]) -> str:
        path = found[1].split(".")
        for end in range(len(path), 0, -1):
            if flag := flags.get(".".join(path[:end])):
                return f"{flag} {'.'.join(path[end:])}".rstrip()
        return found[0]

    return re.sub(rf"(?m)^{FLAGS}: ([\w.-]+)(?:\[\d+\])?(?=: )", named, message)


def pair(flag: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise click.UsageError(f'{flag} takes KEY=VALUE, not "{redacted(text)}"')
    return key, value


def option_value(text: str) -> object:
    """JSON where it is JSON, Python's spelling of its constants, and otherwise text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def seconds(text: str) -> float:
    given = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smh]?)", text)
    if not given:
        raise ValueError(f'"{text}" is not a time such as 90, 15m or 2h')
    return float(given[1]) * {"m": 60, "h": 3600}.get(given[2], 1)


COUNT = click.IntRange(min=1)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
verbose = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(verbose=value),
    help="Print the statistics too.",
)
ledger = click.option(
    "--ledger", metavar="DIR", help="[default: $LANEPROOF_LEDGER, or ledger/ in the suite]"
)
ledger_to_tell = click.option(
    "--ledger",
    metavar="DIR",
    help="Where corruption is recorded.  [default: $LANEPROOF_LEDGER, or the suite's, if any]",
)
its_ledger = click.option(
    "--ledger", type=Path, metavar="DIR", help="For a promotion.  [default: the one that it used]"
)
suite = setting(
    "--suite", "suite", "Your suite's folder.  [default: $LANEPROOF_SUITE, or .]", metavar="DIR"
)
tasks = together(
    setting("--task", "tasks", "A task's name or file. Repeatable.", multiple=True, metavar="TASK"),
    setting("--tag", "tags", "Every task with this tag. Repeatable.", multiple=True, metavar="TAG"),
)
load = together(
    setting("--concurrency", "plan.concurrency", "Requests in flight.  [default: 1]", type=COUNT),
    setting("--cold", "plan.cold", "Keep every request out of the prefix cache.", is_flag=True),
)
prompts = together(
    setting("--max-tokens", "task_flags.max_tokens", "The budget of one attempt.", type=COUNT),
    setting(
        "--pad-to-tokens", "task_flags.pad_to_tokens", "Pad prompts to this length.", type=COUNT
    ),
    setting(
        "--prompt-format",
        "task_flags.prompt_format",
        "Through the model's chat template, or as written.",
        type=click.Choice(["chat", "raw"]),
    ),
)
traffic = together(
    click.option(
        "--reasoning",
        "--keep-thinking-prefix",
        f"task_flags{_STEP}keep_thinking",
        is_flag=True,
        default=None,
        help="Let the model reason first, where its template opens a thinking block.",
    ),
    setting(
        "--sample",
        "task_flags.sample",
        "The most requests to take from a traffic file.  [default: 400]",
        type=COUNT,
    ),
    click.option(
        "--publish-traffic",
        f"task_flags{_STEP}private",
        flag_value=False,
        default=None,
        help="Let a ledger commit the traffic's prompts and outputs.",
    ),
)
run_dir = click.option(
    "--run-dir", type=Path, metavar="DIR", help="For the evidence.  [default: runs/<id>]"
)
folder = together(
    run_dir, click.option("--resume", type=Path, metavar="DIR", help="Complete what began there.")
)
dry_run = click.option("--dry-run", is_flag=True, help="Print the plan, and start nothing.")


def check_folder(run_dir: Path | None, resume: Path | None) -> None:
    if resume and run_dir and resume.resolve() != run_dir.resolve():
        raise click.UsageError("--resume goes on in its own folder; drop --run-dir")


def _engine_option(name: str, text: str, **details: Any) -> Any:
    return setting(f"--{name.replace('_', '-')}", f"lane_flags.options.{name}", text, **details)


def _deadline(name: str, what: str, default: int) -> Any:
    text = f"Seconds allowed for {what}.  [default: {default}]"
    return setting(f"--{name}-timeout", f"lane_flags.deadlines.{name}_s", text, type=float)


MODES = click.Choice(["graph", "cudagraph_none", "eager"])

model = setting("--model", "lane_flags.model", "A hub name or a path.", metavar="MODEL")
server = together(
    setting("--base-url", "lane_flags.base_url", "Attach to the server there.", metavar="URL"),
    setting(
        "--api-key-env", "lane_flags.api_key_env", "The variable with its key.", metavar="NAME"
    ),
)
LANE_OPTIONS = together(
    setting(
        "--engine",
        "lane_flags.engine",
        "embedded, vllm, vllm-server, llama-server, sglang, openai, or a plug-in's.",
        metavar="ENGINE",
    ),
    model,
    setting(
        "--mode",
        "lane_flags.mode",
        "Compiled and replayed, only compiled, or neither.",
        type=MODES,
    ),
    server,
    setting("--python", "lane_flags.python", "The Python that has the engine.", metavar="PATH"),
    setting(
        "--patch",
        "lane_flags.patch",
        "Called with the embedded engine's model.",
        metavar="FILE:FUNCTION",
    ),
    setting("--cache-root", "lane_flags.cache_root", "Where compiled code is kept.", metavar="DIR"),
    _engine_option("dtype", "Such as float16.", metavar="DTYPE"),
    _engine_option("tensor_parallel_size", "Devices to split each layer over.", type=COUNT),
    _engine_option("max_model_len", "The context length.", type=COUNT),
    _engine_option("max_num_batched_tokens", "Tokens in one engine step.", type=COUNT),
    _engine_option("max_num_seqs", "Requests in one engine step.", type=COUNT),
    _engine_option("block_size", "Tokens in a block of the KV cache.", type=COUNT),
    setting(
        "--enable-prefix-caching/--disable-prefix-caching",
        "lane_flags.options.enable_prefix_caching",
        "Reuse the KV cache of a repeated prompt.",
    ),
    setting(
        "--enable-chunked-prefill/--disable-chunked-prefill",
        "lane_flags.options.enable_chunked_prefill",
        "Process long prompts in pieces.",
    ),
    click.option(
        "--option",
        "options",
        multiple=True,
        metavar="KEY=VALUE",
        help="Any other engine option. KEY may be dotted, VALUE may be JSON. Repeatable.",
    ),
    _deadline("startup", "the engine to start", 1800),
    _deadline("grammar", "a grammar to compile", 120),
    _deadline("attempt", "one generation", 600),
    _deadline("stall", "silence in a server's stream", 60),
)


REFERENCE_MODE = click.option("--reference-mode", type=MODES, help="The reference's mode.")
CANDIDATES_OWN = ("lane_flags__mode", "lane_flags__patch", "lane_flags__cache_root")


def reference_request(flags: dict[str, Any], mode: str | None) -> "RunRequest":
    """Where a command has two lanes, the flags that are not the candidate's own apply to both."""
    shared = {name: value for name, value in flags.items() if name not in CANDIDATES_OWN}
    return request_from(**shared, lane_flags__mode=mode)


def request_from(options: tuple[str, ...], **settings: Any) -> "RunRequest":
    from laneproof.definitions.request import RunRequest

    tables = nested(settings)
    for key, value in (pair("--option", text) for text in options):
        path = ["lane_flags", "options", *key.replace("-", "_").split(".")]
        place(tables, path, option_value(value))
    return RunRequest().with_changes(tables)


CONTROL = setting(
    "--control",
    "lane_flags.controls",
    "The reference with one harmless change, to measure noise by. Repeatable.",
    multiple=True,
    metavar="LANE",
)
STRICTNESS_OPTIONS = together(
    click.option("--exact", is_flag=True, help="Pass only identical tokens."),
    click.option(
        "--limit",
        "limits",
        multiple=True,
        metavar="SIGNAL=NATS",
        help="Replace a limit: margin, mean_margin, difference, mean_difference or self_gap "
        "(how far a greedy token lies below the lane's own best).",
    ),
    click.option(
        "--min-free-tokens",
        type=COUNT,
        help="The fewest tokens, not forced by a grammar, that a pass needs.  [default: 32]",
    ),
)


def take_strictness(flags: dict[str, object]) -> "Strictness":
    """Removes its own from `flags`."""
    from laneproof.definitions.base import parse
    from laneproof.definitions.lane_file import FLAGS
    from laneproof.fidelity.records import Strictness

    given = nested({name: flags.pop(name) for name in ("exact", "limits", "min_free_tokens")})
    pairs = (pair("--limit", text) for text in given.get("limits", ()))
    given["limits"] = {name: option_value(value) for name, value in pairs}
    return parse(Strictness, given, FLAGS)


def _sampling(name: str, text: str, kind: type) -> Any:
    return setting(f"--{name.replace('_', '-')}", f"task_flags.sampling.{name}", text, type=kind)


sampling = together(
    _sampling("temperature", "0 is greedy.", float),
    _sampling("top_p", "Sample among the tokens that hold this much probability.", float),
    _sampling("top_k", "Sample among this many tokens.", int),
    _sampling("min_p", "Drop tokens below this share of the likeliest.", float),
    _sampling("repetition_penalty", "1 is none.", float),
    _sampling("seed", "Of the first repeat.", int),
)
