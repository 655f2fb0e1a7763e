//! Edits that keep an input's structure, and so get past its parser.

pub mod gguf;
pub mod json;
mod template;

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;

use crate::{one_in, pick};

/// Numbers at the edges of types, limits, blocks and tiles.
#[rustfmt::skip]
const INTEGERS: [u64; 20] = [
    0, 1, 2, 3, 24, 31, 32, 64, 96, 128, 256, 4096, 1 << 16, 1 << 20, 1 << 24, (1 << 24) + 1,
    1 << 31, u32::MAX as u64, 1 << 63, u64::MAX,
];
const FLOATS: [f64; 12] =
    [0.0, -1.0, 0.5, 1.0, 1.0000001, 1e-45, 2e-38, 1e-9, 7e4, 1e19, 3e38, 1e308];

/// The body of a target's mutator. Now and then it starts afresh with `seed`, or lets libFuzzer
/// edit the bytes. Otherwise it uses `edit`, which gives `None` for an input that it cannot parse.
pub fn mutator(
    (data, size, max_size, random_seed): (&mut [u8], usize, usize, u32),
    seed: impl FnOnce(&mut Rng) -> Option<Vec<u8>>,
    edit: impl FnOnce(&mut Rng, &[u8]) -> Option<Vec<u8>>,
) -> usize {
    let rng = &mut Rng::with_seed(random_seed.into());
    let input = match rng.u32(..10) {
        0 => seed(rng),
        1 => None,
        _ => edit(rng, &data[..size]).or_else(|| rng.bool().then(|| seed(rng))?),
    };
    match input.filter(|input| input.len() <= max_size) {
        Some(input) => {
            data[..input.len()].copy_from_slice(&input);
            input.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
}

/// The entries of a libFuzzer dictionary that has no escapes.
pub fn words(dictionary: &str) -> Vec<&str> {
    dictionary.lines().filter_map(|line| line.strip_prefix('"')?.strip_suffix('"')).collect()
}

/// A neighbour of `old`, or an edge.
pub fn integer(rng: &mut Rng, old: u64) -> u64 {
    match rng.bool() {
        true => pick(rng, &[old.wrapping_add(1), old.wrapping_sub(1), old << 1, old >> 1]),
        false => pick(rng, &INTEGERS),
    }
}

/// One of libFuzzer's own edits.
pub fn bytes(old: &[u8]) -> Vec<u8> {
    let mut new = old.to_vec();
    let room = old.len() + 64;
    new.resize(room, 0);
    let len = fuzzer_mutate(&mut new, old.len(), room);
    new.truncate(len);
    new
}

fn text(rng: &mut Rng, old: &str, words: &[&str]) -> String {
    let at = old.floor_char_boundary(rng.usize(..=old.len()));
    match rng.u32(..4) {
        _ if old.contains("{%") && rng.bool() => template::statement(rng) + old,
        0 => pick(rng, words).to_owned(),
        1 => [&old[..at], pick(rng, words), &old[at..]].concat(),
        _ if one_in(rng, 8) => old[..at].repeat(pick(rng, &[0, 1, 2, 100])),
        _ => String::from_utf8_lossy(&bytes(old.as_bytes())).into_owned(),
    }
}

/// Removes, repeats or changes an item.
fn list<T: Clone>(rng: &mut Rng, items: &mut Vec<T>, change: impl FnOnce(&mut Rng, &mut T)) {
    if items.is_empty() {
        return;
    }
    let at = rng.usize(..items.len());
    match rng.u32(..6) {
        0 => _ = items.remove(at),
        1 => items.push(items[at].clone()),
        2 => items[at] = pick(rng, items),
        _ => change(rng, &mut items[at]),
    }
}
