//! Brings the ternary weights that kernels cannot use in place into I2_S.

use trefoil_kernels::i2s;

use crate::Problem;
use crate::assemble::stored::Stored;
use crate::limits::MAX_REPACK_GROWTH;

/// The trits in a byte of a packed checkpoint.
pub(crate) const TRITS_PER_BYTE: usize = 4;
/// BitNet's floor under the scale of a matrix of masters.
const MIN_SCALE: f32 = 1e-5;
/// Partial sums, enough to hide the latency of an addition.
const LANES: usize = 16;

/// Starts each row of an I2_S tensor on a run.
pub(crate) fn realign(tensor: &Stored, rows: usize, cols: usize) -> Result<Vec<u8>, Problem> {
    repack(tensor, rows, cols, |row, trits| i2s::unpack(&tensor.data, row * cols, trits))
}

/// Reads transformers' packing, where bits 2k and 2k + 1 of a byte belong to the k-th quarter of
/// the rows. A code of 3 stays one, for `Matrix::check_values` to find.
pub(crate) fn from_packed(tensor: &Stored, rows: usize, cols: usize) -> Result<Vec<u8>, Problem> {
    let quarter = rows / TRITS_PER_BYTE;
    repack(tensor, rows, cols, |row, trits| {
        let shift = 2 * (row / quarter);
        for (trit, byte) in trits.iter_mut().zip(&tensor.data[row % quarter * cols..]) {
            *trit = (byte >> shift & 3) as i8 - 1;
        }
    })
}

/// Rounds float masters as BitNet does in training, and returns their scale too: the mean
/// magnitude, summed in one fixed order.
pub(crate) fn from_masters(
    tensor: &Stored,
    rows: usize,
    cols: usize,
) -> Result<(Vec<u8>, f32), Problem> {
    let decode = tensor.decoder()?;
    let mut masters = vec![0.0; cols];
    let mut sums = [0.0; LANES];
    for row in 0..rows {
        decode(&tensor.data, row * cols, &mut masters);
        for chunk in masters.chunks(LANES) {
            sums.iter_mut().zip(chunk).for_each(|(sum, master)| *sum += f64::from(master.abs()));
        }
    }
    let mean = (sums.iter().sum::<f64>() / (rows * cols) as f64) as f32;
    if !mean.is_finite() {
        return Err(tensor.fault(format!("has a weight of {mean}; the file is damaged")));
    }
    let scale = mean.max(MIN_SCALE);
    let inverse = 1.0 / scale;
    let data = repack(tensor, rows, cols, |row, trits| {
        decode(&tensor.data, row * cols, &mut masters);
        for (trit, master) in trits.iter_mut().zip(&masters) {
            // Rounding half to even sends both ties to 0.
            let scaled = master * inverse;
            *trit = i8::from(scaled > 0.5) - i8::from(scaled < -0.5);
        }
    })?;
    Ok((data, scale))
}

fn repack(
    tensor: &Stored,
    rows: usize,
    cols: usize,
    fill: impl FnMut(usize, &mut [i8]),
) -> Result<Vec<u8>, Problem> {
    let padded = rows.saturating_mul(cols.next_multiple_of(i2s::RUN) / TRITS_PER_BYTE);
    if padded / MAX_REPACK_GROWTH > tensor.data.len() {
        return Err(
            tensor.fault(format!("has rows of only {cols} ternary weights, too few to run"))
        );
    }
    Ok(i2s::pack_rows(rows, cols, fill))
}
