"""Writes a model one tensor at a time, since protobuf would copy the weights several times."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from dn2onnx import wire
from dn2onnx.export.graph import Constant, element_type
from dn2onnx.export.model import Export
from dn2onnx.metadata import trace

PROTOBUF_LIMIT = 2**31 - 2**25  # with room for the tensors' headers
_EXTERNAL_FROM = 4096  # shape inference reads small constants, and only from the model itself
_ALIGNMENT = 4096  # lets a runtime map external data


def write(export: Export, props: Mapping[str, str], path: Path) -> None:
    """Past protobuf's limit, the weights go to a second file beside `path`."""
    model = onnx.ModelProto()
    model.CopyFrom(export.skeleton)
    helper.set_model_props(model, {**props, **trace.to_props(export.trace)})
    inline = export.constants
    if model.ByteSize() + sum(constant.nbytes for constant in inline) > PROTOBUF_LIMIT:
        large = [constant for constant in inline if constant.nbytes >= _EXTERNAL_FROM]
        inline = [constant for constant in inline if constant.nbytes < _EXTERNAL_FROM]
        model.graph.initializer.extend(_write_external(large, path))

    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    headers = [_initializer_header(constant) for constant in inline]
    length = len(graph) + sum(map(len, headers)) + sum(constant.nbytes for constant in inline)
    with path.open("wb") as file:
        file.write(model.SerializeToString())
        file.write(wire.field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
        for header, constant in zip(headers, inline, strict=True):
            file.write(header)
            file.write(_values(constant))


def _tensor(constant: Constant) -> onnx.TensorProto:
    name, dtype, shape, _ = constant
    return onnx.TensorProto(name=name, data_type=element_type(dtype), dims=shape)


def _initializer_header(constant: Constant) -> bytes:
    start: bytes = _tensor(constant).SerializeToString()
    start += wire.field_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, constant.nbytes)
    return (
        wire.field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + constant.nbytes)
        + start
    )


def _values(constant: Constant) -> memoryview:
    values = np.ascontiguousarray(constant.compute(), constant.dtype.newbyteorder("<"))
    assert values.nbytes == constant.nbytes, constant.name
    return values.data


def _write_external(constants: Sequence[Constant], model: Path) -> list[onnx.TensorProto]:
    """The file is named by its contents, so no model can meet another's weights under its name."""
    digest, offsets = hashlib.sha256(), []
    unnamed = model.with_name(f"{model.name}.data")
    with unnamed.open("wb") as file:
        for constant in constants:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offsets.append(file.tell())
            values = _values(constant)
            digest.update(values)
            file.write(values)
    # ONNX holds the name as UTF-8, which a file's name need not be.
    stem = re.sub("[\ud800-\udfff]", "_", model.name)
    name = f"{stem}.{digest.hexdigest()[:16]}.data"
    unnamed.replace(model.with_name(name))
    return [
        _external_tensor(constant, name, offset)
        for constant, offset in zip(constants, offsets, strict=True)
    ]


def _external_tensor(constant: Constant, location: str, offset: int) -> onnx.TensorProto:
    tensor = _tensor(constant)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": constant.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
