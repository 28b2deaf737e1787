"""Real processes on the CPU, over loopback."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.commands import cltr, report_of, start, weights_of

# An odd number of queries, in batches small enough that one process sometimes gets none.
# An epoch is long enough for the sparsity penalty to start within the first.
RUN = (
    "train",
    "data.demo_queries=81",
    "clicks.sessions=2000",
    "learner=prop_dcg",
    "learner.batch_rows=40",
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
)


@pytest.fixture(scope="module")
def single_device_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("single_device_run")
    assert cltr(*RUN, f"out={out}") == 0
    return out


def assert_same_run(directory, single_device_run):
    # Adam would hide a wrong scale of the gradients, but their logged size and the sparsity penalty would not.
    actual, expected = (report_of(out)["training"]["curves"] for out in (directory, single_device_run))
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert actual[name] == pytest.approx(values, rel=1e-4), name
    # The output's bias moves no rank, so its gradient is rounding alone, which Adam amplifies.
    assert np.allclose(weights_of(directory)[:-1], weights_of(single_device_run)[:-1], atol=1e-4)


def test_two_devices_train_as_one_does(single_device_run, tmp_path):
    process = start(*RUN, "trainer.devices=2", f"out={tmp_path}")
    printed, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    assert printed.count("Verdict") == 1
    assert_same_run(tmp_path, single_device_run)


def test_forked_processes_train_both_stages_and_both_towers():
    program = """
import cltr
trainer = {"max_epochs": 2, "accelerator": "cpu", "devices": 2, "strategy": "ddp_fork"}
for learner in ("dr_prop_dcg", "decomposition"):
    report = cltr.train(data={"demo_queries": 81}, clicks={"sessions": 1000}, learner=learner, trainer=trainer).report
    assert len(report["training"]["curves"]["val/ed_dr_dcg"]) == 2
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=200).returncode == 0


def test_two_nodes_train_as_one_does_and_only_the_first_writes(single_device_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    nodes = [
        start(
            *RUN, "trainer.num_nodes=2", f"out={tmp_path}/{rank}", env=os.environ | address | {"NODE_RANK": str(rank)}
        )
        for rank in range(2)
    ]
    outputs = [node.communicate(timeout=300) for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert "Verdict" not in outputs[1][0] and not (tmp_path / "1").exists()
    assert_same_run(tmp_path / "0", single_device_run)
