"""The curve from deliberate interventions: shuffled lists, or swapped items."""

import numpy as np

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.data.validity.logging_columns import is_shuffled_uniformly
from cltr.errors import InputError
from cltr.propensity.cells import (
    BLOCK_COUNT,
    PositionCells,
    assign_position_bands,
    cluster_sessions,
    sample_whole_queries,
)
from cltr.propensity.curve import ExaminationCurve
from cltr.propensity.harvesting import estimate_all_pairs, harvest_interventions

_MAX_INSPECTED_IMPRESSIONS = 1_000_000
_MIN_SWAPS = 30


def estimate_randomized_curve(candidates: Candidates, log: ClickLog) -> ExaminationCurve:
    """Use the sessions flagged `randomized`. Swaps with the top item are recognised without a flag too."""
    sample = sample_whole_queries(candidates, log, _MAX_INSPECTED_IMPRESSIONS)
    if log.randomized is not None and log.randomized.any():
        if is_shuffled_uniformly(sample, candidates, clicked_only=log.session_weights is not None):
            return _estimate_from_shuffles(candidates, log.select_sessions(log.randomized), log.depth)
    elif not _has_top_swaps(sample):
        raise InputError(
            "no session is marked as shuffled, and none swaps its top item. "
            "Shuffle a small share of the lists and mark them in a `randomized` column."
        )
    return harvest_interventions(PositionCells.from_log(candidates, log), estimate_all_pairs, by_impressions=True)


def _estimate_from_shuffles(candidates: Candidates, log: ClickLog, depth: int) -> ExaminationCurve:
    """Every position of a shuffled list has the same mean relevance, so its click rate is proportional to θ."""
    bands = assign_position_bands(log.positions)
    band_count, blocks = bands.max() + 1, cluster_sessions(candidates, log) % BLOCK_COUNT
    cells = ragged.repeat_segments(blocks * band_count, log.offsets) + bands[log.positions]

    def sum_by_band(values: Array) -> Array:
        """[1 + blocks, bands] over the whole log, then without each block."""
        table = np.bincount(cells, values, (blocks.max() + 1) * band_count).reshape(-1, band_count)
        return table.sum(axis=0) - np.vstack([np.zeros(band_count), table])

    with np.errstate(divide="ignore", invalid="ignore"):
        if log.single_rows:
            rates = sum_by_band(log.clicks) / sum_by_band(np.ones(len(cells)))
            ratios = rates / rates[:, :1]
        else:
            # Short lists may hold better items, so a position is compared with the top of the lists that reach it.
            first_indices = log.offsets[:-1]
            usable = ragged.repeat_segments(bands[log.positions[first_indices]] == 0, log.offsets)
            first_clicks = ragged.repeat_segments(log.clicks[first_indices], log.offsets)
            ratios = sum_by_band(usable & log.clicks) / sum_by_band(usable & first_clicks)
    ratios[np.isinf(ratios)] = np.nan
    if not (ratios[0, 1:] > 0).any():
        raise InputError("the shuffled sessions have too few clicks. Shuffle more of the traffic, or log for longer.")
    bands = np.pad(bands, (0, depth - len(bands)), constant_values=-1)
    return ExaminationCurve.from_jackknife(ratios[0], ratios[1:]).expand_bands(bands)


def _has_top_swaps(log: ClickLog) -> bool:
    """Whether sessions of one query differ as two swaps with the top do: at the top and at most two more ranks."""
    order, lengths = np.argsort(log.queries, kind="stable"), np.diff(log.offsets)
    is_comparable = (np.diff(log.queries[order]) == 0) & (np.diff(lengths[order]) == 0)
    first, offsets = ragged.select_segments(log.offsets, order[:-1][is_comparable])
    shifts = log.rows[first] - log.rows[ragged.select_segments(log.offsets, order[1:][is_comparable])[0]]
    changes = ragged.sum_segments(shifts != 0, offsets)
    swaps = np.count_nonzero((shifts[offsets[:-1]] != 0) & (changes <= 3) & (ragged.sum_segments(shifts, offsets) == 0))
    return bool(swaps >= max(_MIN_SWAPS, 0.9 * np.count_nonzero(changes)))
