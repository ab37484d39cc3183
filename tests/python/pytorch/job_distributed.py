"""Trains with DDP and FSDP on NCCL, under torchrun, and compares with one process's result."""

import copy
import os

import torch
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if torch.cuda.device_count() < ranks:
    # NCCL lets ranks share a GPU only if it takes them to be on different hosts.
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
torch.cuda.set_device(rank % torch.cuda.device_count())
assert torch.cuda.get_allocator_backend() == "weir"
distributed.init_process_group("nccl")

torch.manual_seed(0)
original = nn.Sequential(*(nn.Sequential(nn.Linear(512, 512), nn.Tanh()) for _ in range(4))).cuda()
batches = torch.randn(5, ranks, 16, 512, device="cuda")


def train(model, part):
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    for batch in batches:
        model(batch[part]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model(batches[0, 0]).detach()


def shard_each_layer(model):
    for layer in model:
        fully_shard(layer)
    return fully_shard(model)


expected = train(copy.deepcopy(original), slice(None))
assert not torch.allclose(expected, original(batches[0, 0]), atol=1e-4)
for wrap in (nn.parallel.DistributedDataParallel, FullyShardedDataParallel, shard_each_layer):
    assert torch.allclose(train(wrap(copy.deepcopy(original)), rank), expected, atol=1e-5), wrap
distributed.destroy_process_group()
print(f"rank {rank} agrees", flush=True)
