import polars as pl
import pytest

import cltr


def test_deep_prop_dcg_on_mq2008_beats_production_with_learned_propensities(public_data):
    report = cltr.train(public_data / "mq2008", data="letor", learner="prop_dcg").report
    assert report["test"]["ndcg@10"] > report["production"]["ndcg@10"] + 0.03
    assert report["examination"] == pytest.approx(report["true_examination"], rel=0.1)
    assert report["verdict"] == "better"


@pytest.mark.parametrize("name", ["lightgbm-example", "mslr-sample"])
def test_other_judged_sets_train(public_data, name):
    report = cltr.train(
        public_data / name, data="svmlight", clicks={"sessions": 20_000}, trainer={"max_epochs": 20}
    ).report
    assert report["test"]["ndcg@10"] > report["production"]["ndcg@10"]


def test_the_thompson_sampling_log_predicts_the_random_policys_click_rate(public_data):
    directory = public_data / "open-bandit"
    options = {"data.candidates": "catalogue", "target.policy": "uniform", "position_weights": "uniform"}
    report = cltr.evaluate(directory / "bts.csv", **options)
    estimate = report["estimates"]["default"]
    assert estimate["low"] < pl.read_csv(directory / "random.csv")["click"].mean() < estimate["high"] < 0.02
    assert report["estimates"]["ips"]["value"] is None
    assert report["verdict"] == "cannot tell"


def test_a_log_of_ids_alone_can_be_evaluated_but_not_trained_on(public_data):
    path = public_data / "thuir-clicks" / "clicks.csv"
    assert cltr.evaluate(path, target={"policy": "uniform"})["verdict"] in ("worse", "cannot tell")
    with pytest.raises(cltr.InputError, match="feature"):
        cltr.train(path)
