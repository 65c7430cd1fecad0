"""The causes that regress tells apart, beside the entries of suites/known/found.toml.

python benchmarks/causes.py
"""

from __future__ import annotations

from collections import defaultdict

import tomli
from common import HERE, REGRESS, header, measure, project, results, row

SOURCES = ("operators", "generated")
PIPELINE = """
[backends]
inductor.compiler = "inductor"
xnnpack.compiler = "executorch"
tvm.compiler = "tvm"
[suites]
operators.source = "operators"
generated.source = "generated"
[reduction]
total_seconds = 7200
"""


def reasons() -> dict[str, str]:
    """By test id."""
    entries = tomli.loads((HERE.parent / "suites/known/found.toml").read_text())["known_failures"]
    pairs = ((test, x["reason"]) for x in entries for test in x.get("fingerprints", ()))
    return {test: reason for test, reason in pairs if test.startswith(SOURCES)}


def main() -> None:
    known = reasons()
    with project(PIPELINE) as folder:
        measure([*REGRESS, "run", *(f"-k{test}" for test in known)], folder, check=False)
        failed = [x for x in results(folder) if x["cause"] and x["id"] in known]
    causes_of, reasons_of = defaultdict(set), defaultdict(set)
    for result in failed:
        causes_of[known[result["id"]]].add(result["cause"])
        reasons_of[result["cause"]].add(known[result["id"]])
    header("tests", "failures", "bugs", "causes", "entries", "entries split", "causes mixed")
    split, mixed = (sum(len(x) > 1 for x in found.values()) for found in (causes_of, reasons_of))
    bugs = {result["bug"] for result in failed}
    row(len(known), len(failed), len(bugs), len(reasons_of), len(causes_of), split, mixed)
    header("entry", "test", "cause", "parts")
    for result in sorted(failed, key=lambda x: known[x["id"]]):
        reason, cause = known[result["id"]], result["cause"]
        if len(causes_of[reason]) > 1 or len(reasons_of[cause]) > 1:
            parts = (part["name"] for part in (result["blame"] or {}).get("parts", ()))
            row(reason, result["id"], cause, ", ".join(parts))


if __name__ == "__main__":
    main()
