"""The Lightning modules under a plain Trainer, and from their checkpoints."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer

import cltr
from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.learners import two_tower
from cltr.learners.batches import QueryBatches, SessionData
from cltr.learners.checkpoints import read_checkpoint
from cltr.learners.examination import ExaminationTower
from cltr.learners.prop_dcg import DeepPropDCG
from cltr.learners.two_tower import TwoTowerClickModel
from cltr.ranking.scorers import MLP

SMALL = {"data": {"demo_queries": 120, "demo_features": 10}, "clicks.sessions": 3000, "evaluation.folds": 2}


def create_trainer(epochs):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(max_epochs=epochs, accelerator="cpu", limit_val_batches=0, **quiet)


class LinearDecayTower(torch.nn.Module):
    """log e = −slope · position."""

    def __init__(self, slope=0.0):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.tensor(slope))

    def forward(self, inputs):
        return -self.slope * inputs.positions


@pytest.mark.parametrize("beta", [0.0, 0.8])
def test_the_two_towers_recover_the_curve_and_the_continuation_from_a_random_start(beta):
    rng, query_count, depth, session_count = np.random.default_rng(0), 400, 5, 160_000
    features = rng.normal(size=(query_count * depth, 3)).astype(np.float32)
    attraction, theta = 0.9 / (1 + np.exp(1 - 3 * features[:, 0])), np.arange(1.0, depth + 1) ** -0.7
    queries = rng.integers(query_count, size=session_count)
    # The logging policy prefers relevant items, so click rates by position would overstate the bias.
    noisy_scores = 0.5 * features[:, 0].reshape(-1, depth)[queries] + rng.gumbel(size=(session_count, depth))
    rows = queries[:, None] * depth + np.argsort(-noisy_scores)
    examination = theta * np.exp(-beta * (attraction[rows].cumsum(1) - attraction[rows]))
    clicks = rng.random(rows.shape) < examination * attraction[rows]
    offsets = np.arange(session_count + 1) * depth
    log = ClickLog(queries, offsets, rows.ravel(), ragged.get_local_indices(offsets), clicks.ravel())
    batches = QueryBatches(
        np.arange(len(features)),
        np.arange(query_count + 1) * depth,
        batch_rows=100,
        features=torch.from_numpy(features),
        sessions=SessionData(log),
    )

    torch.manual_seed(0)
    tower = ExaminationTower(depth)
    torch.nn.init.normal_(tower.log_theta.data[1:], std=0.3)
    torch.nn.init.normal_(tower.continuation_weights, std=0.1)
    model = TwoTowerClickModel(MLP(3, [32], "tanh", 1), tower, learning_rate=0.03, weight_decay=0.0, sparsity=0.0)
    create_trainer(45).fit(model, batches)
    model.learning_rate = 0.003
    create_trainer(5).fit(model, batches)

    assert tower.log_theta.detach().exp().numpy() == pytest.approx(theta, rel=0.05)
    assert model.compute_mean_examination(batches, depth) == pytest.approx(examination.mean(0), rel=0.05)
    levels = torch.tensor([0.2, 0.5, 0.8])
    assert tower.predict_log_continuation(levels).tolist() == pytest.approx((-beta * levels).tolist(), abs=0.05)


def test_deep_prop_dcg_learns_under_a_plain_trainer_and_its_forward_has_gradients():
    torch.manual_seed(0)
    features = torch.randn(200, 4)
    batches = QueryBatches(np.arange(200), np.arange(0, 201, 10), features=features, weights=features[:, 2].relu())
    module, trainer = DeepPropDCG(torch.nn.Linear(4, 1), learning_rate=0.1), create_trainer(20)
    trainer.fit(module, batches)
    assert module.scorer.weight.argmax() == 2 and trainer.callback_metrics["train/loss"] < 0
    module.zero_grad()
    module(features).sum().backward()
    torch.testing.assert_close(module.scorer.weight.grad[0], features.sum(0))


@pytest.mark.parametrize("is_custom", [False, True])
def test_checkpoints_load_without_the_data_and_score_as_the_saved_model(is_custom, tmp_path):
    options = {"scorer": lambda width: torch.nn.Linear(width, 1)} if is_custom else {}
    ranker = cltr.train(**SMALL, **options, trainer={"max_epochs": 4}, out=str(tmp_path))
    width, directory = ranker.preprocessor.width, tmp_path / "checkpoints"
    scorer, relevance = ({name: torch.nn.Linear(width, 1)} if is_custom else {} for name in ("scorer", "relevance"))
    module = DeepPropDCG.load_from_checkpoint(directory / "ranker.ckpt", "cpu", weights_only=True, **scorer)
    features = torch.randn(20, width)
    assert module(features).tolist() == pytest.approx(ranker.model(features.numpy()), abs=1e-5)
    model = TwoTowerClickModel.load_from_checkpoint(directory / "head.ckpt", "cpu", weights_only=True, **relevance)
    assert model(features).shape == (20,)
    assert model.examination.log_theta.exp().tolist() == pytest.approx(ranker.report["examination"], rel=0.15)


@pytest.mark.parametrize(
    ("clicks", "max_impressions"), [({"clicks": "cascade"}, 10**6), ({"clicks.graded": True}, 40_000)]
)
def test_decomposition_trains_both_towers_and_agrees_with_the_reported_curve(clicks, max_impressions, monkeypatch):
    class TowerRecorder(Callback):
        def on_train_start(self, trainer, model):
            self.initial = [parameter.clone() for parameter in model.parameters()]

        def on_fit_end(self, trainer, model):
            self.model, self.batches = model, trainer.datamodule.training_batches

    monkeypatch.setattr(two_tower, "MAX_JOINT_IMPRESSIONS", max_impressions)
    recorder = TowerRecorder()
    trainer = {"max_epochs": 25, "accelerator": "cpu", "callbacks": [recorder]}
    report = cltr.train(**SMALL | clicks | {"clicks.sessions": 10_000}, learner="decomposition", trainer=trainer).report
    assert not any(map(torch.equal, recorder.initial, recorder.model.parameters(), strict=True))
    curve = recorder.model.compute_mean_examination(recorder.batches, 10)
    assert curve / curve[0] == pytest.approx(report["examination"], rel=0.05)


@pytest.mark.parametrize("as_target", [False, True])
def test_an_own_examination_tower_is_trained_saved_and_reported(as_target, tmp_path):
    tower = {"_target_": f"{__name__}.LinearDecayTower", "slope": 0.1} if as_target else LinearDecayTower(0.1)
    options = {"learner": "decomposition", "learner.examination_tower": tower, "out": str(tmp_path)}
    report = cltr.train(**SMALL, **options, trainer={"max_epochs": 10}).report
    path = tmp_path / "checkpoints" / "head.ckpt"
    slope = read_checkpoint(path)["state_dict"]["examination.slope"].item()
    assert slope > 0.12
    assert report["examination"] == pytest.approx(np.exp(-slope * np.arange(10)), rel=1e-3)
    model = TwoTowerClickModel.load_from_checkpoint(path, examination=LinearDecayTower(), weights_only=True)
    assert model.examination.slope.item() == slope
