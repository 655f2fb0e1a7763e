use std::path::{Path, PathBuf};

use trefoil_gguf::{Fault, Gguf, GgufError, TensorFault};

pub(crate) const F32: u32 = 0;

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/tiny").join(name)
}

pub(crate) fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&(text.as_ref().len() as u64).to_le_bytes(), text.as_ref()].concat()
}

pub(crate) fn array(item_type: u32, len: u64, items: &[u8]) -> Vec<u8> {
    [&item_type.to_le_bytes()[..], &len.to_le_bytes(), items].concat()
}

/// Spells a file out as the GGUF specification does, without our writer or its checks.
#[derive(Default)]
pub(crate) struct Raw {
    keys: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
}

impl Raw {
    pub(crate) fn key(mut self, name: &str, ty: u32, value: &[u8]) -> Self {
        self.keys.push([&string(name)[..], &ty.to_le_bytes(), value].concat());
        self
    }

    pub(crate) fn tensor(mut self, name: &str, shape: &[u64], ty: u32, offset: u64) -> Self {
        let mut entry = string(name);
        entry.extend((shape.len() as u32).to_le_bytes());
        entry.extend(shape.iter().flat_map(|n| n.to_le_bytes()));
        entry.extend(ty.to_le_bytes());
        entry.extend(offset.to_le_bytes());
        self.tensors.push(entry);
        self
    }

    /// The header, padding, and `data_len` bytes that count up from zero.
    pub(crate) fn bytes(&self, data_len: usize) -> Vec<u8> {
        let mut file = b"GGUF\x03\0\0\0".to_vec();
        file.extend((self.tensors.len() as u64).to_le_bytes());
        file.extend((self.keys.len() as u64).to_le_bytes());
        file.extend(self.keys.iter().chain(&self.tensors).flatten());
        file.resize(file.len().next_multiple_of(32), 0);
        file.extend((0..data_len).map(|n| n as u8));
        file
    }

    pub(crate) fn open(&self, data_len: usize) -> Gguf {
        Gguf::from_bytes(self.bytes(data_len).into()).unwrap()
    }

    pub(crate) fn fault(&self, data_len: usize) -> Fault {
        fault(self.bytes(data_len))
    }

    pub(crate) fn tensor_fault(&self, data_len: usize) -> (String, TensorFault) {
        match self.fault(data_len) {
            Fault::Tensor { name, fault } => (name, fault),
            other => panic!("not about a tensor: {other}"),
        }
    }
}

pub(crate) fn fault(bytes: impl Into<trefoil_gguf::Bytes>) -> Fault {
    match Gguf::from_bytes(bytes.into()) {
        Err(GgufError::Invalid { fault, .. }) => fault,
        other => panic!("expected a fault, got {other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_says(error: impl ToString, words: &[&str]) {
    let message = error.to_string();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}
