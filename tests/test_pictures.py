"""Pictures as users bring them."""

import io
import json
import shutil
import struct
import sys
import warnings
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import dn2onnx
from dn2onnx import FileError, images
from tests.support.paths import SAMPLE
from tests.support.running import cli

GREY = np.asarray(Image.open(SAMPLE).convert("L"))


@pytest.mark.parametrize("kind", ["P", "RGBA", "CMYK", "L", "I;16", "rotated"])
def test_pictures_as_they_come(tmp_path, kind):
    picture = (
        Image.open(SAMPLE).convert("RGB").quantize().convert("L" if kind in "L I;16" else "RGB")
    )
    path, exif = tmp_path / "a.TIF", Image.Exif()
    if kind == "rotated":
        exif[0x0112], path = 6, tmp_path / "a.PNG"
        saved = picture.transpose(Image.Transpose.ROTATE_90)
    elif kind == "I;16":
        saved = Image.fromarray(np.asarray(picture).astype(np.uint16) * 257)
    else:
        saved = picture.quantize() if kind == "P" else picture.convert(kind)
    saved.save(path, exif=exif)
    assert images.find_pictures(tmp_path) == [path]
    np.testing.assert_array_equal(images.read_picture(path), picture.convert("RGB"))


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".png", ".webp"])
def test_a_picture_is_turned_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).convert("RGB").save(tmp_path / f"a{suffix}", exif=exif)
    with Image.open(tmp_path / f"a{suffix}") as opened:
        for picture in (tmp_path / f"a{suffix}", opened):
            assert np.abs(images.read_picture(picture, 1)[..., 0].astype(int) - GREY).mean() < 3


@pytest.mark.parametrize(
    "values",
    [
        GREY.astype(np.float32) / 255,
        GREY.astype(np.uint16) * 16,
        GREY.astype(np.uint16) * 4,
        GREY.astype(np.uint16) * 64,
        GREY.astype(np.int32),
        GREY.astype(np.int32) * 1000 - 5000,
    ],
    ids=["float", "12 bits", "10 bits", "14 bits", "8 bits in 32", "signed"],
)
def test_a_picture_of_unknown_range_is_refused(shapes, tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    result = cli("detect", shapes, tmp_path)
    assert result.exit_code == 2 and "range is unknown; save it with 8 bits" in result.stderr
    with pytest.raises(FileError, match="range is unknown"):
        dn2onnx.Detector(shapes)(Image.fromarray(values))


def test_a_dark_picture_of_16_bits_is_read(tmp_path):
    Image.fromarray((GREY // 8).astype(np.uint16) * 257).save(tmp_path / "a.png")
    np.testing.assert_array_equal(images.read_picture(tmp_path / "a.png", 1)[..., 0], GREY // 8)


def deep_colour_png(values):
    """Pillow writes no colour of 16 bits."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = struct.pack(">2I5B", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    parts = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def test_colour_of_12_bits_in_16_is_refused(tmp_path):
    path, pixels = tmp_path / "a.png", images.read_picture(SAMPLE)
    path.write_bytes(deep_colour_png(pixels.astype(np.uint16) * 257))
    np.testing.assert_array_equal(images.read_picture(path), pixels)
    path.write_bytes(deep_colour_png(pixels.astype(np.uint16) * 16))
    with pytest.raises(FileError, match="range is unknown"):
        images.read_picture(path)


def test_a_tiff_that_declares_12_bits_is_scaled(tmp_path):
    first, second = GREY[:, ::2].astype(np.uint32) << 4, GREY[:, 1::2].astype(np.uint32) << 4
    packed = (first << 12 | second).astype(">u4").view(np.uint8).reshape(-1, 4)[:, 1:].tobytes()
    height, width = GREY.shape
    tags = {256: width, 257: height, 258: 12, 259: 1, 262: 1, 273: 8, 278: height, 279: len(packed)}
    entries = b"".join(struct.pack("<2H2I", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(packed))
    (tmp_path / "a.tif").write_bytes(
        start + packed + struct.pack("<H", len(tags)) + entries + bytes(4)
    )
    np.testing.assert_array_equal(images.read_picture(tmp_path / "a.tif", 1)[..., 0], GREY)


def jpeg(**options):
    Image.open(SAMPLE).convert("RGB").save(data := io.BytesIO(), "JPEG", **options)
    return data.getvalue()


KINDS_OF_JPEG = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", KINDS_OF_JPEG, ids=str)
def test_a_jpeg_without_its_end_marker(tmp_path, options):
    (tmp_path / "whole.jpg").write_bytes(jpeg(**options))
    (tmp_path / "open.jpe").write_bytes(jpeg(**options)[:-2])
    unfinished, whole = map(images.read_picture, images.find_pictures(tmp_path))
    np.testing.assert_array_equal(unfinished, whole)


@pytest.mark.parametrize("options", KINDS_OF_JPEG, ids=str)
def test_a_jpeg_that_lacks_more_is_refused(tmp_path, options):
    data = jpeg(**options)
    ends = [len(data) * tenths // 10 for tenths in range(1, 10)]
    if b"\xff\xd3" in data:
        ends.append(data.index(b"\xff\xd3"))  # between two whole stretches
    for end in ends:
        (tmp_path / "a.jpg").write_bytes(data[:end])
        with pytest.raises(FileError, match=r"a\.jpg"):
            images.read_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize("array", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8)])
def test_arrays_that_are_no_pictures(shapes, array):
    with pytest.raises(FileError, match="a picture"):
        dn2onnx.Detector(shapes)(array)


def test_threads_never_touch_the_caller_s_warning_filters(shapes, monkeypatch):
    """Any change, however brief, can be saved by one thread and restored for good by another."""
    detector, before, seen, opening = (
        dn2onnx.Detector(shapes),
        list(warnings.filters),
        [],
        Image.open,
    )
    monkeypatch.setattr(
        Image, "open", lambda path: seen.append(list(warnings.filters)) or opening(path)
    )
    assert all(outcome.found for outcome in detector.stream([SAMPLE] * 20))
    assert [*seen, warnings.filters] == [before] * 21


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_linked_folders_are_searched_once(tmp_path):
    root = tmp_path / "set"
    for name in ("set/real/a.png", "elsewhere/b.png", "outside.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link, target in {
        "alias": "real",
        "more": "../elsewhere",
        "real/loop": "..",
        "up": "..",
    }.items():
        (root / link).symlink_to(target)
    assert images.find_pictures(root) == [root / "more" / "b.png", root / "real" / "a.png"]


def pack_exif(*entries):
    """Return EXIF with entries of a tag, a type, a count and four bytes."""
    packed = b"".join(struct.pack("<2HI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + packed + bytes(4)


ROTATION = (0x0112, 3, 1, b"\6")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize(
    ("exif", "is_turned"),
    [
        (pack_exif(ROTATION, (0x011A, 2, 3, b"72")), True),
        (pack_exif((0x010F, 3, 1, b"\1"), (0x0100, 2, 2, b"x"), ROTATION), True),
        (pack_exif(ROTATION, (0x8769, 2, 2, b"x")), True),
        (pack_exif(ROTATION, (0x011A, 2, 2, b"7"), (0x0128, 3, 1, b"\2")), True),
        (pack_exif((0x0112, 1, 1, b"\6")), True),
        (pack_exif((0x0112, 2, 2, b"6")), False),
        (pack_exif((0x0112, 3, 1, b"\x09")), False),
        (b"Exif\0\0II*\0\x08", False),
        (b"Exif\0\0not a TIFF header", False),
    ],
    ids=[
        "text dpi",
        "number make",
        "text offset",
        "digit dpi",
        "byte",
        "text",
        "range",
        "cut",
        "no header",
    ],
)
def test_corrupt_or_mistyped_exif(tmp_path, suffix, exif, is_turned):
    stored = np.rot90(GREY) if is_turned else GREY
    Image.fromarray(stored).convert("RGB").save(path := tmp_path / f"a{suffix}", exif=exif)
    assert np.abs(images.read_picture(path, 1)[..., 0].astype(int) - GREY).mean() < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_random_exif_corruption_never_loses_the_image(tmp_path, suffix):
    exif, rng = Image.Exif(), np.random.default_rng(0)
    exif.update({0x0112: 3, 0x010F: "make", 0x011A: 72.0, 0x011B: 72.0, 0x0128: 2})
    for _ in range(150):
        data = np.frombuffer(exif.tobytes(), np.uint8).copy()
        data[rng.integers(6, len(data), 4)] = rng.integers(0, 14, 4)
        Image.new("RGB", (4, 4), "white").save(path := tmp_path / f"a{suffix}", exif=data.tobytes())
        assert images.read_picture(path).min() > 250


def test_lazy_image_used_twice_in_a_batch(shapes, tmp_path):
    detector = dn2onnx.Detector(shapes)
    Image.open(SAMPLE).resize((1920, 1440)).save(path := tmp_path / "large.png", compress_level=1)
    expected = detector(path)
    for _ in range(5):
        with Image.open(path) as image:
            assert detector([image] * 4) == [expected] * 4


def test_heic_in_a_directory_is_read_or_reported(shapes, tmp_path, monkeypatch):
    image = Image.open(shutil.copy(SAMPLE, tmp_path)).convert("RGB")
    pillow_heif.from_pillow(image).save(tmp_path / "phone.HEIC", quality=90)
    (tmp_path / "camera.dng").touch()
    result = cli("detect", shapes, tmp_path, "--json")
    assert [len(record["detections"]) for record in json.loads(result.stdout)] == [5, 5]
    assert "left out 1 images in unsupported formats" in result.stderr
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    result = cli("detect", shapes, tmp_path, "--json")
    heic, png = json.loads(result.stdout)
    assert result.exit_code == 2 and '".[heic]"' in heic["error"] and len(png["detections"]) == 5


def test_each_tiff_page_is_detected_and_drawn(shapes, tmp_path):
    scene, blank = Image.open(SAMPLE), Image.new("L", (100, 80), 230)
    scene.save(path := tmp_path / "scan.tif", save_all=True, append_images=[blank, scene])
    for _ in range(2):
        result = cli("detect", shapes, path, "--json", "--draw", tmp_path / "drawn")
        pages = [(x["frame"], x["width"], len(x["detections"])) for x in json.loads(result.stdout)]
        assert pages == [(0, 480, 5), (1, 100, 0), (2, 480, 5)]
    with Image.open(tmp_path / "drawn" / "scan.tif") as drawn:
        assert drawn.n_frames == 3 and drawn.tobytes() != scene.tobytes()


def test_tiff_thumbnail_is_not_a_page(shapes, tmp_path):
    thumbnail = Image.open(SAMPLE).resize((48, 36))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    Image.open(SAMPLE).save(tmp_path / "a.tif", save_all=True, append_images=[thumbnail])
    (record,) = json.loads(cli("detect", shapes, tmp_path, "--json").stdout)
    assert "frame" not in record and len(record["detections"]) == 5
