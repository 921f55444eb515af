"""Mining through a real OpenAI-compatible server on loopback: `transformers serve`, with a real model."""

import os
import socket
import subprocess
import sys
import time

import psutil
import pytest

import quantgen as qg
from tests.mining.scripts import market, mine_gain

# With no grammar to bind it, so small a model never ends its reply. The server ends it at the first window.
OPTIONS = {"max_tokens": 80, "temperature": 0, "stop": ["0)"]}


@pytest.fixture
def served(small_llm, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", small_llm.name, "--dtype", "float32"]
    command += ["--device", "cpu", "--host", address[0], "--port", str(address[1])]
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server,
    ):
        try:
            deadline = time.monotonic() + 300
            while "Uvicorn running" not in (said := (tmp_path / "log").read_text()):
                assert server.poll() is None and time.monotonic() < deadline, said
                time.sleep(0.2)
            yield qg.llm.Endpoint(small_llm.name, f"http://{address[0]}:{address[1]}/v1", options=OPTIONS)
        finally:
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:  # its model runs in a child
                process.kill()


def test_a_served_model_mines_and_its_run_replays_offline(served, tmp_path):
    panel = qg.Panel({name: market(signal=0.15)[name] for name in ("close", "signal")})
    result = mine_gain(panel, tmp_path / "run", llm=served, trials=3)
    facts = result.summary()
    assert facts["trials"] == 3 <= facts["calls"]
    assert facts["tokens"] > 500 * facts["calls"]
    assert result.trials["rationale"].ne("").any()
    assert result.trials["gain"].count() >= 1
    assert mine_gain(panel, tmp_path / "run", llm="replay", trials=3).trials.equals(result.trials)
