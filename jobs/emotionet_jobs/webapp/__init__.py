"""`emotionet serve`: the lake in a browser, with no Spark."""
