"""Tone-maps PQ and HLG frames to the SDR that models are trained on, after ITU-R BT.2408."""

from functools import cache

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.images.decoding import Pixels

PQ, HLG = 16, 18  # transfer characteristics, as H.273 numbers them
_WHITE_NITS, _PQ_PEAK_NITS, _HLG_PEAK_NITS = 203, 10_000, 1000
_HLG_GAMMA, _SDR_GAMMA = 1.2, 2.4
_KNEE = 0.75  # of white; brighter light is compressed into what is left
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_INDEX_OF_WHITE = 4096  # PQ's peak then stays below 2**16
_STRIP_PIXELS = 2**15  # so that the intermediate arrays stay in the cache


def tone_map(signal: Array, transfer: int, is_bt2020: bool) -> Pixels:
    """Convert an HDR frame to 8-bit SDR.

    Args:
        signal: uint16 RGB [H, W, 3], over the full range.
        transfer: `PQ` or `HLG`.
        is_bt2020: Whether the primaries are BT.2020's, and not already BT.709's.
    """
    pixels = np.empty(signal.shape, np.uint8)
    strip_height = 1 + _STRIP_PIXELS // signal.shape[1]
    for start in range(0, len(signal), strip_height):
        light = _build_light_table(transfer).take(signal[start : start + strip_height])
        if transfer == HLG:
            gain = (light @ _LUMINANCE) ** (_HLG_GAMMA - 1) * (_HLG_PEAK_NITS / _WHITE_NITS)
            light *= gain[..., None]
        if is_bt2020:
            light = np.maximum(light.reshape(-1, 3) @ _BT2020_TO_BT709.T, 0).reshape(light.shape)
        indices = (np.sqrt(light) * _INDEX_OF_WHITE).astype(np.uint16)
        pixels[start : start + strip_height] = _build_sdr_table().take(indices)
    return pixels


@cache
def _build_sdr_table() -> Pixels:
    """Return the SDR value for each square root of linear light, times `_INDEX_OF_WHITE`."""
    light = ((np.arange(2**16) + 0.5) / _INDEX_OF_WHITE) ** 2
    excess = np.maximum(light - _KNEE, 0)
    light -= excess * excess / (excess + (1 - _KNEE))
    return np.asarray(np.rint(255 * light ** (1 / _SDR_GAMMA)), np.uint8)


@cache
def _build_light_table(transfer: int) -> Array:
    """Return each 16-bit code's linear light by BT.2100: relative to white, or to HLG's peak."""
    code = np.linspace(0, 1, 2**16)
    if transfer == HLG:
        logarithmic = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(code <= 0.5, code**2 / 3, logarithmic).astype(np.float32)
    root = code ** (1 / 78.84375)
    light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    return np.asarray(light * (_PQ_PEAK_NITS / _WHITE_NITS), np.float32)
