"""How often the audit refuses a sampler: `python benchmarks/samplers.py LANE REFERENCE FOLDER`.

LANE answers the sampled probes, and both lanes score its answers deeply. Campaigns are then
simulated: at recorded steps, a sampler draws from LANE's real distribution, and the audit sees only
as much of REFERENCE's as it would ask for. FOLDER keeps the recording, so a second run needs no
engine.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np

from laneproof.definitions.engine_registry import VLLM_ORDER
from laneproof.definitions.request import RunRequest, resolve
from laneproof.definitions.task import Sampling
from laneproof.fidelity.distances import Distances, Tail
from laneproof.fidelity.noise import TOLERANCE
from laneproof.fidelity.sampling import (
    Draw,
    SampledOutput,
    Sampler,
    noise_of,
    sampler_faults,
    shortfall,
)
from laneproof.promotion.policy import Probes
from laneproof.records.scores import TOP_K, depth_for
from laneproof.records.store import StoredRun
from laneproof.runner.context import Context
from laneproof.runner.launch import launched
from laneproof.runner.setup import Setup

ASKED = Sampling(temperature=0.7, top_p=0.95, top_k=40)
RECORDED_ANSWERS, DEPTH = 48, 200
SAMPLERS = {
    "healthy": ({}, 0, 1000),
    "temperature 0.8": ({"temperature": 0.8}, 0, 200),
    "temperature 0.6": ({"temperature": 0.6}, 0, 200),
    "top-p ignored": ({"top_p": 1.0}, 0, 200),
    "a fifth of steps greedy": ({}, 0.2, 200),
}


def record(lanes, folder):
    """For each answer, both lanes' top log-probabilities at each of its steps."""
    run, scores = StoredRun(folder / "0"), []
    for number, lane in enumerate(lanes):
        plan = {
            "warmup_runs": 0,
            "repeats_of": {"fidelity_sampled": RECORDED_ANSWERS * (1 - number)},
        }
        flags = {"sampling": ASKED.model_dump(exclude={"seed"})}
        asked = {"lane": lane, "tasks": ["fidelity_sampled"], "plan": plan, "task_flags": flags}
        request = RunRequest().with_changes(asked).in_its_suite()
        with launched(Setup(request, resolve(request)), folder / str(number), Context()) as launch:
            launch.start()
            launch.run()
            answers = [(a.prompt_token_ids, a.token_ids) for a in run.attempts() if a.token_ids]
            scores.append([[s.top for s in launch.engine.score(*a, DEPTH)] for a in answers])
        if launch.record.error:
            raise SystemExit(launch.record.error.message)
    return [list(zip(*both, strict=True)) for both in zip(*scores, strict=True)]


def distribution(top, sampling, order):
    """What an engine's sampler makes of its top tokens. Written apart from the audit's own."""
    logits = np.array([logprob for _, logprob in top])
    for stage in order:
        if stage == "temperature":
            logits = logits / sampling.temperature
        elif stage == "top_k":
            logits = logits[: sampling.top_k]
        elif stage == "top_p":
            mass = np.cumsum(np.exp(logits)) / np.exp(logits).sum()
            logits = logits[: np.searchsorted(mass, sampling.top_p) + 1]
    return np.exp(logits) / np.exp(logits).sum()


def noisier(top, nats, rng):
    """With a heavy tail, as where one step's experts change and all its logits move."""
    logits = np.array([logprob for _, logprob in top])
    moved = logits + rng.normal(0, nats / np.sqrt(rng.chisquare(3)), len(top))
    moved += np.logaddexp.reduce(logits) - np.logaddexp.reduce(moved)
    return [(top[place][0], moved[place]) for place in np.argsort(-moved)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lanes", nargs=2)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--requests", type=int, default=Probes().requests)
    parser.add_argument("--share", type=float, default=1, help="of the campaigns, for a quick look")
    parser.add_argument("--as-vllm", action="store_true", help="its order, and its top 20")
    parser.add_argument("--noise", type=float, help="RMS nats to add to the reference's logits")
    given = parser.parse_args()
    if not (file := given.folder / "recording.json").exists():
        recording = json.dumps(record(given.lanes, given.folder))
        file.write_text(recording)
    answers = json.loads(file.read_text())
    if given.noise:
        rng = np.random.default_rng(0)
        answers = [[(own, noisier(top, given.noise, rng)) for own, top in a] for a in answers]
    manifests = [StoredRun(given.folder / name).manifest() for name in "01"]
    order = manifests[0].definitions.lane.traits.sampler_order

    most = manifests[1].last_started().engine.capabilities.top_logprobs
    order, depth = (VLLM_ORDER, TOP_K) if given.as_vllm else (order, depth_for(ASKED, most))
    asked = Sampler(ASKED, tuple(order))
    steps = (step for answer in answers for step in answer)
    pairs = [(dict(theirs)[own[0][0]], own[0][1]) for own, theirs in steps]
    apart = Distances.of(("", theirs, own, 0) for theirs, own in pairs)
    noise = noise_of([(own, abs(own - theirs)) for theirs, own in pairs], TOLERANCE * apart.level)
    tokens = np.mean([len(answer) for answer in answers]) * given.requests
    limit = Tail.of(apart, scale=TOLERANCE).limit(tokens / 2, 0.001)

    @cache
    def seen_by_the_audit(answer, step, place):
        ours, theirs = answers[answer][step]
        ranks = [token for token, _ in theirs]
        rank = ranks.index(ours[place][0]) if ours[place][0] in ranks else len(ranks) - 1
        top, listed = [logprob for _, logprob in theirs[:depth]], rank < depth
        places = (None, rank) if listed else (rank + 1, None)
        draw = Draw(theirs[rank][1], places[0], top, places[1], [True] * depth, [False] * depth)
        return draw, shortfall(draw, asked)

    def campaign(chances, greedy_share, rng):
        outputs, worst = [], 0.0
        for seed, answer in enumerate(rng.integers(len(answers), size=given.requests).tolist()):
            draws = []
            for step, cumulative in enumerate(chances[answer]):
                place = 0 if rng.random() < greedy_share else cumulative.searchsorted(rng.random())
                draw, margin = seen_by_the_audit(answer, step, int(place))
                draws.append(draw)
                worst = max(worst, margin)
            seeded = ASKED.model_copy(update={"seed": None if seed % 2 else seed})
            outputs.append(
                SampledOutput("probes", 0, seed, seed, Sampler(seeded, asked.order), draws)
            )
        codes = [note.code for note in sampler_faults(outputs, noise)]
        return codes + ["margin"] * (worst > limit), worst

    print(f"{tokens:.0f} sampled tokens a campaign; noise {noise:.2g} nats\n")
    print("| Sampler | Refused | Mostly as | Worst margin |\n|---|---|---|---|")
    for number, (name, (changes, greedy_share, count)) in enumerate(SAMPLERS.items()):
        count = round(count * given.share)
        real, rng = ASKED.model_copy(update=changes), np.random.default_rng(number)
        chances = [[distribution(top, real, order).cumsum() for top, _ in own] for own in answers]
        found = [campaign(chances, greedy_share, rng) for _ in range(count)]
        firsts = [codes[0] for codes, _ in found if codes]
        mostly = max(set(firsts), key=firsts.count, default="")
        worst = max(margin for _, margin in found)
        print(f"| {name} | {len(firsts)} of {count} | {mostly} | {worst:.2g} |", flush=True)


if __name__ == "__main__":
    main()
