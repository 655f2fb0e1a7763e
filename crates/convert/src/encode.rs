//! Brings one matrix into its new layout: by copying it, rounding its floats or repacking its trits.

use trefoil_gguf::WriteError;
use trefoil_kernels::Layout;
use trefoil_model::Weight;

use crate::error::Failure;
use crate::plan::PlannedMatrix;
use crate::rows::stored_row;
use crate::target::{is_float, is_ternary};
use crate::trits::{self, Rounding};
use crate::{Refusal, floats};

/// Takes the next piece of a tensor.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), WriteError>;

pub(crate) fn matrix(
    planned: &PlannedMatrix,
    threads: usize,
    rounding: &mut Rounding,
    emit: Emit,
) -> Result<(), Failure> {
    let weight = &planned.order.arrange_columns(planned.weight.load().map_err(Failure::Damaged)?);
    let stored = planned.weight.tensor_type();
    let is_unchanged = planned.layout == weight.layout() && weight.scale() == 1.0;
    if is_float(stored)
        && !is_unchanged
        && let Some(encoder) = floats::encoder(planned.layout)
    {
        return floats::write(weight, planned.order, encoder, threads, emit);
    }
    match planned.layout {
        Layout::I2s | Layout::Tl1(_) | Layout::Tl2(_) => {
            trits::with_one_scale(planned, weight, emit)
        }
        _ if is_unchanged => copy(planned, weight, emit),
        Layout::F16 | Layout::Q8_0 | Layout::Q4_0 if is_ternary(stored) => {
            trits::in_blocks(planned, weight, rounding, emit)
        }
        Layout::Tq1_0 | Layout::Tq2_0 | Layout::Q2_0 | Layout::Pq2_0 | Layout::Ptq1_0 => {
            trits::in_blocks(planned, weight, rounding, emit)
        }
        _ => Err(Refusal::SeparateScale(weight.scale()).into()),
    }
}

fn copy(planned: &PlannedMatrix, weight: &Weight, emit: Emit) -> Result<(), Failure> {
    for row in 0..weight.rows() {
        emit(stored_row(weight, planned.order.source(row)))?;
    }
    Ok(())
}
