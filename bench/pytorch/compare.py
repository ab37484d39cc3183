"""Compares weir with PyTorch's three allocators on whole jobs.

It needs a GPU with 48 GiB, and weir, PyTorch, torchvision and transformers installed. Each
allocator has a process, and they take turns, so that a drift in the machine's speed hits all alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

# The value of PYTORCH_CUDA_ALLOC_CONF for each.
ALLOCATORS = {
    "weir": "",
    "default": "",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
JOBS = (
    *("llm_finetune", "llm_recompute", "llm_generate", "resnet_multiscale", "vit_batches"),
    *("serve_streams", "serve_graphs"),
)
CAP = 1.02


class Worker:
    def __init__(self, allocator: str) -> None:
        launcher = ["-m", "weir", "run"] if allocator == "weir" else []
        self.process = subprocess.Popen(
            [sys.executable, *launcher, os.fspath(Path(__file__).with_name("worker.py"))],
            env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self) -> str:
        assert self.process.stdout is not None
        return self.process.stdout.readline().strip() or sys.exit("a worker has failed")

    def run(self, job: str, cap: int | None = None) -> dict[str, float]:
        """Empty if it ran out of memory."""
        print(json.dumps({"job": job, "cap": cap}), file=self.process.stdin, flush=True)
        return dict(json.loads(self.answer()))


def compare(job: str, workers: dict[str, Worker], runs: int) -> None:
    for worker in workers.values():
        worker.run(job)  # It loads kernels and chooses algorithms.
    results = {name: [worker.run(job)] for name, worker in workers.items()}
    for _ in range(runs - 1):
        for name in ("weir", "default"):
            results[name].append(workers[name].run(job))
    times = {name: statistics.median(r["seconds"] for r in own) for name, own in results.items()}
    for name, own in results.items():
        live, held, taken = (max(r[key] for r in own) for key in ("live", "held", "taken"))
        cap = ""
        if name == "weir":
            capped = workers[name].run(job, int(CAP * live))
            cap = f"{capped['seconds']:.3f}" if capped else "fails"
        print(
            f"| {job} | {name} | {live / 2**20:.0f} | {held / live:.3f} | {taken / live:.3f} "
            f"| {own[-1]['calls']} | {times[name]:.3f} ({times[name] / times['default']:.3f}x) "
            f"| {cap} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of weir and the default")
    parser.add_argument("--default-only", action="store_true", help="leave out the other peers")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}. Choose from {', '.join(JOBS)}")
    workers = {name: Worker(name) for name in list(ALLOCATORS)[: 2 if options.default_only else 4]}
    print(*{worker.answer() for worker in workers.values()})
    print(
        "| job | allocator | live MiB | held/live | by cuMemGetInfo | mappings | seconds "
        f"| seconds under {CAP} x live |\n" + "| --- " * 8 + "|"
    )
    for job in options.jobs or JOBS:
        compare(job, workers, options.runs)


if __name__ == "__main__":
    main()
