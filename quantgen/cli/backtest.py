"""`quantgen backtest`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from quantgen import backtesting, parallel
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.strategy import blaming, read_strategy
from quantgen.cli.data_options import takes_data_options
from quantgen.cli.options import PRICES, STRATEGY, Check, Deposits, Fill, Scheduler
from quantgen.data import Panel, datasets, load
from quantgen.errors import InputError, QuantgenError, check_choice, warn
from quantgen.ledger.costs import Costs
from quantgen.ledger.market import allows_shorts
from quantgen.portfolio.entries import OnChange
from quantgen.portfolio.ranked import AsWeights, LongShort, Proportional, TopK, TopkDropout
from quantgen.portfolio.rule import Rule

_RULES = {
    "long-short": LongShort,
    "top": TopK,
    "dropout": TopkDropout,
    "proportional": Proportional,
    "weights": AsWeights,
    "on-change": OnChange,
}
_RULE_HELP = "long-short:0.2, top:10, dropout:50,5, proportional, weights or on-change"


@takes_data_options
def backtest(
    strategy: Annotated[Path | None, typer.Argument(help=STRATEGY)] = None,
    *,
    out: Annotated[Path, typer.Option(help="Folder for summary.json, equity.csv, fills.csv and report.html.")],
    formula: Annotated[str | None, typer.Option(help="A formula to trade, in place of a strategy file.")] = None,
    data: Annotated[str | None, typer.Option(help=f"{PRICES} Default: 20 US stocks.")] = None,
    rule: Annotated[str | None, typer.Option(help=f"{_RULE_HELP}.")] = None,
    rebalance: Annotated[str | None, typer.Option(help="bar, daily, weekly, monthly, month_end, 30min, ...")] = None,
    fill: Fill = None,
    bps: Annotated[
        float | None, typer.Option(help="Basis points per side, in place of the market's usual costs.")
    ] = None,
    capital: Annotated[float, typer.Option(help="Starting cash.")] = 1e6,
    deposits: Deposits = None,
    dividends: Annotated[str, typer.Option(help="reinvest, or cash where they are recorded.")] = "reinvest",
    start: Annotated[str | None, typer.Option(help="First date; the signal still sees earlier ones.")] = None,
    end: Annotated[str | None, typer.Option(help="Last date.")] = None,
    benchmark: Annotated[str | None, typer.Option(help="A symbol or reference. Default: equal weights.")] = None,
    risk_free: Annotated[float | None, typer.Option(help="Yearly rate behind Sharpe and alpha: 0.03 for 3%.")] = None,
    factors: Annotated[str | None, typer.Option(help="A table of factor returns to regress on.")] = None,
    factors_in: Annotated[str, typer.Option(help="Their unit: fraction or percent.")] = "fraction",
    check: Check = True,
    scheduler: Scheduler = None,
    data_options: dict[str, Any],
) -> None:
    """Backtest a strategy file or a formula, print the summary, and write the report.

    Options override the file's. A formula trades long-short fifths by default, or the best fifth where the market
    allows no shorts.
    """
    if (strategy is None) == (formula is None):
        raise InputError("Give either a strategy file or --formula.")
    with parallel.connected(scheduler) as cluster:
        chosen = read_strategy(strategy) if strategy else Strategy(formula or "")
        panel = _prices(data, data_options)
        factor_returns = None if factors is None else load(factors, returns=factors_in, layout="wide")
        if isinstance(chosen, Blend) or chosen.candidates:
            if rule is not None:
                raise InputError("--rule cannot apply to a blend or a tuned strategy, whose parts have their own.")
        elif rule is not None:
            chosen = replace(chosen, rule=_parse_rule(rule))
        elif formula is not None and not allows_shorts(panel):
            chosen = replace(chosen, rule=TopK(max(len(panel.symbols) // 5, 1)))
        with blaming(strategy):
            result = backtesting.backtest(
                chosen,
                panel,
                capital=capital,
                costs=None if bps is None else replace(chosen.costs or Costs(), bps=bps),
                fill=fill,
                rebalance=rebalance,
                start=start,
                end=end,
                benchmark=benchmark,
                risk_free=risk_free,
                deposits=deposits,
                dividends=dividends,
                check=check,
            )
    if cluster and cluster.held is None:
        warn("The cluster had nothing to do: only a walk-forward's fits run there, unless they are in its cache.")
    report = result.save(out, factors=factor_returns)
    print(result, f"Report: {report}", sep="\n")


def _prices(data: str | None, options: dict[str, Any]) -> Panel:
    if data is not None:
        return load(data, **options)
    for name, value in options.items():
        if (name, str(value).lower()) != ("market", "us"):
            raise InputError(f"--{name.replace('_', '-')} {value} needs --data: the sample prices are 20 US stocks.")
    return datasets.sp500()


def _parse_rule(text: str) -> Rule:
    name, _, numbers = text.partition(":")
    check_choice("--rule", name, _RULES)
    try:
        return _RULES[name](*(int(part) if part.isdecimal() else float(part) for part in numbers.split(",") if part))
    except QuantgenError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"--rule {text!r} is not like {_RULE_HELP}.") from error
