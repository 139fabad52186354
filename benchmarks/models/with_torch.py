"""PyTorch: an eager loop over tensors already on the device, or an epoch as one CUDA graph."""

from contextlib import nullcontext
from functools import partial

import torch
from torch import nn

from benchmarks.workloads import LEARNING_RATE

torch.set_flush_denormal(True)  # As xpmlp and XLA do.


class Model:
    def __init__(self, problem, shuffle, fused=False, graph=False, gpu=False, precision=None):
        torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
        self.problem, self.shuffle = problem, shuffle
        self.device = device = torch.device("cuda" if gpu else "cpu")
        # A graph cannot use autocast's cache of weights.
        halved = partial(torch.autocast, device.type, torch.bfloat16, cache_enabled=False)
        self.precision = halved if precision == "bfloat16" else nullcontext
        self.x, self.y = (torch.from_numpy(array).to(device) for array in (problem.x, problem.y))
        self.order = torch.arange(problem.workload.rows, device=device)
        self.dense = [nn.Linear(*w.shape, device=device) for w, _ in problem.start]
        modules = [module for layer in self.dense for module in (layer, nn.ReLU(inplace=True))]
        self.net = nn.Sequential(*modules[:-1])
        settings = {"lr": LEARNING_RATE, "fused": True if fused else None}
        if problem.workload.adam:
            self.optimizer = torch.optim.Adam(self.net.parameters(), capturable=graph, **settings)
        else:
            self.optimizer = torch.optim.SGD(self.net.parameters(), **settings)
        self.epoch = self._captured().replay if graph else self._epoch

    @torch.no_grad()
    def reset(self):
        # In place, because a graph keeps the addresses.
        for layer, (w, b) in zip(self.dense, self.problem.start, strict=True):
            layer.weight.copy_(torch.from_numpy(w.T))
            layer.bias.copy_(torch.from_numpy(b))
        for slots in self.optimizer.state.values():
            for slot in slots.values():
                slot.zero_()
        self._wait()

    def fit(self, epochs):
        for _ in range(epochs):
            if self.shuffle:
                torch.randperm(len(self.order), out=self.order, device=self.device)
            self.epoch()
        self._wait()

    @torch.inference_mode()
    def predict(self, x):
        return self.net(torch.from_numpy(x)).softmax(dim=1).numpy()

    def layers(self):
        return [(d.weight.numpy(force=True).T, d.bias.numpy(force=True)) for d in self.dense]

    def _epoch(self):
        if self.problem.workload.steps == 1:
            self._step(self.x, self.y)
            return
        for rows in self.order.split(self.problem.workload.batch_size):
            self._step(self.x.index_select(0, rows), self.y.index_select(0, rows))

    def _step(self, x, y):
        self.optimizer.zero_grad()
        with self.precision():
            loss = nn.functional.cross_entropy(self.net(x), y)
        loss.backward()
        self.optimizer.step()

    def _captured(self):
        # The optimizer's state and cuBLAS's workspace must exist before the capture begins.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._wait()
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._epoch()
        self._wait()
        self.optimizer.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            self._epoch()
        return graph

    def _wait(self):
        if self.device.type == "cuda":
            torch.cuda.synchronize()
