"""Formulas as a user might write them: plain classes, with attributes that can change."""

import numpy as np

from xpmlp import Activation, Loss, Optimizer, Schedule

GAIN = 1.0


class Sine(Activation):
    phase = 0.1

    def __init__(self, frequency=1.5):
        self.frequency = frequency

    def forward(self, z, *, xp):
        return GAIN * xp.sin(self.frequency * z + self.phase)

    def backward(self, dy, z, y, *, xp):
        return dy * GAIN * self.frequency * xp.cos(self.frequency * z + self.phase)


class Charbonnier(Loss):
    def __init__(self, width=0.5):
        self.width = width

    def forward(self, z, a, y, *, xp):
        return xp.sqrt((a - y) ** 2 + self.width**2)

    def backward(self, a, y, *, xp):
        return (a - y) / xp.sqrt((a - y) ** 2 + self.width**2)


class Adagrad(Optimizer):
    slots = ("squares",)

    def __init__(self, learning_rate=0.05):
        self.learning_rate = learning_rate

    def update(self, w, dw, slots, t, parameter, *, xp):
        squares = slots["squares"] + dw * dw
        rate = self.learning_rate * parameter.rate
        return w - rate * dw / xp.sqrt(squares + 0.01), {"squares": squares}


class InverseTime(Schedule):
    def __init__(self, speed=0.5):
        self.speed = speed

    def factor(self, epoch, epochs, *, xp):
        return 1 / (1 + self.speed * epoch)


class Widening(Sine):
    """Its constant is a NumPy float64."""

    def forward(self, z, *, xp):
        return np.sqrt(2) * xp.sin(z)

    def backward(self, dy, z, y, *, xp):
        return np.sqrt(2) * dy * xp.cos(z)
