"""Training on a GPU, in lower precision or with accumulated batches, against plain training on the CPU."""

import warnings
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer

import cltr
from cltr.learners.devices import is_distributed
from cltr.learners.history import History
from cltr.learners.trainer_factory import Stage, TrainerFactory

SMALL = {"data": {"demo_queries": 300, "demo_features": 10}, "clicks.sessions": 6000, "evaluation.folds": 2}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def train_ranker(options=None, **trainer):
    return cltr.train(**SMALL | (options or {}), trainer={"max_epochs": 3} | trainer)


def get_curves(ranker):
    return ranker.report["training"]["curves"]


def create_dropout_scorer(features):
    return torch.nn.Sequential(
        torch.nn.Linear(features, 8), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(8, 1)
    )


@needs_gpu
@pytest.mark.parametrize("learner", ["prop_dcg", "dr_prop_dcg", "decomposition"])
def test_a_gpu_gives_the_curves_and_the_ranker_of_the_cpu(learner):
    expected, ranker = (train_ranker({"learner": learner}, accelerator=name) for name in ("cpu", "cuda"))
    for name in ("train/loss", "train/gradient_noise", "val/ips_dcg"):
        assert get_curves(ranker)[name] == pytest.approx(get_curves(expected)[name], rel=0.01)
    assert ranker.report["test"]["ndcg@10"] == pytest.approx(expected.report["test"]["ndcg@10"], abs=0.01)


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"learner": "prop_dcg"}, {"scorer": create_dropout_scorer}])
def test_a_seed_fixes_the_model_on_a_gpu(options):
    np.testing.assert_equal(train_ranker(options).model.get_arrays(), train_ranker(options).model.get_arrays())


@needs_gpu
def test_a_step_reads_nothing_back_from_the_gpu():
    class SyncCounter(Callback):
        """Counts the device synchronisations in each step, and in one read of its own at the end."""

        def on_train_batch_start(self, trainer, module, *_):
            assert trainer.datamodule.features[torch.arange(2)].is_cuda
            caught.clear()
            torch.cuda.set_sync_debug_mode("warn")

        def on_train_batch_end(self, *_):
            torch.cuda.set_sync_debug_mode("default")
            sync_counts.append(sum("called a synchronizing" in str(each.message) for each in caught))

        def on_train_end(self, trainer, module):
            self.on_train_batch_start(trainer, module)
            torch.ones((), device=module.device).item()
            self.on_train_batch_end()

    sync_counts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train_ranker(callbacks=[SyncCounter()])
    assert len(sync_counts) > 20 and sync_counts[-1] == 1 and sum(sync_counts) == 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", [0, 2])
@pytest.mark.parametrize("trainer", [{}, {"deterministic": True}, {"deterministic": False}], ids=str)
def test_the_callers_choice_of_algorithms_is_left_as_it_was(device, mode, trainer):
    torch.set_deterministic_debug_mode(mode)
    try:
        train_ranker(accelerator=device, max_epochs=1, **trainer)
        assert torch.get_deterministic_debug_mode() == mode
    finally:
        torch.set_deterministic_debug_mode(0)


@pytest.mark.parametrize("device", DEVICES)
def test_the_noise_in_the_gradients_is_the_same_when_batches_are_accumulated(device):
    frozen = {"learner": "prop_dcg", "learner.learning_rate": 1e-12}
    single, accumulated = (
        get_curves(train_ranker(frozen, accelerator=device, accumulate_grad_batches=count))["train/gradient_noise"]
        for count in (1, 4)
    )
    assert accumulated == pytest.approx(single, rel=1e-4)


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16-mixed"), *(pytest.param("cuda", name, marks=needs_gpu) for name in ("16-mixed", "bf16-mixed"))],
)
@pytest.mark.parametrize("clip", [None, 0.1])
def test_mixed_precision_gives_the_curves_of_full_precision(device, precision, clip):
    expected, mixed = (
        get_curves(train_ranker(accelerator=device, gradient_clip_val=clip, precision=each))
        for each in ("32-true", precision)
    )
    for name in ("train/loss", "train/gradient_noise"):
        assert mixed[name] == pytest.approx(expected[name], rel=0.02)


@pytest.mark.parametrize("half", ["16", "bf16"])
def test_weights_in_half_precision_are_refused_before_the_log_is_read(half):
    with pytest.raises(cltr.InputError, match=f"Use trainer.precision={half}-mixed"):
        cltr.train("missing.csv", trainer={"precision": f"{half}-true"})


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"devices": each}, False) for each in (1, "1", [1], [0], "1,")]
    + [({"devices": each}, True) for each in (2, -1, [0, 1], "0,1")]
    + [({}, False), ({"num_nodes": 2}, True)],
)
def test_only_several_devices_are_distributed(options, expected):
    assert is_distributed(options) == expected


def test_a_list_of_one_device_selects_no_process_launcher(monkeypatch):
    trainer_class = create_autospec(Trainer)
    monkeypatch.setattr("cltr.learners.trainer_factory.Trainer", trainer_class)
    for devices, strategy in (([1], None), ([0, 1], "ddp_spawn")):
        factory = TrainerFactory(options={"devices": devices})
        factory.create_trainer(Stage("ranker", 1, History(), 1), [], has_validation=True)
        assert trainer_class.call_args.kwargs.get("strategy") == strategy
