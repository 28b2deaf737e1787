"""The base class of the `learner` group's options."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from cltr.arguments import BELOW_ONE, NON_NEGATIVE, POSITIVE, UNIT_INTERVAL, check_choice, check_ranges, mark_component
from cltr.click_models.parameters import ClickParameters, ExaminationParameters
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.learners.data_module import DEFAULT_MIN_PROPENSITY, ClickDataModule
from cltr.learners.history import History
from cltr.learners.trainer_factory import TrainerFactory
from cltr.learners.validation import ValidationSet
from cltr.learners.weights import (
    ClickWeighting,
    DenoisedWeighting,
    LabelWeighting,
    PolicyAwareWeighting,
    WeightingInputs,
    balance_queries,
)
from cltr.ranking.click_weights import lifted
from cltr.ranking.rank_weights import RankWeight, dcg
from cltr.ranking.ranker import Ranker

SELECTIONS = ("ips_dcg", "ed_dr_dcg", "denoised_dcg", "likelihood", "label_dcg", "last")
DEFAULT_LEARNER = "dr_prop_dcg"


@dataclass(frozen=True)
class FitResult:
    ranker: Ranker
    history: History
    examination: ExaminationParameters | None = None  # a curve for the report, if the learner departs from the GLM's


@dataclass(kw_only=True)
class Learner(ABC):
    """Subclass this, and name the subclass in a file of the `learner` group, to add a learner."""

    name: str = ""  # in the report; by default the class's name
    weights: ClickWeighting = field(
        metadata=mark_component("denoised"), default_factory=lambda: DenoisedWeighting(shrinkage=2.0)
    )
    floor: float = DEFAULT_MIN_PROPENSITY  # the minimum propensity or exposure in a denominator
    shrinkage: float = 2.0  # m of the shrunk weights
    balance: float = 0.0  # 0 weights a query by its clicks, and 1 gives every query the same weight

    metric: RankWeight = field(metadata=mark_component("dcg"), default_factory=lambda: dcg)
    persistence: float = 0.8  # of rbp
    precision_at: int = 10

    selection: str = "denoised_dcg"  # the validation curve that selects the epoch, the boosting stage or C
    patience: int | None = None  # of early stopping, in epochs; by default as many as make 100 to 400 steps

    step_name = "epoch"  # what one point of the report's curves stands for

    def __post_init__(self) -> None:
        check_ranges(self, "learner", floor=UNIT_INTERVAL, balance=UNIT_INTERVAL, shrinkage=NON_NEGATIVE)
        check_ranges(self, "learner", persistence=BELOW_ONE, precision_at=POSITIVE, patience=POSITIVE)
        check_choice("learner.selection", self.selection, SELECTIONS)
        if self.selection == "label_dcg" and not self.weights.uses_labels:
            raise InputError(
                "learner.selection=label_dcg uses labels, which only learner=skyline or learner.weights=labels may."
            )
        # Overriding only `learner._target_` leaves the default option's name in the config.
        if not self.name or (self.name == DEFAULT_LEARNER and not type(self).__module__.startswith("cltr.")):
            self.name = type(self).__name__

    @abstractmethod
    def fit(self, data: ClickDataModule, trainer_factory: TrainerFactory) -> FitResult:
        """Train a ranker on `data`. `trainer_factory` has the run's seed, scorer, loggers and Trainer options."""

    @property
    def selection_metric(self) -> str | None:
        return None if self.selection == "last" else f"val/{self.selection}"

    def compute_weights(
        self, data: ClickDataModule, lists: tuple[Array, Array] | None = None, prior: ClickParameters | None = None
    ) -> Array:
        """Return one non-negative weight for each row of `lists`.

        Args:
            data: Its training sessions are weighted.
            lists: Rows, and the offsets that split them into queries; by default `data.training_lists`.
            prior: The prediction of relevance; by default `data.prior`.
        """
        rows, offsets = lists or data.training_lists
        weights = self.weights.compute_weights(WeightingInputs(data.training, prior or data.prior, data.gains))[rows]
        if not weights.any():
            raise InputError("No training item has any weight. Give more sessions, or lower data.relevant_grade.")
        return balance_queries(lifted(weights, offsets), offsets, self.balance)

    def create_validation(self, data: ClickDataModule) -> ValidationSet | None:
        """Return the validation set with this learner's DCG metrics, or None if it has no click."""
        if data.validation is None:
            return None
        inputs = WeightingInputs(data.validation, data.prior, data.gains)
        gains = {"ips_dcg": PolicyAwareWeighting(min_propensity=self.floor).compute_weights(inputs)}
        balanced: dict[str, ClickWeighting] = {"denoised_dcg": DenoisedWeighting(shrinkage=self.shrinkage)}
        if data.gains is not None:
            balanced["label_dcg"] = LabelWeighting()
        for name, weighting in balanced.items():
            gains[name] = balance_queries(weighting.compute_weights(inputs), data.candidates.offsets, self.balance)
        return data.create_validation(gains)
