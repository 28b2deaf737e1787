"""Exact exposures, samples and probabilities of Plackett-Luce rankings.

Every function takes one logit for each entry, segmented into lists by `offsets`.
"""

import numpy as np
from numpy import uint64

from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.jit import jit
from cltr.threads import map_slices

MAX_DEPTH = 250
# Nodes are integrated in blocks, so that the innermost loops vectorise.
_BLOCK_SIZE = 32
# An item this far below its neighbour overtakes it with probability 1e-13, so wider gaps need no more nodes.
_MAX_LOGIT_GAP = 30.0
_FIRST_NODE = -3.6  # where t · Σw is e^−17
_NEGLIGIBLE_LOG_TAIL = 30.0  # −log of a tail probability that is ignored
_MAX_REJECTIONS = 8
_TASK_CELLS = 1 << 16
# Items × positions. A longer list is processed in runs, most of them twice, so that its products stay in the cache.
MAX_RUN_CELLS = 1 << 13

# Without reference counting, passing a slice of an array has no overhead.
_jit_without_refcounts = jit(fastmath=True, error_model="numpy", _nrt=False)


def compute_rank_marginals(
    logits: Array, offsets: Array, depth: int, continuation_probability: Array | None = None
) -> Array:
    """E[1{a(k) = d} · Π_{j<k} c(a(j))] as [entries, depth].

    With w = exp(logit), this is the integral over t > 0 of
    w_d e^(−w_d t) · [z^(k−1)] Π_{j≠d} (e^(−w_j t) + z · c_j · (1 − e^(−w_j t))),
    taken by the trapezoid rule in v, where t · Σw = exp(v − e^(−v−1)). That is log t, with a compressed left tail.

    Args:
        logits: [entries]
        offsets: [lists + 1] into the entries.
        depth: The number of ranks, at most `MAX_DEPTH`.
        continuation_probability: [entries] c. None gives the marginal π(d | k).
    """
    if depth > MAX_DEPTH:
        raise InputError(
            f"Exposures of a random policy are limited to {MAX_DEPTH} positions, and this log shows {depth:,}. "
            f"Set cutoff={MAX_DEPTH} or less."
        )
    continuation = np.ones(len(logits)) if continuation_probability is None else continuation_probability.astype(float)
    logits, result = logits.astype(np.float64), np.zeros((len(logits), depth))
    list_count, run_size = len(offsets) - 1, max(MAX_RUN_CELLS // max(depth, 1), depth + 1)

    def integrate_slice(part: slice) -> None:
        bounds = offsets[part.start : part.stop + 1]
        entries, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
        order = ragged.argsort_descending(logits[entries], bounds)
        _integrate_marginals(logits[entries], order, continuation[entries], bounds, run_size, result[entries])

    map_slices(integrate_slice, list_count, 1 + _TASK_CELLS * list_count // (result.size + 1))
    return result


@_jit_without_refcounts
def _clip_logit_gaps(logits: Array, order: Array, start: int, clipped: Array) -> None:
    """Write one list's logits to `clipped`, with gaps limited to `_MAX_LOGIT_GAP`, and shifted so that Σw = 1."""
    level, total = 0.0, 0.0
    for index in range(len(order)):
        level -= min(logits[order[max(index - 1, 0)]] - logits[order[index]], _MAX_LOGIT_GAP)
        clipped[order[index] - start] = level
        total += np.exp(level)
    for item in range(len(order)):
        clipped[item] -= np.log(total)


@jit(inline="always")
def _approximate_decay(rate: float) -> float:
    """e^−rate as a series and squarings, which vectorise where a call to `exp` does not."""
    x = min(rate, 40.0) * (-1 / 256)
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(8):
        value *= value
    # Flushing to zero early avoids slow subnormal numbers in the products.
    return value if rate < 40.0 else 0.0


@_jit_without_refcounts
def _compute_arrivals(log_weight: float, times: Array, widths: Array, survival: Array, density: Array) -> None:
    """Write, at each node, an item's survival function and its arrival density times the node's width."""
    weight = np.exp(min(log_weight, 4.0))
    for node in range(len(times)):
        rate = weight * times[node]
        survival[node] = probability = _approximate_decay(rate)
        density[node] = widths[node] * rate * probability


@_jit_without_refcounts
def _multiply_factor(factor: Array, survival: Array, continuation: float, product: Array, degree: int) -> None:
    """Multiply each node's polynomial in z by one item's factor, up to this degree."""
    # A loop of constant length would be unrolled, and then not vectorised.
    for power in range(degree):
        for node in range(len(survival)):
            arrived = continuation * factor[power, node]
            product[power + 1, node] = arrived + survival[node] * (factor[power + 1, node] - arrived)
    for node in range(len(survival)):
        product[0, node] = factor[0, node] * survival[node]


@_jit_without_refcounts
def _accumulate_ranks(
    density: Array, before: Array, after: Array, items_before: int, items_after: int, out: Array
) -> None:
    """Add each rank's part of the integral, from the products over the items before this one and after it."""
    for rank in range(min(len(out), items_before + items_after + 1)):
        total = 0.0
        for power in range(max(rank - items_after, 0), min(rank, items_before) + 1):
            for node in range(len(density)):
                total += density[node] * before[uint64(power), node] * after[uint64(rank - power), node]
        out[rank] += total


@_jit_without_refcounts
def _copy_matrix(source: Array, target: Array) -> None:
    for power in range(len(source)):
        for node in range(source.shape[1]):
            target[power, node] = source[power, node]


@_jit_without_refcounts
def _are_ranks_filled(arrived: float, ranks: int) -> bool:
    """Whether, by Chernoff's bound, `ranks` items have almost surely arrived, so that no more nodes are needed."""
    return arrived > ranks and arrived - ranks * (1 + np.log(arrived / ranks)) > _NEGLIGIBLE_LOG_TAIL


@jit(nogil=True, fastmath=True, error_model="numpy")
def _integrate_marginals(
    logits: Array, order: Array, continuation: Array, offsets: Array, run_size: int, result: Array
) -> None:
    depth, max_size = result.shape[1], 0
    for list_index in range(len(offsets) - 1):
        max_size = max(max_size, offsets[list_index + 1] - offsets[list_index])
    clipped, buffer_size = np.empty(max_size), min(max_size, run_size)
    survival, density = np.empty((buffer_size, _BLOCK_SIZE)), np.empty((buffer_size, _BLOCK_SIZE))
    # The products over the last n items, for each n, and those over the first n, for even and for odd n.
    suffixes, prefixes = np.zeros((buffer_size + 1, depth, _BLOCK_SIZE)), np.empty((2, depth, _BLOCK_SIZE))
    # Runs are indexed from the list's end. Each run's suffixes start from the product over the runs after it.
    run_products = np.zeros((max_size // run_size + 2, depth, _BLOCK_SIZE))
    suffixes[0, 0] = run_products[0, 0] = 1.0
    growth, times, widths, step = np.empty(_BLOCK_SIZE), np.empty(_BLOCK_SIZE), np.empty(_BLOCK_SIZE), 0.0
    for list_index in range(len(offsets) - 1):
        start, size = offsets[list_index], offsets[list_index + 1] - offsets[list_index]
        ranks = min(depth, size)
        _clip_logit_gaps(logits, order[start : start + size], start, clipped)
        last_shown = clipped[order[start + ranks - 1] - start]
        if step != min(1 / 3, 0.75 / np.sqrt(ranks)):
            step = min(1 / 3, 0.75 / np.sqrt(ranks))
            for node in range(_BLOCK_SIZE):
                growth[node] = np.exp(step * node)
        for block in range(int((3.0 - last_shown - _FIRST_NODE) / (step * _BLOCK_SIZE)) + 1):
            first_node = _FIRST_NODE + block * step * _BLOCK_SIZE
            first_tail = np.exp(-first_node - 1)
            for node in range(_BLOCK_SIZE):
                tail = first_tail / growth[node]
                times[node], widths[node] = growth[node] * _approximate_decay(tail), step * (1 + tail)
            prefixes[:] = 0.0
            prefixes[0, 0] = 1.0
            last_run, arrived = (size - 1) // run_size, 0.0
            # A backward pass over the runs computes the suffixes, and a forward pass accumulates the ranks.
            for iteration in range(2 * last_run + 1):
                run_index = last_run - abs(last_run - iteration)
                skipped, count = run_index * run_size, min(run_size, size - run_index * run_size)
                if last_run:
                    suffixes[: depth + 1] = 0.0
                    _copy_matrix(run_products[run_index], suffixes[0])
                for index in range(count):
                    item = size - 1 - skipped - index
                    _compute_arrivals(clipped[item] + first_node, times, widths, survival[index], density[index])
                    degree = min(skipped + index + 1, ranks - 1)
                    _multiply_factor(
                        suffixes[index], survival[index], continuation[start + item], suffixes[index + 1], degree
                    )
                if iteration < last_run:
                    _copy_matrix(suffixes[count], run_products[run_index + 1])
                    continue
                for item in range(size - skipped - count, size - skipped):
                    prefix, after = prefixes[item % 2], size - 1 - item
                    index, degree = after - skipped, min(item + 1, ranks - 1)
                    _accumulate_ranks(density[index], prefix, suffixes[index], item, after, result[start + item])
                    _multiply_factor(
                        prefix, survival[index], continuation[start + item], prefixes[1 - item % 2], degree
                    )
                    arrived += 1 - survival[index, -1]
            if _are_ranks_filled(arrived, ranks):
                break


def sample_rankings(
    logits: Array, offsets: Array, list_indices: Array, lengths: Array, rng: np.random.Generator
) -> Array:
    """Return the concatenated entries of one ranking for each of `list_indices`, of the given `lengths`."""
    weights = np.exp(logits - ragged.repeat_segments(np.maximum.reduceat(logits, offsets[:-1]), offsets))
    cumulative = ragged.compute_exclusive_cumsum(weights, offsets) + weights
    return _sample_entries(logits, cumulative, offsets, list_indices, lengths, rng)


@jit(nogil=True)
def _sample_entries(
    logits: Array, cumulative: Array, offsets: Array, list_indices: Array, lengths: Array, rng: np.random.Generator
) -> Array:
    sampled = np.empty(lengths.sum(), np.int32)
    last_session = np.full(len(logits), -1)
    filled = 0
    for session, list_index in enumerate(list_indices):
        start, end = offsets[list_index], offsets[list_index + 1]
        stop, rejections = filled + lengths[session], 0
        # Rejection sampling from the whole list costs log(items) a draw while the sampled items have little weight.
        while filled < stop and rejections < _MAX_REJECTIONS:
            threshold, entry, span = rng.random() * cumulative[end - 1], start, end - start
            while span > 1:
                half = span // 2
                entry += half * (cumulative[entry + half - 1] <= threshold)
                span -= half
            if last_session[entry] == session:
                rejections += 1
            else:
                last_session[entry], sampled[filled], rejections = session, entry, 0
                filled += 1
        if filled < stop:
            arrivals = np.full(end - start, np.inf)
            for entry in range(start, end):
                if last_session[entry] != session:
                    arrivals[entry - start] = np.log(rng.standard_exponential()) - logits[entry]
            for index in range(filled, stop):
                earliest = np.argmin(arrivals)
                sampled[index], arrivals[earliest] = start + earliest, np.inf
            filled = stop
    return sampled


@jit(nogil=True)
def compute_conditionals(
    logits: Array, values: Array, offsets: Array, list_indices: Array, entries: Array, session_offsets: Array
) -> tuple[Array, Array]:
    """Return [impressions] the logged item's probability and the mean of `values`, given the items above.

    Args:
        logits: [entries]
        values: [entries]
        offsets: [lists + 1] into the entries.
        list_indices: [sessions] the list of each session.
        entries: [impressions] the logged entries.
        session_offsets: [sessions + 1] into the impressions.
    """
    probabilities, means = np.empty(len(entries)), np.empty(len(entries))
    last_session = np.full(len(logits), -1)
    for session, list_index in enumerate(list_indices):
        first, last = session_offsets[session], session_offsets[session + 1]
        for impression in range(first, last):
            last_session[entries[impression]] = session
        # Summing upwards from the unshown items needs no subtraction, so low temperatures lose no precision.
        max_logit, mass, value = -np.inf, 0.0, 0.0
        size = offsets[list_index + 1] - offsets[list_index]
        for iteration in range(size + last - first):
            impression = last - 1 - (iteration - size)
            entry = offsets[list_index] + iteration if iteration < size else entries[impression]
            if iteration < size and last_session[entry] == session:
                continue
            weight = np.exp(-abs(logits[entry] - max_logit))
            if logits[entry] > max_logit:
                max_logit, mass, value, weight = logits[entry], mass * weight, value * weight, 1.0
            mass += weight
            value += weight * values[entry]
            if iteration >= size:
                probabilities[impression], means[impression] = weight / mass, value / mass
    return probabilities, means
