//! Tests that run the binary.

mod batch;
mod cache;
mod chat;
mod convert;
mod embed;
mod flags;
mod help;
#[cfg(feature = "hub")]
mod hub;
mod infer;
mod inputs;
mod measures;
mod models;
#[cfg(unix)]
mod outputs;
#[cfg(unix)]
mod process;
mod receipts;
mod run;
#[path = "../../../../tests/scripted.rs"]
mod scripted;
#[cfg(unix)]
mod serve;
mod support;
mod thinking;
mod turns;
