"""Recognises files that are given by mistake as a cfg, as weights or as a list of pictures."""

import re

SAMPLE_BYTES = 4096

_ONNX = rb"\x08[\x03-\x1f][\x12\x3a]"
_NET_SECTION = rb"(?m)^(\xef\xbb\xbf)?\s*\[\s*net(work)?\s*\]"
_KNOWN = (
    (rb"\Z", "an empty file; download or copy it again"),
    (
        rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        "a web page, saved in place of the download; fetch the file itself",
    ),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (
        rb"(?s)PK\x03\x04.{26}[^\0]{0,200}\.pkl|\x80[\x02-\x05][\x8a\x95}c]",
        "a PyTorch checkpoint (.pt); export it with the project that trained it",
    ),
    (rb"PK\x03\x04", "a zip archive; unpack it first"),
    (rb"\x1f\x8b\x08", "a gzip archive; unpack it first"),
    (rb"Rar!|7z\xbc\xaf", "an archive; unpack it first"),
    (rb"\x89HDF", "a Keras (HDF5) model; export it with the project that trained it"),
    (_ONNX, "an ONNX model"),
    (rb"\x89PNG|\xff\xd8\xff", "a picture"),
)
_DATA_SETS = (
    (rb'\{\s*["}]|\[\s*[{"\]]', "JSON, such as COCO's annotations"),
    (rb"<\?xml|<annotation", "XML, such as VOC's or CVAT's annotations"),
    (rb"(?s)(.*\n)?(train|val|names|nc):\s", "YAML, such as Ultralytics' data.yaml"),
)


def other_data_set(start: bytes) -> str | None:
    """What a file that begins with `start` is, if it describes a data set to another tool."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    return next((what for pattern, what in _DATA_SETS if re.match(pattern, text)), None)


def other_format(start: bytes) -> str | None:
    """What a file that begins with `start` is, if that is neither a cfg nor weights."""
    return next((what for pattern, what in _KNOWN if re.match(pattern, start)), None)


def is_onnx(start: bytes) -> bool:
    return re.match(_ONNX, start) is not None


def is_weights(start: bytes) -> bool:
    return re.match(rb"(?s)\0{4}[\0-\x09]\0{3}.\0{3}", start) is not None


def is_text(start: bytes) -> bool:
    return re.search(rb"[\0-\x08\x0e-\x19]", start) is None


def is_cfg(start: bytes) -> bool:
    return is_text(start) and re.search(_NET_SECTION, start) is not None


def is_data_file(start: bytes) -> bool:
    """Return whether the text is only `key=value` lines, with a .data file's `classes`."""
    lines = start.removeprefix(b"\xef\xbb\xbf").splitlines()
    has_only_entries = all(re.match(rb"\s*($|[#;]|\w+\s*=)", line) for line in lines)
    return has_only_entries and any(re.match(rb"\s*classes\s*=\s*\d", line) for line in lines)
