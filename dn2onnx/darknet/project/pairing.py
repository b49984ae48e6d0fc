"""Finds the cfg that a run was trained with: by its name, or else by the weights' length."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dn2onnx.darknet.cfg import read_cfg
from dn2onnx.darknet.dialect import fitting_networks
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.project.checkpoints import Run
from dn2onnx.darknet.project.directory import Project, format_candidates
from dn2onnx.darknet.weights import open_weights
from dn2onnx.errors import CfgError, Dn2OnnxError, FileError
from dn2onnx.options import Options


class Pairing(NamedTuple):
    """A run, and the cfgs that it may belong to."""

    run: Run
    cfgs: list[Path]
    notes: tuple[str, ...] = ()
    is_matched: bool = True  # by name or by length, and not just as the only cfg

    def require_cfg(self) -> Path:
        """Return the only cfg.

        Raises:
            FileError: If there is none, or there are several.
        """
        if len(self.cfgs) == 1:
            return self.cfgs[0]
        weights = self.run.first
        if self.cfgs:
            raise FileError(
                f"{weights}: fits several cfgs; name its own:{format_candidates(self.cfgs)}"
            )
        open_weights(weights)  # an invalid file is the better explanation
        raise FileError(f"{weights}: no cfg near it fits; name the cfg that it was trained with")


def pair_run(run: Run, project: Project, options: Options) -> Pairing:
    """Return the project's cfgs that fit `run` and compute different things.

    If none fits, return the one that was most likely meant, since loading it explains the mismatch.
    """
    weights, _ = run.select_checkpoint()
    cfgs = project.list_files("cfg")
    named = [cfg for cfg in cfgs if run.is_named_after(cfg)]
    named = project.select_nearest(named, weights)
    cfgs = project.select_nearest(cfgs, weights)
    fitting, unreadable = _test_cfgs(named, weights, options)
    if fitting or unreadable:  # a stock cfg of the same length must not replace a broken one
        return Pairing(run, fitting or unreadable[:1])
    if fitting := _test_cfgs(cfgs, weights, options)[0]:
        note = f"of {len(cfgs)} cfgs, took {fitting[0]} by the length of the weights, not by name"
        return Pairing(run, fitting, (note,) if len(cfgs) > 1 else ())
    return Pairing(run, named[:1] or (cfgs if len(cfgs) == 1 else []), is_matched=bool(named))


def _test_cfgs(cfgs: list[Path], weights: Path, options: Options) -> tuple[list[Path], list[Path]]:
    """Return those that fit, without copies that differ only in training keys; and the invalid."""
    fitting: dict[str, Path] = {}
    unreadable = []
    for path in cfgs:
        try:
            networks = fitting_networks(read_cfg(path), options, open_weights(weights))
        except CfgError:
            unreadable.append(path)
        except Dn2OnnxError:  # invalid weights, a broken link, or too few layers for --until
            continue
        else:
            if networks:
                fitting.setdefault(_describe_computation(networks[0]), path)
    return list(fitting.values()), unreadable


def _describe_computation(network: Network) -> str:
    """Return a key that is equal for networks that compute the same outputs."""
    layers = [replace(layer, line=0) for layer in network.layers]
    return repr((network.input, network.resize, layers))
