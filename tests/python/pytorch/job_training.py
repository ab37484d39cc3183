"""Prints the allocator's name and the exact losses of a seeded, deterministic run."""

import os

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from torch import nn

torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(256, 4, 2048, batch_first=True)
front, back = nn.Conv1d(64, 256, 3).cuda(), nn.TransformerEncoder(layer, 3).cuda()
optimizer = torch.optim.AdamW([*front.parameters(), *back.parameters()])
print(torch.cuda.get_allocator_backend())
for step in range(20):
    x = torch.randn(32, 64, 100 + step * 37 % 200, device="cuda")
    loss = (back(front(x).transpose(1, 2))[..., 0] - x[:, 0, 2:]).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item().hex())
