"""Draw labelled pictures of circles, squares and triangles.

Usage: python models/draw_shapes.py FOLDER --count 100 --seed 1
"""

import argparse
import colorsys
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

NAMES = ("circle", "square", "triangle")
CIRCLE, SQUARE, TRIANGLE = range(3)
CORNERS = (72, 4, 3)  # A circle is a polygon with too many corners to see.
SUPERSAMPLE = 3  # Pillow does not antialias polygons.

Color = tuple[int, int, int]
Label = tuple[int, float, float, float, float]  # class, then cx, cy, w, h as fractions


def _background(width: int, height: int, top: Color, bottom: Color) -> Image.Image:
    column = np.linspace(top, bottom, height).round().astype(np.uint8)[:, None]
    return Image.fromarray(column).resize((width, height), Image.Resampling.NEAREST)


def _draw(
    image: Image.Image, kind: int, x: float, y: float, radius: float, tilt: float, color: Color
) -> Label:
    """Paint a regular polygon, its base `tilt` degrees off level, and return its tight box."""
    corners = CORNERS[kind]
    angles = math.radians(90 + tilt) + (2 * np.arange(corners) + 1) * math.pi / corners
    points = np.stack([x + radius * np.cos(angles), y + radius * np.sin(angles)], axis=1)
    low, high = points.min(axis=0), points.max(axis=0)

    origin = np.floor(low).astype(int)
    mask = Image.new("L", ((np.ceil(high).astype(int) - origin) * SUPERSAMPLE).tolist())
    ImageDraw.Draw(mask).polygon(((points - origin) * SUPERSAMPLE).ravel().tolist(), fill=255)
    image.paste(color, tuple(origin.tolist()), mask.reduce(SUPERSAMPLE))

    cx, cy = ((low + high) / 2 / image.size).tolist()
    w, h = ((high - low) / image.size).tolist()
    return kind, cx, cy, w, h


def _color(rng: np.random.Generator) -> Color:
    red, green, blue = colorsys.hsv_to_rgb(rng.random(), rng.random(), rng.uniform(0.1, 1))
    return round(255 * red), round(255 * green), round(255 * blue)


def scene(rng: np.random.Generator, width: int, height: int) -> tuple[Image.Image, list[Label]]:
    """Return a random picture of one to five shapes that do not touch, and their labels."""
    top = _color(rng)
    red, green, blue = np.clip(top + rng.integers(-30, 31, 3), 0, 255).tolist()
    image = _background(width, height, top, (red, green, blue))

    count = rng.integers(1, 6)
    placed: list[tuple[float, float, float]] = []
    labels: list[Label] = []
    for _ in range(40):  # A crowded picture may have no room left, so the tries are limited.
        kind = int(rng.integers(len(NAMES)))
        # At equal radius a circle looks much larger than the other two.
        radius = min(width, height) * rng.uniform(0.11, 0.21) * (0.8 if kind == CIRCLE else 1)
        x, y = rng.uniform(radius, width - radius), rng.uniform(radius, height - radius)
        if any(math.hypot(x - px, y - py) < 1.1 * (radius + pr) for px, py, pr in placed):
            continue
        color = _color(rng)
        while math.dist(color, top) < 110:  # Keep the shape distinct from the background.
            color = _color(rng)
        placed.append((x, y, radius))
        labels.append(_draw(image, kind, x, y, radius, rng.uniform(-20, 20), color))
        if len(labels) == count:
            break
    return image, labels


def sample() -> tuple[Image.Image, list[Label]]:
    """Return the picture stored as shapes/sample.png, and its labels."""
    image = _background(480, 360, (253, 246, 230), (236, 224, 208))
    return image, [
        _draw(image, CIRCLE, 92, 92, 54, 0, (231, 96, 76)),
        _draw(image, TRIANGLE, 250, 122, 66, 8, (42, 157, 143)),
        _draw(image, SQUARE, 398, 104, 58, -12, (240, 168, 48)),
        _draw(image, SQUARE, 142, 258, 68, 10, (52, 101, 164)),
        _draw(image, CIRCLE, 342, 264, 48, 0, (136, 84, 160)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Write pictures with Darknet label files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    args.folder.mkdir(parents=True, exist_ok=True)
    for index in range(args.count):
        image, labels = scene(rng, 480, 360)
        path = args.folder / f"{index:04d}.png"
        image.save(path)
        lines = (f"{kind} {cx:.6f} {cy:.6f} {w:.6f} {h:.6f}\n" for kind, cx, cy, w, h in labels)
        path.with_suffix(".txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
