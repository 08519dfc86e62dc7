"""Reading traditional characters as simplified ones, one code point for one, by OpenCC's table.

Only training needs the table. A model carries what it uses of it in its vocabulary.
"""

from __future__ import annotations

from functools import cache

from nersys.data.tokenizer import Tokenizer

_IDEOGRAPHS = range(0x3400, 0xA000)


@cache
def simplified_forms() -> dict[int, str]:
    """By the traditional character's code point. Each is converted alone, so no phrase decides its form."""
    from opencc import OpenCC

    converted = OpenCC("t2s").convert("\n".join(map(chr, _IDEOGRAPHS))).split("\n")
    forms = {code: form for code, form in zip(_IDEOGRAPHS, converted, strict=True) if form != chr(code)}
    return {code: form.translate(forms) for code, form in forms.items() if len(form) == 1}


def simplify(text: str) -> str:
    return text.translate(simplified_forms())


def with_traditional(tokenizer: Tokenizer) -> Tokenizer:
    """One that gives all forms of a character one id: that of the simplified form, if the vocabulary has it."""
    known, forms = tokenizer.vocabulary, simplified_forms()
    ids = {char: i for char, i in known.items() if ord(char) not in forms}
    for char, i in known.items():
        ids.setdefault(simplify(char), i)
    return Tokenizer(ids | {chr(code): ids[form] for code, form in forms.items() if form in ids}, tokenizer.unknown)
