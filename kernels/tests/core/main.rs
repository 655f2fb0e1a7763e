//! Holds every instruction set to the scalar kernels' bits, and those to plain formulas in f64.
//!
//! These tests also run under emulators, so their shapes are as small as the code paths allow.

mod attention;
mod delta_net;
mod matrices;
mod plans;
mod quantizing;
mod roll_call;
mod screen;
mod sparse;
#[path = "../support/mod.rs"]
mod support;
mod vectors;
mod weights;
