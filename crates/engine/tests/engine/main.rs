//! The library as its users call it.

mod allocation;
mod constraints;
mod faults;
mod generation;
mod invariance;
mod mutations;
mod receipts;
mod references;
mod scheduling;
mod smollm2;
mod support;
