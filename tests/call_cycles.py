"""Fails if source files of the program call each other in a circle.

Usage: call_cycles.py BUILD_DIRECTORY

Only references to functions count, so a table may name rows whose files call the table's file.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

# For each file, the functions that it calls in each other file.
Calls = dict[str, dict[str, list[str]]]
TOP = Path(__file__).resolve().parents[1]


def objects_in(build: Path) -> dict[str, Path]:
    """Each source's object file. The directory itself may also hold those of deleted sources."""
    return {
        source: build / entry["output"]
        for entry in json.loads((build / "compile_commands.json").read_text())
        if (source := os.path.relpath(build / entry["file"], TOP)).startswith(("core/", "fs/"))
    }


def calls_between(objects: dict[str, Path]) -> Calls:
    definer: dict[str, str] = {}
    undefined: list[tuple[str, str]] = []
    for source, path in objects.items():
        for line in subprocess.check_output(["nm", "-P", path], text=True).splitlines():
            symbol, kind, *_ = line.split()
            if kind == "T":
                definer[symbol] = source
            elif kind == "U":
                undefined.append((source, symbol))
    calls: Calls = {source: {} for source in objects}
    for source, symbol in undefined:
        if symbol in definer:
            calls[source].setdefault(definer[symbol], []).append(symbol)
    return calls


def reachable(calls: Calls, start: str) -> set[str]:
    found: set[str] = set()
    pending = [start]
    while pending:
        new = calls[pending.pop()].keys() - found
        found |= new
        pending += new
    return found


def cycles(calls: Calls) -> list[tuple[str, ...]]:
    """The groups of files in which each can reach every other."""
    reach = {source: reachable(calls, source) for source in calls}
    groups = {tuple(sorted(b for b in reach[a] if a in reach[b])) for a in calls}
    return sorted(group for group in groups if group)


def main(build: Path) -> int:
    calls = calls_between(objects_in(build))
    found = cycles(calls)
    for group in found:
        print("These files call each other in a circle:")
        for caller in group:
            for callee in sorted(calls[caller].keys() & group):
                print(f"  {caller} -> {callee}: {', '.join(calls[caller][callee])}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
