from hypothesis import seed
from hypothesis.stateful import run_state_machine_as_test

from support import one_process
from support.histories import SEEN, Histories, history_settings


def test_random_histories_end_with_the_rows_of_a_plain_model(monkeypatch):
    one_process.install(monkeypatch)
    run_state_machine_as_test(seed(1)(Histories), settings=history_settings(6))
    assert SEEN["kills"] and SEEN["races"]
