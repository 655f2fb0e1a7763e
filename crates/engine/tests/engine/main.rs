//! The library as its users call it.

mod allocation;
mod audits;
mod constraints;
mod families;
mod faults;
mod gemma3;
mod generation;
mod invariance;
mod layering;
mod mutations;
mod receipts;
mod recurrence;
mod references;
mod retrieval;
mod retrieval_receipts;
mod rotation;
mod scheduling;
#[path = "../../../../tests/scripted.rs"]
mod scripted;
mod smollm2;
mod snapshots;
mod support;
mod tools;
mod windows;
