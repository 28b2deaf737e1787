"""Click models, the options of the `clicks` group. One class simulates, predicts and is fitted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cltr.arguments import NON_NEGATIVE, POSITIVE, UNIT_INTERVAL, check_ranges
from cltr.click_models import examination
from cltr.click_models.fitting_sessions import FittingSessions
from cltr.click_models.likelihood import Likelihood
from cltr.click_models.parameters import ClickParameters, TrustBias
from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array


@dataclass(frozen=True, eq=False)
class ClickSimulator:
    """A click model bound to the relevance of one set of candidates."""

    parameters: ClickParameters  # predicts the marginal click rates
    stop_probability: float | None = None  # the probability of stopping after a click; None samples independent clicks

    def sample_clicks(self, log: ClickLog, rng: np.random.Generator) -> Array:
        """Return [impressions] boolean clicks on the rankings of `log`."""
        if self.stop_probability is None:
            return rng.random(len(log.rows)) < self.parameters.predict_clicks(log)
        draws = ragged.repeat_segments(rng.random(log.session_count), log.offsets)
        examined = draws < self.parameters.gather_theta(log)
        clicks = examined & (rng.random(len(log.rows)) < self.parameters.predict_attraction(log))
        stops = clicks & (rng.random(len(log.rows)) < self.stop_probability)
        return clicks & (ragged.compute_exclusive_cumsum(stops.astype(np.int32), log.offsets) == 0)


@dataclass(kw_only=True)
class ClickModel(ABC):
    """P(click at k) = θ_k · Π_{j<k} c(r_j) · r_k, with r the attraction of an item.

    A subclass implements `create_curve`, and `create_continuation` if examination depends on the items above. The
    simulator uses their values, and a fit searches their families.
    """

    sessions: int = 100_000  # over all queries: training, validation and test
    noise: float = 0.1  # ε−: the probability of a click on an examined irrelevant item
    relevant_click: float = 1.0  # ε+: the same for a relevant item
    graded: bool = False  # relevance (2^grade − 1)/(2^top − 1) instead of 0 or 1

    uses_relevance: ClassVar[bool] = True  # False makes the click rate independent of the item

    def __post_init__(self) -> None:
        check_ranges(self, "clicks", sessions=POSITIVE, noise=UNIT_INTERVAL, relevant_click=UNIT_INTERVAL)

    @abstractmethod
    def create_curve(self) -> examination.PositionCurve:
        """Return the position curve θ."""

    def create_continuation(self) -> examination.Continuation | None:
        """Return the continuation function c, or None for c = 1."""
        return None

    @property
    def uses_contexts(self) -> bool:
        return isinstance(self.create_curve(), examination.ContextualCurve)

    def create_parameters(self, gains: Array, depth: int, contexts: Array | None = None) -> ClickParameters:
        """Return the parameters that predict this model's clicks.

        Args:
            gains: [rows] true relevance in [0, 1].
            depth: The number of positions.
            contexts: [queries] 0 or 1. Required if `uses_contexts`.
        """
        gains = gains if self.uses_relevance else np.ones(len(gains))
        attraction = self.noise + (self.relevant_click - self.noise) * gains
        continuation = self.create_continuation()
        probabilities = None if continuation is None else continuation.function(attraction, continuation.parameter)
        return ClickParameters(self.create_curve().compute_theta(depth, contexts), attraction, probabilities)

    def create_simulator(self, gains: Array, depth: int, contexts: Array | None = None) -> ClickSimulator:
        """Return a sampler of this model's clicks. The arguments are those of `create_parameters`."""
        continuation = self.create_continuation()
        stop_probability = continuation.parameter if isinstance(continuation, examination.StopAfterClick) else None
        return ClickSimulator(self.create_parameters(gains, depth, contexts), stop_probability)

    def create_likelihood(self, sessions: FittingSessions) -> Likelihood:
        """Return the likelihood of `sessions` under this model's family. Its `fit` estimates the parameters."""
        return Likelihood(sessions, self.create_curve(), self.create_continuation(), self.uses_relevance)


@dataclass(kw_only=True)
class PositionBasedModel(ClickModel):
    eta: float = 1.0  # θ_k = k^−η

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "clicks", eta=NON_NEGATIVE)

    def create_curve(self) -> examination.PositionCurve:
        return examination.PositionCurve(lambda positions: positions**-self.eta)


class RankOnlyModel(PositionBasedModel):
    """A baseline whose click rate depends on the position alone."""

    uses_relevance = False


class ItemOnlyModel(ClickModel):
    """A baseline whose click rate depends on the item alone."""

    def create_curve(self) -> examination.PositionCurve:
        return examination.GeometricCurve()


class ContextualModel(PositionBasedModel):
    """The exponent η is halved in context 0 and doubled in context 1."""

    def create_curve(self) -> examination.PositionCurve:
        power_law = super().create_curve().function
        return examination.ContextualCurve(
            lambda positions: np.stack([power_law(positions) ** 0.5, power_law(positions) ** 2])
        )


@dataclass(kw_only=True)
class RankingDependentModel(PositionBasedModel):
    beta: float = 1.0  # c = exp(−β · r)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "clicks", beta=NON_NEGATIVE)

    def create_continuation(self) -> examination.Continuation:
        return examination.ExponentialContinuation(self.beta)


@dataclass(kw_only=True)
class TrustBiasModel(PositionBasedModel):
    """ε− and ε+ depend on the position. `fit_trust_bias` estimates them; the likelihood is that of the PBM."""

    trust: float = 0.65  # ε− at position 1, falling as 1/k down to position 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "clicks", trust=UNIT_INTERVAL)

    def create_parameters(self, gains: Array, depth: int, contexts: Array | None = None) -> ClickParameters:
        theta, positions = self.create_curve().compute_theta(depth, contexts), np.arange(1.0, depth + 1)
        irrelevant_rate = self.trust / np.minimum(positions, 10)
        relevant_rate = self.relevant_click * (1 - (np.minimum(positions, 20) + 1) / 100)
        return ClickParameters(theta, gains, None, TrustBias(relevant_rate - irrelevant_rate, irrelevant_rate))


class CascadeModel(ClickModel):
    """The user scans from the top and stops at the first click."""

    def create_curve(self) -> examination.PositionCurve:
        return examination.GeometricCurve()

    def create_continuation(self) -> examination.Continuation:
        return examination.StopAfterClick(1.0, is_fitted=False)


@dataclass(kw_only=True)
class DynamicBayesianNetwork(ClickModel):
    gamma: float = 0.9  # the probability of moving on to the next item
    rho: float = 0.7  # the probability of stopping after a click

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "clicks", gamma=UNIT_INTERVAL, rho=UNIT_INTERVAL)

    def create_curve(self) -> examination.PositionCurve:
        return examination.GeometricCurve(self.gamma)

    def create_continuation(self) -> examination.Continuation:
        return examination.StopAfterClick(self.rho)
