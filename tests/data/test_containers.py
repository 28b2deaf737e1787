import numpy as np
import pytest

from cltr.data import ragged
from cltr.data.click_log import concatenate_logs
from cltr.data.factorizer import Factorizer, combine_keys, split_keys
from cltr.data.subset import restrict_candidates
from cltr.ranking.preprocessing import Preprocessor
from tests.builders import make_candidates, make_log


def describe_sessions(log):
    cuts = log.offsets[1:-1]
    columns = (np.split(column, cuts) for column in (log.rows, log.positions, log.clicks, log.propensities))
    return [repr(session) for session in zip(log.queries, log.users, *columns, strict=True)]


def make_random_log(rng):
    rankings = [rng.permutation(50)[: rng.integers(1, 7)] for _ in range(60)]
    return make_log(
        rankings,
        [rng.random(len(ranking)) < 0.5 for ranking in rankings],
        queries=rng.integers(9, size=60),
        users=np.arange(60),
        propensities=rng.random(sum(map(len, rankings))),
    )


@pytest.mark.parametrize("selected", [[], [59], [3, 9], range(60), range(5, 40), range(1, 60, 2), [*range(30), 31]])
def test_selection_by_index_equals_selection_by_mask(selected):
    log, selected = make_random_log(np.random.default_rng(0)), np.array(selected, int)
    expected = [describe_sessions(log)[session] for session in selected]
    for selector, order in ((selected, 1), (np.isin(np.arange(60), selected), 1), (selected[::-1], -1)):
        subset = log.select_sessions(selector)
        assert (describe_sessions(subset) if subset.session_count else []) == expected[::order]


def test_chunks_are_views_that_concatenate_to_the_log():
    log = make_random_log(np.random.default_rng(0))
    chunks = list(log.iterate_chunks(20))
    assert len(chunks) > 5 and all(np.shares_memory(chunk.rows, log.rows) for chunk in chunks)
    assert describe_sessions(concatenate_logs(chunks)) == describe_sessions(log)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_segment_argsort_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    offsets = ragged.compute_offsets(np.array([0, 1, 2, 127, 128, 129, 0, 700, 5]))
    values = rng.integers(-9, 9, offsets[-1]).astype(dtype)
    if dtype == np.int64:
        values += 2**62
    else:
        values[rng.integers(len(values), size=90)] = rng.choice([np.nan, np.inf, -np.inf], 90)
    assert np.array_equal(
        ragged.argsort_descending(values, offsets), np.lexsort((-values, ragged.get_segment_ids(offsets)))
    )


@pytest.mark.parametrize("spacing", [1, 8, 9, 2**32, 2**50 + 1])
def test_factorizer_matches_a_dict(spacing):
    keys = np.random.default_rng(0).integers(3000, size=9000).astype(np.uint64) * np.uint64(spacing)
    factorizer, expected = Factorizer(), {}
    codes = np.concatenate([factorizer.encode_keys(batch)[0] for batch in np.array_split(keys, 7)])
    assert codes.tolist() == [expected.setdefault(key, len(expected)) for key in keys.tolist()]
    assert np.array_equal(Factorizer(factorizer.keys).find_keys(keys), codes)
    assert factorizer.find_keys(np.array([3000 * spacing], np.uint64)).tolist() == [-1]


@pytest.mark.parametrize("distinct_count", [65_535, 65_536, 65_537, 200_000])
def test_factorizer_grows_within_one_batch(distinct_count):
    rng = np.random.default_rng(0)
    keys = (
        np.repeat(np.append(rng.permutation(distinct_count), rng.integers(distinct_count, size=9000)), 2).astype(
            np.uint64
        )
        * 7
    )
    expected = {}
    codes, first_indices = Factorizer().encode_keys(keys)
    assert codes.tolist() == [expected.setdefault(key, len(expected)) for key in keys.tolist()]
    assert np.array_equal(first_indices, np.arange(distinct_count) * 2)


def test_combined_keys_round_trip():
    first, second = np.array([[0, 5, -1, 2**31 - 1], [-1, 0, 7, 2**31 - 1]], np.int32)
    assert np.array_equal(split_keys(combine_keys(first, second)), [first, second])


def test_a_subset_reads_its_own_rows_of_the_shared_matrix():
    features = np.random.default_rng(0).normal(size=(9, 3))
    candidates = make_candidates([2, 3, 4], features)
    subset, log, _ = restrict_candidates(candidates, make_log([[3, 2], [8]], queries=[1, 2]))
    last = restrict_candidates(subset, log.select_sessions(np.array([1])))[0]
    assert subset.features is candidates.features
    for shared, copy in ((subset, make_candidates([3, 4], features[2:])), (last, make_candidates([4], features[5:]))):
        preprocessor = Preprocessor.fit(copy)
        assert Preprocessor.fit(shared) == preprocessor
        assert np.array_equal(preprocessor.transform(shared), preprocessor.transform(copy))


@pytest.mark.parametrize("stride", [1, 4096, 2**32, 2**50])
def test_sequential_keys_are_encoded_by_first_appearance_at_any_stride(stride):
    rng = np.random.default_rng(0)
    keys = np.concatenate([np.arange(3000), rng.integers(6000, size=5000)]).astype(np.uint64) * np.uint64(stride)
    factorizer, expected = Factorizer(), {}
    codes = np.concatenate([factorizer.encode_keys(batch)[0] for batch in np.array_split(keys, 7)])
    assert codes.tolist() == [expected.setdefault(key, len(expected)) for key in keys.tolist()]
    assert factorizer.find_keys(np.array([keys[-1], 6001 * stride], np.uint64)).tolist() == [codes[-1], -1]
