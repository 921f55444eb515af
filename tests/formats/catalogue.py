"""Every stored format: how a sample of it is written, and what opening one must give."""

import ast
import json
import shutil
import warnings
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import quantgen as qg
from quantgen.cli import main
from tests.formats.inputs import panel, spring, table
from tests.formats.models import FEATURES, MODELS, TRAINING, Scorer, scores

SAMPLES = Path(__file__).parent / "samples"
HOLDOUT = "2023-11-01"
STRATEGY = qg.Strategy("signal", qg.TopK(3), costs=qg.Costs(bps=5))


@dataclass(frozen=True)
class Format:
    """`write` and `read` work in the current folder.

    Attributes:
        declared: its keys in `declared_versions`.
        marked: patterns of the files whose version is checked on opening. None where only users' programs read it.
    """

    declared: list[str]
    marked: list[str]
    write: Callable[[], object]
    read: Callable[[], dict]


@cache
def declared_versions():
    """The version of each format in the source, by its kind, or else by the file that has a `...VERSION`."""
    found, root = {}, Path(qg.__file__).parent
    for path in root.rglob("*.py"):
        text, named = path.read_text(encoding="utf-8"), {}
        if "VERSION" not in text and "write_versioned" not in text:
            continue
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Assign):
                names = [name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)]
                with suppress(ValueError, TypeError):
                    value = ast.literal_eval(node.value)
                    named |= dict(zip(names, value if len(names) > 1 else [value], strict=True))
            match node:
                case ast.Call(ast.Attribute(attr="write_versioned"), [_, ast.Constant(kind), ast.Constant(version), _]):
                    found[kind] = version
        for name in (name for name in named if name.endswith("VERSION")):
            kind = named.get(name.replace("VERSION", "KIND"))
            found[kind or f"{path.relative_to(root).as_posix()} {name}"] = named[name]
    return found


def version_of(form):
    """The name of its current sample's folder."""
    return "-".join(str(declared_versions()[key]) for key in form.declared)


def plain(value):
    """As JSON would hold it. A table is a dict of columns, so that a later release may add one."""
    if isinstance(value, pd.Series):
        value = value.to_frame("values")
    if isinstance(value, pd.DataFrame):
        columns = {str(name): plain(cells.tolist()) for name, cells in value.items()}
        return {"index": list(map(str, value.index)), **columns}
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.8g}") if np.isfinite(value) else str(value)
    return value if isinstance(value, str | int | None) else str(value)


def opened(form, folder):
    with chdir(folder):
        return plain(form.read())


def model_format(name):
    fit, ask = MODELS[name]
    return Format(
        ["quantgen model"],
        ["model/model.json"],
        lambda: fit().save("model"),
        lambda: ask(qg.models.load("model", code=[Scorer])),
    )


def write_store():
    bars = table("prices").query("date < '2023-01-11' and symbol < 'SIM0003'")
    sectors = panel().sectors.iloc[:3]
    qg.data.append("store", bars.assign(currency="USD"), market="us", trading_days="2030-01-05", sectors=sectors)
    with pytest.warns(qg.QuantgenWarning, match="revised"):
        qg.data.append("store", bars.tail(1).assign(volume=1234.0))
    days = pd.to_datetime(["2023-01-03", "2023-01-04", "2023-01-05"])
    coin = pd.DataFrame({"date": days, "symbol": "COIN", "close": [20.0, 21, 22]})
    qg.data.append(
        "derivatives",
        [coin, coin.assign(symbol="OIL", close=[80.0, 84, 85], contract=["G3", "H3", "H3"])],
        instruments={"OIL": {"multiplier": 1000, "currency": "EUR"}, "COIN": {"currency": "USD"}},
        rolls=[{"symbol": "OIL", "time": days[0], "to_contract": "H3", "from_price": 80, "to_price": 82}],
        funding=[{"symbol": "COIN", "time": "2023-01-04 08:00:00.003Z", "rate": 0.0001}],
        fx=pd.DataFrame({"EUR": [1.05, 1.06, 1.07]}, days),
        currency="USD",
    )


def read_store():
    stored, revisions = qg.load("store"), qg.data.revisions("store")
    qg.data.append("store", table("prices").query("'2023-01-10' < date < '2023-01-12' and symbol < 'SIM0003'"))
    facts = {"market": stored.market.name, "sectors": stored.sectors, "appended": qg.load("store")["close"].tail(2)}
    if Path("derivatives").exists():
        mixed = qg.load("derivatives")
        tables = {name: getattr(mixed, name) for name in ("instruments", "rolls", "funding", "fx", "currency")}
        facts["derivatives"] = tables | {"close": mixed["close"]}
    return {name: stored[name] for name in ("close", "volume")} | facts | {"revisions": revisions[["old", "new"]]}


def resumable(folder, **options):
    training = replace(TRAINING, checkpoint=folder, **options)
    return qg.models.Network(Scorer, features=FEATURES, lookback=3, training=training).fit(
        spring(), validation="2023-04-04"
    )


def write_checkpoint():
    resumable("checkpoints", learning_rate=0.001)
    next(Path("checkpoints").iterdir()).rename("checkpoints/fit.safetensors")


def read_checkpoint():
    # Its name is a hash of the code and the starting weights, so the sample takes the name that this fit has today.
    resumable("today", epochs=1)
    shutil.copy("checkpoints/fit.safetensors", next(Path("today").iterdir()))
    return {"curves": resumable("today", epochs=3).curves.epochs}


def walked(cache, features):
    signal = qg.WalkForward(qg.models.Ridge(features=features), train="3m", retrain="3m", cache=cache)
    return signal(panel().until("2023-10-04")).tail(5)


def read_folds():
    # Folds are named after the release and the settings, so the sample's take today's names.
    walked("today", FEATURES)
    for fold, today in zip(sorted(Path("cache").iterdir()), sorted(Path("today").iterdir()), strict=True):
        shutil.copytree(fold, today, dirs_exist_ok=True)
    return {"scores": walked("today", FEATURES)}


def write_study():
    study = qg.Study("study.db", holdout=HOLDOUT)
    study.score(FEATURES, panel(), progress=False)
    study.backtest(STRATEGY, panel())
    study.open_holdout("signal", panel(), reason="The one test.")


def read_study():
    study = qg.Study("study.db")
    found = {"holdout": study.holdout, "leaderboard": study.leaderboard(), "openings": study.openings}
    study.score("returns", panel(), progress=False)
    return found | {"trials after one more": len(study)}


def outputs(*unstable):
    """The summary, and the first rows of each table."""
    summary = json.loads(Path("summary.json").read_text(encoding="utf-8"))
    tables = {path.name: pd.read_csv(path).head(3) for path in sorted(Path().glob("*.csv"))}
    wording = {name for name, value in summary.items() if isinstance(value, str) and " " in value} - {"kind"}
    return {
        "summary": summary | dict.fromkeys(wording, "words"),
        **{name: each.drop(columns=list(unstable), errors="ignore") for name, each in tables.items()},
    }


def write_backtest():
    qg.backtest(STRATEGY, panel(), end="2023-01-20").save(".")
    Path("report.html").unlink()


def trade(asof, holdings=None, cash=1e5, out="runs"):
    return qg.live.signal(STRATEGY, spring(), out=out, cash=cash, holdings=holdings, asof=asof)


class Ramp(qg.Rule):
    def decide(self, bar):
        bar.state["days"] = bar.state.get("days", 0) + 1
        return {"SIM0001": 0.1 * bar.state["days"]}


def ramp(asof, out):
    """Its orders never fill."""
    with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):
        return qg.live.signal(Ramp(), spring(), out=out, cash=1e5, holdings={}, asof=asof)


def write_trading_day():
    trade("2023-04-26"), ramp("2023-04-26", "ramp"), on_paper("2023-04-25"), on_paper("2023-04-26")


class Dips(qg.Rule):
    def decide(self, bar):
        close = bar.history["raw_close"]["SIM0001"].iloc[-1]
        return [qg.Order("SIM0001", 5), qg.Order("SIM0001", 10, limit=round(0.9 * close, 2), bars=5)]


def on_paper(asof):
    return qg.live.signal(qg.Strategy(Dips(), costs=qg.Costs()), spring(), out="paper", paper=True, asof=asof)


def read_trading_day():
    again = trade("2023-04-26")
    held = again.orders.set_index("symbol")["quantity"]
    following = trade("2023-04-27", held, 1e5 - float(held @ again.orders.set_index("symbol")["price"]))
    found = {"status": again.status, "orders": pd.read_csv(again.folder / "orders.csv"), "next": following.orders}
    if Path("paper").exists():
        day = on_paper("2023-04-27")
        found |= {"paper": day.orders, "paper cash": day.manifest["cash"]}
    return found | ({"ramp": ramp("2023-04-27", "ramp").targets} if Path("ramp").exists() else {})


def vouch(*vouches):
    """An order in a name that moves by more than the limit, which is refused unless vouched for."""
    closes = qg.Panel({"close": spring()["close"].loc["2023-04-25":, ["SIM0001"]]}, market=spring().market)
    options = {"cash": 1e5, "asof": "2023-04-26", "limits": qg.live.Limits(max_jump=1e-4), "vouch": vouches}
    day = qg.live.signal(qg.Strategy("close", qg.TopK(1), costs=qg.Costs()), closes, out="runs", **options)
    return {"orders": day.orders.drop(columns="id")}


def write_reconciliation():
    orders = trade("2023-04-26").orders
    fills = orders[["symbol", "side", "quantity", "price"]].assign(date="2023-04-27", fee=1.0)
    qg.live.reconcile(STRATEGY, spring(), runs="runs", fills=fills).save(".")
    shutil.rmtree("runs"), Path("report.html").unlink()


def write_ranking():
    shutil.copytree(SAMPLES / "model-RiskRanker" / "1" / "model", "model")
    table("traders").to_parquet("traders.parquet")
    with pytest.raises(SystemExit, match="^0$"):
        main(["rank-traders", "traders.parquet", "--model", "model", "--out", "."])
    shutil.rmtree("model"), Path("traders.parquet").unlink()


def ask(model):
    requests = [qg.llm.Request("Up or down?", seed=1), qg.llm.Request("Warum? 为什么?", seed=2)]
    return {"replies": [reply.text for reply in qg.llm.Client(model, record="calls.jsonl").ask_all(requests)]}


def mine(**options):
    return qg.mining.mine(panel(), holdout=HOLDOUT, out="run", progress=False, **options)


def mine_with(llm, **options):
    return mine(base=["returns"], llm=llm, trials=2, **options)


def propose(request):
    return "Idea: A planted predictor.\nsignal"


def read_mining_run():
    alphas = {path.name: qg.Formula(path.read_text())(panel()).tail(1) for path in sorted(Path("run/alphas").iterdir())}
    found = {"alphas": alphas, "model": scores(qg.models.load("run/model"))}
    resumed = mine_with("replay") if Path("run/calls.jsonl").exists() else mine(llm="genetic", trials=16)
    report = resumed.report().methods["rank_ic"]
    return found | {"trials": resumed.trials["formula"], "report": report, "openings": len(resumed.study.openings)}


def write_library():
    mine_with(propose, library="library")
    shutil.rmtree("run")


def read_library():
    library = qg.mining.Library("library")
    return {"alphas": library.summary(), "decay": library.decay(panel()).alphas}


def retrieve():
    asked = []

    def embed(texts):
        asked.extend(texts)
        return [[text.count(letter) + 1 for letter in "aeiorst"] for text in texts]

    texts = [f"Simulated: SIM0000 {words}." for words in ("raises its forecast", "loses a client", "opens a store")]
    news = pd.DataFrame({"published": pd.date_range("2023-04-24 10:00", periods=3), "symbol": "SIM0000", "text": texts})
    evidence = qg.reasoning.Evidence(news, embedder=embed, cache="embeddings.parquet", passages=2)
    found = evidence.retrieve(spring(), "2023-04-28", "SIM0000").query("kind == 'news'")
    return {"passages": found["text"].tolist(), "embedded again": sorted(set(asked) & set(texts))}


def base_network():
    """A tiny chat model in base/, with weights that no random generator decides."""
    from tests.llm.networks import save_network

    network = save_network("base", context=2048)
    with torch.no_grad():
        for _, weight in sorted(network.named_parameters()):
            weight.copy_((torch.arange(weight.numel()) ** 2 % 1009 / 1009 - 0.5).view_as(weight))
    network.save_pretrained("base")


def news_evidence():
    return qg.reasoning.Evidence(qg.reasoning.simulate(spring()), embedder="keywords", passages=1)


def write_adapter():
    base_network()
    lessons = qg.reasoning.examples(news_evidence(), spring(), symbols=["SIM0000"], start="2023-02", reasons=1)
    lessons = lessons.assign(prompt=[[{"role": "user", "content": "Well?"}]] * len(lessons))
    lessons = lessons.assign(grammar='start: "[1] Sales rose.\\nDecision: " ("buy" | "sell")')
    qg.reasoning.train(
        "base", lessons, out="adapter", reward=qg.reasoning.market_reward, batch=1, rank=1, training=TRAINING
    )
    settings = Path("adapter/adapter_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"base_model_name_or_path": "base"}, indent=2))
    shutil.rmtree("base")


def read_adapter():
    base_network()
    until = qg.reasoning.Analyst(news_evidence(), "adapter").trained_until
    request = qg.llm.Request("Well?", grammar="start: /[a-z]{8}/", temperature=0)
    return {"trained_until": until} | {name: qg.llm.Client(name).ask(request).text for name in ("base", "adapter")}


FORMATS = {
    **{f"model-{name}": model_format(name) for name in MODELS},
    "store": Format(["quantgen store"], ["store/quantgen-store.json"], write_store, read_store),
    "checkpoint": Format(["models/training/learner.py _VERSION"], ["checkpoints/*"], write_checkpoint, read_checkpoint),
    "walk-forward-cache": Format(
        ["quantgen model"], ["cache/*/model.json"], lambda: walked("cache", ["volume"]), read_folds
    ),
    "study": Format(["validation/study_database.py VERSION"], ["study.db"], write_study, read_study),
    "trading-day": Format(["quantgen trading day"], ["runs/*/manifest.json"], write_trading_day, read_trading_day),
    "vouches": Format(
        ["quantgen record of vouches"],
        ["runs/vouched.json"],
        lambda: (vouch("SIM0001@2023-04-26"), shutil.rmtree("runs/2023-04-27")),
        vouch,
    ),
    "call-record": Format(
        ["record of language model calls"],
        ["calls.jsonl"],
        lambda: ask(lambda request: f"Simulated reply to {request.messages[-1]['content']}"),
        lambda: ask("replay"),
    ),
    "mining-run": Format(
        ["quantgen mining run", "quantgen mining report"],
        ["run/run.json", "run/report.json"],
        lambda: mine_with(propose).report(),
        read_mining_run,
    ),
    "alpha-library": Format(["quantgen alpha library"], ["library/library.json"], write_library, read_library),
    "embedding-cache": Format(["reasoning/retrieval.py _VERSION"], ["embeddings.parquet"], retrieve, retrieve),
    "adapter": Format(["trained adapter"], ["adapter/quantgen.json"], write_adapter, read_adapter),
    "backtest": Format(["backtesting/saved.py SUMMARY_VERSION"], [], write_backtest, outputs),
    "reconciliation": Format(["quantgen reconciliation"], [], write_reconciliation, outputs),
    "trader-ranking": Format(["quantgen trader ranking"], [], write_ranking, lambda: outputs("drivers")),
}
