"""Finds, decodes and draws on pictures and videos."""

from dn2onnx.images.clips import Clip, Still, as_clip
from dn2onnx.images.decoding import Photo, Picture, Pixels, decode, name_of, read_picture, to_image
from dn2onnx.images.drawing import Mark, class_color, draw, is_drawing, save
from dn2onnx.images.finding import SUFFIXES, find_pictures, search

__all__ = [
    "SUFFIXES",
    "Clip",
    "Mark",
    "Photo",
    "Picture",
    "Pixels",
    "Still",
    "as_clip",
    "class_color",
    "decode",
    "draw",
    "find_pictures",
    "is_drawing",
    "name_of",
    "read_picture",
    "save",
    "search",
    "to_image",
]
