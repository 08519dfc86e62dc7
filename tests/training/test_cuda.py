"""What needs a GPU. Where there is none, every network still runs forward on fake `cuda` tensors."""

import itertools
from contextlib import contextmanager

import pytest
import torch
from torch import nn

from nersys.nn.encoder import BiLstm, Replayable
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from nersys.training.device import autocast, device_of, inference
from nersys.training.replay import padded
from tests.helpers import COMPACT, ENCODER, PLAIN, TITLES, recipe, span_task
from tests.linking.world import DOCUMENTS, link_task
from tests.training.fake_cuda import FakeCuda, pretend_on_gpu
from tests.training.networks import BODIES, make_features, mlm_task
from tests.training.reference import full_recipe, gradients_of, reference_gradients, relative_error

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
FEW = TITLES[:8]


@pytest.fixture(scope="module")
def features(pretrained, tmp_path_factory):
    return make_features(pretrained, Folder.at(tmp_path_factory.mktemp("features")))


@contextmanager
def on_gpu(model):
    if HAS_GPU:
        model.cuda()
        yield
    else:
        pretend_on_gpu(*model.parameters(), *model.buffers())
        with FakeCuda():
            assert device_of(model).type == "cuda"
            yield


def check_on_gpu(task, predict):
    """The loss is the CPU's. On a real GPU, the whole recipe also trains in each precision."""
    batch = next(task.batches(0))
    wanted = task.loss(task.model.eval(), batch, 1.0).item()
    vars(task.model).get("_known", {}).clear()  # a linker remembers the entities that it has read on the CPU
    with on_gpu(task.model):
        assert task.loss(task.model, batch, 1.0).item() == pytest.approx(wanted, rel=5e-3)
        predict()
    for dtype in DTYPES * (HAS_GPU and hasattr(task, "trainer")):
        trainer = task.trainer(dtype)
        list(itertools.islice(trainer.run(), 2))
        with inference(task.model, dtype):
            predict()
        assert all(parameter.isfinite().all() for parameter in task.model.parameters())


def test_a_tensor_left_on_the_host_is_refused():
    layer = nn.Linear(2, 2)
    with on_gpu(layer):
        output = layer(torch.ones(2, device=device_of(layer)))
        with pytest.raises(RuntimeError, match="cuda"):
            output + torch.arange(2)
        with pytest.raises(TypeError, match="cuda"):
            output.detach().numpy()


@pytest.mark.parametrize("head", ["global_pointer", "two_step", "crf"])
@pytest.mark.parametrize("body", BODIES)
def test_each_body_and_head_runs_on_cuda(pretrained, features, body, head):
    settings = recipe({"body": BODIES[body], "head.type": head, "awp.deadline": 0.0, "rdrop.start": 0.0})
    task = span_task(pretrained, settings, [*FEW, TITLES[8]._replace(partial=True)], FEW, features)
    check_on_gpu(task, lambda: task.model.find([record.text for record in FEW], 0.001))


@pytest.mark.parametrize("reader", ["cross", "shared"])
def test_each_linker_runs_on_cuda(pretrained, tmp_path, reader):
    _, task = link_task(pretrained, tmp_path, {"reader.type": reader})
    check_on_gpu(task, lambda: task.model.decide(DOCUMENTS[:8]))


@pytest.mark.parametrize("encoder", ["tiny_encoder", "nezha_encoder"])
def test_mlm_runs_on_cuda(request, tmp_path, encoder):
    task = mlm_task(request.getfixturevalue(encoder), Folder.at(tmp_path))
    check_on_gpu(task, task.evaluate)


@pytest.mark.parametrize("body", BODIES)
def test_the_padding_of_a_graph_changes_no_state(pretrained, features, body):
    task = span_task(pretrained, recipe({"body": BODIES[body]}), TITLES[:5], FEW, features)
    network, batch = task.model.body.eval(), next(task.batches(0))
    ids, lengths = torch.from_numpy(batch.ids), torch.from_numpy(batch.lengths)
    inside, wider = torch.arange(ids.shape[1]) < lengths[:, None], network(*padded(ids, lengths))
    assert (len(wider), (wider.shape[1] + 2) % 8) == (8, 0)
    torch.testing.assert_close(wider[:5, : ids.shape[1]][inside], network(ids, lengths)[inside], rtol=0, atol=1e-4)


def test_the_lstm_leaves_bf16_autocast_on_a_gpu(monkeypatch):
    """Or cuDNN would compute in fp16, with no loss scaling."""
    seen = []
    monkeypatch.setattr(nn.LSTM, "forward", lambda _, x, hx: seen.append((x.dtype, torch.is_autocast_enabled("cuda"))))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    lstm = BiLstm(4, 2, 1).forwards[0]
    for dtype in (torch.bfloat16, torch.float16):
        with autocast(torch.device("cuda"), dtype), FakeCuda():
            lstm(torch.ones(1, 3, 4, dtype=dtype, device="cuda"))
    assert seen == [(torch.float32, False), (torch.float16, True)]


@needs_gpu
def test_small_gradients_pass_through_the_lstm_under_bf16():
    lstm, x = BiLstm(8, 4, 1).cuda().forwards[0], torch.randn(2, 5, 8, device="cuda", requires_grad=True)
    with autocast(x.device, torch.bfloat16):
        ours, torchs = lstm(x)[0], nn.LSTM.forward(lstm, x)[0]
    kept, lost = (torch.autograd.grad(1e-9 * states.float().sum(), x)[0] for states in (ours, torchs))
    assert kept.all()
    assert (torchs.dtype, lost.any()) == (torch.float16, False)  # once this fails, plain nn.LSTM will do


def gpu_trainer(pretrained, settings, dtype=torch.float32, checkpoints=None, **more):
    task = span_task(pretrained, settings.model_copy(update={"cuda_graphs": True}), **more)
    task.model.cuda()
    return task.trainer(dtype, checkpoints)


@needs_gpu
@pytest.mark.parametrize(("attack", "micro_batch"), [("fgm", None), ("fgm", 2), ("pgd", None)])
@pytest.mark.parametrize(("dtype", "tolerance"), list(zip(DTYPES, [2e-3, 0.05, 0.01], strict=True)))
def test_graphs_give_the_reference_gradient(pretrained, attack, micro_batch, dtype, tolerance):
    settings = full_recipe(attack, micro_batch=micro_batch)
    trainer = gpu_trainer(pretrained, settings, dtype)
    trainer.compute_gradients(next(trainer.task.batches(0)))
    scale = trainer.engine.scaler.get_scale()
    found = {name: gradient.cpu() / scale for name, gradient in gradients_of(trainer.task.model).items()}
    assert trainer.engine.replays[0].graphs
    assert relative_error(found, reference_gradients(pretrained, settings)) < tolerance


@needs_gpu
@pytest.mark.parametrize("body", ["encoder", "compact", "ngram"])
def test_graphs_of_many_shapes_train_as_eager_passes_do(pretrained, features, body):
    settings = recipe({"body": {**BODIES[body], "dropout": 0.0}, "epochs": 2, "batch_size": 12, "awp.deadline": 0.0})
    replayed, eager = (gpu_trainer(pretrained, settings, train=TITLES[:100], features=features) for _ in range(2))
    eager.engine.replays = []
    losses = [[scores["loss"] for scores in trainer.run() if scores] for trainer in (replayed, eager)]
    assert isinstance(replayed.task.model.body, Replayable)
    assert len(replayed.engine.replays[0].graphs) > 2
    assert losses[0] == pytest.approx(losses[1], rel=5e-3)


@needs_gpu
def test_a_resumed_run_draws_the_same_dropout(pretrained, tmp_path):
    settings = recipe(ENCODER, {"body.dropout": 0.5, "epochs": 5, "evaluations": 20})

    def start(folder):
        return gpu_trainer(pretrained, settings, torch.float16, Checkpoints(Folder.at(tmp_path / folder), minutes=0))

    unbroken = [scores["loss"] for scores in start("a").run()]
    list(itertools.islice(start("b").run(), 15))
    assert [scores["loss"] for scores in start("b").run()] == pytest.approx(unbroken[10:], rel=1e-3)


@needs_gpu
def test_a_gpu_that_runs_out_of_memory_takes_smaller_micro_batches(pretrained):
    body = {"body.width": 2048, "body.dilations": [1] * 2}
    trainer = gpu_trainer(pretrained, recipe(PLAIN, COMPACT, body, {"batch_size": 128}), train=TITLES)
    batch = next(trainer.task.batches(0))
    list(itertools.islice(trainer.run(), 1))
    trainer.engine.replays[0].graphs.clear()
    trainer.engine.replays[0].pool = torch.cuda.graph_pool_handle()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 7e8
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert trainer._within_memory(batch).isfinite()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert 0 < trainer.micro_batch < 128
