"""`cltr simulate`: clicks from a judged set, as tables that `data=table` reads."""

from cltr.config.schema import SimulateConfig
from cltr.data.dataset_output import write_tables
from cltr.data.sources import TableSource
from cltr.errors import InputError
from cltr.report.console import print_line
from cltr.report.sentences import describe_data
from cltr.workflows import output_directory
from cltr.workflows.source import ClickSource
from cltr.workflows.summaries import summarize_data


def simulate(config: SimulateConfig, *, quiet: bool = False) -> None:
    if isinstance(config.data, TableSource):
        raise InputError("This data= is a log already. Simulate from data=demo, letor, yahoo or svmlight.")
    output_directory.check_output_directory(config)
    source = ClickSource.load(config, quiet=quiet)
    if source.simulation is None:
        raise InputError(
            f"{config.data.path} has a .position file, so it is a log already. Simulate from a judged set."
        )
    with output_directory.lock_output_directory(config) as directory:
        assert directory is not None, "the command line always names a directory"
        with output_directory.replace_results(directory, config) as staging_directory:
            write_tables(source.dataset, staging_directory)
    print_line(describe_data(summarize_data(source.dataset)))
    print_line(f"Wrote {directory}. Read it with data=table data.path={directory}")
