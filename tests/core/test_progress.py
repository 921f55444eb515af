import time

from quantgen.core import progress


def test_a_log_gets_a_plain_line_at_long_intervals(monkeypatch, capsys):
    for _ in progress.progress_bar(range(1000), delay=0):
        pass
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    for _ in progress.progress_bar(range(3), desc="Fitting"):
        time.sleep(0.02)
    log = capsys.readouterr().err
    assert [line[:8] for line in log.splitlines()] == ["Fitting:"] * 3 and "\r" not in log
