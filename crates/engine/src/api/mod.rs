//! What callers hold: a model, its sequences and its replies in progress.

mod generation;
mod info;
mod model;
mod outline;
mod retrieval;
mod sequence;
mod source;

pub use self::generation::Generation;
pub use self::info::{Info, TensorInfo};
pub use self::model::{LazyModel, Model};
pub use self::outline::Outline;
pub use self::sequence::Sequence;
