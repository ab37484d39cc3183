"""Sends tensors to a spawned child and back, and feeds a GPU from DataLoader workers."""

import torch
from torch import multiprocessing
from torch.utils.data import DataLoader, TensorDataset

import weir.torch


def child(inbox, outbox):
    assert weir.torch.is_active()
    while (tensor := inbox.get()) is not None:
        tensor += 1
        answer = tensor[-3:] * 2
        del tensor
        torch.cuda.synchronize()
        outbox.put(answer)


def share():
    spawn = multiprocessing.get_context("spawn")
    inbox, outbox = spawn.Queue(), spawn.Queue()
    process = spawn.Process(target=child, args=(inbox, outbox), daemon=True)
    process.start()
    holes = [torch.empty(2**23, device="cuda") for _ in range(4)]
    del holes[::2]
    for value, size in enumerate((5, 2**24, 2**20)):  # The second is stitched.
        tensor = torch.full((size,), float(value), device="cuda")
        inbox.put(tensor[1:])
        assert outbox.get(timeout=60).tolist() == [2 * value + 2] * 3
        assert tensor[0] == value and (tensor[1:] == value + 1).all()
    del tensor, holes

    # A tensor that the sender drops at once stays whole for the receiver, and then comes back.
    torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.mem_get_info()[1])
    for value in range(12):
        inbox.put(torch.full((2**24,), float(value), device="cuda"))
        torch.full((2**24,), -1.0, device="cuda")
        assert outbox.get(timeout=60).tolist() == [2 * value + 2] * 3
    inbox.put(None)
    process.join()
    assert process.exitcode == 0


def load():
    total = torch.zeros((), device="cuda", dtype=torch.int64)
    data = TensorDataset(torch.arange(1000))
    for [batch] in DataLoader(data, batch_size=50, num_workers=2, pin_memory=True):
        total += batch.cuda(non_blocking=True).sum()
    assert total == 499500


if __name__ == "__main__":
    weir.torch.install()
    share()
    load()
