"""Prints the tables of docs/performance.md and docs/precision.md, and draws the chart."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import accuracy, commands, networks, scaling


def print_table(rows: list[dict[str, str]]) -> None:
    for cells in (rows[0], ["---"] + ["--:"] * (len(rows[0]) - 1), *(r.values() for r in rows)):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "cfgs", nargs="*", type=Path, help="networks to time; weights may lie beside"
    )
    parser.add_argument("--photos", type=Path, required=True, help="a folder of labelled JPEGs")
    parser.add_argument("--convert", type=Path, metavar="CFG", help="time this one's conversion")
    parser.add_argument("--check", type=Path, metavar="CFG", help="time this one's check")
    parser.add_argument("--batch", type=Path, metavar="TRAINED_CFG", help="check large batches")
    parser.add_argument("--accuracy", nargs="*", default=[], type=Path, metavar="TRAINED_CFG")
    parser.add_argument("--detect", nargs="*", default=[], type=Path, metavar="TRAINED_CFG")
    parser.add_argument("--scale", type=Path, metavar="TRAINED_CFG", help="time long jobs with it")
    parser.add_argument("--chart", type=Path, default=Path("docs/performance.svg"))
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if args.cfgs:
            times = {
                cfg.stem: networks.time_network(cfg, args.photos, scratch, args.rounds)
                for cfg in args.cfgs
            }
            print_table([networks.row(name, own) for name, own in times.items()])
            networks.draw_chart(times, args.chart)
        if args.convert:
            print_table(list(commands.time_conversions(args.convert, scratch)))
        if args.check:
            print_table(list(commands.time_checks(args.check, args.photos, scratch)))
        if args.batch:
            print_table(list(commands.measure_batches(args.batch, scratch)))
        if args.accuracy:
            print_table([accuracy.measure_losses(x, args.photos, scratch) for x in args.accuracy])
        if args.detect:
            print_table([commands.time_frame(cfg, args.photos, scratch) for cfg in args.detect])
            print_table([commands.time_detection(cfg, args.photos, scratch) for cfg in args.detect])
        if args.scale:
            print_table(list(scaling.time_growth(args.scale, args.photos, scratch)))


main()
