"""`emotionet sql` for spark-submit."""

from emotionet_jobs.cli import main

main("sql")
