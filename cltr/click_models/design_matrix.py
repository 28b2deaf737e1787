"""The design matrix of the examination × relevance GLM.

    log P(click) = log σ(relevance columns · w) + mean position columns · u + log(item effect)   relevance
                 + curve columns · t                                                             θ_k(query)
                 + Σ_{items above} continuation columns · c                                      continuation

The columns of a block share one Gaussian prior, whose scale is learned unless the block fixes it.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cltr.click_models.simulator import sample_ranking_log
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.limits import MAX_CURVE_CELLS, MAX_FITTED_CONTEXTS, ROWS_PER_INPUT_ROW
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.jit import jit
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import LoggingPolicy
from cltr.ranking.preprocessing import Preprocessor
from cltr.threads import map_slices

_MAX_SAMPLE_ROWS = 20_000
_RELEVANCE_COMPONENTS = 48
_CONTINUATION_COMPONENTS = 6
_MAX_QUERY_FEATURES = 8
_MAX_ONE_HOT_ITEMS = 50
_MAX_ITEM_SLOPES = 160
_UNIT_KNOT_COUNT = 16
CHUNK_CELLS = 1 << 20
MAX_CACHED_CELLS = 12_000_000  # for each fit that shares the cached projections
_COMPARISON_CHUNK_ROWS = 1000
_MAX_STOCHASTIC_PROPENSITY = 0.7
_MAX_SAMPLED_IMPRESSIONS = 3_000_000


@dataclass(frozen=True)
class ColumnBlock:
    values: Array  # [n, columns]
    scale: float  # the prior's standard deviation, or its initial value if `is_learned`
    is_learned: bool = True
    per_column: bool = False  # each column has its own scale (automatic relevance determination)
    # The columns are `values @ basis − centre`, which `multiply_blocks` never materialises.
    basis: Array | None = None
    centre: Array | float = 0.0

    @property
    def width(self) -> int:
        return (self.values if self.basis is None else self.basis).shape[1]


def stack_blocks(blocks: list[ColumnBlock]) -> Array:
    """Return the columns of `blocks` as one float32 matrix."""
    columns, start = np.empty((len(blocks[0].values), sum(block.width for block in blocks)), np.float32), 0
    for block in blocks:
        output, start = columns[:, start : start + block.width], start + block.width
        values = block.values if block.basis is None else block.values @ block.basis
        np.subtract(values, block.centre, out=output)
    return columns


def multiply_blocks(blocks: list[ColumnBlock], weights: Array) -> Array:
    """Return `stack_blocks(blocks) @ weights`."""
    total, start = np.zeros(len(blocks[0].values), weights.dtype), 0
    for block in blocks:
        part, start = weights[start : start + block.width], start + block.width
        if block.width:
            total += np.dot(block.values, part if block.basis is None else block.basis @ part)
            total -= (block.centre * part).sum()
    return total


class DesignMatrix:
    """Depends on the impressions and never on clicks, so one design serves every fold of a log.

    Args:
        candidates: The rows that `log` indexes.
        log: The sessions that select features, contexts and item effects.
        policies: The logging policy of `log`, inferred if omitted, then those of other sessions to predict for.
        depth: The number of positions; by default that of `log`.
        fit_count: The number of GLMs that will share the design.
    """

    def __init__(
        self,
        candidates: Candidates,
        log: ClickLog,
        *policies: LoggingPolicy,
        depth: int | None = None,
        fit_count: int = 1,
    ) -> None:
        self.candidates, self.depth = candidates, depth or log.depth
        policies = policies or (LoggingPolicy.from_log(IndexedLog.from_log(log, candidates), candidates),)
        impressions = ragged.count_codes(log.rows, candidates.row_count)
        shown = np.flatnonzero(impressions)
        self.effect_of_row = self._assign_effect_groups(impressions)
        self._is_shown, self._covariates = impressions > 0, np.zeros((candidates.row_count, 0))
        # Logged propensities below 1 show that the policy is stochastic, even if no query repeats.
        is_stochastic = log.propensities is not None and bool(log.propensities.mean() < _MAX_STOCHASTIC_PROPENSITY)
        is_stochastic = is_stochastic and not policies[0].has_ranking_probabilities
        self._position_groups = self.effect_of_row if is_stochastic else candidates.pair_codes
        self._fit_features(shown)
        self._select_contexts(impressions)
        self._check_curve_cells(len(log.rows))
        self._projections: Array | None = None
        if candidates.row_count * _RELEVANCE_COMPONENTS <= fit_count * MAX_CACHED_CELLS:
            self._projections = self.map_chunks(
                lambda rows: self._transform(rows) @ self._components, candidates.row_count
            )
            self._leading_projections = self._projections[:, :_CONTINUATION_COMPONENTS].copy()
        self._select_recurring_items(shown)
        self._mean_positions = self._compute_mean_positions(map(_sample_reference_log, policies))

    def add_covariates(self, covariates: Array) -> DesignMatrix:
        """Return a copy with `covariates` [rows, columns] as further predictors of relevance."""
        design = copy.copy(self)
        design._covariates = covariates - covariates[self._is_shown].mean(axis=0)
        return design

    def build_relevance_blocks(self, rows: Array) -> list[ColumnBlock]:
        """Return the columns of the relevance logit of `rows`."""
        queries = self.candidates.query_of_row[rows]
        items, per_query = self._encode_items(rows), self._query_features[queries]
        slope_items = items if items.shape[1] * per_query.shape[1] <= _MAX_ITEM_SLOPES else items[:, :0]
        blocks = [
            ColumnBlock(np.ones((len(rows), 1)), 10.0, is_learned=False),
            self._project_features(rows, _RELEVANCE_COMPONENTS, 0.3, centred=True),
            ColumnBlock(np.column_stack([per_query, self._encode_contexts(queries), self._log_sizes[queries]]), 0.3),
            ColumnBlock(items, 0.5),
            ColumnBlock(self._covariates[rows], 1.0, is_learned=False),
            ColumnBlock((slope_items[:, :, None] * per_query[:, None, :]).reshape(len(rows), -1), 0.3),
        ]
        return blocks if self._logging_scores is None else [*blocks, ColumnBlock(self._logging_scores[rows, None], 1.0)]

    def build_mean_position_block(self, rows: Array) -> list[ColumnBlock]:
        """Return the columns of each row's mean position under the logging policy.

        A good logging ranker puts relevant items on top. These columns absorb that confounding, so the curve is learned
        from the same item at different positions. Without such variation they are collinear with the curve's columns,
        and the posterior variance of the curve is large.
        """
        return [ColumnBlock(self._mean_positions.take(rows, axis=0), 0.5, is_learned=False)]

    def compute_displacement(self, rows: Array, positions: Array) -> Array:
        """Return each log position minus its row's mean log position: the policy's random variation."""
        return self.position_columns[0][positions, 0] - self._mean_positions[rows, 0]

    def build_curve_blocks(self, queries: Array, positions: Array) -> list[ColumnBlock]:
        """Return the columns of log θ for each pair of `queries` [n] and `positions` [n]."""
        trend, ramps = self.position_columns
        trend, ramps = trend.take(positions, axis=0), ramps.take(positions, axis=0)
        contexts = self._encode_contexts(queries)
        return [
            ColumnBlock(trend[:, :1], 3.0, is_learned=False),
            ColumnBlock(trend[:, 1:], 1.5, is_learned=False),
            ColumnBlock(ramps, 0.05),
            ColumnBlock(contexts * trend[:, :1], 0.5),
            ColumnBlock((contexts[:, :8, None] * ramps[:, None, :]).reshape(len(positions), -1), 0.05),
            ColumnBlock(self._query_steps[queries] * trend[:, :1], 0.2, per_column=True),
        ]

    def build_continuation_blocks(self, rows: Array, relevance: Array) -> list[ColumnBlock]:
        """Return the columns of log c, from the current `relevance` of `rows`. Cascade and DBN have c = 1 − ρ · r."""
        relevance = np.minimum(relevance, 1.0)
        return [
            ColumnBlock(relevance[:, None], 0.7, is_learned=False),
            ColumnBlock(-np.log(1.02 - relevance)[:, None], 0.5),
            self._project_features(rows, _CONTINUATION_COMPONENTS, 0.05, centred=False),
            ColumnBlock(self._query_features[self.candidates.query_of_row[rows]], 0.05),
            ColumnBlock(self._encode_items(rows), 0.1),
        ]

    def build_peer_blocks(self, rows: Array, relevance: Array) -> list[ColumnBlock]:
        """Return the columns of the mean relevance of the query's other items, among these impressions.

        Some queries have many relevant items. Without these columns, that would be fitted as continuation above 1.
        """
        queries = self.candidates.query_codes[self.candidates.query_of_row[rows]]
        pairs = self.candidates.pair_codes[rows]
        total = np.bincount(queries, relevance)[queries] - np.bincount(pairs, relevance)[pairs]
        count = np.bincount(queries)[queries] - np.bincount(pairs)[pairs]
        mean = (np.maximum(total, 0) + relevance.mean() / 10) / (count + 0.1)
        interaction = (mean - relevance.mean()) * self._mean_positions[rows, 1] * self.depth
        return [ColumnBlock(np.column_stack([np.log(mean / relevance.mean()), interaction]), 0.3, per_column=True)]

    @cached_property
    def curve_groups(self) -> tuple[Array, Array]:
        """One query for each distinct curve, and [queries] the index of each query's curve."""
        if self._query_steps.shape[1]:
            return np.arange(self.candidates.query_count), np.arange(self.candidates.query_count)
        return np.unique(self._context_of_query, return_index=True, return_inverse=True)[1:]

    def map_chunks(self, function: Callable[[Array], Array], count: int) -> Array:
        """Concatenate `function` over chunks of range(`count`), sized so that their columns stay in the cache."""
        size = CHUNK_CELLS // max(len(self._components) if self._projections is None else 0, 64) + 1
        first = function(np.arange(min(size, count)))
        if count <= size:
            return first
        result = np.empty((count, *first.shape[1:]), first.dtype)

        def fill_chunk(part: slice) -> None:
            result[part] = function(np.arange(part.start, part.stop)) if part.start else first

        map_slices(fill_chunk, count, size)
        return result

    def _project_features(self, rows: Array, count: int, scale: float, *, centred: bool) -> ColumnBlock:
        """Return the first `count` principal components of `rows`, from the cache if there is one."""
        centre = self._component_means[:count] * centred
        if self._projections is None:
            return ColumnBlock(self._transform(rows), scale, basis=self._components[:, :count], centre=centre)
        kept = self._projections if count > _CONTINUATION_COMPONENTS else self._leading_projections
        return ColumnBlock(kept.take(rows, axis=0), scale, centre=centre)

    def _assign_effect_groups(self, impressions_by_row: Array) -> Array:
        """[rows] which rows share an item effect: those of one query and item, or of one item if queries are new."""
        pairs = self.candidates.pair_codes
        impressions = np.bincount(pairs, impressions_by_row)
        return pairs if impressions[impressions > 1].sum() > 0.2 * impressions.sum() else self.candidates.item_codes

    def _fit_features(self, shown: Array) -> None:
        candidates = self.candidates
        rows = shown[:: 1 + len(shown) // _MAX_SAMPLE_ROWS]
        self._transform = Preprocessor.fit(candidates, rows).bind(candidates)
        sample, queries = self._transform(rows), candidates.query_of_row[rows]

        first, last = candidates.offsets[queries], candidates.offsets[queries + 1] - 1
        constant = np.full(sample.shape[1], (last > first).any())
        for ends in (first, last):
            for start in range(0, len(rows), _COMPARISON_CHUNK_ROWS):
                if constant.any():
                    part = slice(start, start + _COMPARISON_CHUNK_ROWS)
                    constant &= (sample[part] == self._transform(ends[part])).all(axis=0)
        query_columns = np.flatnonzero(constant)[:_MAX_QUERY_FEATURES]
        self._query_features = np.zeros((candidates.query_count, 0), np.float32)
        if len(query_columns):
            self._query_features = self._transform(candidates.offsets[:-1])[:, query_columns]
        steps = self._query_features[:, None, :] > np.quantile(sample[:, query_columns], [0.25, 0.5, 0.75], axis=0)
        steps = steps.reshape(candidates.query_count, -1).astype(np.float32)
        self._query_steps = np.column_stack([self._query_features / 2, steps - steps[queries].mean(axis=0)])

        varying = np.setdiff1d(np.arange(sample.shape[1]), query_columns)
        means = sample.mean(axis=0)
        sample -= means
        covariance = (sample.T @ sample / len(rows))[np.ix_(varying, varying)]
        variances, directions = np.linalg.eigh(covariance.astype(np.float64))
        kept = np.flatnonzero(variances > 1e-6)[::-1][:_RELEVANCE_COMPONENTS]
        self._components = np.zeros((sample.shape[1], len(kept)), np.float32)
        self._components[varying] = directions[:, kept] / np.sqrt(np.maximum(variances[kept], 1.0))
        self._component_means = means @ self._components

        self._log_sizes = np.log(candidates.sizes) - np.log(candidates.sizes[queries]).mean()
        self._logging_scores = None
        if (scores := candidates.logging_scores) is not None:
            query_means = ragged.sum_segments(scores, candidates.offsets) / candidates.sizes
            scores = scores - ragged.repeat_segments(query_means, candidates.offsets)
            self._logging_scores = np.clip(scores / (scores[rows].std() or 1.0), -5, 5)

    def _select_contexts(self, impressions_by_row: Array) -> None:
        """Give parameters to the `MAX_FITTED_CONTEXTS` contexts with the most impressions; the rest are pooled."""
        candidates, count = self.candidates, len(self.candidates.context_names)
        self.fitted_contexts = np.arange(count)
        self._context_of_query = np.zeros(candidates.query_count, np.int32)
        self._context_columns = np.zeros((1, 0), np.float32)
        if candidates.contexts is None or count == 1:
            return
        if count > MAX_FITTED_CONTEXTS:
            by_query = ragged.sum_segments(impressions_by_row, candidates.offsets)
            totals = np.bincount(candidates.contexts, by_query, count)
            self.fitted_contexts = np.argsort(-totals, kind="stable")[:MAX_FITTED_CONTEXTS]
        width = len(self.fitted_contexts)
        indices = np.full(count, width, np.int32)
        indices[self.fitted_contexts] = np.arange(width)
        # The last row, of zeros, encodes every pooled context.
        self._context_columns = np.eye(width + 1, width, dtype=np.float32)
        self._context_of_query = indices[candidates.contexts]

    def _check_curve_cells(self, impression_count: int) -> None:
        """A curve that depends on the context or on query features is stored as [queries, depth]."""
        query_count, limit = self.candidates.query_count, max(MAX_CURVE_CELLS, ROWS_PER_INPUT_ROW * impression_count)
        if (self._query_steps.shape[1] or self._context_columns.shape[1]) and query_count * self.depth > limit:
            raise InputError(
                f"Examination curves of {self.depth:,} positions for each of {query_count:,} queries and contexts "
                f"are past the limit of {limit:,} values. Set cutoff={limit // query_count} or less."
            )

    def _encode_contexts(self, queries: Array) -> Array:
        return self._context_columns.take(self._context_of_query[queries], axis=0)

    def _select_recurring_items(self, shown: Array) -> None:
        """Give one-hot columns to the items that recur across queries, if they are few."""
        codes = self.candidates.item_codes
        appearances = np.bincount(codes[shown], minlength=codes.max() + 1)
        recurring = np.flatnonzero(appearances >= 10)
        if len(recurring) > _MAX_ONE_HOT_ITEMS:
            recurring = recurring[:0]
        self._item_column, self._item_count = np.full(len(appearances), -1), len(recurring)
        self._item_column[recurring] = np.arange(len(recurring))

    def _encode_items(self, rows: Array) -> Array:
        return self._item_column[self.candidates.item_codes[rows], None] == np.arange(self._item_count)

    @cached_property
    def position_columns(self) -> tuple[Array, Array]:
        """[depth, 2] power-law and geometric trends, and [depth, knots] piecewise-linear ramps. All are 0 at k = 1."""
        positions = np.arange(1.0, self.depth + 1)
        trend = np.column_stack([np.log(positions), (positions - 1) / self.depth])
        knots = positions[:_UNIT_KNOT_COUNT]
        if self.depth > _UNIT_KNOT_COUNT:
            knots = np.unique(np.round(np.concatenate([knots, np.geomspace(_UNIT_KNOT_COUNT, self.depth, 8)])))
        ramps = np.clip((positions[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
        return trend.astype(np.float32), ramps.astype(np.float32)

    def _compute_mean_positions(self, logs: Iterable[ClickLog]) -> Array:
        """Return [rows, columns] the item's mean of each position column, weighted by 1/k to approximate clicks."""
        columns = np.column_stack([np.ones(self.depth), self.position_columns[0], np.arange(self.depth) > 0])
        weighted, groups = columns / np.arange(1.0, self.depth + 1)[:, None], self._position_groups
        totals = np.zeros((groups.max() + 1, columns.shape[1]))
        for log in logs:
            counts = log.weight_impressions(np.broadcast_to(1.0, len(log.rows)))
            _add_by_position(totals, groups, log.rows, log.positions, counts, weighted)
        means = np.tile(columns[-1, 1:].astype(np.float32), (len(totals), 1))
        np.divide(totals[:, 1:], totals[:, :1], out=means, where=totals[:, :1] > 0)
        return means.take(groups, axis=0)


def _sample_reference_log(logging: LoggingPolicy) -> ClickLog:
    """Return fresh samples of the policy if it is known, and else the log itself.

    Under a stochastic policy, a prediction that depends on the logged ranking would bias doubly robust estimators.
    """
    if not logging.is_known:
        return logging.indexed_log.log
    sets = logging.indexed_log.candidate_sets
    repeat_count = int(np.clip(_MAX_SAMPLED_IMPRESSIONS // sets.lengths.sum(), 1, 16))
    set_indices = np.repeat(np.arange(len(sets)), repeat_count)
    return sample_ranking_log(sets, set_indices, logging.policy, np.random.default_rng(0))


@jit(nogil=True)
def _add_by_position(
    totals: Array, group_of_row: Array, rows: Array, positions: Array, counts: Array, values: Array
) -> None:
    """Add each impression's `values` [positions, columns] to the `totals` [groups, columns] of its row's group."""
    for impression in range(len(rows)):
        for column in range(values.shape[1]):
            totals[group_of_row[rows[impression]], column] += counts[impression] * values[positions[impression], column]
