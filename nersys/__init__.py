"""nersys turns product titles and some labels into one small, fast entity-extraction model."""

from nersys.api import (
    build_kb,
    check,
    clean,
    convert,
    evaluate,
    evaluate_links,
    explain,
    fit,
    label,
    load,
    predict,
    suggest,
    tag,
)
from nersys.errors import NersysError

__version__ = "0.4.0"
__all__ = [
    "NersysError",
    "build_kb",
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
    "tag",
]
