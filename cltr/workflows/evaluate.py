"""`cltr evaluate`: off-policy comparison of a target with the logging policy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cltr.config.schema import EvaluateConfig
from cltr.data.candidates import Candidates
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.ranking.ranker import Ranker, load
from cltr.report.schema import EvaluationReport
from cltr.threads import limit_blas_threads
from cltr.workflows import output_directory
from cltr.workflows.catalogue_target import add_target_items
from cltr.workflows.overlap import HeldOutSessions, select_held_out_sessions
from cltr.workflows.policy_evaluation import evaluate_policy
from cltr.workflows.publish import publish_report
from cltr.workflows.source import ClickSource
from cltr.workflows.summaries import summarize_data, summarize_position_bias
from cltr.workflows.target_column import check_target_column


@limit_blas_threads()
def evaluate(config: EvaluateConfig, ranker: Ranker | None = None, *, quiet: bool = False) -> dict[str, Any]:
    """Evaluate one target, write the report under `config.out` if that is set, and return report.json's content.

    Args:
        config: The command's keys and components.
        ranker: The target's scorer, in place of `config.target.model` or `config.target.column`.
        quiet: Whether to print nothing.
    """
    output_directory.check_output_directory(config)
    target = config.target
    scorer_count = sum(scorer is not None for scorer in (ranker, target.model, target.column))
    if scorer_count > 1 or (scorer_count == 0 and target.policy.uses_scores):
        raise InputError("Name one target: target.model=RUN/model, target.column=NAME or target.policy=uniform.")
    ranker = load(target.model) if target.model is not None else ranker
    if ranker is not None and config.data.feature_columns is None:
        # Each feature keeps its type from training, whichever type this log would suggest.
        features, categories = ranker.preprocessor.feature_names, ranker.preprocessor.category_names
        data = replace(config.data, feature_columns=list(features), categories=list(categories))
        source = ClickSource.load(replace(config, data=data), quiet=quiet, cutoff=config.cutoff)
    else:
        source = ClickSource.load(config, quiet=quiet, cutoff=config.cutoff, target_column=target.column)
    if target.column is not None:
        check_target_column(source, target.column)
    source = add_target_items(source, target.policy, ranker)
    held_out = HeldOutSessions(source.log) if ranker is None else select_held_out_sessions(source, ranker)
    scorer_name = target.model or target.column or ranker or "any order"

    with output_directory.lock_output_directory(config) as directory:
        result = evaluate_policy(
            source,
            held_out.log,
            _create_score_function(source.candidates, ranker, target.column),
            config,
            target_name=f"{config.values['target']['policy']}: {scorer_name}",
            failure=held_out.unresolved_overlap,
            notes=held_out.notes,
        )
        position_bias = None
        if fit := result.cross_fit:
            position_bias = summarize_position_bias(
                fit.full_log_glm, fit.importance_weights.log, source.candidates, source.log
            )
        report = EvaluationReport(
            ingestion=source.dataset.ingestion_report,
            data=summarize_data(source.dataset),
            position_bias=position_bias,
            result=result,
        )
        return publish_report(report, directory, config, quiet=quiet)


def _create_score_function(
    candidates: Candidates, ranker: Ranker | None, column: str | None
) -> Callable[[Array], Array]:
    if ranker is not None:
        return partial(ranker.score_rows, candidates)
    if candidates.target_scores is not None:
        return candidates.target_scores.take
    if column is not None:
        raise InputError(f"target.column={column} needs a table with that column. Use data=table, or target.model.")
    return lambda rows: np.zeros(len(rows))
