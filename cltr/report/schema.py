"""The report of each command. `to_json_value` maps the fields to the keys of report.json, which are stable."""

from dataclasses import dataclass, field

from cltr.data.dataset import IngestionReport
from cltr.data.ragged import Array
from cltr.evaluation.diagnostics import Diagnostics
from cltr.evaluation.intervals import Interval
from cltr.evaluation.verdict import EstimateRow, Evaluation
from cltr.propensity.drift import DriftResult
from cltr.propensity.model_comparison import ClickModelScore


@dataclass(frozen=True)
class DataSummary:
    """Counts over the whole input, and its feature names."""

    sessions: int
    queries: int
    rows: int
    clicks: int
    features: list[str]


@dataclass(frozen=True)
class CurveInterval:
    """The [positions] bounds of a 95% interval."""

    low: Array
    high: Array


@dataclass(frozen=True)
class PositionBias:
    """Mean examination curves: [positions], relative to the first position, and NaN at a position never shown."""

    examination: Array
    examination_by_context: dict[str, Array]
    drift: DriftResult | None  # None for a log without times
    examination_interval: CurveInterval | None = None  # None if the propensities were fixed
    true_examination: Array | None = None  # of a simulation


@dataclass(frozen=True)
class CurveEstimate:
    """One propensity estimator's [positions] curve, and its 95% interval if it has one."""

    examination: Array
    low: Array | None
    high: Array | None


@dataclass(frozen=True)
class MissingCurve:
    """The result of a propensity estimator that cannot run on the log."""

    examination: None
    reason: str


@dataclass(frozen=True)
class TrustBiasSummary:
    """P(click at k) = alpha[k] · relevance + beta[k], with examination included."""

    detected: bool
    alpha: Array | None = field(default=None, metadata={"key": "slope"})
    beta: Array | None = field(default=None, metadata={"key": "floor"})
    reason: str | None = None  # why it was not estimated


@dataclass(frozen=True)
class TrueValues:
    """The exact policy values in a simulation."""

    target: float = field(metadata={"key": "value"})
    logging: float


@dataclass(frozen=True, kw_only=True)
class EvaluationResult:
    """The off-policy comparison of a target with the logging policy.

    If the log cannot support a verdict, `failure` gives the reason, `uplift` is NaN and the later fields are None.
    """

    scope: str  # "shown_items" or "all_candidates"
    clicked_sessions_only: bool
    verdict: str  # "better", "worse" or "cannot tell"
    uplift: Interval
    estimates: dict[str, EstimateRow]
    advice: list[str]
    failure: str | None = None
    logging_value: Interval | None = field(default=None, metadata={"key": "logging"})
    diagnostics: Diagnostics | None = field(default=None, metadata={"key": "evaluation"})
    true_values: TrueValues | None = field(default=None, metadata={"key": "truth"})
    cross_fit: Evaluation | None = field(default=None, repr=False, metadata={"exclude": True})


@dataclass(frozen=True)
class RankingMetrics:
    """Ranking quality on relevance labels."""

    ndcg: float = field(metadata={"key": "ndcg@10"})
    dcg: float
    average_rank: float = field(metadata={"key": "avg_rank"})
    query_count: int = field(metadata={"key": "queries"})
    excluded_query_count: int = field(metadata={"key": "left_out"})  # with one item or no relevant item


@dataclass(frozen=True)
class TrainingSummary:
    """The training curves, each with one value per `step`: an epoch, a boosting round or a value of C."""

    step: str
    best_epoch: int
    selection: str | None  # the curve that `best_epoch` maximises
    curves: dict[str, list[float]]


@dataclass(frozen=True, kw_only=True)
class Report:
    """The fields that every command reports."""

    command: str
    ingestion: IngestionReport = field(metadata={"key": "reading"})
    data: DataSummary
    position_bias: PositionBias | None = field(default=None, metadata={"inline": True})


@dataclass(frozen=True, kw_only=True)
class EvaluationReport(Report):
    """The report of `cltr evaluate`. `position_bias` is None if `result.failure` is set."""

    command: str = "evaluate"
    result: EvaluationResult = field(metadata={"inline": True})


@dataclass(frozen=True, kw_only=True)
class TrainingReport(EvaluationReport):
    """The report of `cltr train`."""

    command: str = "train"
    learner: str
    split: dict[str, int]  # the session count of each split
    training: TrainingSummary
    importance: dict[str, float]  # each feature's share of the permutation importance
    test: RankingMetrics | None = None  # of the trained ranker, if the test queries have labels
    production: RankingMetrics | None = None  # of the logging ranker on the same queries


@dataclass(frozen=True, kw_only=True)
class BiasReport(Report):
    """The report of `cltr bias`."""

    command: str = "bias"
    position_bias: PositionBias = field(metadata={"inline": True})
    identified: bool
    curves: dict[str, CurveEstimate | MissingCurve]  # by propensity estimator
    trust: TrustBiasSummary
    click_models: dict[str, ClickModelScore]  # best first
    advice: list[str]
