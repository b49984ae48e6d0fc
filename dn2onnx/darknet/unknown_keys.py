"""Keys that no Darknet reads. In another fork they may change the numbers."""

from collections import defaultdict

from dn2onnx.darknet import keys
from dn2onnx.darknet.cfg import Cfg, Section
from dn2onnx.darknet.layers import KINDS
from dn2onnx.darknet.reader import Reader, nearest

_KEYS_SHOWN, _LINES_SHOWN = 50, 5


def check_keys(cfg: Cfg, reader: Reader, strict: bool) -> None:
    """`strict` refuses them, and then names all of the cfg's, so that one edit mends it."""
    reader.check_lines(strict)
    for key in _unknown(reader.section):
        problem = f"no Darknet knows the key {key[:60]!r}; the nearest is {_nearest(key)!r}"
        advice = f"If your Darknet ignored it, give --ignore-key {key[:60]}"
        if strict:
            reader.fail(f"{problem}. {advice}{_all_unknown(cfg)}", key)
        reader.warn(f"{problem}. {advice}", key)


def _unknown(section: Section) -> list[str]:
    with_values = (key for key, entry in section.entries.items() if entry.value is not None)
    known = keys.KNOWN | {keys.SINGLESHOTPOSE} if section.name == "net" else keys.KNOWN
    return [key for key in with_values if key not in known]


def _nearest(key: str) -> str:
    return nearest(key, keys.KNOWN)


def _all_unknown(cfg: Cfg) -> str:
    """Empty if there is only one. Sections that are unknown themselves are left out."""
    lines: dict[str, list[int]] = defaultdict(list)
    for section in (cfg.net, *(x for x in cfg.layers if x.name in KINDS)):
        for key in _unknown(section):
            lines[key].append(section.entries[key].line)
    if sum(map(len, lines.values())) == 1:
        return ""
    rows = [
        f"{key[:60]!r} at {_listed(lines[key])}; the nearest is {_nearest(key)!r}"
        for key in list(lines)[:_KEYS_SHOWN]
    ]
    if len(lines) > _KEYS_SHOWN:
        rows.append(f"and {len(lines) - _KEYS_SHOWN} more")
    return ". These are all of the cfg's unknown keys:" + "".join(f"\n  {row}" for row in rows)


def _listed(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]}"
    more = f" and {len(lines) - _LINES_SHOWN} more" if len(lines) > _LINES_SHOWN else ""
    return f"lines {', '.join(map(str, lines[:_LINES_SHOWN]))}{more}"
