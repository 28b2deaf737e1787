"""Generated click tables with an exact true uplift, complete or filtered as production systems filter them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

CLICK, POSITION = pl.col("click"), pl.col("position")
LAST_CLICK = (POSITION * CLICK).max().over("session")


@dataclass(frozen=True)
class LogGenerator:
    """A click model, queries and a logging policy. Relevance depends on the feature `f1` and on a hidden term."""

    session_count: int = 8000
    query_count: int = 400
    depth: int = 8
    zipf: bool = False
    click_model: str = "pbm"  # or cascade, dbn, trust
    click_scale: float = 0.7
    temperature: float = 1.0  # of Plackett-Luce logging; 0 is deterministic
    lengths: str = "equal"  # or query (short lists are more relevant), session, device (which also changes the curve)
    target_weight: float = 0.2  # of `f1` in the target's score; about 0.15 matches the logging policy
    logged: str | None = None  # propensity, logging_score or randomized

    def generate_log(self, seed: int) -> tuple[pl.DataFrame, float]:
        """Return the complete table, and the true relative uplift of ranking each list by the column `new`."""
        rng, session_count, depth = np.random.default_rng(seed), self.session_count, self.depth
        f1, f2, hidden, noise = rng.normal(size=(4, self.query_count, depth))
        frequencies = 1 / np.arange(1, self.query_count + 1) ** float(self.zipf)
        queries = rng.choice(self.query_count, session_count, p=frequencies / frequencies.sum())
        if self.query_count >= session_count:
            queries = np.arange(session_count)
        query_lengths, is_mobile = rng.integers(2, depth + 1, self.query_count), rng.random(session_count) < 0.5
        lengths = {
            "equal": np.full(session_count, depth),
            "query": query_lengths[queries],
            "session": rng.integers(2, depth + 1, session_count),
            "device": np.where(is_mobile, depth // 2, depth),
        }[self.lengths]
        offset = 1.5 - 3 * query_lengths[:, None] / depth if self.lengths == "query" else 0
        relevance = self.click_scale * (0.07 + 0.93 / (1 + np.exp(1.25 - 2.3 * f1 - hidden - offset)))
        logits = (0.3 * f1 + f2) / (self.temperature or 1e-9)
        is_shuffled = (rng.random(session_count) < 0.3) & (self.logged in ("randomized", "propensity"))
        is_shown = np.arange(depth) < lengths[:, None]

        def rank_items(scores: np.ndarray) -> np.ndarray:
            return np.argsort(np.where(is_shown, -scores, np.inf), axis=1)

        items = rank_items(logits[queries] * ~is_shuffled[:, None] + rng.gumbel(size=(session_count, depth)))
        target_scores = self.target_weight * f1 + noise
        exponents = 1 - 0.25 * (is_mobile[:, None] & (self.lengths == "device"))
        clicks, rates = self._simulate_clicks(relevance[queries[:, None], items], exponents, rng)
        target_items = rank_items(target_scores[queries])
        target_rates = self._simulate_clicks(relevance[queries[:, None], target_items], exponents, rng)[1]
        position_weights = is_shown / np.log2(np.arange(depth) + 2)
        columns = {"session": np.arange(session_count)[:, None], "query": queries[:, None]}
        columns |= {"item": queries[:, None] * depth + items, "position": np.arange(1, depth + 1), "click": clicks * 1}
        by_item = {"f1": f1, "f2": f2, "new": target_scores, "logging_score": logits}
        columns |= {name: values[queries[:, None], items] for name, values in by_item.items()}
        columns["randomized"] = is_shuffled[:, None]
        # Exact under deterministic logging, which is then epsilon-greedy.
        columns["propensity"] = 0.3 / lengths[:, None] + 0.7 * (items == rank_items(logits[queries]))
        unused = {"logging_score", "randomized", "propensity"} - {self.logged}
        table = {name: np.broadcast_to(values, is_shown.shape)[is_shown] for name, values in columns.items()}
        uplift = (position_weights * target_rates).sum() / (position_weights * rates).sum() - 1
        return pl.DataFrame(table).drop(unused), float(uplift)

    def _simulate_clicks(
        self, relevance: np.ndarray, exponents: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return [sessions, depth] clicks and their probabilities."""
        positions, uniforms = np.arange(1, self.depth + 1), rng.random((2, *relevance.shape))
        if self.click_model in ("pbm", "trust"):
            false_click_rate = 0.3 / positions * (self.click_model == "trust")
            rates = positions**-exponents * (false_click_rate + (1 - false_click_rate) * relevance)
            return uniforms[0] < rates, rates
        stop_probability, persistence = (1.0, 1.0) if self.click_model == "cascade" else (0.6, 0.85)
        scroll_probability = persistence ** (positions - 1)
        clicks = (uniforms[0] < relevance) & (rng.random((len(relevance), 1)) < scroll_probability)
        stops = clicks & (uniforms[1] < stop_probability)
        continuation = 1 - stop_probability * relevance
        return clicks & (stops.cumsum(axis=1) == stops), scroll_probability * relevance * continuation.cumprod(
            axis=1
        ) / continuation


def _sample_uniform(table: pl.DataFrame, seed: int) -> pl.Expr:
    return pl.lit(np.random.default_rng([seed, 1]).random(len(table)))


def _keep_viewed_rows(table: pl.DataFrame, seed: int, click_stop_rate: float, skip_stop_rate: float) -> pl.DataFrame:
    """Drop the rows after a session stops, which it does at these rates after a clicked and an unclicked row."""
    stops = _sample_uniform(table, seed) < pl.when(CLICK == 1).then(click_stop_rate).otherwise(skip_stop_rate)
    table = table.with_columns(stops=stops)
    return table.filter(pl.col("stops").cum_sum().over("session") == pl.col("stops")).drop("stops")


ROW_FILTERS: dict[str, Callable[[pl.DataFrame, int], pl.DataFrame]] = {
    "cut at the last click": lambda table, _: table.filter(POSITION <= LAST_CLICK),
    "cut one after the last click": lambda table, _: table.filter(POSITION <= LAST_CLICK + 1),
    "cut two after, unclicked lists whole": lambda table, _: table.filter(
        (POSITION <= LAST_CLICK + 2) | (LAST_CLICK == 0)
    ),
    "viewport, 60% stop after a click": lambda table, seed: _keep_viewed_rows(table, seed, 0.6, 0.0),
    "viewport, 35% stop after a click and 10% otherwise": lambda table, seed: _keep_viewed_rows(table, seed, 0.35, 0.1),
    "second page only without a click": lambda table, _: table.filter(
        (POSITION <= 4) | ((CLICK * (POSITION <= 4)).max().over("session") == 0)
    ),
    "cut after the page of the last click": lambda table, _: table.filter((POSITION <= 4) | (LAST_CLICK > 4)),
    "a third of the unclicked rows": lambda table, seed: table.filter(
        (CLICK == 1) | (_sample_uniform(table, seed) < 1 / 3)
    ),
}


def keep_clicked_sessions(table: pl.DataFrame) -> pl.DataFrame:
    return table.filter(LAST_CLICK > 0)
