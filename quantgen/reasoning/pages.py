"""Several tables as one page of text or of HTML. Documents and replies stay text in both."""

import html
from collections.abc import Mapping, Sequence

import pandas as pd

from quantgen.reasoning.wording import one_line

Sections = Mapping[str, pd.DataFrame]


def text_page(title: str, sections: Sections, notes: Sequence[str] = ()) -> str:
    """One line for each row, since sentences do not fit in columns."""
    lines = [one_line(title)]
    for heading, table in sections.items():
        if len(table):
            lines.append(f"{heading}:")
            lines += ["  " + " | ".join(filter(None, map(_cell, row))) for row in table.itertuples(index=False)]
    return "\n".join([*lines, *(f"Note: {one_line(note)}" for note in notes)])


def html_page(title: str, sections: Sections, notes: Sequence[str] = ()) -> str:
    """The classes keep Jupyter from typesetting what lies between two dollar signs."""
    parts = [f"<p><b>{html.escape(title)}</b></p>"]
    for heading, table in sections.items():
        if len(table):
            rows = [_row("th", [name.replace("_", " ") for name in table.columns])]
            rows += [_row("td", row) for row in table.itertuples(index=False)]
            parts.append(f"<p>{html.escape(heading)}</p><table>{''.join(rows)}</table>")
    parts += [f"<p><small>{html.escape(note)}</small></p>" for note in notes]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(_cell(c))}</{tag}>' for c in cells) + "</tr>"


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d}" if value == value.normalize() else f"{value:%Y-%m-%d %H:%M}"
    return f"{round(value, 4):g}" if isinstance(value, float) else one_line(str(value))
