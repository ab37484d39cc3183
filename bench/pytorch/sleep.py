"""Times sleep and wake beside torch_memory_saver, and a training job with one batch that spills.

It needs a GPU with 24 GiB, and weir, PyTorch and torch_memory_saver installed. Each measurement has
a process of its own.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

import weir
import weir.torch

GIB = 2**30
STEPS = ("first sleep", "wake", "later sleep")


def seconds(action: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def sleep_and_wake(contender: str) -> list[float]:
    """The seconds of each step for 8 GiB, and the least share of it that a sleep gave back."""
    region: contextlib.AbstractContextManager[None]
    if contender == "torch_memory_saver":
        from torch_memory_saver import torch_memory_saver as saver

        saver.hook_mode = "torch"
        region, sleep, wake = saver.region("all", enable_cpu_backup=True), saver.pause, saver.resume
    else:
        weir.torch.install()
        region, sleep = weir.region("all"), weir.sleep
        wake = functools.partial(weir.wake, keep_host_copy=contender == "weir")
    with region:
        tensors = [
            torch.full((GIB // 16,), n, dtype=torch.uint8, device="cuda") for n in range(128)
        ]
    times, returned = [], []
    for _ in range(2):
        free = torch.cuda.mem_get_info()[0]
        times.append(seconds(lambda: sleep("all")))
        returned.append((torch.cuda.mem_get_info()[0] - free) / (8 * GIB))
        times.append(seconds(lambda: wake("all")))
    if not all((tensor == n).all() for n, tensor in enumerate(tensors)):
        sys.exit(f"{contender} changed the contents")
    return [*times[:3], min(returned)]


def train() -> dict[str, list[float]]:
    """Step 20 of 41 has the long batch."""
    weir.torch.install()
    torch.manual_seed(0)
    layers = [part for _ in range(12) for part in (torch.nn.Linear(2048, 2048), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    losses: list[float] = []

    def step(rows: int) -> None:
        batch = torch.randn(rows, 2048, device="cuda")
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    times = [seconds(functools.partial(step, 24_000 if n == 20 else 12_000)) for n in range(41)]
    figures = weir.default_resource().statistics()
    peaks = [torch.cuda.max_memory_allocated(), figures.peak_spilled_bytes]
    return {"times": times, "losses": losses, "peaks": peaks}


def in_process(*arguments: str, conf: str = "") -> str:
    command = [sys.executable, __file__, "--worker", *arguments]
    return subprocess.check_output(command, env={**os.environ, "WEIR_CONF": conf}, text=True)


def compare_sleep(rounds: int) -> None:
    contenders = ("torch_memory_saver", "weir", "weir, releasing its host copy")
    runs = [[json.loads(in_process(name)) for name in contenders] for _ in range(rounds)]
    print(f"| 8 GiB, ms | {' | '.join(STEPS)} | given back |\n" + "| --- " * 5 + "|")
    base = [statistics.median(run[0][step] for run in runs) for step in range(len(STEPS))]
    for index, name in enumerate(contenders):
        *steps, returned = zip(*(run[index] for run in runs), strict=True)
        cells = []
        for own, theirs in zip(steps, base, strict=True):
            low, median, high = 1e3 * min(own), 1e3 * statistics.median(own), 1e3 * max(own)
            cells.append(f"{median:,.0f} ({low:,.0f} to {high:,.0f}), {1e3 * theirs / median:.1f}x")
        print(f"| {name} | {' | '.join(cells)} | {min(returned):.1%} |", flush=True)


def measure_spill() -> None:
    free = json.loads(in_process("train"))
    limit = int(free["peaks"][0] / 1.1)
    capped = json.loads(in_process("train", conf=f"limit={limit},spill=4GiB"))
    if capped["losses"] != free["losses"]:
        sys.exit("the losses differ with `spill`")
    times = capped["times"]
    before, after = statistics.median(times[5:20]), statistics.median(times[26:])
    spilled = capped["peaks"][1] / GIB
    print(
        f"\nA batch 10% over a limit of {limit / GIB:.2f} GiB spilled {spilled:.2f} GiB, "
        f"and took {times[20] / free['times'][20]:.1f} times as long. The losses are the same. "
        f"A step took {before * 1e3:.1f} ms before it, and {after * 1e3:.1f} ms after."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="processes for each contender")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.worker:
        print(json.dumps(train() if options.worker == "train" else sleep_and_wake(options.worker)))
        sys.stdout.flush()
        os._exit(0)  # torch_memory_saver fails when its pool is destroyed at exit.
    else:
        compare_sleep(options.rounds)
        measure_spill()


if __name__ == "__main__":
    main()
