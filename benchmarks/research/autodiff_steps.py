"""The examples' whole steps, written once for PyTorch and JAX.

Each takes a learner, which holds the networks' parameters by number; a generator; and its arrays.
"""

from functools import partial

import numpy as np

from benchmarks.research import dqn, losses
from benchmarks.research.layers import adam_in_jax, new_adam_in_jax
from benchmarks.research.losses import layers
from examples import burgers, flow_matching, variational_autoencoder
from examples import soft_actor_critic as sac

RATE = 1e-3


class InTorch:
    def __init__(self, nets, fused=False):
        import torch

        from benchmarks.models.with_torch import match_eps

        self.torch, self.f, self.adams = torch, losses.in_torch(), {}
        self.p = [{k: torch.tensor(x, requires_grad=True) for k, x in p.items()} for p in nets]
        self._new_adam, self.hook = (
            partial(torch.optim.Adam, lr=RATE, fused=fused or None),
            match_eps,
        )
        self.constant = torch.no_grad

    def descend(self, numbers, loss):
        """One step of Adam for these networks, on `loss` of their parameters."""
        arrays = [x for i in numbers for x in self.p[i].values()]
        if numbers not in self.adams:
            self.adams[numbers] = self._new_adam(arrays)
            if self.hook:
                self.adams[numbers].register_step_pre_hook(self.hook)
        self.adams[numbers].zero_grad()
        (value := loss(*(self.p[i] for i in numbers))).backward(inputs=arrays)
        self.adams[numbers].step()
        return value.detach()

    def track(self, follower, leader, share):
        with self.torch.no_grad():
            self.torch._foreach_lerp_(
                [*self.p[follower].values()], [*self.p[leader].values()], share
            )

    def derivatives(self, function, x):
        """A scalar function of each row, its slopes along both columns, and its first curvature."""
        grad = partial(self.torch.autograd.grad, create_graph=True)
        u = function(x := x.detach().requires_grad_())
        [slopes] = grad(u.sum(), x)
        return u, slopes[:, :1], slopes[:, 1:], grad(slopes[:, 0].sum(), x)[0][:, :1]


class InJax:
    """It is made inside a jitted function, from the `state` that it then gives back."""

    def __init__(self, state):
        from contextlib import nullcontext

        import jax

        self.jax, self.f, self.state, self.constant = jax, losses.in_jax(), list(state), nullcontext

    @staticmethod
    def start(nets, trained):
        return [new_adam_in_jax(p)[: 4 if i in trained else 1] for i, p in enumerate(nets)]

    @property
    def p(self):
        return [state[0] for state in self.state]

    def descend(self, numbers, loss):
        value, gradients = self.jax.value_and_grad(lambda p: loss(*p))([self.p[i] for i in numbers])
        for i, gradient in zip(numbers, gradients, strict=True):
            self.state[i] = adam_in_jax(self.state[i], gradient, RATE)
        return value

    def track(self, follower, leader, share):
        moved = self.jax.tree.map(
            lambda a, b: a + share * (b - a), self.p[follower], self.p[leader]
        )
        self.state[follower] = (moved,)

    def derivatives(self, function, x):
        """By forward mode, which is the quicker here."""
        along_x, along_t = (np.broadcast_to(v, x.shape) for v in np.eye(2, dtype=x.dtype))
        first = lambda x: self.jax.jvp(function, [x], [along_x])  # noqa: E731
        (u, u_x), (_, u_xx) = self.jax.jvp(first, [x], [along_x])
        return u, u_x, self.jax.jvp(function, [x], [along_t])[1], u_xx


def deep_q(learner, random, s, action, reward, after):
    f = learner.f
    with learner.constant():
        goal = reward + dqn.DISCOUNT * f.largest(layers(learner.p[1], after, f.relu, f))
    loss = learner.descend(
        (0,), lambda q: losses.squared_error(action * layers(q, s, f.relu, f), action * goal)
    )
    learner.track(1, 0, dqn.TRACKING)
    return loss


def soft_actor_critic(learner, random, batch):
    """The networks are the actor, two critics, and their targets."""
    f, noise = learner.f, partial(random.normal, (len(batch), 1))
    s, reward, after = batch[:, :3], batch[:, 4:5], batch[:, 5:]

    def soft_value(actor, critics, s):
        action, log_density, _ = sac.act(layers(actor, s, f.relu, f), noise(), f)
        values = (layers(q, f.concat([s, action], 1), f.relu, f) for q in critics)
        return f.minimum(*values) - sac.TEMPERATURE * log_density

    def errors(*critics):
        return sum(losses.squared_error(layers(q, batch[:, :4], f.relu, f), goal) for q in critics)

    with learner.constant():
        goal = reward + sac.DISCOUNT * soft_value(learner.p[0], learner.p[3:], after)
    learner.descend((1, 2), errors)
    for critic in 1, 2:
        learner.track(critic + 2, critic, sac.TRACKING)
    critics = learner.p[1:3]
    return learner.descend((0,), lambda actor: -soft_value(actor, critics, s).mean())


def physics(learner, random, inner, edge, known):
    def loss(p):
        net = partial(layers, p, activation=learner.f.tanh, f=learner.f)
        u, u_x, u_s, u_xx = learner.derivatives(net, inner)
        residual = 2 * u_s + u * u_x - burgers.VISCOSITY * u_xx
        return (residual**2).mean() + ((net(edge) - known) ** 2).mean()

    return learner.descend((0,), loss)


def autoencoder(learner, random, pixels):
    f, x, k = learner.f, pixels / 255, variational_autoencoder.LATENTS

    def loss(encoder, decoder):
        outputs = layers(encoder, x, f.relu, f)
        m, s = outputs[:, :k], outputs[:, k:]
        z = layers(decoder, m + f.exp(s) * random.normal(tuple(m.shape)), f.relu, f)
        return (f.logistic_loss(z, x) + ((m * m + f.exp(2 * s) - 1) / 2 - s).sum()) / len(x)

    return learner.descend((0, 1), loss)


def flow(learner, random, data):
    f, n = learner.f, flow_matching.BATCH_SIZE
    end = f.rows(data, random.integers(0, len(data), (n,)))
    start, t = random.normal((n, 2)), random.uniform((n, 1))
    x = f.concat([start + t * (end - start), t], 1)
    return learner.descend(
        (0,), lambda p: losses.squared_error(layers(p, x, f.silu, f), end - start)
    )
