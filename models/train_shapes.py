"""Train the network in shapes/shapes.cfg and write its weights, names and sample picture.

Usage: python models/train_shapes.py
"""

import argparse
import struct
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from draw_shapes import NAMES, Label, sample, scene

FOLDER = Path(__file__).parent / "shapes"
BATCH = 32
# [reorg] differs from SpaceToDepth only in the order of neighbouring rows, which ordinary
# training learns to ignore. So that mixing them up shows, this many pictures of each batch go
# through SpaceToDepth, and the network is taught to find nothing in them.
DECOYS = 4


def read_cfg(path: Path) -> list[dict[str, str]]:
    """Return the sections of a well-formed cfg, each with its name under "type"."""
    sections: list[dict[str, str]] = []
    for line in path.read_text().splitlines():
        if line.startswith("["):
            sections.append({"type": line.strip("[]")})
        elif line and not line.startswith("#"):
            key, value = line.split("=")
            sections[-1][key] = value
    return sections


def space_to_depth(x: Tensor) -> Tensor:
    n, c, h, w = x.shape
    x = x.reshape(n, c, h // 2, 2, w // 2, 2).permute(0, 3, 5, 1, 2, 4)
    return x.reshape(n, c * 4, h // 2, w // 2)


def reorg(x: Tensor) -> Tensor:
    """Darknet's [reorg] at stride 2: SpaceToDepth on the buffer read as [C/4, 2H, 2W]."""
    n, c, h, w = x.shape
    return space_to_depth(x.reshape(n, c // 4, h * 2, w * 2)).reshape(n, c * 4, h // 2, w // 2)


def convolution(inputs: int, section: dict[str, str]) -> nn.Sequential:
    filters, size, stride = (int(section[key]) for key in ("filters", "size", "stride"))
    normalize = "batch_normalize" in section
    block = nn.Sequential(nn.Conv2d(inputs, filters, size, stride, size // 2, bias=not normalize))
    if normalize:
        block.append(nn.BatchNorm2d(filters, eps=1e-5))
    if section["activation"] == "leaky":
        block.append(nn.LeakyReLU(0.1, inplace=True))
    return block


class Detector(nn.Module):
    """The few Darknet layers that shapes.cfg uses."""

    def __init__(self, cfg: Path, reorg_order: str | None) -> None:
        """With a `reorg_order`, it trains in that order alone, without decoys."""
        super().__init__()
        self.reorg = space_to_depth if reorg_order == "space-to-depth" else reorg
        self.decoy_count = 0 if reorg_order else DECOYS
        net, *self.sections, region = read_cfg(cfg)
        self.size = int(net["width"])
        self.anchors = torch.tensor([float(v) for v in region["anchors"].split(",")]).view(-1, 2)
        self.convolutions = nn.ModuleDict()
        channels = [int(net["channels"])]
        for index, section in enumerate(self.sections):
            match section["type"]:
                case "convolutional":
                    self.convolutions[str(index)] = convolution(channels[-1], section)
                    channels.append(int(section["filters"]))
                case "maxpool":
                    channels.append(channels[-1])
                case "route":
                    channels.append(sum(channels[int(i)] for i in section["layers"].split(",")))
                case "reorg":
                    channels.append(channels[-1] * 4)

    def forward(self, x: Tensor) -> Tensor:
        """Return the raw input of [region] as [batch, anchor, row, column, 5 + classes]."""
        outputs: list[Tensor] = []
        for index, section in enumerate(self.sections):
            match section["type"]:
                case "convolutional":
                    x = self.convolutions[str(index)](x)
                case "maxpool":
                    x = functional.max_pool2d(x, 2)
                case "route":
                    x = torch.cat([outputs[int(i)] for i in section["layers"].split(",")], dim=1)
                case "reorg" if self.training and self.decoy_count:
                    x = torch.cat([reorg(x[:-DECOYS]), space_to_depth(x[-DECOYS:])])
                case "reorg":
                    x = self.reorg(x)
            outputs.append(x)
        return x.unflatten(1, (len(self.anchors), -1)).permute(0, 1, 3, 4, 2)

    def save(self, path: Path, seen: int) -> None:
        """Write a Darknet weights file with a version 0.2.0 header."""
        arrays: list[Tensor] = []
        for conv, *rest in self.convolutions.values():
            if conv.bias is None:
                norm = rest[0]
                arrays += [norm.bias, norm.weight, norm.running_mean, norm.running_var]
            else:
                arrays.append(conv.bias)
            arrays.append(conv.weight)
        body = b"".join(array.detach().numpy().astype("<f4").tobytes() for array in arrays)
        path.write_bytes(struct.pack("<3iQ", 0, 2, 0, seen) + body)


def prepare(
    image: Image.Image, labels: list[Label], size: int, letterbox: bool
) -> tuple[Tensor, Tensor]:
    """Resize as Darknet does; return [3, size, size] bytes and the labels moved to match."""
    w, h = (side * size // max(image.size) if letterbox else size for side in image.size)
    left, top = (size - w) // 2, (size - h) // 2
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float()
    pixels = functional.interpolate(pixels, (h, w), mode="bilinear", align_corners=True)
    canvas = torch.full((3, size, size), 128, dtype=torch.uint8)
    canvas[:, top : top + h, left : left + w] = pixels[0].round()
    scale = torch.tensor([size, w, h, w, h]) / size
    return canvas, torch.tensor(labels) * scale + torch.tensor([0, left, top, 0, 0]) / size


def augment(image: Tensor, labels: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Recolour and mirror at random, in ways that leave the letterbox bars grey."""
    image = image[rng.permutation(3)]
    if rng.random() < 0.5:
        image = 255 - image
    if rng.random() < 0.5:
        image, labels = image.flip(2), labels.clone()
        labels[:, 1] = 1 - labels[:, 1]
    return image, labels


def decode(raw: Tensor, anchors: Tensor) -> Tensor:
    """Return cx, cy, w, h in grid cells for every anchor of every cell."""
    steps = torch.arange(raw.shape[2])
    cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
    sizes = raw[..., 2:4].exp() * anchors[:, None, None]
    return torch.cat([cells + raw[..., :2].sigmoid(), sizes], dim=-1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    low = torch.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = torch.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    overlap = (high - low).clamp(min=0).prod(-1)
    return overlap / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - overlap)


def region_loss(raw: Tensor, labels: list[Tensor], anchors: Tensor) -> Tensor:
    """YOLOv2's assignment of shapes to anchors, with cross-entropy for the scores.

    Pictures beyond the end of `labels` count as empty.
    """
    picture = torch.cat([torch.full((len(rows),), i) for i, rows in enumerate(labels)])
    rows = torch.cat(labels)
    kinds, truth = rows[:, 0].long(), rows[:, 1:] * raw.shape[2]
    column, row = truth[:, :2].long().T
    anchor = (truth[:, None, 2:] / anchors).log().abs().sum(-1).argmin(1)
    owners = picture, anchor, row, column

    boxes = decode(raw, anchors)
    box_loss = (boxes[owners] - truth).abs().sum()
    class_loss = functional.cross_entropy(raw[owners][:, 5:], kinds, reduction="sum")

    # A good box from another cell or anchor is not punished: NMS removes it later.
    good = iou(boxes.detach()[picture], truth[:, None, None, None]) > 0.6
    target = torch.zeros(raw.shape[:-1])
    weight = (target.index_add(0, picture, good.float()) == 0).float()
    target[owners] = weight[owners] = 1
    object_loss = functional.binary_cross_entropy_with_logits(
        raw[..., 4], target, weight, reduction="sum"
    )
    return (2 * box_loss + class_loss + object_loss) / len(labels)


def train(model: Detector, rng: np.random.Generator, scenes: int, steps: int) -> None:
    data = []
    for index in range(scenes):
        width, height = rng.integers(240, 400, 2).tolist()
        data.append(prepare(*scene(rng, width, height), model.size, letterbox=index % 2 == 0))

    # Darknet's CPU and GPU code disagree when batch-norm variances are tiny. Large first
    # filters and no weight decay keep them large.
    nn.init.normal_(model.convolutions["0"][0].weight, std=0.5)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, steps, pct_start=0.1)
    model.to(memory_format=torch.channels_last)  # Much faster on a CPU.
    for step in range(1, steps + 1):
        batch = [augment(*data[i], rng) for i in rng.integers(scenes, size=BATCH)]
        images = torch.stack([image for image, _ in batch])
        raw = model(images.contiguous(memory_format=torch.channels_last) / 255)
        labeled = batch[: BATCH - model.decoy_count]
        loss = region_loss(raw, [labels for _, labels in labeled], model.anchors)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}/{steps}: loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the shapes detector.")
    parser.add_argument("--output", type=Path, default=FOLDER)
    parser.add_argument("--scenes", type=int, default=8000)
    parser.add_argument("--steps", type=int, default=3200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cfg", type=Path, default=FOLDER / "shapes.cfg")
    parser.add_argument("--reorg-order", choices=["darknet", "space-to-depth"])
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # The thread count changes the rounding, and so the weights.
    model = Detector(args.cfg, args.reorg_order)
    train(model, np.random.default_rng(args.seed), args.scenes, args.steps)

    args.output.mkdir(parents=True, exist_ok=True)
    model.save(args.output / f"{args.reorg_order or 'shapes'}.weights", seen=args.steps * BATCH)
    if args.reorg_order:
        return
    (args.output / "shapes.names").write_text("".join(f"{name}\n" for name in NAMES))
    sample()[0].save(args.output / "sample.png", optimize=True)


if __name__ == "__main__":
    main()
