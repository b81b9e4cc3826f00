"""A tiny method that uses every optional part of `Method`."""

import math

import torch
from torch import nn

from nextlook import parts


class Votes(parts.Observer):
    def __init__(self, values, classes):
        super().__init__()
        self.linear = nn.Linear(values, classes)

    def start(self, batch):
        return self.linear.bias.expand(batch, -1)

    def update(self, state, glimpses, positions):
        return state + self.linear(glimpses.flatten(-3))

    def log_belief(self, state):
        return state.log_softmax(dim=-1)


class Scholar(parts.Method):
    owns_backbone = keeps_last = True

    @classmethod
    def preset(cls, name, workload):
        return {"batch_size": 64, "shift": 0}

    def build(self):
        self.observer = Votes(math.prod(self.sensor.glimpse_shape), self.classes)
        self.policy = parts.RandomPolicy(self.sensor.space)
        self.register_buffer("pretrained", torch.tensor(False))
        self.register_buffer("brightness", torch.zeros(()))
        self.register_buffer("concluded", torch.zeros(3))

    def load_pretrained(self, backbone):
        self.pretrained.fill_(backbone != "none")

    def study(self, lessons, allowance):
        self.brightness += 1  # which a pass that is cut short must not leave behind
        allowance.show("Studying", 0)
        means = lessons.batch(range(len(lessons))).whole().mean(dim=(1, 2, 3))
        self.brightness += means.max()
        allowance.say(f"Studied {len(lessons)} scenes.")
        return {"mean": means}

    def stages(self):
        return [parts.Stage("classifier", self.loss, self)]

    def loss(self, batch):
        state = parts.rollout(self.observer, self.policy, batch, self.steps).states[-1]
        misplaced = ((batch.notes["mean"] - batch.whole().mean(dim=(1, 2, 3))).abs() > 1e-5).float().sum()
        return parts.Loss(nn.functional.cross_entropy(state, batch.labels), {"misplaced": misplaced})

    def conclude(self, validation, training, allowance):
        self.concluded += torch.tensor([len(validation), len(training), self.observer.linear.bias[0].item()])
        allowance.show("Concluding", 1)
