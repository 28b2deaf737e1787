"""The readers on public data sets."""

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from cltr.data.sources import SvmlightSource, UbiSource
from cltr.errors import InputError


@pytest.mark.parametrize(
    ("name", "shape", "queries"),
    [("mq2008", (15_211, 46), 784), ("mslr-sample", (10_000, 136), 86), ("lightgbm-example", (3_773, 300), 251)],
)
def test_judged_sets(name, shape, queries, public_data):
    candidates = SvmlightSource(path=str(public_data / name)).read_dataset().candidates
    assert (candidates.features.shape, candidates.query_count) == (shape, queries)


@pytest.mark.parametrize("name", ["rankeval_svmlight_classification_qid.txt", "sklearn_svmlight_classification.txt"])
def test_svmlight_variants_are_read_for_scoring(name, public_data):
    path = str(public_data / "svmlight-forms" / name)
    expected = load_svmlight_file(path, zero_based=False, dtype=np.float32)[0].toarray()
    names = [str(number + 1) for number in range(expected.shape[1])]
    actual = SvmlightSource(path=path).read_candidates(feature_names=names, category_names=[])
    np.testing.assert_array_equal(actual.candidates.features, expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tfranking_train.txt", "line 1: '17:0.369905' repeats a feature id"),
        ("es_ltr_sample_judgments.txt", "has labels but no features"),
        ("sklearn_svmlight_classification.txt", "has no qids"),
    ],
)
def test_invalid_svmlight_variants_are_rejected_for_training(name, message, public_data):
    with pytest.raises(InputError, match=message):
        SvmlightSource(path=str(public_data / "svmlight-forms" / name)).read_dataset()


def test_thuir(public_data, load):
    dataset = load(public_data / "thuir-clicks" / "clicks.csv")
    log = dataset.log
    assert (log.session_count, dataset.candidates.query_count, log.clicks.sum(), log.depth) == (8809, 3389, 9495, 10)


@pytest.mark.parametrize(("name", "clicks"), [("random.csv", 46), ("bts.csv", 69)])
def test_open_bandit(name, clicks, public_data, load):
    directory = public_data / "open-bandit"
    dataset = load(directory / name, features=str(directory / "item_context.csv"), candidates="catalogue")
    log = dataset.log
    assert (log.session_count, log.clicks.sum(), log.depth, log.single_rows) == (10_000, clicks, 3, True)
    assert set(dataset.candidates.sizes) == {34} and log.propensities.min() > 0
    assert {"user_feature_0", "item_feature_1"} <= dataset.candidates.categories.keys()


def test_ubi(public_data):
    dataset = UbiSource(path=str(public_data / "ubi-generated")).read_dataset()
    assert (dataset.log.session_count, dataset.log.clicks.sum()) == (278, 148)
    assert "946 events match no request and were left out." in dataset.ingestion_report.notes
    assert (
        "54 clicks are on an item that their request did not show, and were left out." in dataset.ingestion_report.notes
    )
