"""cfg and names files as users bring them."""

import re

import onnx
import pytest

import dn2onnx
from dn2onnx import CfgError, Dn2OnnxWarning, FileError
from tests.support.needs import case
from tests.support.networks import CONV, DOWN, TWO_HEADS, cfg_text
from tests.support.paths import CASES, SHAPES_FILES
from tests.support.running import cli

NET = "[net] width=16 height=16 channels=3"
UNTIDY = {
    "crlf and bom": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    "cr": lambda text: text.replace(b"\n", b"\r"),
    "spaces": lambda text: (
        text.replace(b"=", b"\t= ").replace(b",", b" , ").replace(b"\n", b" \n ")
    ),
    "spaced header": lambda text: text.replace(b"[yolo]", b"[ yolo ]"),
    "no final newline": bytes.strip,
    "gbk": lambda text: "# 训练 [x]\n".encode("gbk") + text,
    "windows-1252": lambda text: text + "; café… size=5\n".encode("cp1252"),
    "comments": lambda text: re.sub(rb"([\d\]])\n", rb"\1 # (classes+5)*3, or so\n", text),
    "training typo": lambda text: text.replace(b"channels=3", b"channels=3\nsaturation=1.5y"),
    "repeated key": lambda text: text.replace(b"filters=8", b"filters=8\nfilters=9"),
    "training": lambda text: text.replace(b"[net]", b"[net]\nbatch=64\nsubdivisions=16\nrandom=1"),
    "key of elsewhere": lambda text: text.replace(b"[upsample]", b"[upsample]\npad=1"),
    "anchor comma": lambda text: text.replace(b"30,26", b"30,26,"),
    "whole float": lambda text: text.replace(b"stride=2", b"stride=2.0"),
}
REFUSED = [
    (f"{NET} [convolutionl]", r":5: \[convolutionl\] .*nearest name is \[convolutional\]"),
    (f"{NET} [yolo4]", r"nearest name is \[yolo\]"),
    (f"{NET} [conv] activation=h_swish", r":6: .*'h_swish'.*nearest name is 'swish'"),
    (f"{NET} [conv] activation=leaky#note", r"as relu, hank-ai's as leaky"),
    (f"{NET} [connected] activation=mish", r"outputs zeros"),
    (f"{NET} [conv] group=3", r":6: .*'group'.*nearest is 'groups'.*--ignore-key group"),
    (f"{NET} [maxpool] strideW=2", r"nearest is 'stride"),
    (f"{NET} [conv] stride:2", r"write key=value"),
    (f"{NET} [conv] batch_normalize=true", r"not a whole number"),
    (f"{NET} [upsample] scale=1,5", r"'1,5' is not a number"),
    (f"{NET} [conv] filters=4 groups=2", r"must divide both"),
    (f"{NET} [conv] dontload=1", r"weights random"),
    (f"{NET} [conv] size=3 dilation=2", r"dilates only"),
    (f"{NET} [history]", r"keeps none for the next"),
    (f"{NET} [conv] filters=255 [yolo] classes=2 num=3", r"set filters=21.*or classes=80"),
    (f"{NET} {CONV} [yolo] classes=3 num=2 mask=2 anchors=1,1,2,2,3,3", r"num=3 would fit"),
    (f"{NET} {CONV} [route] layers=1", r"the layer itself"),
    (f"{NET} {CONV} [route] layers=5", r"layer 5, but layer 1 can only read earlier"),
    (f"{NET} {CONV} [route] layers=-2", r"can only read earlier"),
    (f"{NET} {CONV} [route] layers=-1,", r"ends in a comma"),
    (f"{NET} {CONV} [cost] {CONV}", r"outputs nothing"),
    (f"{NET} [softmax] {CONV}", r"flat list"),
    (f"{NET} {DOWN} antialiasing=1 [route] layers=0", r"antialiased"),
    (TWO_HEADS.replace("64", "60"), r"16x8x8 but layer 1 is 15x8x8.* works is 64x32"),
    ("[net] width=15 height=16 channels=4 [reorg] stride=2", r"15x16x4.*7x8x16.*works is 16x16"),
    (f"{NET} [softmax] tree=data/gone.tree", r"cannot find data/gone.tree"),
    ("[net] width=16 [conv]", r"needs width, height and channels"),
    ("[conv] [conv]", r"first section must be \[net\]"),
    (f"width=3 {NET} [conv]", r"before the first section"),
    (NET, r"no layer follows"),
    (NET.replace("16", "99999") + " [conv]", r"limit of 16,384"),
    (f"{NET} [upsample] stride=1000", r"limit of 536,870,912 values"),
    (f"{NET} [conv] filters=1000000 [conv] filters=1000000", r"limit of .* parameters"),
    (NET + " [max]" * 20_001, r"limit of 20,000"),
]


def computation(path):
    graph = onnx.load(path).graph
    return [(n.op_type, n.input, n.attribute) for n in graph.node], graph.initializer


@pytest.mark.parametrize("untidy", UNTIDY.values(), ids=UNTIDY)
def test_untidy_cfg_gives_the_same_model(make, tmp_path, out, untidy):
    cfg, weights = make(TWO_HEADS)
    clean = computation(dn2onnx.convert(cfg, weights, out, verify=False).output)
    other = tmp_path / "modèle 测试.cfg"
    other.write_bytes(untidy(cfg.read_bytes()))
    assert computation(dn2onnx.convert(other, weights, out, verify=False).output) == clean


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refusal_names_the_cause(tmp_path, text, message):
    (tmp_path / "bad.cfg").write_text(cfg_text(text))
    with pytest.raises(CfgError, match=message) as caught:
        dn2onnx.inspect(tmp_path / "bad.cfg")
    assert "bad.cfg:" in str(caught.value)


@pytest.mark.parametrize("section", ["[net]", "[yolo]"])
def test_unknown_key_that_cannot_compute_is_a_warning(make, out, section):
    cfg, weights = make(TWO_HEADS)
    cfg.write_text(cfg.read_text().replace(section, f"{section}\nmax_epochs=3", 1))
    with pytest.warns(Dn2OnnxWarning, match="max_epochs"):
        dn2onnx.convert(cfg, weights, out)


@pytest.mark.parametrize(("written", "read"), [("2 0", 20), ("20px", 20), ("20 (was 3*7)", 20)])
def test_odd_numbers_are_read_as_darknet_trained_them(make, written, read):
    cfg, _ = make(TWO_HEADS)
    cfg.write_text(cfg.read_text().replace(",20,", f",{written},"))
    with pytest.warns(Dn2OnnxWarning, match=f"is read as {read}"):
        assert dn2onnx.inspect(cfg).network.heads[0].anchors[0] == (read, 14)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("6, 8 12, 9, 20, 14, 30, 26", "AlexeyAB's Darknet join .* hank-ai's splits"),
        ("6,8  12,9  20,14  30,26", "read 5 values, hank-ai's splits them and reads 8"),
        ("6,8; 12,9; 20,14; 30,26", "no comma between"),
        ("6,5,8,5, 12,5,9,5, 20,5,14,5, 30,5,26,5", "decimal commas"),
        ("6,05,8, 12,9, 20,14, 30,26", "decimal commas"),
    ],
)
def test_anchors_that_darknets_read_differently(make, out, written, message):
    cfg, weights = make(TWO_HEADS)
    cfg.write_text(cfg.read_text().replace("6,8,12,9,20,14,30,26", written))
    with pytest.raises(CfgError, match=rf"net.cfg:\d+: .*{message}.*--dialect"):
        dn2onnx.convert(cfg, weights, out)


def test_a_chosen_dialect_settles_joined_anchors(make):
    cfg, _ = make(TWO_HEADS)
    cfg.write_text(cfg.read_text().replace("8,12", "8 12"))
    with pytest.warns(Dn2OnnxWarning):
        assert dn2onnx.inspect(cfg, dialect="alexeyab").network.heads[1].anchors[0] == (6, 812)


def test_layers_with_a_space_for_a_comma(make):
    cfg, _ = make(f"{NET} {CONV} {CONV} {CONV} [shortcut] from=-2,-3")
    cfg.write_text(cfg.read_text().replace("-2,-3", "-2 -3"))
    with pytest.raises(CfgError, match="from has numbers with no comma"):
        dn2onnx.inspect(cfg)


def test_utf16_is_named(tmp_path):
    (tmp_path / "a.cfg").write_text(cfg_text(TWO_HEADS), encoding="utf-16")
    with pytest.raises(FileError, match="save it as UTF-8"):
        dn2onnx.inspect(tmp_path / "a.cfg")


@pytest.mark.parametrize("place", ["model/data", "work/data"])
def test_tree_is_found_beside_the_cfg_or_in_the_working_directory(tmp_path, monkeypatch, place):
    for folder in ("model/data", "work/data"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / place / "t.tree").write_bytes(b"a -1\r\nb 0\r\nc 0\r\n\r\n")
    cfg = tmp_path / "model" / "a.cfg"
    cfg.write_text(cfg_text(f"{NET} [avgpool] [softmax] tree=data/t.tree"))
    monkeypatch.chdir(tmp_path / "work")
    assert dn2onnx.inspect(cfg).network.layers[1].tree.parents == (-1, 0, 0)


def test_untidy_names(tmp_path, out):
    (tmp_path / "my names.txt").write_bytes('\ufeff圆\r\ncarré \r\n[b]x,"y"\r\n\r\n\r\n'.encode())
    (tmp_path / "a.data").write_text("classes = 3\r\nnames = my names.txt\r\n")
    for names in ("my names.txt", "a.data"):
        result = dn2onnx.convert(*SHAPES_FILES, out, names=tmp_path / names, verify=False)
        assert result.metadata.names == ["圆", "carré", '[b]x,"y"']


def test_names_of_the_wrong_length(make, tmp_path, out):
    sources, names = make(TWO_HEADS), tmp_path / "other.names"
    names.write_text("a\nb\n")
    with pytest.raises(FileError, match="2 names, but the model has 3 classes"):
        dn2onnx.convert(*sources, out, names=names)
    with pytest.warns(Dn2OnnxWarning, match="2 names, but the model has 3.*leaving the names out"):
        assert dn2onnx.convert(*sources, out).metadata.names is None
    (tmp_path / "right.names").write_text("a\nb\nc\n")
    assert dn2onnx.convert(*sources, out).metadata.names == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("cfgs", "data"), [(".", "."), (".", "data"), ("cfg", "data"), ("cfg", ".")]
)
def test_the_names_in_a_data_file_win_over_unrelated_ones(make, tmp_path, out, cfgs, data):
    for folder in (cfgs, data, "lists"):
        (tmp_path / folder).mkdir(exist_ok=True)
    sources = make(TWO_HEADS, f"{cfgs}/net")
    (tmp_path / cfgs / "old.names").write_text("x\ny\nz\n")
    (tmp_path / cfgs / "coco.data").write_text("classes=80\nnames=data/coco.names\n")
    (tmp_path / data / "obj.data").write_text("classes = 3\nnames = /content/lists/obj.txt\n")
    (tmp_path / "lists" / "obj.txt").write_text("a\nb\nc\n")
    assert dn2onnx.convert(*sources, out).metadata.names == ["a", "b", "c"]
    (tmp_path / "lists" / "obj.txt").unlink()
    with pytest.warns(Dn2OnnxWarning, match="cannot find /content/lists/obj.txt"):
        assert dn2onnx.convert(*sources, out).metadata.names is None


def test_cfgs_of_other_forks_are_read_or_refused_with_their_line():
    cfgs = sorted(case("unrecorded").rglob("*.cfg"))
    assert len(cfgs) == 72
    for cfg in cfgs:
        result = cli("inspect", cfg)
        assert result.exit_code == 0 or re.search(r"error: .*\.cfg:\d+: ", result.stderr), cfg
        assert result.exit_code in (0, 2), cfg.relative_to(CASES)


def test_one_refusal_names_every_unknown_key(make):
    layers = f"{CONV} sparse=1 {CONV} sparse=1 pruned=2 [maxpool] strde=2"
    with pytest.raises(CfgError) as caught:
        make(f"[net] width=8 height=8 channels=3 ema=1 {layers}")
    _, *rows = str(caught.value).split("\n  ")
    assert [row.partition(";")[0] for row in rows] == [
        "'ema' at line 5",
        "'sparse' at lines 12, 19",
        "'pruned' at line 20",
        "'strde' at line 22",
    ]
    assert rows[-1].endswith("the nearest is 'stride'")


@pytest.mark.parametrize("entry", ["sparse=1", "groups=2"])
def test_ignored_key_is_recorded_and_followed(make, tmp_path, out, entry):
    cfg, weights = make(TWO_HEADS)
    expected = onnx.load(dn2onnx.convert(cfg, weights, out).output).graph.initializer
    cfg.write_text(cfg_text(TWO_HEADS.replace("size=1", f"size=1 {entry}")))
    key = entry.partition("=")[0]
    assert cli("convert", tmp_path, "-o", out).exit_code == 2
    result = cli("convert", tmp_path, "-o", out, "--ignore-key", key, "--ignore-key", "other")
    assert result.exit_code == 0 and "ignored these cfg keys" in result.stdout
    assert onnx.load(out).graph.initializer == expected
    assert dn2onnx.verify(out, cfg, weights)
    assert dn2onnx.inspect(cfg, weights, ignore_key=key).problem is None


@pytest.mark.parametrize("layers", ["[yolo]", "[region] softmax=1", "[dropout] [yolo]"])
@pytest.mark.parametrize("head", ["decoded", "nms", "raw"])
def test_head_as_the_first_layer(make, out, layers, head):
    sources = make(f"[net] width=8 height=8 channels=6 {layers} classes=1 anchors=1,1")
    assert dn2onnx.convert(*sources, out, head=head).verification
