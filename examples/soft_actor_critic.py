"""Swing a pendulum up with soft actor-critic (Haarnoja et al., 2018), at a fixed temperature.

python examples/soft_actor_critic.py
"""

import math
from time import perf_counter

import numpy as np

import xpmlp

DISCOUNT, TRACKING, TEMPERATURE, BATCH_SIZE, EPISODE = 0.99, 0.005, 0.2, 100, 200


class Pendulum:
    """Upright is angle 0. An action from -1 to 1 is a torque too weak to lift it at once."""

    def __init__(self, rng):
        self.angle, self.speed = rng.uniform(-math.pi, math.pi), rng.uniform(-1, 1)

    def seen(self):
        return math.cos(self.angle), math.sin(self.angle), self.speed

    def step(self, action):
        """Move on by 0.05 seconds, and return the reward."""
        angle, torque = math.remainder(self.angle, 2 * math.pi), 2 * action
        reward = -(angle**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        self.speed = min(max(self.speed + 0.05 * (15 * math.sin(angle) + 3 * torque), -8), 8)
        self.angle += 0.05 * self.speed
        return reward


def act(outputs, noise, xp):
    """An action tanh(u), its log density but for a constant, and how far u is from its mean."""
    mean, log_deviation = outputs[:, :1], outputs[:, 1:]
    u = mean + (drawn := xp.exp(log_deviation) * noise)
    log_cosh = abs(u) + xp.log1p(xp.exp(-2 * abs(u)))  # The slope of tanh is 1 / cosh².
    return xp.tanh(u), 2 * log_cosh - noise * noise / 2 - log_deviation, drawn


@xpmlp.compile
def learn(actor, critics, targets, adam, random, batch, *, xp):
    """One update of every network. A row of `batch` is a state, action, reward and next state."""
    n, s, reward, after = batch.shape[0], batch[:, :3], batch[:, 4:5], batch[:, 5:]

    action, log_density, _ = act(actor.predict(after), random.normal((n, 1)), xp)
    value = xp.minimum(*(q.predict(xp.concat([after, action], axis=1)) for q in targets))
    goal = reward + DISCOUNT * (value - TEMPERATURE * log_density)
    for q, target in zip(critics, targets, strict=True):
        cache = q.forward(batch[:, :4])
        q.update(q.backward(cache, (cache.a[-1] - goal) / n), adam)
        target.parameters = {
            k: w + TRACKING * (q.parameters[k] - w) for k, w in target.parameters.items()
        }

    # The actor's loss is the mean of TEMPERATURE * log_density - the lower of the two values.
    cache = actor.forward(s)
    action, log_density, drawn = act(cache.a[-1], random.normal((n, 1)), xp)
    first, second = (q.forward(xp.concat([s, action], axis=1)) for q in critics)
    is_first = xp.astype(first.a[-1] < second.a[-1], s.dtype)
    dx = critics[0].backward(first, -is_first).dx + critics[1].backward(second, is_first - 1).dx
    dmean = dx[:, 3:] * (1 - action * action) + TEMPERATURE * 2 * action
    doutputs = xp.concat([dmean, dmean * drawn - TEMPERATURE], axis=1)
    actor.update(actor.backward(cache, doutputs / n), adam)
    return xp.mean(TEMPERATURE * log_density - xp.minimum(first.a[-1], second.a[-1]))


def networks(seed=0, **options):
    """The actor, two critics, and their targets, which start as the critics do."""
    critics, targets = (
        [xpmlp.MLP([4, 64, 64, 1], seed=seed + i, **options) for i in (1, 2)] for _ in range(2)
    )
    return xpmlp.MLP([3, 64, 64, 2], seed=seed, **options), critics, targets


def train(steps=10_000, seed=0, **options):
    """The actor, after so many steps of the pendulum with an update at each."""
    (actor, critics, targets), rng = networks(seed, **options), np.random.default_rng(seed)
    adam, random, memory = xpmlp.Adam(1e-3), xpmlp.Random(seed), np.zeros((steps, 8), "float32")
    noises = rng.normal(size=steps).tolist()
    picks = (rng.random((steps, BATCH_SIZE)) * np.arange(1, steps + 1)[:, None]).astype(int)
    for t in range(steps):
        if t % EPISODE == 0:
            pendulum = Pendulum(rng)
        memory[t, :3] = pendulum.seen()
        [(mean, log_deviation)] = actor.predict(memory[t : t + 1, :3]).tolist()
        action = math.tanh(mean + math.exp(log_deviation) * noises[t])
        memory[t, 3:] = action, pendulum.step(action), *pendulum.seen()
        learn(actor, critics, targets, adam, random, memory.take(picks[t], axis=0))
    return actor


def mean_return(actor, episodes=100):
    pendulums, total = [Pendulum(np.random.default_rng(i)) for i in range(episodes)], 0
    for _ in range(EPISODE):
        actions = np.tanh(actor.predict([x.seen() for x in pendulums])[:, 0])
        total += sum(map(Pendulum.step, pendulums, actions.tolist()))
    return total / episodes


def main(seed=0):
    began = perf_counter()
    actor, seconds = train(seed=seed), perf_counter() - began
    print(
        f"A mean return of {(score := mean_return(actor)):.0f}, after {seconds:.1f} s of training"
    )
    return score


if __name__ == "__main__":
    main()
