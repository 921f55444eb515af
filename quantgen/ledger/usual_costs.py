"""What trading usually costs in each market, by its calendar's code.

The taxes are the law's. The rest are round assumptions for liquid shares at a cheap broker.
"""

from typing import Any

import pandas as pd

_COLUMNS = ("bps", "min_fee", "spread_bps", "borrow_rate", "margin_rate")
_US, _ELSEWHERE = (2, 0, 6, 0.005, 0.05), (5, 0, 10, 0.01, 0.06)
_BROKERAGE = {
    None: _US,
    "XNYS": _US,
    "XSHG": (2.5, 5, 10, 0.1, 0.07),
    "XLON": (5, 0, 10, 0.005, 0.05),
    "XETR": (5, 0, 8, 0.005, 0.04),
    "XTKS": (5, 0, 10, 0.01, 0.03),
    "XBOM": (3, 0, 10, 0.05, 0.12),
    "BVMF": (5, 0, 15, 0.02, 0.15),
    "24/7": (10, 0, 4, 0.1, 0.1),
}

# Commission and spread in basis points, for a contract whose own are not stated. A perpetual's is a taker's fee.
_CONTRACTS = {"future": (0.5, 2), "perpetual": (5, 2)}

# From each date on, basis points on purchases and on sales.
_TAXES = {
    "XSHG": {  # stamp duty
        "1990-12-19": (30, 30),
        "1997-05-12": (50, 50),
        "1998-06-12": (40, 40),
        "2001-11-16": (20, 20),
        "2005-01-24": (10, 10),
        "2007-05-30": (30, 30),
        "2008-04-24": (10, 10),
        "2008-09-19": (0, 10),
        "2023-08-28": (0, 5),
    },
    "XBOM": {  # securities transaction tax on deliveries and, from 2020, the buyer's stamp duty
        "2004-10-01": (7.5, 7.5),
        "2005-06-01": (10, 10),
        "2006-06-01": (12.5, 12.5),
        "2012-07-01": (10, 10),
        "2020-07-01": (11.5, 10),
    },
    "XLON": {"1974-05-01": (200, 0), "1984-03-13": (100, 0), "1986-10-27": (50, 0)},
    "XHKG": {
        "1993-04-01": (15, 15),
        "1998-04-01": (12.5, 12.5),
        "2000-04-07": (11.25, 11.25),
        "2001-09-01": (10, 10),
        "2021-08-01": (13, 13),
        "2023-11-17": (10, 10),
    },
}


def usual_tariff(calendar: str | None, *, taxed: bool) -> dict[str, Any]:
    """The keywords of `Costs`. None stands for a panel without a market."""
    tariff: dict[str, Any] = dict(zip(_COLUMNS, _BROKERAGE.get(calendar, _ELSEWHERE), strict=True))
    if taxed and calendar in _TAXES:
        taxes = pd.DataFrame.from_dict(_TAXES[calendar], "index", columns=["buy_tax_bps", "sell_tax_bps"])
        tariff |= {name: rates[rates.diff() != 0] for name, rates in taxes.items() if rates.any()}
    return tariff


def contract_tariff(shares: dict[str, Any], instruments: pd.DataFrame) -> dict[str, Any]:
    """The keywords of `Costs` for a panel with contracts, from those of its shares."""
    is_share = instruments["kind"] == "stock"
    by_symbol = {"per_contract": instruments["fee"][~is_share], "spread_points": instruments["spread"][~is_share]}
    for place, (name, stated) in enumerate({"bps": "fee", "spread_bps": "spread"}.items()):
        assumed = instruments["kind"].map({kind: rates[place] for kind, rates in _CONTRACTS.items()})
        by_symbol[name] = assumed.where(instruments[stated].isna()).mask(is_share, shares[name])
    tariff = dict(shares) if is_share.any() else {"margin_rate": shares["margin_rate"]}
    for name, values in by_symbol.items():
        known = values.astype(float).fillna(0.0)
        tariff[name] = float(known.iloc[0]) if known.nunique() == 1 else known
    return tariff
