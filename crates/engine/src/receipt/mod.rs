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

mod format;
mod names;
mod record;
mod replay;
mod verify;
mod work;

pub(crate) use self::format::Waste;
pub(crate) use self::record::{Pending, Run};
pub use self::verify::{Failure, Level, Report, Verifier};

/// The version of the arithmetic. It changes only with a release that changes some bit of some
/// logit, or some draw of the sampler.
pub const ARITHMETIC_VERSION: u32 = 1;

/// A record of one reply: the model, the tokens, all that decided them, and the work done.
///
/// It holds the prompt's tokens, so it is as private as the prompt. It serializes to the JSON that
/// `docs/receipt.schema.json` describes.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(transparent)]
pub struct Receipt(format::Document);

impl Receipt {
    /// The receipt as a file would hold it.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a receipt is plain data") + "\n"
    }
}
