//! Repacks a ternary matrix. No trit changes, and a scale loses at most what f16 cannot hold.

use std::ops::Range;

use half::f16;
use trefoil_gguf::SCALE_TRAILER_BYTES;
use trefoil_kernels::{Layout, i2s, ternary};
use trefoil_load::Problem;
use trefoil_model::Weight;

use crate::Refusal;
use crate::encode::Emit;
use crate::error::Failure;
use crate::plan::PlannedMatrix;
use crate::rows::{GROUP, TernaryRow};

/// The most that rounding to f16 changes a number within its normal range.
const MAX_SCALE_ERROR: f32 = 1.0 / 2048.0;

/// What was lost by rounding the scales of ternary matrices to f16.
#[derive(Default)]
pub(crate) struct Rounding {
    matrices: usize,
    largest_error: f32,
}

impl Rounding {
    pub(crate) fn note(&self) -> Option<String> {
        let Self { matrices, largest_error } = self;
        (*matrices > 0).then(|| {
            format!(
                "The scales of {matrices} of the matrices were rounded to f16, by at most \
                 {largest_error:.1e} of their value. No trit changed."
            )
        })
    }
}

/// The one scale that several groups must share. Groups of zeros fit any.
#[derive(Default)]
struct SharedScale(Option<f32>);

impl SharedScale {
    fn include(&mut self, row: &mut TernaryRow, groups: Range<usize>) -> Result<(), Refusal> {
        for (trits, &scale) in
            row.trits.chunks_mut(GROUP).skip(groups.start).zip(&row.scales[groups])
        {
            if scale == 0.0 {
                trits.fill(0);
            } else if self.0 != Some(scale)
                && trits.iter().any(|&trit| trit != 0)
                && let Some(first) = self.0.replace(scale)
            {
                return Err(Refusal::Scales { row: row.index, first, second: scale });
            }
        }
        Ok(())
    }
}

fn refuse_code_3(row: &TernaryRow) -> Result<(), Refusal> {
    if row.trits.contains(&2) { Err(Refusal::Code3 { row: row.index }) } else { Ok(()) }
}

/// Writes I2_S, TL1 or TL2.
pub(crate) fn with_one_scale(
    planned: &PlannedMatrix,
    weight: &Weight,
    emit: Emit,
) -> Result<(), Failure> {
    let rows = weight.rows();
    let cols = weight.cols();
    let mut row = TernaryRow::new(cols);
    let mut shared = SharedScale::default();
    let mut read = |index, trits: &mut [i8]| {
        row.read(weight, planned.order.source(index))?;
        shared.include(&mut row, 0..cols.div_ceil(GROUP))?;
        trits.copy_from_slice(&row.trits);
        refuse_code_3(&row)
    };
    // The packers cannot stop midway, so after a refusal they get zeros.
    let mut outcome = Ok(());
    let mut fill = |index, trits: &mut [i8]| {
        if outcome.is_ok() {
            outcome = read(index, trits);
        }
        if outcome.is_err() {
            trits.fill(0);
        }
    };
    let packed = match planned.layout {
        Layout::I2s => Ok(pack_i2s(rows, cols, &mut fill)),
        tables => ternary::pack(tables, rows, cols, 0.0, &mut fill),
    };
    outcome?;
    let name = planned.weight.name().to_owned();
    let mut bytes = packed.map_err(|cause| Failure::Damaged(Problem::Matrix { name, cause }))?;
    // The scale is known only now that every row has been seen.
    let trailer = bytes.len() - SCALE_TRAILER_BYTES;
    bytes[trailer..][..size_of::<f32>()].copy_from_slice(&shared.0.unwrap_or(0.0).to_le_bytes());
    Ok(emit(&bytes)?)
}

/// In a file, unlike in memory, runs straddle rows.
fn pack_i2s(rows: usize, cols: usize, mut fill: impl FnMut(usize, &mut [i8])) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(rows * cols / 4 + SCALE_TRAILER_BYTES);
    let mut pending = Vec::new();
    for row in 0..rows {
        let start = pending.len();
        pending.resize(start + cols, 0);
        fill(row, &mut pending[start..]);
        let whole = pending.len() / i2s::RUN * i2s::RUN;
        i2s::pack(&pending[..whole], &mut bytes);
        pending.drain(..whole);
    }
    bytes.extend([0; SCALE_TRAILER_BYTES]);
    bytes
}

/// Writes ternary weights in a layout whose scales are f16.
pub(crate) fn in_blocks(
    planned: &PlannedMatrix,
    weight: &Weight,
    rounding: &mut Rounding,
    emit: Emit,
) -> Result<(), Failure> {
    let cols = weight.cols();
    let block = planned.layout.block().map_or(GROUP, |(len, _)| len.max(GROUP));
    let mut row = TernaryRow::new(cols);
    let mut bytes = Vec::new();
    let mut largest_error = 0f32;
    // A block of zeros gets the scale 0, as in llama.cpp. Among these types it keeps its own, since
    // Q2_0 runs fastest where each two blocks have the same.
    let keeps_scales = [weight.layout(), planned.layout]
        .iter()
        .all(|layout| matches!(layout, Layout::Q2_0 | Layout::Pq2_0 | Layout::Ptq1_0));
    for index in 0..weight.rows() {
        row.read(weight, planned.order.source(index))?;
        if matches!(planned.layout, Layout::Tq1_0 | Layout::Tq2_0 | Layout::Ptq1_0) {
            refuse_code_3(&row)?;
        }
        bytes.clear();
        for start in (0..cols).step_by(block) {
            let end = cols.min(start + block);
            let mut shared = SharedScale::default();
            shared.include(&mut row, start / GROUP..end.div_ceil(GROUP))?;
            let scale_of_zeros = if keeps_scales { row.scales[start / GROUP] } else { 0.0 };
            let exact = shared.0.unwrap_or(scale_of_zeros);
            let scale = f16::from_f32(exact);
            if scale.to_f32() != exact {
                largest_error = largest_error.max(((scale.to_f32() - exact) / exact).abs());
                if largest_error > MAX_SCALE_ERROR || !exact.is_finite() {
                    return Err(Refusal::ScaleRange(exact).into());
                }
            }
            let trits = &row.trits[start..end];
            if planned.layout == Layout::F16 && (scale + scale).is_infinite() && trits.contains(&2)
            {
                return Err(Refusal::Overflow { row: row.index, weight: 2.0 * exact }.into());
            }
            pack_block(planned.layout, trits, scale, &mut bytes);
        }
        emit(&bytes)?;
    }
    rounding.matrices += usize::from(largest_error > 0.0);
    rounding.largest_error = rounding.largest_error.max(largest_error);
    Ok(())
}

/// The trits themselves become the levels of Q8_0 and Q4_0. Rounding them as floats would shorten
/// half of Q4_0's by an eighth, as its level -8 has no positive twin.
fn pack_block(layout: Layout, trits: &[i8], scale: f16, out: &mut Vec<u8>) {
    match layout {
        Layout::F16 => {
            let levels = [-scale, f16::ZERO, scale, scale + scale];
            out.extend(trits.iter().flat_map(|&trit| levels[(trit + 1) as usize].to_le_bytes()));
        }
        Layout::Q8_0 => {
            out.extend(scale.to_le_bytes());
            out.extend(trits.iter().map(|&trit| trit as u8));
        }
        Layout::Q4_0 => {
            let code = |at: usize| (trits[at] + 8) as u8;
            out.extend(scale.to_le_bytes());
            out.extend((0..GROUP / 2).map(|at| code(at) | code(at + GROUP / 2) << 4));
        }
        _ => ternary::pack_blocks(layout, trits, scale, out),
    }
}
