"""The price formation model and the paper's experiments. The data is simulated unless it says otherwise."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import quantgen as qg
from quantgen.errors import DataError, QuantgenError
from quantgen.models import PriceFormation, Training
from tests.book.walks import walk

SMALL = PriceFormation(width=8, training=Training(epochs=2, learning_rate=0.02, progress=False))
BOOK = walk(symbols=3, days=6, rows=300, levels=2, signal=0.9)
TEST = "2024-01-12"
PAST = BOOK[BOOK["time"] < TEST]


def recent_flow(day):
    return day["signed_size"].rolling(5).sum()


VARIANTS = {"session": {}, "last move": {"history": 1}, "window": {"history": 4}, "normalised": {"normalize": True}}
VARIANTS["rows"] = {"horizon": "5s", "size": True, "features": [recent_flow, "trade_size"]}


@cache
def fitted(variant="session"):
    return replace(SMALL, **VARIANTS[variant]).fit(PAST).in_sample()


def rough(book, seed=0):
    """The book with a halt, one-sided and crossed quotes, unfinished events and shared timestamps."""
    rng, book = np.random.default_rng(seed), book.copy()
    draw = rng.random(len(book))
    book.loc[draw < 0.05, ["bid_price_0", "bid_size_0"]] = np.nan, 0
    book.loc[(draw > 0.05) & (draw < 0.08), "ask_price_0"] = 1.0
    book.loc[draw > 0.7, ["ask_price_1", "ask_size_1"]] = np.nan, 0
    book.loc[book.index[100:130], "halted"] = True
    return book.assign(complete=rng.random(len(book)) > 0.05, time=book["time"].dt.floor("2s"))


def mirrored(book):
    swapped = book.rename(columns=lambda name: name.replace("bid", "@").replace("ask", "bid").replace("@", "ask"))
    return swapped.assign(signed_size=-book["signed_size"], **(100 - swapped.filter(like="price")))


def test_it_learns_the_planted_law_and_says_what_is_in_sample():
    model = fitted()
    result = qg.book.evaluate(model, BOOK, horizons="1 move", start=TEST)
    scores = result.summary().iloc[0]
    assert scores["accuracy"] > max(0.6, scores["imbalance_accuracy"] - 0.03)
    assert model.trained_until < pd.Timestamp(TEST, tz="America/New_York")
    assert "in sample" not in repr(result)
    assert "in sample" in repr(qg.book.evaluate(model.predict(BOOK), BOOK, horizons=1))
    assert not SMALL.fitted
    assert model.summary()["symbols"] == 3


def test_it_has_no_forecasts_on_what_it_learned_from():
    asked = fitted()
    model, everything = asked.with_learned({**asked.learned, "in_sample": False}), asked.predict(BOOK)
    assert_frame_equal(model.predict(BOOK), everything[everything["time"] > model.trained_until])
    assert "in sample" not in repr(qg.book.evaluate(model, BOOK, horizons=1))
    assert len(model.predict(BOOK.assign(symbol="new " + BOOK["symbol"].astype(str)))) == len(everything)
    with pytest.raises(qg.QuantgenError, match=r"fitted up to .*\.in_sample\(\)"):
        model.predict(BOOK[:500])


@pytest.mark.parametrize("variant", VARIANTS)
def test_editing_later_rows_changes_no_forecast(variant):
    book = rough(BOOK)
    edited = pd.concat([book[:1500], rough(walk(symbols=3, days=6, rows=300, levels=2, seed=9), 1)[1500:]])
    before, after = (fitted(variant).predict(each) for each in (book, edited))
    assert_frame_equal(before.loc[:1499], after.loc[:1499], atol=1e-6)
    assert not before.loc[1500:].equals(after.loc[1500:])


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_stream_gives_the_batch_forecasts_however_it_is_cut(variant):
    book, model = rough(BOOK[700:1400]), fitted(variant)
    cuts = sorted([0, 0, *range(90, 140), *range(195, 205), *np.random.default_rng(1).integers(0, 700, 15), 700])
    stream = model.stream()
    pieces = [stream.update(book.iloc[first:stop]) for first, stop in pairwise(cuts)]
    streamed, whole = pd.concat(pieces), model.predict(book)
    if model.size:  # in basis points, of which the network's 1 is several
        np.testing.assert_allclose(streamed.pop("move_bps"), whole.pop("move_bps"), atol=1e-5, rtol=0)
    assert_frame_equal(streamed, whole, atol=1e-6, rtol=0)


def test_rows_that_a_stream_refuses_do_not_disturb_it():
    stream = fitted().stream()
    first = stream.update(BOOK[:300])
    with pytest.raises(DataError, match="runs backwards"):
        stream.update(pd.concat([BOOK[300:400].query("symbol == 'S0'"), BOOK[:30].query("symbol == 'S1'")]))
    assert_frame_equal(pd.concat([first, stream.update(BOOK[300:600])]), fitted().predict(BOOK[:600]), atol=1e-6)


def test_memory_ends_at_the_history_and_with_the_day():
    stock = BOOK[BOOK["symbol"] == "S0"]
    whole, late = ({each: fitted(each).predict(rows) for each in ("session", "window")} for rows in (stock, stock[40:]))
    gaps = {each: (whole[each]["forecast"] - late[each]["forecast"]).dropna().abs().to_numpy() for each in whole}
    assert gaps["window"][5:].max() < 1e-6 < gaps["session"][5]
    assert gaps["session"][200:].max() == 0


@pytest.mark.parametrize("variant", ["window", "normalised"])
def test_the_experiments_score_what_predict_gives(variant):
    steps, model = SMALL.dataset(BOOK).steps, fitted(variant)
    wanted = steps.times > np.median(steps.times)
    forecast = model.predict(BOOK).sort_values("symbol", kind="stable")["forecast"]
    np.testing.assert_allclose(np.tanh(model.log_odds(steps, wanted) / 2), forecast[wanted], atol=1e-6)


def test_labels_span_no_halt_night_split_or_instant():
    start, mids = pd.Timestamp("2024-01-08 15:00"), np.array([10, 11, 11, 10, 50, 12, 13, 14, 13, 20, 19.0])
    times = start + pd.to_timedelta([0, 1, 2, 3, 4, 5, 6, 6, 7, 86_400, 86_401], unit="s")
    columns = {"time": times, "bid_price_0": mids - 1, "ask_price_0": mids + 1, "bid_size_0": 1, "ask_size_0": 1}
    steps = SMALL.dataset(pd.DataFrame(columns).assign(halted=mids == 50)).steps
    assert steps.labels.tolist() == [1, -1, 0, 1, 0, -1, 0, -1, 0]
    assert np.flatnonzero(steps.starts).tolist() == [0, 3, 7]
    assert steps.take(np.arange(9) < 2).labels.tolist() == [1, 0]


@pytest.mark.parametrize(("horizon", "rows"), [(3, 3), ("3 rows", 3), ("4s", 4), (pd.Timedelta("2.5s"), 2)])
def test_a_horizon_in_rows_or_time_labels_every_row_up_to_a_split(horizon, rows):
    stock = BOOK[BOOK["symbol"] == "S0"]
    mid = (stock["bid_price_0"] + stock["ask_price_0"]).round(6)
    expected = 1e4 * (mid.groupby(stock["time"].dt.date).shift(-rows) / mid - 1)
    steps = replace(SMALL, horizon=horizon).dataset(stock).steps
    np.testing.assert_allclose(steps.changes[:295], expected[:295], atol=1e-4)
    assert np.isnan(steps.changes[300 - rows : 300]).all()
    early = steps.take(np.arange(len(stock)) < 100).changes
    assert np.flatnonzero(np.isnan(early)).tolist() == list(range(100 - rows, 100))


def test_it_forecasts_the_size_of_a_move_from_a_users_own_column_in_basis_points():
    mid = (BOOK["bid_price_0"] + BOOK["ask_price_0"]) / 2
    ahead = 1e4 * (mid.groupby([BOOK["symbol"], BOOK["time"].dt.date]).shift(-5) / mid - 1)
    book = BOOK.assign(hint=ahead + np.random.default_rng(0).normal(0, 3, len(BOOK)))
    model = replace(SMALL, horizon=5, size=True, features="hint", training=replace(SMALL.training, epochs=4))
    forecast = model.fit(book[book["time"] < TEST]).predict(book)
    both = forecast.assign(ahead=ahead).dropna()
    assert len(forecast) == (book["time"] >= TEST).sum()
    assert both["move_bps"].corr(both["ahead"]) > 0.8
    assert np.polyfit(both["move_bps"], both["ahead"], 1)[0] == pytest.approx(1, abs=0.2)


def test_it_reads_every_level_and_can_forecast_the_next_move_at_each_row():
    deep = walk(symbols=1, days=1, rows=100, levels=14)
    data = replace(SMALL, every="row").dataset(deep)
    assert ("imbalance_13" in data.names, len(data.steps.labels)) == (True, 100)
    moves = np.sign((deep["bid_price_0"] + deep["ask_price_0"]).round(6).diff()).replace(0, np.nan)
    assert data.steps.labels.tolist() == moves.shift(-1).bfill().fillna(0).tolist()


def test_a_model_with_features_is_saved_with_their_names(tmp_path):
    fitted("rows").save(tmp_path)
    assert_frame_equal(qg.models.load(tmp_path, code=[recent_flow]).predict(BOOK), fitted("rows").predict(BOOK))


def test_dummy_prices_never_enter_the_inputs():
    book = rough(BOOK)
    dummies = book.fillna({"bid_price_0": -999_999.9999, "ask_price_1": 999_999.9999})
    np.testing.assert_array_equal(*(SMALL.dataset(each).steps.inputs for each in (book, dummies)))


def test_mirroring_the_book_negates_flow_and_flips_labels():
    plain, mirror = (SMALL.dataset(each) for each in (rough(BOOK), mirrored(rough(BOOK))))
    assert {"flow_0", "flow_1", "trade_flow"} <= set(plain.names[: plain.signed])
    np.testing.assert_array_equal(mirror.steps.labels, -plain.steps.labels)
    signs = np.where(np.arange(len(plain.names)) < plain.signed, -1, 1)
    same = np.array(plain.names) != "relative_spread"  # the mirror image trades at another price
    np.testing.assert_allclose(mirror.steps.inputs[:, same], (signs * plain.steps.inputs)[:, same], atol=1e-5)
    network, inputs, starts = fitted().network, np.nan_to_num(plain.steps.inputs[:50]), plain.steps.starts[:50]
    np.testing.assert_allclose(
        *(sign * network.outputs(each, starts)[0] for sign, each in [(1, inputs), (-1, signs * inputs)]), atol=1e-6
    )


def test_nothing_beats_a_coin_on_independent_fair_moves():
    result = replace(SMALL, training=replace(SMALL.training, epochs=1)).experiments(walk(days=8, rows=800, seed=4))
    errors = 0.5 / np.sqrt(result.models["moves"])
    assert len(result.models) == 34
    assert ((result.models["accuracy"] - 0.5).abs() < 3.3 * errors).all()


@pytest.mark.parametrize("seed", range(3))
def test_pooling_beats_each_stocks_own_fit_when_data_is_scarce(seed):
    book = qg.book.replay(qg.book.simulate(symbols=8, days=2, events=12_000, seed=seed), levels=2)
    past, later = book[book["time"] < "2024-01-08 11:40"], book[book["time"] > "2024-01-09"]
    model = replace(SMALL, seed=seed, training=replace(SMALL.training, epochs=6, learning_rate=0.01))
    pooled, leads = model.fit(past), []
    for symbol in ("SIM0000", "SIM0001", "SIM0002"):
        own, test = model.fit(past[past["symbol"] == symbol]), later[later["symbol"] == symbol]
        scores = [qg.book.evaluate(each.predict(test), test, horizons="1 move").summary() for each in (pooled, own)]
        leads.append((scores[0] - scores[1])["accuracy"].item())
    assert np.mean(leads) > 0


@cache
def experiments():
    return SMALL.experiments(BOOK, split=TEST, unseen="S2")


def test_the_pooled_model_learns_nothing_from_unseen_stocks_or_test_days():
    result, alone = experiments(), SMALL.fit(PAST[PAST["symbol"] != "S2"])
    assert_frame_equal(result.model.predict(BOOK), alone.predict(BOOK))
    scored = qg.book.evaluate(alone.predict(BOOK), BOOK, horizons="1 move", start=TEST).by_symbol["accuracy"]
    np.testing.assert_allclose(result.by_stock["pooled LSTM"], scored)
    assert result.summary().loc["pooled LSTM"].tolist() == pytest.approx([scored[:2].mean(), scored["S2"]])


def test_the_experiments_report_each_comparison_with_an_interval():
    result = experiments()
    contrasts, accuracy = result.contrasts.loc["unseen"], result.summary()["unseen"]
    assert len(contrasts) == 16
    assert (contrasts["margin"] > 0).all()
    lead = contrasts.loc["pooled over per stock", "difference"]
    assert lead == pytest.approx(accuracy["pooled LSTM"] - accuracy["own LSTM"])
    assert accuracy["own linear"] > 0.6 > accuracy["reverse the last move"]
    assert accuracy["own linear"] != accuracy["own linear, signed inputs only"] > 0.6
    assert result.by_period.index.get_level_values("period").nunique() == 4
    assert "never saw S2" in repr(result)
    assert "normalising by stock" in result._repr_html_()
    assert "S2 *" in result.plot().to_json()


def test_quotes_sampled_at_trades_are_pointed_out_beside_the_rule_that_follows_the_trade():
    book = walk(symbols=1, days=1, rows=1500)
    mid = (book["bid_price_0"] + book["ask_price_0"]).round(6) / 2
    pushed = np.sign(mid.diff()).replace(0, np.nan).shift(-1).bfill().fillna(1)  # each trade causes the next move
    book = book.assign(trade_price=mid + pushed / 200, trade_size=100.0, signed_size=0.0)
    result = replace(SMALL, training=replace(SMALL.training, epochs=1)).experiments(book)
    assert result.summary().loc["follow the last trade", "seen"] == 1
    assert "just before each trade" in repr(result)
    assert "just before each trade" not in repr(experiments())


def test_one_stock_without_times_or_trades_is_enough():
    bare = walk(symbols=1, days=1, rows=1500, signal=0.9).filter(like="_0")
    result = replace(SMALL, training=replace(SMALL.training, epochs=1)).experiments(bare)
    assert list(result.summary().columns) == ["seen"]
    assert result.summary().loc["pooled linear", "seen"] > 0.6
    assert len(result.plot().data) > 4
    stream, forecast = result.model.stream(), result.model.predict(bare)
    assert_frame_equal(pd.concat([stream.update(bare[:700]), stream.update(bare[700:])]), forecast, atol=1e-6)
    assert qg.book.evaluate(forecast, bare).summary().loc["1 move", "forecasts"] == len(forecast) - 1


def test_a_saved_model_forecasts_the_same_and_a_fit_resumes(tmp_path):
    resumable = replace(SMALL, normalize=True, training=replace(SMALL.training, checkpoint=tmp_path / "unfinished"))
    replace(resumable, training=replace(resumable.training, epochs=1)).fit(PAST)
    resumable.fit(PAST).save(tmp_path / "model")
    loaded = qg.models.load(tmp_path / "model")
    assert_frame_equal(loaded.in_sample().predict(BOOK), fitted("normalised").predict(BOOK))
    assert len(list((tmp_path / "unfinished").glob("*.safetensors"))) == 1
    assert (loaded.training.checkpoint, loaded.trained_until) == (None, fitted().trained_until)


def test_symbols_are_the_domains_of_fish_and_of_a_mix():
    fish = replace(SMALL, training=replace(SMALL.training, across="fish")).fit(PAST)
    mix = replace(SMALL, target="S1", target_weights=[0.5]).fit(PAST)
    assert min(each.summary()["validation_score"] for each in (fish, mix)) > 0.03


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PriceFormation(history=0), "history must be"),
        (lambda: PriceFormation(horizon="soon"), "horizon 'soon' is not"),
        (lambda: replace(SMALL, horizon="1s").fit(BOOK.drop(columns="time")), "1s cannot be measured"),
        (lambda: replace(SMALL, features="trade_sise").fit(BOOK), "no column 'trade_sise'.*trade_size"),
        (lambda: replace(SMALL, features=lambda day: 1).fit(BOOK), "a number for each"),
        (lambda: replace(SMALL, features=lambda day: day["bid_price_0"].shift(-1)).fit(BOOK), "looks ahead"),
        (lambda: replace(SMALL, features=lambda day: day["trade_size"].rank()).fit(BOOK), "looks ahead"),
        (lambda: SMALL.predict(BOOK), "not fitted"),
        (lambda: SMALL.fit(qg.datasets.simulate()), "not Panel"),
        (lambda: SMALL.fit(BOOK[:30]), "moves of the mid-price to train on"),
        (lambda: SMALL.fit(BOOK, validation="2030-01-01"), "0 moves of the mid-price to validate on"),
        (lambda: SMALL.fit(BOOK.assign(ask_size_0=0)), "has no mid-price"),
        (lambda: replace(SMALL, levels=5).fit(BOOK), "reads 5 levels, and the book has 2"),
        (lambda: fitted().predict(BOOK.drop(columns="time")), "fitted on a book with time"),
        (lambda: SMALL.experiments(BOOK, unseen=["S9"]), "unseen names 'S9'"),
        (lambda: SMALL.experiments(BOOK, unseen=["S0", "S1", "S2"]), "none to train on"),
        (lambda: SMALL.experiments(BOOK, split="2030-01-01"), "0 moves to test on"),
        (lambda: SMALL.experiments(BOOK, split="2020-01-01"), "0 moves of the mid-price to train on"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(QuantgenError, match=message):
        call()


def test_on_nasdaq_books_a_model_of_one_stock_beats_the_rules_on_another(real_data):
    amzn, aapl = (
        qg.book.read_snapshots(real_data / f"books/lobster/{name}_2012-06-21_34200000_57600000_orderbook_1.csv.gz")
        for name in ("AMZN", "AAPL")
    )
    model, later = SMALL.fit(amzn[: len(amzn) // 2].filter(like="_0")), aapl[-30_000:]
    rules = qg.book.evaluate(model, later, horizons="1 move").scores[1:]
    assert (rules["lead"] > rules["lead_margin"]).all()
