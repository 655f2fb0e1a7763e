//! The types that a model can be converted to.

use trefoil_gguf::TensorType;

/// The type of a converted model's projections, or a mix of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "GGUF's names, which its users know")]
pub enum Target {
    I2s,
    Tl1,
    Tl2,
    Tq1_0,
    Tq2_0,
    Q2_0,
    Pq2_0,
    Ptq1_0,
    F16,
    Q8_0,
    Q4_0,
    Q4KM,
    Q5KM,
    Q6K,
}

impl Target {
    /// Every target.
    #[rustfmt::skip]
    pub const ALL: [Self; 14] = [
        Self::I2s, Self::Tl1, Self::Tl2, Self::Tq1_0, Self::Tq2_0,
        Self::Q2_0, Self::Pq2_0, Self::Ptq1_0,
        Self::F16, Self::Q8_0, Self::Q4_0,
        Self::Q4KM, Self::Q5KM, Self::Q6K,
    ];

    /// The name, the type, and `general.file_type` as bitnet.cpp, llama.cpp or Prism numbers it.
    const fn facts(self) -> (&'static str, TensorType, u32) {
        match self {
            Self::I2s => ("i2_s", TensorType::I2_S, 40),
            Self::Tl1 => ("tl1", TensorType::TL1, 38),
            Self::Tl2 => ("tl2", TensorType::TL2, 39),
            Self::Tq1_0 => ("tq1_0", TensorType::TQ1_0, 36),
            Self::Tq2_0 => ("tq2_0", TensorType::TQ2_0, 37),
            Self::Q2_0 => ("q2_0", TensorType::Q2_0, 41),
            Self::Pq2_0 => ("pq2_0", TensorType::PQ2_0, 141),
            Self::Ptq1_0 => ("ptq1_0", TensorType::PTQ1_0, 143),
            Self::F16 => ("f16", TensorType::F16, 1),
            Self::Q8_0 => ("q8_0", TensorType::Q8_0, 7),
            Self::Q4_0 => ("q4_0", TensorType::Q4_0, 2),
            Self::Q4KM => ("q4_k_m", TensorType::Q4_K, 15),
            Self::Q5KM => ("q5_k_m", TensorType::Q5_K, 17),
            Self::Q6K => ("q6_k", TensorType::Q6_K, 18),
        }
    }

    /// What users type, such as `tq2_0`.
    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    /// The target of that [name](Self::name), in either case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|target| target.name().eq_ignore_ascii_case(name))
    }

    /// The projections' type in the file. In a mix, some have others.
    pub const fn tensor_type(self) -> TensorType {
        self.facts().1
    }

    /// Whether each tensor's type is chosen by a [`Mix`](crate::mix::Mix).
    pub(crate) const fn is_mix(self) -> bool {
        matches!(self, Self::Q4KM | Self::Q5KM | Self::Q6K)
    }

    pub(crate) const fn file_type(self) -> u32 {
        self.facts().2
    }

    /// The type of an embedding or a head that is stored as `stored`.
    pub(crate) fn table_type(self, stored: TensorType) -> TensorType {
        match self {
            Self::F16 if is_float(stored) => TensorType::F16,
            // Four bits cost far more accuracy in the head than in a projection.
            Self::Q8_0 | Self::Q4_0 if is_float(stored) => TensorType::Q8_0,
            // These hold any blocks of 128 trits exactly. The others would have to merge scales.
            Self::Q2_0 | Self::Pq2_0 | Self::Ptq1_0 | Self::F16 | Self::Q8_0 | Self::Q4_0
                if is_ternary(stored) && stored.block().is_some() =>
            {
                self.tensor_type()
            }
            _ => stored,
        }
    }
}

pub(crate) fn is_float(ty: TensorType) -> bool {
    matches!(ty, TensorType::F32 | TensorType::F16 | TensorType::BF16)
}

/// Whether its weights are -1, 0 or +1 times a scale, but for the +2 that two bits can hold.
pub(crate) fn is_ternary(ty: TensorType) -> bool {
    use TensorType::{I2_S, PQ2_0, PTQ1_0, Q1_0, Q2_0, TL1, TL2, TQ1_0, TQ2_0};
    matches!(ty, I2_S | TL1 | TL2 | TQ1_0 | TQ2_0 | Q1_0 | Q2_0 | PQ2_0 | PTQ1_0)
}
