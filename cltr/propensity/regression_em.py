"""Regression EM (Wang, Golbandi, Bendersky, Metzler and Najork, WSDM 2018).

P(click) = θ_k · σ(x · w). The E-step treats a non-click as examined with probability θ(1 − r)/(1 − θ·r), and
relevant with probability r(1 − θ)/(1 − θ·r). Plain M-steps take thousands of iterations to converge, so each step is
scaled by the Fisher information. The fixed point is the same.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import expit, log_expit

from cltr.click_models.counts import ClickCounts
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.propensity.cells import (
    BLOCK_COUNT,
    assign_position_bands,
    count_sessions_by_query,
    group_items,
    renumber_densely,
)
from cltr.propensity.curve import ExaminationCurve
from cltr.ranking.preprocessing import Preprocessor

EXAMINATION_PENALTY, RELEVANCE_PENALTY = 0.05, 0.5
_MAX_DESIGN_SIZE = 12_000_000  # in the design matrix
_MIN_CELLS = 50_000
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-3
_MIN_MOVE_PROBABILITY = 0.005  # the probability that two impressions of one item lie in different bands


def estimate_regression_em(candidates: Candidates, log: ClickLog) -> ExaminationCurve:
    counts = ClickCounts.from_log(log, candidates.row_count)
    bands = assign_position_bands(counts.positions)
    item_of_row, cluster_of_row = group_items(candidates, log)
    sessions = count_sessions_by_query(candidates, log)[candidates.query_codes[candidates.query_of_row[counts.rows]]]
    shares = _compute_band_shares(item_of_row[counts.rows], bands[counts.positions], counts.impressions, sessions)
    width = len(candidates.feature_names) + 2 * bands.max() + 4
    counts = counts.sample_cells(candidates, max(_MAX_DESIGN_SIZE // width, _MIN_CELLS))
    rows, row_of_cell = np.unique(counts.rows, return_inverse=True)
    features = Preprocessor.fit(candidates, rows).transform(candidates, rows)[row_of_cell]
    columns = np.column_stack([features, shares[item_of_row[counts.rows]].toarray()])
    if not columns.shape[1]:
        raise InputError(
            "the log has no features, and its items hardly ever change position. "
            "Add feature columns, or shuffle or swap items in a small share of the traffic."
        )
    design = np.column_stack([np.ones(len(columns)), columns])
    problem = RegressionEmProblem(bands[counts.positions], design, counts, bands.max() + 1)
    parameters = problem.maximize_likelihood()

    blocks = renumber_densely(cluster_of_row[counts.rows]) % BLOCK_COUNT
    estimates = np.vstack([parameters, problem.compute_jackknife_replicates(parameters, blocks)])
    theta = expit(estimates[:, : problem.band_count])
    theta[:, np.bincount(problem.bands, counts.clicks, problem.band_count) == 0] = np.nan
    if np.isnan(theta[0, 0]):
        raise InputError("the first position has no click to compare the others with. Log for longer.")
    theta /= theta[:, :1]
    return ExaminationCurve.from_jackknife(theta[0], theta[1:]).expand_bands(bands)


@dataclass(frozen=True, eq=False)
class RegressionEmProblem:
    """The parameters are the logits of θ, then w."""

    bands: Array  # [cells]
    design: Array  # [cells, columns]
    counts: ClickCounts
    band_count: int

    def maximize_likelihood(self) -> Array:
        parameters = np.zeros(self.band_count + self.design.shape[1])
        loss = self._compute_loss(parameters)
        for _ in range(_MAX_ITERATIONS):
            score = self._compute_scores(parameters, np.zeros(len(self.bands), int))[0] - self._penalties * parameters
            step = np.linalg.solve(self._compute_information(parameters), score)
            if step @ score < _TOLERANCE:
                break
            step /= max(1.0, np.abs(step).max() / 2)
            while (new_loss := self._compute_loss(parameters + step)) > loss and np.abs(step).max() > 1e-9:
                step /= 2
            parameters, loss = parameters + step, new_loss
        return parameters

    def compute_jackknife_replicates(self, parameters: Array, blocks: Array) -> Array:
        """[blocks, parameters] the solution without each block of cells, to first order."""
        shifts = np.linalg.solve(self._compute_information(parameters), self._compute_scores(parameters, blocks).T).T
        return parameters - shifts * len(shifts) / max(len(shifts) - 1, 1)

    @property
    def _penalties(self) -> Array:
        return np.repeat([EXAMINATION_PENALTY, RELEVANCE_PENALTY], [self.band_count, self.design.shape[1]])

    def _compute_logits(self, parameters: Array) -> tuple[Array, Array]:
        return parameters[self.bands], np.clip(self.design @ parameters[self.band_count :], -30, 30)

    def _compute_loss(self, parameters: Array) -> float:
        log_rates, counts = sum(map(log_expit, self._compute_logits(parameters))), self.counts
        likelihood = counts.clicks @ log_rates + (counts.impressions - counts.clicks) @ np.log(-np.expm1(log_rates))
        return float(self._penalties @ parameters**2 / 2 - likelihood)

    def _compute_scores(self, parameters: Array, blocks: Array) -> Array:
        """[blocks, parameters] the E-step's counts of examined and of relevant impressions, less their predictions."""
        theta, relevance = map(expit, self._compute_logits(parameters))
        impressions, clicks = self.counts.impressions, self.counts.clicks
        non_clicks = (impressions - clicks) / (1 - theta * relevance)
        examined = clicks + non_clicks * theta * (1 - relevance) - impressions * theta
        relevant = clicks + non_clicks * relevance * (1 - theta) - impressions * relevance
        by_band = csr_array((examined, (blocks, self.bands)), shape=(blocks.max() + 1, self.band_count))
        return np.hstack([by_band.toarray(), csr_array((relevant, (blocks, np.arange(len(blocks))))) @ self.design])

    def _compute_information(self, parameters: Array) -> Array:
        theta, relevance = map(expit, self._compute_logits(parameters))
        roots = np.sqrt(self.counts.impressions * theta * relevance / (1 - theta * relevance))
        jacobian = np.zeros((len(roots), len(parameters)))
        jacobian[np.arange(len(roots)), self.bands] = roots * (1 - theta)
        jacobian[:, self.band_count :] = self.design * (roots * (1 - relevance))[:, None]
        return jacobian.T @ jacobian + np.diag(self._penalties)


def _compute_band_shares(items: Array, bands: Array, impressions: Array, sessions: Array) -> csr_array:
    """Return [items, columns] each item's share of impressions in each band, and its share of sessions.

    A good logging ranker predicts relevance better than a linear regression. These columns absorb that confounding, so
    θ is learned from one item at several positions. There are no columns if items rarely change position.
    """
    totals = np.bincount(items, impressions)
    shares = csr_array((impressions / totals[items], (items, bands)))
    if 1 - shares[items, bands] @ impressions / impressions.sum() < _MIN_MOVE_PROBABILITY:
        return shares[:, :0]
    frequency = np.zeros(len(totals))
    frequency[items] = np.minimum(totals[items] / sessions, 1)
    return hstack([shares, csr_array(frequency[:, None])], format="csr")
