"""Layers with state: against Darknet, in every form of export, and from frame to frame."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import dn2onnx
from dn2onnx import CfgError, FileError, OptionError, reference
from dn2onnx.darknet.model import load_model
from dn2onnx.options import Options
from tests.support.editing import Edit, disown, props
from tests.support.needs import case, need_module
from tests.support.networks import CONV, DOWN, HEAD, TRACKER
from tests.support.paths import ROOT, SAMPLE
from tests.support.recording import find
from tests.support.running import cli, noise, run_steps, table
from tests.support.synthetic import header, write_weights
from tests.support.videos import FRAMES, SCENE, film

RECORDINGS = list(find(ROOT / "tests" / "recurrent_recordings"))
each_recording = pytest.mark.parametrize("recording", RECORDINGS, ids=lambda r: r.path.stem)
ignoring_warnings = pytest.mark.filterwarnings("ignore::dn2onnx.Dn2OnnxWarning")
PICTURES = f"[net] width=8 height=6 channels=3 {CONV}"
TEXT = "[net] inputs=12 {} [connected] output=7 activation=linear [softmax]"
LSTM = "[conv_lstm] output=8 pad=1"
FORK, ORIGINAL, OLD = (0, 2, 5), (0, 2, 0), (0, 1, 0)


def test_all_recordings_are_present():
    assert len(RECORDINGS) == 28


@each_recording
@ignoring_warnings
def test_the_reference_follows_darknet(recording, tmp_path):
    model = load_model(
        recording.cfg, recording.weights(tmp_path), Options(dialect=recording.meta["dialect"])
    )
    states, errors = [], {}

    def compute(layer, params, *inputs):
        step = reference.recurrent.advance(layer, params, *inputs)
        errors[layer.index] = recording.error(layer.index, step.output)
        return step

    for x in recording.steps():
        _, states = reference.time_step(model.with_states(states), x, compute)
    assert max(errors.values()) < 1e-5


@each_recording
@ignoring_warnings
@pytest.mark.parametrize("options", [{}, {"opset": 11, "batchnorm": "keep"}], ids=str)
def test_exports_follow_darknet(recording, tmp_path, out, options):
    sources, dialect = (recording.cfg, recording.weights(tmp_path)), recording.meta["dialect"]
    assert dn2onnx.convert(*sources, out, dialect=dialect, head="raw", **options).verification
    (output,) = run_steps(out, recording.steps())[-1]
    assert recording.error(recording.meta["outputs"][0], output) < 1e-4


@pytest.mark.parametrize(
    "name",
    [
        *(f"stock-pjreddie/{name}" for name in ("rnn", "gru")),
        *(f"stock-alexeyab/{name}" for name in ("crnn.train", "gru", "lstm.train", "rnn.train")),
        "stock-alexeyab/yolov3-tiny_occlusion_track",
    ],
)
def test_stock_cfgs(tmp_path, out, name):
    cfg, dialect = case(f"unrecorded/{name}.cfg"), re.findall("stock-([a-z]+)", name)[0]
    result = dn2onnx.convert(cfg, write_weights(cfg, tmp_path / "w", dialect), out)
    assert result.verification and result.metadata.options.dialect == dialect


@pytest.mark.parametrize(
    "options",
    [
        {"head": "nms", "input": "image", "batch": 2},
        {"size": "dynamic", "batch": "dynamic", "target": "tensorrt"},
        {"precision": "fp16", "head": "raw"},
        {"precision": "int8", "score_threshold": 0.1},
        {"precision": "int8", "target": "tensorrt", "score_threshold": 0.1},
        {"target": "onnxruntime"},
        {"target": "triton"},
        {"until": 2},
    ],
    ids=str,
)
def test_every_form_of_export_carries_state(make, scenes, out, options):
    calibration = scenes if options.get("precision") == "int8" else None
    result = dn2onnx.convert(*make(TRACKER), out, calibration=calibration, **options)
    assert result.verification and "followed the state" in result.verification.summary
    count = 1 if "until" in options else 3
    states = [(f"state{number}", "float32") for number in range(count)]
    assert [port[:2] for port in result.inputs[1:]] == states
    assert [port[:2] for port in result.outputs[-count:]] == [(f"next_{a}", b) for a, b in states]
    assert dn2onnx.bench(result.output, rounds=2)
    if options.get("target") == "triton":
        assert 'output { name: "next_state2"' in result.companions[0].read_text()
    if "size" in options:
        assert "--optShapes=images:1x3x32x32,state0:1x4x8x8,state1:1x8x8x8," in result.config


@pytest.mark.parametrize("runtime", ["openvino", "opencv"])
def test_other_runtimes_carry_state(make, out, runtime):
    need_module({"opencv": "cv2"}.get(runtime, runtime))
    sources = make(TRACKER)
    assert dn2onnx.verify(dn2onnx.convert(*sources, out).output, *sources, runtime=runtime)


@pytest.mark.parametrize("activation", ["tanh", "leaky", "linear"])
def test_the_gpu_s_bottleneck(make, out, activation):
    """By hand from its source, with weights that make each part a plain sum of its channels."""

    def ones(params):
        for name, values in params[0].items():
            values[...] = 0.5 if name.endswith("weights") else 0

    layer = f"[conv_lstm] output=2 size=1 bottleneck=1 shortcut=1 lstm_activation={activation}"
    with pytest.warns(dn2onnx.Dn2OnnxWarning, match="no recording of Darknet covers it"):
        sources = make(f"[net] width=1 height=1 channels=2 {layer}", edit=ones)
        assert dn2onnx.convert(*sources, out).verification
    squash = {"tanh": np.tanh, "leaky": lambda v: max(v, v / 10), "linear": float}[activation]
    h = c = 0.0
    inputs = [0.6, -0.9, 0.2]
    outputs = run_steps(out, [np.full((1, 2, 1, 1), x, np.float32) for x in inputs])
    for x, (y,) in zip(inputs, outputs, strict=True):
        joined = squash(h + x)
        gate = 1 / (1 + np.exp(-joined))
        c = gate * c + gate * squash(joined)
        h = gate * squash(c)
        np.testing.assert_allclose(y.ravel(), [h + joined, h], atol=1e-6)


def test_files_of_2015_hold_the_parts_transposed(make, tmp_path):
    cfg, weights = make(TEXT.format("[rnn] output=5 hidden=5"))
    model, old = load_model(cfg, weights), tmp_path / "old.weights"
    arrays = (values.T.tobytes() for params in model.params for values in params.values())
    old.write_bytes(header((10**9, 10**9, 0)) + b"".join(arrays))
    np.testing.assert_equal(load_model(cfg, old).params, model.params)


@pytest.mark.parametrize(
    ("layer", "version", "outcome"),
    [
        ("[lstm] output=4", FORK, "alexeyab"),
        ("[lstm] output=4", ORIGINAL, "pjreddie"),
        ("[gru] output=4 tanh=1", OLD, "pjreddie"),
        ("[rnn] output=4 hidden=4", OLD, "alexeyab"),
        ("[lstm] output=4", OLD, None),
        ("[gru] output=4", (0, 0, 0), None),
        ("mosaic=1 [lstm] output=4", OLD, None),
        ("[gru] output=4 tanh=1", FORK, None),
        ("[lstm] output=4 [connected] activation=gelu", ORIGINAL, None),
        ("[rnn] output=4 hidden=4 shortcut=1", ORIGINAL, None),
    ],
)
@ignoring_warnings
def test_the_order_of_gates_is_never_guessed(make, out, layer, version, outcome):
    sources = make(TEXT.format(layer), dialect="alexeyab", version=version)
    if outcome:
        assert dn2onnx.convert(*sources, out).metadata.options.dialect == outcome
        return
    with pytest.raises(CfgError, match="choose --dialect"):
        dn2onnx.convert(*sources, out)
    assert dn2onnx.convert(*sources, out, dialect="alexeyab").verification


def test_pjreddie_s_gpu_ignores_an_rnn_s_shortcut(make):
    cfg, _ = make(TEXT.format("[rnn] output=4 hidden=4 shortcut=1"))
    assert dn2onnx.inspect(cfg, dialect="pjreddie-cpu").network.layers[0].shortcut
    with pytest.warns(dn2onnx.Dn2OnnxWarning, match="ignores it on the GPU"):
        assert not dn2onnx.inspect(cfg, dialect="pjreddie").network.layers[0].shortcut


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ("[history]", "keeps none for the next"),
        (f"{LSTM} stride=2", "a stride shrinks the state"),
        ("[crnn] output=4 hidden=4", "padding changes the state's size"),
        (f"{LSTM} size=2", "padding changes the state's size"),
        (f"{LSTM} xnor=1", "no defined result"),
        (f"{LSTM} groups=3", "must divide"),
        (f"{LSTM} lstm_activation=relu", "not one of tanh, leaky, linear"),
        ("[conv_lstm] output=4 pad=1 bottleneck=1", "as many outputs as its input has, 8"),
    ],
)
def test_what_cannot_carry_state_is_refused(make, layer, reason):
    with pytest.raises(CfgError, match=reason):
        make(f"{PICTURES} {layer}", dialect="alexeyab")


@pytest.mark.parametrize(
    "target", ["deepstream", "frigate", "ultralytics", "opencv", "boxes-confs", "npu"]
)
def test_consumers_that_feed_only_pictures_are_refused(make, out, target):
    with pytest.raises(OptionError, match=r"cannot carry the state of .*\[crnn\]"):
        dn2onnx.convert(*make(TRACKER), out, target=target)


def test_options_that_do_not_suit_state(make, scenes, out):
    with pytest.raises(OptionError, match="is recurrent"):
        dn2onnx.convert(*make(TRACKER), out, refresh_batchnorm=scenes)
    with pytest.raises(OptionError, match="one input size only"):
        dn2onnx.convert(*make(f"{PICTURES} [lstm] output=4"), out, size="dynamic")


def giving(edit, number):
    return next(node for node in edit.graph.node if f"next_state{number}" in node.output)


def forget(edit):
    giving(edit, 1).input[0] = "state1"


def swap(edit):
    first, second = giving(edit, 1), giving(edit, 2)
    first.input[0], second.input[0] = second.input[0], first.input[0]


def weaken(edit):
    edit.stored("003_conv_lstm/state_f/weights", lambda weights: weights * 0.99)


def unclamp(edit):
    edit.constant("003_conv_lstm/Sub", 1, lambda limit: limit * 10)


def poison(edit):
    giving(edit, 2).CopyFrom(helper.make_node("Log", ["state2"], ["next_state2"]))


@pytest.mark.parametrize("fault", [forget, swap, weaken, unclamp, poison])
def test_verify_finds_faults_that_the_first_outputs_hide(make, out, fault):
    sources = make(TRACKER)
    x = noise(1, 3, 32, 32)
    clean = run_steps(dn2onnx.convert(*sources, out).output, [x])
    with Edit(out) as edit:
        fault(edit)
    np.testing.assert_allclose(run_steps(out, [x])[0][1], clean[0][1], atol=1e-6)
    for images in (None, SAMPLE):
        report = dn2onnx.verify(out, *sources, images=images)
        assert (report.verdict, report.first_failure.layer) == ("failed", 3)
    if fault is not unclamp:
        assert dn2onnx.verify(out, *sources, outputs_only=True).verdict == "failed"


@ignoring_warnings
def test_a_file_without_the_cfg_s_state_is_not_judged(make, out):
    plain = make(f"[net] width=32 height=32 channels=3 {DOWN} {DOWN} {HEAD}", "plain")
    dn2onnx.convert(*plain, out)
    for _ in range(2):
        with pytest.raises(FileError, match=r"carries nothing .* carries 8x8x4, 8x8x8, 8x8x8"):
            dn2onnx.verify(out, *make(TRACKER))
        disown(out)


@pytest.mark.parametrize("keeps_inputs", [True, False])
def test_a_device_is_given_each_step_s_state(make, tmp_path, out, keeps_inputs):
    sources, folder = make(TRACKER), tmp_path / "runs"
    dn2onnx.convert(*sources, out, size="dynamic")
    commands = dn2onnx.verify(out, *sources, write_inputs=folder).commands
    assert len(commands) == 10 and f",state2:{folder / '9' / 'state2.bin'}" in commands[-1]
    assert (
        not np.load(folder / "5" / "state0.npy").any()
        and np.load(folder / "6" / "state0.npy").any()
    )
    session = onnxruntime.InferenceSession(out)
    for run in folder.iterdir():
        outputs = session.run(None, {x.stem: np.load(x) for x in run.glob("*.npy")})
        if not keeps_inputs:
            shutil.rmtree(run)
            run.mkdir()
        for port, values in zip(session.get_outputs(), outputs, strict=True):
            values.tofile(run / f"{port.name}.bin")
    assert dn2onnx.verify(out, *sources, read_outputs=folder)
    shutil.copy(folder / "2" / "next_state1.bin", folder / "3")
    report = dn2onnx.verify(out, *sources, read_outputs=folder)
    assert report.first_failure.name == "next_state1, of layer 3 [conv_lstm]"


@pytest.mark.parametrize(
    ("options", "size"),
    [({}, None), ({"batch": 3, "head": "nms"}, None), ({"size": "dynamic"}, "48x24")],
    ids=str,
)
def test_a_detector_carries_state_only_through_frames(make, tmp_path, out, options, size):
    dn2onnx.convert(*make(TRACKER), out, **options)
    detector, clip = dn2onnx.Detector(out, size=size), film(tmp_path / "clip.mp4", [SCENE] * 4)
    frames = list(detector.video(clip))
    first, pixels = frames[0].detections, [frame.pixels for frame in frames]
    assert first and detector([pixels[0]] * 2) == [first] * 2 and detector(pixels[0]) == first
    assert frames[1].detections != detector(pixels[1])
    assert [detector.step(x) for x in pixels] == [frame.detections for frame in frames]
    detector.reset()
    assert detector.step(pixels[0]) == first

    for one, other, alone in zip(detector.video(clip), detector.video(clip), frames, strict=True):
        assert one.detections == other.detections == alone.detections
    for frame in detector.video(clip):
        assert frame.detections == detector(frame.pixels)
        detector.reset()


def test_a_detector_s_steps_are_the_reference_s(make, out):
    sources = make(
        TEXT.format("[lstm] output=9").replace("inputs=12", "width=4 height=4 channels=3")
    )
    detector, model = dn2onnx.Detector(dn2onnx.convert(*sources, out).output), load_model(*sources)
    states = []
    for pixels in (noise(3, 4, 4, 3) * 255).astype(np.uint8):
        x = pixels.transpose(2, 0, 1)[None] / np.float32(255)
        (scores,), states = reference.time_step(model.with_states(states), x)
        assert detector.step(pixels)[0].score == pytest.approx(scores.max(), rel=1e-5)


def test_the_command_line(make, tmp_path, out):
    cfg, weights = make(TRACKER)
    assert re.search(r"state2 +8x8x8, of layer 3", cli("inspect", cfg).stdout)
    assert json.loads(cli("inspect", cfg, "--json").stdout)["layers"][2]["states"] == [[4, 8, 8]]
    assert "state0 float32 [1, 4, 8, 8]" in cli("convert", cfg, weights, "-o", out).stdout
    assert "feed zeros" in cli("inspect", out).stdout

    clip, other = film(tmp_path / "clip.mp4"), shutil.copy(SAMPLE, tmp_path / "copy.png")
    result = cli("detect", out, SAMPLE, clip, other, "--json")
    before, *frames, after = (entry["detections"] for entry in json.loads(result.stdout))
    assert before == after and "each picture started it from zero" in result.stderr
    followed = [
        table(frame.detections)[:, 5].tolist() for frame in dn2onnx.Detector(out).video(clip)
    ]
    assert [[found["score"] for found in frame] for frame in frames] == followed
    assert len(frames) == len(FRAMES)


@pytest.mark.parametrize("states", ["[]", '[{"layer": 2}]', "null"])
def test_a_damaged_record_of_states(make, out, states):
    own = props(dn2onnx.convert(*make(TRACKER), out).output)
    with Edit(out) as edit:
        helper.set_model_props(edit.model, own | {"dn2onnx.states": states})
    with pytest.raises(FileError, match="damaged metadata"):
        dn2onnx.Detector(out)
