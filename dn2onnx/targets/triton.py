"""A model in the repository of Triton Inference Server."""

import json
from pathlib import Path

from dn2onnx.options import Options
from dn2onnx.outline import Port
from dn2onnx.targets.base import Deployment, Target, Written, as_lines, command_line

_TYPES = {"float32": "TYPE_FP32", "uint8": "TYPE_UINT8", "int32": "TYPE_INT32"}
_MAX_BATCH = 8


class Triton(Target):
    batch = "dynamic"
    folder = Path("model_repository")

    def model_path(self, output: Path, name_in_folder: str | None) -> Path:
        """`repository/name`, with or without .onnx, gains /1/model.onnx."""
        if output.name == "model.onnx" and output.parent.name.isdigit():
            return output
        folder = output.with_suffix("") if output.suffix == ".onnx" else output
        return folder / "1" / "model.onnx"

    def deployment(self, export: Written) -> Deployment:
        folder, options = export.path.absolute().parent.parent, export.metadata.options
        is_batched = options.batch == "dynamic"
        outputs = {port.name: _describe(port, is_batched) for port in export.outputs}
        companions = {}
        if export.metadata.names:
            companions[folder / "labels.txt"] = as_lines(export.names)
            # Triton labels an output's indices, which are classes only in a classifier.
            if "output" in outputs:
                outputs["output"] += ' label_filename: "labels.txt"'
        lines = [
            f"name: {json.dumps(folder.name, ensure_ascii=False)}",
            'platform: "onnxruntime_onnx"',
            f"max_batch_size: {_MAX_BATCH if is_batched else 0}",
            *(["dynamic_batching {}"] if is_batched else []),
            *(f"input {{ {_describe(port, is_batched)} }}" for port in export.inputs),
            *(f"output {{ {fields} }}" for fields in outputs.values()),
            *_accelerator(options),
        ]
        companions = {folder / "config.pbtxt": as_lines(lines), **companions}
        notes = ["the client carries the state: it sends each next_state back as its state"]
        return Deployment(
            companions=companions,
            config=_server_command(folder),
            notes=notes if export.metadata.states else [],
        )


def _server_command(folder: Path) -> str:
    """Triton takes every folder in its repository for a model, and stops at one that is not."""
    words = ["tritonserver", f"--model-repository={folder.parent}"]
    others = [path for path in folder.parent.glob("[!.]*") if path != folder and path.is_dir()]
    if not all(any(path.glob("[0-9]*/model.*")) for path in others):
        words += ["--model-control-mode=explicit", f"--load-model={folder.name}"]
    return command_line(words)


def _describe(port: Port, is_batched: bool) -> str:
    sides = port.shape[1:] if is_batched else port.shape
    dims = [side if isinstance(side, int) else -1 for side in sides]
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    return f'name: "{port.name}" data_type: {_TYPES[port.dtype]} {shape}'


def _accelerator(options: Options) -> list[str]:
    """Return the lines that make Triton's onnxruntime use TensorRT, if the file is tuned for it.

    precision_mode FP32 keeps the file's types. FP16 and INT8 let TensorRT round any layer.
    """
    if options.runtime != "tensorrt":
        return []
    return [
        "optimization { execution_accelerators { gpu_execution_accelerator {",
        '  name: "tensorrt"',
        '  parameters { key: "precision_mode" value: "FP32" }',
        "} } }",
    ]


TARGET = Triton()
