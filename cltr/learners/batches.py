"""Batches of whole queries. The scorer sees only real rows; the loss pads lists of similar length."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.learners.features import FeatureStore
from cltr.ranking.losses import prop_dcg_loss
from cltr.ranking.rank_weights import RankWeight

# Lists in one batch differ in length by at most this factor, which trades padding for the number of batches.
_MAX_LENGTH_RATIO = 1.5


class SessionBatch(NamedTuple):
    """The logged sessions of a batch's queries. Every tensor is [sessions, slots], top first."""

    items: Tensor  # indices into the batch's rows
    positions: Tensor  # 0 at the top
    outcomes: Tensor  # clicks or rewards; 0 for padding
    counts: Tensor  # the number of impressions that a slot stands for; 0 for padding
    attraction: Tensor | None  # this and the next two are described in `SessionData`
    log_examination_offsets: Tensor | None
    prior_log_examination: Tensor | None


class QueryBatch(NamedTuple):
    rows: Tensor  # [rows] indices into the feature matrix
    indices: Tensor  # [lists, items] indices into `rows`
    mask: Tensor  # [lists, items], true for real items
    features: Tensor | None = None  # [rows, width]
    weights: Tensor | None = None  # [rows] click weights, which sum to 1 over an epoch
    targets: Tensor | None = None  # [rows, ...] sufficient statistics of the clicks under a fixed examination
    sessions: SessionBatch | None = None
    epoch_row_count: int = 1

    @staticmethod
    def from_lists(rows: Array, offsets: Array, lists: Array) -> QueryBatch:
        """Return the batch of `lists`, where list i holds `rows[offsets[i]:offsets[i + 1]]`."""
        elements, batch_offsets = ragged.select_segments(offsets, lists)
        indices, mask = map(torch.from_numpy, _pad_segments(batch_offsets[:-1], np.diff(batch_offsets)))
        return QueryBatch(torch.from_numpy(rows[elements].astype(np.int64)), indices, mask)

    @property
    def is_full(self) -> bool:
        """Whether no list is padded, as in a log whose lists all have one length."""
        return self.indices.numel() == len(self.rows)

    def pad_lists(self, values: Tensor) -> Tensor:
        """Reshape [..., rows] to [..., lists, items]."""
        padded = values if self.is_full else values.index_select(-1, self.indices.flatten())
        return padded.unflatten(-1, self.indices.shape)

    def sum_prop_dcg_loss(self, scores: Tensor, weights: Tensor, rank_weight: RankWeight) -> Tensor:
        """Sum the loss over the lists, from [..., rows] `scores` and [rows] `weights`."""
        mask = None if self.is_full else self.mask
        return prop_dcg_loss(self.pad_lists(scores), self.pad_lists(weights), mask=mask, rank_weight=rank_weight).sum()


@dataclass(frozen=True, eq=False)
class SessionData:
    """The sessions that train an examination tower."""

    log: ClickLog  # its `rows` index the feature matrix
    attraction: Array | None = None  # [impressions] the tower's input; by default the relevance tower's prediction
    log_examination_offsets: Array | None = None  # [impressions] fixed terms, added to the tower's output
    prior_log_examination: Array | None = None  # [impressions] the mean of a Gaussian prior on that sum


class LengthGroupedSampler:
    """Yields the list indices of each batch. The seed and the epoch, which Lightning sets, fix the order."""

    def __init__(self, sizes: Array, batch_rows: int, seed: int) -> None:
        self.sizes, self.batch_rows, self.seed, self.epoch = sizes, batch_rows, seed, 0
        self._batch_count = len(group_by_length(sizes, batch_rows))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self._batch_count

    def __iter__(self) -> Iterator[Array]:
        rng = np.random.default_rng([self.seed, self.epoch])
        return map(select_process_shard, group_by_length(self.sizes, self.batch_rows, rng))


class QueryBatches:
    """A data loader of `QueryBatch`, sharded over the processes of a distributed run.

    Args:
        rows: Indices into `features`, `weights` and `targets`, grouped by query.
        offsets: [queries + 1]; query i holds `rows[offsets[i]:offsets[i + 1]]`.
        batch_rows: The approximate number of rows in a batch.
        seed: Of the order of the queries.
        features: [all rows, width] inputs of the scorer.
        weights: [all rows] non-negative click weights, for `DeepPropDCG`.
        targets: [all rows, ...] from `compute_click_targets`, for a `TwoTowerClickModel` with fixed examination.
        sessions: For a `TwoTowerClickModel` that trains both towers. `rows` must include each row that they show.
    """

    def __init__(
        self,
        rows: Array,
        offsets: Array,
        batch_rows: int = 512,
        seed: int = 0,
        *,
        features: Tensor | FeatureStore | None = None,
        weights: Tensor | None = None,
        targets: Tensor | None = None,
        sessions: SessionData | None = None,
    ) -> None:
        if weights is not None and (weights < 0).any():
            raise ValueError("weights must not be negative; see cltr.ranking.click_weights.lifted")
        self.rows, self.offsets, self.sampler = rows, offsets, LengthGroupedSampler(np.diff(offsets), batch_rows, seed)
        self.features, self.targets = features, targets
        self.weights = None if weights is None else (weights / weights[rows].sum()).float()
        self._session_index = None if sessions is None else _SessionIndex(sessions, rows, offsets)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[QueryBatch]:
        for lists in self.sampler:
            rows, indices, mask, *_ = QueryBatch.from_lists(self.rows, self.offsets, lists)
            features, weights, targets = (
                None if values is None else values[rows] for values in (self.features, self.weights, self.targets)
            )
            sessions = None if self._session_index is None else self._session_index.gather_sessions(lists)
            yield QueryBatch(rows, indices, mask, features, weights, targets, sessions, len(self.rows))


class _SessionIndex:
    """Padded sessions, sorted by the list that they show."""

    def __init__(self, sessions: SessionData, rows: Array, offsets: Array) -> None:
        log, self._list_sizes = sessions.log, np.diff(offsets)
        if not np.isin(log.rows, rows).all():
            raise ValueError("rows must include every row that the sessions show")
        sorter = np.argsort(rows)
        elements = sorter[np.searchsorted(rows, log.rows, sorter=sorter)]
        lists = ragged.get_segment_ids(offsets)[elements[log.offsets[:-1]]]
        order = np.argsort(lists, kind="stable")
        self._offsets = ragged.compute_offsets(np.bincount(lists, minlength=len(self._list_sizes)))
        impressions, mask = _pad_segments(log.offsets[order], np.diff(log.offsets)[order])
        items, positions = ragged.get_local_indices(offsets)[elements], log.positions
        values = (
            log.outcomes,
            log.weight_impressions(np.ones(len(log.rows))),
            sessions.attraction,
            sessions.log_examination_offsets,
            sessions.prior_log_examination,
        )
        self._columns: list[Array | None]
        self._columns = [(column[impressions] * mask).astype(np.int64) for column in (items, positions)]
        self._columns += [None if each is None else (each[impressions] * mask).astype(np.float32) for each in values]

    def gather_sessions(self, lists: Array) -> SessionBatch:
        sessions, offsets = ragged.select_segments(self._offsets, lists)
        items, *others = (None if each is None else torch.from_numpy(each[sessions]) for each in self._columns)
        assert items is not None
        first_rows = ragged.repeat_segments(ragged.compute_offsets(self._list_sizes[lists])[:-1], offsets)
        return SessionBatch._make([items + torch.from_numpy(first_rows)[:, None], *others])


def group_by_length(sizes: Array, batch_rows: int, rng: np.random.Generator | None = None) -> list[Array]:
    """Split the lists into groups of similar length, each with about `batch_rows` rows. `rng` shuffles them."""
    order = np.arange(len(sizes)) if rng is None else rng.permutation(len(sizes))
    classes = np.ceil(np.log(np.maximum(sizes[order], 8)) / np.log(_MAX_LENGTH_RATIO)).astype(np.int8)
    groups = []
    for size_class in np.unique(classes):
        members = order[classes == size_class]
        groups += np.array_split(members, min(len(members), max(1, round(sizes[members].sum() / batch_rows))))
    return groups if rng is None else [groups[index] for index in rng.permutation(len(groups))]


def select_process_shard(lists: Array) -> Array:
    """Return this process's part of a batch. Every process runs every step, so no list is padded or repeated."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return lists[torch.distributed.get_rank() :: torch.distributed.get_world_size()]
    return lists


def _pad_segments(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the [segments, max size] indices of each segment's elements, 0 for padding, and their mask."""
    local_indices = np.arange(sizes.max(initial=1))
    mask = local_indices < sizes[:, None]
    return (starts[:, None] + local_indices) * mask, mask
