"""What the learners that train a network share: their keys, and the defaults that depend on the data's size."""

from dataclasses import dataclass
from typing import Any

from cltr.arguments import NON_NEGATIVE, POSITIVE, check_ranges
from cltr.data.ragged import Array
from cltr.learners.batches import QueryBatches
from cltr.learners.data_module import ClickDataModule
from cltr.learners.history import History
from cltr.learners.learner import FitResult, Learner
from cltr.learners.module import DEFAULT_LEARNING_RATE, DEFAULT_WEIGHT_DECAY, RankerModule
from cltr.learners.schedule import TrainingSchedule
from cltr.learners.trainer_factory import Stage
from cltr.ranking.ranker import CustomModel, Ranker
from cltr.ranking.scorers import MLP

DEFAULT_AVERAGING_WINDOW = 100


@dataclass(kw_only=True)
class NetworkLearner(Learner):
    # A key that is None depends on the size of the data.
    learning_rate: float | None = None  # 0.005 on a small log
    sparsity: float = 1.0  # the coefficient of the group lasso on the features; 0 disables it
    weight_decay: float | None = None  # 0.1 on a small set
    averaging: int | None = None  # the window of the weights' moving average, in steps; 1 disables it
    batch_rows: int | None = None  # from 512 to 8,192

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "learner", learning_rate=POSITIVE, averaging=POSITIVE, batch_rows=POSITIVE)
        check_ranges(self, "learner", sparsity=NON_NEGATIVE, weight_decay=NON_NEGATIVE)

    def create_schedule(self, data: ClickDataModule, stage_count: int = 1) -> TrainingSchedule:
        return TrainingSchedule(len(data.training_lists[0]), len(data.training.indexed_log.log.rows), stage_count)

    def create_batches(
        self, data: ClickDataModule, is_selected: Array, schedule: TrainingSchedule, seed: int, **inputs: Any
    ) -> QueryBatches:
        """Return batches of the rows where `is_selected` is true, with features and `QueryBatches`' other `inputs`."""
        rows, offsets = data.select_lists(is_selected)
        batch_rows = self.batch_rows or schedule.compute_batch_rows(len(rows))
        return QueryBatches(rows, offsets, batch_rows, seed, features=data.features, **inputs)

    def get_optimizer_arguments(self, schedule: TrainingSchedule, learning_rate_scale: float = 1.0) -> dict[str, float]:
        """Return the keyword arguments of `RankerModule`."""
        learning_rate = self.learning_rate or DEFAULT_LEARNING_RATE * schedule.step_scale
        default_decay = DEFAULT_WEIGHT_DECAY * schedule.subsample_rate
        return {
            "learning_rate": learning_rate * learning_rate_scale,
            "weight_decay": default_decay if self.weight_decay is None else self.weight_decay,
            "sparsity": self.sparsity,
        }

    def create_stage(self, name: str, schedule: TrainingSchedule, steps_per_epoch: int, *, is_final: bool) -> Stage:
        history = History(
            self.selection_metric if is_final else "val/likelihood",
            self.patience or schedule.compute_patience(steps_per_epoch),
            0.0 if self.patience else schedule.min_delta,
        )
        window = self.averaging or DEFAULT_AVERAGING_WINDOW // schedule.step_scale
        return Stage(name, schedule.compute_max_epochs(steps_per_epoch), history, window, is_final)


def create_fit_result(module: RankerModule, data: ClickDataModule, history: History) -> FitResult:
    """Return the trained `module`'s scorer as a ranker. An `MLP` becomes plain arrays, which score without torch."""
    scorer = module.get_scorer().cpu().eval()
    model = scorer.to_network() if isinstance(scorer, MLP) else CustomModel(scorer)
    return FitResult(Ranker(data.preprocessor, model), history)
