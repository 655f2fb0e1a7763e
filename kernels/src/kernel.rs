//! A kernel and its id. The two come from a single declaration, so a receipt cannot name one kernel
//! while another runs.

use std::fmt;

use crate::simd::{Isa, Simd};

/// A kernel's name, which prints as `i2s_gemv_avx2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelId {
    /// The weight layout that it reads.
    pub layout: &'static str,
    /// What it does.
    pub operation: &'static str,
    /// The instructions that it uses.
    pub isa: Isa,
}

impl fmt::Display for KernelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.layout, self.operation, self.isa)
    }
}

/// A function and its name.
#[derive(Clone, Copy)]
pub struct Kernel<F> {
    /// What receipts call it.
    pub id: KernelId,
    /// The function.
    pub run: F,
}

impl<F> Kernel<F> {
    pub(crate) const fn new<S: Simd>(
        layout: &'static str,
        operation: &'static str,
        run: F,
    ) -> Self {
        Self { id: KernelId { layout, operation, isa: S::ISA }, run }
    }
}
