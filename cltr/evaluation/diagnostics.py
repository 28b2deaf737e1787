"""Diagnostics of an off-policy evaluation, and advice on what to log."""

from dataclasses import dataclass

import numpy as np

from cltr.data.ragged import Array
from cltr.evaluation.intervals import MIN_CLUSTERS
from cltr.evaluation.verdict import MIN_CLICKS, Evaluation
from cltr.policies.logging_policy import PartlyShuffledLogging, PlackettLuceLogging

_QUANTILES = (0.5, 0.9, 0.99, 1.0)
_MAX_UNCOVERED_SHARE = 0.02
# The advice warns if the top `_TOP_USER_FRACTION` of users have over `_MAX_TOP_USER_SHARE` of the weighted clicks.
_TOP_USER_FRACTION, _MAX_TOP_USER_SHARE = 0.01, 0.2


@dataclass(frozen=True)
class Diagnostics:
    """How well a log supports the default estimator. The field names are keys of report.json."""

    sessions: int
    outcome: str  # "clicks" or "reward"
    logging_policy: str
    identified: bool  # whether the log separates examination from relevance
    uncovered: float  # the share of the target's exposure without support in the log
    weight_quantiles: dict[float, float]  # of the positive importance weights, by level
    coverage_by_position: Array  # [positions] the mean item weight, capped at 1
    top_user_share: float | None  # None without user ids
    position_weights: str
    cutoff: int
    target: str | None = None


def compute_diagnostics(evaluation: Evaluation, position_weights: str, target: str | None = None) -> Diagnostics:
    """Summarise the importance weights. `position_weights` and `target` are names, recorded as given."""
    comparison, default = evaluation.importance_weights, evaluation.inputs.default
    log, weights = comparison.log, default.weights[default.weights > 0]
    impressions = np.bincount(log.positions)
    coverage = np.bincount(log.positions, comparison.item_weights) / np.where(impressions > 0, impressions, np.nan)
    return Diagnostics(
        sessions=log.session_count,
        outcome="clicks" if log.rewards is None else "reward",
        logging_policy=comparison.logging_policy.description,
        identified=evaluation.is_identified,
        uncovered=default.support.share,
        weight_quantiles=dict(zip(_QUANTILES, np.quantile(weights, _QUANTILES), strict=True)) if len(weights) else {},
        coverage_by_position=np.minimum(coverage, 1),
        top_user_share=_compute_top_user_share(evaluation),
        position_weights=position_weights,
        cutoff=len(comparison.position_weights),
        target=target,
    )


def _compute_top_user_share(evaluation: Evaluation) -> float | None:
    log, weights = evaluation.importance_weights.log, evaluation.inputs.default.weights
    if log.users is None:
        return None
    totals = np.bincount(log.users[log.session_of_impression], weights * log.outcomes)
    top_totals = np.sort(totals)[::-1][: int(np.ceil(_TOP_USER_FRACTION * len(np.unique(log.users))))]
    return float(top_totals.sum() / totals.sum()) if totals.sum() > 0 else None


def build_advice(evaluation: Evaluation) -> list[str]:
    """List the limits of `evaluation`, each with its remedy."""
    comparison, uplift, support = evaluation.importance_weights, evaluation.uplift, evaluation.inputs.default.support
    log, is_inconclusive = comparison.log, evaluation.verdict == "cannot tell"
    click_count = int(log.clicks.sum())
    query_count = len(np.unique(comparison.candidates.query_codes[log.queries]))
    advice = []
    if comparison.indexed_log.candidate_sets.offsets[-1] == len(comparison.indexed_log.candidate_sets):
        advice.append(
            "Every list has one candidate, so no target can differ. Log a session or query column, "
            "or set data.candidates=catalogue."
        )
    elif log.shown_only:
        advice.append(
            "Only shown items were logged, so the verdict is about reordering those. "
            "Log all candidates to evaluate more."
        )
    if click_count < MIN_CLICKS:
        advice.append(
            f"A verdict needs at least {MIN_CLICKS} clicks, and these sessions have {click_count}. Log more sessions."
        )
    if not evaluation.is_identified:
        advice.append(
            "Items hardly ever change position, so this log cannot identify examination, and the interval spans every "
            "plausible curve. To find out, shuffle or swap results in a few percent of sessions and log `randomized`, "
            "or sample rankings from Plackett-Luce and log `logging_score`."
        )
    if support.share > _MAX_UNCOVERED_SHARE:
        advice.append(
            f"{support.share:.0%} of the target's exposure goes where the log has no or almost no impressions, and the "
            "interval allows for anything there. To find out, show the target's rankings or random ones in a few "
            "percent of sessions, and log `logging_score` for all candidates."
        )
    if comparison.candidates.logging_scores is not None and not isinstance(
        comparison.logging_policy, PlackettLuceLogging
    ):
        advice.append(
            "`logging_score` was not used as the logging policy: the rankings are no Plackett-Luce draws from it, or "
            "the unshown candidates are missing."
        )
    if isinstance(comparison.logging_policy, PartlyShuffledLogging):
        advice.append(
            "`randomized` was not used as a uniform policy: the flagged lists do not draw from all candidates."
        )
    if log.session_weights is not None:
        advice.append(
            "Every session has a click, so the log was taken to omit searches without one. The estimates condition on "
            "that filter, and their figures are per search with a click."
        )
    if query_count < MIN_CLUSTERS:
        advice.append(
            f"With {query_count} distinct queries, the interval is about those queries and not about new ones."
        )
    if (share := _compute_top_user_share(evaluation)) is not None and share > _MAX_TOP_USER_SHARE:
        advice.append(f"The top 1% of users have {share:.0%} of the weighted clicks. Check whether they are bots.")
    is_supported = evaluation.is_identified and support.share <= _MAX_UNCOVERED_SHARE and click_count >= MIN_CLICKS
    if is_inconclusive and is_supported and uplift.value:
        factor = ((uplift.high - uplift.low) / 2 / uplift.value) ** 2 * 2
        size = "far more" if factor > 100 else f"about {factor:.0f} times as many"
        advice.append(f"An uplift of this size would need {size} sessions, on new queries, to show.")
    return advice
