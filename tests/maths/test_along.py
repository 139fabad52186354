"""Derivatives along the inputs, and the gradients of a loss on them, against JAX."""

import numpy as np
import pytest

import xpmlp
from tests.formulas import Sine
from tests.helpers import assert_close, with_biases
from xpmlp import MLP, FormulaError
from xpmlp.activations import ACTIVATIONS, Sin, Tanh
from xpmlp.layers import Columns, Dense, FourierFeatures, LayerNorm, Parallel, Residual

RNG = np.random.default_rng(0)
X, V = RNG.normal(size=(2, 9, 3))
ELEMENTWISE = [name for name in ACTIVATIONS if name not in ("softmax", "top_k")]
OPTIONS = {"dtype": "float64", "seed": 0, "input_scale": 0.5, "l2": 0.1}


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


def gradients(net, x, v, *, xp):
    """Of the loss sum(a² / 2 + a0' a1' + a1'' ³ / 3), where 0 is along column 2, and 1 along v."""
    cache = net.forward(x, along=[2, v], order=2)
    lists = {"dslopes": cache.slopes[::-1], "dcurvatures": [None, cache.curvatures[1] ** 2]}
    step = net.backward(cache, cache.a[-1], **lists)
    return [*cache.slopes, *cache.curvatures], {"x": step.dx, **step.gradients}


def assert_matches_jax(jax, net, function, method):
    def jets(p):
        def along(v):
            first = lambda x: jax.jvp(lambda x: function(p, 0.5 * x), [x], [v])[1]  # noqa: E731
            return jax.jvp(first, [p["x"]], [v])

        (s0, c0), (s1, c1) = along(np.eye(3)[[2] * 9]), along(V)
        return s0, s1, c0, c1

    def loss(p):
        (s0, s1, _, c1), a = jets(p), function(p, 0.5 * p["x"])
        penalty = 0.05 * sum((w * w).sum() for name, w in p.items() if name.startswith("weights"))
        return (a * a / 2 + s0 * s1 + c1**3 / 3).sum() + penalty

    p = {"x": X} | {
        name: xpmlp.backend.to_numpy(np.asarray(x) if isinstance(x, list) else x)
        for name, x in net.parameters.items()
    }
    expected_jets, expected = jax.jit(lambda p: (jets(p), jax.grad(loss)(p)))(p)
    found_jets, found = method(net, X, V)
    for one, other in zip(
        [*found_jets, *found.values()], [*expected_jets, *map(expected.get, found)], strict=True
    ):
        np.testing.assert_allclose(one, other, 1e-10, 1e-12)


def by_plain_calls(net, x, v):
    return gradients(net, x, v, xp=np)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_elementwise_activation_matches_jax(name, jax):
    own = {"identity": lambda z: z, "exp": jax.numpy.exp, "sin": jax.numpy.sin}
    g = own.get(name) or getattr(jax.nn, name)
    net = with_biases(MLP([3, 4, 2], [name, name], **OPTIONS, engine="reference"))

    def function(p, x):
        return g(g(x @ p["weights[0]"] + p["biases[0]"]) @ p["weights[1]"] + p["biases[1]"])

    assert_matches_jax(jax, net, function, by_plain_calls)


@pytest.mark.parametrize(
    "method", [by_plain_calls, xpmlp.compile(gradients)], ids=["plain", "fused"]
)
def test_every_kind_of_layer_matches_jax(method, where, jax):
    first, jnp = Dense(4), jax.numpy
    branches = Parallel([FourierFeatures(2, 0.3), [Columns(1, 3), first, Sin(2.0)], "identity"])
    layers = [branches, Dense(4), Residual(["tanh", Dense(4, bias=False)]), Dense(2, tied=first)]

    def function(p, x):
        angles = 2 * np.pi * x @ p["frequencies[0]"]
        wave = jnp.sin(2 * (x[:, 1:] @ p["weights[0]"] + p["biases[0]"]))
        h = jnp.concat([jnp.sin(angles), jnp.cos(angles), wave, x], axis=1)
        h = h @ p["weights[1]"] + p["biases[1]"]
        return (h + jnp.tanh(h) @ p["weights[2]"]) @ p["weights[0]"].T + p["biases[2]"]

    assert_matches_jax(jax, MLP.from_layers(3, layers, **OPTIONS, **where), function, method)


def test_the_first_order_alone_gives_input_gradients(where):
    net = MLP([3, 4, 1], ["tanh", "identity"], dtype="float64", **where)
    cache = net.forward(X, along=range(3))
    assert_close(np.hstack(cache.slopes), net.input_gradients(X), 1e-12)
    assert cache.curvatures == []
    with pytest.raises(FormulaError, match="dcurvatures must be a list of 0"):
        net.backward(cache, dcurvatures=[cache.a[-1]] * 3)


class Doubled(Tanh):
    def forward(self, z, *, xp):
        return 2 * xp.tanh(z)


@pytest.mark.parametrize("layer", [LayerNorm(), "softmax", Sine(), Doubled()])
def test_a_layer_that_lacks_them_says_so(layer, where):
    net = MLP.from_layers(3, [Dense(4), layer, Dense(1)], **where)
    with pytest.raises(FormulaError, match=r"(LayerNorm|Softmax|Sine|Doubled) has no derivatives"):
        net.forward(X, along=[0])


def test_check_gradients_finds_a_wrong_higher_derivative():
    class Slip(Tanh):
        def derivatives(self, z, y, *, xp):
            first, second, third = super().derivatives(z, y, xp=xp)
            return first, second, -third

    with pytest.raises(xpmlp.GradientError, match=r"Slip.derivatives\[2\] is wrong"):
        xpmlp.check_gradients(Slip())
