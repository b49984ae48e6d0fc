"""Frigate's yolo-generic model type."""

import json
from collections.abc import Iterator

from dn2onnx import layouts
from dn2onnx.darknet.network import Network
from dn2onnx.options import Options
from dn2onnx.targets.base import (
    Deployment,
    Target,
    Written,
    as_lines,
    labels_path,
    needs_fixed_size,
)


class Frigate(Target):
    layout = layouts.ULTRALYTICS

    def objections(self, options: Options, network: Network) -> Iterator[str]:
        yield from needs_fixed_size(options)
        if options.batch != 1:
            yield "runs one frame at a time; leave out --batch"
        if (channels := network.input.channels) != 3:
            yield f"feeds three channels, and {network.cfg.path} takes {channels}"
        if (boxes := network.boxes) <= 4 + network.classes:
            yield f"takes the longer axis for the boxes, and there are only {boxes}; raise --size"

    def deployment(self, export: Written) -> Deployment:
        model, names = export.path.absolute(), export.names
        # Frigate takes a leading number for an index, so a name like "50 km/h" needs a real one.
        if names[0].split(" ")[0].isdigit():
            names = [f"{index} {name}" for index, name in enumerate(names)]
        text = as_lines(names)
        labels = labels_path(model, text)
        settings = {
            "model_type": "yolo-generic",
            "width": export.metadata.size.width,
            "height": export.metadata.size.height,
            "input_tensor": "nchw",
            "input_dtype": "float",
            "input_pixel_format": "rgb",
            "path": _in_yaml(model),
            "labelmap_path": _in_yaml(labels),
        }
        lines = [
            "detectors:",  # the default one reads only TFLite
            "  onnx:",
            "    type: onnx",
            "model:",
            *(f"  {key}: {value}" for key, value in settings.items()),
            "objects:",  # by default, only "person"
            f"  track: [{', '.join(map(_in_yaml, dict.fromkeys(export.names)))}]",
        ]
        return Deployment(companions={labels: text}, config="\n".join(lines))


def _in_yaml(text: object) -> str:
    """A JSON string is a YAML string."""
    return json.dumps(str(text), ensure_ascii=False)


TARGET = Frigate()
