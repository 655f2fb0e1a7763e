//! Rounds a matrix of floats to its new layout, on every core.

use half::f16;
use half::slice::HalfFloatSliceExt;
use trefoil_kernels::{Layout, NotFinite, quantize};
use trefoil_model::Weight;

use crate::encode::Emit;
use crate::error::Failure;
use crate::order::Order;
use crate::rows::read_floats;
use crate::{Refusal, blocks, parallel};

/// About how many weights a thread takes at a time.
const PIECE: usize = 1 << 16;

/// Appends a row of finite weights, unless they overflow.
pub(crate) type Encoder = fn(&[f32], &mut Vec<u8>) -> Result<(), NotFinite>;

/// How floats are rounded to `layout`, if they ever are.
pub(crate) fn encoder(layout: Layout) -> Option<Encoder> {
    Some(match layout {
        Layout::F16 => to_f16,
        Layout::Q8_0 => quantize::q8_0,
        Layout::Q4_0 => quantize::q4_0,
        Layout::Q5_0 => blocks::q5_0,
        Layout::Q5_1 => blocks::q5_1,
        Layout::Q4_K => blocks::q4_k,
        Layout::Q5_K => blocks::q5_k,
        Layout::Q6_K => blocks::q6_k,
        _ => return None,
    })
}

pub(crate) fn write(
    weight: &Weight,
    order: Order,
    encode: Encoder,
    threads: usize,
    emit: Emit,
) -> Result<(), Failure> {
    let rows_in_piece = PIECE.div_ceil(weight.cols());
    let piece = |index: usize| {
        let mut floats = vec![0.0; weight.cols()];
        let mut bytes = Vec::new();
        let rows = (index * rows_in_piece..weight.rows()).take(rows_in_piece);
        for row in rows.map(|row| order.source(row)) {
            read_floats(weight, row, &mut floats)?;
            encode(&floats, &mut bytes).map_err(|NotFinite| {
                let largest = floats.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs()));
                Refusal::Overflow { row, weight: largest.unwrap_or_default() }
            })?;
        }
        Ok::<_, Refusal>(bytes)
    };
    let pieces = weight.rows().div_ceil(rows_in_piece);
    parallel::in_order(threads, pieces, piece, |bytes| Ok(emit(&bytes?)?))
}

fn to_f16(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    let mut halves = vec![f16::ZERO; weights.len()];
    halves.convert_from_f32_slice(weights);
    out.extend(halves.iter().flat_map(|half| half.to_le_bytes()));
    if halves.iter().all(|half| half.is_finite()) { Ok(()) } else { Err(NotFinite) }
}
