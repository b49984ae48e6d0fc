"""An engine built with trtexec."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dn2onnx.darknet.network import Network
from dn2onnx.metadata import ModelFile
from dn2onnx.options import Options, PrecisionName
from dn2onnx.outline import Port
from dn2onnx.targets.base import Deployment, Target, Written, command_line, needs_runtime


class TensorRT(Target):
    runtime = "tensorrt"

    def objections(self, options: Options, network: Network) -> Iterator[str]:
        yield from needs_runtime("tensorrt", options)

    def deployment(self, export: Written) -> Deployment:
        engine, metadata = export.path.with_suffix(".engine"), export.metadata
        precision = metadata.options.precision
        words = [*_get_build_flags(export.path, precision), f"--saveEngine={engine}"]
        if (usual := _usual_inputs(export)) != export.inputs:
            words += [f"--{kind}Shapes={_shapes(usual)}" for kind in ("min", "opt", "max")]
        notes = [f"in TensorRT 8, write --{precision} in place of --stronglyTyped"]
        return Deployment(
            config=command_line(["trtexec", *words]), notes=[] if precision == "fp32" else notes
        )


def _usual_inputs(export: Written) -> list[Port]:
    """With a length for each side that the file leaves open."""
    first, *states = export.inputs
    usual = {"batch": 1, **export.metadata.size._asdict()}
    sides = tuple(usual[side] if isinstance(side, str) else side for side in first.shape)
    pairs = zip(states, export.metadata.states, strict=True)
    return [
        first._replace(shape=sides),
        *(port._replace(shape=(sides[0], *state.shape)) for port, state in pairs),
    ]


def _shapes(ports: Iterable[Port]) -> str:
    return ",".join(f"{port.name}:{'x'.join(map(str, port.shape))}" for port in ports)


def _get_build_flags(onnx: Path, precision: PrecisionName) -> list[str]:
    """Return the flags that build the file in its own types, and without TF32's 10-bit products.

    They never include --fp16 or --int8: trtexec 11 rejects both, and earlier versions quantize a
    float file with placeholder ranges.
    """
    typing_flags = [] if precision == "fp32" else ["--stronglyTyped"]
    return [f"--onnx={onnx}", "--noTF32", *typing_flags]


def explain_test_commands(options: Options, device_precision: PrecisionName) -> list[str]:
    """Return a note if trtexec cannot run a file with `options` in `device_precision`."""
    advice = f"for {device_precision} in TensorRT, convert with --precision {device_precision}"
    if options.precision != device_precision:
        return [f"trtexec runs the file in {options.precision}; {advice} --runtime tensorrt"]
    if options.precision == "int8" and options.runtime != "tensorrt":
        return [f"trtexec accepts only symmetric int8; {advice} --runtime tensorrt"]
    return []


def test_commands(
    file: ModelFile, precision: PrecisionName, runs: Sequence[Sequence[tuple[Path, Port]]]
) -> list[str]:
    """They feed each run's files of raw bytes, and leave outputs.json beside them."""
    build = _get_build_flags(file.path, precision)
    engines: dict[tuple[Port, ...], Path] = {}
    commands = []
    for inputs in runs:
        folder, ports = inputs[0][0].parent, tuple(port for _, port in inputs)
        engine = folder.with_name(f"{folder.name}.engine")
        if ports in engines:
            words = [f"--loadEngine={engines[ports]}"]
        else:
            words = [*build, f"--saveEngine={engines.setdefault(ports, engine)}"]
        # trtexec splits at the last colon, unless the name is in single quotes.
        quote = "'" if ":" in str(folder) else ""
        loads = ",".join(f"{quote}{port.name}{quote}:{raw}" for raw, port in inputs)
        if list(ports) != file.outline.inputs:
            words.append(f"--shapes={_shapes(ports)}")
        words += [f"--loadInputs={loads}", f"--exportOutput={folder / 'outputs.json'}"]
        commands.append(command_line(["trtexec", *words]))
    return commands


TARGET = TensorRT()
