//! Converts the fixtures, and models made from them.

mod k_quants;
mod metadata;
mod mixes;
mod models;
mod refusals;
mod support;
mod ternary;
