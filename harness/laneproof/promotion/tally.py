"""When to decide a campaign again in the middle of a launch, which reads all its evidence."""

import threading
from collections import Counter

from laneproof.errors import RATE_LIMITED
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.verdict import defects
from laneproof.metrics.rows import Row
from laneproof.metrics.summary import stability
from laneproof.promotion.delivery import are_too_many, breaks_a_pin
from laneproof.promotion.state import CampaignState
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Manifest


class Tally:
    """Running counts of the candidate's attempts. They refuse nothing: only the decision does."""

    def __init__(self, state: CampaignState, manifest: Manifest) -> None:
        """`manifest` is that of the launch which is about to add to `state`."""
        self._state, self._manifest, self._scores = state, manifest, state.scores()
        self._rejects: Counter[str] = Counter()
        self._firsts: dict[str, Row] = {}
        self._seen = self._next_look = 0
        self._lock = threading.Lock()
        for row in (row for run in state.candidate_runs for row in run.rows):
            self._add(row)

    def may_refuse(self, attempt: Attempt) -> bool:
        """Is told of each attempt, and takes no longer for the last than for the first."""
        with self._lock:
            row = Row.of(attempt)
            if self._add(row):
                return True
            if attempt.error:
                return row.retried and attempt.error.code != RATE_LIMITED
            if row.outcome == "accepted":
                return False
            if defects(Evidence.of("", self._manifest, [attempt]), self._scores):
                return True
            # For what no count shows. At each doubling, these looks cost two decisions in all.
            is_due = row.task in self._state.campaign.promoted_for and self._seen >= self._next_look
            if is_due:
                self._next_look = 2 * self._seen
            return is_due

    def _add(self, row: Row) -> bool:
        """Whether it takes the lane past what the policy allows."""
        campaign = self._state.campaign
        self._seen += 1
        if not (row.measured and row.judged):
            return False
        if (level := campaign.policy.stable_hashes) and row.greedy_request:
            first = self._firsts.setdefault(row.greedy_request, row)
            if stability([first, row])[level].stable is False:
                return True
        if row.outcome == "accepted" or row.task not in campaign.promoted_for:
            return False
        self._rejects[row.task] += 1
        return breaks_a_pin(row) or are_too_many(self._state, row.task, self._rejects[row.task])
