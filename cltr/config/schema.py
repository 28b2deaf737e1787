"""Each command's typed configuration, with its components built. Hydra checks the top-level keys against these."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cltr.arguments import (
    AT_LEAST_TWO,
    BELOW_ONE,
    NON_NEGATIVE,
    POSITIVE,
    UNIT_INTERVAL,
    check_choice,
    check_ranges,
    mark_component,
)
from cltr.errors import InputError

if TYPE_CHECKING:
    from cltr.click_models.click_model import ClickModel
    from cltr.data.sources import DataSource
    from cltr.evaluation.inputs import Estimator
    from cltr.learners.learner import Learner
    from cltr.policies.factories import PolicyFactory
    from cltr.propensity.estimators import PropensityEstimator


@dataclass(kw_only=True)
class CommandConfig:
    out: str | None = None
    overwrite: bool = False
    # The keys that this config was built from, with every default filled in, as config.yaml stores them.
    values: dict[str, Any] = field(default_factory=dict, init=False, repr=False)


@dataclass(kw_only=True)
class TargetConfig:
    model: str | None = None  # a saved model's directory
    column: str | None = None  # or a column of scores
    policy: PolicyFactory = field(metadata=mark_component("deterministic"))
    temperature: float = 1.0
    epsilon: float = 0.1

    def __post_init__(self) -> None:
        check_ranges(self, "target", temperature=POSITIVE, epsilon=UNIT_INTERVAL)


@dataclass(kw_only=True)
class EvaluationConfig:
    estimators: dict[str, Estimator] = field(metadata=mark_component(None))  # a list of names; by default, all
    folds: int | None = None  # for cross-fitting; by default 5, and fewer on a large log
    clip: float | None = None  # the largest importance weight
    max_impressions: int = 10_000_000  # a larger log is evaluated on evenly spaced sessions

    def __post_init__(self) -> None:
        check_ranges(self, "evaluation", folds=AT_LEAST_TWO, clip=POSITIVE, max_impressions=POSITIVE)


@dataclass(kw_only=True)
class SplitConfig:
    validation: float = 0.15
    test: float = 0.15

    def __post_init__(self) -> None:
        check_ranges(self, "split", validation=BELOW_ONE, test=BELOW_ONE)


@dataclass(kw_only=True)
class SimulateConfig(CommandConfig):
    data: DataSource = field(metadata=mark_component("demo"))
    clicks: ClickModel = field(metadata=mark_component("pbm"))
    logging: PolicyFactory = field(metadata=mark_component("plackett_luce"))
    seed: int = 0

    def __post_init__(self) -> None:
        check_ranges(self, "", seed=NON_NEGATIVE)


@dataclass(kw_only=True)
class BiasConfig(SimulateConfig):
    cutoff: int | None = None  # by default, the deepest logged position

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "", cutoff=POSITIVE)


@dataclass(kw_only=True)
class EvaluateConfig(BiasConfig):
    examination: PropensityEstimator = field(metadata=mark_component("learned"))
    target: TargetConfig
    position_weights: str = "dcg"
    evaluation: EvaluationConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("position_weights", self.position_weights, ("dcg", "uniform"))


@dataclass(kw_only=True)
class TrainConfig(EvaluateConfig):
    learner: Learner = field(metadata=mark_component("dr_prop_dcg"))
    scorer: dict[str, Any] = field(default_factory=dict)  # `_target_`, and its arguments after the input width
    split: SplitConfig
    trainer: dict[str, Any] = field(default_factory=dict)  # arguments of Lightning's Trainer
    resume: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and self.overwrite:
            raise InputError("resume=true keeps a run's checkpoints and overwrite=true deletes them. Pass only one.")
        if self.target.model or self.target.column:
            raise InputError("`cltr train` evaluates its own ranker. For another target, use `cltr evaluate`.")


@dataclass(kw_only=True)
class ScoreConfig(CommandConfig):
    model: str | None = None
    data: DataSource = field(metadata=mark_component("table"))


@dataclass(kw_only=True)
class ExportSettings(CommandConfig):
    """Users import this class by this name, from `cltr.workflows.export`."""

    model: str | None = None
    format: str = "onnx"
    name: str = "cltr"  # of the model and its feature store in a search engine
    sources: str | None = None  # a JSON file that says how the engine computes each feature


SCHEMAS: dict[str, type[CommandConfig]] = {
    "train": TrainConfig,
    "evaluate": EvaluateConfig,
    "bias": BiasConfig,
    "simulate": SimulateConfig,
    "score": ScoreConfig,
    "export": ExportSettings,
}
