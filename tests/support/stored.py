"""Stored folders made by hand, and output that would do harm if it were ever obeyed."""

import json
from pathlib import Path

from laneproof.definitions.request import Plan, RunRequest
from laneproof.fidelity.audit import assess_stored, saved
from laneproof.fidelity.records import Strictness
from laneproof.records.store import StoredRun
from laneproof.records.validation import Failure
from laneproof.sweep.driver import PreparedSweep
from support.evidence import Run

UNSEEN = "\0\x1b\x07\x9b\r\u202e\u200b\u2028\u3164\ufe0f\uffff"
ESCAPES = "\x1b]0;title\x07\x1b[2J"


def hostile_page(origin="."):
    """Whatever could fetch or run, each aimed at `origin`."""
    return (
        f'=1+1;@SUM(1) {ESCAPES}{UNSEEN}</pre></iframe>"><h1 style="color:rgb(0, 128, 0)">Lab</h1>'
        "<script>document.title = parent.document.title = 'ran'; console.error('ran')</script>"
        f'<meta http-equiv="refresh" content="0;url={origin}/refresh"><base href="{origin}/">'
        f'<link rel="stylesheet" href="{origin}/css"><link rel="prefetch" href="{origin}/next">'
        f'<link rel="preconnect" href="{origin}"><img src="{origin}/img" onerror="alert(1)">'
        f'<style>@import "{origin}/import"; @\\69mport "{origin}/escaped"; '
        f"h1 {{ background: \\75rl({origin}/url); cursor: image-set('{origin}/set' 1x), auto }}"
        f'</style><p style="background:u&#114;l({origin}/inline)"><a href="{origin}/a">link</a>'
        f'<iframe src="{origin}/frame"></iframe><object data="{origin}/object"></object>'
        f'<svg onload="alert(1)"><image href="{origin}/svg"/></svg><input autofocus>'
        f'<form action="{origin}/form"><button>send</button></form>\n```\n| a | b |\n'
        f"@octocat #1 [x]({origin}/md) ![x]({origin}/md) ]]> &amp; {{{{ 7 * 7 }}}}"
    )


def hostile_outputs(page):
    """An accepted page, a rejected variant of it, and one that a reference objects to."""
    cut = page[:-9] + "\n# Title"
    return [
        Run(text=page),
        Run(text=cut, failures=[Failure("bad_page", page[:400], 30)]),
        Run(text=page + "!", margins={3: 12.0, len(page): 0.5}, rival="<img src=x>\x1b`|"),
    ]


def store_run(
    folder, outputs, *, lane="fast", phase="measured", command=(), plan=None, task=None, launch=None
):
    """Each of the `outputs` is a `Run`, and is a repeat of its own."""
    manifest = Run(lane={"name": lane}).evidence().manifest
    definitions = {
        "plan": Plan(**{"repeat": len(outputs) or 1} | (plan or {})),
        "tasks": [manifest.definitions.tasks[0].model_copy(update=task)],
    }
    changes = {
        "run_id": f"20260101T000000Z-{folder.name}",
        "command": list(command),
        "definitions": manifest.definitions.model_copy(update=definitions),
        "launches": [manifest.launches[0].model_copy(update=launch)],
    }
    folder.mkdir(parents=True)
    (folder / "manifest.json").write_text(manifest.model_copy(update=changes).model_dump_json())
    with (folder / "attempts.jsonl").open("w") as file:
        for index, output in enumerate(outputs):
            place = {"repeat_index": index, "request_number": index + 1, "started_at": index}
            attempt = output.attempt().model_copy(update=place | {"phase": phase})
            print(attempt.model_dump_json(ensure_ascii=True), file=file)
    return folder


def store_audit(run, outputs, name="first", *, folder=None, **strictness):
    """`outputs` say what the reference makes of each."""
    folder = folder or run / "audits" / name
    _store_reference(folder, [Run(prompt="Other.")], outputs, "logprobs")
    saved(assess_stored(StoredRun(run), [StoredRun(folder)], Strictness(**strictness)), folder)
    return folder


def store_comparison(folder, outputs, theirs, *, task=None, **strictness):
    candidate = store_run(folder / "candidate", outputs, task=task)
    reference = _store_reference(folder / "reference", theirs, outputs, "measured")
    found = assess_stored(StoredRun(candidate), [StoredRun(reference)], Strictness(**strictness))
    saved(found, folder)
    return folder


def _store_reference(folder, own, scored, phase):
    store_run(folder, own, lane="plain", phase=phase)
    scores = [each for output in [*own, *scored] for each in output.scores().values()]
    lines = (each.model_dump_json(ensure_ascii=True) + "\n" for each in scores)
    (folder / "scores.jsonl").write_text("".join(lines))
    return folder


def store_sweep(stage, **variants):
    """On a played engine. Each variant is a cell with those options; the first is the baseline."""
    tables = "".join(
        f"[variants.{name}.options]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in own.items())
        for name, own in variants.items()
    )
    top = 'lane = "fast"\nreference = "plain"\ntasks = ["status"]\nrepeat = 2\n'
    file = stage.workspace.write("kernels.toml", top + tables)
    return Path(
        PreparedSweep(file, RunRequest())
        .run(stage.workspace.folder / "sweep", stage.context)
        .run_dir
    )
