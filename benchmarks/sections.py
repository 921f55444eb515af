"""The benchmarks under each heading of docs/studies/benchmarks.md."""

SECTIONS = {
    "Backtests": ["backtest", "stops", "rule", "futures", "sweep", "process"],
    "Signals": ["operators", "rank_ic", "alpha158"],
    "Loading": ["load", "store"],
    "A second core": ["cores"],
    "The limit of memory speed": ["memory"],
    "Ten times the size": ["scale"],
    "Optimised portfolios": ["optimiser"],
    "Models": ["mtmd", "models"],
    "Order books": ["replay", "execution"],
    "The daily job": ["signal"],
    "Mining and reasoning": ["mining", "decoding", "reasoning"],
    "Transfer, traders and forecasts": ["transfer", "traders", "forecasting"],
}
