"""Runs commands and files."""

import sys

import numpy as np
import onnxruntime
from typer.testing import CliRunner

from dn2onnx.cli import app


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def dn2onnx_command(*arguments):
    """For a process of its own."""
    return [sys.executable, "-m", "dn2onnx", *map(str, arguments)]


def table(detections):
    return np.array([(*d.box, d.class_id, d.score) for d in detections]).reshape(-1, 6)


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    values = session.run(None, {session.get_inputs()[0].name: x})
    return {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}


def run_steps(path, inputs):
    """Each step's outputs, without the states, which are carried from zero."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    first, *ports = session.get_inputs()
    states, steps = {port.name: np.zeros(port.shape, np.float32) for port in ports}, []
    names = [port.name for port in session.get_outputs()]
    for x in inputs:
        outputs = dict(zip(names, session.run(None, {first.name: x, **states}), strict=True))
        states = {name: outputs.pop(f"next_{name}") for name in states}
        steps.append(list(outputs.values()))
    return steps


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)
