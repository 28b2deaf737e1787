"""The linear learners: SVM PropRank (arXiv:1608.04468) and SVM PropDCG (arXiv:1805.00065).

Both minimise ½‖b‖² + (c/n) Σ_i w_i · λ(R_i), where R_i is the hinge bound on item i's rank within its query.
`features` is [rows, width] and finite, `offsets` cuts it into queries, and `weights` [rows] are not negative.
`n` is the sum of the weights unless given. `start` is an earlier solution's coefficients.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from cltr.arguments import Range, check_ranges
from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.learners.data_module import ClickDataModule
from cltr.learners.history import History
from cltr.learners.learner import FitResult, Learner
from cltr.learners.svm_solver import HingeProblem
from cltr.learners.trainer_factory import TrainerFactory
from cltr.ranking.rank_weights import RankWeight, average_rank, compute_derivative
from cltr.ranking.ranker import Layer, Network, Ranker

# Both are fractions of the objective's decrease from b = 0.
_MAX_DUALITY_GAP, _MIN_DECREASE = 1e-5, 1e-3
MAX_ROUNDS = 30
_STEP_LENGTHS = 0.5 ** np.arange(8)


@dataclass(kw_only=True)
class SvmLearner(Learner):
    """Solves for each C of `c_grid`, in ascending order with warm starts, and selects one on validation."""

    c_grid: list[float] = field(default_factory=lambda: [0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0])

    step_name = "grid point"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "learner", c_grid=Range("a list of numbers above 0", lambda grid: min(grid, default=0) > 0))

    def fit(self, data: ClickDataModule, trainer_factory: TrainerFactory) -> FitResult:
        rows, offsets = data.training_lists
        features = data.preprocessor.transform(data.candidates, rows)
        validation_features = data.preprocessor.transform(data.candidates, data.validation_rows)
        weights, validation = self.compute_weights(data), self.create_validation(data)
        history, models, start = History(self.selection_metric), [], None
        for c in sorted(self.c_grid):
            if self.metric is average_rank:
                solution = fit_prop_rank(features, offsets, weights, c, start=start)
            else:
                solution = fit_prop_dcg(features, offsets, weights, c, self.metric, start=start)
            start = solution.coefficients
            models.append(Network([Layer(start[None], np.zeros(1))]))
            metrics = {"train/loss": solution.objectives[-1], "train/log10_c": np.log10(c)}
            metrics |= data.compute_validation_metrics(validation, models[-1](validation_features))
            trainer_factory.record_metrics(history, metrics)
        return FitResult(Ranker(data.preprocessor, models[history.best]), history)


@dataclass(frozen=True, eq=False)
class SvmSolution:
    coefficients: Array  # [width] float64
    objectives: list[float]  # at the start of the convex-concave procedure and after each round; PropRank has one


def fit_prop_rank(
    features: Array, offsets: Array, weights: Array, c: float, *, start: Array | None = None, n: float | None = None
) -> SvmSolution:
    """λ(r) = r. With clicks as the weights this is SVM Rank, and with labels the full-information SVM."""
    problem = _build_problem(features, offsets, weights, c, n)
    coefficients = problem.minimize_objective(start, _MAX_DUALITY_GAP)
    objective = coefficients @ coefficients / 2 + problem.costs @ problem.compute_rank_bounds(coefficients)
    return SvmSolution(coefficients, [float(objective)])


def fit_prop_dcg(
    features: Array, offsets: Array, weights: Array, c: float, rank_weight: RankWeight, *, start: Array | None = None
) -> SvmSolution:
    """Any increasing λ. Each round solves PropRank with the weights w_i · λ′(R_i) of the round before."""
    problem = _build_problem(features, offsets, weights, c, None)

    def apply_rank_weight(ranks: Array) -> Array:
        return rank_weight(torch.from_numpy(ranks)).detach().numpy()

    def compute_objective(coefficients: Array) -> float:
        loss = problem.costs @ apply_rank_weight(problem.compute_rank_bounds(coefficients))
        return float(coefficients @ coefficients / 2 + loss)

    def solve_linearized(slopes: Array, start: Array | None) -> Array:
        if not (slopes >= 0).all():
            raise ValueError("the rank weight must increase with the rank, as −1/log2(1 + r) does")
        return replace(problem, costs=problem.costs * slopes).minimize_objective(start, _MAX_DUALITY_GAP)

    if start is None:
        # At b = 0 every bound is the list's length, where λ can be too flat to leave. Its chord from rank 1 is not.
        last = ragged.repeat_segments(np.maximum(np.diff(offsets), 2.0), offsets)
        start = solve_linearized((apply_rank_weight(last) - apply_rank_weight(np.ones(1))) / (last - 1), None)
    coefficients = start.astype(np.float64)
    objectives, at_zero = [compute_objective(coefficients)], compute_objective(np.zeros(len(coefficients)))
    while len(objectives) < MAX_ROUNDS:
        slopes = compute_derivative(rank_weight, problem.compute_rank_bounds(coefficients))
        step = solve_linearized(slopes, coefficients) - coefficients
        # The tangent lies above a concave λ, so the full step lowers the objective. Other λ may need a shorter one.
        trials = (coefficients + length * step for length in _STEP_LENGTHS)
        accepted = next((trial for trial in trials if compute_objective(trial) < objectives[-1]), None)
        if accepted is None:
            break
        coefficients = accepted
        objectives.append(compute_objective(coefficients))
        if objectives[-2] - objectives[-1] <= _MIN_DECREASE * abs(at_zero - objectives[-1]):
            break
    return SvmSolution(coefficients, objectives)


def _build_problem(features: Array, offsets: Array, weights: Array, c: float, n: float | None) -> HingeProblem:
    if not len(features) == len(weights) == offsets[-1]:
        raise ValueError(
            f"{len(features)} rows of features and {len(weights)} weights, but offsets end at {offsets[-1]}"
        )
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError("weights must be finite and not negative, or the problem is not convex")
    if not np.isfinite(features.sum(dtype=np.float64)):
        raise ValueError("features must be finite")
    weights = weights.astype(np.float64)
    n = (weights.sum() or 1.0) if n is None else n
    if not (0 < c < np.inf and n > 0):
        raise ValueError(f"c and n must be positive, not {c} and {n}")
    return HingeProblem(np.ascontiguousarray(features), offsets, weights * (c / n))
