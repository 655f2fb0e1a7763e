//! Block-quantized weights: rows that are runs of blocks, each with scales of its own.
//!
//! Every lane holds a different row, so a format's decoder reads like scalar code for one block,
//! and no sum ever crosses lanes. It emits [`format::Group`]s of 32 columns, which [`gemv()`]
//! multiplies at once, and which [`gemm()`] and [`expand`] first keep in a panel.

mod codebooks;
mod dot;
mod format;
mod gemm;
mod gemv;
pub(crate) mod i_quants;
pub(crate) mod k_quants;
pub(crate) mod low_bit;
mod panel;
pub(crate) mod plain;
mod scales;

pub(crate) use format::{Format, sixteen_rows};
pub(crate) use gemm::gemm;
pub(crate) use gemv::{gemv, gemv_max_tokens};
pub(crate) use panel::expand;
pub(crate) use scales::{check_scales, scale_bytes};
