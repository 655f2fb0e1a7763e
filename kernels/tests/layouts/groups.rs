//! Q2_0, PQ2_0 and PTQ1_0 with one activation scale for 128 columns.
//!
//! The blocks are packed here, from each format's definition. A group's product is an exact
//! integer, so a plain loop gives the very bits that every kernel must.

use std::ops::Range;

use half::f16;
use proptest::prelude::*;
use trefoil_kernels::{InputFormat, Layout, Matrix, MatrixError, Scratch, ternary};

use crate::gguf::{self, tensor};
use crate::products::WIDEST;
use crate::support::*;

const GROUP: usize = 128;
const HALF: usize = GROUP / 2;
const LAYOUTS: [Layout; 3] = [Layout::Q2_0, Layout::Pq2_0, Layout::Ptq1_0];
const SCALE: f32 = 0.75;

/// 128 weights from -1 to 2, and the scale of each half.
#[derive(Clone)]
struct Group {
    weights: Vec<i8>,
    scales: [f16; 2],
}

impl Group {
    fn random(random: &mut Random) -> Self {
        Self { weights: random.trits(GROUP), scales: [random_scale(random); 2] }
    }

    fn pack(&self, layout: Layout) -> Vec<u8> {
        let code = |column: usize| (self.weights[column] + 1) as u32;
        let two_bits = |half: usize| -> Vec<u8> {
            let byte = |first| (0..4).map(|k| code(first + k) << (2 * k)).sum::<u32>() as u8;
            (half * HALF..(half + 1) * HALF).step_by(4).map(byte).collect()
        };
        // Byte j of a run holds the columns `first + j + k × len`, as a fraction of 256.
        let base_3 = |first: usize, len: usize, digits: u32| -> Vec<u8> {
            let term = |j, k: u32| code(first + j + k as usize * len) * 3u32.pow(4 - k);
            let number = |j| (0..digits).map(|k| term(j, k)).sum::<u32>();
            (0..len).map(|j| (number(j) * 256).div_ceil(243) as u8).collect()
        };
        let [first, second] = self.scales.map(|scale| scale.to_le_bytes().to_vec());
        match layout {
            Layout::Q2_0 => [first, two_bits(0), second, two_bits(1)].concat(),
            Layout::Pq2_0 => [first, two_bits(0), two_bits(1)].concat(),
            _ => [base_3(0, 16, 5), base_3(80, 8, 5), base_3(120, 2, 4), first].concat(),
        }
    }

    /// Adds its product with 128 activations to `sum`.
    fn add_product(&self, (integers, scale): &(Vec<i32>, f32), sum: f32) -> f32 {
        let add = |sum, columns: Range<usize>, weight_scale: f16| {
            let dot: i32 = columns.map(|i| i32::from(self.weights[i]) * integers[i]).sum();
            (dot as f32).mul_add(weight_scale.to_f32() * scale, sum)
        };
        match self.scales {
            [first, second] if first == second => add(sum, 0..GROUP, first),
            [first, second] => add(add(sum, 0..HALF, first), HALF..GROUP, second),
        }
    }
}

fn random_scale(random: &mut Random) -> f16 {
    f16::from_f32((random.below(200) as f32 - 99.5) / 5000.0)
}

fn random_groups(count: usize, random: &mut Random) -> Vec<Group> {
    (0..count).map(|_| Group::random(random)).collect()
}

/// 128 activations as integers within ±126, and their scale.
fn quantize(values: &[f32]) -> (Vec<i32>, f32) {
    let max = values.iter().fold(1e-20, |max, x| x.abs().max(max));
    (values.iter().map(|x| (x * (126.0 / max)).round_ties_even() as i32).collect(), max / 126.0)
}

/// The product as `[token][row]`.
fn formula(groups: &[Group], cols: usize, rows: Range<usize>, tokens: &[f32]) -> Vec<f32> {
    let mut out = Vec::new();
    for token in tokens.chunks(cols) {
        let x: Vec<_> = token.chunks(GROUP).map(quantize).collect();
        for row in groups.chunks(x.len()).take(rows.end).skip(rows.start) {
            let sum = row.iter().zip(&x).fold(0.0, |sum, (group, x)| group.add_product(x, sum));
            out.push(sum * SCALE);
        }
    }
    out
}

/// The matrix ends at a guard page.
fn matrix(layout: Layout, groups: &[Group], cols: usize) -> Matrix<impl AsRef<[u8]> + use<>> {
    let bytes: Vec<u8> = groups.iter().flat_map(|group| group.pack(layout)).collect();
    Matrix::new(layout, groups.len() * GROUP / cols, cols, SCALE, guarded(&bytes))
        .and_then(|matrix| matrix.with_input_format(InputFormat::Int8Groups))
        .unwrap()
}

/// Holds every product of every instruction set to the formula, for each count of leading tokens.
fn check(
    layouts: &[Layout],
    groups: &[Group],
    cols: usize,
    rows: Range<usize>,
    tokens: &[f32],
    counts: &[usize],
) {
    let expected = formula(groups, cols, rows.clone(), tokens);
    for &layout in layouts {
        let matrix = matrix(layout, groups, cols);
        for kernels in every_isa() {
            let inputs = prepare(&kernels, InputFormat::Int8Groups, tokens, cols);
            let scratch = &mut used_scratch(&kernels);
            for product in kernels.for_matrix(&matrix).products() {
                for &count in counts {
                    let inputs = &inputs[..count];
                    let found = multiply(&product, &matrix.view(), rows.clone(), inputs, scratch);
                    let what = format!("{}: rows {rows:?} of {cols}, {count} tokens", product.id);
                    assert_same_bits(&found, &expected[..count * rows.len()], &what);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn any_rows_of_any_shape_follow_the_formula(
        rows in 1..140usize,
        groups in 1..5usize,
        tokens in 1..40usize,
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let cols = groups * GROUP;
        let weights = random_groups(rows * groups, random);
        let values = random.activations(tokens, cols);
        for range in [random.below(rows)..rows, random.range(rows)] {
            check(&LAYOUTS, &weights, cols, range, &values, &[tokens]);
        }
    }
}

#[test]
fn every_size_of_batch_follows_the_formula() {
    let random = &mut Random(1);
    let groups = random_groups(18, random);
    let counts: Vec<_> = (1..=35).chain([64, 70]).collect();
    check(&LAYOUTS, &groups, GROUP, 0..18, &random.activations(70, GROUP), &counts);
    for layout in LAYOUTS {
        for kernels in every_isa() {
            let set = (kernels.matrix)(layout, InputFormat::Int8Groups);
            assert_eq!(set.gemm.id.to_string(), format!("{layout}_gemm_groups_{}", kernels.isa));
            set.products().for_each(|product| announce(product.id));
        }
    }
}

#[test]
fn no_rows_give_no_outputs() {
    let random = &mut Random(2);
    let groups = random_groups(20, random);
    for rows in [9..9, 20..20] {
        check(&LAYOUTS, &groups, GROUP, rows, &random.activations(17, GROUP), &[1, 17]);
    }
}

#[test]
fn sums_are_carried_along_long_rows() {
    let random = &mut Random(3);
    let groups = random_groups(3 * 35, random);
    let cols = 35 * GROUP;
    check(&LAYOUTS, &groups, cols, 0..3, &random.activations(33, cols), &[1, 4, 17, 33]);
}

#[test]
fn the_code_3_is_twice_the_scale() {
    let random = &mut Random(4);
    let tokens = random.activations(33, 3 * GROUP);
    // In every group, and then in one alone, which a kernel may meet with its work half done.
    for changed in [0..70 * 3, 200..201] {
        let mut groups = random_groups(70 * 3, random);
        for group in &mut groups[changed] {
            (0..20).for_each(|_| group.weights[random.below(GROUP)] = 2);
        }
        check(&LAYOUTS[..2], &groups, 3 * GROUP, 0..70, &tokens, &[1, 3, 33]);
    }
}

#[test]
fn the_halves_of_a_q2_0_group_may_have_different_scales() {
    let random = &mut Random(5);
    let tokens = random.activations(33, 3 * GROUP);
    for changed in [0..70 * 3, 0..1, 100..101, 209..210] {
        let mut groups = random_groups(70 * 3, random);
        for group in &mut groups[changed] {
            group.scales[1] = random_scale(random);
        }
        // The second range leaves out rows that share a vector with its own.
        for rows in [0..70, 1..33] {
            check(&[Layout::Q2_0], &groups, 3 * GROUP, rows, &tokens, &[1, 3, 33]);
        }
    }
}

#[test]
fn extreme_weights_and_activations_do_not_overflow() {
    // Kernels pair a column with its neighbour, or with its twin in the other half.
    let signs: [fn(usize) -> bool; 5] =
        [|_| true, |_| false, |i| i % 2 == 0, |i| i % GROUP < HALF, |i| i % GROUP >= HALF];
    let token = |sign: &fn(usize) -> bool, cols| -> Vec<f32> {
        (0..cols).map(|i| if sign(i) { 1.0 } else { -1.0 }).collect()
    };
    for (layouts, largest) in [(&LAYOUTS[..], 1), (&LAYOUTS[..2], 2)] {
        for (cols, count) in [(GROUP, 20), (WIDEST, 2)] {
            let row = |sign: &fn(usize) -> bool| {
                let weights = (0..GROUP).map(|i| if sign(i) { largest } else { -1 }).collect();
                vec![Group { weights, scales: [f16::MAX; 2] }; cols / GROUP]
            };
            let groups: Vec<_> = signs.iter().flat_map(row).collect();
            let tokens: Vec<_> =
                signs.iter().cycle().take(count).flat_map(|sign| token(sign, cols)).collect();
            check(layouts, &groups, cols, 0..signs.len(), &tokens, &[1, 2, count]);
        }
    }
}

#[test]
fn groups_of_zeros_and_of_faint_values_follow_the_formula() {
    let random = &mut Random(6);
    let mut groups = random_groups(5 * 3, random);
    groups[2].scales = [f16::ZERO; 2];
    groups[4].scales = [f16::MIN_POSITIVE_SUBNORMAL; 2];
    let token = [vec![0.0; GROUP], random.floats(GROUP, 1e-21), random.floats(GROUP, 1e-3)];
    check(&LAYOUTS, &groups, 3 * GROUP, 0..5, &token.concat().repeat(17), &[1, 17]);
}

/// Thirteen bytes are never written, but a file may hold them.
#[test]
fn every_byte_of_ptq1_0_has_the_digits_of_its_fraction() {
    let blocks = (0..=255).flat_map(|byte| [&[byte; 26][..], &f16::ONE.to_le_bytes()].concat());
    let matrix = Matrix::new(Layout::Ptq1_0, 256, GROUP, SCALE, blocks.collect::<Vec<_>>());
    let matrix = matrix.unwrap().with_input_format(InputFormat::Int8Groups).unwrap();
    let group = |byte: u32| {
        let digit = |column: u32| match column {
            ..80 => column / 16,
            80..120 => (column - 80) / 8,
            _ => (column - 120) / 2,
        };
        let weight = |column| (byte * 3u32.pow(digit(column) + 1) / 256 % 3) as i8 - 1;
        Group { weights: (0..GROUP as u32).map(weight).collect(), scales: [f16::ONE; 2] }
    };
    let groups: Vec<_> = (0..256).map(group).collect();
    let tokens = Random(7).activations(2, GROUP);
    let found = agreed_product(&matrix.view(), 0..256, &tokens);
    assert_same_bits(&found, &formula(&groups, GROUP, 0..256, &tokens), "every byte");
}

/// The three files were written by another program, and hold the same weights.
#[test]
fn the_tiny_bonsai_is_read_and_written_alike_in_every_layout() {
    const ROWS: usize = 256;
    const COLS: usize = 512;
    let read = |block: &[u8]| {
        let codes = block[2..].iter().flat_map(|byte| [0, 2, 4, 6].map(|bit| byte >> bit & 3));
        let scales = [f16::from_le_bytes([block[0], block[1]]); 2];
        Group { weights: codes.map(|code| code as i8 - 1).collect(), scales }
    };
    let blocks = tensor(gguf::BONSAI_PQ2_0, "ffn_down").chunks(34);
    let groups: Vec<_> = blocks.take(ROWS * COLS / GROUP).map(read).collect();
    let tokens = Random(9).activations(2, COLS);
    let expected = formula(&groups, COLS, 0..ROWS, &tokens);

    let files = [gguf::BONSAI_Q2_0, gguf::BONSAI_PQ2_0, gguf::BONSAI_PTQ1_0];
    for (layout, file) in LAYOUTS.into_iter().zip(files) {
        let stored = tensor(file, "ffn_down");
        let matrix = Matrix::new(layout, ROWS, COLS, SCALE, stored).unwrap();
        let matrix = matrix.with_input_format(InputFormat::Int8Groups).unwrap();
        assert_same_bits(&agreed_product(&matrix, 0..ROWS, &tokens), &expected, layout.name());

        let mut packed = Vec::new();
        for group in &groups {
            ternary::pack_blocks(layout, &group.weights, group.scales[0], &mut packed);
        }
        assert!(stored.starts_with(&packed), "{layout}");
        let mut last_row = vec![9; COLS];
        ternary::read_row(&matrix, ROWS - 1, &mut last_row);
        let last_groups = &groups[(ROWS - 1) * COLS / GROUP..];
        assert!(last_row.iter().eq(last_groups.iter().flat_map(|it| &it.weights)), "{layout}");
    }
}

#[test]
fn expanding_gives_each_weight_times_its_scale() {
    let groups = random_groups(19 * 2, &mut Random(8));
    let floats = |group: &Group| -> Vec<f32> {
        group.weights.iter().map(|&w| f32::from(w) * group.scales[0].to_f32() * SCALE).collect()
    };
    let expected: Vec<f32> = groups[2 * 2..].iter().flat_map(floats).collect();
    for layout in LAYOUTS {
        let matrix = matrix(layout, &groups, 2 * GROUP);
        for kernels in every_isa() {
            let mut found = vec![f32::NAN; expected.len()];
            let expand = kernels.for_matrix(&matrix).expand;
            expand(&matrix.view(), 2..19, &mut found, &mut Scratch::default());
            assert!(found == expected, "{layout} on {}", kernels.isa);
        }
    }
}

#[test]
fn rows_that_are_not_whole_groups_are_refused() {
    let matrix = Matrix::new(Layout::Q2_0, 1, 192, 1.0, [0; 54]).unwrap();
    let error = matrix.with_input_format(InputFormat::Int8Groups).unwrap_err();
    assert_eq!(error, MatrixError::Groups { cols: 192 });
}
