//! Rounds floats to Q4_K, Q5_K, Q6_K, Q5_0 and Q5_1.
//!
//! Each type proposes scales that it can store, and `search` keeps those with the least error. Only
//! operations that IEEE 754 defines to the bit are used, in a fixed order, so every CPU writes the
//! same bytes.
//!
//! The encoders take whole blocks of finite weights. They fail if a scale would overflow f16.

mod k_quants;
mod q5;
mod search;

pub(crate) use k_quants::{q4_k, q5_k, q6_k};
pub(crate) use q5::{q5_0, q5_1};
