import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantgen.errors import InputError
from quantgen.reasoning import (
    assess,
    dynamic_effect_reward,
    examples,
    fixed_effect_reward,
    market_reward,
    reward_function,
)
from quantgen.reasoning.rewards import group_advantages

RETURNS = st.floats(-1, 1).filter(lambda r: abs(r) > 1e-6)


def test_the_worked_values():
    r = [0.04, -0.04]
    assert market_reward(r, 0.8).tolist() == r
    assert fixed_effect_reward(r, 0.8) == pytest.approx([1.64, 1.56])
    assert dynamic_effect_reward(r, 0.8) == pytest.approx([0.052, -0.048])
    assert isinstance(dynamic_effect_reward(0.04, 0.8), float)
    assert dynamic_effect_reward(pd.Series(r, ["a", "b"]), 0.8).index.tolist() == ["a", "b"]


@given(RETURNS, st.floats(0, 0.9), st.floats(0.01, 0.1))
def test_the_dynamic_effect_keeps_the_sign_and_rises_with_the_score_where_a_product_would_not(r, s, more):
    assert np.sign(dynamic_effect_reward(r, s)) == np.sign(r)
    assert dynamic_effect_reward(r, s + more) > dynamic_effect_reward(r, s)
    assert (r * (s + more) > r * s) == (r > 0)


@given(st.lists(RETURNS, min_size=2, max_size=8))
def test_advantages_sum_to_zero_and_equal_rewards_give_zeros(rewards):
    assert group_advantages(rewards).sum() == pytest.approx(0, abs=1e-9)
    assert not group_advantages([rewards[0]] * 7).any()


def test_advantages_are_standardised_within_each_group():
    np.testing.assert_allclose(group_advantages([[1, 3], [50, 10]]), [[-1, 1], [1, -1]])


def test_a_shift_of_all_returns_moves_only_the_dynamic_effect_s_advantages():
    r, s = np.array([0.03, -0.02, 0.01, -0.05]), np.array([0.2, 0.9, 0.7, 0.4])
    fixed, dynamic = (
        abs(group_advantages(reward(r + 0.1, s)) - group_advantages(reward(r, s))).max()
        for reward in (fixed_effect_reward, dynamic_effect_reward)
    )
    assert fixed < 1e-9 < 0.1 < dynamic


@pytest.mark.parametrize(
    "arguments", [(0.1, 1.2), (0.1, np.nan), (np.nan, 0.5), ("up", 0.5), ([1, 2], [0, 0, 0])], ids=str
)
def test_bad_returns_and_scores_are_refused(arguments):
    with pytest.raises(InputError):
        dynamic_effect_reward(*arguments)


def test_the_function_for_other_trainers_takes_text_or_messages():
    true, false = "[1] Acme profit rose 5%.\nDecision: ", "[1] Acme profit rose 9%.\nDecision: "
    completions = [
        true + "buy",
        [{"role": "assistant", "content": false + "buy"}],
        true + "sell",
        true + "hold",
        "Buy!",
    ]
    columns = {"evidence": [["Acme profit rose 5%"]] * 5, "excess_return": [0.043] * 5, "prompts": [""] * 5}
    market = reward_function(market_reward)
    assert market.__name__ == "market_reward"
    assert market(completions=completions, **columns) == pytest.approx([0.04, 0.04, -0.046, 0, -0.046])
    dynamic = reward_function(judge="keywords")(completions=completions, **columns)
    assert dynamic == pytest.approx([0.04 * 1.5, 0.04 * (0.5 + 2 / 3), -0.046 * (2 - 1 / 3), 0, -0.046 * 2])


def test_examples_hold_the_excess_return_from_the_fill_and_read_nothing_after_their_end(evidence, panel):
    table = examples(evidence, panel, start="2015-03", end="2015-04-30")
    assert table["date"].min() == pd.Timestamp("2015-03-02") and table["settled"].max() <= pd.Timestamp("2015-04-30")
    moves = (panel["open"].shift(-11) / panel["open"].shift(-1) - 1).loc[table["date"].unique()]
    np.testing.assert_allclose(table["excess_return"], moves.sub(moves.mean(axis=1), axis=0).to_numpy().ravel())
    assert all(f'[1] "{row.evidence[0]}"' in row.prompt[1]["content"] for row in table.itertuples())

    sold = assess(lambda request: "[1] It fell.\nDecision: sell", table, judge="keywords", bps=5)
    np.testing.assert_allclose(sold["return"], -table["excess_return"] - 0.001)
