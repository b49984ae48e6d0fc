"""Videos and animations: every frame, upright and on time, or an error that says otherwise."""

import json
import shutil
import struct
import sys
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import dn2onnx
from dn2onnx import FileError, OptionError
from dn2onnx.images.clips import Video
from tests.support.paths import ROOT, SAMPLE
from tests.support.running import cli, table
from tests.support.videos import BLANK, FRAMES, OBJECTS, SCENE, film


def watch(path):
    """The frame rate, and each frame's time and pixels, as stored."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        times = [frame.time - frames[0].time for frame in frames]
        pixels = [frame.to_ndarray(format="rgb24") for frame in frames]
        return container.streams.video[0].guessed_rate, times, pixels


def animate(path, durations=(40, 40, 120, 40)):
    first, *rest = (Image.fromarray(x) for x in (SCENE, BLANK, SCENE, BLANK))
    first.save(path, save_all=True, append_images=rest, duration=list(durations), lossless=True)
    return path


def changed(drawn, original):
    """The share of pixels that differ by more than compression explains."""
    return (np.abs(drawn.astype(int) - original).max(axis=2) > 60).mean()


@pytest.mark.parametrize("name", ["a.mp4", "a.MOV", "a.mkv", "a.avi", "a.webm", "a.ts"])
def test_each_frame_is_listed_and_drawn_at_the_same_rate(shapes, tmp_path, name):
    source = film(tmp_path / name)
    result = cli("detect", shapes, source, "--json", "--draw", tmp_path / "drawn")
    assert result.exit_code == 0
    records = json.loads(result.stdout)
    assert [(x["frame"], len(x["detections"])) for x in records] == list(enumerate(OBJECTS))
    rate, times, _ = watch(source)
    assert [x["seconds"] for x in records] == pytest.approx(times)
    drawn_rate, drawn_times, drawn = watch(tmp_path / "drawn" / name.replace(".ts", ".ts.mp4"))
    assert (drawn_rate, drawn_times) == (rate, pytest.approx(times, abs=1e-3))
    has_boxes = [changed(*pair) > 0.05 for pair in zip(drawn, FRAMES, strict=True)]
    assert has_boxes == [count > 0 for count in OBJECTS]


def test_a_varying_rate_and_odd_sides_are_kept(shapes, tmp_path):
    ticks = [0, 1, 2, 9, 10, 30]
    source = film(tmp_path / "a.mp4", [x[:119, :159] for x in FRAMES], rate=20, ticks=ticks)
    cli("detect", shapes, source, "--draw", tmp_path / "drawn")
    _, times, drawn = watch(tmp_path / "drawn" / "a.mp4")
    assert times == pytest.approx([tick / 20 for tick in ticks])
    assert drawn[0].shape == (119, 159, 3)


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        pytest.param((0, 1, -1, 0), np.rot90(SCENE), id="portrait"),
        pytest.param((-1, 0, 0, -1), np.rot90(SCENE, 2), id="upside down"),
        pytest.param((0, -1, 1, 0), np.rot90(SCENE, 3), id="the other portrait"),
        pytest.param((-1, 0, 0, 1), np.fliplr(SCENE), id="mirrored"),
        pytest.param((0, 1, 1, 0), SCENE.swapaxes(0, 1), id="mirrored portrait"),
    ],
)
def test_a_phone_s_rotation_is_honoured(shapes, tmp_path, matrix, stored):
    source = film(tmp_path / "a.mp4", [stored] * 2)
    data = bytearray(source.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    source.write_bytes(data)
    frames = list(dn2onnx.Detector(shapes).video(source))
    assert [changed(frame.pixels, SCENE) < 0.01 for frame in frames] == [True, True]
    cli("detect", shapes, source, "--draw", tmp_path / "drawn")
    drawn, _ = dn2onnx.Detector(shapes).video(tmp_path / "drawn" / "a.mp4")
    assert drawn.pixels.shape == SCENE.shape


@pytest.mark.parametrize("options", [{}, {"batch": 4}, {"input": "image", "head": "nms"}])
def test_a_frame_gives_what_its_pixels_give(tmp_path, out, options):
    dn2onnx.convert(SAMPLE.with_name("shapes.cfg"), output=out, verify=False, **options)
    detector = dn2onnx.Detector(out)
    frames = list(detector.video(film(tmp_path / "a.mp4")))
    assert [(x.index, len(x.detections)) for x in frames] == list(enumerate(OBJECTS))
    for frame in frames:
        np.testing.assert_allclose(table(frame.detections), table(detector(frame.pixels)), 1e-4)


def test_only_a_few_frames_are_read_ahead(shapes, tmp_path, monkeypatch):
    read, stills = [], Video.stills
    monkeypatch.setattr(Video, "stills", lambda self: (read.append(1) or x for x in stills(self)))
    frames = dn2onnx.Detector(shapes).video(film(tmp_path / "a.mp4", FRAMES * 10))
    assert len(list(islice(frames, 3))) == 3
    assert 3 <= len(read) < 20


def test_the_terminal_sums_a_video_up_and_labels_go_by_frame(shapes, tmp_path):
    result = cli("detect", shapes, film(tmp_path / "a.mp4"), "--labels", tmp_path / "labels")
    rows = [line.split()[:3] for line in result.stdout.splitlines()]
    assert "a.mp4: 6 frames" in result.stdout and ["circle", "3", "2"] in rows
    written = sorted((tmp_path / "labels" / "a.frames").iterdir())
    assert [len(path.read_text().splitlines()) for path in written] == OBJECTS


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_an_animation_yields_every_frame(shapes, tmp_path, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    source = animate(tmp_path / name)
    records = json.loads(cli("detect", shapes, source, "--json", "-o", tmp_path / "drawn").stdout)
    seen = [(x["frame"], x["seconds"], len(x["detections"])) for x in records]
    assert seen == [(0, 0, 5), (1, 0.04, 0), (2, 0.08, 5), (3, 0.2, 0)]
    (drawing,) = (tmp_path / "drawn").iterdir()
    with Image.open(drawing) as image:
        assert [x.info["duration"] for x in ImageSequence.Iterator(image)] == [40, 40, 120, 40]
        image.seek(2)
        assert 0.05 < changed(np.asarray(image.convert("RGB")), SCENE) < 0.7
    with pytest.raises(FileError, match=r"detector\.video"):
        dn2onnx.Detector(shapes)(source)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_that_is_cut_short_gives_its_frames_and_an_error(shapes, tmp_path, name):
    grain = np.random.default_rng(0).integers(0, 256, (30, 32, 32, 3), np.uint8)
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    source = film(tmp_path / name, grain, rate=10, **options)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 6 // 10])
    result = cli("detect", shapes, source, "--json")
    *frames, last = json.loads(result.stdout)
    assert result.exit_code == 2 and "cut short" in last["error"] and 3 < len(frames) < 25
    with pytest.raises(FileError, match="cut short"):
        list(dn2onnx.Detector(shapes).video(source))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("<html>Not found</html>", "not a video"),
        ("ffconcat version 1.0\nfile good.mp4\n", "not a video"),  # it must not open other files
    ],
)
def test_what_is_no_video_costs_the_others_nothing(shapes, tmp_path, contents, message):
    (tmp_path / "bad.mp4").write_text(contents)
    good, drawn = film(tmp_path / "good.mp4"), tmp_path / "drawn"
    result = cli("detect", shapes, tmp_path / "bad.mp4", good, "--draw", drawn)
    assert result.exit_code == 2 and f"bad.mp4: {message}" in result.stderr
    assert [path.name for path in drawn.iterdir()] == ["good.mp4"]


@pytest.mark.parametrize(("make_clip", "name"), [(film, "a.mp4"), (animate, "a.gif")])
def test_a_drawing_replaces_only_a_drawing(shapes, tmp_path, make_clip, name):
    source, drawn = make_clip(tmp_path / name), tmp_path / "drawn"
    original = source.read_bytes()
    assert cli("detect", shapes, source, "--draw", tmp_path, "--overwrite").exit_code == 2
    assert [cli("detect", shapes, source, "--draw", drawn).exit_code for _ in "12"] == [0, 0]
    shutil.copy(source, drawn)
    assert "--overwrite" in cli("detect", shapes, source, "--draw", drawn).stderr
    assert source.read_bytes() == (drawn / name).read_bytes() == original


def test_a_folder_s_videos_run_unless_it_has_pictures(shapes, tmp_path):
    folder = film(tmp_path / "clips" / "a.mp4").parent
    assert len(json.loads(cli("detect", shapes, folder, "--json").stdout)) == 6
    shutil.copy(SAMPLE, folder)
    result = cli("detect", shapes, folder, "--json")
    assert len(json.loads(result.stdout)) == 1 and "left out 1 videos" in result.stderr


def test_the_missing_extra_is_named(shapes, tmp_path, monkeypatch):
    source = film(tmp_path / "a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(OptionError, match=r'pip install ".\[video\]"'):
        dn2onnx.Detector(shapes).video(source)


def encode(path, frames, codec, pixel_format, ticks=None, **settings):
    """`frames` are RGB arrays of 8 or 16 bits, and `settings` are attributes of the encoder."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        for name, value in (settings | {"pix_fmt": pixel_format}).items():
            setattr(encoder, name, value)
        for pixels, tick in zip(frames, ticks or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(
                pixels, "rgb24" if pixels.itemsize == 1 else "rgb48le"
            )
            frame.pts, frame.time_base = tick, Fraction(1, 30)
            frame.color_trc, frame.color_primaries = encoder.color_trc, encoder.color_primaries
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def test_non_square_pixels_are_displayed_square(shapes, tmp_path):
    squeezed = np.asarray(Image.open(SAMPLE).convert("RGB").resize((240, 360)))
    source = encode(
        tmp_path / "a.mp4", [squeezed], "libx264", "yuv444p", sample_aspect_ratio=Fraction(2)
    )
    detector = dn2onnx.Detector(shapes)
    (frame,) = detector.video(source)
    actual, expected = (sorted(table(x).tolist()) for x in (frame.detections, detector(SAMPLE)))
    np.testing.assert_allclose(actual, expected, rtol=0.1, atol=0.05)
    cli("detect", shapes, source, "--draw", tmp_path / "drawn")
    (drawn,) = detector.video(tmp_path / "drawn" / "a.mp4")
    assert frame.pixels.shape == drawn.pixels.shape == (360, 480, 3)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_is_tone_mapped(shapes, tmp_path, transfer):
    to_bt2020 = np.array(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    )
    nits = 203 * (SCENE / 255) ** 2.4 @ to_bt2020.T
    if transfer == 16:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 0.1)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    frames = [np.rint(signal * 65535).astype(np.uint16)]
    source = encode(
        tmp_path / "a.mkv", frames, "ffv1", "gbrp16le", color_trc=transfer, color_primaries=9
    )
    (frame,) = dn2onnx.Detector(shapes).video(source)
    errors = np.abs(frame.pixels.astype(int) - SCENE)
    assert errors[SCENE < 225].max() <= 2 and errors.max() <= 15  # highlights are compressed


@pytest.mark.parametrize(("name", "codec"), [("a.wmv", "wmv2"), ("a.mkv", "mpeg4")])
def test_lost_frames_are_an_error_and_a_variable_rate_is_not(shapes, tmp_path, name, codec):
    frames = [np.roll(SCENE, 3 * shift, axis=1) for shift in range(120)]
    settings = {"bit_rate": 500_000, "gop_size": 10}
    ticks = [tick + tick // 25 * 7 for tick in range(120)]
    source = encode(tmp_path / name, frames, codec, "yuv420p", ticks, **settings)
    assert len(list(Video(source).stills())) == 120
    data = bytearray(encode(source, frames, codec, "yuv420p", **settings).read_bytes())
    start = len(data) // 2
    data[start : start + 12_800] = bytes(12_800)
    source.write_bytes(data)
    result = cli("detect", shapes, source, "--json")
    *records, last = json.loads(result.stdout)
    assert result.exit_code == 2 and "damaged near" in last["error"] and 60 < len(records) < 120


def test_theora_with_repeated_frames(shapes):
    """The file is SCENE five times and BLANK five times; an empty packet repeats a frame."""
    frames = list(dn2onnx.Detector(shapes).video(ROOT / "tests" / "videos" / "repeats.ogv"))
    assert [len(frame.detections) for frame in frames] == [5] * 5 + [0] * 5
    assert [frame.seconds for frame in frames] == pytest.approx([x / 10 for x in range(10)])


def test_avi_that_was_written_to_a_pipe(shapes, tmp_path):
    source = film(tmp_path / "a.avi")
    data = bytearray(source.read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 2**30)  # FFmpeg's unknown length
    source.write_bytes(data[: data.rindex(b"idx1")])
    assert [len(frame.detections) for frame in dn2onnx.Detector(shapes).video(source)] == OBJECTS


def test_overwrite_removes_the_labels_of_a_longer_video(shapes, tmp_path):
    labels = tmp_path / "labels" / "a.frames"
    cli("detect", shapes, film(tmp_path / "a.mp4"), "--labels", labels.parent)
    (labels / "1st take.txt").write_text("my notes")
    source = film(tmp_path / "a.mp4", FRAMES[:2])
    assert cli("detect", shapes, source, "--labels", labels.parent, "--overwrite").exit_code == 0
    assert sorted(x.stem for x in labels.iterdir()) == ["000000", "000001", "1st take"]
