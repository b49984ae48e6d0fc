"""Any device takes part through folders of inputs and outputs. Here onnxruntime plays it."""

import shlex
import shutil

import numpy as np
import pytest

import dn2onnx
from dn2onnx import Dn2OnnxWarning, FileError, OptionError
from tests.support.editing import disown
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import cli, run_onnx


def as_npy(run, outputs):
    for name, x in outputs.items():
        np.save(run / f"{name}.npy", x)


def as_bytes(run, outputs):
    for name, x in outputs.items():
        x.tofile(run / f"{name}.bin")


def as_trtexec(run, outputs):
    """In no fixed order, and with the six digits of a C++ stream."""
    tensors = [
        f'{{ "name" : "{name}"\n  , "dimensions" : "{"x".join(map(str, x.shape))}"\n'
        f'  , "values" : [ {", ".join(f"{value:g}" for value in x.flat)} ]\n  }}\n'
        for name, x in reversed(outputs.items())
    ]
    (run / "outputs.json").write_text(f"[\n  {', '.join(tensors)}]\n")


def on_device(model, folder, save=as_npy, change=lambda outputs: outputs):
    for run in folder.iterdir():
        (saved,) = run.glob("i*.npy")
        x = np.load(saved)
        assert x.tobytes() == saved.with_suffix(".bin").read_bytes()
        save(run, change(run_onnx(model, x)))


def round_trip(model, folder, *device, images=None, **options):
    dn2onnx.verify(model, *SHAPES_FILES, write_inputs=folder, images=images)
    on_device(model, folder, *device)
    return dn2onnx.verify(model, *SHAPES_FILES, read_outputs=folder, **options)


def with_scores(change):
    return lambda outputs: outputs | {"scores": change(outputs["scores"])}


@pytest.mark.parametrize("save", [as_npy, as_bytes, as_trtexec])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"head": "raw", "size": "dynamic", "batch": "dynamic"},
        {"head": "nms", "input": "image", "batch": 3, "color_order": "bgr"},
        {"target": "opencv"},
        {"target": "boxes-confs", "precision": "fp16"},
    ],
    ids=str,
)
def test_a_device_that_is_right_passes(tmp_path, out, save, options):
    dn2onnx.convert(*SHAPES_FILES, out, verify=False, **options)
    report = round_trip(out, tmp_path / "run", save, images=SAMPLE if "input" in options else None)
    assert report and "on the device" in report.summary and "not run" in report.summary


@pytest.mark.parametrize("save", [as_npy, as_bytes, as_trtexec])
@pytest.mark.parametrize("change", [lambda x: x * 1.01, lambda x: x * np.nan, lambda x: x - np.inf])
def test_a_device_that_is_wrong_fails_with_the_usual_reports(shapes, tmp_path, save, change):
    folder, junit = tmp_path / "run", tmp_path / "a.xml"
    assert cli("verify", shapes, *SHAPES_FILES, "--write-inputs", folder).exit_code == 0
    on_device(shapes, folder, save, with_scores(change))
    result = cli("verify", shapes, *SHAPES_FILES, "--read-outputs", folder, "--junit", junit)
    assert result.exit_code == 1 and "<failure" in junit.read_text()


def test_another_tool_s_file_on_a_device(tmp_path, out):
    dn2onnx.convert(*SHAPES_FILES, out, batch="dynamic")
    disown(out)
    assert round_trip(out, tmp_path / "run", as_bytes)


def test_the_device_s_precision_is_stated(shapes, tmp_path):
    def in_halves(outputs):
        return {name: x.astype(np.float16) for name, x in outputs.items()}

    assert not round_trip(shapes, tmp_path / "run", as_bytes, in_halves)
    assert dn2onnx.verify(shapes, *SHAPES_FILES, read_outputs=tmp_path / "run", precision="fp16")


def test_a_quantised_device_is_judged_by_its_detections(shapes, scenes, tmp_path, out):
    dn2onnx.convert(*SHAPES_FILES, out, precision="int8", calibration=scenes, verify=False)
    folder, pictures = tmp_path / "run", sorted(scenes.glob("*.png"))[:8]
    dn2onnx.verify(shapes, *SHAPES_FILES, write_inputs=folder, images=pictures)

    def judged(change):
        on_device(out, folder, as_npy, change)
        return dn2onnx.verify(shapes, *SHAPES_FILES, read_outputs=folder, precision="int8")

    assert judged(lambda outputs: outputs).agreement > 0.9
    assert judged(lambda outputs: outputs)
    assert judged(with_scores(lambda x: x[..., ::-1])).first_failure.name == "detections"
    assert judged(with_scores(lambda x: x * 0.8)).first_failure.name == "their scores"
    assert judged(lambda x: x | {"boxes": x["boxes"] + 3}).first_failure.name == "their boxes"
    assert (
        round_trip(shapes, tmp_path / "one", images=SAMPLE, precision="int8").verdict
        == "inconclusive"
    )


def test_only_the_outputs_come_back(shapes, tmp_path):
    folder = tmp_path / "run"
    round_trip(shapes, folder, images=[SAMPLE, shutil.copy(SAMPLE, tmp_path)])
    for path in folder.glob("*/images.*"):
        path.unlink()
    with pytest.raises(FileError, match="repeat the --images"):
        dn2onnx.verify(shapes, *SHAPES_FILES, read_outputs=folder)
    assert dn2onnx.verify(
        shapes, *SHAPES_FILES, read_outputs=folder, images=[SAMPLE, tmp_path / SAMPLE.name]
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / "scores.npy").unlink(), "has no scores.npy"),
        (lambda run: (run / "scores.npy").write_bytes(b""), "cut short"),
        (lambda run: np.save(run / "scores.npy", np.array([{}])), "not a NumPy array"),
        (lambda run: np.save(run / "scores.npy", np.zeros(150, np.int8)), "dequantised"),
        (lambda run: (run / "scores.bin").write_bytes(bytes(7)), "has 7 bytes"),
        (lambda run: (run / "scores.bin").write_bytes(bytes(600)), "an earlier run"),
        (lambda run: (run / "a.json").write_text('[{"dimensions" : "1x2", "va'), "cut short"),
        (lambda run: np.save(run / "images.npy", np.zeros(3)), "but the file takes"),
        (shutil.rmtree, "has no folders"),
    ],
)
def test_what_cannot_be_read_is_named(shapes, tmp_path, damage, message):
    round_trip(shapes, tmp_path / "run")
    damage(tmp_path / "run" / "0")
    with pytest.raises(FileError, match=message):
        dn2onnx.verify(shapes, *SHAPES_FILES, read_outputs=tmp_path / "run")


def test_outputs_in_another_order_of_axes_fail(shapes, tmp_path):
    report = round_trip(shapes, tmp_path / "run", as_npy, with_scores(lambda x: x.swapaxes(1, 2)))
    assert not report and "has the shape [1, 3, 50]" in report.summary


def test_writing_inputs_loses_nothing(shapes, tmp_path):
    folder = tmp_path / "run"
    round_trip(shapes, folder)
    with pytest.raises(FileError, match="--overwrite"):
        dn2onnx.verify(shapes, *SHAPES_FILES, write_inputs=folder, seed=1)
    with pytest.warns(Dn2OnnxWarning, match="left from an earlier run"):
        dn2onnx.verify(shapes, *SHAPES_FILES, write_inputs=folder, seed=1, overwrite=True)
    assert not dn2onnx.verify(shapes, *SHAPES_FILES, read_outputs=folder)
    with pytest.raises(OptionError, match="runs nothing here"):
        dn2onnx.verify(shapes, *SHAPES_FILES, write_inputs=folder, read_outputs=folder)


def test_the_commands_for_trtexec(tmp_path, out):
    dn2onnx.convert(*SHAPES_FILES, out, precision="fp16", batch="dynamic", verify=False)
    folder, pictures = tmp_path / "my c:run", [SAMPLE, shutil.copy(SAMPLE, tmp_path)]
    report = dn2onnx.verify(out, *SHAPES_FILES, write_inputs=folder, images=pictures)
    first, second = map(shlex.split, report.commands)
    assert first[:5] == [
        "trtexec",
        f"--onnx={out}",
        "--noTF32",
        "--stronglyTyped",
        f"--saveEngine={folder / '0.engine'}",
    ]
    assert second[1:] == [
        f"--loadEngine={folder / '0.engine'}",
        "--shapes=images:2x3x160x160",
        f"--loadInputs='images':{folder / '1' / 'images.bin'}",
        f"--exportOutput={folder / '1' / 'outputs.json'}",
    ]
    assert (
        report.commands[1]
        in cli(
            "verify",
            out,
            *SHAPES_FILES,
            "--write-inputs",
            folder,
            "--images",
            pictures[0],
            "--images",
            pictures[1],
        ).stdout
    )


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_trtexec_commands_have_no_precision_flag(shapes, tmp_path, precision):
    report = dn2onnx.verify(shapes, *SHAPES_FILES, write_inputs=tmp_path, precision=precision)
    assert report.commands and not {"--fp16", "--int8"} & {*shlex.split(report.commands[0])}
    assert f"convert with --precision {precision} --runtime tensorrt" in report.summary
