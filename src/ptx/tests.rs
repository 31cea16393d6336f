//! Runs small kernels.
