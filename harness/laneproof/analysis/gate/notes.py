"""What a reader should know of a campaign, besides its requirements."""

from collections.abc import Iterator

from laneproof.analysis.gate.delivery import about_hashes
from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.gate.reference import has_other_weights
from laneproof.records.fidelity import Fidelity
from laneproof.records.promotion import NOT_CLEARED
from laneproof.records.result import Note

# The rest of an audit's notes are about single runs, or are requirements here.
_OF_THE_AUDIT = ("precision_assumed", "sampled_tokens", "unscored", "unjudged_tokens")


def about_the_campaign(dossier: Dossier, fidelity: Fidelity | None) -> Iterator[Note]:
    campaign = dossier.campaign
    if campaign.policy.narrow:
        yield Note(code="narrow", message=NOT_CLEARED)
    if less := ", ".join(campaign.policy.concessions()):
        yield Note(code="weak_policy", message=f"the policy asks for less than the default: {less}")
    yield from about_hashes(dossier)
    yield from _about_the_audit(fidelity, is_whole=not dossier.pending()) if fidelity else ()
    if has_other_weights(dossier):
        yield Note(
            code="weights_differ",
            message="the reference has other weights; gate a quantized lane against a plain lane "
            "with the same ones, and bound its distance from full precision with [drift]",
        )
    for key, then in campaign.baselines.items():
        if then and (launch := dossier.identity(key)) and launch.fingerprint != then:
            said = "has changed since it was promoted, and was raced as it is today"
            yield Note(code="rival_changed", message=f"{campaign.lanes[key].name} {said}")
    for leg in dossier.ours:
        if leg.launch.ending in (None, "interrupted") and leg is not dossier.legs[-1]:
            said = f"{leg.name} was cut short, and all that it generated counts"
            yield Note(code="resumed", message=said)


def _about_the_audit(fidelity: Fidelity, is_whole: bool) -> Iterator[Note]:
    for note in fidelity.notes:
        if note.code == "option_not_honoured" or (is_whole and note.code in _OF_THE_AUDIT):
            yield note
    if is_whole and not fidelity.coverage.tokens_with_logprobs:
        said = "without the lane's own log-probabilities, only a fault that changes a token shows"
        yield Note(code="no_logprobs", message=said)
