"""The examination × relevance GLM, which covers position-based, contextual, ranking-dependent and cascade clicks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from cltr.click_models.counts import ClickCounts
from cltr.click_models.design_matrix import ColumnBlock, DesignMatrix, multiply_blocks, stack_blocks
from cltr.click_models.fisher import Observations, Posterior, compute_click_precision, run_fisher_scoring
from cltr.click_models.parameters import ClickParameters, ExaminationParameters
from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.factorizer import Factorizer
from cltr.data.ragged import Array

# The few shared parameters are fitted on at most this many cells or impressions. Item effects use them all.
MAX_OBSERVATIONS = 200_000
_CONTINUATION_ROUNDS = 2
_MIN_IMPRESSIONS_PER_CELL = 1.1  # above this, a sample of cells is more informative than a sample of sessions
_MIN_CONTINUATION_EFFECT = 0.06
# The curve counts as identified once the log fixes a power law's exponent to about this standard error.
_MAX_EXPONENT_ERROR = 0.3
_DUMMY_ROW = np.zeros(1, int)  # for building blocks whose widths and priors alone are needed


@dataclass(frozen=True, eq=False)
class ExaminationGLM:
    design: DesignMatrix
    posterior: Posterior
    counts: ClickCounts  # of the log that it was fitted on
    continuation_probability: Array | None = None  # [rows]
    fixed_examination: ExaminationParameters | None = None

    @staticmethod
    def fit(
        design: DesignMatrix,
        log: ClickLog,
        *,
        ranking_dependent: bool = True,
        fixed_examination: ExaminationParameters | None = None,
    ) -> ExaminationGLM:
        """Fit the curve and relevance on counts, and continuation on a capped sample of sessions.

        Args:
            design: The design matrix of the candidates that `log` indexes.
            log: The sessions to fit on.
            ranking_dependent: Whether to fit a continuation term.
            fixed_examination: Examination to hold fixed, so that only relevance is fitted.
        """
        positional = design.build_mean_position_block(_DUMMY_ROW) + design.build_curve_blocks(_DUMMY_ROW, _DUMMY_ROW)
        if fixed_examination is not None:
            positional = [replace(block, scale=1e-6, is_learned=False) for block in positional]
        start = Posterior.from_prior(design.build_relevance_blocks(_DUMMY_ROW) + positional)
        start.mean[0] = np.log((log.clicks.sum() + 0.5) / (len(log.clicks) + 1))
        continuation = None if fixed_examination is None else fixed_examination.continuation_probability
        counts = ClickCounts.from_log(log, design.candidates.row_count, continuation)
        glm = ExaminationGLM(design, start, counts, continuation, fixed_examination)
        glm = replace(glm, posterior=run_fisher_scoring(glm._observe_cells(), start))
        return glm.fit_continuation(log) if ranking_dependent else glm

    def fit_continuation(self, log: ClickLog) -> ExaminationGLM:
        """Return the GLM with a continuation term, if `log`, which it was fitted on, does not rule one out."""
        if self.fixed_examination is not None or log.single_rows or log.depth == 1:
            return self
        glm, design, sample = self, self.design, log.sample_sessions(MAX_OBSERVATIONS)
        blocks = _build_count_blocks(design) + design.build_continuation_blocks(_DUMMY_ROW, np.ones(1))
        offset, end_index = self._curve_slice.stop, stack_blocks(blocks).shape[1]
        prior = Posterior.from_prior(blocks + design.build_peer_blocks(_DUMMY_ROW, np.ones(1)))
        # Reset the prior variances: a block pruned without the continuation term may be needed with it.
        joint = replace(prior.replace_leading(glm.posterior), prior_variances=prior.prior_variances)
        prefers_cells = sample is not log and len(log.rows) > _MIN_IMPRESSIONS_PER_CELL * len(self.counts.rows)
        for _ in range(_CONTINUATION_ROUNDS):
            joint = run_fisher_scoring(glm._observe_impressions(sample), joint, warm_start=glm is not self)
            posterior = joint.select_leading(end_index)
            is_significant, standard_error = _test_continuation(posterior, offset)
            # Drop the term only if it is insignificant and precisely estimated; else its variance enters the intervals.
            if not is_significant and 3 * standard_error < _MIN_CONTINUATION_EFFECT:
                break
            continuation = glm.predict_continuation(glm.relevance, posterior)
            counts = ClickCounts.from_log(log, len(continuation), continuation)
            glm = ExaminationGLM(design, posterior, counts, continuation)
            if prefers_cells or joint.is_active[end_index:].any():
                refitted = run_fisher_scoring(glm._observe_cells(), posterior.select_leading(offset), warm_start=True)
                glm = replace(glm, posterior=posterior.replace_leading(refitted))
            # Only a significant term changes the relevance estimates enough to need another round.
            if not is_significant:
                break
        return glm

    @cached_property
    def parameters(self) -> ClickParameters:
        return ClickParameters(self.theta, self.relevance, self.continuation_probability)

    @cached_property
    def theta(self) -> Array:
        if self.fixed_examination is not None:
            return self.fixed_examination.theta
        queries, curve_of_query = self.design.curve_groups
        depth, weights = self.design.depth, self.posterior.mean[self._curve_slice]

        def compute_log_theta(cells: Array) -> Array:
            return multiply_blocks(self.design.build_curve_blocks(queries[cells // depth], cells % depth), weights)

        log_theta = self.design.map_chunks(compute_log_theta, len(queries) * depth)
        theta = np.exp(np.clip(log_theta, -30, 3)).reshape(-1, depth)
        return theta[0] if len(queries) == 1 else theta[curve_of_query]

    @cached_property
    def relevance(self) -> Array:
        """[rows] the prediction from features, times each item's effect."""
        click_sums, expected_sums = self._effect_posterior
        return self._prior_relevance[1] * (click_sums / expected_sums)[self.design.effect_of_row]

    @property
    def predicted_relevance(self) -> Array:
        """[rows] relevance as predicted before the item's own clicks are seen."""
        return self._prior_relevance[1]

    @cached_property
    def exposure(self) -> Array:
        """[cells] the realised exposure Σ e of each cell of `counts`."""
        return self.counts.compute_exposure(self.theta, self.design.candidates)

    @cached_property
    def is_identified(self) -> bool:
        """Whether the log identifies the curve: enough clicks fell on items away from their mean positions."""
        if self.fixed_examination is not None or self.counts.positions.min() == self.counts.positions.max():
            return True
        displacements = self.design.compute_displacement(self.counts.rows, self.counts.positions)
        return bool(self.counts.clicks @ displacements**2 > _MAX_EXPONENT_ERROR**-2)

    def predict_continuation(self, relevance: Array, posterior: Posterior | None = None) -> Array:
        """Return [rows] the continuation probabilities for `relevance` [rows], by default under this posterior."""
        weights = (posterior or self.posterior).mean[self._curve_slice.stop :].astype(np.float32)
        log_continuation = self.design.map_chunks(
            lambda rows: multiply_blocks(self.design.build_continuation_blocks(rows, relevance[rows]), weights),
            len(relevance),
        )
        return np.exp(np.clip(log_continuation, -10, 0.7), dtype=np.float64)

    def compute_examination_gradient(self, log: ClickLog) -> Array:
        """[impressions, parameters] the gradient of log ê with respect to the examination parameters."""
        columns = np.hstack(self._build_examination_columns(log, self.relevance[log.rows]))
        return columns[:, : len(self.examination_covariance)]

    @property
    def examination_covariance(self) -> Array:
        return self.posterior.covariance[self._curve_slice.start :, self._curve_slice.start :]

    def compute_curve_interval(self, log: ClickLog) -> tuple[Array, Array]:
        """Return [depth] the lower and upper 95% bounds of `parameters.compute_mean_curve(log)`."""
        curve, sample = self.parameters.compute_mean_curve(log), log.sample_sessions(MAX_OBSERVATIONS // 4)
        examination = self.parameters.predict_examination(sample)
        gradients = np.zeros((len(curve), len(self.examination_covariance)))
        np.add.at(gradients, sample.positions, self.compute_examination_gradient(sample) * examination[:, None])
        totals = np.bincount(sample.positions, examination, len(curve))
        gradients /= np.where(totals > 0, totals, np.nan)[:, None]
        gradients -= gradients[np.argmax(totals > 0)]
        variances = np.einsum("ki,ij,kj->k", gradients, self.examination_covariance, gradients)
        margin = np.exp(1.96 * np.sqrt(np.maximum(variances, 0)))
        return curve / margin, curve * margin

    @cached_property
    def _curve_slice(self) -> slice:
        """The indices of the curve's parameters, which follow those of relevance and precede those of continuation."""
        end = sum(block.width for block in _build_count_blocks(self.design))
        return slice(end - sum(block.width for block in self.design.build_curve_blocks(_DUMMY_ROW, _DUMMY_ROW)), end)

    @cached_property
    def _prior_relevance(self) -> tuple[Array, Array]:
        """[rows] relevance before item effects: from features alone, and with the item's mean position."""
        design, weights = self.design, self.posterior.mean[: self._curve_slice.start].astype(np.float32)
        split = stack_blocks(design.build_relevance_blocks(_DUMMY_ROW)).shape[1]

        def predict_chunk(rows: Array) -> Array:
            logits = multiply_blocks(design.build_relevance_blocks(rows), weights[:split])
            offsets = multiply_blocks(design.build_mean_position_block(rows), weights[split:])
            from_features = expit(np.clip(logits, -20, 20).astype(np.float64))
            return np.column_stack([from_features, from_features * np.exp(np.clip(offsets, -10, 10))])

        from_features, predicted = design.map_chunks(predict_chunk, design.candidates.row_count).T
        return from_features, predicted

    @cached_property
    def _effect_posterior(self) -> tuple[Array, Array]:
        """[effects] the gamma posterior's shape and rate: observed and expected clicks, each plus the prior's shape."""
        counts, effects = self.counts, self.design.effect_of_row
        from_features, predicted = self._prior_relevance
        expected = self.exposure * predicted[counts.rows]
        weights, groups = compute_click_precision(expected / counts.impressions), effects[counts.rows]
        shape = np.bincount(effects, from_features) / np.bincount(effects) / self.posterior.dispersion
        click_sums = ragged.sum_by_code(groups, weights * counts.clicks, len(shape))
        return click_sums + shape, ragged.sum_by_code(groups, weights * expected, len(shape)) + shape

    def _observe_cells(self) -> Observations:
        candidates = self.design.candidates
        counts = self.counts.sample_cells(candidates, MAX_OBSERVATIONS)
        curve = stack_blocks(self.design.build_curve_blocks(candidates.query_of_row[counts.rows], counts.positions))
        exposure = counts.cumulative_continuation
        if self.fixed_examination is not None:
            exposure = counts.compute_exposure(self.fixed_examination.theta, candidates)
        return self._build_observations(counts.rows, [curve], counts.impressions, exposure, counts.clicks)

    def _observe_impressions(self, log: ClickLog) -> Observations:
        # Relevance is estimated leave-one-out, or an item's own click would be fitted as continuation.
        effects = self.design.effect_of_row[log.rows]
        click_sums, expected_sums = (sums[effects] for sums in self._effect_posterior)
        predicted = self._prior_relevance[1][log.rows]
        rates = predicted * self.parameters.predict_examination(log)
        impressions = log.weight_impressions(np.ones(len(log.rows)))
        weights = compute_click_precision(rates)
        min_sum = self._prior_relevance[0][log.rows] / self.posterior.dispersion / 2
        other_clicks = np.maximum(click_sums - weights * log.clicks, min_sum)
        relevance = predicted * (other_clicks / np.maximum(expected_sums - weights * rates * impressions, min_sum))
        peers = stack_blocks(self.design.build_peer_blocks(log.rows, relevance))
        columns = [*self._build_examination_columns(log, relevance), peers]
        return self._build_observations(log.rows, columns, impressions, impressions, log.clicks * 1.0)

    def _build_examination_columns(self, log: ClickLog, relevance: Array) -> list[Array]:
        design, queries, count = self.design, ragged.repeat_segments(log.queries, log.offsets), len(log.rows)
        continuation = design.map_chunks(
            lambda chunk: stack_blocks(design.build_continuation_blocks(log.rows[chunk], relevance[chunk])), count
        )
        curve = design.map_chunks(
            lambda chunk: stack_blocks(design.build_curve_blocks(queries[chunk], log.positions[chunk])), count
        )
        return [curve, ragged.compute_exclusive_cumsum(continuation, log.offsets)]

    def _build_observations(
        self, rows: Array, columns: list[Array], impressions: Array, exposure: Array, clicks: Array
    ) -> Observations:
        inverse, firsts = Factorizer().encode_keys(rows.astype(np.uint64))
        distinct = rows[firsts]
        logistic = self.design.map_chunks(
            lambda chunk: stack_blocks(self.design.build_relevance_blocks(distinct[chunk])), len(distinct)
        )
        linear = np.hstack([stack_blocks(self.design.build_mean_position_block(rows)), *columns])
        groups = Factorizer().encode_keys(self.design.effect_of_row[distinct].astype(np.uint64))[0]
        return Observations(logistic, groups, inverse, linear, impressions, exposure, clicks)


def _build_count_blocks(design: DesignMatrix) -> list[ColumnBlock]:
    """Return the blocks that can be fitted on counts: relevance, mean position and curve."""
    blocks = design.build_relevance_blocks(_DUMMY_ROW) + design.build_mean_position_block(_DUMMY_ROW)
    return blocks + design.build_curve_blocks(_DUMMY_ROW, _DUMMY_ROW)


def _test_continuation(posterior: Posterior, offset: int) -> tuple[bool, float]:
    """Return whether the continuation term is significant, and the standard error of its main coefficient.

    That coefficient needs three standard errors. The others are already shrunk by their evidence, so one suffices.
    """
    mean, covariance = posterior.mean[offset:], posterior.covariance[offset:, offset:]
    standard_error, others = np.sqrt(covariance[0, 0]), mean[1:] @ np.linalg.solve(covariance[1:, 1:], mean[1:])
    return bool(abs(mean[0]) >= 3 * standard_error or others > 1), standard_error
