//! SIMD kernels for quantized language models, with the same bits on every CPU.
