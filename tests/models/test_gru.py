"""The compiled GRU against torch's."""

import pytest
import torch

from quantgen.models.neural.gru import Encoder


@pytest.mark.parametrize(
    ("stocks", "bars", "inputs", "width", "layers"), [(1, 1, 1, 1, 1), (33, 7, 9, 32, 1), (70, 5, 3, 40, 3)]
)
@pytest.mark.parametrize("scale", [1, 30])
def test_states_and_gradients_are_torchs(stocks, bars, inputs, width, layers, scale):
    torch.manual_seed(0)
    encoder, windows = Encoder(inputs, width, layers), scale * torch.randn(stocks, bars, inputs)
    direction, weights = torch.randn(stocks, width), list(encoder.parameters())
    ours, theirs = encoder(windows), encoder.gru(windows)[1][-1]
    assert "Recurrence" in type(ours.grad_fn).__name__
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)
    gradients = (torch.autograd.grad(each, weights, direction) for each in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=2e-5 * scale**2, rtol=1e-4)
    with torch.no_grad():
        assert torch.equal(encoder(windows), ours)


def test_a_stocks_state_does_not_depend_on_the_others():
    encoder, windows = Encoder(4, 8, 2), torch.randn(50, 6, 4)
    alone = encoder(windows[40:41])
    windows[39] = torch.nan
    states = encoder(windows)
    assert torch.equal(states[40:41], alone) and states[39].isnan().all()


def test_gradients_reach_inputs_that_ask_for_them():
    encoder, windows = Encoder(4, 8, 1), torch.randn(5, 6, 4, requires_grad=True)
    encoder(windows).sum().backward()
    assert windows.grad.abs().sum() > 0
