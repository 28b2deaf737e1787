import json

import numpy as np
import pytest

from cltr.errors import InputError
from cltr.ranking.columns import MAX_Z_SCORE, IndicatorColumn, MissingIndicator, NumericColumn, Scaling
from cltr.ranking.preprocessing import Preprocessor
from tests.ranking.examples import build_candidates, make_shop_features

NAN = np.nan


def fit_transform(values):
    candidates = build_candidates({"x": values})
    return Preprocessor.fit(candidates).transform(candidates)[:, 0]


def test_columns_match_worked_example():
    train = build_candidates(
        {
            "a": np.array([1, 3, NAN]),
            "same": np.ones(3),
            "flag": np.array([NAN, 7, 7]),
            "empty": np.full(3, NAN),
            "colour": ["red", "blue", None],
            "shop": ["one"] * 3,
        }
    )
    preprocessor = Preprocessor.fit(train)
    assert preprocessor.columns[1:] == (
        MissingIndicator("a"),
        MissingIndicator("flag"),
        IndicatorColumn("colour", "blue"),
        IndicatorColumn("colour", "red"),
    )
    assert preprocessor.transform(train).tolist() == [[-1, 0, 1, 0, 1], [1, 0, 0, 1, 0], [0, 1, 0, 0, 0]]
    # A different feature order, different category codes, an unseen category and an infinite value.
    unseen = build_candidates({"colour": ["green", "blue"], "flag": np.array([1, NAN]), "a": np.array([4, np.inf])})
    assert preprocessor.transform(unseen).tolist() == [[2, 0, 0, 0, 0], [MAX_Z_SCORE, 0, 1, 1, 0]]


def test_fit_uses_only_selected_rows():
    first, second = make_shop_features(200, 0), make_shop_features(200, 1, with_unseen_values=True)
    combined = {
        name: first[name] + second[name] if name == "brand" else np.r_[first[name], second[name]] for name in first
    }
    expected = Preprocessor.fit(build_candidates(first))
    assert Preprocessor.fit(build_candidates(combined), np.arange(200)) == expected
    assert Preprocessor.fit(build_candidates(combined), np.arange(400) < 200) == expected


@pytest.mark.parametrize("name", ["bm25", "price", "margin", "rare", "tiny", "listed", "stock"])
def test_output_is_monotone_and_approximately_standardised(name):
    values = make_shop_features(5000, 0)[name].astype(np.float32)
    values = np.sort(values[~np.isnan(values)])
    output = fit_transform(values)
    assert (np.diff(output) >= 0).all()
    assert abs(output.mean()) < 0.05
    assert 0.4 < output.std() < 1.05
    assert (np.abs(output) == MAX_Z_SCORE).mean() < 0.002


def test_outlier_does_not_collapse_other_values():
    assert fit_transform(np.append(np.random.default_rng(0).uniform(100, 900, 2000), 1e7))[:-1].std() > 0.8


def test_lognormal_feature_is_log_transformed():
    logs = np.random.default_rng(0).normal(0, 3, 5000)
    assert np.corrcoef(fit_transform(np.exp(logs)), logs)[0, 1] > 0.98
    assert np.corrcoef(fit_transform(-np.exp(logs)), logs)[0, 1] < -0.98


def test_sparse_feature_absent_from_sample_is_retained():
    values = np.zeros(300_000)
    values[123] = 5
    output = fit_transform(values)
    assert 1 < output[123] < MAX_Z_SCORE
    assert abs(output[0]) < 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[-3e38, 3e38], [0, 1e-45], [0] * 50 + [1e-40, 3e38], [-3e38] * 50 + [3e38]])
def test_float32_extremes_give_finite_output(values):
    assert np.isfinite(fit_transform(np.array(values))).all()


def test_unstandardised_features_are_unchanged():
    train = build_candidates({"a": np.array([-1e7, 0.1, NAN])})
    preprocessor = Preprocessor.fit(train, standardise=False)
    assert preprocessor.columns == (NumericColumn("a"), MissingIndicator("a"))
    np.testing.assert_array_equal(preprocessor.transform(train), np.float32([[-1e7, 0], [0.1, 0], [0, 1]]))


def test_json_round_trip():
    preprocessor = Preprocessor.fit(build_candidates(make_shop_features(300, 0)))
    assert Preprocessor.from_json(json.loads(json.dumps(preprocessor.to_json()))) == preprocessor


def test_errors_name_absent_and_retyped_features():
    preprocessor = Preprocessor.fit(build_candidates({"a": np.arange(2), "b": np.arange(2)}))
    with pytest.raises(InputError, match="lacks: 'b'"):
        preprocessor.transform(build_candidates({"a": np.arange(2)}))
    with pytest.raises(InputError, match="'b' held numbers in training but holds text"):
        preprocessor.transform(build_candidates({"a": np.arange(2), "b": ["x", "y"]}))


def test_logarithm_has_float32_accuracy_over_full_range():
    values = np.float32(np.outer([-1, 1], np.append(np.geomspace(1e-6, 3e38, 5000), [0, np.inf])).ravel())
    column = NumericColumn("x", Scaling(0.0, 1.0, logarithmic=True, mean=0.0, spread=32.0))
    expected = np.clip(np.sign(values) * np.log(np.float64(1 + np.abs(values))) / 32, -MAX_Z_SCORE, MAX_Z_SCORE)
    np.testing.assert_allclose(Preprocessor((column,)).transform(build_candidates({"x": values}))[:, 0], expected, 1e-6)
