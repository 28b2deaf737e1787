"""Ground truth from a simulation or from labels. It is reported with the estimates and never affects training."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cltr.click_models.parameters import ClickParameters
from cltr.click_models.simulator import compute_gains
from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.policy import DeterministicPolicy
from cltr.ranking.metrics import compute_discounts, compute_ranking_metrics
from cltr.ranking.ranker import Ranker
from cltr.report.schema import RankingMetrics
from cltr.workflows.source import ClickSource


@dataclass(frozen=True, eq=False)
class TrueValidationMetrics:
    """Computes the true values of the validation curves `val/ips_dcg` and `val/ed_dr_dcg`."""

    parameters: ClickParameters  # of the simulator
    validation_log: IndexedLog
    position_weights: Array  # [depth]

    def __call__(self, score_rows: Callable[[Array], Array]) -> dict[str, float]:
        """`score_rows` maps [rows] candidate indices to the current ranker's [rows] scores."""
        parameters, candidate_sets = self.parameters, self.validation_log.candidate_sets
        rows, offsets = candidate_sets.rows, candidate_sets.offsets
        scores = np.zeros(len(parameters.relevance))
        scores[rows] = score_rows(rows)
        relevance = parameters.relevance[rows]
        if parameters.trust_bias is not None:
            relevance = parameters.trust_bias.alpha[0] * relevance + parameters.trust_bias.beta[0]
        dcg = ragged.sum_segments(relevance * compute_discounts(ragged.compute_ranks(scores[rows], offsets)), offsets)
        weights = np.pad(self.position_weights, (0, parameters.theta.shape[-1] - len(self.position_weights)))
        clicks = parameters.compute_policy_value(DeterministicPolicy(scores), candidate_sets, weights)
        return {
            "val/true_ips_dcg": float(np.average(dcg, weights=self.validation_log.session_counts)),
            "val/true_ed_dr_dcg": float(np.average(clicks, weights=self.validation_log.session_counts)),
        }


def evaluate_on_labels(
    source: ClickSource, queries: Array, ranker: Ranker, *, graded: bool
) -> tuple[RankingMetrics, RankingMetrics] | tuple[None, None]:
    """Return the metrics of `ranker` and of the production ranker, or None for both if no row has a label.

    Args:
        source: The whole input.
        queries: Indices of the queries whose labelled rows are ranked.
        ranker: The trained ranker.
        graded: Whether gains follow the label's grade, or are binary.
    """
    candidates, rows = source.candidates, ragged.select_segments(source.candidates.offsets, queries)[0]
    if candidates.labels is None or not len(rows := rows[~np.isnan(candidates.labels[rows])]):
        return None, None
    sizes = np.bincount(candidates.query_of_row[rows])
    gains, offsets = compute_gains(source.dataset, graded=graded)[rows], ragged.compute_offsets(sizes[sizes > 0])

    def compute_metrics(scores: Array) -> RankingMetrics:
        values = compute_ranking_metrics(scores, gains, offsets)
        query_counts = int(values["queries"]), int(values["left_out"])
        return RankingMetrics(values["ndcg@10"], values["dcg"], values["avg_rank"], *query_counts)

    new_scores, production_scores = ranker.score_rows(candidates, rows), _compute_production_scores(source)[rows]
    return compute_metrics(new_scores), compute_metrics(production_scores)


def _compute_production_scores(source: ClickSource) -> Array:
    """A real log without logging scores gives each item its mean DCG discount over the sessions of its query."""
    candidates, log = source.candidates, source.log
    if source.simulation is not None:
        return source.simulation.production_scores
    if candidates.logging_scores is not None:
        return candidates.logging_scores
    discount_sums = sum(
        np.bincount(chunk.rows, compute_discounts(chunk.positions), candidates.row_count)
        for chunk in log.iterate_chunks()
    )
    session_counts = np.bincount(log.queries, minlength=candidates.query_count)
    return discount_sums / np.maximum(session_counts, 1)[candidates.query_of_row]
