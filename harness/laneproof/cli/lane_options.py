"""The flags that override a lane's file."""

from typing import TYPE_CHECKING, Any

import click

from laneproof.cli import options
from laneproof.cli.options import COUNT, setting

if TYPE_CHECKING:
    from laneproof.definitions.request import RunRequest


def _engine_option(name: str, text: str, **details: Any) -> Any:
    return setting(f"--{name.replace('_', '-')}", f"lane_flags.options.{name}", text, **details)


def _deadline(name: str, what: str, default: int) -> Any:
    text = f"Seconds allowed for {what}.  [default: {default}]"
    return setting(f"--{name}-timeout", f"lane_flags.deadlines.{name}_s", text, type=float)


MODES = click.Choice(["graph", "cudagraph_none", "eager"])

LANE_OPTIONS = options.together(
    setting(
        "--engine",
        "lane_flags.engine",
        "embedded, vllm, vllm-server, llama-server, openai, or a plug-in's.",
        metavar="ENGINE",
    ),
    setting("--model", "lane_flags.model", "A hub name or a path.", metavar="MODEL"),
    setting(
        "--mode",
        "lane_flags.mode",
        "Compiled and replayed, only compiled, or neither.",
        type=MODES,
    ),
    setting("--base-url", "lane_flags.base_url", "Attach to the server there.", metavar="URL"),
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
        "extra_options",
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


def request_from(extra_options: tuple[str, ...], **settings: Any) -> "RunRequest":
    from laneproof.definitions.request import RunRequest

    tables = options.nested(settings)
    for key, value in (options.pair("--option", text) for text in extra_options):
        path = ["lane_flags", "options", *key.replace("-", "_").split(".")]
        options.place(tables, path, options.option_value(value))
    return RunRequest().with_changes(tables)
