"""How the scripts and the tests start the product, as a user would."""

import os
import sys
from pathlib import Path

import pyspark

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
EMOTIONET = BIN / "emotionet"
SPARK_HOME = Path(pyspark.__file__).parent
SPARK_SUBMIT = SPARK_HOME / "bin" / "spark-submit"

# As after `source .venv/bin/activate`.
ENVIRONMENT = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}


FROZEN = ROOT / "tests" / "frozen"  # what released versions wrote
