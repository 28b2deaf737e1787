"""Validation from clicks alone. The sessions are summed once, so each epoch costs the same however many there are."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torchmetrics import MeanMetric

from cltr.click_models.parameters import ClickParameters
from cltr.data import ragged
from cltr.data.factorizer import Factorizer, combine_keys
from cltr.data.ragged import Array
from cltr.evaluation.estimators import ratio
from cltr.evaluation.torch_metrics import EdDrDcg, Evidence, IpsDcg
from cltr.jit import jit
from cltr.learners.batches import QueryBatch, group_by_length, select_process_shard
from cltr.learners.features import FeatureStore
from cltr.policies.logging_policy import LoggingPolicy

_BATCH_ROWS = 1 << 15
CHUNK_IMPRESSIONS = 1 << 16  # at a time, so that they stay in the cache


class ValidationBatch(NamedTuple):
    lists: QueryBatch
    evidence: Evidence
    gains: dict[str, Tensor]  # [lists, items] weights, by the name of their metric
    session_fractions: Tensor  # [rows] the fraction of each row's sessions in which it is in this list


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """A data loader of `ValidationBatch`."""

    logging: LoggingPolicy
    model: ClickParameters  # not fitted on these sessions
    position_weights: Array
    gains: dict[str, Array]  # [rows] weights per session, each of which gives one DCG
    features: FeatureStore | None = None
    targets: Tensor | None = None  # [rows, ...] as in `QueryBatch`

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[ValidationBatch]:
        for batch in self._batches:
            rows = batch.lists.rows
            features, targets = (None if values is None else values[rows] for values in (self.features, self.targets))
            yield batch._replace(lists=batch.lists._replace(features=features, targets=targets))

    def compute_metrics(self, scores: Array) -> dict[str, float]:
        """Compute every metric from [rows] `scores`, for learners that run outside Lightning."""
        metrics = ValidationMetrics(self.gains)
        for batch in self._batches:
            metrics.update(torch.from_numpy(scores)[batch.lists.rows], batch)
        return {name: float(value) for name, value in metrics.compute_and_reset().items()}

    @cached_property
    def _groups(self) -> list[Array]:
        sizes = np.diff(self.logging.indexed_log.candidate_sets.offsets)
        # Padding a small set costs less than several steps would.
        is_small = len(sizes) * sizes.max() <= _BATCH_ROWS
        return [np.arange(len(sizes))] if is_small else group_by_length(sizes, _BATCH_ROWS)

    @cached_property
    def _batches(self) -> list[ValidationBatch]:
        sets, set_sessions = self.logging.indexed_log.candidate_sets, self.logging.indexed_log.session_counts
        cells, continuation = self._sum_cells(), self.model.continuation_probability
        weighted_theta = sets.gather_by_rank(self.model.theta * self.position_weights)
        entry_sessions = set_sessions[sets.set_of_entry]
        session_fractions = entry_sessions / np.bincount(sets.rows, entry_sessions)[sets.rows]

        def build_batch(set_indices: Array) -> ValidationBatch:
            batch = QueryBatch.from_lists(sets.rows, sets.offsets, set_indices)
            entries, offsets = ragged.select_segments(sets.offsets, set_indices)
            sessions = torch.from_numpy(set_sessions[set_indices]).double()

            def pad_rows(by_row: Array) -> Tensor:
                return batch.pad_lists(torch.from_numpy(by_row[sets.rows[entries]]).double())

            sums = [table[entries].tocoo() for table in cells]
            cell_entries, ranks = sums[0].coords
            lists, items = ragged.get_segment_ids(offsets), ragged.get_local_indices(offsets)
            ones = torch.ones(batch.mask.shape).double()
            evidence = Evidence(
                mask=batch.mask,
                session_counts=sessions,
                weighted_theta=torch.from_numpy(weighted_theta[set_indices]),
                relevance=pad_rows(self.model.relevance),
                continuation_probability=ones if continuation is None else pad_rows(continuation),
                cells=torch.from_numpy(np.stack([lists[cell_entries], items[cell_entries], ranks])),
                sums=torch.from_numpy(np.stack([table.data for table in sums])),
            )
            gains = {name: pad_rows(weights) * sessions[:, None] for name, weights in self.gains.items()}
            return ValidationBatch(batch, evidence, gains, torch.from_numpy(session_fractions[entries]))

        return [build_batch(select_process_shard(group)) for group in self._groups]

    def _sum_cells(self) -> list[csr_array]:
        indexed_log, model = self.logging.indexed_log, self.model
        cells, first_impressions = Factorizer().encode_keys(combine_keys(indexed_log.entries, indexed_log.ranks))
        sums, end = np.zeros((len(first_impressions), 4)), 0
        for chunk in indexed_log.log.iterate_chunks(CHUNK_IMPRESSIONS):
            part, end = slice(end, end + len(chunk.rows)), end + len(chunk.rows)
            examination = model.predict_examination(chunk)
            weights = ratio(model.gather_theta(chunk), self.logging.marginals[part] * examination)
            residuals = chunk.outcomes - chunk.weight_impressions(examination * model.predict_attraction(chunk))
            _add_to_cells(sums, cells[part], weights, self.position_weights[chunk.positions] * residuals)
        coordinates = indexed_log.entries[first_impressions], indexed_log.ranks[first_impressions]
        shape = len(indexed_log.candidate_sets.rows), indexed_log.candidate_sets.depth
        return [csr_array((column, coordinates), shape=shape) for column in sums.T]


@jit(nogil=True)
def _add_to_cells(sums: Array, cells: Array, weights: Array, residuals: Array) -> None:
    for impression, cell in enumerate(cells):
        sums[cell, 0] += weights[impression] * residuals[impression]
        sums[cell, 1] += weights[impression]
        sums[cell, 2] += weights[impression] ** 2
        sums[cell, 3] += 1


class ValidationMetrics:
    """The `val/*` metrics: one DCG for each of `gain_names`, ED-DR, and the likelihood where a module has one."""

    def __init__(self, gain_names: Iterable[str], device: torch.device | str = "cpu") -> None:
        self._dcgs = {name: IpsDcg().to(device) for name in gain_names}
        self._ed_dr = EdDrDcg().to(device)
        self._likelihood = MeanMetric(nan_strategy="disable").set_dtype(torch.float64).to(device)

    def update(self, scores: Tensor, batch: ValidationBatch, log_likelihoods: Tensor | None = None) -> None:
        """`scores` and `log_likelihoods` have one value for each of the batch's rows."""
        if log_likelihoods is not None:
            self._likelihood.update(log_likelihoods, batch.session_fractions)
        scores = batch.lists.pad_lists(scores)
        self._ed_dr.update(scores, batch.evidence)
        for name, metric in self._dcgs.items():
            metric.update(scores, batch.gains[name], mask=batch.lists.mask, sessions=batch.evidence.session_counts)

    def compute_and_reset(self) -> dict[str, Tensor]:
        """Return the epoch's values, reduced over all processes."""
        values = {}
        for name, metric in {**self._dcgs, "ed_dr_dcg": self._ed_dr, "likelihood": self._likelihood}.items():
            if metric.update_called:
                values[f"val/{name}"] = metric.compute()
                metric.reset()
        return {**values, "val/ess": self._ed_dr.effective_sessions}
