"""Run folders of formats 1 and 2, and the networks in them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

from nersys.storage import Folder

if TYPE_CHECKING:
    from nersys.runs import Marker

_STAGES = ("data", "tune", "folds", "clean", "labels", "student", "export", "test")


class EarlierSettings(TypedDict):
    """What the old stage keys hashed and the current ones do not. `stage_keys` needs it to recognise old work."""

    threshold: float
    vector_titles: int
    vector_epochs: int
    encoders: list[str]
    data_key: str


def _earlier_settings(config: Any, data_key: str) -> EarlierSettings:
    vectors = config.get("vectors", {})
    return {
        "threshold": config.get("threshold", 0.4),
        "vector_titles": vectors.get("titles") or 200_000,
        "vector_epochs": vectors.get("epochs", 10),
        "encoders": [config["encoder"]["name"], *config.get("other_encoders", ())],
        "data_key": data_key,
    }


def upgrade_marker(run: Folder, marker: Any) -> Marker:
    """Format 1 named no task. Neither it nor format 2 listed stages: each folder held the one version of its own."""
    if marker["format"] < 3:
        import yaml

        nested = [f"{parent}/{name}" for parent in ("pretrain", "encoders") for name in (run / parent).names()]
        keys = {name: f"{name}/started.json" for name in (*nested, *_STAGES)}
        stages = {name: run.read_json(file) for name, file in keys.items() if run.has(file)}
        marker = {"task": "ner", **marker, "format": 3, "stages": stages}
        if run.has("config.yaml"):
            marker["earlier"] = _earlier_settings(yaml.safe_load(run.read("config.yaml")), stages.get("data", ""))
    current: Marker = marker
    return current


def upgrade_network(saved: Any) -> Any:
    """The `network.json` of a span model. In format 1 no body had words."""
    return {"words": (), **saved}
