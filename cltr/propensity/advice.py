"""The advice in the report of `cltr bias`."""

import numpy as np

from cltr.data.ragged import Array
from cltr.propensity.model_comparison import ClickModelScore

# A click model fits worse than the best if its log-likelihood gap exceeds both thresholds.
_MIN_GAP_STANDARD_ERRORS = 2.0
_MIN_RELATIVE_GAP = 0.002
# Two intervals disagree if the lower bound of one exceeds the upper bound of the other by this factor.
_MIN_DISAGREEMENT_RATIO = 1.1
_RANKING_DEPENDENT_MODELS = ("ranking", "cascade", "dbn")


def build_bias_advice(
    click_models: dict[str, ClickModelScore],
    *,
    is_identified: bool,
    disagreement_position: int | None,
    has_trust_bias: bool,
    is_drifting: bool,
) -> list[str]:
    """List the limits of an examination curve, each with its remedy.

    Args:
        click_models: The result of `compare_click_models`, or empty if it could not run.
        is_identified: Whether the log separates examination from relevance.
        disagreement_position: `find_disagreement` of the GLM and all-pairs harvesting.
        has_trust_bias: Whether trust bias was detected.
        is_drifting: Whether drift was detected.
    """
    advice = []
    if not is_identified:
        advice.append(
            "Too few clicks fell on items that changed position, so the log cannot separate position from relevance "
            "and the curve rests on assumptions. Shuffle or swap items in a small share of the traffic, or log a "
            "second ranker."
        )
    elif disagreement_position is not None:
        advice.append(
            f"Intervention harvesting and the estimate disagree at position {disagreement_position}, beyond their "
            "intervals. Shuffled traffic, marked in a `randomized` column, would settle it."
        )
    if not click_models:
        advice.append("Click models were not compared: the log has too few clicks to hold some out.")
    elif next(iter(click_models)) in _RANKING_DEPENDENT_MODELS and all(
        _is_worse_than_best(fit) for name, fit in click_models.items() if name not in _RANKING_DEPENDENT_MODELS
    ):
        advice.append(
            "Examination depends on the items above, and the curve is its mean under the logged rankings. "
            "examination=learned models that dependence; examination=file does not."
        )
    if has_trust_bias:
        advice.append(
            "Irrelevant items draw clicks near the top, which dividing by examination does not undo. "
            "learner.weights=affine corrects for it."
        )
    if is_drifting:
        advice.append("The curve is a mean over periods that differ. Measure it again on the latest sessions alone.")
    return advice


def find_disagreement(first: tuple[Array, Array], second: tuple[Array, Array]) -> int | None:
    """Return the first position, from 1, at which two (low, high) intervals of shape [positions] disagree."""
    is_disjoint = np.maximum(first[0], second[0]) > _MIN_DISAGREEMENT_RATIO * np.minimum(first[1], second[1])
    return int(np.argmax(is_disjoint)) + 1 if is_disjoint.any() else None


def _is_worse_than_best(fit: ClickModelScore) -> bool:
    threshold = max(_MIN_GAP_STANDARD_ERRORS * fit["standard_error"], -_MIN_RELATIVE_GAP * fit["log_likelihood"])
    return fit["gap"] > threshold
