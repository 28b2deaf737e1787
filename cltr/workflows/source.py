"""The clicks that a command works on: read from a log, or simulated from a judged set."""

from dataclasses import dataclass, replace

import numpy as np

from cltr.click_models.clicked_sessions import weight_clicked_sessions
from cltr.click_models.simulator import Simulation, simulate_clicks
from cltr.config.schema import SimulateConfig
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.dataset import Dataset
from cltr.errors import InputError
from cltr.propensity.estimators import FixedPropensities, PropensityEstimator, PropensityInputs
from cltr.report.console import print_ingestion_report, print_line
from cltr.workflows.validity import Validity, check_log


@dataclass(frozen=True, eq=False)
class ClickSource:
    dataset: Dataset
    log: ClickLog  # down to the cutoff
    simulation: Simulation | None
    validity: Validity

    @staticmethod
    def load(
        config: SimulateConfig, *, quiet: bool, cutoff: int | None = None, target_column: str | None = None
    ) -> ClickSource:
        """Read the log, or simulate one on a judged set, and check that it can support estimates."""
        dataset = config.data.read_dataset(target_column)
        simulation, validity, notes = None, Validity(), dataset.ingestion_report.notes
        if dataset.log is None:
            simulation = simulate_clicks(dataset, config.clicks, config.logging, config.seed)
            dataset = simulation.dataset
            users, logging = (type(component).__name__ for component in (config.clicks, simulation.policy))
            notes.append(f"Simulated {config.clicks.sessions:,} sessions of {users} users under {logging} logging.")
        else:
            log, validity = check_log(dataset.candidates, dataset.log, dataset.ingestion_report, cutoff)
            dataset = replace(dataset, log=log)
        assert dataset.log is not None
        log = dataset.log.truncate_depth(cutoff)
        if dropped := len(dataset.log.rows) - len(log.rows):
            notes.append(f"{dropped:,} impressions lie past cutoff={cutoff} and were left out.")
            if log.shown_only and (np.diff(dataset.log.offsets) == dataset.candidates.sizes[dataset.log.queries]).all():
                # Each session showed all of its query's rows, so those past the cutoff are its unshown candidates.
                log = replace(log, shown_only=False)
            elif log.shown_only:
                notes.append(
                    "Sessions of one query showed different items, so a target can only reorder those above the cutoff."
                )
        if not log.clicks.any():
            remedy = "Raise cutoff." if dataset.log.clicks.any() else "Raise clicks.sessions or clicks.noise."
            raise InputError(f"{dataset.ingestion_report.source} gives no click to work with. {remedy}")
        if not quiet:
            if validity.failure:
                print_line(f"This log cannot support a verdict. {validity.failure}", "bold yellow")
            print_ingestion_report(dataset.ingestion_report)
        return ClickSource(dataset, log, simulation, validity)

    @property
    def candidates(self) -> Candidates:
        return self.dataset.candidates

    def condition_on_filter(self, log: ClickLog) -> ClickLog:
        """Weight a part of this source's log, where it holds only the sessions with a click."""
        if not self.validity.clicked_only or not log.clicks.any():
            return log
        return weight_clicked_sessions(self.candidates, log)

    def estimate_propensities(self, estimator: PropensityEstimator, log: ClickLog) -> FixedPropensities:
        """Apply `estimator` to `log`, the part of this source that may be learned from."""
        truth = None if self.simulation is None else self.simulation.simulator.parameters
        return estimator.estimate_propensities(PropensityInputs(self.candidates, log, self.log.depth, truth))

    def raise_for_selected_rows(self) -> None:
        """A curve or a ranker from rows that were selected by their clicks would be wrong."""
        if self.validity.has_selected_rows:
            raise InputError(f"{self.dataset.ingestion_report.source} cannot be learned from. {self.validity.failure}")
