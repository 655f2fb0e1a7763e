//! Building or editing a file in memory.

use std::io::Write;

use bytes::Bytes;

use crate::{Gguf, Metadata, Tensor, WriteError, Writer};

/// A file's contents, open to editing. One made from a [`Gguf`] shares its tensors' bytes.
///
/// ```no_run
/// # use trefoil_gguf::{Draft, Gguf};
/// let mut draft = Draft::from(&Gguf::open("model.gguf")?);
/// draft.metadata.set("general.name", "edited");
/// draft.remove_tensor("output.weight");
/// let edited = Gguf::from_bytes(draft.to_bytes()?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft {
    /// The keys and their values.
    pub metadata: Metadata,
    /// The tensors, in the order in which they are written.
    pub tensors: Vec<Tensor>,
}

impl Draft {
    /// Finds a tensor, to change it.
    pub fn tensor_mut(&mut self, name: &str) -> Option<&mut Tensor> {
        self.tensors.iter_mut().find(|tensor| tensor.name == name)
    }

    /// Takes a tensor out.
    pub fn remove_tensor(&mut self, name: &str) -> Option<Tensor> {
        let index = self.tensors.iter().position(|tensor| tensor.name == name)?;
        Some(self.tensors.remove(index))
    }

    /// Writes the file, and hands the output back.
    pub fn write<W: Write>(&self, out: W) -> Result<W, WriteError> {
        let directory: Vec<_> = self.tensors.iter().map(Tensor::info).collect();
        let mut writer = Writer::new(out, &self.metadata, &directory)?;
        for tensor in &self.tensors {
            writer.write_tensor(&tensor.name, &tensor.data)?;
        }
        writer.finish()
    }

    /// Writes the file to memory.
    pub fn to_bytes(&self) -> Result<Bytes, WriteError> {
        self.write(Vec::new()).map(Bytes::from)
    }
}

impl From<&Gguf> for Draft {
    fn from(gguf: &Gguf) -> Self {
        Self { metadata: gguf.metadata().clone(), tensors: gguf.tensors().to_vec() }
    }
}
