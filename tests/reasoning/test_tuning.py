"""GRPO, on tiny random networks against plain forward passes, and on a real small model."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from quantgen.errors import InputError
from quantgen.llm import Client, Request
from quantgen.models import Training
from quantgen.reasoning import Analyst, assess, examples, market_reward, train
from quantgen.reasoning.grpo import grpo_loss
from quantgen.reasoning.policy import Policy
from tests.llm.networks import save_network

# So short that a random network learns it in a few steps.
CHOICE = 'start: "[1] Sales rose.\\nDecision: " ("buy" | "sell")'


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    save_network(folder := tmp_path_factory.mktemp("base"), context=2048)
    return folder


@pytest.fixture(scope="module")
def table(evidence, panel):
    return examples(evidence, panel, symbols=["SIM0000"], start="2015-02", reasons=1)


@pytest.fixture(scope="module")
def easy(table):
    return table.assign(prompt=[[{"role": "user", "content": "Well?"}]] * len(table), grammar=CHOICE)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "mistral", "lfm2"])
def test_log_probabilities_and_gradients_match_one_plain_pass_for_each_reply(tmp_path, kind):
    save_network(tmp_path, kind)
    policy = Policy(str(tmp_path), 2)
    weights = list(policy.adapter.parameters())
    with torch.no_grad():
        for weight in weights:
            weight.copy_(torch.linspace(-0.2, 0.3, weight.numel()).view_as(weight))
    grammar = 'start: /[a-f]{1,6}/ " forced " /[0-9]/'
    group = policy.sample([Request("Hello there", grammar=grammar, seed=seed) for seed in range(4)])
    assert len({tuple(draft.tokens) for draft in group}) > 1

    letters, digits, space = (policy.vocabulary.tokenizer.encode(text) for text in ("abcdef", "0123456789", " "))
    expected = []
    for draft in group:
        logits = policy.network(torch.tensor([draft.prompt + draft.tokens])).logits[0, len(draft.prompt) - 1 :]
        length = draft.tokens.index(space[0])
        free = {0: letters} | dict.fromkeys(range(1, min(length + 1, 6)), letters + space) | {length + 8: digits}
        expected += [logits[at, draft.tokens[at]] - logits[at, allowed].logsumexp(0) for at, allowed in free.items()]
    found, wanted = torch.cat(policy.log_probabilities(group)), torch.stack(expected)
    torch.testing.assert_close(found.sum(), wanted.sum(), atol=1e-3, rtol=1e-4)
    for ours, theirs in zip(*(torch.autograd.grad(each.sum(), weights) for each in (found, wanted)), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-2, rtol=1e-3)


def test_the_loss_has_the_policy_gradient_and_a_pull_to_the_reference():
    logs = [torch.tensor([-1.0, -2.0], requires_grad=True), torch.tensor([-0.5], requires_grad=True)]
    reference = [torch.tensor([-1.0, -2.0]), torch.tensor([-1.5])]
    grpo_loss(logs, reference, np.array([1.0, -1.0]), 0.1).backward()
    assert logs[0].grad.tolist() == [-0.25, -0.25]
    assert logs[1].grad.item() == pytest.approx(0.5 + 0.05 * (1 - np.exp(-1)))


@pytest.mark.parametrize("side", [1, -1])
def test_the_policy_learns_what_pays_and_loads_as_a_local_model(base, easy, tmp_path, side):
    lessons = easy.assign(excess_return=0.05 * side)
    options = {"reward": market_reward, "batch": 1, "training": Training(epochs=1, learning_rate=3e-3, average=0)}
    fit = train(base, lessons, out=tmp_path, **options)
    requests = [Request("Well?", grammar=CHOICE, seed=seed) for seed in range(100)]
    before, after = (
        np.mean([reply.text.endswith("buy" if side > 0 else "sell") for reply in Client(model).ask_all(requests)])
        for model in (base, fit.folder)
    )
    assert after > 0.9 and after > before + 0.05


def test_training_is_purged_seeded_resumable_and_known_to_be_in_sample(base, easy, evidence, panel, tmp_path):
    def fit(name, epochs, checkpoint=None):
        training = Training(epochs=epochs, learning_rate=1e-2, checkpoint=checkpoint)
        return train(base, easy.iloc[:8], out=tmp_path / name, judge="keywords", group=4, batch=1, training=training)

    whole, _, resumed = fit("whole", 2), fit("half", 1, tmp_path / "kept"), fit("resumed", 2, tmp_path / "kept")
    # The last date validates, and the two weeks before it have returns that reach into it.
    assert (len(whole.steps), len(resumed.steps)) == (10, 5)
    np.testing.assert_allclose(resumed.steps, whole.steps.iloc[5:])
    torch.testing.assert_close(*(load_file(each.folder / "adapter_model.safetensors") for each in (whole, resumed)))
    assert len(whole.plot().data) == 5 and whole.summary()["trained_until"] == easy["settled"].iloc[7]
    assert "Validation reward" in whole._repr_html_() and f"after {whole.trained_until:%Y-%m-%d}" in repr(whole)

    signal = Analyst(evidence, whole.folder, symbols="SIM0000", start="2015-03", end="2015-03", reasons=1)
    analysis, early = signal.run(panel), panel.dates < signal.trained_until
    assert "in sample" in " ".join(analysis.notes) and analysis.scores[early].notna().any(axis=None)
    assert signal(panel)[early].isna().all(axis=None)


def test_real_grpo_steps_on_a_real_model(small_llm, evidence, panel, table, tmp_path):
    short = table.assign(prompt=[[{"role": "user", "content": "Sales rose. Buy or sell?"}]] * len(table))
    short = short.assign(grammar='start: "[1] Sales " /[a-z]{3,6}/ ".\\nDecision: " ("buy" | "sell")')
    training = Training(epochs=1, learning_rate=1e-3, average=0)
    options = {"validation": short.iloc[-1:], "judge": "keywords", "batch": 1, "group": 4, "training": training}
    fit = train(small_llm.name, short.iloc[:2], out=tmp_path, **options)
    weights = load_file(fit.folder / "adapter_model.safetensors")
    assert len(fit.steps) == 2
    assert all(weight.abs().max() > 0 for name, weight in weights.items() if "lora_B" in name)  # they start at zero
    assert assess(fit.folder, table.iloc[-1:], judge="keywords")["stance"].notna().all()


def test_bad_input_is_refused_before_a_model_is_loaded(table, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for lessons, out, options, message in [
        (table, tmp_path, {}, "is not empty"),
        (table.drop(columns="evidence"), tmp_path / "new", {}, "lack the columns evidence"),
        (table.iloc[:2], tmp_path / "new", {}, "No example's return is settled"),
        (table.assign(excess_return=np.nan), tmp_path / "new", {}, "Example 0 has no finite"),
        (table, tmp_path / "new", {"group": 1}, "group must be"),
        (table, tmp_path / "new", {"reward": "dynamic"}, "reward must be a function"),
    ]:
        with pytest.raises(InputError, match=message):
            train("no/model", lessons, out=out, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
