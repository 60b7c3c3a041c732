"""What a user asked to have promoted."""

import os
from pathlib import Path
from typing import Any, Self

from laneproof.definitions.base import Definition
from laneproof.definitions.files import beside
from laneproof.definitions.policy import Policy, read_policy
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite
from laneproof.records.ledger import Ledger


class PromotionRequest(Definition):
    """Names and flags, not contents: a resumed campaign resolves them again to see what changed."""

    candidate: RunRequest
    """The lane, the suite and the tasks."""
    reference: RunRequest
    policy: str | Policy = Policy()
    """A file, or the policy itself."""
    ledger: str | None = None

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def anchored(self) -> Self:
        """The same request, meaning the same from any other folder."""
        candidate = self.candidate.in_its_suite()
        changes: dict[str, Any] = {
            "candidate": candidate,
            "reference": self.reference.with_changes({"suite": candidate.suite}).anchored(),
            "ledger": str(ledger_at(self.ledger, candidate.suite).folder),
        }
        if isinstance(self.policy, str):
            changes["policy"] = str(beside(Path.cwd(), self.policy))
        return self.model_copy(update=changes)

    def read_policy(self) -> tuple[Policy, Path | None]:
        if isinstance(self.policy, Policy):
            return self.policy, None
        return read_policy(Path(self.policy)), Path(self.policy)


def ledger_at(folder: str | Path | None, suite: str | Path | None) -> Ledger:
    """In `folder`, else in `LANEPROOF_LEDGER`, else in the suite's `ledger/`."""
    if named := folder or os.environ.get("LANEPROOF_LEDGER"):
        return Ledger(beside(Path.cwd(), str(named)))
    return Ledger(Suite.at(suite).roots[0] / "ledger")
