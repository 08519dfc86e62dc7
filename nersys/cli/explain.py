"""`nersys explain`."""

from __future__ import annotations

from argparse import Namespace

from nersys.commands.explain import explain
from nersys.formats.fields import text_in
from nersys.formats.writing import open_output
from nersys.report.pages import explanation_page


def run(args: Namespace) -> None:
    page = explanation_page(explain(args.run, text_in(vars(args), "text", "--text"), args.mention))
    with open_output(args.out) as out:
        out.write(page.encode())
    if args.out != "-":
        print(f"Explanation: {args.out}")
