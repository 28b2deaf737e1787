import numpy as np
import polars as pl
import pytest

from cltr.data.dataset import Split
from cltr.data.split import split_sessions
from cltr.errors import InputError


def test_a_split_by_time_holds_out_the_latest_sessions(load, shop):
    dataset = load(shop.with_columns(session=100 - pl.col("session")))
    splits = split_sessions(dataset, validation=0.2, test=0.1, seed=0)
    assert (
        splits[np.argsort(dataset.log.times)].tolist()
        == [Split.TRAIN] * 42 + [Split.VALIDATION] * 12 + [Split.TEST] * 6
    )


def test_variants_of_a_query_share_a_split(load):
    row = np.arange(500)
    frame = pl.DataFrame({"session": row, "query": row % 100, "item": "a", "position": 1, "click": 1, "x": row})
    dataset = load(frame)
    assert dataset.candidates.query_count == 500
    splits = split_sessions(dataset, seed=0)
    assert (splits.reshape(5, 100) == splits[:100]).all()
    assert np.bincount(splits).tolist() == [350, 75, 75]
    assert (splits != split_sessions(dataset, seed=1)).any()


def test_few_queries_are_split_by_session(load, shop):
    assert np.bincount(split_sessions(load(shop.drop("time")), seed=0)).tolist() == [42, 9, 9]


def test_held_out_fractions_must_sum_to_below_one(load, shop):
    with pytest.raises(InputError, match="sum to below 1"):
        split_sessions(load(shop), validation=0.5, test=0.5, seed=0)
