"""A provider's verdict counts only for what it ran."""

import json

import onnxruntime
import pytest

import dn2onnx
from tests.support.needs import need
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import cli

IDLE = "AzureExecutionProvider"  # in the usual build, and takes no node of ours


@pytest.fixture(autouse=True)
def idle_provider():
    need(IDLE in onnxruntime.get_available_providers(), IDLE)


def test_a_provider_that_ran_nothing_is_an_error(shapes, labelled):
    for command in (
        ["verify", shapes, *SHAPES_FILES],
        ["detect", shapes, SAMPLE],
        ["eval", shapes, labelled],
        ["bench", shapes],
    ):
        result = cli(*command, "--provider", "azure")
        assert result.exit_code == 2 and "ran none of the network" in result.stderr


def test_the_share_that_a_provider_ran_is_reported(shapes, monkeypatch):
    """No provider here takes part of a graph, so the real profile is edited to say that one did."""
    end_profiling = onnxruntime.InferenceSession.end_profiling

    def credit_all_but_two_convolutions(session):
        with open(path := end_profiling(session), "r+") as file:  # noqa: PTH123
            events = json.load(file)
            kernels = [event["args"] for event in events if "provider" in event.get("args", ())]
            on_cpu = [kernel for kernel in kernels if "Conv" in kernel["op_name"]][:2]
            for kernel in kernels:
                if not any(kernel is other for other in on_cpu):
                    kernel["provider"] = IDLE
            file.seek(0)
            json.dump(events, file)
            file.truncate()
        return path

    monkeypatch.setattr(
        onnxruntime.InferenceSession, "end_profiling", credit_all_but_two_convolutions
    )
    report = dn2onnx.verify(shapes, *SHAPES_FILES, provider="azure")
    assert report.provider_share == pytest.approx(8 / 10)
    assert "ran 80% of the convolutions" in report.summary and "CPU ran 2 nodes" in report.summary
    assert "ran 80%" in cli("detect", shapes, SAMPLE, "--provider", "azure").stderr
