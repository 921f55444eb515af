"""How results show themselves, as text and as HTML. It loads no plotting library."""

import functools
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

if TYPE_CHECKING:
    import jinja2

Body: TypeAlias = pd.DataFrame | pd.Series | Mapping[str, pd.DataFrame]
View: TypeAlias = tuple[str, Body, Sequence[str]]
_MOST_ROWS = 40

_FORMATS = {
    "{:,.2%}": """total_return cagr volatility max_drawdown benchmark_cagr benchmark_max_drawdown excess_cagr alpha
        risk_free mean_return mean_win mean_loss volume_share r_squared excess_return tracking_error active_drawdown
        return risk forecast_risk money_weighted_return""",
    "{:.1%}": "gross_exposure net_exposure long_exposure short_exposure win_rate peak_margin",
    "{:,.0f}": """final_equity costs_paid interest_earned fill_count blocked_orders frozen_positions profit round_trips
        still_open capital deposited dividends_received funding_paid exchange_profit liquidations local exchange
        trials""",
    "{:,.1f}": "mean_bars median_bars mean_days",
    "{:,.3f}": "coefficient p_value",
}
_FORMAT_OF = {name: pattern for pattern, names in _FORMATS.items() for name in names.split()}


class Result(ABC):
    """Whatever prints, and shows in a notebook, as a title, a body and notes. A subclass defines `view`."""

    @abstractmethod
    def view(self) -> View:
        """The title, body and notes that are shown, all as plain text, which is never taken for markup.

        The body is a table, which is cut to 40 rows; a Series of named figures; or whole tables by their headings.
        """

    def __repr__(self) -> str:
        return as_text(*self.view())

    def _repr_html_(self) -> str:
        title, body, notes = self.view()
        kind = "table" if isinstance(body, pd.DataFrame) else "figures" if isinstance(body, pd.Series) else "sections"
        page = template("quantgen.core", "result.html")
        return page.render(title=title, notes=notes, most_rows=_MOST_ROWS, **{kind: body})


def as_text(title: str, body: Body, notes: Sequence[str]) -> str:
    """A view for a terminal."""
    if isinstance(body, pd.DataFrame):
        lines = [body.to_string(max_rows=_MOST_ROWS)] if len(body) else []
    elif isinstance(body, pd.Series):
        width = max(map(len, body.index))
        lines = [f"{name:<{width}}  {value}" for name, value in body.items()]
    else:
        lines = [f"\n{heading}\n{table.to_string(max_colwidth=60)}" for heading, table in body.items() if len(table)]
    return "\n".join([title, *lines, *(f"Note: {note}" for note in notes)])


@functools.cache
def template(package: str, name: str) -> "jinja2.Template":
    """A page from a package's `templates` folder. It escapes all that is put into it."""
    import jinja2

    return jinja2.Environment(loader=jinja2.PackageLoader(package), autoescape=True, trim_blocks=True).get_template(
        name
    )


def show_figure(name: str, value: object) -> str:
    """One entry of a summary or a table, in the format that its name calls for."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "n/a" if value != value else _FORMAT_OF.get(name, "{:,.2f}").replace(":", ":z").format(value)


def one_line(text: str) -> str:
    """Text without line breaks, control characters or invisible marks."""
    line = " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").split())
    return line if line.isprintable() else "".join(filter(str.isprintable, line))
