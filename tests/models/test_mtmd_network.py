import numpy as np
import pytest
import torch

from quantgen.models.mtmd import revised
from quantgen.models.mtmd.released import ConceptNetwork, Memory
from tests.naive import mtmd as naive


def network(slots=6, neighbours=1, learned=True):
    torch.manual_seed(0)
    return ConceptNetwork(3, width=8, layers=2, neighbours=neighbours, slots=slots, learned=learned).double().eval()


def day(stocks=14):
    rng = np.random.default_rng(1)
    members = rng.random((stocks, 4)) < 0.4  # some stocks have several concepts, and some none
    members[0] = True
    sizes = rng.lognormal(size=stocks)
    shares = members * sizes[:, None] / (sizes @ members)
    return torch.tensor(rng.standard_normal((stocks, 5, 3))), torch.tensor(shares), members, sizes


@pytest.mark.parametrize(("slots", "neighbours"), [(6, 1), (6, 3), (0, 1), (0, 20)])
def test_scores_follow_the_equations(slots, neighbours):
    model, (windows, shares, members, sizes) = network(slots, neighbours), day()
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    expected = naive.scores(weights, model.encoder(windows).detach().numpy(), members, sizes, neighbours)
    np.testing.assert_allclose(model(windows, shares).detach(), expected, atol=1e-12)


def test_gradients_pass_through_the_hidden_links():
    model, (windows, shares, _, _) = network(slots=0), day(5)
    assert torch.autograd.gradcheck(lambda values: model(values, shares), windows.requires_grad_())


def test_permuting_stocks_permutes_scores():
    model, (windows, shares, _, _) = network(), day()
    order = torch.randperm(len(windows))
    torch.testing.assert_close(model(windows[order], shares[order]), model(windows, shares)[order])


@pytest.mark.parametrize(("stocks", "concepts"), [(1, 4), (2, 4), (14, 0)])
def test_a_lone_stock_or_no_concept_still_gives_scores_and_gradients(stocks, concepts):
    model, (windows, shares, _, _) = network().train(), day(stocks)
    scores = model(windows, shares[:, :concepts])
    scores.sum().backward()
    assert scores.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_worked_read_and_write():
    memory = Memory(2, 2, learned=True)
    memory.bank = torch.eye(2)
    recalled = memory(torch.tensor([[1.0, 0.0], [2.0, 1.0]]))
    np.testing.assert_allclose(recalled, [[0.7311, 0], [1.4621, 0.2689]], atol=1e-4)
    np.testing.assert_allclose(memory.bank, [[0.9955, 0.0951], [0, 1]], atol=1e-4)


def test_a_write_keeps_unit_rows_and_leaves_idle_slots_alone():
    torch.manual_seed(0)
    memory, recalled = Memory(20, 6, learned=True), torch.randn(9, 6)
    before = memory.bank.clone()
    memory.write(recalled)
    np.testing.assert_allclose(memory.bank, naive.written(before.numpy(), recalled.numpy()), atol=1e-6)
    np.testing.assert_allclose(memory.bank.norm(dim=1), 1, atol=1e-6)
    changed = (memory.bank != before).any(dim=1).nonzero()[:, 0]
    assert changed.tolist() == (recalled @ before.T).argmax(dim=1).unique().tolist()


@pytest.mark.parametrize(("training", "learned"), [(True, True), (True, False), (False, True)])
def test_banks_are_written_only_in_training_and_only_if_learned(training, learned):
    model, (windows, shares, _, _) = network(learned=learned).train(training), day()
    before = [bank.clone() for bank in model.buffers()]
    model(windows, shares).sum().backward()
    changed = [not torch.equal(*pair) for pair in zip(before, model.buffers(), strict=True)]
    assert changed == [training and learned] * 2
    assert not any(bank.requires_grad for bank in model.buffers())


def revised_network(neighbours=None, learned=True):
    torch.manual_seed(0)
    encoder = revised.JoinedEncoder([False, False, True], [True, False, True, False], width=4, layers=1)
    model = revised.ConceptNetwork(encoder, neighbours=neighbours, slots=5, learned=learned).double().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)  # many start at 0, which would hide a wrong equation
    factors = torch.randn(14, 4, dtype=torch.float64)
    factors[:, ::2] = factors[0, ::2]
    return model, factors


@pytest.mark.parametrize("neighbours", [None, 3])
def test_the_revised_form_follows_its_equations(neighbours):
    (model, factors), (windows, shares, members, sizes) = revised_network(neighbours), day()
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    expected = naive.revised_scores(
        weights, model.encoder(windows, factors).detach().numpy(), members, sizes, neighbours
    )
    np.testing.assert_allclose(model(windows, factors, shares).detach(), expected, atol=1e-8)


def test_the_revised_memory_reads_the_market_alone():
    (model, factors), (windows, shares, _, _) = revised_network(), day()
    expected = naive.softmax(model.encoder.memory.bank.detach().numpy() @ factors[0, ::2].numpy())
    np.testing.assert_allclose(model.trace(windows, factors, shares).slots["market"].detach(), [expected] * 14)


def test_noise_in_training_keeps_a_dates_stocks_comparable():
    (model, factors), (windows, *_) = revised_network(), day()
    windows[1], factors[1] = windows[0], factors[0]
    first, second = (model.train().encoder(windows, factors) for _ in range(2))
    torch.testing.assert_close(first[0], first[1])
    assert not torch.allclose(first, second)


@pytest.mark.parametrize(("stocks", "concepts"), [(1, 4), (2, 4), (14, 0)])
def test_the_revised_form_takes_a_lone_stock_or_no_concept(stocks, concepts):
    (model, factors), (windows, shares, _, _) = revised_network(neighbours=2), day(stocks)
    model.train()(windows, factors[:stocks], shares[:, :concepts]).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
