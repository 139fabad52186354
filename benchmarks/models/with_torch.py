"""PyTorch: an eager loop over tensors already on the device, or an epoch as one CUDA graph."""

from contextlib import nullcontext
from functools import partial

import torch
from torch import nn

from benchmarks.workloads import BETA2, EPS, MOMENTUM, RHO

torch.set_flush_denormal(True)  # As xpmlp and XLA do.

# In place, where the backward pass can work from the output.
ACTIVATIONS = {
    "identity": nn.Identity,
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, inplace=True),
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "softmax": partial(nn.Softmax, dim=1),
    "gelu": partial(nn.GELU, "tanh"),
    "silu": nn.SiLU,
    "elu": partial(nn.ELU, inplace=True),
    "selu": partial(nn.SELU, inplace=True),
    "softplus": nn.Softplus,
    "mish": nn.Mish,
}
NORMALIZATIONS = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d}
# Each loss, and what its sum over a row's outputs is multiplied by.
LOSSES = {
    "binary_cross_entropy": (nn.functional.binary_cross_entropy_with_logits, 1),
    "poisson": (nn.functional.poisson_nll_loss, 1),
    "squared_error": (nn.functional.mse_loss, 0.5),
    "absolute_error": (nn.functional.l1_loss, 1),
    "huber": (nn.functional.huber_loss, 1),
    "quantile": (nn.functional.l1_loss, 0.5),
}
OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=MOMENTUM),
    "nesterov": partial(torch.optim.SGD, momentum=MOMENTUM, nesterov=True),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    # It has no fused form, and this is the nearest.
    "rmsprop": lambda p, lr, fused: torch.optim.RMSprop(p, lr, alpha=RHO, foreach=fused),
}


def loss(name, z, y):
    if name == "cross_entropy":
        return nn.functional.cross_entropy(z, y)
    function, factor = LOSSES[name]
    return function(z, y, reduction="sum") * (factor / len(z))


def block(workload, w, hidden):
    """A layer's modules. Batch normalisation would cancel a bias."""
    normalization = hidden and workload.normalization
    modules = [nn.Linear(*w.shape, bias=normalization != "batch")]
    modules += [NORMALIZATIONS[normalization](w.shape[1])] if normalization else []
    modules += [ACTIVATIONS[workload.activation]()] if hidden else []
    return modules + ([nn.Dropout(workload.dropout)] if hidden and workload.dropout else [])


def match_eps(adam, *_):
    """For comparing losses only. PyTorch adds eps after Adam's bias correction, others before."""
    t = 1 + max((int(slots["step"]) for slots in adam.state.values()), default=0)
    adam.param_groups[0]["eps"] = EPS / (1 - BETA2**t) ** 0.5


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
        workload, last = problem.workload, len(problem.start) - 1
        blocks = [block(workload, layer[0], i < last) for i, layer in enumerate(problem.start)]
        self.net = nn.Sequential(*(module for modules in blocks for module in modules))
        self.net.to(device, self.x.dtype)
        self.values = [
            [p for m in modules if hasattr(m, "weight") for p in (m.weight, m.bias)]
            for modules in blocks
        ]
        settings = {"lr": workload.learning_rate, "fused": True if fused else None}
        settings |= {"capturable": graph} if workload.adam else {}
        self.optimizer = OPTIMIZERS[workload.optimizer](self.net.parameters(), **settings)
        if workload.optimizer.startswith("adam") and not (shuffle or graph):
            self.optimizer.register_step_pre_hook(match_eps)
        self.epoch = self._captured().replay if graph else self._epoch

    @torch.no_grad()
    def reset(self):
        # In place, because a graph keeps the addresses.
        for values, layer in zip(self.values, self.problem.start, strict=True):
            for p, array in zip(values, layer, strict=True):
                if p is not None:
                    p.copy_(torch.from_numpy(array.T))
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

    def layers(self):
        return [
            tuple(
                start if p is None else p.numpy(force=True).T
                for p, start in zip(values, layer, strict=True)
            )
            for values, layer in zip(self.values, self.problem.start, strict=True)
        ]

    def _epoch(self):
        if self.problem.workload.steps == 1:
            self._step(self.x, self.y)
            return
        for rows in self.order.split(self.problem.workload.batch_size):
            self._step(self.x.index_select(0, rows), self.y.index_select(0, rows))

    def _step(self, x, y):
        self.optimizer.zero_grad()
        with self.precision():
            value = loss(self.problem.workload.loss, self.net(x), y)
        value.backward()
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
