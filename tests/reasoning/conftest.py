import os

import pytest

import quantgen as qg


@pytest.fixture(scope="session")
def downloads():
    if not os.environ.get("QUANTGEN_TEST_DOWNLOADS"):
        pytest.skip("set QUANTGEN_TEST_DOWNLOADS=1 to download the NLI model (330 MB) and the embedder (90 MB)")


@pytest.fixture(scope="session")
def panel():
    return qg.datasets.simulate(symbols=6, days=130, sectors=2, signal=0.2)


@pytest.fixture(scope="session")
def news(panel):
    return qg.reasoning.simulate(panel)


@pytest.fixture(scope="session")
def evidence(news):
    return qg.reasoning.Evidence(news, embedder="keywords", passages=2)
