"""The curve estimators by name."""

from collections.abc import Callable
from functools import cache

from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.propensity.cells import PositionCells
from cltr.propensity.curve import ExaminationCurve
from cltr.propensity.harvesting import (
    estimate_adjacent_chain,
    estimate_all_pairs,
    estimate_pivot,
    harvest_interventions,
)
from cltr.propensity.randomized import estimate_randomized_curve
from cltr.propensity.regression_em import estimate_regression_em


def bind_curve_estimators(candidates: Candidates, log: ClickLog) -> dict[str, Callable[[], ExaminationCurve]]:
    """Bind each estimator to `log`. Calling one raises InputError if the log lacks the data that it needs."""
    cells = cache(lambda: PositionCells.from_log(candidates, log))
    return {
        "em": lambda: estimate_regression_em(candidates, log),
        "pivot": lambda: harvest_interventions(cells(), estimate_pivot),
        "adjacent_chain": lambda: harvest_interventions(cells(), estimate_adjacent_chain),
        "all_pairs": lambda: harvest_interventions(cells(), estimate_all_pairs),
        "randomized": lambda: estimate_randomized_curve(candidates, log),
    }
