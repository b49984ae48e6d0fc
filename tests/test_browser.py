"""The manual's recipe for the browser, in Node.js with stand-ins for the canvas and for fetch."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

import dn2onnx
from tests.support.docs import blocks
from tests.support.needs import need
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.running import cli

PAGE = """
import { readFileSync } from "node:fs";
globalThis.fetch = async (name) => new Response(readFileSync(name));
const { detect } = await import("./recipe.mjs");
const context = { getImageData: () => ({ data: readFileSync("rgba.bin") }) };
console.log(JSON.stringify(await detect({ width: 480, height: 360, getContext: () => context })));
"""


def test_the_recipe_finds_what_detect_finds(tmp_path):
    modules = Path(os.environ.get("NODE_PATH", ""))
    has_package = (modules / "onnxruntime-web").is_dir()
    need(shutil.which("node") and has_package, "Node.js, with onnxruntime-web in NODE_PATH")
    (tmp_path / "node_modules").symlink_to(modules)
    (recipe,) = (code for kind, code in blocks(ROOT / "docs" / "edge.md") if kind == "js")
    (tmp_path / "recipe.mjs").write_text(recipe, encoding="utf-8")
    (tmp_path / "page.mjs").write_text(PAGE)
    (tmp_path / "rgba.bin").write_bytes(Image.open(SAMPLE).convert("RGBA").tobytes())
    model = tmp_path / "model.onnx"
    dn2onnx.convert(*SHAPES_FILES, model, input="image", head="nms", verify=False)
    model.with_suffix(".json").write_text(cli("inspect", model, "--json").stdout)

    run = subprocess.run(["node", "page.mjs"], cwd=tmp_path, capture_output=True, check=True)
    found, expected = json.loads(run.stdout), dn2onnx.Detector(model)(SAMPLE)
    assert [x["name"] for x in found] == [x.name for x in expected] and len(found) == 5
    np.testing.assert_allclose([x["box"] for x in found], [x.box for x in expected], atol=0.01)
