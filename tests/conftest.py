import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
import yaml

from nersys.data.decoding import Decoder
from nersys.data.spans import Record, Span
from nersys.data.tokenizer import fold_text
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.storage import Folder
from tests.helpers import COMPACT, PLAIN, TINY_RUN, TITLES, recipe, span_task, write_jsonl

torch.set_num_threads(1)
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # the processes of parallel tests share cores, and must not spin on them
STARTUP = str(Path(__file__).parent / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")]))


def pytest_collection_modifyitems(items):
    """The folders with whole runs go first, so that the parallel workers end together."""
    items.sort(key=lambda item: item.path.parent.name not in ("cluster", "labels", "linking", "pipeline", "serving"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A random two-layer BERT without dropout, saved as a user's folder would be."""
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    chars = sorted(set(fold_text("".join(record.text for record in TITLES))) - {" "})
    pieces = ["[PAD]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##ing", "#", "-", ",", *chars]
    BertTokenizer({piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = BertConfig(vocab_size=len(pieces), hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes)
    BertForMaskedLM(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def nezha_encoder(tiny_encoder, tmp_path_factory):
    from nersys.nn.nezha import NezhaConfig, NezhaForMaskedLM

    folder = shutil.copytree(tiny_encoder, tmp_path_factory.mktemp("nezha") / "model")
    sizes = json.loads((folder / "config.json").read_text())
    del sizes["model_type"]
    torch.manual_seed(0)
    NezhaForMaskedLM(NezhaConfig(**sizes)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def pretrained(tiny_encoder, tmp_path_factory):
    folder = Folder.at(tmp_path_factory.mktemp("pretrained"))
    copy_checkpoint(tiny_encoder, None, 64, folder)
    return Pretrained(folder)


@pytest.fixture(scope="session")
def student(pretrained):
    """A compact model that has learned the sample, and a boundary inside a Latin word."""
    glued = [
        Record(f"iPhone{n}ProMax256G", (Span(0, 6, "brand"), Span(6, 14, "model"), Span(14, 18, "size")))
        for n in range(10, 20)
    ]
    settings = recipe(PLAIN, COMPACT, {"epochs": 12, "lr": 1e-2, "evaluations": 1, "body.width": 48})
    task = span_task(pretrained, settings, TITLES[:340] + glued, TITLES[340:])
    list(task.trainer(torch.float32).run())
    return task.model.eval()


@pytest.fixture(scope="session")
def model_dir(student, tmp_path_factory):
    from nersys.ner.export import export

    folder = tmp_path_factory.mktemp("model")
    export(student, Decoder(0.4), TITLES[340:], [record.text for record in TITLES[:340]], 0.02, Folder.at(folder))
    return str(folder)


@pytest.fixture(scope="session")
def tests_travel():
    """Workers cannot import the tests, so their functions go by value."""
    import ray

    import nersys.fitting.fit  # noqa: F401

    for name, module in list(sys.modules.items()):
        if name.startswith("tests."):
            ray.cloudpickle.register_pickle_by_value(module)


@pytest.fixture(scope="module")
def ray_cluster(tests_travel):
    from nersys.cluster.runtime import connect

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("OMP_WAIT_POLICY")  # so that its workers wait as a user's do
            stack.enter_context(connect())
        yield


@pytest.fixture(scope="session")
def files(tiny_encoder, tmp_path_factory):
    """The arguments of a whole tiny run."""
    folder = tmp_path_factory.mktemp("files")
    (folder / "config.yaml").write_text(yaml.safe_dump({**TINY_RUN, "encoder.name": tiny_encoder}))
    (folder / "titles.txt").write_text("".join(f"{record.text}\n" for record in TITLES[200:]), "utf-8")
    train, test = write_jsonl(folder / "train.jsonl", TITLES[:300]), write_jsonl(folder / "test.jsonl", TITLES[360:])
    return {"train": train, "test": test, "unlabeled": folder / "titles.txt", "config": folder / "config.yaml"}


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Gives its exit code, its output and its messages."""
    from nersys.cli.main import main  # the CUDA tests run without the command line's libraries

    def run(*args):
        code = main([str(arg) for arg in args])
        return code, *capsys.readouterr()

    return run
