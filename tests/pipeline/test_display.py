"""The progress bar's time left."""

from types import SimpleNamespace

from nersys.cluster.events import Event
from nersys.pipeline.display import Display, tracking
from nersys.storage import Folder


def test_what_an_interrupted_attempt_did_counts_as_done_but_not_as_speed(monkeypatch, capsys, tmp_path):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("nersys.pipeline.display.time", clock)
    events = {1: Event("a", 1, earlier=1), 10: Event("b", 0.6, earlier=0.5), 70: Event("b", 0.7, earlier=0.5)}
    with tracking(Display(), "folds", 2, Folder.at(tmp_path)) as handle:
        for clock.now, event in events.items():
            handle(event)
    assert "folds: 85%  0:03:00 left" in capsys.readouterr().err
