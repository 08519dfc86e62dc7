import shutil
import subprocess
import sys
from pathlib import Path

import nersys

BODY = """
from typing import Literal

from nersys.ner.bodies.base import Body


class BagBody(Body):
    type: Literal["bag"] = "bag"
    size: int = 8

    def network(self):
        from torch import nn

        from nersys.ner.bodies.network import BodyNetwork

        class Bag(BodyNetwork):
            def __init__(self, config, tokenizer, words):
                super().__init__()
                self.width, self.characters = config.size, nn.Embedding(tokenizer.size, config.size)

            def forward(self, ids, lengths):
                return self.characters(ids)

        return Bag
"""
USE = """
import torch
from nersys.ner.model import SpanModel
from nersys.storage import Folder
from tests.helpers import PLAIN, recipe, span_task

task = span_task(None, recipe(PLAIN, {"body": {"type": "bag", "size": 6}, "epochs": 1, "evaluations": 1}))
list(task.trainer(torch.float32).run())
task.model.save(Folder.at("saved"))
print(SpanModel.load(Folder.at("saved")).body.width)
"""


def test_a_new_teacher_body_takes_one_file_and_its_name_in_one_line(tmp_path):
    bodies = shutil.copytree(Path(nersys.__file__).parent, tmp_path / "nersys") / "ner/bodies"
    (tmp_path / "tests").symlink_to(Path(__file__).parents[1])
    (bodies / "bag.py").write_text(BODY)
    (bodies / "__init__.py").write_text((bodies / "__init__.py").read_text().replace("NAMES = (", 'NAMES = ("bag", '))
    done = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split()[-1:] == ["6"], done.stderr
