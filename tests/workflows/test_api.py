import inspect
import shutil
from functools import cache

import numpy as np
import polars as pl
import pytest
import torch

import cltr
from cltr.config.options import SearchPath
from tests import commands

SMALL = {"data": {"demo_queries": 120, "demo_features": 10}, "clicks.sessions": 3000}
BRIEF = {"trainer.max_epochs": 3, "evaluation.folds": 2}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    out = tmp_path_factory.mktemp("tables")
    assert commands.cltr("simulate", *commands.SMALL, f"out={out}") == 0
    return pl.read_parquet(out / "clicks.parquet"), pl.read_parquet(out / "features.parquet")


@pytest.fixture(scope="module")
def joined(tables):
    """One table of shown items, as most teams have it."""
    return tables[0].join(tables[1].drop("label"), on=["query", "item"], maintain_order="left")


def test_a_spreadsheets_copy_of_a_log_and_the_python_api_give_the_clean_logs_model(joined, tables, tmp_path):
    joined.write_parquet(tmp_path / "clean.parquet")
    messy = joined.sample(fraction=1, shuffle=True, seed=0).rename(
        {"session": "Search ID", "click": " CLICK ", "item": "sku"}
    )
    text = messy.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    (tmp_path / "log (1).csv").write_text(
        "Clicks in May\r\n\r\n" + text + ";" * (messy.width - 1) + "\r\n", "utf-8-sig"
    )

    run = ("train", "data=table", *commands.BRIEF)
    assert commands.cltr(*run, f"data.path={tmp_path}/clean.parquet", f"out={tmp_path}/clean") == 0
    columns = ("data.columns.session=Search ID", "data.columns.item=sku")
    assert commands.cltr(*run, f"data.path={tmp_path}/log (1).csv", *columns, f"out={tmp_path}/messy") == 0
    assert np.array_equal(commands.weights_of(tmp_path / "messy"), commands.weights_of(tmp_path / "clean"))

    expected = cltr.load(tmp_path / "clean" / "model").score(tables[1])
    for frame in (joined, joined.to_pandas()):
        assert np.array_equal(cltr.train(frame, trainer={"max_epochs": 3}).score(tables[1]), expected)


@pytest.mark.parametrize("learner", SearchPath().list_options("learner"))
def test_every_learner_beats_a_weak_production_ranker_and_survives_saving(learner, tmp_path):
    options = {"learner.c_grid": [0.1, 10], "learner.rounds": 60, "trainer.max_epochs": 25, "evaluation.folds": 2}
    ranker = cltr.train(learner=learner, **SMALL | options | {"clicks.sessions": 10_000, "data": {"demo_queries": 300}})
    assert ranker.report["test"]["ndcg@10"] > ranker.report["production"]["ndcg@10"]
    assert {"train/loss", "val/ips_dcg", "val/ed_dr_dcg", "val/ess"} <= ranker.report["training"]["curves"].keys()
    ranker.save(tmp_path / "model")
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(9, 24)), schema=ranker.report["data"]["features"])
    rows = rows.with_row_index("item")
    assert np.array_equal(cltr.load(tmp_path / "model").score(rows), ranker.score(rows))


@cache
def train_small(**options):
    return cltr.train(**SMALL | BRIEF | options).report


TRUST = {"learner": "prop_dcg", "clicks": "trust"}
SHUFFLED = {"logging": "epsilon_greedy", "logging.epsilon": 0.5}
CASCADE = {"clicks": "cascade", "logging": "swap", "cutoff": 4}


@pytest.mark.parametrize(
    ("base", "change"),
    [
        *((TRUST, {"learner.weights": name}) for name in ("ips", "affine", "doubly_robust", "shrunk")),
        *(({}, {"learner.metric": name}) for name in ("avg_rank", "rbp", "precision", "torch.sqrt")),
        *((SHUFFLED, {"examination": name}) for name in ("known", "power", "em", "harvest", "randomized")),
        ({}, {"clicks": "contextual"}),
        ({}, {"cutoff": 4}),
        (CASCADE, {"examination": "known"}),
        ({}, {"experiment": "prop_dcg_paper"}),
        ({}, {"experiment": "ed_dr_paper"}),
        ({}, {"scorer": "linear"}),
    ],
    ids=str,
)
def test_each_option_changes_training_lowers_the_loss_and_gives_a_finite_estimate(base, change):
    report = train_small(**base | change)
    losses, estimate = report["training"]["curves"]["train/loss"], report["estimates"]["default"]
    assert losses != train_small(**base)["training"]["curves"]["train/loss"]
    assert losses[-1] < losses[0]
    assert estimate["low"] < estimate["value"] < estimate["high"]


def test_a_better_and_a_worse_target_get_their_verdicts(tables):
    clicks, features = tables
    for sign, expected in ((1, "better"), (-1, "worse")):
        scored = features.with_columns(new=sign * pl.col("label")).drop("label")
        assert cltr.evaluate(clicks, features=scored, target={"column": "new"})["verdict"] == expected


@pytest.mark.parametrize("selection", ["ips_dcg", "ed_dr_dcg"])
def test_either_curve_stops_training_and_picks_the_epoch(selection):
    options = {"learner": "prop_dcg", "learner.selection": selection, "learner.patience": 2, "evaluation.folds": 2}
    ranker = cltr.train(**SMALL | options)
    training = ranker.report["training"]
    curve = training["curves"][f"val/{selection}"]
    assert curve[training["best_epoch"]] == max(curve) and len(curve) == training["best_epoch"] + 3
    shorter = cltr.train(**SMALL | options | {"trainer.max_epochs": training["best_epoch"] + 1})
    assert np.array_equal(shorter.model.layers[0].weight, ranker.model.layers[0].weight)


def test_changing_the_test_labels_changes_no_weight(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("train", "vali", "test"):
        rows = rng.normal(size=(600, 3))
        lines = [
            f"{int(x[0] > 0.5)} qid:{name}{row // 12} 1:{x[0]:.3f} 2:{x[1]:.3f} 3:{x[2]:.3f}\n"
            for row, x in enumerate(rows)
        ]
        (tmp_path / "a").mkdir(exist_ok=True)
        (tmp_path / "a" / f"{name}.txt").write_text("".join(lines))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b" / "test.txt").write_text("".join(str(4 - 4 * int(line[0])) + line[1:] for line in lines))
    for learner in ("dr_prop_dcg", "skyline"):
        first, second = (
            cltr.train(tmp_path / name, data="svmlight", learner=learner, **BRIEF, **{"clicks.sessions": 2000})
            for name in "ab"
        )
        assert first.report["test"] != second.report["test"]
        assert all(
            np.array_equal(array, second.model.get_arrays()[name]) for name, array in first.model.get_arrays().items()
        )


def test_two_hundred_clicks_give_a_better_than_random_model_and_no_verdict():
    report = cltr.train(**{"clicks.sessions": 180}).report
    assert 150 < report["data"]["clicks"] < 250
    assert report["verdict"] == "cannot tell"
    assert report["test"]["ndcg@10"] > 0.55  # a random order gets 0.35


def test_training_aims_at_rewards_where_they_are_logged(joined, tables):
    feature = tables[1].columns[-1]
    priced = joined.with_columns(reward=pl.col("click") * (2 * pl.col(feature)).exp())
    click_scores, reward_scores = (
        cltr.train(frame, **{"trainer.max_epochs": 15}).score(tables[1]) for frame in (joined, priced)
    )
    assert (
        np.corrcoef(reward_scores, tables[1][feature])[0, 1] > np.corrcoef(click_scores, tables[1][feature])[0, 1] + 0.3
    )


def test_an_own_module_trains_and_loads_beside_its_class(tables, tmp_path):
    def create_scorer(features):
        return torch.nn.Sequential(
            torch.nn.Linear(features, 8), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(8, 1)
        )

    ranker = cltr.train(*tables, scorer=create_scorer, **BRIEF)
    ranker.save(tmp_path / "model")
    assert np.array_equal(
        cltr.load(tmp_path / "model", scorer=create_scorer(10)).score(tables[1]), ranker.score(tables[1])
    )
    with pytest.raises(cltr.InputError, match="one score a row"):
        cltr.train(*tables, scorer=torch.nn.LazyLinear(3), **BRIEF)


def test_python_calls_print_and_write_nothing_unless_asked(tables, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cltr.estimate_bias(*tables)["examination"][1] == pytest.approx(0.5, abs=0.06)
    assert cltr.evaluate(tables[0], cltr.train(*tables, **BRIEF), tables[1])["estimates"]["default"]["value"] > 0
    assert capsys.readouterr() == ("", "") and not list(tmp_path.iterdir())
    with pytest.raises(cltr.InputError, match=r"Did you mean learner\.weights"):
        cltr.train(*tables, learner={"wieghts": "ips"})


@pytest.mark.parametrize("function", [cltr.train, cltr.load])
def test_editors_and_notebooks_can_read_signatures_that_name_torchs_types(function):
    assert "scorer" in inspect.signature(function).parameters
