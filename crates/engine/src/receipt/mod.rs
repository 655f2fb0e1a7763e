//! Receipts: a record of a run, which any machine can check.
//!
//! ```
//! use trefoil::receipt::{Level, Verifier};
//! # let model = trefoil::Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny/relu2-i2_s.gguf"))?;
//! let mut request = trefoil::Request::text("It is a truth").max_tokens(8);
//! request.receipt = true;
//! let json = model.generate(request)?.finish()?.receipt().unwrap().to_json();
//!
//! let report = Verifier::default().replay_with(&model).verify(&json)?;
//! assert_eq!((report.level, report.failure), (Some(Level::Replay), None));
//! # Ok::<(), trefoil::Error>(())
//! ```

mod failure;
mod format_1;
mod model;
mod names;
mod pooled;
mod replay;
mod report;
#[cfg(test)]
mod tests;
mod values;
mod verify;
mod work;

pub use self::failure::Failure;
pub use self::report::{Level, Report, Verified};
pub use self::verify::Verifier;

pub use crate::types::receipt::{ARITHMETIC_VERSION, Receipt};
