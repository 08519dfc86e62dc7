"""One step of the recipe written out plainly: one device, one batch, fp32, a copy of the model for each pass."""

import copy

import torch

from tests.helpers import ENCODER, recipe, span_task


def full_recipe(attack="fgm", **more):
    settings = {"attack": {"type": attack, "epsilon": 0.5}, "awp": {"deadline": 0.0, "size": 0.05}, "rdrop.start": 0.0}
    return recipe(ENCODER, settings, {"batch_size": 7, **more})


def gradients_of(model):
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def step_gradients(pretrained, settings, dtype=torch.float32):
    """The gradients that the product's step leaves, without the loss scale."""
    task = span_task(pretrained, settings)
    trainer = task.trainer(dtype)
    before = copy.deepcopy(task.model.state_dict())
    trainer.compute_gradients(next(task.batches(0)))
    torch.testing.assert_close(task.model.state_dict(), before, rtol=0, atol=0)
    return {name: grad / trainer.engine.scaler.get_scale() for name, grad in gradients_of(task.model).items()}


def reference_gradients(pretrained, settings):
    task = span_task(pretrained, settings)
    batch, attack, awp = next(task.batches(0)), settings.attack, settings.awp
    weights = dict(task.model.named_parameters())
    table = next(name for name in weights if "word_embeddings" in name)

    def gradient(deltas):
        model = copy.deepcopy(task.model).train()
        for name, delta in deltas.items():
            model.get_parameter(name).data += delta
        (task.loss(model, batch, 0.0, clean=not deltas) / task.normaliser(batch)).backward()
        return gradients_of(model)

    clean = gradient({})
    delta = attack.epsilon * clean[table] / clean[table].norm()
    if attack.type == "pgd":
        delta = torch.zeros_like(delta)
        for _ in range(attack.steps):
            direction = gradient({table: delta})[table]
            delta = delta + attack.step_size * direction / direction.norm()
            delta = delta * min(1, attack.epsilon / delta.norm())
    nudges = {
        name: torch.clamp(
            awp.step_size * clean[name] * w.norm() / clean[name].norm(), -awp.size * w.abs(), awp.size * w.abs()
        )
        for name, w in ((name, w.detach()) for name, w in weights.items() if w.ndim > 1)
    }
    attacked, nudged = gradient({table: delta}), gradient(nudges)
    return {name: clean[name] + attacked[name] + nudged[name] for name in clean}


def relative_error(found, wanted):
    found, wanted = (torch.cat([side[name].flatten() for name in wanted]) for side in (found, wanted))
    return ((found - wanted).norm() / wanted.norm()).item()
