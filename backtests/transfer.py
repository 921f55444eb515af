"""The long-only book of least variance, each month, on the last month's covariance mixed with the whole past's.

A name that has only just listed borrows from its sector. With finer bars of the same names, pass them as source=.
"""

import quantgen as qg

rule = qg.models.TransferPortfolio(window=21)

strategy = qg.Strategy("1", rule, rebalance="monthly", costs=qg.Costs(bps=5), name="Transferred minimum variance")
