"""A run's return and risk, split among a risk model's factors by what was held at each close."""

import numpy as np
import pandas as pd

from quantgen.backtesting.assumptions import Setup
from quantgen.backtesting.strategy import tracked_fields
from quantgen.backtesting.summary import is_relative
from quantgen.data.index_weights import benchmark_weights
from quantgen.data.instruments import account_returns
from quantgen.data.panel import describe_time
from quantgen.errors import InputError
from quantgen.ledger.result import Run
from quantgen.portfolio.risk import RiskModel

_REST = ["unmodelled", "trading", "costs", "interest", "benchmark"]


def factor_attribution(setup: Setup, run: Run, risk: RiskModel) -> pd.DataFrame:
    """As `BacktestResult.attribution` describes it."""
    panel, history, first = setup.panel, risk.history(setup.panel), run.bars.start
    periods = len(run.returns)
    if periods < 2 or history.first >= first + periods:
        span = " to ".join(map(describe_time, panel.dates[run.bars][[0, -1]]))
        raise InputError(f"The backtest from {span} is too short for the risk model. Load earlier bars too.")
    is_active = is_relative(setup, run)
    held, rival = np.nan_to_num(run.weights[:-1]), np.zeros((periods, 1))
    if is_active:
        field = setup.benchmark.field or min(filter(None, tracked_fields(setup.strategy)), default=None)
        rival = benchmark_weights(panel, field)[first : first + periods]
    active, returns = held - rival, np.nan_to_num(account_returns(panel)[first + 1 : first + 1 + periods])

    count = len(history.factors)
    exposures, gains, risks = np.zeros((3, periods, count + 1))
    unmodelled = (active * returns).sum(axis=1)
    for period in range(max(history.first - first, 0), periods):
        if len(columns := np.flatnonzero(active[period])):
            forecast, weights = history.forecast(first + period, columns), active[period, columns]
            exposures[period, forecast.factors] = exposure = forecast.exposures @ weights
            # A name without a price has no return yet, whatever the factors did.
            traded = forecast.exposures @ (weights * (panel.array("close")[first + period + 1, columns] > 0))
            moves = np.nan_to_num(history.factor_returns(first + period + 1))[forecast.factors]
            gains[period, forecast.factors] = traded * moves
            gains[period, count], unmodelled[period] = unmodelled[period] - traded @ moves, 0.0
            variances = np.append(exposure * (forecast.covariance @ exposure), forecast.specific @ weights**2)
            risks[period, np.append(forecast.factors, count)] = variances

    before = np.append(run.capital, run.equity[1:-1])
    paid = run.booked("fees") + run.booked("slippage") + run.booked("borrow")
    # The first return is on the capital, so it bears the costs of a fill at the first close.
    costs, interest = (np.append(each[:2].sum(), each[2:]) / before for each in (-paid, run.booked("interest")))
    trading = run.returns - (held * returns).sum(axis=1) - costs - interest
    mismatch = (rival * returns).sum(axis=1) - is_active * setup.benchmark.returns[:periods]
    parts = np.column_stack([gains, unmodelled, trading, costs, interest, mismatch])

    per_year, total = panel.periods_per_year, parts.sum(axis=1)
    variances = np.append(risks[risks.any(axis=1)].mean(axis=0) if risks.any() else risks[0], np.zeros(len(_REST)))
    covariances = (total - total.mean()) @ parts / (periods - 1)
    names = [*history.factors, ("specific", "specific"), *(("other", name) for name in _REST)]
    table = pd.DataFrame(
        {
            "exposure": np.append(exposures[:, :count].mean(axis=0), np.full(1 + len(_REST), np.nan)),
            "return": per_year * parts.mean(axis=0),
            "risk": covariances * np.sqrt(per_year / (covariances.sum() or 1.0)),
            "forecast_risk": variances * np.sqrt(per_year / (variances.sum() or 1.0)),
        },
        pd.MultiIndex.from_tuples(names, names=history.factors.names),
    )
    # They are found anew each month, so only their sum means anything.
    statistical = [name for name in names if name[0] == "statistical"]
    if statistical:
        table.loc[statistical[0]] = table.loc[statistical].sum().mask(table.columns == "exposure")
        table = table.drop(statistical[1:]).rename(index={statistical[0][1]: "statistical"}, level="factor")
    table = table[table.drop(columns="exposure").abs().gt(0).any(axis=1)]
    table.attrs = {"against": setup.benchmark.name if is_active else None}
    return table
