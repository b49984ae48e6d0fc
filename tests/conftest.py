import os
import shutil
import subprocess
import sys

import pytest

import dn2onnx
from tests.support.needs import case, need
from tests.support.networks import cfg_text
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.running import cli, dn2onnx_command
from tests.support.synthetic import write_weights


def pytest_configure():
    """For the workers: their BLAS threads would spin against each other, and double the time."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def make(tmp_path):
    """Writes a compactly spelled cfg with seeded weights, and returns both paths."""

    def make(compact, name="net", **options):
        cfg = tmp_path / f"{name}.cfg"
        cfg.write_text(cfg_text(compact))
        return cfg, write_weights(cfg, cfg.with_suffix(".weights"), **options)

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The bundled model's default export. Do not change it."""
    return dn2onnx.convert(*SHAPES_FILES, tmp_path_factory.mktemp("shapes") / "shapes.onnx").output


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Forty labelled pictures of shapes."""
    folder = tmp_path_factory.mktemp("scenes")
    script = ROOT / "models" / "draw_shapes.py"
    subprocess.run([sys.executable, script, folder, "--count", "40", "--seed", "7"], check=True)
    return folder


@pytest.fixture
def labelled(shapes, tmp_path):
    """A folder with the sample picture, labelled with what the model finds in it."""
    folder = tmp_path / "set"
    cli("detect", shapes, SAMPLE, "--labels", folder)
    shutil.copy(SAMPLE, folder)
    return folder


@pytest.fixture
def lock():
    """Makes a folder unreadable, and returns what runs a command to which that applies."""
    locked, prefix = [], []
    need(os.name == "posix", "POSIX permissions")
    if os.geteuid() == 0:
        need(shutil.which("setpriv"), "setpriv, to give up root's right to read everything")
        prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]

    def run(*arguments):
        command = [*prefix, *dn2onnx_command(*arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def lock(path, mode=0):
        path.chmod(mode)
        locked.append(path)
        return run

    yield lock
    for path in locked:
        path.chmod(0o700)


@pytest.fixture(
    scope="module",
    params=["pjreddie/yolov2", "pjreddie/yolov3", "alexeyab/yolov4", "alexeyab/yolov7-tiny"],
)
def family(request, tmp_path_factory):
    """A stock cfg, with seeded weights."""
    cfg = case(f"zoo/{request.param}.cfg")
    weights = write_weights(cfg, tmp_path_factory.mktemp("family") / "w")
    yield cfg, weights
    weights.unlink()
