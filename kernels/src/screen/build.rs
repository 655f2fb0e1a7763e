//! Rounding a head's rows to 4 bits.

use bytemuck::{bytes_of, must_cast};

use super::layout::{CENTRE, Precision, RUN_COLS, STEP, pack};
use super::rotation::Rotation;
use crate::elementwise::math::round;
use crate::simd::{Bytes, Simd};
use crate::{Column, LANES, Scratch};

/// Turns 16 centred rows of [`Rotation::rotated_len`] values into their panel and their records.
pub type Build = fn(
    rotation: &Rotation,
    rows: &[f32],
    panel: &mut [Bytes],
    records: &mut [u8],
    scratch: &mut Scratch,
);

/// See [`Build`].
pub(crate) fn build<S: Simd>(
    rotation: &Rotation,
    rows: &[f32],
    panel: &mut [Bytes],
    records: &mut [u8],
    scratch: &mut Scratch,
) {
    S::enter(
        #[inline(always)]
        |s| {
            let mut buffers = scratch.buffers();
            let columns = rotation.apply(s, rows, &mut buffers);
            let quads = buffers.take::<Bytes>(columns.len().next_multiple_of(RUN_COLS) / 4);
            let precisions = round_rows(s, columns, quads);

            let (triples, trailer) = panel.as_chunks_mut::<3>();
            for (triple, quads) in triples.iter_mut().zip(quads.as_chunks::<8>().0) {
                let mut top_bits = [s.splat_i32(0); 8];
                for i in 0..8 {
                    top_bits[i] = s.byte_field(s.load_bytes(&quads[i]), 1, 3);
                }
                *triple = must_cast(pack(s, top_bits));
            }
            trailer[0] = must_cast(precisions.map(|[first, _]| first.step));
            trailer[1] = must_cast(precisions.map(|[first, _]| first.deviation));

            write_last_bits(s, quads, records);
            for (record, row) in records.chunks_exact_mut(rotation.record_len()).zip(&precisions) {
                record[rotation.record_len() - size_of_val(row)..].copy_from_slice(bytes_of(row));
            }
        },
    );
}

/// Fills `quads` with codes and then zeros. Returns each row's precision in both stages.
#[inline(always)]
fn round_rows<S: Simd>(s: S, columns: &[Column], quads: &mut [Bytes]) -> [[Precision; 2]; LANES] {
    let count = columns.len() as f32;
    let mut squares = s.splat(0.0);
    for column in columns {
        squares = s.fma(s.load(column), s.load(column), squares);
    }
    let steps = s.to_array(squares).map(|sum| ((sum / count).sqrt() * STEP).max(1e-20));
    let factors = steps.map(|step| 1.0 / step);

    // Dot products for each row, in units of its step: exact · exact; and for each stage,
    // exact · rounded and rounded · rounded.
    let mut own = [0.0f32; LANES];
    let mut mixed = [[0.0f32; LANES]; 2];
    let mut coded = [[0.0f32; LANES]; 2];
    for (quad, four) in quads.iter_mut().zip(columns.as_chunks::<4>().0) {
        let mut words = [0i32; LANES];
        for (byte, column) in four.iter().enumerate() {
            for lane in 0..LANES {
                let exact = column[lane] * factors[lane];
                let code = round(exact + CENTRE).clamp(0, 15);
                let rounded = [(code & !1) as f32 + (0.5 - CENTRE), code as f32 - CENTRE];
                own[lane] = exact.mul_add(exact, own[lane]);
                for stage in 0..2 {
                    mixed[stage][lane] = exact.mul_add(rounded[stage], mixed[stage][lane]);
                    coded[stage][lane] = rounded[stage].mul_add(rounded[stage], coded[stage][lane]);
                }
                words[lane] |= code << (8 * byte);
            }
        }
        *quad = must_cast(words);
    }
    quads[columns.len() / 4..].fill([0; _]);

    // Rounding shrinks a row by 1 or 2%, which would lower the very logits that are highest.
    // Stretching it back leaves an error at right angles to the row.
    let precision = |stage: usize, lane: usize| {
        let stretch = if mixed[stage][lane] > 0.0 { own[lane] / mixed[stage][lane] } else { 1.0 };
        let error = (stretch * stretch * coded[stage][lane] - own[lane]).abs();
        Precision { step: steps[lane] * stretch, deviation: (error / count).sqrt() * steps[lane] }
    };
    std::array::from_fn(|lane| [precision(0, lane), precision(1, lane)])
}

/// Writes the runs of 16 records.
#[inline(always)]
fn write_last_bits<S: Simd>(s: S, quads: &[Bytes], records: &mut [u8]) {
    let record_len = records.len() / LANES;
    for (run, quads) in quads.as_chunks::<{ RUN_COLS / 4 }>().0.iter().enumerate() {
        for word in 0..LANES {
            let mut bits = s.splat_i32(0);
            for bit in 0..8 {
                let last = s.byte_field(s.load_bytes(&quads[LANES * bit + word]), 0, 1);
                bits = s.or(bits, s.shl(last, bit as u32));
            }
            let place = run * size_of::<Bytes>() + 4 * word;
            for (lane, bits) in s.to_bytes(bits).as_chunks::<4>().0.iter().enumerate() {
                records[lane * record_len + place..][..4].copy_from_slice(bits);
            }
        }
    }
}
