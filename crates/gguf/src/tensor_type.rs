//! The types of tensors: their ids, names and blocks.

use std::fmt;

/// How a tensor's weights are encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, missing_docs, reason = "ggml's names, which its users know")]
pub enum TensorType {
    F32,
    F16,
    BF16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    IQ4_NL,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_XS,
    IQ3_S,
    IQ3_XXS,
    IQ2_S,
    IQ2_XS,
    IQ2_XXS,
    IQ1_M,
    IQ1_S,
    /// It shares id 39 with TL2.
    MXFP4,
    TQ1_0,
    TQ2_0,
    I2_S,
    TL1,
    TL2,
    Q1_0,
    /// Blocks of 64 weights.
    Q2_0,
    /// Prism's Q2_0, in blocks of 128 weights. Read from id 42 or 142; written as 142.
    PQ2_0,
    /// Prism's TQ1_0, in blocks of 128 weights.
    PTQ1_0,
}

impl TensorType {
    /// Every supported type.
    #[rustfmt::skip]
    pub const ALL: [Self; 32] = [
        Self::F32, Self::F16, Self::BF16,
        Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q5_1, Self::Q8_0, Self::IQ4_NL,
        Self::Q2_K, Self::Q3_K, Self::Q4_K, Self::Q5_K, Self::Q6_K,
        Self::TQ1_0, Self::TQ2_0, Self::I2_S, Self::TL1, Self::TL2,
        Self::Q1_0, Self::Q2_0, Self::PQ2_0, Self::PTQ1_0,
        Self::IQ4_XS, Self::IQ3_S, Self::IQ3_XXS, Self::IQ2_S, Self::IQ2_XS, Self::IQ2_XXS,
        Self::IQ1_M, Self::IQ1_S, Self::MXFP4,
    ];

    /// The id, the name, and the weights and bytes in a block.
    const fn facts(self) -> (u32, &'static str, Option<(usize, usize)>) {
        match self {
            Self::F32 => (0, "F32", Some((1, 4))),
            Self::F16 => (1, "F16", Some((1, 2))),
            Self::BF16 => (30, "BF16", Some((1, 2))),
            Self::Q4_0 => (2, "Q4_0", Some((32, 18))),
            Self::Q4_1 => (3, "Q4_1", Some((32, 20))),
            Self::Q5_0 => (6, "Q5_0", Some((32, 22))),
            Self::Q5_1 => (7, "Q5_1", Some((32, 24))),
            Self::Q8_0 => (8, "Q8_0", Some((32, 34))),
            Self::IQ4_NL => (20, "IQ4_NL", Some((32, 18))),
            Self::Q2_K => (10, "Q2_K", Some((256, 84))),
            Self::Q3_K => (11, "Q3_K", Some((256, 110))),
            Self::Q4_K => (12, "Q4_K", Some((256, 144))),
            Self::Q5_K => (13, "Q5_K", Some((256, 176))),
            Self::Q6_K => (14, "Q6_K", Some((256, 210))),
            Self::IQ4_XS => (23, "IQ4_XS", Some((256, 136))),
            Self::IQ3_S => (21, "IQ3_S", Some((256, 110))),
            Self::IQ3_XXS => (18, "IQ3_XXS", Some((256, 98))),
            Self::IQ2_S => (22, "IQ2_S", Some((256, 82))),
            Self::IQ2_XS => (17, "IQ2_XS", Some((256, 74))),
            Self::IQ2_XXS => (16, "IQ2_XXS", Some((256, 66))),
            Self::IQ1_M => (29, "IQ1_M", Some((256, 56))),
            Self::IQ1_S => (19, "IQ1_S", Some((256, 50))),
            Self::MXFP4 => (39, "MXFP4", Some((32, 17))),
            Self::TQ1_0 => (34, "TQ1_0", Some((256, 54))),
            Self::TQ2_0 => (35, "TQ2_0", Some((256, 66))),
            Self::I2_S => (36, "I2_S", None),
            Self::TL1 => (38, "TL1", None),
            Self::TL2 => (39, "TL2", None),
            Self::Q1_0 => (41, "Q1_0", Some((128, 18))),
            Self::Q2_0 => (42, "Q2_0", Some((64, 18))),
            Self::PQ2_0 => (142, "PQ2_0", Some((128, 34))),
            Self::PTQ1_0 => (143, "PTQ1_0", Some((128, 28))),
        }
    }

    /// The number that stands for this type in the files that we write.
    pub(crate) const fn id(self) -> u32 {
        self.facts().0
    }

    /// The usual name, such as `Q4_K`.
    pub const fn name(self) -> &'static str {
        self.facts().1
    }

    /// The weights and the bytes in one block. I2_S, TL1 and TL2 have no blocks: they are laid
    /// out, and scaled, as whole tensors.
    pub const fn block(self) -> Option<(usize, usize)> {
        self.facts().2
    }

    pub(crate) fn from_id(id: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|ty| ty.id() == id)
    }
}

/// The name of a type that others write and Trefoil does not read.
pub(crate) fn unsupported_name(id: u32) -> Option<&'static str> {
    Some(match id {
        4 => "Q4_2",
        5 => "Q4_3",
        9 => "Q8_1",
        15 => "Q8_K",
        24 => "I8",
        25 => "I16",
        26 => "I32",
        27 => "I64",
        28 => "F64",
        31 => "Q4_0_4_4",
        32 => "Q4_0_4_8",
        33 => "Q4_0_8_8",
        37 => "I8_S",
        40 => "NVFP4",
        43 => "F8_E4M3",
        134 => "ik_llama.cpp's IQ1_BN",
        135 => "ik_llama.cpp's IQ2_BN",
        335 => "ik_llama.cpp's IQ2_BN_R4",
        _ => return None,
    })
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
