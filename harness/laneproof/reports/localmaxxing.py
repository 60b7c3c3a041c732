"""A LocalMaxxing payload for a promoted lane. It is only ever written to a file."""

import json
import re
import shlex
import statistics
from pathlib import Path
from typing import Any

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.task import Task
from laneproof.errors import DefinitionError, NotPromotedError, suggestion
from laneproof.fidelity.records import CANDIDATE
from laneproof.metrics.rates import metrics
from laneproof.promotion.ledger import Entry
from laneproof.promotion.records import NOT_CLEARED, Promotion
from laneproof.promotion.status import Review
from laneproof.records.manifest import Launch
from laneproof.records.result import Metrics
from laneproof.worker.wire import EngineInfo

_GGUF_TYPE = re.compile(r"(?i)\b(?:I?Q\d\w*|B?F16|F32)(?=(?:-\d+-of-\d+)?\.gguf$)")


def payload(folder: Path, ledger: Path | None, task: str | None) -> dict[str, Any]:
    """What the evidence does not tell is None."""
    review = Review.of(folder, ledger)
    state, promotion, entry = review.state, review.promotion, review.entry
    if review.objection or not (promotion.passed and entry):
        cause = review.objection[1] if review.objection else promotion.reasons[0].message
        raise NotPromotedError(f"{shown(folder)}: only a promoted lane gets a payload: {cause}")
    campaign = state.campaign
    task = task or campaign.promoted_for[0]
    if task not in campaign.promoted_for:
        hint = suggestion(task, campaign.promoted_for)
        raise DefinitionError(f'--task: the lane was not promoted for "{task}"{hint}')
    run, lane = state.fullest(task), campaign.lanes[CANDIDATE]
    info = run.launch.engine if run else None
    if not (run and info):
        raise AssertionError("a promotion has had its repeats")
    rows = [row for row in run.rows if row.task == task and row.measured]
    figures, name = metrics(rows, len(rows)), lane.traits.project or lane.engine
    prompts = [row.prompt_tokens for row in rows if row.prompt_tokens is not None]
    tokens = figures.accepted_output_tokens
    return {
        "hfId": None if Path(info.model_for(lane.model) or "/").is_absolute() else promotion.model,
        "modelRevision": info.model_revision,
        "hardware": _hardware(run.launch, info) if not lane.attaches else None,
        "engineName": name,
        "engineVersion": next(
            (v for key, v in info.versions.items() if key.startswith(name)), None
        ),
        "quantization": _quantization(lane, info),
        "promptTokens": round(statistics.fmean(prompts)) if prompts else None,
        "outputTokens": round(tokens / figures.accepted_outputs) if tokens else None,
        "contextLength": info.context_length,
        "batchSize": 1,
        "tokSOut": figures.effective_accepted_output_tok_s,
        "tokSTotal": figures.all_total_tok_s_counting_prompt_per_candidate,
        "notes": _notes(promotion, entry, campaign.tasks[task], figures),
        "engineFlags": _flags(lane, info, campaign.tasks[task], campaign.command),
    }


def _hardware(launch: Launch, info: EngineInfo) -> dict[str, Any]:
    gpus, machine = [name for name in info.devices if name != "cpu"], launch.hardware
    return {
        "hwClass": "DISCRETE_GPU" if gpus else None,
        "gpuName": gpus[0] if gpus else None,
        "gpuCount": len(gpus) if info.devices else None,
        "vramGb": None,
        "cpu": machine.cpu,
        "ramGb": machine.memory_gb,
        "os": machine.os,
    }


def _quantization(lane: Lane, info: EngineInfo) -> object:
    named = _GGUF_TYPE.search(info.model_for(lane.model) or "")
    return (
        named[0].upper()
        if named
        else info.settings.get("quantization") or info.settings.get("dtype")
    )


def _notes(promotion: Promotion, entry: Entry, task: Task, figures: Metrics) -> str:
    grammar = f"under the grammar {task.grammar.name}" if task.grammar else "with no grammar"
    said = [
        f"Effective accepted tok/s of one stream on {task.name}, {grammar}, prompt time included",
        f"{figures.first_attempt_passes}/{figures.judged_repeats} at the first attempt",
        f"cache {figures.cache}" + ", one prompt repeated" * figures.repeats_one_greedy_request,
        f"audited against {promotion.reference}, and promoted by laneproof (entry {entry.id})",
    ]
    if entry.concessions:
        said.append(f"under a weaker policy than the default: {', '.join(entry.concessions)}")
    return "; ".join(said + [NOT_CLEARED] * (not promotion.free_form_cleared))


def _flags(lane: Lane, info: EngineInfo, task: Task, command: list[str]) -> dict[str, Any]:
    settings = {**lane.options, **info.settings}
    chunked = settings.get("enable_chunked_prefill")
    own = [f"{name}={value}" for step in lane.environment for name, value in step.env.items()]
    own += (f"{name}={json.dumps(value)}" for name, value in lane.options.items())
    return {
        "commandSnippet": shlex.join(
            command or ["laneproof", "promote", lane.name, "--task", task.name]
        ),
        "tensorParallel": settings.get("tensor_parallel_size"),
        "contextLength": info.context_length,
        "prefixCaching": settings.get("enable_prefix_caching"),
        "flashAttn": {"on": True, "off": False}.get(str(settings.get("flash_attn"))),
        "chunkedPrefill": chunked,
        "prefillChunkSize": settings.get("max_num_batched_tokens") if chunked else None,
        "temperature": task.sampling.temperature,
        "topP": task.sampling.top_p,
        "extraFlags": " ".join([f"mode={info.mode}"] * (info.mode != "not_applicable") + own),
    }


def known(table: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The payload without its unknown fields, and their names."""
    kept = {}
    unknown: list[str] = []
    for key, value in table.items():
        if isinstance(value, dict):
            kept[key], inner = known(value)
            unknown += (f"{key}.{name}" for name in inner)
        elif value is None:
            unknown.append(key)
        else:
            kept[key] = value
    return kept, unknown
