"""No command loses a file, or leaves one behind."""

import os
import shutil
import signal
import stat
import subprocess
import sys

import pytest
from PIL import Image

import dn2onnx
from dn2onnx import FileError
from dn2onnx.export import writer
from tests.support.needs import need
from tests.support.networks import TWO_HEADS
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import cli, dn2onnx_command, noise, run_onnx

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, links and modes")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["0.png", "0.jpg"])
def test_drawings_replace_only_earlier_drawings(shapes, tmp_path, name):
    val, train = tmp_path / "val", tmp_path / "train"
    for folder in (val, train):
        folder.mkdir()
        Image.open(SAMPLE).convert("RGB").save(folder / name)
    before = contents(tmp_path)
    result = cli("detect", shapes, val, "--draw", train)
    assert result.exit_code == 2 and "--overwrite" in result.stderr
    assert contents(tmp_path) == before
    assert cli("detect", shapes, val, "--draw", train, "--overwrite").exit_code == 0
    assert (train / name).read_bytes() != before[train / name]
    assert cli("detect", shapes, val, "--draw", train).exit_code == 0
    assert cli("detect", shapes, train, "--draw", train, "--overwrite").exit_code == 2


def test_pictures_in_the_folder_of_drawings_are_still_searched(shapes, tmp_path):
    (tmp_path / "drawn").mkdir()
    for name in ("a.png", "drawn/mine.png"):
        shutil.copy(SAMPLE, tmp_path / name)
    for _ in range(2):
        result = cli("detect", shapes, tmp_path, "--draw", tmp_path / "drawn")
        assert result.stdout.count("triangle") == 2
    assert "left out 2 earlier drawings" in result.stderr


def test_an_empty_label_file_is_kept(shapes, tmp_path):
    (tmp_path / "sample.txt").touch()
    assert cli("detect", shapes, SAMPLE, "--labels", tmp_path).exit_code == 2


@pytest.mark.parametrize("name", ["shapes.png", "shapes.onnx"])
def test_the_demo_replaces_nothing_of_the_user_s(tmp_path, name):
    shutil.copy(SAMPLE, tmp_path / name)
    assert cli("demo", "-o", tmp_path).exit_code == 2
    assert contents(tmp_path) == {tmp_path / name: SAMPLE.read_bytes()}
    assert cli("demo", "-o", tmp_path, "--overwrite").exit_code == 0


def test_convert_replaces_only_its_own_exports(make, tmp_path, out):
    other = make(TWO_HEADS)[1]
    before = other.read_bytes()
    with pytest.raises(FileError, match="--overwrite"):
        dn2onnx.convert(*SHAPES_FILES, other)
    assert other.read_bytes() == before
    assert cli("convert", *SHAPES_FILES, "-o", other, "--overwrite").exit_code == 0
    out.touch()
    for _ in range(2):
        assert dn2onnx.convert(*SHAPES_FILES, out).output.read_bytes() == other.read_bytes()


def test_no_input_is_replaced_even_on_request(tmp_path):
    weights = shutil.copy(SHAPES_FILES[1], tmp_path)
    with pytest.raises(FileError, match="also an input"):
        dn2onnx.convert(SHAPES_FILES[0], weights, weights, overwrite=True)


def test_a_companion_never_replaces_an_input(tmp_path):
    names = tmp_path / "labels.txt"
    names.write_bytes(b"a\r\nb\r\nc\r\n")
    with pytest.raises(FileError, match="also an input"):
        dn2onnx.convert(*SHAPES_FILES, tmp_path, names=names, target="triton")
    assert contents(tmp_path) == {names: b"a\r\nb\r\nc\r\n"}


def test_a_companion_that_cannot_be_written_leaves_no_model(tmp_path):
    (tmp_path / "config.pbtxt").mkdir()
    with pytest.raises(FileError, match=r"config\.pbtxt"):
        dn2onnx.convert(*SHAPES_FILES, tmp_path, target="triton")
    assert not contents(tmp_path)


@posix
def test_npu_sidecar_does_not_replace_an_unrelated_file(tmp_path, out):
    private = out.with_suffix(".json")
    private.write_text('{"token": 1}')
    private.chmod(0o600)
    with pytest.raises(FileError, match=r"out\.json: exists.*--overwrite"):
        dn2onnx.convert(*SHAPES_FILES, out, target="npu")
    assert contents(tmp_path) == {private: b'{"token": 1}'}
    dn2onnx.convert(*SHAPES_FILES, out, target="npu", overwrite=True)
    assert set(contents(tmp_path)) == {out, private} and "anchors" in private.read_text()
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


@pytest.mark.parametrize("target", ["npu", "triton", "deepstream", "frigate"])
def test_only_unedited_sidecars_are_replaced(tmp_path, out, target):
    def convert(names, **options):
        (names_file := tmp_path / "classes").write_text("\n".join(names))
        options |= {"target": target, "names": names_file, "verify": False}
        return dn2onnx.convert(*SHAPES_FILES, out, **options)

    convert("abc")
    convert("def", size=96)
    sidecar = convert("ghi", size=128).companions[0]
    assert not list(tmp_path.rglob("*.bak"))
    sidecar.write_text(sidecar.read_text() + "# my edit\n")
    before = contents(tmp_path)
    with pytest.raises(FileError, match=r"your edits.*--overwrite"):
        convert("ghi", size=128)
    assert contents(tmp_path) == before
    convert("ghi", size=128, overwrite=True)
    assert "my edit" not in sidecar.read_text()


def test_result_describes_the_replaced_export(make, out):
    def get_replacement_notes(*sources, **options):
        notes = dn2onnx.convert(*sources, out, verify=False, **options).notes
        return [note for note in notes if note.startswith("replaced")]

    assert get_replacement_notes(*SHAPES_FILES) == get_replacement_notes(*SHAPES_FILES) == []
    assert get_replacement_notes(*SHAPES_FILES, precision="fp16") == [
        "replaced an earlier export that had precision fp32"
    ]
    assert "another cfg, other weights" in get_replacement_notes(*make(TWO_HEADS))[0]
    out.write_text("notes")
    assert "not a readable export" in get_replacement_notes(*SHAPES_FILES, overwrite=True)[0]


@posix
def test_a_replaced_file_keeps_its_mode_and_its_link(shapes, tmp_path, out):
    real = tmp_path / "store" / "v1.onnx"
    real.parent.mkdir()
    shutil.copy(shapes, real).chmod(0o600)
    out.symlink_to(real)
    dn2onnx.convert(*SHAPES_FILES, out, head="raw")
    assert out.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600
    assert dn2onnx.inspect(real).metadata.options.head == "raw"


def test_a_read_only_export_is_kept(shapes, out, lock):
    result = lock(shutil.copy(shapes, out), 0o444)(
        "convert", *SHAPES_FILES, "-o", out, "--head=raw"
    )
    assert result.returncode == 2 and out.read_bytes() == shapes.read_bytes()


def test_a_final_slash_means_a_folder(shapes, tmp_path):
    assert cli("convert", *SHAPES_FILES, "-o", f"{tmp_path}/new/").exit_code == 0
    assert cli("verify", shapes, *SHAPES_FILES, "--junit", f"{tmp_path}/reports/").exit_code == 2
    assert list(contents(tmp_path)) == [tmp_path / "new" / "shapes.onnx"]


def test_two_reports_cannot_share_a_file(shapes, tmp_path):
    names = ["--junit", tmp_path / "X", "--markdown", tmp_path / "a" / ".." / "X"]
    result = cli("verify", shapes, *SHAPES_FILES, *names)
    assert result.exit_code == 2 and "share this file" in result.stderr


@pytest.mark.parametrize("option", ["--junit", "--markdown"])
def test_reports_replace_only_earlier_reports(shapes, tmp_path, option):
    report = tmp_path / "report"
    report.touch()
    command = ["verify", shapes, *SHAPES_FILES, option, report]
    assert cli(*command).exit_code == cli(*command).exit_code == 0
    report.write_text(report.read_text() + "My notes\n")
    assert cli(*command).exit_code == 2 and "My notes" in report.read_text()
    assert cli(*command, "--overwrite").exit_code == 0 and "My notes" not in report.read_text()


@pytest.mark.parametrize("keep", [shutil.move, shutil.copy])
def test_a_large_model_keeps_its_own_weights(make, monkeypatch, tmp_path, out, keep):
    monkeypatch.setattr(writer, "PROTOBUF_LIMIT", 1000)
    text, x = TWO_HEADS.replace("filters=8", "filters=32"), noise(1, 3, 32, 64)
    first = run_onnx(dn2onnx.convert(*make(text), out).output, x)["scores"]
    kept = keep(out, tmp_path / "kept.onnx")
    for seed in (1, 2):
        dn2onnx.convert(*make(text, seed=seed), out)
    assert (run_onnx(kept, x)["scores"] == first).all()
    assert (run_onnx(out, x)["scores"] != first).any()
    assert len(list(tmp_path.glob("*.data"))) == 2


@posix
def test_a_large_model_behind_a_link(monkeypatch, tmp_path, out):
    monkeypatch.setattr(writer, "PROTOBUF_LIMIT", 100_000)
    out.symlink_to(tmp_path / "store" / "v1.onnx")
    dn2onnx.convert(*SHAPES_FILES, out)
    assert dn2onnx.verify(out, *SHAPES_FILES)
    assert dn2onnx.verify(tmp_path / "store" / "v1.onnx", *SHAPES_FILES)


PRINT_FOLDER_MODES = """
import sys, dn2onnx
sys.addaudithook(lambda event, given: event == "os.mkdir" and print(oct(given[1])))
dn2onnx.convert(*sys.argv[1:], verify=False)
"""


def test_scratch_folders_inherit_their_permissions(out):
    """Windows turns a mode of 0o700 into an owner-only ACL, which a renamed file would keep."""
    command = [sys.executable, "-B", "-c", PRINT_FOLDER_MODES, *SHAPES_FILES, out]
    modes = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert set(modes.split()) == {"0o777"}


SIGNAL_ON_IMPORT = """
import os, signal, sys
number, module = int(sys.argv.pop(1)), sys.argv.pop(1)
signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)

def on_call(frame, event, _):
    if event == "call":
        sys.setprofile(None)
        signal.raise_signal(number)

def on_event(event, arguments):
    # With a path, the event comes just before an extension module starts and calls back.
    if event == "import" and arguments[0].endswith(module) and arguments[1]:
        sys.setprofile(on_call)

sys.addaudithook(on_event)
"""
CONVERT = {
    "command": "import dn2onnx.__main__",
    "python": "import dn2onnx; dn2onnx.convert(*sys.argv[2:4], sys.argv[5])",
}


@posix
@pytest.mark.parametrize("module", ["onnx_cpp2py_export", "onnxruntime_pybind11_state"])
@pytest.mark.parametrize(
    ("name", "caller"),
    [("SIGTERM", "command"), ("SIGHUP", "command"), ("SIGINT", "command"), ("SIGTERM", "python")],
)
def test_a_signal_leaves_nothing_behind(shapes, tmp_path, out, module, name, caller):
    number = signal.Signals[name]
    shutil.copy(shapes, out)
    script = [sys.executable, "-c", SIGNAL_ON_IMPORT + CONVERT[caller], str(number.value), module]
    command = [*script, "convert", *SHAPES_FILES, "-o", out]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (-number, "")
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == shapes.read_bytes()


@posix
def test_a_program_s_own_signal_handlers_stay(out):
    seen = []

    def look(*_):
        seen.append(signal.getsignal(signal.SIGHUP))

    earlier, on_term = (
        signal.signal(signal.SIGHUP, signal.SIG_IGN),
        signal.getsignal(signal.SIGTERM),
    )
    try:
        dn2onnx.convert(*SHAPES_FILES, out, progress=look)
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert set(seen) == {signal.SIG_IGN} and signal.getsignal(signal.SIGTERM) == on_term


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", *SHAPES_FILES, "--json"]], ids=str)
def test_a_full_stdout_is_one_line_and_status_2(arguments):
    need(sys.platform == "linux", "Linux")
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = dn2onnx_command(*arguments)
        result = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert result.returncode == 2
    assert result.stderr == "error: cannot print the result: No space left on device\n"


@posix
def test_a_closed_pipe_is_not_a_failed_gate(shapes):
    reading, writing = os.pipe()
    os.close(reading)
    command = dn2onnx_command("verify", shapes, *SHAPES_FILES)
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (result.returncode, result.stderr) == (2, b"")


def test_a_bug_is_not_a_failed_gate():
    script = "import dn2onnx; dn2onnx.inspect = None; import dn2onnx.__main__"
    command = [sys.executable, "-c", script, "inspect", "a.cfg"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 3 and "Traceback" in result.stderr


@pytest.mark.parametrize("limit", [writer.PROTOBUF_LIMIT, 100_000], ids=["one file", "two"])
def test_names_that_are_not_utf_8(monkeypatch, labelled, tmp_path, limit):
    need(sys.platform == "linux", "Linux")
    monkeypatch.setattr(writer, "PROTOBUF_LIMIT", limit)
    name = os.fsdecode("modèle".encode("latin-1"))
    folder = labelled.rename(tmp_path / name)
    out = folder / f"{name}.onnx"
    for command in (
        ["convert", *SHAPES_FILES, "-o", out],
        ["verify", out, *SHAPES_FILES, "--junit", folder / "a.xml", "--markdown", folder / "a.md"],
        ["detect", out, folder, "--json"],
        ["eval", out, folder, "--min-map", 1],
        ["bench", out, "--rounds", 2],
        ["inspect", out],
    ):
        assert cli(*command).exit_code == 0
