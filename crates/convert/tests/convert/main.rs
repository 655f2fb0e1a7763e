//! Converts the fixtures, and models made from them.

mod metadata;
mod models;
mod refusals;
mod support;
mod ternary;
