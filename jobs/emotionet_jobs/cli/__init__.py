"""The `emotionet` command."""

import logging
import signal
import sys


def main(*command: str) -> None:
    """Run the command line. A launcher for spark-submit names its own command."""
    from emotionet_jobs.cli.app import app
    from emotionet_jobs.cli.error_lines import explain, was_interrupted

    logging.disable(logging.ERROR)  # py4j logs a trace for each interrupted call, and Spark for each failed query
    try:
        app([*command, *sys.argv[1:]], prog_name="emotionet")
    except Exception as error:
        if was_interrupted(error):
            sys.exit(128 + signal.SIGINT)
        if (cause := explain(error)) is None:
            raise
        sys.exit(f"emotionet: {cause}")
