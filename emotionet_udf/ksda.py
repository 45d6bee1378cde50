"""The public home of `KSDA`, for use on your own features."""

from emotionet_udf.learning.ksda import KSDA

__all__ = ["KSDA"]
