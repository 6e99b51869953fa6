"""Runs the tests that ship with other libraries, compiled, and sums up what differed.

Test files are drawn at random until enough tests have been compared. They run in batches, each in a
process of its own, so a crash costs one batch and is reported.
"""

import argparse
import collections
import importlib.util
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIBRARIES = ["numpy=14000", "scipy=4500", "pandas=1000", "sklearn=500"]
FILES_PER_BATCH = 8
BATCH_SECONDS = 900
# These build extensions, start other programs, or use the network.
LEFT_OUT = (
    *("f2py", "distutils", "typing", "_pyinstaller", "cython", "extending", "limited_api"),
    *("datasets", "test_datasource", "pandas/tests/io", "plotting"),
)


def files_of(library, seed):
    root = Path(importlib.util.find_spec(library).origin).parent
    names = sorted(str(path.relative_to(root.parent)) for path in root.rglob("tests/**/test_*.py"))
    names = [name for name in names if not any(word in name for word in LEFT_OUT)]
    random.Random(seed).shuffle(names)
    return root, names


def run_batch(root, files, records, options):
    """Whether pytest got to its end."""
    folders = [HERE, HERE.parents[1] / "packages" / "capture" / "tests", os.getenv("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders))), "GRAPHLIFT_STRICT": "1"}
    env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "compiled_tests"]
    command += ["-p", "no:cacheprovider", "-c", os.devnull, f"--rootdir={root.parent}"]
    command += [f"--confcutdir={root}", "--continue-on-collection-errors", "-m", "not slow"]
    command += [f"--records={records}", *options, *[str(root.parent / name) for name in files]]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=os.environ | env,
                capture_output=True,
                timeout=BATCH_SECONDS,
            )
        except subprocess.TimeoutExpired:
            print("didn't finish:", *files)
            return False
    if done.returncode not in (0, 1, 5):
        print(
            f"exit status {done.returncode}:", *files, (done.stdout + done.stderr)[-2000:].decode()
        )
    return done.returncode in (0, 1, 5)


def read(records, library=""):
    found = map(json.loads, records.read_text().splitlines())
    return [record for record in found if record["test"].startswith(library)]


def compared(records):
    return [record for record in records if "first" in record]


def summarise(records):
    """Prints the figures, and returns the tests that differ."""
    differing = [record for record in records if record["verdict"] == "differs"]
    for record in differing:
        print(record["test"], record["detail"], sep="\n")
    print(dict(collections.Counter(record["verdict"] for record in records)))
    print(sum(record.get("hits", 0) > 0 for record in records), "ran from the cache")
    timed = [record["settled"] for record in records if "settled" in record]
    print(f"{sum(ratio > 1.2 for ratio in timed)} of {len(timed)} settle above 1.2 times plain")
    with_graphs = [record for record in compared(records) if record.get("graphs")]
    without = [record for record in compared(records) if record.get("graphs") == 0]
    for title, group in (("with graphs", with_graphs), ("with none", without)):
        if group:
            worst = max(group, key=lambda record: record["first"] - record["plain"])
            added = worst["first"] - worst["plain"]
            print(f"the slowest first call {title} adds {added:.2f} s: {worst['test']}")
    return differing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=LIBRARIES, help="each as NAME=TESTS")
    parser.add_argument("--files", type=int, default=FILES_PER_BATCH, help="in one batch")
    parser.add_argument("--variants", default="20", help="of one parametrised test")
    parser.add_argument("--backend", default="eager")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--settle", default="0.02", help="the share of tests to time, settled")
    parser.add_argument("--records", type=Path, default=Path("build/libraries.jsonl"))
    args = parser.parse_args()
    records, is_whole = args.records.resolve(), True
    records.parent.mkdir(parents=True, exist_ok=True)
    records.write_text("")
    for library, count in (text.split("=") for text in args.libraries):
        root, files = files_of(library, args.seed)
        while files and (left := int(count) - len(compared(read(records, library)))) > 0:
            batch, files = files[: args.files], files[args.files :]
            options = [f"--seed={args.seed}", f"--sample={left}", f"--settle={args.settle}"]
            is_whole &= run_batch(
                root,
                batch,
                records,
                [*options, f"--variants={args.variants}", f"--backend={args.backend}"],
            )
    return bool(summarise(read(records))) or not is_whole or not compared(read(records))


if __name__ == "__main__":
    sys.exit(main())
