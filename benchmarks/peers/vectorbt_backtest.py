"""What `quantgen backtest` does, in vectorbt: PRICES OUT ENGINE. Its report has fewer charts than ours."""

import json
import sys
from pathlib import Path

import pandas as pd
import vectorbt as vbt

prices, out, engine = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
vbt.settings["engine"] = engine
vbt.settings.returns["year_freq"] = "252 days"

close = pd.read_parquet(prices)
ranks = close.pct_change().rolling(5).mean().rank(axis=1)
weights = ((ranks <= 5) / 5).where(ranks.notna()).shift()
portfolio = vbt.Portfolio.from_orders(
    close,
    weights,
    size_type="targetpercent",
    fees=0.001,
    init_cash=1e6,
    group_by=True,
    cash_sharing=True,
    call_seq="auto",
    freq="1D",
)

out.mkdir(exist_ok=True)
stats = portfolio.stats()
print(stats)
(out / "summary.json").write_text(json.dumps({"sharpe": stats["Sharpe Ratio"], **stats}, default=str))
portfolio.value().to_csv(out / "equity.csv")
portfolio.orders.records_readable.to_csv(out / "fills.csv")
portfolio.plot(subplots=["cum_returns", "underwater", "gross_exposure"]).write_html(out / "report.html")
