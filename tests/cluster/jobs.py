"""A short training job that can be made to fail."""

import torch

from nersys.training.checkpoints import Checkpoints
from tests.helpers import ENCODER, PLAIN, recipe, span_task


def train(pretrained, folder, worker=None, most=None, at_step_15=None):
    """28 steps, with a checkpoint every 10. More than `most` windows at once do not fit in memory."""
    task = span_task(pretrained, recipe(PLAIN, ENCODER, {"epochs": 7, "evaluations": 1}))

    def allocate(module, inputs):
        if most and len(inputs[0]) > most:
            raise torch.OutOfMemoryError

    task.model.register_forward_pre_hook(allocate)
    trainer = task.trainer(torch.float32, Checkpoints(folder, minutes=0))
    first = trainer.state.step
    for _ in trainer.run():
        if trainer.state.step == 15 and at_step_15 and not first:
            at_step_15()
    return first, trainer.micro_batch, task.model.head.project.weight.detach()
