"""Estimators and their inputs for tests."""

import numpy as np

from cltr.config.builder import ConfigBuilder
from cltr.config.options import SearchPath
from cltr.config.schema import EvaluateConfig
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.evaluation.inputs import Estimator, EstimatorInputs
from cltr.evaluation.predictions import Predictions

# Every file of conf/evaluation/estimators/, by name.
ESTIMATORS: dict[str, Estimator] = ConfigBuilder(SearchPath(), EvaluateConfig).build_config({}).evaluation.estimators


def build_inputs(importance: ImportanceWeights, model) -> EstimatorInputs:
    """Return inputs whose predictions are those of the fixed `model`."""
    predictions = Predictions.from_model(importance, model)
    return EstimatorInputs(importance, predictions, predictions, np.arange(importance.log.session_count) % 2)


def compute_value(name: str, inputs: EstimatorInputs) -> float:
    return ESTIMATORS[name].estimate_value(inputs).terms.mean()
