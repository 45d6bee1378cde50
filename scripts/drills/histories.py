"""Takes lakes through random histories of commands, kills and races.

usage: python scripts/drills/histories.py [COUNT [SEED]]
"""

import sys

import hypothesis
import pytest
from hypothesis.stateful import run_state_machine_as_test

from emotionet_jobs.terminal import progress
from support import one_process
from support.histories import SEEN, Histories, history_settings

if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:], *["200", "0"][len(sys.argv) - 1 :]])
    one_process.install(pytest.MonkeyPatch())
    progress.console.quiet = True
    try:
        run_state_machine_as_test(hypothesis.seed(seed)(Histories), settings=history_settings(count))
        print("All agreed with the model.")
    finally:
        print(dict(SEEN))
