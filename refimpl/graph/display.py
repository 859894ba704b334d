"""Pieces of HTML for notebooks. They escape all text, need no script or style sheet, and suit any theme."""

from collections.abc import Collection, Sequence
from html import escape

from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from refimpl.graph.dtypes import type_text
from refimpl.graph.values import Value

MAX_ROWS, MAX_LINES = 500, 2000
BLUE, GREEN, RED, AMBER = "#4f7be8", "#2a9d55", "#e0484f", "#c58414"  # legible on white and on black

_MONO = "font:12px/1.5 ui-monospace,Menlo,Consolas,monospace"
_RULE = "1px solid #8884"
_COLOURS = {
    Token.Comment: "#888",
    Token.Keyword: "#a866dd",
    Token.Operator.Word: "#a866dd",
    Token.Number: BLUE,
}


def card(title: str, facts: str, *parts: str, colour: str = BLUE) -> str:
    """A frame around `parts`, which come from this module."""
    return (
        f'<div style="border:{_RULE};border-left:3px solid {colour};border-radius:6px;overflow:hidden">'
        f'<div style="padding:6px 12px"><b style="color:{colour};margin-right:10px">{escape(title)}</b> '
        f"{escape(facts)}</div>{''.join(parts)}</div>"
    )


def _part(inside: str) -> str:
    return f'<div style="border-top:{_RULE};padding:6px 0;max-height:32em;overflow:auto">{inside}</div>'


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str], style: str) -> str:
        start = f'<{tag} style="text-align:left;padding:1px 12px;border:0;white-space:nowrap;{style}">'
        return f"<tr>{''.join(f'{start}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    shown = [*rows[:MAX_ROWS], [f"and {len(rows) - MAX_ROWS:,} more"]] if len(rows) > MAX_ROWS else rows
    body = "".join(row("td", cells, _MONO) for cells in shown)
    return _part(
        f'<table style="margin:0;font:inherit;color:inherit">{row("th", head, "opacity:.7")}{body}</table>'
    )


def rows_of(role: str, values: Sequence[Value]) -> list[list[str]]:
    return [[value.name, type_text(value.dtype, value.shape), role] for value in values]


def code(text: str, language: str = "text", changed: Collection[int] = ()) -> str:
    """`language` names a lexer of Pygments. The lines whose numbers, from 0, are `changed` stand out."""
    whole = text.splitlines()
    lines = [""]
    for kind, token in get_lexer_by_name(language, stripnl=False).get_tokens("\n".join(whole[:MAX_LINES])):
        colour = next((colour for family, colour in _COLOURS.items() if kind in family), None)
        first, *rest = (
            f'<span style="color:{colour}">{escape(x)}</span>' if colour and x else escape(x)
            for x in token.split("\n")
        )
        lines[-1:] = [lines[-1] + first, *rest]
    lines[-1:] = [f"and {len(whole) - MAX_LINES:,} more lines"] * (len(whole) > MAX_LINES)
    mark = f'<mark style="background:{GREEN}30;color:inherit;padding:0">'
    shown = "\n".join(f"{mark}{line}</mark>" if at in changed else line for at, line in enumerate(lines))
    style = f"{_MONO};margin:0;padding:0 12px;background:none;color:inherit;white-space:pre;overflow:visible"
    return _part(f'<pre style="{style}">{shown}</pre>')
