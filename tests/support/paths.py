"""Where the bundled model and the optional cases are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
CASES = ROOT.parent / "shared" / "cases"
SHAPES = ROOT / "models" / "shapes"
SHAPES_FILES = (SHAPES / "shapes.cfg", SHAPES / "shapes.weights")
SAMPLE = SHAPES / "sample.png"
