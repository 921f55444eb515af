"""qlib's benchmark book on a reversal signal, with mainland costs. For a few hundred names and `--market cn`."""

import quantgen as qg

strategy = qg.Strategy(
    qg.Formula("-ts_mean(returns, 20, min_periods=15)"),
    qg.TopkDropout(50, 5),
    fill="next_close",
    costs=qg.Costs(bps=5, sell_tax_bps=10, min_fee=5),
    name="Top 50 reversal, five swaps a day",
)
