"""Runs small convolutional networks on one core, with kernels that LLVM compiles for this CPU."""
