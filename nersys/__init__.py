"""nersys turns product titles and some labels into one small, fast entity-extraction model."""

from typing import TYPE_CHECKING

from nersys.errors import NersysError as NersysError

__version__ = "0.4.2"

if TYPE_CHECKING:
    from nersys.commands.cluster import doctor as doctor
    from nersys.commands.cluster import head as head
    from nersys.commands.customize import customize as customize
    from nersys.commands.evaluate import evaluate as evaluate
    from nersys.commands.explain import explain as explain
    from nersys.commands.files import check as check
    from nersys.commands.files import convert as convert
    from nersys.commands.labels import clean as clean
    from nersys.commands.labels import label as label
    from nersys.commands.labels import suggest as suggest
    from nersys.commands.linking import build_kb as build_kb
    from nersys.commands.linking import evaluate_links as evaluate_links
    from nersys.commands.linking import predict_links as predict_links
    from nersys.commands.predict import predict as predict
    from nersys.commands.serve import serve as serve
    from nersys.commands.tag import tag as tag
    from nersys.commands.training import demo as demo
    from nersys.commands.training import fit as fit
    from nersys.commands.training import prune as prune
    from nersys.inference.loading import load as load
else:  # Each function is imported when it is first used, so that `import nersys` is instant.
    import pkgutil

    from nersys.commands import COMMANDS

    _FUNCTIONS = {path.partition(":")[2]: path for path in (command.path for command in COMMANDS.values())}
    _FUNCTIONS["load"] = "nersys.inference.loading:load"
    __all__ = ["NersysError", *_FUNCTIONS]

    def __getattr__(name):
        if name not in _FUNCTIONS:
            raise AttributeError(f"module 'nersys' has no attribute {name!r}")
        return pkgutil.resolve_name(_FUNCTIONS[name])

    def __dir__():
        return [*__all__, "__version__"]
