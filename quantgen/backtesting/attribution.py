"""Where the profit came from: round trips, legs, sectors, symbols and factors."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha.alignment import as_dates
from quantgen.backtesting.assumptions import Setup
from quantgen.backtesting.kernels import TRIP_COLUMNS, round_trips
from quantgen.data import Panel
from quantgen.data.alignment import compounded_between, days_of, paired_closes
from quantgen.data.bar_ends import PeriodEnds, has_weekends, usual_spacing
from quantgen.data.instruments import derivatives
from quantgen.data.on_disk import blocks_of, by_rows
from quantgen.data.panel import last_days
from quantgen.errors import DataError, InputError, check_choice, listing
from quantgen.ledger.result import FILL_REASONS, Run
from quantgen.portfolio.constraints import sector_codes

INTEREST_ROW = "(interest)"
Factors: TypeAlias = pd.DataFrame | pd.Series | Panel


def trades_table(run: Run, panel: Panel) -> pd.DataFrame:
    width, roll = len(panel.symbols), list(FILL_REASONS.values()).index("roll")
    trips = dict(zip(TRIP_COLUMNS, round_trips(run.details.fills, width, roll).T, strict=True))
    columns, entered, exited = (trips[name].astype(np.intp) for name in ("column", "entry_bar", "exit_bar"))
    closed = exited >= 0
    until = np.where(closed, exited, run.bars.stop - 1)
    proceeds = trips["exit_value"] + np.where(closed, 0.0, np.abs(run.values[-1, columns]))
    gain = np.where(derivatives(panel)[columns], -trips["slippage"], trips["side"] * (proceeds - trips["entry_value"]))
    fills = run.fills
    since_last_fill = run.income - np.bincount(
        fills["column"].astype(np.intp), fills.get("income", 0 * fills["fee"]), width
    )
    profit = gain + trips["income"] + np.where(closed, 0.0, since_last_fill[columns]) - trips["fees"]
    reasons = pd.Index([*FILL_REASONS.values(), "open"])
    return pd.DataFrame(
        {
            "symbol": panel.symbols.take(columns),
            "side": pd.Index(["short", "long"]).take((trips["side"] > 0).astype(np.intp)),
            "entry_date": panel.dates.take(entered),
            "exit_date": panel.dates.take(until).where(closed),
            "entry_price": trips["entry_prices"] / trips["entry_shares"],
            "exit_price": trips["exit_prices"] / np.where(closed, trips["exit_shares"], np.nan),
            "bars": until - entered,
            "profit": profit,
            "return": profit / trips["entry_value"],
            "exit_reason": reasons.take(np.where(closed, trips["reason"], -1).astype(np.intp)),
        }
    )


def trade_figures(trades: pd.DataFrame) -> pd.Series:
    closed = trades[trades["exit_reason"] != "open"]
    wins, losses = closed[closed["profit"] > 0], closed[closed["profit"] < 0]
    figures = {
        "round_trips": len(closed),
        "still_open": len(trades) - len(closed),
        "win_rate": (closed["profit"] > 0).mean(),
        "mean_return": closed["return"].mean(),
        "mean_win": wins["return"].mean(),
        "mean_loss": losses["return"].mean(),
        "profit_factor": wins["profit"].sum() / -losses["profit"].sum() if len(losses) else np.nan,
        "mean_bars": closed["bars"].mean(),
        "median_bars": closed["bars"].median(),
        "mean_days": ((closed["exit_date"] - closed["entry_date"]) / pd.Timedelta(days=1)).mean(),
    }
    return pd.Series(figures, name="round trips")


def attribution_table(run: Run, panel: Panel, trades: pd.DataFrame, by: str) -> pd.DataFrame:
    check_choice("by", by, ("sector", "leg", "symbol", "currency"))
    if by == "sector" and panel.sectors is None:
        raise DataError("The panel has no sectors. Pass them as qg.load(..., sectors=), or use by='leg' or 'symbol'.")
    cells = pd.MultiIndex.from_product([["long", "short"], panel.symbols], names=["leg", "symbol"])
    profit = trades.groupby(["side", "symbol"])["profit"].sum().reindex(cells, fill_value=0.0).to_numpy()
    values, equity = run.values, run.solvent_equity[:, None]
    long, short, nothing = np.zeros((3, len(panel.symbols)))
    for rows in blocks_of(panel):
        weights = np.nan_to_num(values[rows] / equity[rows], copy=False)
        long += np.maximum(weights, 0).sum(axis=0) / len(values)
        short += np.minimum(weights, 0).sum(axis=0) / len(values)
    table = pd.DataFrame(
        {
            "profit": profit - np.r_[nothing, run.borrow_paid],
            "long_exposure": np.r_[long, nothing],
            "short_exposure": np.r_[nothing, short],
            "net_exposure": np.r_[long, short],
        },
        cells,
    )
    codes, labels = sector_codes(panel)
    if by == "currency":
        keys = pd.Index(np.tile(panel.instruments["currency"].fillna(panel.currency or "unstated"), 2), name=by)
        table.insert(1, "exchange", np.r_[run.exchange_gains, nothing])
        table.insert(1, "local", table["profit"] - table["exchange"])
    else:
        keys = labels.take(np.tile(codes[run.bars.stop - 1], 2)) if by == "sector" else cells.get_level_values(by)
    table = table.groupby(keys).sum()
    if interest := run.booked("interest").sum():
        table.loc[INTEREST_ROW] = interest * table.columns.isin(["profit", "local"])
    return table


def sector_exposure(weights: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    codes, labels = sector_codes(panel)
    bars, values = panel.dates.get_indexer(weights.index), weights.to_numpy()

    def sums(rows: slice) -> np.ndarray:
        count = len(bars[rows])
        cells = codes[bars[rows]] + len(labels) * np.arange(count)[:, None]
        return np.bincount(cells.ravel(), np.nan_to_num(values[rows]).ravel(), count * len(labels)).reshape(count, -1)

    return pd.DataFrame(by_rows(panel, len(bars), sums), weights.index, labels)


def factor_regression(setup: Setup, run: Run, factors: Factors) -> pd.DataFrame:
    import statsmodels.api as sm

    panel, days = setup.panel, last_days(setup.panel)[run.bars]
    own = pd.DataFrame({"strategy": run.returns, "riskless": setup.riskless_returns(len(days) - 1)}, days[1:])
    if panel.dates.tz is not None:
        own = _by_day(own).iloc[1:-1]  # the first and last days may be partial
    own, table, periods = _over_shared_periods(own, _checked(factors, panel), panel)

    rates = [name for name in table if str(name).strip().upper() == "RF"]
    excess = own["strategy"] - (table[rates[0]] if rates else own["riskless"])
    design = np.column_stack([np.ones(len(table)), table := table.drop(columns=rates)])
    if len(design) < design.shape[1] + 3:
        raise InputError(f"The factors and the backtest share {len(design)} periods, too few for a regression.")
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError(f"One of the factors {listing(table.columns)} is constant or a mix of the others. Drop it.")
    lags = int(4 * (len(design) / 100) ** (2 / 9))
    fit = sm.OLS(excess.to_numpy(), design).fit(cov_type="HAC", cov_kwds={"maxlags": lags}, use_t=True)

    per_year = panel.periods_per_year * days.nunique() / len(days) / periods
    coefficients = fit.params * np.r_[per_year, np.ones(table.shape[1])]
    columns = {"coefficient": coefficients, "t_stat": fit.tvalues, "p_value": fit.pvalues}
    result = pd.DataFrame(columns, pd.Index(["alpha", *map(str, table.columns)], name="factor"))
    result.attrs = {"r_squared": float(fit.rsquared), "periods": len(design)}
    return result


def _checked(factors: Factors, panel: Panel) -> pd.DataFrame:
    if not isinstance(factors, Factors):
        raise InputError(f"Factors are a DataFrame of returns by date, not a {type(factors).__name__}.")
    table = factors["returns"] if isinstance(factors, Panel) else pd.DataFrame(factors)
    index = table.index.to_timestamp() if isinstance(table.index, pd.PeriodIndex) else table.index
    table = table.set_axis(as_dates(index, "The table of factors")).sort_index()
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column) or np.isinf(column).any():
            raise InputError(f"The factor {name!r} holds a value that is not a finite number.")
        if column.min() < -1 or column.median() > 0.5:
            raise InputError(f"The factor {name!r} looks like percentages or prices. Give returns, with 0.01 for 1%.")
    dates = pd.DatetimeIndex(table.index)
    if usual_spacing(dates.tz_localize(None)) > 0.8:
        days = days_of(dates, panel.market, "The table of factors")
    else:
        zone = panel.market.timezone if panel.market else panel.dates.tz
        days = (dates.tz_convert(zone) if dates.tz and zone else dates).tz_localize(None).normalize()
    return table.set_axis(days) if days.is_unique else _by_day(table.set_axis(days))


def _by_day(returns: pd.DataFrame) -> pd.DataFrame:
    return (1 + returns).groupby(level=0).prod(min_count=1) - 1


def _over_shared_periods(
    own: pd.DataFrame, table: pd.DataFrame, panel: Panel
) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """Both over each period from one close that they share to the next, and the mean rows of `own` in a period."""
    if own.empty:
        return own, table[:0], 1.0
    weekends = has_weekends(panel.days.unique()) or has_weekends(table.index)
    ours, theirs = (
        PeriodEnds(each.index, panel.market, told, weekends) for each, told in ((own, "end"), (table, None))
    )
    places, together = paired_closes(theirs, ours)
    rows = [places[together], np.flatnonzero(together)]
    # A return's start is the row before. The first rows have none, and count where they are periods of one size.
    same_size = ours.size == theirs.size
    starts = [np.r_[each[:1] - 1, each] if same_size else each for each in rows]
    own_steps, their_steps = (np.diff(each) for each in starts)
    # A missing row may be a holiday or a lost return, so the longer periods must come one at a time.
    whole = ((own_steps == 1) | (ours.size < theirs.size)) & ((their_steps == 1) | (theirs.size < ours.size))
    if theirs.size > ours.size:
        whole &= np.diff(theirs.closing_days[rows[1]]) < 1.5 * theirs.size
    own, table = (
        pd.DataFrame(compounded_between(each.to_numpy(float), at + 1), columns=each.columns)
        for each, at in zip((own, table), starts, strict=True)
    )
    whole &= table.notna().all(axis=1).to_numpy()
    return own[whole], table[whole], float(own_steps[whole].mean()) if whole.any() else 1.0
