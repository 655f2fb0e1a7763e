//! The I2_S kernels that skip zeros, against the formula and against the whole product's bits.

use proptest::prelude::*;
use trefoil_kernels::i2s::{RUN, columns};
use trefoil_kernels::{InputFormat, MatrixView};

use crate::support::*;
use crate::weights::KnownMatrix;

/// The product from a copy by columns, in two parts that meet at `cut`.
fn by_columns(matrix: &MatrixView, values: &[f32], cut: usize) -> Vec<f32> {
    let bands = columns::bands(matrix);
    let mut copy = vec![[0xff; 64]; columns::copy_len(matrix)];
    for (run, copy) in copy.chunks_mut(RUN * bands).enumerate() {
        columns::copy_run(matrix, run, copy);
    }
    let copy = guarded(copy.as_flattened());
    same_on_every_isa(|kernels| {
        let input = &prepare(kernels, InputFormat::Int8, values, values.len())[0];
        let mut rounded = vec![0.0; values.len()];
        input.read(InputFormat::Int8, &mut rounded);
        let mut totals = vec![0; matrix.rows()];
        for cols in [0..cut, cut..values.len()] {
            let live = rounded[cols.clone()].iter().filter(|&&value| value != 0.0).count();
            let mut sums = vec![[-1; columns::BAND]; bands];
            let copy = copy.as_ref().as_chunks().0;
            let read = (kernels.live_columns.run)(
                copy,
                cols,
                input,
                &mut sums,
                &mut used_scratch(kernels),
            );
            assert_eq!(read, live);
            totals.iter_mut().zip(sums.as_flattened()).for_each(|(total, sum)| *total += sum);
        }
        totals.into_iter().map(|total| columns::output(matrix, input, total)).collect()
    })
}

fn check(weights: &KnownMatrix, values: &[f32], cut: usize, picked: &[u32]) {
    let matrix = weights.matrix.view();
    let whole = agreed_product(&matrix, 0..matrix.rows(), values);
    assert_close(&whole, &weights.product(0..matrix.rows(), values));
    assert_same_bits(&by_columns(&matrix, values, cut), &whole, "by columns");

    let some = same_on_every_isa(|kernels| {
        let input = &prepare(kernels, InputFormat::Int8, values, values.len())[0];
        let mut out = vec![f32::NAN; picked.len()];
        (kernels.some_rows.run)(&matrix, picked, input, &mut out);
        out
    });
    let expected: Vec<_> = picked.iter().map(|&row| whole[row as usize]).collect();
    assert_same_bits(&some, &expected, "some rows");
}

/// One value and one row in `period` are kept.
pub(crate) fn check_sparse(rows: usize, cols: usize, period: usize, random: &mut Random) {
    let weights = KnownMatrix::ternary(&random.trits(rows * cols), cols, 0.75);
    let mut values = random.activations(1, cols);
    values.iter_mut().filter(|_| random.below(period) > 0).for_each(|value| *value = 0.0);
    let picked: Vec<_> = (0..rows as u32).filter(|_| random.below(period) == 0).collect();
    check(&weights, &values, random.below(cols + 1), &picked);
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn skipping_zeros_changes_no_bit(rows in 1..600usize, cols in 1..400usize, period in 1..6usize, seed: u64) {
        check_sparse(rows, cols, period, &mut Random(seed));
    }
}

#[test]
fn a_token_of_zeros_reads_nothing_and_the_largest_sums_do_not_overflow() {
    let weights = KnownMatrix::ternary(&[1; 3 * 4500], 4500, 1.0);
    for value in [0.0, 127.0, -127.0] {
        check(&weights, &[value; 4500], 7, &[2, 0]);
    }
    check(&weights, &[1.0; 4500], 0, &[]);
}
