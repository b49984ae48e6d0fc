"""Seeded weights for any cfg, scaled so that every layer's output stays near 1."""

import struct
from dataclasses import replace

import numpy as np

from dn2onnx import reference
from dn2onnx.darknet.cfg import read_cfg
from dn2onnx.darknet.dialect import choose_dialect
from dn2onnx.darknet.layers.weighted import Affine, Local
from dn2onnx.options import Options

RANGES = {"bias": (-0.3, 0.3), "scale": (0.6, 1.4), "mean": (-0.2, 0.2), "variance": (0.5, 1.5)}


def header(version=(0, 2, 5)):
    wide = version[:2] >= (0, 2) and max(version) < 1000
    return struct.pack("<3iQ" if wide else "<3iI", *version, 64000)


def write_weights(cfg, path, dialect="auto", version=None, seed=0, edit=None):
    """`edit(params)` may change the arrays, a list of dicts by layer, before they are written."""
    network = choose_dialect(read_cfg(cfg), Options(dialect=dialect), None).network
    rng = np.random.default_rng(seed)

    def draw(stored):
        low, high = RANGES.get(stored.name.rpartition("/")[2], (-1, 1))
        return rng.random(stored.shape, np.float32) * (high - low) + low

    params = [{stored.name: draw(stored) for stored in layer.stored} for layer in network.layers]

    def step(layer, inputs):
        owner = getattr(layer, "owner", None)
        own = params[layer.index if owner is None else owner]
        if isinstance(layer, Affine | Local) and "weights" in own and owner is None:
            y = reference.forward(replace(layer, activation="linear"), own, *inputs)
            own["weights"] /= max(float(np.sqrt(np.mean(y * y))), 1e-3)
        for name, part in getattr(layer, "parts", ()):
            weights = own[f"{name}/weights"]
            weights *= (weights.size / part.filters) ** -0.5
        return reference.forward(layer, own, *inputs)

    reference.walk(network, rng.random((1, *network.input), np.float32), step)
    if edit:
        edit(params)
    with path.open("wb") as file:
        file.write(
            header(version or ((0, 2, 5) if network.rules.lineage == "alexeyab" else (0, 2, 0)))
        )
        for layer, own in zip(network.layers, params, strict=True):
            for stored in layer.stored:
                values = own[stored.name]
                (np.moveaxis(values, 0, -1) if stored.transposed else values).tofile(file)
    return path
