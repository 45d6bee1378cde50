"""From a video to steady series of AUs, with no Spark."""
