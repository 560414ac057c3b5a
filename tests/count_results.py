"""Prints one total for the reports of Check and pytest in a directory."""

import sys
from pathlib import Path
from xml.etree import ElementTree


def count(reports: Path) -> tuple[int, int, int]:
    passed = failed = skipped = 0
    for tap in reports.glob("*.tap"):
        lines = tap.read_text(errors="replace").splitlines()
        passed += sum(line.startswith("ok ") for line in lines)
        failed += sum(line.startswith("not ok ") for line in lines)
    for junit in reports.glob("*.xml"):
        for case in ElementTree.parse(junit).iter("testcase"):
            outcomes = {child.tag for child in case}
            if outcomes & {"failure", "error"}:
                failed += 1
            elif "skipped" in outcomes:
                skipped += 1
            else:
                passed += 1
    return passed, failed, skipped


if __name__ == "__main__":
    print("{} passed, {} failed, {} skipped".format(*count(Path(sys.argv[1]))))
