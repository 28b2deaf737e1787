"""Pre-aggregated tables are rejected, and impression logs with count columns are accepted."""

import numpy as np
import polars as pl
import pytest

from cltr.errors import InputError


def create_table(max_impressions, click_rate):
    rng, row = np.random.default_rng(0), np.arange(2000)
    counts = rng.integers(1, max_impressions + 1, len(row))
    clicks = rng.binomial(counts, click_rate / (1 + row % 5))
    return pl.DataFrame({"query": row // 5, "item": row, "position": row % 5, "impressions": counts, "clicks": clicks})


@pytest.mark.parametrize(
    "table",
    [
        create_table(100, 0.3),
        create_table(100, 0.3).head(4),
        create_table(5, 0.002),
        create_table(10, 0.5).rename({"impressions": "n_views", "clicks": "click"}),
        create_table(100, 0.3).rename({"query": "session"}),
        create_table(100, 0.3).drop("impressions"),
    ],
)
def test_aggregated_counts_are_rejected(table, load):
    with pytest.raises(InputError, match=r"log.csv, row \d+: .* aggregated counts"):
        load(table.write_csv())


@pytest.mark.parametrize("names", [{"query": "session"}, {"clicks": "click"}])
def test_historical_count_and_repeated_clicks_are_accepted(names, load):
    table, rng = create_table(1000, 0.3), np.random.default_rng(1)
    is_clicked = rng.random(len(table)) < table["impressions"].to_numpy() / 2000
    table = table.with_columns(pl.col("impressions") + 2, clicks=is_clicked * rng.integers(1, 4, len(table)))
    dataset = load(table.rename(names))
    assert dataset.candidates.feature_names == ("impressions",)
    assert dataset.log.clicks.sum() == is_clicked.sum()
