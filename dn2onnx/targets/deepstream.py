"""DeepStream's nvinfer, with DeepStream-Yolo's parser."""

from collections.abc import Iterator
from pathlib import Path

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
    needs_runtime,
)

_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2}
_INT8_BUILDER = "NvDsInferYoloCudaEngineGet"
_RGB, _GREY = 0, 2
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})  # of GLib's key files


class DeepStream(Target):
    layout = layouts.DEEPSTREAM
    runtime = "tensorrt"

    def objections(self, options: Options, network: Network) -> Iterator[str]:
        yield from needs_fixed_size(options)
        yield from needs_runtime("tensorrt", options)

    def deployment(self, export: Written) -> Deployment:
        model, options = export.path.absolute(), export.metadata.options
        warnings = []
        if any(";" in name for name in export.names):
            warnings.append("DeepStream splits a label at ';', so labels.txt has ',' instead")
        text = as_lines(name.replace(";", ",") for name in export.names)
        labels = labels_path(model, text)
        batch = 1 if options.batch == "dynamic" else options.batch
        engine_suffix = f"_b{batch}_gpu0_{options.precision}.engine"  # nvinfer chooses this
        engine, notes = Path(f"{model}{engine_suffix}"), []
        building: dict[str, object] = {"model-engine-file": engine}
        if options.precision == "int8":
            # nvinfer's own builder would want a calibration table, and fall back to fp16.
            engine = Path(f"model{engine_suffix}")
            building = {"model-engine-file": engine, "engine-create-func-name": _INT8_BUILDER}
            notes.append(f"start DeepStream in the config's folder, where it then saves {engine}")
        if engine.exists():
            notes.append(f"delete {engine}, or DeepStream will keep running the earlier model")
        settings = {
            "gie-unique-id": 1,
            "onnx-file": model,
            **building,
            "labelfile-path": labels,
            "num-detected-classes": len(export.names),
            "batch-size": batch,
            "net-scale-factor": 1 / 255,
            "model-color-format": _GREY if export.metadata.input_shape.channels == 1 else _RGB,
            "network-mode": _NETWORK_MODES[options.precision],
            "maintain-aspect-ratio": 1 if options.resize == "letterbox" else 0,
            "symmetric-padding": 1,
            "cluster-mode": 2,
            "parse-bbox-func-name": "NvDsInferParseYolo",
            "custom-lib-path": "nvdsinfer_custom_impl_Yolo/libnvdsinfer_custom_impl_Yolo.so",
        }
        lines = [
            "[property]",
            *(f"{key}={str(value).translate(_ESCAPES)}" for key, value in settings.items()),
            "[class-attrs-all]",
            f"pre-cluster-threshold={options.score_threshold}",
            f"nms-iou-threshold={options.iou_threshold}",
        ]
        config = "\n".join(lines)
        return Deployment(companions={labels: text}, config=config, notes=notes, warnings=warnings)


TARGET = DeepStream()
