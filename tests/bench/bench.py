"""Measures tensormount against baselines. README.md here explains the rows' targets."""

import argparse
import json
import os
import platform
from dataclasses import asdict
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

from inputs import FULL, QUICK, Inputs
from measure import Amount, Ratio
from mounts import Mounter

HEADING = (
    f"{'row':24}{'baseline':17}{'its time':>10}{'ours':>10}{'ratio':>7}  {'range':16}"
    " best floor  goal"
)


def line_of(result: Ratio | Amount) -> str:
    if isinstance(result, Amount):
        line = f"{result.row:24}{result.what:17}{result.value:10.1f} {result.unit}"
        line += f", of at most {result.limit:.0f}" if result.limit else ""
    else:
        spread = f"{min(result.pairs):.2f} to {max(result.pairs):.2f}"
        line = f"{result.row:24}{result.baseline:17}{result.baseline_seconds:9.4f}s"
        line += f"{result.seconds:9.4f}s{result.ratio:7.2f}  {spread:15}{result.best:6.2f}"
        line += "".join(f"{target:6.2f}" for target in (result.floor, result.goal) if target)
    return line + "  missed" if result.misses else line.rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a name, or a pattern like 'raw-*'")
    parser.add_argument("--quick", action="store_true", help="small inputs, and three rounds")
    parser.add_argument("--patience", type=float, metavar="SECONDS", help="for a row's rounds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="default: build/bench/*.json")
    options = parser.parse_intermixed_args()

    scale, program = QUICK if options.quick else FULL, options.program.resolve()
    directory = program.parents[1] / "bench" / scale.name
    directory.mkdir(parents=True, exist_ok=True)
    inputs = Inputs(scale, directory, Mounter(program, directory / "mount"))
    modules = [import_module(file.stem) for file in sorted(Path(__file__).parent.glob("rows_*.py"))]
    rows = [row for module in modules for row in module.rows(inputs)]
    for pattern in options.rows:
        if not any(fnmatch(row.name, pattern) for row in rows):
            parser.error(f"no row is '{pattern}'; there are {' '.join(row.name for row in rows)}")
    # Sorting by a locale would take much of the time of ls, on both sides.
    os.environ["LC_ALL"] = "C"

    print(HEADING)
    results = []
    for row in rows:
        if any(fnmatch(row.name, pattern) for pattern in options.rows or ["*"]):
            for result in row.measure(options.patience or scale.patience):
                print(line_of(result), flush=True)
                results.append(asdict(result) | {"misses": result.misses})
    machine = {"kernel": platform.release(), "cores": len(os.sched_getaffinity(0))}
    report = options.json or directory.with_suffix(".json")
    report.write_text(json.dumps(machine | {"scale": asdict(scale), "results": results}, indent=1))
    print(f"The same as JSON: {report}")


if __name__ == "__main__":
    main()
