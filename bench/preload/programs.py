"""Times unmodified programs with and without `weir run --preload`. It needs a GPU.

The two take turns, each in a fresh process, and must reach the same result.
"""

import argparse
import importlib.util
import statistics
import subprocess
import sys
from pathlib import Path


def compare(name: str, command: list[str], weir: Path, runs: int) -> None:
    times: dict[bool, list[float]] = {False: [], True: []}
    results = set()
    for _ in range(runs):
        for is_preloaded, found in times.items():
            launcher = [str(weir), "run", "--preload"] if is_preloaded else []
            time, result = subprocess.check_output([*launcher, *command], text=True).split()
            found.append(float(time))
            results.add(result)
    if len(results) != 1:
        sys.exit(f"{name}: the results differ: {sorted(results)}")
    without, preloaded = (statistics.median(found) for found in times.values())
    print(f"| {name} | {without:,.0f} | {preloaded:,.0f} | {without / preloaded:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with weir and weir-bench-preload")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=["thrust", "jax"])
    options = parser.parse_args()
    weir = options.programs / "weir"
    print("| program | without weir, µs | preloaded, µs | speed-up |\n| --- | --- | --- | --- |")
    if options.only != "jax":
        for keys in (20_000, 1_000_000, 30_000_000):
            sort = [str(options.programs / "weir-bench-preload"), str(keys)]
            compare(f"Thrust, {keys:,} keys", sort, weir, options.runs)
    if options.only == "jax" or (options.only is None and importlib.util.find_spec("jax")):
        script = str(Path(__file__).with_name("jax_step.py"))
        compare("JAX, a training step", [sys.executable, script], weir, options.runs)


if __name__ == "__main__":
    main()
