"""`nersys explain`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from nersys.commands.declaring import command
from nersys.commands.options import Input, OptionalOutput
from nersys.errors import NersysError
from nersys.terminal import say

if TYPE_CHECKING:
    from nersys.nn.importance import Explanation


def explanations(location: str, text: str, mentions: Sequence[str] = ()) -> list[Explanation]:
    """For an extraction run, each entity in `text` or those among `mentions`; for a linking run, each of `mentions`."""
    from nersys.runs import Run, run_folder_at

    run = Run.open(run_folder_at(location))
    for mention in mentions:
        if not mention or mention not in text:
            raise NersysError(f"The mention {mention!r} is not in the text.")
    if not (student := run.finished("student")):
        raise NersysError(f"{run.folder} has no finished student, whose weights an explanation needs.")
    if run.task == "link":
        from nersys.linking.explain import explain_links

        return explain_links(run, student, text, mentions)
    from nersys.ner.explain import explain_entities

    return explain_entities(run, student, text, mentions)


@command("run")
def explain(
    run: Input,
    text: str,
    mentions: Annotated[str | Sequence[str], Parameter("--mention")] = (),
    *,
    out: OptionalOutput = None,
) -> str:
    """Shade the words that an entity or a link rests on.

    Args:
        run: A finished run.
        text: The title.
        mentions: What to explain. For extraction, every entity by default. Repeatable.
        out: The page to write.

    Returns:
        The page.
    """
    from nersys.formats.fields import text_in
    from nersys.formats.writing import open_output
    from nersys.report.pages import explanation_page

    wanted = [mentions] if isinstance(mentions, str) else mentions
    page = explanation_page(explanations(os.fspath(run), text_in({"text": text}, "text", "--text"), wanted))
    if out:
        with open_output(os.fspath(out)) as file:
            file.write(page.encode())
        say(f"Explanation: {out}", stderr=out == "-")
    return page
