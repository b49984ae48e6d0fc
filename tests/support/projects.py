"""The bundled model in the folders that training leaves behind, each as contents by path."""

import numpy as np

from tests.support.paths import SHAPES, SHAPES_FILES

CFG, NAMES = SHAPES_FILES[0].read_text(), (SHAPES / "shapes.names").read_text()
OTHER_ANCHORS = CFG.replace("anchors", "anchors=1,1,2,2\n#")
TRAINED = SHAPES_FILES[1].read_bytes()
HEADER_BYTES = 20


def blurred(strength):
    """The trained weights with noise, as an earlier checkpoint."""
    values = np.frombuffer(TRAINED, "<f4", offset=HEADER_BYTES)
    factors = np.exp(strength * np.random.default_rng(0).standard_normal(len(values)))
    return TRAINED[:HEADER_BYTES] + (values * factors).astype("<f4").tobytes()


FAIR, POOR = blurred(0.12), blurred(0.3)


def put(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def checkpoints(stem):
    by_label = {"1000": POOR, "best": TRAINED, "last": FAIR}
    return {f"{stem}_{label}.weights": weights for label, weights in by_label.items()}


def pictures(scenes, folder, numbers=range(4)):
    names = [f"{number:04d}{suffix}" for number in numbers for suffix in (".png", ".txt")]
    return {f"{folder}/{name}": (scenes / name).read_bytes() for name in names}


def listed(folder, numbers=range(4)):
    return "".join(f"{folder}{number:04d}.png\n" for number in numbers)


def data_file(prefix, backup, names="obj.names", valid="test.txt"):
    return (
        f"classes = 3\ntrain = {prefix}train.txt\nvalid = {prefix}{valid}\n"
        f"names = {prefix}{names}\nbackup = {backup}\n"
    )


def tutorial(scenes):
    return {
        "cfg/yolo-obj.cfg": CFG,
        "data/obj.data": data_file("data/", "backup/"),
        "data/obj.names": NAMES,
        "data/train.txt": listed("data/obj/", range(4, 6)),
        "data/test.txt": listed("data/obj/"),
        **pictures(scenes, "data/obj", range(6)),
        **checkpoints("backup/yolo-obj"),
        "darknet19_448.conv.23": TRAINED[:1000],
    }


def colab(scenes):
    """As Google Drive holds it: the paths lead into a clone that is gone."""
    return {
        "yolo-obj.cfg": CFG,
        "obj.data": data_file("/content/darknet/data/", "/mydrive/yolov4/training"),
        "obj.names": NAMES,
        "test.txt": listed("/content/darknet/data/obj/"),
        **pictures(scenes, "obj", range(6)),
        **checkpoints("training/yolo-obj"),
    }


def roboflow(scenes):
    """No .data file: each split has the names and the pictures."""
    return {
        "cfg/yolo-obj.cfg": CFG,
        "README.roboflow.txt": "Exported in Darknet's format\n",
        **{f"{split}/_darknet.labels": NAMES.strip() for split in ("train", "valid", "test")},
        **pictures(scenes, "valid"),
        **pictures(scenes, "train", range(4, 6)),
        **pictures(scenes, "test", range(6, 7)),
        **checkpoints("backup/yolo-obj"),
    }


def darkmark(scenes):
    """Flat, with absolute paths, and lists that lead into the cache of resized copies."""
    home, cache = "/home/user/nn/yolo-obj/", "darkmark_image_cache/resize"
    return {
        "yolo-obj.cfg": CFG,
        "yolo-obj.data": data_file(home, home, "yolo-obj.names", "yolo-obj_valid.txt"),
        "yolo-obj.names": NAMES,
        "yolo-obj_valid.txt": listed(f"{home}{cache}/"),
        **pictures(scenes, "set_01", range(6)),
        **pictures(scenes, cache),
        **checkpoints("yolo-obj"),
    }


def clone(scenes):
    """Among stock files, of which one cfg fits the weights too and one list has three names."""
    sizes = {f"cfg/stock{n}.cfg": CFG.replace("filters=32", f"filters={n}") for n in range(40, 60)}
    stock = {
        "cfg/tiny.cfg": OTHER_ANCHORS,
        "cfg/rnn.cfg": "[net]\ninputs=4\n[rnn]\noutput=4\n",
        "cfg/stock.data": data_file("/home/user/stock/", "/home/user/backup", "s.names", "val.txt"),
        "cfg/s.names": "a\nb\nc\n",
        "tiny.weights": FAIR[:-4] + bytes(4),
    }
    return tutorial(scenes) | sizes | stock


def windows(scenes):
    files = tutorial(scenes)
    for name in ("data/obj.data", "data/test.txt", "data/obj.names"):
        text = files[name].replace("data/", "D:/darknet/build/darknet/x64/data/")
        files[name] = "\ufeff" + text.replace("/", "\\").replace("\n", "\r\n")
    return {f"build/darknet/x64/{name}": content for name, content in files.items()}


LAYOUTS = [tutorial, colab, roboflow, darkmark, clone, windows]
