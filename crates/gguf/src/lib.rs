//! A checked, zero-copy GGUF reader and a streaming writer.
//!
//! A GGUF file is a header (metadata, then a directory of tensors) followed by the tensors' bytes.
//! [`Gguf`] checks the header and lends out everything large as slices of the mapped file.
//! [`Writer`] streams a new file; [`Draft`] builds or edits one in memory.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.
//!
//! ```
//! use trefoil_gguf::{Draft, Gguf, Tensor, TensorType};
//!
//! let mut draft = Draft::default();
//! draft.metadata.set("llama.block_count", 2u32);
//! draft.tensors.push(Tensor::new("norm", TensorType::F32, [4], vec![0; 16]));
//!
//! let gguf = Gguf::from_bytes(draft.to_bytes()?)?;
//! assert_eq!(gguf.metadata().require::<usize>("llama.block_count")?, 2);
//! assert_eq!(gguf.tensor("norm").unwrap().data.len(), 16);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod array;
mod clash;
mod cursor;
mod draft;
mod error;
mod file;
mod foreign;
mod header;
mod limits;
mod metadata;
mod split;
mod tensor;
mod tensor_type;
mod value;
mod writer;

pub use array::{Array, Strings};
pub use bytes::Bytes;
pub use draft::Draft;
pub use error::{Fault, GgufError, TensorFault};
pub use file::{Gguf, Part};
pub use foreign::{Foreign, recognize};
pub use limits::MAX_TENSORS;
pub use metadata::{FromValue, KeyError, Metadata};
pub use split::{first_split_name, split_names};
pub use tensor::{Tensor, TensorInfo};
pub use tensor_type::{SCALE_TRAILER_BYTES, TensorType};
pub use value::{Value, ValueType};
pub use writer::{WriteError, Writer};

const MAGIC: &[u8] = b"GGUF";
