"""The report of a training run."""

from functools import partial

import numpy as np

from cltr.click_models.glm import ExaminationGLM
from cltr.config.schema import TrainConfig
from cltr.data.click_log import ClickLog
from cltr.data.dataset import Split
from cltr.data.ragged import Array
from cltr.learners.history import History
from cltr.ranking.importance import compute_permutation_importance
from cltr.ranking.ranker import Ranker
from cltr.report.schema import TrainingReport, TrainingSummary
from cltr.workflows.ground_truth import evaluate_on_labels
from cltr.workflows.policy_evaluation import evaluate_policy
from cltr.workflows.source import ClickSource
from cltr.workflows.summaries import MAX_CURVE_IMPRESSIONS, summarize_data, summarize_position_bias


def build_training_report(
    source: ClickSource,
    splits: Array,
    config: TrainConfig,
    ranker: Ranker,
    *,
    glm: ExaminationGLM,
    training_log: ClickLog,
    training_queries: Array,
    history: History,
    has_validation: bool,
) -> TrainingReport:
    """Evaluate `ranker` on the test sessions, and summarise its training.

    Args:
        source: The whole input.
        splits: [sessions] the `Split` of each session of `source.log`.
        config: The command's keys and components.
        ranker: The trained ranker.
        glm: The examination model that was fitted on `training_log`.
        training_log: The training sessions.
        training_queries: Indices of the queries that permutation importance samples from.
        history: The training curves.
        has_validation: Whether any validation session has a click.
    """
    candidates, log, query_splits = source.candidates, source.log, source.dataset.splits
    test_log = log.select_sessions(splits == Split.TEST)
    test_queries = np.unique(test_log.queries) if query_splits is None else np.flatnonzero(query_splits == Split.TEST)
    test_metrics, production_metrics = evaluate_on_labels(source, test_queries, ranker, graded=config.clicks.graded)
    notes = [] if has_validation else ["No validation session has a click, so the last epoch was kept."]
    true_examination = None
    if source.simulation is not None:
        sample = training_log.sample_sessions(MAX_CURVE_IMPRESSIONS)
        true_examination = source.simulation.simulator.parameters.compute_mean_curve(sample)
    return TrainingReport(
        ingestion=source.dataset.ingestion_report,
        data=summarize_data(source.dataset),
        position_bias=summarize_position_bias(glm, training_log, candidates, log, true_examination),
        result=evaluate_policy(source, test_log, partial(ranker.score_rows, candidates), config, notes=notes),
        learner=config.learner.name,
        split={split.name.lower(): int(np.count_nonzero(splits == split)) for split in Split},
        training=TrainingSummary(config.learner.step_name, history.best, history.selection, history.curves),
        importance=compute_permutation_importance(ranker, candidates, training_queries),
        test=test_metrics,
        production=production_metrics,
    )
