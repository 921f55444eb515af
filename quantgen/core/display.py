"""How results show themselves: as text, in a notebook and as a page. Only a chart loads a plotting library."""

import functools
import os
import re
import sys
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast
from urllib.parse import quote

import pandas as pd

from quantgen.core.glossary import has_figures_in_rows, labelled
from quantgen.errors import InputError

if TYPE_CHECKING:
    import jinja2
    from plotly.graph_objects import Figure

Body: TypeAlias = pd.DataFrame | pd.Series | Mapping[str, pd.DataFrame]
_MOST_ROWS = 40
_FIGURE_CELL = re.compile(r"<(t[dh])>(?=[-+]?\d[^<a-z]{0,40}<)")  # a date or an interval must not break


class View(NamedTuple):
    """What is shown of a result, all as plain text, which is never taken for markup.

    The body is a table, which is cut to 40 rows; a Series of labelled figures; or whole tables by their headings.
    """

    title: str
    body: Body
    notes: Sequence[str]
    verdict: str = ""
    chart: "Callable[[], Figure] | None" = None

    def text(self) -> str:
        """For a terminal."""
        body = self.body
        if isinstance(body, pd.DataFrame):
            lines = [body.to_string(max_rows=_MOST_ROWS)] if len(body) else []
        elif isinstance(body, pd.Series):
            width = max(map(len, body.index), default=0)
            lines = [f"{name:<{width}}  {value}" for name, value in body.items()]
        else:
            lines = [f"\n{heading}\n{each.to_string(max_colwidth=60)}" for heading, each in body.items() if len(each)]
        return "\n".join(filter(None, [self.verdict, self.title, *lines, *(f"Note: {note}" for note in self.notes)]))

    def html(self) -> str:
        """For a notebook or a page, without the chart."""
        body = self.body
        kind = "table" if isinstance(body, pd.DataFrame) else "figures" if isinstance(body, pd.Series) else "sections"
        page = template("quantgen.core", "result.html").render(view=self, most_rows=_MOST_ROWS, **{kind: body})
        return _FIGURE_CELL.sub(r'<\1 style="white-space: nowrap">', page)

    def page(self) -> str:
        """With the chart, as one file that needs no network."""
        from quantgen.core.plotting import figure_json, plotly_script, without_heading

        chart = self.chart and figure_json(without_heading(self.chart()))
        page = template("quantgen.core", "result_page.html")
        return page.render(title=self.title, result=self.html(), chart=chart, plotly=plotly_script())


class Result(ABC):
    """Whatever prints, and shows in a notebook, as a verdict, a few figures, notes and a chart."""

    @abstractmethod
    def view(self) -> View:
        """What is shown."""

    def __repr__(self) -> str:
        return self.view().text()

    def _repr_html_(self) -> str:
        return self.view().html()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        view = self.view()
        text = view.text() if type(self).__repr__ is Result.__repr__ else repr(self)
        display({"text/plain": text, "text/html": view.html()}, raw=True)
        if view.chart and in_notebook():
            from quantgen.core.plotting import without_heading

            display(without_heading(view.chart()))


class _Shown(Result):
    def __init__(self, view: View) -> None:
        self._view = view

    def view(self) -> View:
        return self._view


def show(table: pd.Series | pd.DataFrame, *, currency: str | None = None) -> Result:
    """Any of quantgen's tables or summaries for reading: with labels, units and percentages in place of code names.

    >>> qg.show(result.cost_sensitivity(), currency="USD")

    A long table is shown by its first and last 20 rows. Columns that are symbols, as in `weights`, have no unit.
    """
    if not isinstance(table, pd.Series | pd.DataFrame):
        raise InputError(f"show takes a Series or a DataFrame, such as result.summary(), not a {type(table).__name__}.")
    if isinstance(table, pd.Series) and isinstance(table.index, pd.DatetimeIndex):
        table = table.to_frame()
    if isinstance(table, pd.Series):
        title, notes = "" if table.name is None else str(table.name), table.get("notes")
        figures = labelled(table.drop("notes", errors="ignore"), currency)
        return _Shown(View(title, figures, [notes] if isinstance(notes, str) and notes else []))
    if has_figures_in_rows(table):
        return _Shown(View("", {"": labelled(table.T, currency).T}, ()))
    half, notes = _MOST_ROWS // 2, []
    if len(table) > _MOST_ROWS:
        notes, table = [f"The first and last {half} of {len(table):,} rows."], pd.concat([table[:half], table[-half:]])
    return _Shown(View("", labelled(table, currency), notes))


_Path: Any = type(Path())  # Path itself cannot be subclassed before Python 3.12


class _PagePath(_Path):
    def __repr__(self) -> str:
        return repr(_Path(self))

    def _repr_html_(self) -> str | None:
        if self.suffix != ".html":  # a path that was made from this one
            return None
        # JupyterLab resolves a link from the notebook's folder, which is where its kernel starts.
        link = os.path.relpath(self) if self.absolute().drive == self.cwd().drive else str(self)
        return template("quantgen.core", "link.html").render(link=quote(link.replace(os.sep, "/")), path=str(self))


def page_path(path: Path) -> Path:
    """The same path, which a notebook shows as a link."""
    return cast(Path, _PagePath(path))


def in_notebook() -> bool:
    """Whether this runs in a Jupyter kernel."""
    ipython: Any = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


@functools.cache
def template(package: str, name: str) -> "jinja2.Template":
    """A page from a package's `templates` folder, which may extend those here. It escapes all that is put into it."""
    import jinja2

    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (package, __package__)])
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(name)


def one_line(text: str) -> str:
    """Text without line breaks, control characters or invisible marks."""
    line = " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").split())
    return line if line.isprintable() else "".join(filter(str.isprintable, line))
