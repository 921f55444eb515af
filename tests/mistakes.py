"""Mistakes that everyone makes, with words that their message must have."""

PRELUDE = "import quantgen as qg\npanel = qg.datasets.simulate(symbols=12, days=60)"
MISTAKES = {
    'qg.evaluate("ts_maen(close, 5)", panel)': "ts_mean",
    'qg.load("price.csv")': "Did you mean 'prices.csv'?",
    'panel["Closing"]': "close",
    'qg.backtest("-returns", panel, rebalance="weakly")': "weekly",
    'qg.backtest(lambda seen: seen["returns"].shift(-1), panel)': "LookaheadError",
}
