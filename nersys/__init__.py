"""nersys turns product titles and some labels into one small, fast entity-extraction model."""

from nersys.api import check, clean, convert, evaluate, evaluate_links, explain, fit, label, load, predict, suggest
from nersys.errors import NersysError

__version__ = "0.2.0"
__all__ = [
    "NersysError",
    "check",
    "clean",
    "convert",
    "evaluate",
    "evaluate_links",
    "explain",
    "fit",
    "label",
    "load",
    "predict",
    "suggest",
]
