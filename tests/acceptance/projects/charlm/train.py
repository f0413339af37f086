"""Predict the next letter: `python train.py config/small.py [name=value ...]`."""

import json
import sys
import time
from pathlib import Path

import model
import torch
from torch import distributed

steps, width, context, pause, report = 1000, 64, 6, 0.0, "out/report.json"
for argument in sys.argv[1:]:
    exec(argument if "=" in argument else Path(argument).read_text())

text = Path("data/input.txt").read_text()
letters = sorted(set(text))
numbers = torch.tensor([letters.index(each) for each in text])
distributed.init_process_group("gloo")
rank, workers = distributed.get_rank(), distributed.get_world_size()
windows = numbers.unfold(0, context + 1, 1)[rank::workers]

network, first, checkpoint = model.make(len(letters), width, context), 0, Path("out/ckpt.pt")
if checkpoint.exists():
    saved = torch.load(checkpoint)
    network.load_state_dict(saved["weights"])
    first = saved["step"]
shared = torch.nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(shared.parameters(), 0.01)
checkpoint.parent.mkdir(exist_ok=True)
for step in range(first + 1, steps + 1):
    loss = torch.nn.functional.cross_entropy(shared(windows[:, :-1]), windows[:, -1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(pause)
    if rank == 0 and step % 20 == 0:
        torch.save({"weights": network.state_dict(), "step": step}, "out/ckpt.tmp")
        Path("out/ckpt.tmp").replace(checkpoint)
if rank == 0:
    Path(report).write_text(json.dumps({"loss": loss.item(), "resumed_at": first, "workers": workers}))
