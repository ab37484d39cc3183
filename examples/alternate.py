"""A trainer and a generator, each with CUDA graphs, take turns on a GPU that has room for one.

It runs twice. The first run has the whole GPU and never sleeps. In the second, a third process
holds all but enough for one of them. The losses and the tokens must be the same, bit for bit.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch

import weir
import weir.torch

WIDTH, LAYERS, VOCABULARY, BATCH, LENGTH, TURNS = 4096, 16, 1024, 32, 16, 4
Tokens = list[list[int]]


def language_model() -> torch.nn.Module:
    torch.manual_seed(0)
    with torch.device("cuda"):
        layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)]
        blocks = [part for layer in layers for part in (layer, torch.nn.LayerNorm(WIDTH))]
        ends = torch.nn.Linear(VOCABULARY, WIDTH), torch.nn.Linear(WIDTH, VOCABULARY)
        return torch.nn.Sequential(ends[0], *blocks, ends[1])


def one_hot(tokens: torch.Tensor) -> torch.Tensor:
    return (tokens[..., None] == torch.arange(VOCABULARY, device="cuda")).float()


def capture(step: Callable[[], object]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def replay(_owner_of_its_tensors: object = step) -> None:
        graph.replay()

    return replay


def trainer() -> Callable[[Tokens], object]:
    model = language_model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    tokens = torch.zeros(BATCH, LENGTH, dtype=torch.long, device="cuda")
    loss = torch.zeros((), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        scores = model(one_hot(tokens[:, :-1])).log_softmax(-1)
        error = -(scores * one_hot(tokens[:, 1:])).sum(-1).mean()
        error.backward()
        optimizer.step()
        loss.copy_(error.detach())

    replay = capture(step)

    def train(batch: Tokens) -> object:
        tokens.copy_(torch.tensor(batch))
        replay()
        return loss.item()

    return train


def generator() -> Callable[[int], object]:
    with weir.region("weights"):
        model = language_model().requires_grad_(False)
    with weir.region("cache", keep=False):
        cache = torch.zeros(BATCH, 2**22, dtype=torch.long, device="cuda")
        replay = capture(lambda: cache[:, 0].copy_(model(one_hot(cache[:, 0])).argmax(-1)))

    def generate(turn: int) -> object:
        cache[:, 0] = torch.arange(BATCH) + turn * BATCH
        columns = []
        for _ in range(LENGTH):
            columns.append(cache[:, 0].tolist())
            replay()
        return [list(row) for row in zip(*columns, strict=True)]

    return generate


def serve(make: Callable[[], Callable[..., object]], pipe: Connection, sleeps: bool) -> None:
    """Answers each request, and says first how much of the GPU it needs."""
    weir.torch.install()
    work = make()
    torch.cuda.empty_cache()
    answer: object = torch.cuda.memory_reserved()
    while True:
        if sleeps:
            weir.sleep()
        pipe.send(answer)
        if (request := pipe.recv()) is None:
            return
        weir.wake(keep_host_copy=True)
        answer = work(request)


def run(*, sleeps: bool) -> list[object]:
    spawn = multiprocessing.get_context("spawn")
    pipes, processes = [], []
    for make in (generator, trainer):
        ours, theirs = spawn.Pipe()
        processes.append(spawn.Process(target=serve, args=(make, theirs, sleeps), daemon=True))
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    needs = [pipe.recv() for pipe in pipes]
    budget = max(needs) + min(needs) // 2
    rest = torch.cuda.mem_get_info()[0] - budget if sleeps else 0
    taken = torch.empty(rest, dtype=torch.uint8, device="cuda")
    if sleeps:
        print(f"They need {needs[0] >> 20} and {needs[1] >> 20} MiB, and {budget >> 20} are free.")

    results = []
    for turn in range(TURNS):
        answer = turn
        for pipe in pipes:
            pipe.send(answer)
            results.append(answer := pipe.recv())
    for pipe, process in zip(pipes, processes, strict=True):
        pipe.send(None)
        process.join()
    del taken
    return results


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    awake, taking_turns = run(sleeps=False), run(sleeps=True)
    print("Losses:", *taking_turns[1::2])
    sys.exit(0 if taking_turns == awake else "The results differ.")
