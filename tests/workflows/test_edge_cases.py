import numpy as np
import polars as pl
import pytest

import cltr
from cltr.click_models.counts import ClickCounts
from tests.builders import make_log


def generate_shop_log(sessions=3000, queries=40, items=8, shuffled=1.0, seed=0):
    """Every item is shown: in the order of its id, or in some sessions shuffled. `good` drives the clicks."""
    rng = np.random.default_rng(seed)
    query, randomized = rng.integers(queries, size=sessions), rng.random(sessions) < shuffled
    item = np.where(randomized[:, None], rng.random((sessions, items)).argsort(axis=1), np.arange(items))
    good = np.random.default_rng(99).random((queries, items))[query[:, None], item].ravel()
    position = np.tile(np.arange(1, items + 1), sessions)
    columns = {"session": np.arange(sessions), "query": query, "randomized": randomized}
    frame = pl.DataFrame({name: values.repeat(items) for name, values in columns.items()})
    return frame.with_columns(
        item=item.ravel(), position=position, good=good, click=rng.random(len(good)) < good / position
    )


def test_rare_queries_that_were_only_ever_shuffled():
    report = cltr.estimate_bias(generate_shop_log(queries=2000, shuffled=0.3))
    assert report["examination"][:4] == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4], rel=0.15)


def test_items_past_the_cutoff_stay_candidates():
    log, target = generate_shop_log().drop("randomized"), {"column": "good"}
    blanked = log.with_columns(
        pl.when(pl.col("position") <= 2).then("position"), pl.col("click") & (pl.col("position") <= 2)
    )
    assert cltr.evaluate(log, target=target, cutoff=2)["uplift"] == pytest.approx(
        cltr.evaluate(blanked, target=target)["uplift"], rel=0.02
    )


def test_an_outcome_is_no_feature_when_a_click_event_was_lost_and_no_target_either():
    log = generate_shop_log(sessions=500)
    lost = pl.int_range(pl.len()) == log["click"].arg_min()
    assert cltr.estimate_bias(log.with_columns(dwell=30 * (pl.col("click") | lost)))["data"]["features"] == ["good"]
    for booked in (pl.col("click"), pl.col("click") | lost):
        with pytest.raises(cltr.InputError, match="an outcome"):
            cltr.evaluate(log.with_columns(booked=booked.cast(int)), target={"column": "booked"})


def test_sessions_that_share_only_their_ids_with_the_training_log_are_kept_with_a_note():
    ranker = cltr.train(generate_shop_log(sessions=500), trainer={"max_epochs": 1})
    report = cltr.evaluate(generate_shop_log(sessions=500, seed=1), ranker)
    assert report["evaluation"]["sessions"] == 500
    assert "have the id of one that made this model" in " ".join(report["advice"])


@pytest.mark.parametrize(("items", "sessions"), [(6, 12), (30, 12), (400, 12), (6, 100), (6, 301), (3, 2000)])
def test_counts_sum_the_continuation_above_each_impression_in_sparse_and_dense_tables(items, sessions):
    rng = np.random.default_rng(0)
    rankings, continuation_probability = [rng.permutation(items) for _ in range(sessions)], rng.uniform(0.9, 1, items)
    expected = np.zeros((items, items))
    for ranking in rankings:
        expected[ranking, np.arange(items)] += np.append(1, np.cumprod(continuation_probability[ranking][:-1]))
    counts = ClickCounts.from_log(make_log(rankings), items, continuation_probability)
    assert counts.cumulative_continuation == pytest.approx(expected[expected > 0])


def test_counts_of_very_long_lists_store_only_observed_cells():
    rng = np.random.default_rng(0)
    rankings, clicks = [rng.permutation(20_000) for _ in range(2)] * 2, rng.random((4, 20_000)) < 0.5
    log = make_log(rankings, clicks)
    counts = ClickCounts.from_log(log, 20_000)
    expected = pl.DataFrame({"row": log.rows, "position": log.positions, "click": log.clicks})
    expected = expected.group_by("row", "position").agg(pl.col("click").sum()).sort("row", "position")
    assert np.array_equal(np.column_stack([counts.rows, counts.positions, counts.clicks]), expected.to_numpy())
