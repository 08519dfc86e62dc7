import itertools

import pytest
import torch

from nersys.errors import NersysError
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from nersys.training.loop import lr_factor
from tests.helpers import COMPACT, ENCODER, PLAIN, recipe, span_task
from tests.training.reference import full_recipe, reference_gradients, relative_error, step_gradients


@pytest.mark.parametrize("attack", ["fgm", "pgd"])
@pytest.mark.parametrize("micro_batch", [None, 2])
def test_the_step_gives_the_reference_gradient(pretrained, attack, micro_batch):
    settings = full_recipe(attack, micro_batch=micro_batch)
    assert relative_error(step_gradients(pretrained, settings), reference_gradients(pretrained, settings)) < 1e-4


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.05), (torch.float16, 0.01)])
def test_mixed_precision_stays_close_to_it(pretrained, dtype, tolerance):
    settings = full_recipe(micro_batch=4, **{"body.lstm_layers": int(dtype == torch.float16)})  # many CPUs lack bf16's
    found = step_gradients(pretrained, settings, dtype)
    assert relative_error(found, reference_gradients(pretrained, settings)) < tolerance


def test_an_fp16_overflow_skips_the_step_and_harms_no_weight(pretrained):
    task = span_task(pretrained, full_recipe(**{"body.lstm_layers": 0}))
    trainer = task.trainer(torch.float16)
    trainer.engine.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**60)
    before = {name: tensor.clone() for name, tensor in task.model.state_dict().items()}
    next(trainer.run())
    torch.testing.assert_close(task.model.state_dict(), before, rtol=0, atol=0)
    assert trainer.engine.scaler.get_scale() == 2.0**59


def test_the_encoder_and_the_rest_have_their_own_rates(pretrained):
    task = span_task(pretrained, recipe(ENCODER))
    groups = task.trainer(torch.float32).engine.optimizer.param_groups
    rates = {id(parameter): group["lr"] for group in groups for parameter in group["params"]}
    encoder = {id(parameter) for parameter in task.model.body.encoder.parameters()}
    assert {(key in encoder, rate) for key, rate in rates.items()} == {(True, 3e-5), (False, 1e-3)}


def test_small_data_still_gets_enough_steps(pretrained):
    steps = [span_task(pretrained, recipe(COMPACT, {"min_steps": n})).trainer(torch.float32).steps for n in (0, 99)]
    assert steps == [40, 99]


def test_the_schedule_rises_then_follows_a_cosine():
    assert [lr_factor(step, 110, 10 / 110) for step in (0, 9, 10, 60)] == pytest.approx([0.1, 1, 1, 0.5])
    assert [lr_factor(step, 110, 10 / 110, "exponential") for step in (10, 60)] == pytest.approx([1, 50**-0.5])


@pytest.mark.parametrize(
    ("awp", "f1s", "progress", "due"),
    [
        ({}, [0.2, 0.4], 0.2, False),
        ({}, [0.2, 0.4, 0.405], 0.3, True),  # far below 0.81, and level
        ({}, [0.0, 0.0], 0.2, False),
        ({}, [], 0.4, True),
        ({"gate": "absolute", "threshold": 0.81}, [0.8, 0.8], 0.2, False),
        ({"gate": "absolute", "threshold": 0.81}, [0.82], 0.1, True),
        ({"gate": "never"}, [0.9, 0.9], 0.9, False),
    ],
)
def test_the_awp_gate(pretrained, awp, f1s, progress, due):
    adversary = span_task(pretrained, recipe(ENCODER, {"awp": awp})).trainer(torch.float32).adversary
    assert adversary.awp_is_due(f1s, progress) == due


def test_a_resumed_run_ends_exactly_like_an_unbroken_one(pretrained, tmp_path):
    settings = recipe(COMPACT, {"epochs": 7, "evaluations": 4, "lr": 1e-2, "awp.deadline": 0.25})

    def start(folder):
        task = span_task(pretrained, settings)
        return task, task.trainer(torch.float32, Checkpoints(Folder.at(tmp_path / folder), minutes=0))

    whole, unbroken = start("a")
    list(unbroken.run())
    list(itertools.islice(start("b")[1].run(), 25))
    (tmp_path / "b/step-000000020/engine.safetensors").write_bytes(b"cut off")
    again, resumed = start("b")
    assert (resumed.state.step, resumed.state.awp_step) == (10, 7)
    list(resumed.run())
    torch.testing.assert_close(again.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert Folder.at(tmp_path / "b").names() == ["step-000000010", "step-000000020"]


def test_divergence_is_a_clear_error(pretrained):
    task = span_task(pretrained, recipe(PLAIN, COMPACT, {"epochs": 1, "evaluations": 1, "lr": 1e30}))
    with pytest.raises(NersysError, match="diverged"):
        list(task.trainer(torch.float32).run())
