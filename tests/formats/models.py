"""For each class that can be saved: how its sample was fitted, and what is asked of it once it is loaded."""

import torch
from sklearn.linear_model import ElasticNet

import quantgen as qg
from quantgen import models
from tests.formats.inputs import decisions, panel, spring, table

FEATURES = ["signal", "-ts_mean(returns, 5)"]
TRAINING = models.Training(epochs=2, learning_rate=0.02, progress=False)


class Scorer(torch.nn.Linear):
    def __init__(self, inputs):
        super().__init__(inputs, 1)

    def forward(self, windows):
        return super().forward(windows.mean(dim=1))


def halves():
    return panel().select(panel().symbols[:6]), panel().select(panel().symbols[6:])


def volumes():
    return spring()["volume"].iloc[:45, :2].reset_index(drop=True)


def scores(model):
    return {"scores": model.in_sample()(panel().since("2023-09-01")).tail(2), "trained_until": model.trained_until}


def trade_log():
    return qg.traders.read(table("traders"))


def ranked(model):
    """The first samples are of a network alone, on a ready table."""
    if model.recipe is None:
        return {"scores": model.score(decisions()).tail(20)}
    return {"scores": model.score(trade_log()).tail(20), "ranking": model.rank(trade_log())["score"].head()}


MODELS = {
    "Ridge": (lambda: models.Ridge(horizon=2).fit(spring()), scores),
    "XGBoost": (
        lambda: models.XGBoost(features=FEATURES, scaling="robust", trees=3, depth=2).fit(spring()),
        scores,
    ),
    "Sklearn": (lambda: models.Sklearn(ElasticNet(0.01), features=FEATURES).fit(spring()), scores),
    "Network": (
        lambda: models.Network(Scorer, features=FEATURES, lookback=3, training=TRAINING).fit(spring()),
        scores,
    ),
    "MTMD": (
        lambda: models.MTMD(variant="mtmd", lookback=3, width=4, slots=3, training=TRAINING).fit(spring()),
        lambda model: scores(model) | {"curves": model.curves.epochs},
    ),
    "Ensemble": (
        lambda: models.Ensemble(
            [models.Ridge(features=FEATURES), models.Network(Scorer, lookback=2, training=TRAINING), "signal"],
            labels=models.Labels(horizons=[3], neutralize="sector", weights="volume"),
        ).fit(spring()),
        lambda model: scores(model) | {"table": model.table},
    ),
    "Search": (
        lambda: models.Search(models.Ridge(features=FEATURES), {"penalty": [0.1, 10]}, folds=2).fit(spring()),
        lambda model: scores(model) | {"trials": model.trials},
    ),
    "Forecaster": (
        lambda: models.Forecaster(horizon=2, quantiles=[0.1, 0.5]).fit(volumes()),
        lambda model: {"forecasts": model.predict()},
    ),
    "PriceFormation": (
        lambda: models.PriceFormation(width=4, training=TRAINING).fit(table("book")),
        lambda model: {"forecasts": model.in_sample().predict(table("book")).tail(10)},
    ),
    "RiskRanker": (lambda: models.RiskRanker(share=0.1, pretraining=1, training=TRAINING).fit(trade_log()), ranked),
    "TransferPortfolio": (
        lambda: models.TransferPortfolio().fit(*halves(), split="2023-09-01"),
        lambda model: {"weights": model.weights, "risk": model.risk.total, "sharpe": model.sharpe(halves()[1])},
    ),
    "TransferNetwork": (
        lambda: models.TransferNetwork(training=TRAINING).fit(*halves(), split="2023-09-01"),
        scores,
    ),
}
