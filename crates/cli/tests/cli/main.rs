//! Tests that run the binary.

mod chat;
mod convert;
mod flags;
#[cfg(feature = "hub")]
mod hub;
mod infer;
mod inputs;
mod measures;
#[cfg(unix)]
mod process;
mod receipts;
mod support;
