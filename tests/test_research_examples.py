"""The examples for researchers have PyTorch's gradients on every engine, and reach their goals."""

import numpy as np
import pytest

import xpmlp
from benchmarks.research import losses
from examples import (
    flow_matching,
    grokking,
    hash_grid,
    mixture_density,
    soft_actor_critic,
    sparse_autoencoder,
)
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


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("name", range(5))
def test_a_whole_step_gives_the_losses_that_autodiff_does(name, library):
    steps, _, _ = map(pytest.importorskip, ("benchmarks.research.steps", library, "llvmlite"))
    name = [*steps.JOBS][name]
    ours = steps.first_losses("xpmlp", (("engine", "compiled"),), name)
    assert_close(ours, steps.first_losses(library, (), name), 1e-3)


def test_the_pendulum_is_swung_up_within_10_000_steps():
    pytest.importorskip("llvmlite")
    assert soft_actor_critic.main() > -200


def test_the_flow_ends_on_the_rings():
    pytest.importorskip("llvmlite")
    assert flow_matching.main() > 0.95


def test_the_autoencoder_learns_fashion_mnist(data_folder, tmp_path):
    example, _ = map(pytest.importorskip, ("examples.variational_autoencoder", "llvmlite"))
    assert example.main(data_folder / "fashion-mnist", tmp_path / "new.png", epochs=2) < 260
    assert (tmp_path / "new.png").exists()


def test_the_exact_solution_solves_burgers_equation():
    burgers, h = pytest.importorskip("examples.burgers"), 1e-4
    x, t = np.meshgrid([-1.0, -0.6, -0.01, 0.3], [0.1, 0.5, 0.9])
    u, (left, right), (before, after) = (
        burgers.exact(x, t),
        (burgers.exact(x + step, t) for step in (-h, h)),
        (burgers.exact(x, t + step) for step in (-h, h)),
    )
    moved = (after - before + u * (right - left)) / (2 * h)
    assert_close(burgers.VISCOSITY * (left - 2 * u + right) / h**2, moved, 1e-3)
    assert_close(burgers.exact(x, 0 * t), -np.sin(np.pi * x), 1e-12)


def test_a_short_run_on_burgers_equation_nears_it_and_is_plotted(tmp_path):
    burgers, *_ = map(pytest.importorskip, ("examples.burgers", "llvmlite", "matplotlib"))
    assert burgers.main(tmp_path / "u.png", iterations=500) < 0.1
    assert (tmp_path / "u.png").exists()
