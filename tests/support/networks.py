"""Small networks, chosen and random, spelled with spaces between their lines."""

import re

import dn2onnx
from dn2onnx.darknet import activations

CONV = "[convolutional] batch_normalize=1 filters=8 size=3 pad=1 activation=leaky"
DOWN = f"{CONV} stride=2"
# Layers 4 and 10 are the heads.
TWO_HEADS = f"""[net] width=64 height=32 channels=3 {DOWN} {DOWN} {DOWN}
    [convolutional] filters=16 size=1 activation=linear
    [yolo] mask=2,3 anchors=6,8,12,9,20,14,30,26 num=4 classes=3
    [route] layers=2 [upsample] [route] layers=-1,1 {CONV}
    [convolutional] filters=16 size=1 activation=linear
    [yolo] mask=0,1 anchors=6,8,12,9,20,14,30,26 num=4 classes=3"""
MOBILE = f"""[net] width=32 height=32 channels=3 {DOWN} {CONV} groups=8
    {CONV.replace("leaky", "linear")} [dropout] [shortcut] from=0 {CONV} groups=2
    [maxpool] size=2 stride=2 [route] layers=-1 groups=2 {CONV.replace("leaky", "mish")}
    [upsample] [route] layers=-1,0 [reorg] stride=2 {CONV.replace("leaky", "relu")}
    [conv] filters=8 activation=linear [yolo] classes=3 anchors=9,9"""
HEAD = "[conv] filters=8 activation=linear [yolo] classes=3 anchors=9,9"
# Layer 2 has state0, and layer 3 state1 and state2.
TRACKER = f"""[net] width=32 height=32 channels=3 {DOWN} {DOWN}
    [crnn] batch_normalize=1 pad=1 hidden=4 output=6 activation=leaky
    [conv_lstm] batch_normalize=1 pad=1 output=8 peephole=1 {CONV} {HEAD}"""


def cfg_text(compact):
    """One line for each section and key of a cfg that was written with spaces between them."""
    return re.sub(r"\s+", "\n", compact.strip()) + "\n"


def random_section(rng):
    pick, back = rng.choice, -rng.randint(1, 4)
    activation = f"activation={pick(activations.ALL + ('leaky', 'mish') * 4)}"
    filters = f"filters={pick([3, 4, 8, 16])} batch_normalize={pick([0, 1])}"
    window = f"size={pick([1, 2, 3, 3, 5])} stride={pick([1, 1, 1, 2])}"
    extra = pick(["groups=2", "dilation=2", "antialiasing=1", "xnor=1", "flipped=1", "stride_x=2"])
    weighting = f"weights_type=per_{pick(['feature', 'channel'])} weights_normalization=softmax"
    return pick(
        [
            *[f"[conv] {filters} {window} pad={pick([0, 1, 1])} {activation}"] * 4,
            *[f"[conv] {filters} {window} pad=1 {extra} {activation}"] * 2,
            f"[deconv] {filters} {window} {activation}",
            f"[local] filters=4 size=3 pad={pick([0, 1])} {activation}",
            f"[connected] output=6 batch_normalize={pick([0, 1])} {activation}",
            f"[maxpool] {window} {pick(['', '', 'padding=0', 'padding=1'])}",
            "[maxpool] size=3 [route] layers=-2 [maxpool] size=7 [route] layers=-1,-3",
            f"[local_avgpool] {window}",
            f"[route] layers={back}{pick(['', ',-1'])} {pick(['', 'groups=2 group_id=1'])}",
            f"[shortcut] from={back} {pick(['', weighting, 'alpha=.5'])} {activation}",
            f"[{pick(['sam', 'scale_channels'])}] from={back}",
            f"[upsample] stride={pick([2, 3, -2])} scale={pick([1, 0.5])}",
            f"[{pick(['reorg', 'reorg3d'])}] stride=2 reverse={pick([0, 1])}",
            f"[crop] crop_width={rng.randint(3, 9)} crop_height={rng.randint(3, 9)}",
            f"[activation] {activation}",
            pick(["[avgpool]", "[batchnorm]", "[lrn]", "[l2norm]", "[dropout]", "[logistic]"]),
        ]
    )


def random_network(rng, scratch, dialect, first=""):
    width, height = (rng.choice([8, 12, 15, 16, 24]) for _ in range(2))
    text, depth = f"[net] width={width} height={height} channels={rng.choice([1, 3, 4])} {first}", 0
    while depth < 7:
        longer = f"{text} {random_section(rng)}"
        scratch.write_text(cfg_text(longer))
        try:
            network = dn2onnx.inspect(scratch, dialect=dialect).network
        except dn2onnx.CfgError:
            continue
        if network.layers[-1].output.size < 20_000 and network.parameters < 500_000:
            text, depth = longer, depth + 1
    head = "[conv] filters=14 activation=linear [{}] classes=2 num=2 anchors=1,2,3,2"
    return f"{text} {rng.choice([head.format('yolo'), head.format('region'), '[softmax]', ''])}"
