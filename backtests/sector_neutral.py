"""A weekly sector-neutral long-short book for about 500 stocks with sectors.

It buys the week's losers and shorts its winners within each sector, so that no sector bet is left over. Where the data
has volume, the report shows what market impact would do to it at other sizes.

    quantgen backtest backtests/sector_neutral.py --data PRICES --sectors SECTORS --market us --out out/book
"""

import quantgen as qg

strategy = qg.Strategy(
    qg.Formula("-ts_mean(returns, 5) / ts_std(returns, 60, min_periods=40)"),
    qg.LongShort(0.2, neutral="sector", gross=2, max_weight=0.02, inverse_vol=True, band=0.002),
    rebalance="weekly",
    costs=qg.Costs(bps=1, spread_bps=4, slippage_bps=2, borrow_rate=0.005),
    name="Sector-neutral weekly reversal",
)
