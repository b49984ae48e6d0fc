"""Optional programs and data."""

import importlib.util
import os

import pytest

from tests.support.paths import CASES


def need(present, what):
    """Skips a test whose optional program or data is missing, except where .ci/run runs it."""
    if not present:
        (pytest.fail if os.environ.get("DN2ONNX_TEST_ALL") else pytest.skip)(f"needs {what}")


def case(pattern):
    need(CASES.is_dir(), "../shared/cases")
    return next(CASES.glob(pattern))


def trained(name):
    return case(f"trained/{name}/*.cfg"), case(f"trained/{name}/*.weights")


def need_module(name):
    need(importlib.util.find_spec(name), f"{name}, from an optional extra")
