from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from cltr.click_models.click_model import ContextualModel
from cltr.click_models.simulator import simulate_clicks
from cltr.data.dataset_output import write_tables
from cltr.data.sources import DemoSource
from cltr.data.table_output import write_table
from cltr.policies.factories import PlackettLuceFactory


def build_candidate_table(candidates):
    columns = {
        "query": candidates.query_ids.gather(candidates.query_of_row),
        "item": candidates.item_ids,
        "context": pl.Series(candidates.context_names).gather(candidates.contexts[candidates.query_of_row]),
        "label": candidates.labels,
        "logit": candidates.logging_scores,
    }
    return pl.DataFrame(columns | dict(zip(candidates.feature_names, candidates.features.T, strict=True))).sort("item")


@pytest.mark.parametrize(("name", "separator"), [("table.csv", ","), ("table.tsv", "\t")])
def test_text_output_escapes_formulas_and_parquet_is_exact(tmp_path, name, separator):
    formulas = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "-5\n=1", " =1", "\tA", "\rA", "＝1", "'=1+1"]
    literals = ["-5", "+7", "-1.5e3", "007", "a=b", "'quoted'", None]
    table = pl.DataFrame({"=header": formulas + literals, "value": -1.5})
    assert write_table(table, tmp_path / name) == len(formulas) + 1
    written = pl.read_csv(tmp_path / name, separator=separator)
    assert written.columns == ["'=header", "value"]
    assert written.rows() == [(text, -1.5) for text in ["'" + formula for formula in formulas] + literals]
    assert write_table(table, tmp_path / "table.parquet") == 0
    assert pl.read_parquet(tmp_path / "table.parquet").equals(table)


def test_a_simulation_round_trips(tmp_path, load, impressions):
    judged = DemoSource(demo_queries=40, demo_features=12).read_dataset()
    written = simulate_clicks(judged, ContextualModel(sessions=50), PlackettLuceFactory(), 0).dataset
    written = replace(written, log=replace(written.log, randomized=np.arange(50) % 3 == 0))
    assert len(set(written.log.queries)) < 40
    write_tables(written, tmp_path / "sim")
    (tmp_path / "sim" / "report.json").write_text("{}")
    actual = load(tmp_path / "sim")
    assert impressions(actual).equals(impressions(written))
    assert build_candidate_table(actual.candidates).equals(build_candidate_table(written.candidates))
    assert actual.log.randomized.tolist() == written.log.randomized.tolist()
    assert actual.relevant_grade == written.relevant_grade and not actual.log.shown_only


def test_categories_times_and_users_round_trip(tmp_path, load, shop, arrays, impressions):
    written = load(shop)
    write_tables(written, tmp_path / "copy")
    actual = load(tmp_path / "copy")
    assert impressions(actual).equals(impressions(written))
    for name in ("ClickLog.times", "ClickLog.users", "ClickLog.fingerprints"):
        assert arrays(actual)[name] == arrays(written)[name]
