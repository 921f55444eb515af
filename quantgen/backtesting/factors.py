"""A backtest's returns regressed on the user's factor returns."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha.alignment import as_dates
from quantgen.backtesting.runs import Run
from quantgen.backtesting.setups import Setup
from quantgen.data import Panel
from quantgen.data.panel import usual_spacing
from quantgen.errors import InputError, listing

Factors: TypeAlias = pd.DataFrame | pd.Series | Panel

# By the most days between two of their rows: a period, and how many make a year (None for the panel's own days).
_PERIODS = {4: ("D", None), 10: ("W", 52), 40: ("M", 12), 100: ("Q", 4), 400: ("Y", 1)}


def factor_regression(setup: Setup, run: Run, factors: Factors) -> pd.DataFrame:
    import statsmodels.api as sm

    table = _checked(factors)
    days = setup.panel.days[run.bars][1:]
    spacing = max(usual_spacing(table.index), usual_spacing(days))
    period, per_year = _PERIODS[next((most for most in _PERIODS if spacing <= most), 400)]
    own = pd.DataFrame({"strategy": run.returns, "riskless": setup.riskless_returns(len(days))}, days)
    own, table = (_compounded(returns, period) for returns in (own, table))
    if period != "D":
        own = own.iloc[1:-1]  # the first and last periods may be partial
    own, table = own.align(table.dropna(), join="inner", axis=0)

    rates = [name for name in table if str(name).strip().upper() == "RF"]
    excess = own["strategy"] - (table[rates[0]] if rates else own["riskless"])
    design = np.column_stack([np.ones(len(table)), table := table.drop(columns=rates)])
    if len(design) < design.shape[1] + 3:
        raise InputError(f"The factors and the backtest share {len(design)} periods, too few for a regression.")
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError(f"One of the factors {listing(table.columns)} is constant or a mix of the others. Drop it.")
    lags = int(4 * (len(design) / 100) ** (2 / 9))
    fit = sm.OLS(excess.to_numpy(), design).fit(cov_type="HAC", cov_kwds={"maxlags": lags}, use_t=True)

    bars_per_period = len(days) / days.nunique()
    coefficients = (
        fit.params * np.r_[per_year or setup.panel.periods_per_year / bars_per_period, np.ones(table.shape[1])]
    )
    columns = {"coefficient": coefficients, "t_stat": fit.tvalues, "p_value": fit.pvalues}
    result = pd.DataFrame(columns, pd.Index(["alpha", *map(str, table.columns)], name="factor"))
    result.attrs = {"r_squared": float(fit.rsquared), "periods": len(design)}
    return result


def _checked(factors: Factors) -> pd.DataFrame:
    if not isinstance(factors, Factors):
        raise InputError(f"Factors are a DataFrame of returns by date, not a {type(factors).__name__}.")
    table = factors["returns"] if isinstance(factors, Panel) else pd.DataFrame(factors)
    index = table.index.to_timestamp() if isinstance(table.index, pd.PeriodIndex) else table.index
    table = table.set_axis(as_dates(index, "The table of factors").tz_localize(None)).sort_index()
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column) or np.isinf(column).any():
            raise InputError(f"The factor {name!r} holds a value that is not a finite number.")
        if column.min() < -1 or column.median() > 0.5:
            raise InputError(f"The factor {name!r} looks like percentages or prices. Give returns, with 0.01 for 1%.")
    return table


def _compounded(returns: pd.DataFrame, period: str) -> pd.DataFrame:
    return (1 + returns).groupby(returns.index.to_period(period)).prod(min_count=1) - 1
