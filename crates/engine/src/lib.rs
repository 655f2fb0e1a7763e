//! Run ternary and quantized language models on CPUs.
