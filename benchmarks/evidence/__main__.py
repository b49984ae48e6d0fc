"""Runs each kind of export in each runtime, and compares its boxes with onnxruntime's.

It installs the runtimes with uv and npm, and exits with 1 for a failure without a known cause.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.evidence.consumers import CONSUMERS, Consumer
from benchmarks.evidence.trials import EXPORTS, RIGHT, Trial, prepare
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES

NOT_RUN = "Not run"
_TABLE = re.compile(r"(?<=<!-- evidence -->\n).*(?=<!-- /evidence -->)", re.DOTALL)

Row = dict[str, str]  # a verdict for each export


def run_row(consumer: Consumer, models: list[dict[str, Trial]], environment: Path) -> Row:
    """A cell is right only if it is for every model."""
    try:
        command = consumer.install(environment)
    except OSError as error:
        print(f"{consumer.title}: {error}", file=sys.stderr)
        return dict.fromkeys(EXPORTS, NOT_RUN)
    row = {}
    for export in EXPORTS:
        for trials in models:
            row[export], log = trials[export].verdict(command)
            if row[export] != RIGHT:
                if export not in consumer.limits:
                    name = trials[export].export.cfg.name
                    print(f"{consumer.title}, {export}, {name}:\n{log[-1500:]}", file=sys.stderr)
                break
    return row


def markdown(rows: list[tuple[Consumer, Row]]) -> Iterator[str]:
    causes: dict[str, int] = {}
    yield f"| Runtime | {' | '.join(EXPORTS)} |"
    yield "|---" * (1 + len(EXPORTS)) + "|"
    for consumer, row in rows:
        cells = dict(row)
        for export, verdict in row.items():
            if verdict not in (RIGHT, NOT_RUN) and (cause := consumer.limits.get(export)):
                cells[export] += f" ({causes.setdefault(cause, len(causes) + 1)})"
        yield f"| {consumer.title} | {' | '.join(cells.values())} |"
    yield ""
    yield from (f"{number}. {cause}" for cause, number in causes.items())


def is_explained(consumer: Consumer, row: Row) -> bool:
    return all(verdict == RIGHT or export in consumer.limits for export, verdict in row.items())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("runtimes", nargs="*", help=f"of {', '.join(CONSUMERS)}; by default, all")
    parser.add_argument(
        "--model",
        nargs=3,
        type=Path,
        action="append",
        default=[],
        metavar=("CFG", "PICTURE", "CALIBRATION"),
        help="one to run besides the bundled model",
    )
    parser.add_argument("--environments", type=Path, help="keep the runtimes in this folder")
    parser.add_argument("--write", action="store_true", help="put the table in docs/deploy.md")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    names = args.runtimes or list(CONSUMERS)
    consumers = [CONSUMERS[name] for name in names]
    with TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        scratch = Path(folder)
        drawing = [ROOT / "models" / "draw_shapes.py", scratch / "scenes", "--count", "32"]
        subprocess.run([sys.executable, *drawing], check=True)
        sources = [(SHAPES_FILES[0], SAMPLE, scratch / "scenes"), *args.model]
        models = [prepare(*source, scratch) for source in sources]
        environments = [(args.environments or scratch).absolute() / name for name in names]
        verdicts = pool.map(run_row, consumers, [models] * len(names), environments)
        rows = list(zip(consumers, verdicts, strict=True))
    table = "\n".join(markdown(rows)) + "\n"
    print(table)
    if args.write:
        page = ROOT / "docs" / "deploy.md"
        page.write_text(_TABLE.sub(lambda _: table, page.read_text("utf-8")), "utf-8")
    return 0 if all(is_explained(*row) for row in rows) else 1


sys.exit(main())
