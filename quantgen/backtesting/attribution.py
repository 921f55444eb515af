"""Where the profit came from: round trips, legs, sectors and symbols."""

import numpy as np
import pandas as pd

from quantgen.backtesting.neutrality import sectors_of
from quantgen.backtesting.runs import Run
from quantgen.backtesting.tables import FILL_REASONS
from quantgen.data import Panel
from quantgen.errors import DataError, check_choice
from quantgen.kernels import accounts
from quantgen.kernels.trips import TRIP_COLUMNS, round_trips

INTEREST_ROW = "(interest)"


def trades_table(run: Run, panel: Panel) -> pd.DataFrame:
    trips = dict(zip(TRIP_COLUMNS, round_trips(run.details.fills, len(panel.symbols)).T, strict=True))
    columns, entered, exited = (trips[name].astype(np.intp) for name in ("column", "entry_bar", "exit_bar"))
    closed = exited >= 0
    until = np.where(closed, exited, run.bars.stop - 1)
    proceeds = trips["exit_value"] + trips["units"] * run.account.price[columns]
    profit = trips["side"] * (proceeds - trips["entry_value"]) - trips["fees"]
    reasons = pd.Index([*FILL_REASONS.values(), "open"])
    return pd.DataFrame(
        {
            "symbol": panel.symbols.take(columns),
            "side": pd.Index(["short", "long"]).take((trips["side"] > 0).astype(np.intp)),
            "entry_date": panel.dates.take(entered),
            "exit_date": panel.dates.take(until).where(closed),
            "entry_price": trips["entry_value"] / trips["entry_shares"],
            "exit_price": trips["exit_value"] / np.where(closed, trips["exit_shares"], np.nan),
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
    check_choice("by", by, ("sector", "leg", "symbol"))
    if by == "sector" and panel.sectors is None:
        raise DataError("The panel has no sectors. Pass them as qg.load(..., sectors=), or use by='leg' or 'symbol'.")
    cells = pd.MultiIndex.from_product([["long", "short"], panel.symbols], names=["leg", "symbol"])
    profit = trades.groupby(["side", "symbol"])["profit"].sum().reindex(cells, fill_value=0.0).to_numpy()
    weights, nothing = np.nan_to_num(run.weights), np.zeros(len(panel.symbols))
    long, short = np.maximum(weights, 0).mean(axis=0), np.minimum(weights, 0).mean(axis=0)
    table = pd.DataFrame(
        {
            "profit": profit - np.r_[nothing, _borrow_paid(run)],
            "long_exposure": np.r_[long, nothing],
            "short_exposure": np.r_[nothing, short],
            "net_exposure": np.r_[long, short],
        },
        cells,
    )
    keys = pd.Index(np.tile(sectors_of(panel), 2), name=by) if by == "sector" else cells.get_level_values(by)
    table = table.groupby(keys).sum()
    if interest := run.journal[:, accounts.INTEREST].sum():
        table.loc[INTEREST_ROW] = [interest, 0.0, 0.0, 0.0]
    return table


def sector_exposure(weights: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    return weights.T.groupby(sectors_of(panel)).sum().T


def _borrow_paid(run: Run) -> np.ndarray:
    if not len(run.terms.borrow):
        return np.zeros(len(run.account.units))
    return -(run.tape.nights[run.bars][1:] @ np.minimum(run.values[:-1], 0)) * run.terms.borrow
