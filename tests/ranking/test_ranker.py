import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from cltr.errors import InputError
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import CustomModel, Layer, Network, Ranker, TreeEnsemble, load
from tests.ranking.examples import (
    build_candidates,
    make_network_ranker,
    make_shop_features,
    make_tree_ranker,
    train_booster,
)

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
TRAIN = build_candidates(make_shop_features(600, 0))
UNSEEN = build_candidates(make_shop_features(9000, 1, with_unseen_values=True))  # more than one chunk
ACTIVATIONS = {
    "identity": nn.Identity,
    "relu": nn.ReLU,
    "leakyrelu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


@pytest.fixture
def model_directory(tmp_path):
    make_network_ranker(TRAIN).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_network_equals_torch(activation):
    torch.manual_seed(0)
    preprocessor = Preprocessor.fit(TRAIN)
    module = nn.Sequential(nn.Linear(preprocessor.width, 7), ACTIVATIONS[activation](), nn.Linear(7, 1))
    module.requires_grad_(False)
    layers = [
        Layer(module[i].weight.numpy(), module[i].bias.numpy(), name) for i, name in ((0, activation), (2, "identity"))
    ]
    expected = module(torch.from_numpy(preprocessor.transform(UNSEEN)))[:, 0]
    np.testing.assert_allclose(Ranker(preprocessor, Network(layers)).score_rows(UNSEEN), expected, atol=2e-6)


def test_trees_equal_lightgbm_including_at_thresholds():
    preprocessor = Preprocessor.fit(TRAIN, standardise=False)
    booster = train_booster(preprocessor.transform(TRAIN), round_count=50)
    trees = TreeEnsemble.from_lightgbm(booster)
    matrix = preprocessor.transform(UNSEEN)
    splits = np.flatnonzero(~trees.is_leaf & (abs(trees.thresholds) > 2e-35))  # LightGBM reads smaller values as 0
    for block, values in enumerate([trees.thresholds, np.nextafter(trees.thresholds, np.float32(np.inf))]):
        matrix[block * len(splits) + np.arange(len(splits)), trees.columns[splits]] = values[splits]
    np.testing.assert_allclose(trees(matrix), booster.predict(matrix), rtol=1e-12)


def test_trees_equal_lightgbm_across_parallel_chunks():
    matrix = Preprocessor.fit(TRAIN, standardise=False).transform(UNSEEN)
    booster = train_booster(matrix[:600], round_count=150, leaf_count=4)
    np.testing.assert_allclose(TreeEnsemble.from_lightgbm(booster)(matrix), booster.predict(matrix), rtol=1e-12)


def test_booster_without_splits_equals_lightgbm():
    booster = train_booster(np.float32([[0], [1], [2]]))
    np.testing.assert_allclose(TreeEnsemble.from_lightgbm(booster)(np.float32([[5]])), booster.predict([[5]]))


@pytest.mark.parametrize("children", [[[1, 1], [0, 0]], [[1, 2], [1, 1]]], ids=["cycle", "out_of_range"])
def test_invalid_child_indices_are_rejected(children):
    with pytest.raises(ValueError, match="do not form trees"):
        TreeEnsemble(np.uint32([0]), np.uint32([0, 0]), np.float32([0, 0]), np.uint32(children), np.zeros(2))


@pytest.mark.parametrize("make_ranker", [make_network_ranker, make_tree_ranker])
def test_save_and_load_round_trip(make_ranker, tmp_path):
    ranker = make_ranker(TRAIN)
    ranker.seen_sessions = np.array([2**64 - 1, 3], np.uint64)
    ranker.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.score_rows(UNSEEN), ranker.score_rows(UNSEEN))
    assert loaded.seen_sessions.tolist() == [2**64 - 1, 3]


def test_loading_custom_module_requires_instance(tmp_path):
    preprocessor = Preprocessor.fit(TRAIN)

    def build_module(hidden=4):
        return nn.Sequential(
            nn.Linear(preprocessor.width, hidden), nn.BatchNorm1d(hidden), nn.Dropout(), nn.Linear(hidden, 1)
        )

    torch.manual_seed(0)
    module = build_module()
    Ranker(preprocessor, CustomModel(module)).save(tmp_path / "model")
    expected = module.eval()(torch.from_numpy(preprocessor.transform(TRAIN))).detach()[:, 0]
    new_module = build_module()
    np.testing.assert_allclose(load(tmp_path / "model", scorer=new_module).score_rows(TRAIN), expected, atol=1e-6)
    assert new_module.training
    with pytest.raises(InputError, match="scorer="):
        load(tmp_path / "model")
    with pytest.raises(InputError, match="do not match `scorer`"):
        load(tmp_path / "model", scorer=build_module(5))


def test_non_finite_weights_are_never_saved(tmp_path):
    ranker = make_network_ranker(TRAIN)
    ranker.model.layers[1].bias[0] = np.nan
    with pytest.raises(InputError, match="not finite"):
        ranker.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_save_replaces_only_a_model_and_requires_overwrite(model_directory):
    linear = make_network_ranker(TRAIN, hidden=())
    with pytest.raises(InputError, match="already exists"):
        linear.save(model_directory)
    linear.save(model_directory, overwrite=True)
    assert load(model_directory).model.is_linear
    (model_directory / "notes.txt").write_text("mine")
    for path in (model_directory, model_directory.parent, model_directory / "notes.txt"):
        with pytest.raises(InputError, match="is kept"):
            linear.save(path, overwrite=True)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", ".DS_Store/notes.txt"])
@pytest.mark.parametrize("in_model_directory", [False, True])
def test_overwrite_keeps_a_foreign_file_with_a_model_file_name(model_directory, name, in_model_directory):
    directory = model_directory if in_model_directory else model_directory.with_name("other")
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text('{"format_version": 1}')
    with pytest.raises(InputError, match="is kept"):
        make_network_ranker(TRAIN).save(directory, overwrite=True)
    assert (directory / name).read_text() == '{"format_version": 1}'


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("weights.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
        ("weights.safetensors", lambda content: content[:100]),
        ("model.json", lambda content: content.replace(b"relu", b"tanh")),
        ("model.json", lambda content: content[:100]),
        ("model.json", lambda content: b"[]"),
    ],
)
def test_corrupt_model_is_rejected(model_directory, name, corrupt):
    (model_directory / name).write_bytes(corrupt((model_directory / name).read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        load(model_directory)


def test_newer_format_is_rejected(model_directory):
    (model_directory / "model.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        load(model_directory)


def test_loading_run_directory_suggests_model_directory(model_directory):
    with pytest.raises(InputError, match=r"Did you mean .*model\?"):
        load(model_directory.parent)


@pytest.mark.parametrize("name", ["network", "trees"])
def test_format_1_scores_are_unchanged(name):
    """Never regenerate these fixtures: they represent models saved by earlier releases."""
    expected = json.loads((FIXTURES / "scores.json").read_text())
    columns = {key: rows if key == "brand" else np.array(rows, float) for key, rows in expected["features"].items()}
    np.testing.assert_allclose(load(FIXTURES / name).score_rows(build_candidates(columns)), expected[name], atol=1e-5)
