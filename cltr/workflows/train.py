"""`cltr train`: from clicks to a ranker and a verdict on it."""

from dataclasses import dataclass, replace
from pathlib import Path

from cltr.click_models.glm import ExaminationGLM
from cltr.click_models.parameters import compute_position_weights
from cltr.click_models.simulator import compute_gains
from cltr.config.schema import TrainConfig
from cltr.data.dataset import Split
from cltr.data.ragged import Array
from cltr.data.split import split_sessions
from cltr.errors import InputError
from cltr.learners.data_module import ClickDataModule
from cltr.learners.learner import FitResult
from cltr.ranking.ranker import Ranker
from cltr.threads import limit_blas_threads
from cltr.workflows import output_directory
from cltr.workflows.catalogue_target import add_target_items
from cltr.workflows.ground_truth import TrueValidationMetrics
from cltr.workflows.overlap import record_seen_sessions
from cltr.workflows.publish import publish_report
from cltr.workflows.run_record import start_or_resume
from cltr.workflows.source import ClickSource
from cltr.workflows.trainer_setup import ScorerSource, create_trainer_factory, finalize_loggers, log_results
from cltr.workflows.training_report import build_training_report


@dataclass(frozen=True)
class TrainResult:
    ranker: Ranker
    objective: float  # the best value of the `learner.selection` curve, which a sweeper maximises


@limit_blas_threads()
def train(config: TrainConfig, scorer: ScorerSource | None = None, *, quiet: bool = False) -> TrainResult:
    """Train a ranker, evaluate it on the test sessions, and write both under `config.out` if that is set.

    Args:
        config: The command's keys and components.
        scorer: A module, or a function from the input width to one, in place of `config.scorer`.
        quiet: Whether to print nothing.
    """
    is_nonzero_rank = output_directory.is_nonzero_rank(config)
    quiet = quiet or is_nonzero_rank
    # Reading a log can take minutes, so the other inputs are checked first.
    output_directory.check_output_directory(config)
    trainer_factory = create_trainer_factory(config, scorer, quiet=quiet)

    source = load_source(config, quiet=quiet)
    splits = assign_splits(source, config)
    data = create_data_module(source, splits, config)
    with output_directory.lock_output_directory(config) as directory, finalize_loggers(trainer_factory.loggers):
        if directory is not None:
            start_or_resume(directory, config, source)
        result = config.learner.fit(data, trainer_factory)
        ranker = result.ranker
        record_seen_sessions(ranker, source, splits)
        # The model is saved before the evaluation, which can still fail.
        _save_ranker(ranker, directory, config)
        if not is_nonzero_rank:
            report = build_training_report(
                add_target_items(source, config.target.policy, ranker),
                splits,
                config,
                ranker,
                glm=_get_reported_glm(data, result),
                training_log=data.training.indexed_log.log,
                training_queries=data.training.indexed_log.candidate_sets.queries,
                history=result.history,
                has_validation=data.validation is not None,
            )
            ranker.report = publish_report(report, directory, config, quiet=quiet)
            log_results(trainer_factory.loggers, ranker.report, config)
    return TrainResult(ranker, result.history.objective)


def load_source(config: TrainConfig, *, quiet: bool) -> ClickSource:
    """Read or simulate the log, and check that a ranker can be learned from it."""
    source = ClickSource.load(config, quiet=quiet, cutoff=config.cutoff)
    source.raise_for_selected_rows()
    return source if config.target.policy.shows_only_top_items else add_target_items(source, config.target.policy)


def assign_splits(source: ClickSource, config: TrainConfig) -> Array:
    """Return the [sessions] `Split` of each session of `source.log`."""
    if source.dataset.splits is not None:
        return source.dataset.splits[source.log.queries]
    dataset, fractions = replace(source.dataset, log=source.log), config.split
    return split_sessions(dataset, validation=fractions.validation, test=fractions.test, seed=config.seed)


def create_data_module(source: ClickSource, splits: Array, config: TrainConfig) -> ClickDataModule:
    """Estimate the propensities on the training sessions. Only a weighting that uses labels is given them."""
    training, validation = (
        source.condition_on_filter(source.log.select_sessions(splits == split))
        for split in (Split.TRAIN, Split.VALIDATION)
    )
    if not training.clicks.any():
        name = source.dataset.ingestion_report.source
        raise InputError(f"The {training.session_count:,} training sessions of {name} have no click. Give more.")
    uses_labels = config.learner.weights.uses_labels
    data = ClickDataModule(
        replace(source.candidates, labels=None),
        training,
        validation,
        compute_position_weights(config.position_weights, source.log.depth),
        examination=source.estimate_propensities(config.examination, training).examination,
        gains=compute_gains(source.dataset, graded=config.clicks.graded) if uses_labels else None,
    )
    if source.simulation is not None and data.validation is not None:
        data.reference_metrics = TrueValidationMetrics(
            source.simulation.simulator.parameters, data.validation.indexed_log, data.position_weights
        )
    return data


def _get_reported_glm(data: ClickDataModule, result: FitResult) -> ExaminationGLM:
    if result.examination is None:
        return data.glm
    return replace(data.glm, fixed_examination=result.examination, continuation_probability=None)


def _save_ranker(ranker: Ranker, directory: Path | None, config: TrainConfig) -> None:
    if directory is not None:
        with output_directory.replace_results(directory, config) as staging_directory:
            ranker.save(staging_directory / "model")
