//! Edits to one key or one tensor of a GGUF file.

use std::sync::LazyLock;

use fastrand::Rng;
use trefoil_gguf::{Bytes, Draft, Gguf, Metadata, TensorType, Value, ValueType};

use super::{FLOATS, integer, list, text, words};
use crate::seed::gguf::record_tilings;
use crate::seed::weights;
use crate::{one_in, pick};

/// More than libFuzzer is ever asked to take. An alignment can make a file gigabytes long.
const MAX_FILE_BYTES: usize = 1 << 18;
/// As f32, and in their upper halves as f16 or bf16: NaN, infinite, huge, subnormal and zero.
const POISONS: [u32; 8] =
    [u32::MAX, 0x7f80_0000, 0x7c00_7c00, 0x7f7f_7f7f, 0x7bff_7bff, 0x5f00_5f00, 0x0001_0001, 0];

static WORDS: LazyLock<Vec<&str>> =
    LazyLock::new(|| words(include_str!("../../dictionaries/model.dict")));

/// The file's bytes, unless the writer refuses it.
pub fn write(draft: &Draft) -> Option<Vec<u8>> {
    write_within(draft, MAX_FILE_BYTES)
}

/// The same, with another limit on its size.
pub fn write_within(draft: &Draft, max_bytes: usize) -> Option<Vec<u8>> {
    let mut file = vec![0; max_bytes];
    let spare = draft.write(&mut file[..]).ok()?.len();
    file.truncate(max_bytes - spare);
    Some(file)
}

/// Another valid GGUF file, if `file` is one.
pub fn edit(rng: &mut Rng, file: &[u8]) -> Option<Vec<u8>> {
    let mut draft = Draft::from(&Gguf::from_bytes(Bytes::copy_from_slice(file)).ok()?);
    match rng.u32(..10) {
        0..2 => add_key(rng, &mut draft.metadata),
        2..6 => edit_key(rng, &mut draft.metadata)?,
        _ => edit_tensor(rng, &mut draft)?,
    }
    write(&draft)
}

fn add_key(rng: &mut Rng, metadata: &mut Metadata) {
    let is_key = |word: &&str| word.starts_with(['.', 'g', 't', 's']) && word.contains('.');
    let key = pick(rng, &WORDS.iter().copied().filter(is_key).collect::<Vec<_>>());
    let architecture = metadata.get::<&str>("general.architecture").ok().flatten();
    let prefix = architecture.filter(|_| key.starts_with('.')).unwrap_or_default();
    metadata.set(format!("{prefix}{key}"), any(rng));
}

/// Changes or removes one key.
pub fn edit_key(rng: &mut Rng, metadata: &mut Metadata) -> Option<()> {
    let (key, old) = match metadata.value("tokenizer.chat_template") {
        Some(template) if one_in(rng, 3) => ("tokenizer.chat_template", template),
        _ => rng.choice(metadata.iter())?,
    };
    let key = key.to_owned();
    let new = match old {
        _ if one_in(rng, 12) => return metadata.remove(&key).map(drop),
        _ if one_in(rng, 12) => any(rng),
        Value::String(old) => text(rng, old, &WORDS).into(),
        Value::Array(array) if array.item_type() == ValueType::String => {
            let mut items: Vec<_> = array.iter().map(|item| item.to_string()).collect();
            list(rng, &mut items, |rng, item| *item = text(rng, item, &WORDS));
            items.into()
        }
        Value::Array(array) if array.item_type() == ValueType::F32 => {
            let mut items: Vec<f32> = metadata.require(&key).ok()?;
            list(rng, &mut items, |rng, item| *item = f32::from_bits(pick(rng, &POISONS)));
            items.into()
        }
        Value::Array(_) => {
            let mut items: Vec<i64> = metadata.require(&key).ok()?;
            list(rng, &mut items, |rng, item| *item = integer(rng, *item as u64) as i64);
            items.into()
        }
        _ => match old.as_integer() {
            Some(old) => integer(rng, old as u64).into(),
            None => pick(rng, &FLOATS).into(),
        },
    };
    metadata.set(key, new);
    Some(())
}

fn any(rng: &mut Rng) -> Value {
    match rng.u32(..9) {
        0 => rng.bool().into(),
        1 | 2 => (integer(rng, 4) as u32).into(),
        3 => (integer(rng, 0) as i64).into(),
        4 | 5 => pick(rng, &FLOATS).into(),
        6 => f32::from_bits(pick(rng, &POISONS)).into(),
        7 => vec![rng.u8(..); pick(rng, &[0, 3, 100])].into(),
        _ => pick(rng, &WORDS).into(),
    }
}

fn edit_tensor(rng: &mut Rng, draft: &mut Draft) -> Option<()> {
    let at = rng.choice(0..draft.tensors.len())?;
    let tensor = &mut draft.tensors[at];
    let name = tensor.name.clone();
    let mut shape = tensor.shape.clone();
    match rng.u32(..10) {
        0 => list(rng, &mut draft.tensors, |rng, it| it.name = text(rng, &it.name, &WORDS)),
        1 => {
            list(rng, &mut shape, |rng, size| *size = integer(rng, *size as u64) as usize);
            *tensor = weights::tensor(rng, &name, tensor.ty, &shape)?;
        }
        2 => {
            let module = name.strip_suffix("weight")?;
            let (name, len) = match rng.u32(..3) {
                0 => (format!("{module}bias"), *shape.last()?),
                1 => (format!("{module}scale"), 1),
                _ => ("rope_freqs.weight".to_owned(), pick(rng, &[1, 3, 8, 16, 17])),
            };
            draft.tensors.push(weights::tensor(rng, &name, TensorType::F32, &[len])?);
        }
        3..6 => retype(rng, draft, at)?,
        _ => {
            let mut data = tensor.data.to_vec();
            poison(rng, &mut data);
            tensor.data = data.into();
        }
    }
    Some(())
}

/// Makes the tensor at this index a random one of another type.
pub fn retype(rng: &mut Rng, draft: &mut Draft, at: usize) -> Option<()> {
    let tensor = &mut draft.tensors[at];
    let types = [(); 8].map(|()| pick(rng, &TensorType::ALL));
    *tensor =
        types.into_iter().find_map(|ty| weights::tensor(rng, &tensor.name, ty, &tensor.shape))?;
    record_tilings(rng, draft);
    Some(())
}

/// Overwrites one float, a ternary tensor's scale, or a long run.
pub fn poison(rng: &mut Rng, data: &mut [u8]) {
    let words = data.as_chunks_mut().0;
    let start = if rng.bool() { words.len().saturating_sub(8) } else { rng.usize(..=words.len()) };
    let (start, len) = pick(rng, &[(start, 1), (start, 1), (start, 64), (0, usize::MAX)]);
    let poison = pick(rng, &POISONS).to_le_bytes();
    words[start..].iter_mut().take(len).for_each(|word| *word = poison);
}
