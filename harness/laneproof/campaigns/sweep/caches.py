"""A compile cache for each lane: engines key compiled code by only some of their settings."""

from pathlib import Path

from laneproof.definitions.lane import CACHE_VARIABLES, Lane
from laneproof.definitions.sweep import SweepPlan
from laneproof.engines.environment import lane_environment


def compiling_into(folder: Path, lane: Lane) -> Lane:
    return lane.model_copy(update={"cache_root": str(folder)}) if _compiles(lane) else lane


def lanes_with_own_caches(plan: SweepPlan, folder: Path) -> list[Lane]:
    """Where the sweep compares caches, a lane keeps one that its cell names or no other uses."""
    caches = {
        at: lane_environment(lane).get(CACHE_VARIABLES[lane.engine])
        for at, lane in enumerate(plan.lanes)
        if _compiles(lane)
    }
    used = [*caches.values()]

    def keeps(at: int) -> bool:
        if len(set(used)) < 2 or at not in caches:
            return False
        variable = CACHE_VARIABLES[plan.lanes[at].engine]
        tables = (cell.settings.get("env") for cell in plan.cells if cell.lane == at)
        is_named = any(isinstance(env, dict) and variable in env for env in tables)
        return is_named or used.count(caches[at]) == 1

    return [
        lane if keeps(at) else compiling_into(folder / f"lane-{at + 1:02}", lane)
        for at, lane in enumerate(plan.lanes)
    ]


def _compiles(lane: Lane) -> bool:
    return lane.engine in CACHE_VARIABLES and not lane.attaches
