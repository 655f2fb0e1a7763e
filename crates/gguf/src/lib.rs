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
mod entry;
mod error;
mod file;
mod foreign;
mod header;
mod limits;
mod metadata;
mod outline;
mod part;
mod quoted;
mod split;
mod tensor;
mod tensor_size;
mod tensor_type;
mod value;
mod value_type;
mod writer;

pub use array::{Array, Strings};
pub use bytes::Bytes;
pub use draft::Draft;
pub use error::{Fault, GgufError, KeyError, TensorFault};
pub use file::Gguf;
pub use foreign::{Foreign, recognize};
pub use limits::MAX_TENSORS;
pub use metadata::{FromValue, Metadata};
pub use outline::{Outline, PartHeader};
pub use part::Part;
pub use split::{first_split_name, split_names};
pub use tensor::{Tensor, TensorInfo};
pub use tensor_size::SCALE_TRAILER_BYTES;
pub use tensor_type::TensorType;
pub use value::Value;
pub use value_type::ValueType;
pub use writer::{WriteError, Writer};
