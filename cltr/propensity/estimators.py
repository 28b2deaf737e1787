"""The options of the `examination` group: where the examination propensities come from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cltr.arguments import NON_NEGATIVE, check_ranges
from cltr.click_models.parameters import ClickParameters, ExaminationParameters
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.propensity.cells import PositionCells
from cltr.propensity.curve import ExaminationCurve
from cltr.propensity.curve_file import read_curve
from cltr.propensity.harvesting import estimate_all_pairs, harvest_interventions
from cltr.propensity.randomized import estimate_randomized_curve
from cltr.propensity.regression_em import estimate_regression_em

# Exposures are denominators, so neither factor of examination may be 0.
MIN_EXAMINATION, MIN_CONTINUATION = 1e-4, 1e-3


@dataclass(frozen=True, eq=False)
class PropensityInputs:
    candidates: Candidates  # the rows that `log` indexes
    log: ClickLog  # the sessions that may be learned from
    depth: int  # the number of positions to cover
    truth: ClickParameters | None = None  # the simulator's parameters, which only `KnownExamination` may read


@dataclass(frozen=True, eq=False)
class FixedPropensities:
    examination: ExaminationParameters | None = None  # None: the GLM fits it
    bounds: tuple[Array, ...] = ()  # [positions] the lower and upper bounds of the curve's interval, if it has one


@dataclass(kw_only=True)
class PropensityEstimator(ABC):
    @abstractmethod
    def estimate_propensities(self, inputs: PropensityInputs) -> FixedPropensities:
        """Return the examination that training and evaluation take as fixed."""


class LearnedExamination(PropensityEstimator):
    """Fixes nothing, so that the GLM fits examination jointly with relevance."""

    def estimate_propensities(self, inputs: PropensityInputs) -> FixedPropensities:
        return FixedPropensities()


class KnownExamination(PropensityEstimator):
    """The simulator's examination."""

    def estimate_propensities(self, inputs: PropensityInputs) -> FixedPropensities:
        if (truth := inputs.truth) is None:
            raise InputError("examination=known needs simulated clicks. For a real log, use learned, power or file.")
        continuation = truth.continuation_probability
        continuation = None if continuation is None else np.maximum(continuation, MIN_CONTINUATION)
        return FixedPropensities(ExaminationParameters(truth.theta[..., : inputs.depth], continuation))


@dataclass(kw_only=True)
class PowerLawExamination(PropensityEstimator):
    """θ_k = k^−η"""

    eta: float = 1.0

    def __post_init__(self) -> None:
        check_ranges(self, "examination", eta=NON_NEGATIVE)

    def estimate_propensities(self, inputs: PropensityInputs) -> FixedPropensities:
        return FixedPropensities(ExaminationParameters(np.arange(1.0, inputs.depth + 1) ** -self.eta))


class CurveEstimator(PropensityEstimator):
    """Fixes examination at a position curve. A verdict must hold at both ends of the curve's interval."""

    option_name: ClassVar[str | None] = None  # the NAME of `examination=NAME` in errors; by default the class name

    @abstractmethod
    def estimate_curve(self, candidates: Candidates, log: ClickLog) -> ExaminationCurve:
        """Return the curve, or raise InputError with the reason that `log` cannot support this method."""

    def estimate_propensities(self, inputs: PropensityInputs) -> FixedPropensities:
        candidates, depth = inputs.candidates, inputs.depth
        curve = self._resolve_curve(candidates, inputs.log, depth)
        theta = interpolate_curve(curve.values, depth)
        if curve.by_context and candidates.contexts is not None:
            curves = [curve.by_context.get(name, curve.values) for name in candidates.context_names]
            theta = np.stack([interpolate_curve(values, depth) for values in curves])[candidates.contexts]
        limits = [np.clip(limit, MIN_EXAMINATION, 1.0) for limit in (curve.low, curve.high) if limit is not None]
        bounds = tuple(interpolate_curve(limit, depth) for limit in limits if np.isfinite(limit).any())
        return FixedPropensities(ExaminationParameters(theta), bounds)

    def _resolve_curve(self, candidates: Candidates, log: ClickLog, depth: int) -> ExaminationCurve:
        if log.positions.min() == log.depth - 1:  # a single position has no bias to estimate
            return ExaminationCurve(np.where(np.arange(log.depth) == log.depth - 1, 1.0, np.nan))
        try:
            return self.estimate_curve(candidates, log)
        except InputError as reason:
            name = self.option_name or type(self).__name__
            raise InputError(f"examination={name} cannot use this log: {reason} Or use examination=learned.") from None


@dataclass(kw_only=True)
class CurveFile(CurveEstimator):
    """The curve that `cltr bias` wrote."""

    path: str | None = None

    def estimate_curve(self, candidates: Candidates, log: ClickLog) -> ExaminationCurve:
        if not self.path:
            raise InputError("examination=file needs examination.path=RUN/examination.json, from `cltr bias`.")
        return read_curve(self.path)

    def _resolve_curve(self, candidates: Candidates, log: ClickLog, depth: int) -> ExaminationCurve:
        curve = self.estimate_curve(candidates, log)
        if len(curve.values) < depth:
            raise InputError(
                f"{self.path} has {len(curve.values)} positions and the log has {depth}. "
                f"Set cutoff={len(curve.values)}, or run `cltr bias` on this log."
            )
        return curve


class RegressionEm(CurveEstimator):
    option_name = "em"

    def estimate_curve(self, candidates: Candidates, log: ClickLog) -> ExaminationCurve:
        return estimate_regression_em(candidates, log)


class InterventionHarvesting(CurveEstimator):
    option_name = "harvest"

    def estimate_curve(self, candidates: Candidates, log: ClickLog) -> ExaminationCurve:
        return harvest_interventions(PositionCells.from_log(candidates, log), estimate_all_pairs)


class RandomizedTraffic(CurveEstimator):
    option_name = "randomized"

    def estimate_curve(self, candidates: Candidates, log: ClickLog) -> ExaminationCurve:
        return estimate_randomized_curve(candidates, log)


def interpolate_curve(values: Array, depth: int) -> Array:
    """Return [depth] `values` with its missing positions interpolated on a log-log scale."""
    known = np.flatnonzero(np.isfinite(values) & (values > 0))
    log_values = np.log(np.maximum(values[known], MIN_EXAMINATION))
    return np.exp(np.interp(np.log(np.arange(1, depth + 1)), np.log(known + 1), log_values))
