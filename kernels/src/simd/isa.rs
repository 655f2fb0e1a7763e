//! The instruction sets that have kernels, and which of them this CPU runs.

use std::fmt;
use std::str::FromStr;

/// An instruction set. All of them compute the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any CPU.
    Scalar,
    /// x86 with AVX2, FMA and F16C.
    Avx2,
    /// AVX2 with 256-bit int8 dot products.
    AvxVnni,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with int8 dot products.
    Avx512Vnni,
    /// Any 64-bit Arm.
    Neon,
    /// Arm with int8 dot products.
    NeonDotprod,
    /// Arm with int8 matrix multiplication too.
    NeonI8mm,
}

/// A name that no instruction set has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown instruction set {0:?}; the choices are {names}", names = Isa::ALL.map(Isa::name).join(", "))]
pub struct UnknownIsa(String);

impl Isa {
    const ALL: [Self; 8] = [
        Self::Scalar,
        Self::Avx2,
        Self::AvxVnni,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Neon,
        Self::NeonDotprod,
        Self::NeonI8mm,
    ];

    /// Every instruction set, the slowest of each architecture first. Releases may add more.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter()
    }

    /// The name that ends a kernel's id.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avxvnni",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512vnni",
            Self::Neon => "neon",
            Self::NeonDotprod => "neon-dotprod",
            Self::NeonI8mm => "neon-i8mm",
        }
    }

    /// Whether this CPU has the instructions.
    #[inline]
    pub fn is_supported(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        use std::arch::is_aarch64_feature_detected as has;
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;

        match self {
            Self::Scalar => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 | Self::AvxVnni | Self::Avx512 | Self::Avx512Vnni => {
                let avx512 =
                    || has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                let extension = match self {
                    Self::AvxVnni => has!("avxvnni"),
                    Self::Avx512 => avx512(),
                    Self::Avx512Vnni => avx512() && has!("avx512vnni"),
                    _ => true,
                };
                has!("avx2") && has!("fma") && has!("f16c") && extension
            }
            #[cfg(target_arch = "aarch64")]
            Self::Neon => has!("neon"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDotprod => has!("neon") && has!("dotprod"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => Self::NeonDotprod.is_supported() && has!("i8mm"),
            _ => false,
        }
    }

    /// The instruction sets that this CPU runs, slowest first.
    pub fn supported() -> impl Iterator<Item = Self> {
        Self::all().filter(|isa| isa.is_supported())
    }

    /// The fastest instruction set that this CPU runs.
    pub fn best() -> Self {
        Self::supported().last().unwrap_or(Self::Scalar)
    }

    /// Whether the CPU fuses multiply-adds. Without that, results are the same but slow to come.
    pub fn has_fma() -> bool {
        #[cfg(target_arch = "x86_64")]
        return std::arch::is_x86_feature_detected!("fma");
        #[cfg(not(target_arch = "x86_64"))]
        true
    }
}

/// Whether the CPU can add and shuffle 512-bit vectors while its multipliers are full. AMD's cores
/// have two vector pipes besides the two that multiply.
pub(crate) fn has_spare_pipes() -> bool {
    vendor() == *b"Auth"
}

/// Whether a core reads memory faster from several pages at once than from one. Intel's do.
pub(crate) fn prefers_several_streams() -> bool {
    vendor() == *b"Genu"
}

/// The start of an x86 CPU's vendor string.
fn vendor() -> [u8; 4] {
    #[cfg(target_arch = "x86_64")]
    {
        use std::sync::LazyLock;
        static VENDOR: LazyLock<u32> = LazyLock::new(|| std::arch::x86_64::__cpuid(0).ebx);
        VENDOR.to_le_bytes()
    }
    #[cfg(not(target_arch = "x86_64"))]
    [0; 4]
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = UnknownIsa;

    fn from_str(name: &str) -> Result<Self, UnknownIsa> {
        let found = Self::all().find(|isa| isa.name() == name);
        found.ok_or_else(|| UnknownIsa(name.to_owned()))
    }
}
