"""What in a cfg shows which program trained the model, where the weights header does not."""

import re

from dn2onnx.darknet import keys, paths
from dn2onnx.darknet.cfg import Cfg
from dn2onnx.darknet.layers.routing import PYTORCH_ROUTES

_FIRST_DARKMARK_FOR_HANKAI = (1, 8, 13)  # of September 2023
_NOT_IN_HANKAI = """
    activation batchnorm conv_lstm crop detection empty gru history implicit local lrn normalization
    reorg reorg_old silence
""".split()
_NOT_DECODED_BY_HANKAI = ("region", "Gaussian_yolo")


def of_pytorch(cfg: Cfg) -> str | None:
    """Why Scaled-YOLOv4 or PyTorch_YOLOv4 must have trained it, if one must."""
    if route := next((x.name for x in cfg.layers if x.name in PYTORCH_ROUTES), None):
        return (
            f"only Scaled-YOLOv4 and PyTorch_YOLOv4 know [{route}]; if a version from before "
            "2020-11-17 trained it, give --dialect alexeyab"
        )
    heads = [section for section in cfg.layers if section.name == "yolo"]
    is_rewritten_for_darknet = any("new_coords" in head.entries for head in heads)
    activations = [x.entries["activation"].value for x in cfg.layers if "activation" in x.entries]
    if "silu" in activations and heads and not is_rewritten_for_darknet:
        return "no Darknet knows activation=silu, and Scaled-YOLOv4 and PyTorch_YOLOv4 do"
    return None


def is_singleshotpose(cfg: Cfg) -> bool:
    """Return whether the cfg is for singleshotpose, a PyTorch trainer that predicts keypoints."""
    return keys.SINGLESHOTPOSE in cfg.net.entries


def find_space_to_depth_sign(cfg: Cfg) -> str | None:
    """Return why the cfg's [reorg] must mean space-to-depth, or None if nothing shows that."""
    if is_singleshotpose(cfg):
        return f"{keys.SINGLESHOTPOSE} shows that singleshotpose trained it"
    if any(section.name == "reorg_old" for section in cfg.layers):
        return "only AlexeyAB's Darknet from 2018-03 to 2019-05 knows [reorg_old]"
    return None


def of_hankai(cfg: Cfg) -> str | None:
    """Why hank-ai's fork is the one to reproduce, if it is."""
    if not hankai_detects_with(cfg):
        return None
    if stamp := re.search(r"DarkMark v(\d{1,4})\.(\d{1,4})\.(\d{1,4})", cfg.preamble):
        is_recent = tuple(map(int, stamp.groups())) >= _FIRST_DARKMARK_FOR_HANKAI
        return f"{stamp[0]} wrote the cfg, for hank-ai's fork" if is_recent else None
    if cfg.path.with_name(paths.DARKMARK_CACHE).is_dir():
        return "it lies in a project of DarkMark, which trains with hank-ai's fork"
    return None


def hankai_detects_with(cfg: Cfg) -> bool:
    sections = {section.name for section in cfg.layers}
    return "yolo" in sections and sections.isdisjoint([*_NOT_IN_HANKAI, *_NOT_DECODED_BY_HANKAI])
