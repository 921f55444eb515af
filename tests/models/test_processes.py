"""MTMD under Lightning's DDP, in two real processes. The data is simulated.

Importing Lightning costs each process seconds. So one fit starts them as a user's would and is recorded step by step,
and the others fork them from this one.
"""

import copy
import multiprocessing
import os
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytorch_lightning import Callback

import quantgen as qg
from quantgen.errors import DataError, InputError, QuantgenError
from quantgen.models import MTMD, Training
from quantgen.models.mtmd.released import Memory
from quantgen.models.training import batches, processes, worker
from quantgen.models.training import learner as learning
from quantgen.models.training.learner import read_checkpoint, write_checkpoint
from quantgen.models.training.loop import train
from tests.models.means import Mean

PANEL = qg.datasets.simulate(symbols=20, days=30, signal=0.5, seed=3)
VALIDATION, DATES, STEPS = PANEL.dates[20], 17, 9
TRAINING = Training(epochs=9, patience=1, learning_rate=0.05, average=0)
MODEL = MTMD(
    variant="mtmd",
    form="released",
    loss="mse",
    features={"own": lambda panel: panel["signal"]},
    lookback=3,
    width=8,
    slots=6,
    training=TRAINING,
)


def fit(*callbacks, devices=2, **options):
    training = replace(TRAINING, trainer={"devices": devices, "callbacks": list(callbacks)}, **options)
    return replace(MODEL, training=training).fit(PANEL, validation=VALIDATION)


def recorder(folder):
    class Record(Callback):  # a local class, which like one in a notebook cannot be imported
        def on_train_start(self, trainer, learner):
            self.steps, self.saved, self.start = [], [], copy.deepcopy(learner.network.state_dict())
            learning.write_checkpoint = lambda *given: self.saved.append(write_checkpoint(*given))

        def on_train_batch_start(self, trainer, learner, batch, position):
            self.bar = not trainer.callbacks[-1].bar.disable

        def on_after_backward(self, trainer, learner):
            self.gradients = [parameter.grad.clone() for parameter in learner.network.parameters()]

        def on_train_batch_end(self, trainer, learner, outputs, batch, position):
            state = copy.deepcopy(learner.network.state_dict())
            self.steps.append({"batch": batch, "gradients": self.gradients, "state": state})

        def on_train_end(self, trainer, learner):
            sockets = [each.laddr.ip for each in psutil.Process().net_connections()]
            facts = {"pid": os.getpid(), "sockets": sockets, "history": learner.history, "saved": len(self.saved)}
            facts |= {"steps": self.steps, "start": self.start, "bar": self.bar}
            write_checkpoint(folder / str(trainer.global_rank), facts)

    return Record()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 2)  # one for each, as the forked ones have
        model = fit(recorder(folder), checkpoint=folder / "checkpoints")
    ranks = [SimpleNamespace(**read_checkpoint(folder / str(rank))) for rank in range(2)]
    return SimpleNamespace(model=model, ranks=ranks, checkpoints=folder / "checkpoints")


class Forked:
    """What `processes` needs of a Popen."""

    def __init__(self, command, *, env, **_):
        reading, writing = os.pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self.work, args=(command, env, reading))
        self.process.start()
        os.close(reading)
        self.stdin, self.kill, self.wait = os.fdopen(writing, "wb"), self.process.kill, self.process.join

    def poll(self):
        return self.process.exitcode

    @staticmethod
    def work(command, env, reading):
        os.environ |= env
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        sys.stdin = os.fdopen(reading)
        worker.main(Path(command[-2]), int(command[-1]))


@pytest.fixture
def forked(monkeypatch):
    monkeypatch.setattr(processes, "subprocess", SimpleNamespace(Popen=Forked, PIPE=None))


def test_two_other_processes_share_each_epochs_dates_over_loopback(run):
    assert len({os.getpid(), *(rank.pid for rank in run.ranks)}) == 3
    assert not any(psutil.pid_exists(rank.pid) for rank in run.ranks)
    assert all(rank.sockets and set(rank.sockets) <= {"127.0.0.1", "::1"} for rank in run.ranks)
    dates = np.array([[step["batch"][1].numpy().tobytes() for step in rank.steps] for rank in run.ranks])
    assert dates.shape == (2, STEPS * len(run.model.curves.epochs))
    assert (dates[0] != dates[1]).all()
    assert {len(set(epoch.flat)) for epoch in np.hsplit(dates, dates.shape[1] // STEPS)} == {DATES}


def test_weights_and_memory_are_identical_after_every_step(run):
    for first, second in zip(*(rank.steps for rank in run.ranks), strict=True):
        assert {"predefined.memory.bank", "hidden.memory.bank"} < first["state"].keys()
        torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)


def test_a_step_takes_the_mean_gradient_and_the_writes_of_both_dates(run, monkeypatch):
    network, before, recalled = MODEL.build_network(1).train(), run.ranks[0].start, {}
    monkeypatch.setattr(Memory, "write", lambda memory, rows: recalled.setdefault(memory, []).append(rows.detach()))

    def written(bank, dates):
        total = bank.clone()
        for rows in dates:
            match = rows @ bank.T
            for row, matches in zip(rows, match, strict=True):
                slot = matches.argmax()
                total[slot] += (matches[slot] - match[:, slot].max()).exp() * row
        return total / total.norm(dim=1, keepdim=True)

    for steps in zip(*(rank.steps for rank in run.ranks), strict=True):
        network.load_state_dict(before), network.zero_grad(), recalled.clear()
        for arguments, labels, _ in (step["batch"] for step in steps):
            ((network(*arguments) - labels).square().mean() / 2).backward()
        torch.testing.assert_close(steps[0]["gradients"], [parameter.grad for parameter in network.parameters()])
        before = steps[0]["state"]
        for name in ("predefined", "hidden"):
            memory, bank = getattr(network, name).memory, before[f"{name}.memory.bank"]
            torch.testing.assert_close(bank, written(memory.bank, recalled[memory]))
            assert not any(torch.allclose(bank, written(memory.bank, [alone])) for alone in recalled[memory])


def test_both_stop_early_together_and_only_the_first_saves_and_shows_progress(run):
    first, second = run.ranks
    assert first.history == second.history == run.model.curves.epochs.to_dict("records")
    assert run.model.curves.best_epoch + TRAINING.patience == len(first.history) < TRAINING.epochs
    assert (first.saved, first.bar, second.saved, second.bar) == (len(first.history), True, 0, False)


def test_the_caller_gets_the_best_epoch_and_it_saves_and_loads(run, tmp_path):
    best = run.ranks[1].steps[STEPS * run.model.curves.best_epoch - 1]["state"]
    torch.testing.assert_close(dict(run.model.network.state_dict()), best, rtol=0, atol=0)
    expected = qg.alpha.rank_ic(run.model.in_sample(), PANEL, start=VALIDATION).mean()
    assert run.model.curves.summary()["validation_score"] == pytest.approx(expected)
    run.model.save(tmp_path)
    loaded = qg.models.load(tmp_path, code=MODEL.features)
    assert_frame_equal(loaded.in_sample()(PANEL), run.model.in_sample()(PANEL), check_exact=True)


def test_an_error_in_one_process_ends_both_and_the_same_seed_resumes_to_the_same_model(run, forked, tmp_path):
    class Fail(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_rank == 1 and trainer.global_step == STEPS + 2:
                raise DataError("No more dates.")

    children = set(psutil.Process().children())
    with pytest.raises(DataError, match="^No more dates.$"):
        fit(Fail(), checkpoint=tmp_path)
    assert set(psutil.Process().children()) <= children
    assert [len(read_checkpoint(file)["history"]) for file in tmp_path.iterdir()] == [1]
    resumed = fit(checkpoint=tmp_path)
    assert_frame_equal(resumed.curves.epochs, run.model.curves.epochs, check_exact=True)
    assert resumed.learned["weights"] == run.model.learned["weights"]


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "process 1 ended with signal 9"),
        (lambda: 1 / 0, "(?s)process 1 failed.*ZeroDivisionError"),
    ],
)
def test_a_process_that_dies_or_meets_a_bug_is_named_and_nothing_hangs(forked, mishap, message):
    class Fail(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_rank == 1:
                mishap()

    with pytest.raises(QuantgenError, match=message):
        fit(Fail())


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_notebook"])
def test_a_mix_makes_its_fits_in_one_set_of_processes_whatever_the_strategys_name(forked, strategy):
    task = Mean({"target": [0.1] * 15, "foreign": [-1] * 15}, truth=0.5)
    task.divisible, task.target, task.target_weights = True, "target", [0.5, 1]
    options = Training(epochs=1, learning_rate=0.02, trainer={"devices": 2, "strategy": strategy})
    network, curves = train(task, options, 0)
    assert curves.target_scores[0.5] < curves.target_scores[1] == -((network.value.item() - 0.5) ** 2)


def test_a_checkpoint_serves_only_the_same_number_of_processes(run):
    assert fit(checkpoint=run.checkpoints).learned["weights"] == run.model.learned["weights"]
    assert fit(checkpoint=run.checkpoints, devices=1).learned["weights"] != run.model.learned["weights"]


def test_fish_gives_every_process_the_same_domain_at_each_step_and_its_own_batch():
    rounds = np.array(batches.fish({"a": 8, "b": 8, "c": 8}, np.random.default_rng(0), devices=2))
    assert rounds.shape == (8, 3, 2)
    assert (rounds[::2, :, 0] == rounds[1::2, :, 0]).all()
    assert len({tuple(step) for step in rounds.reshape(-1, 2)}) == 24


def test_what_cannot_be_shared_is_refused_before_any_process_starts(monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    with pytest.raises(InputError, match="Mean cannot share its batches among 2 devices"):
        train(Mean({"a": [1, 2]}), Training(trainer={"devices": 2}), 0)
    holder = Callback()
    holder.lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be copied.*lock"):
        fit(holder)
    for trainer in ({"strategy": "fsdp"}, {"num_nodes": 2}):
        with pytest.raises(InputError, match="not supported.*devices="):
            Training(trainer=trainer)
