"""How far a count can be believed."""

CONFIDENCE = 0.95


def pass_rate_lower_bound(passes: int, trials: int) -> float | None:
    """The one-sided Clopper-Pearson bound, which assumes independent trials."""
    if not trials:
        return None
    if not passes:
        return 0.0
    from scipy.special import betaincinv

    return float(betaincinv(passes, trials - passes + 1, 1 - CONFIDENCE))
