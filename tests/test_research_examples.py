"""The examples for researchers have PyTorch's gradients on every engine, and reach their goals."""

import pytest

import xpmlp
from benchmarks.research import losses
from examples import grokking, hash_grid, mixture_density, sparse_autoencoder
from tests.helpers import assert_close

NETWORKS = mixture_density, sparse_autoencoder, grokking, hash_grid


def name_of(example):
    return example.__name__.rpartition(".")[2]


@pytest.mark.parametrize("example", NETWORKS, ids=name_of)
def test_the_loss_and_every_gradient_are_pytorchs(example, where):
    torch, _ = map(pytest.importorskip, ("torch", "sklearn"))
    x, y = (a[::97][:8].astype(float if a.dtype.kind == "f" else int) for a in example.problem())
    net = example.network(dtype="float64", **where)
    start = example.network(dtype="float64").parameters
    p = {name: torch.tensor(array, requires_grad=True) for name, array in start.items()}
    (
        loss := getattr(losses, name_of(example))(p, *map(torch.tensor, (x, y)), losses.in_torch())
    ).backward()

    step = net.backprop(x, y)

    assert_close(step.loss, loss.item(), 1e-12)
    for name, tensor in p.items():
        assert_close(step.gradients[name], tensor.grad.numpy(), 1e-10)


def test_the_hash_grids_dx_is_right_too():
    assert xpmlp.check_gradients(hash_grid.HashGrid(), [[0.123, 0.456], [0.789, 0.321]]) < 1e-6


GOALS = {
    mixture_density: lambda losses: losses[0] < losses[1] - 1,
    sparse_autoencoder: lambda found: found > 0.9,
    grokking: lambda epochs: epochs[1] > 2 * epochs[0],
    hash_grid: lambda score: score > 38,
}


@pytest.mark.parametrize("example", GOALS, ids=name_of)
def test_an_example_reaches_its_goal_on_the_compiled_engine(example, capsys):
    pytest.importorskip("llvmlite"), pytest.importorskip("sklearn")
    assert GOALS[example](example.main())
    assert "on the compiled engine" in capsys.readouterr().out
