"""From a Panel back to a dataset, so that it can be loaded with more attached, or stored."""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.applied_actions import applied_records
from quantgen.data.fx import fx_records
from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.records import Dataset, Prices, cells
from quantgen.data.ingest.stamps import stamps_of
from quantgen.data.instruments import derivatives, held_contracts, traded_prices
from quantgen.data.panel import Panel, last_days, last_moments, records_of, terms_of
from quantgen.data.references import reference_records
from quantgen.data.universe import snapshots_of


def dataset_of(panel: Panel) -> Dataset:
    """A dataset that builds this panel again."""
    fields = {name: panel.array(name) for name in panel.fields if name != "returns"}
    if fields["raw_close"] is fields["close"]:
        del fields["raw_close"]
    fields |= {name: traded_prices(panel, name) for name in PRICES if name in fields}
    sectors, universe, leavers = panel.sectors, panel.universe, panel.delistings
    snapshots, classes = None, records_of(panel).classes
    if classes is None and sectors is not None:
        classes = sectors.dropna().astype("str").reset_index()
    if universe is not None:
        flags = universe.to_numpy()
        changed = np.append(True, (flags[1:] != flags[:-1]).any(axis=1))
        changed[-1] = True  # so that the list is known to hold up to here
        snapshots = snapshots_of(last_moments(panel)[changed], panel.symbols, flags[changed])
    actions = leavers.rename(columns={"return": "value"}).assign(kind="delisting")[["date", "symbol", "kind", "value"]]
    if (recorded := records_of(panel).actions) is not None:  # the prices hold the earlier ones
        coming = recorded[(recorded["date"] > last_days(panel)[-1]) & (recorded["kind"] != "delisting")]
        actions = pd.concat([actions, coming], ignore_index=True)
    dataset = Dataset(
        Prices(panel.dates.as_unit("us"), panel.symbols, fields),
        panel.market,
        sectors=classes,
        universe=snapshots,
        actions=actions.astype({"date": "datetime64[us]"}) if len(actions) else None,
        references=series_of(panel),
        stamped=panel.stamped,
        notes=panel.notes,
        rescaled=panel.rescaled,
        market_stated=True,
        quotes=dict.fromkeys(panel.symbols, panel.currency) if panel.currency else {},
        applied=applied_records(panel),
    )
    return dataset if terms_of(panel).instruments is None else _with_terms(dataset, panel, fields)


def series_of(panel: Panel) -> pd.DataFrame | None:
    """The panel's references as records, on their own dates."""
    if (series := records_of(panel).series) is not None or not len(panel.references.columns):
        return series
    return reference_records(panel.references, panel.stamped)


def _with_terms(dataset: Dataset, panel: Panel, fields: dict[str, np.ndarray]) -> Dataset:
    terms, records, dates = panel.instruments, records_of(panel), panel.dates.as_unit("us")
    funding = rolls = contracts = fx = None
    if records.funding is not None:
        funding = panel.funding.assign(**stamps_of(pd.DatetimeIndex(panel.funding["time"])))
        fields = {name: values for name, values in fields.items() if name != "funding"}
    if len(panel.fx.columns):
        fx = fx_records(panel.fx, last_moments(panel), str(panel.currency))
    if records.rolls is not None:
        rows, columns = cells(~np.isnan(fields["close"]) & derivatives(panel))
        labels = held_contracts(panel, rows, columns)
        named = ~np.isin(columns, columns[labels == ""])
        at = rows[named], columns[named]
        place = {
            "symbol": panel.symbols[at[1]],
            "date": dates[at[0]],
            "contract": pd.array(labels[named], "str"),
        }
        contracts = pd.DataFrame(place | {name: values[at] for name, values in fields.items() if name != "raw_close"})
        fields = Prices(dates, panel.symbols, fields).only(~panel.symbols.isin(contracts["symbol"].unique())).fields
        rolls = records.rolls[records.rolls["symbol"].isin(panel.symbols) & ~(records.rolls["date"] <= dates[0])]
        rolls = rolls.assign(**stamps_of(pd.DatetimeIndex(rolls["time"]))).drop(columns="date")
    return replace(
        dataset,
        prices=Prices(dates, panel.symbols, fields),
        instruments=terms.reset_index(),
        # The stocks' prices are in the major currency by now, whatever a table that is attached again may say.
        quotes=terms["currency"][~derivatives(panel)].dropna().to_dict(),
        currency=panel.currency,
        contracts=contracts if contracts is not None and len(contracts) else None,
        rolls=rolls,
        funding=funding,
        fx=fx,
    )
