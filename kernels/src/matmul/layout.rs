//! The ways in which a matrix of weights is stored.

use std::fmt;

use crate::InputFormat;

/// How bitnet.cpp tiled a TL1 or TL2 matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Rows in a tile: bitnet.cpp's BM.
    pub rows: usize,
    /// Columns in a tile: its BK.
    pub cols: usize,
    /// Rows that share a vector: its bm.
    pub vector_rows: usize,
}

/// How a matrix is packed in memory. Names follow GGUF's tensor types, though loading may repack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, non_camel_case_types)]
pub enum Layout {
    F32,
    F16,
    Bf16,
    /// Two-bit ternary codes with one scale; see [`crate::i2s`].
    I2s,
    /// Pairs of trits as table indices, with one scale.
    Tl1(Tiling),
    /// Triples of trits as a table index and a sign, with one scale.
    Tl2(Tiling),
    Tq1_0,
    Tq2_0,
    Q1_0,
    Q2_0,
    /// Q2_0 in blocks of 128.
    Pq2_0,
    /// TQ1_0's five trits a byte, in blocks of 128.
    Ptq1_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Iq4_Nl,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    Iq4_Xs,
    Iq3_S,
    Iq3_Xxs,
    Iq2_S,
    Iq2_Xs,
    Iq2_Xxs,
    Iq1_M,
    Iq1_S,
    Mxfp4,
}

impl Layout {
    /// The name that starts a kernel's id.
    pub const fn name(self) -> &'static str {
        self.name_and_block().0
    }

    /// The weights and the bytes in a block, for layouts whose rows are runs of whole blocks.
    pub const fn block(self) -> Option<(usize, usize)> {
        self.name_and_block().1
    }

    /// The formats in which this layout's kernels can take their activations, the default first.
    pub const fn input_formats(self) -> &'static [InputFormat] {
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => &[InputFormat::Floats],
            Self::I2s | Self::Tl1(_) | Self::Tl2(_) => &[InputFormat::Int8],
            Self::Q2_0 | Self::Pq2_0 | Self::Ptq1_0 => {
                &[InputFormat::Int8Blocks, InputFormat::Int8Groups]
            }
            _ => &[InputFormat::Int8Blocks],
        }
    }

    /// The format that a new matrix takes. To prepare inputs, ask [`crate::Matrix::input_format`].
    pub const fn input_format(self) -> InputFormat {
        self.input_formats()[0]
    }

    const fn name_and_block(self) -> (&'static str, Option<(usize, usize)>) {
        match self {
            Self::F32 => ("f32", Some((1, 4))),
            Self::F16 => ("f16", Some((1, 2))),
            Self::Bf16 => ("bf16", Some((1, 2))),
            Self::I2s => ("i2s", None),
            Self::Tl1(_) => ("tl1", None),
            Self::Tl2(_) => ("tl2", None),
            Self::Tq1_0 => ("tq1_0", Some((256, 54))),
            Self::Tq2_0 => ("tq2_0", Some((256, 66))),
            Self::Q1_0 => ("q1_0", Some((128, 18))),
            Self::Q2_0 => ("q2_0", Some((64, 18))),
            Self::Pq2_0 => ("pq2_0", Some((128, 34))),
            Self::Ptq1_0 => ("ptq1_0", Some((128, 28))),
            Self::Q4_0 => ("q4_0", Some((32, 18))),
            Self::Q4_1 => ("q4_1", Some((32, 20))),
            Self::Q5_0 => ("q5_0", Some((32, 22))),
            Self::Q5_1 => ("q5_1", Some((32, 24))),
            Self::Q8_0 => ("q8_0", Some((32, 34))),
            Self::Iq4_Nl => ("iq4_nl", Some((32, 18))),
            Self::Q2_K => ("q2_k", Some((256, 84))),
            Self::Q3_K => ("q3_k", Some((256, 110))),
            Self::Q4_K => ("q4_k", Some((256, 144))),
            Self::Q5_K => ("q5_k", Some((256, 176))),
            Self::Q6_K => ("q6_k", Some((256, 210))),
            Self::Iq4_Xs => ("iq4_xs", Some((256, 136))),
            Self::Iq3_S => ("iq3_s", Some((256, 110))),
            Self::Iq3_Xxs => ("iq3_xxs", Some((256, 98))),
            Self::Iq2_S => ("iq2_s", Some((256, 82))),
            Self::Iq2_Xs => ("iq2_xs", Some((256, 74))),
            Self::Iq2_Xxs => ("iq2_xxs", Some((256, 66))),
            Self::Iq1_M => ("iq1_m", Some((256, 56))),
            Self::Iq1_S => ("iq1_s", Some((256, 50))),
            Self::Mxfp4 => ("mxfp4", Some((32, 17))),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
