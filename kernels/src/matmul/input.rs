//! One token's activations, in the forms that matrix kernels take.

use bytemuck::{Pod, Zeroable, must_cast};

use super::float::panel::sort_into_chains;
use crate::elementwise::math::{ROUNDER, max_magnitude_bits, round};
use crate::simd::{Bytes, Simd};
use crate::{Aligned, Column, LANES, NotFinite};

/// Int8 rows are padded with zeros to a multiple of this, so that kernels need no tail loop.
pub(crate) const INT8_PADDING: usize = 256;

/// The activations that share a scale in [`InputFormat::Int8Blocks`].
pub(crate) const BLOCK_LEN: usize = 32;

/// The activations that share a scale in [`InputFormat::Int8Groups`].
pub(crate) const GROUP_LEN: usize = 128;

/// The largest activation in a group. With one to spare, adding a weight to it still fits a byte.
const GROUP_MAX: f32 = 126.0;

/// How activations are rounded and packed for a product. The choice changes the result, so it is
/// made once, at load, and a [`crate::Matrix`] carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    /// f32, as they are.
    Floats,
    /// int8 with one scale a token, as BitNet was trained.
    Int8,
    /// int8 with one scale for each 32 values, which suits models that were trained in floats.
    Int8Blocks,
    /// int8 within ±126, with one scale for each 128 values. That is enough for activations that
    /// were rotated, and ternary weights with a scale for each 128 multiply them as fast as I2_S.
    Int8Groups,
}

impl InputFormat {
    const COUNT: usize = Self::Int8Groups as usize + 1;

    /// A short name, for messages and receipts.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Floats => "f32",
            Self::Int8 => "int8",
            Self::Int8Blocks => "int8_blocks",
            Self::Int8Groups => "int8_groups",
        }
    }
}

/// Activations within ±127 that stand for `value × scale`.
#[derive(Clone, Default)]
pub(crate) struct Int8Row {
    /// Signed, but kept as bytes, which is how vectors load them.
    pub(crate) values: Aligned<u8>,
    pub(crate) scale: f32,
    /// The sum of the values. Codes are weights plus an offset, which this takes back out.
    pub(crate) sum: i32,
}

/// 32 activations within ±127 that stand for `value × scale`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Int8Block {
    pub(crate) values: [u8; BLOCK_LEN],
    pub(crate) scale: f32,
    /// The sum of the values, as in [`Int8Row`].
    pub(crate) sum: i32,
    /// The same for each 16 values, for layouts with two scales in a block.
    pub(crate) half_sums: [i32; 2],
    /// `sum × scale`, which is what a weight block's minimum multiplies.
    pub(crate) total: f32,
    pub(crate) half_totals: [f32; 2],
    /// Fills a cache line.
    padding: u32,
}

/// 128 activations within ±126 that stand for `value × scale`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Int8Group {
    pub(crate) values: [u8; GROUP_LEN],
    pub(crate) scale: f32,
    /// Minus the sum of the values. Codes are weights plus one, which adding this undoes.
    pub(crate) offset: i32,
    /// The same for the first 64 values.
    pub(crate) first_half_offset: i32,
    /// What takes the place of `offset` where columns are multiplied in pairs: the sum of the
    /// values, less that of `(values[i] + 128) × values[i + 64]`.
    pub(crate) pair_offset: i32,
}

impl Int8Group {
    /// Values `4 × index` to `4 × index + 3`.
    #[inline(always)]
    pub(crate) fn quad(&self, index: usize) -> [u8; 4] {
        self.values.as_chunks().0[index]
    }
}

/// Transposes each 16 columns as a 4 × 4 square. Doing so twice changes nothing.
pub(crate) const fn transposed(column: usize) -> usize {
    column / 16 * 16 + column % 4 * 4 + column / 4 % 4
}

/// The shuffle that leaves 16 bytes [`transposed`].
const ORDER: Bytes = {
    let mut order = [0; _];
    let mut i = 0;
    while i < 16 {
        order[i] = transposed(i) as u8;
        i += 1;
    }
    order
};

/// A token as blocks or groups, in both of the column orders that layouts read.
#[derive(Clone)]
struct BlockRow<B> {
    in_order: Aligned<B>,
    /// The same blocks with their values [`transposed`], for layouts that put neighbours in one
    /// byte: reordering a token once saves reordering every row.
    transposed: Aligned<B>,
}

impl<B> Default for BlockRow<B> {
    fn default() -> Self {
        Self { in_order: Aligned::default(), transposed: Aligned::default() }
    }
}

impl<B: Pod> BlockRow<B> {
    #[inline(always)]
    fn get(&self, transposed: bool) -> &[B] {
        if transposed { &self.transposed } else { &self.in_order }
    }

    fn copy_from(&mut self, other: &Self) {
        self.in_order.copy_from(&other.in_order);
        self.transposed.copy_from(&other.transposed);
    }

    /// Fills `transposed` from `in_order`.
    #[inline(always)]
    fn transpose<S: Simd>(&mut self, s: S, values_of: impl Fn(&mut B) -> &mut [u8]) {
        let order = s.load_bytes(&ORDER);
        let copies = self.transposed.resize(self.in_order.len());
        for (copy, block) in copies.iter_mut().zip(&*self.in_order) {
            *copy = *block;
            for square in values_of(copy).as_chunks_mut::<16>().0 {
                *square = s.to_bytes(s.shuffle(square, order)).as_chunks().0[0];
            }
        }
    }
}

/// One token's activations, in each format that was last prepared for it.
#[derive(Clone, Default)]
pub struct Input {
    /// Padded with zeros to whole vectors.
    pub(crate) floats: Aligned<f32>,
    /// The same values, for a panel of float weights.
    pub(super) chains: Aligned<Column>,
    pub(crate) int8: Int8Row,
    blocks: BlockRow<Int8Block>,
    groups: BlockRow<Int8Group>,
    /// How many values each format was prepared from.
    lens: [usize; InputFormat::COUNT],
}

impl Input {
    /// How many values were last prepared in this format.
    pub(super) fn len(&self, format: InputFormat) -> usize {
        self.lens[format as usize]
    }

    /// The blocks of [`InputFormat::Int8Blocks`], in order or [`transposed`].
    #[inline(always)]
    pub(super) fn blocks(&self, transposed: bool) -> &[Int8Block] {
        self.blocks.get(transposed)
    }

    /// The groups of [`InputFormat::Int8Groups`], in order or [`transposed`].
    #[inline(always)]
    pub(super) fn groups(&self, transposed: bool) -> &[Int8Group] {
        self.groups.get(transposed)
    }

    /// Becomes `other`, as far as this format goes.
    pub fn copy_from(&mut self, other: &Self, format: InputFormat) {
        self.lens[format as usize] = other.len(format);
        match format {
            InputFormat::Floats => {
                self.floats.copy_from(&other.floats);
                self.chains.copy_from(&other.chains);
            }
            InputFormat::Int8 => {
                self.int8.values.copy_from(&other.int8.values);
                self.int8.scale = other.int8.scale;
                self.int8.sum = other.int8.sum;
            }
            InputFormat::Int8Blocks => self.blocks.copy_from(&other.blocks),
            InputFormat::Int8Groups => self.groups.copy_from(&other.groups),
        }
    }

    /// Writes the values that a kernel sees in this format, rounding included.
    pub fn read(&self, format: InputFormat, out: &mut [f32]) {
        assert_eq!(self.len(format), out.len());
        let scaled = |out: &mut [f32], values: &[u8], scale: f32| {
            out.iter_mut()
                .zip(values)
                .for_each(|(out, &value)| *out = f32::from(value as i8) * scale);
        };
        match format {
            InputFormat::Floats => out.copy_from_slice(&self.floats[..out.len()]),
            InputFormat::Int8 => scaled(out, &self.int8.values, self.int8.scale),
            InputFormat::Int8Blocks => {
                for (out, block) in out.chunks_mut(BLOCK_LEN).zip(self.blocks(false)) {
                    scaled(out, &block.values, block.scale);
                }
            }
            InputFormat::Int8Groups => {
                for (out, group) in out.chunks_mut(GROUP_LEN).zip(self.groups(false)) {
                    scaled(out, &group.values, group.scale);
                }
            }
        }
    }
}

/// Stores `values` in `input` in the given format.
pub(crate) fn prepare<S: Simd>(
    values: &[f32],
    format: InputFormat,
    input: &mut Input,
) -> Result<(), NotFinite> {
    input.lens[format as usize] = values.len();
    S::enter(
        #[inline(always)]
        |s| {
            let max = f32::from_bits(max_magnitude_bits(values));
            if !max.is_finite() {
                return Err(NotFinite);
            }
            match format {
                InputFormat::Floats => {
                    let floats = input.floats.resize(values.len().next_multiple_of(LANES));
                    floats[..values.len()].copy_from_slice(values);
                    floats[values.len()..].fill(0.0);
                    sort_into_chains(s, floats.as_chunks().0, &mut input.chains);
                }
                InputFormat::Int8 => {
                    let row = &mut input.int8;
                    let out = row.values.resize(values.len().next_multiple_of(INT8_PADDING));
                    out[values.len()..].fill(0);
                    let factor = token_factor(max);
                    row.sum = quantize(values, factor, out);
                    row.scale = 1.0 / factor;
                }
                InputFormat::Int8Blocks => {
                    let blocks = values.as_chunks().0;
                    let row = &mut input.blocks;
                    for (out, block) in row.in_order.resize(blocks.len()).iter_mut().zip(blocks) {
                        quantize_block(s, block, out);
                    }
                    row.transpose(s, |block| &mut block.values);
                }
                InputFormat::Int8Groups => {
                    let groups = values.as_chunks().0;
                    let row = &mut input.groups;
                    for (out, group) in row.in_order.resize(groups.len()).iter_mut().zip(groups) {
                        quantize_group(group, out);
                    }
                    row.transpose(s, |group| &mut group.values);
                }
            }
            Ok(())
        },
    )
}

/// What takes a token's largest magnitude to 127, with the floor that BitNet was trained with.
#[inline(always)]
fn token_factor(max: f32) -> f32 {
    127.0 / max.max(1e-5)
}

/// The largest magnitude, with a floor that keeps the factor finite and products of scales normal.
#[inline(always)]
fn block_max(values: &[f32]) -> f32 {
    f32::from_bits(max_magnitude_bits(values)).max(1e-20)
}

#[inline(always)]
fn quantize_group(values: &[f32; GROUP_LEN], out: &mut Int8Group) {
    const HALF: usize = GROUP_LEN / 2;
    let max = block_max(values);
    let factor = GROUP_MAX / max;
    out.scale = max / GROUP_MAX;
    out.first_half_offset = -quantize(&values[..HALF], factor, &mut out.values[..HALF]);
    out.offset = out.first_half_offset - quantize(&values[HALF..], factor, &mut out.values[HALF..]);
    let mut products = 0;
    for i in 0..HALF {
        products += i32::from(out.values[i] ^ 0x80) * i32::from(out.values[HALF + i] as i8);
    }
    out.pair_offset = -out.offset - products;
}

#[inline(always)]
fn quantize_block<S: Simd>(s: S, values: &[f32; BLOCK_LEN], out: &mut Int8Block) {
    let max = block_max(values);
    let factor = 127.0 / max;
    // The compiler would unroll a loop this short, and leave it scalar.
    for half in 0..2 {
        let scaled = s.mul(s.load(&values.as_chunks().0[half]), s.splat(factor));
        let shifted = s.add(scaled, s.splat(ROUNDER));
        out.values.as_chunks_mut().0[half] = s.low_bytes(must_cast(shifted));
        out.half_sums[half] = round(s.sum(s.add(shifted, s.splat(-ROUNDER))));
    }
    out.scale = max / 127.0;
    out.sum = out.half_sums[0] + out.half_sums[1];
    out.total = out.sum as f32 * out.scale;
    out.half_totals = [out.half_sums[0] as f32 * out.scale, out.half_sums[1] as f32 * out.scale];
}

/// Rounds each `value × factor` to a signed byte, and returns their sum.
#[inline(always)]
fn quantize(values: &[f32], factor: f32, out: &mut [u8]) -> i32 {
    let mut sum = 0;
    for (out, value) in out.iter_mut().zip(values) {
        let rounded = round(value * factor);
        *out = rounded as u8;
        sum += rounded;
    }
    sum
}
