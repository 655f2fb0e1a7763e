//! The machine's two ceilings for inference: read bandwidth, and int8 multiply-adds.
//!
//! Both loops are assembly, so that the figures do not depend on how this crate was optimized.

#![allow(unsafe_code)]

use std::thread;
use std::time::Instant;

use super::samples::median;

const BYTES: usize = 1 << 30;
const HUGE_PAGE: usize = 2 << 20;
const LINE: usize = 64;
/// One sequential stream a thread does not keep enough reads in flight.
const STREAMS: usize = 4;
const RUNS: usize = 7;
const LOOPS: usize = 20_000_000;
/// Independent sums in each loop: enough to hide the instruction's latency.
const ACCUMULATORS: usize = 12;

/// The loops for one instruction set. Only [`probes`] makes these, and only if the CPU runs them.
struct Probe {
    isa: &'static str,
    macs_per_accumulator: usize,
    multiply_add: unsafe fn(),
    /// Reads [`STREAMS`] consecutive spans of this many bytes, a line from each in turn.
    /// The span is a positive multiple of [`LINE`].
    read: unsafe fn(*const u8, usize),
}

/// The probes that this CPU runs, best first.
#[cfg(target_arch = "x86_64")]
fn probes() -> Vec<Probe> {
    use std::arch::{asm, is_x86_feature_detected as has};

    macro_rules! multiply_add {
        ($($step:literal),+) => {
            // SAFETY: it runs only where detected, and writes only the registers that it declares.
            || unsafe {
                asm!(
                    ".p2align 6", "2:", ".irp r,4,5,6,7,8,9,10,11,12,13,14,15", $($step,)+ ".endr",
                    "dec rcx", "jnz 2b", "vzeroupper",
                    inout("rcx") LOOPS => _, clobber_abi("C"), options(nomem, nostack),
                )
            }
        };
    }
    macro_rules! read {
        ($($step:literal),+) => {
            // SAFETY: as above, and the caller lends the four spans that it reads.
            |start: *const u8, span: usize| unsafe {
                asm!(
                    "2:", ".irp at,rax,rax+rdx,rax+rdx*2,rax+rsi", $($step,)+ ".endr",
                    "add rax, 64", "dec rcx", "jnz 2b", "vzeroupper",
                    inout("rax") start => _, inout("rcx") span / LINE => _,
                    in("rdx") span, in("rsi") span * 3,
                    clobber_abi("C"), options(readonly, nostack),
                )
            }
        };
    }
    let read: unsafe fn(*const u8, usize) = match has!("avx512f") {
        true => read!(r"vpaddq zmm0, zmm0, [\at]"),
        false => read!(r"vpaddq ymm0, ymm0, [\at]", r"vpaddq ymm1, ymm1, [\at+32]"),
    };
    let mut found = Vec::new();
    let mut offer = |present: bool, isa, macs_per_accumulator, multiply_add: unsafe fn()| {
        found.extend(present.then_some(Probe { isa, macs_per_accumulator, multiply_add, read }));
    };
    offer(has!("avx512vnni"), "avx512vnni", 64, multiply_add!(r"vpdpbusd zmm\r, zmm1, zmm0"));
    offer(has!("avxvnni"), "avxvnni", 32, multiply_add!(r"{{vex}} vpdpbusd ymm\r, ymm1, ymm0"));
    let wide = multiply_add!("vpmaddubsw zmm2, zmm1, zmm0", r"vpaddw zmm\r, zmm\r, zmm2");
    offer(has!("avx512bw"), "avx512", 64, wide);
    let narrow = multiply_add!("vpmaddubsw ymm2, ymm1, ymm0", r"vpaddw ymm\r, ymm\r, ymm2");
    offer(has!("avx2"), "avx2", 32, narrow);
    found
}

/// The probes that this CPU runs, best first.
#[cfg(target_arch = "aarch64")]
fn probes() -> Vec<Probe> {
    use std::arch::{asm, is_aarch64_feature_detected as has};

    macro_rules! multiply_add {
        ($feature:literal: $($step:literal),+) => {{
            #[target_feature(enable = $feature)]
            unsafe fn run() {
                // SAFETY: it writes only the registers that it declares.
                unsafe {
                    asm!(
                        "2:", ".irp r,16,17,18,19,20,21,22,23,24,25,26,27", $($step,)+ ".endr",
                        "subs x0, x0, #1", "b.ne 2b",
                        inout("x0") LOOPS => _, clobber_abi("C"), options(nomem, nostack),
                    )
                }
            }
            run
        }};
    }
    unsafe fn read(start: *const u8, span: usize) {
        // SAFETY: it writes only the registers that it declares, and the caller lends the spans.
        unsafe {
            asm!(
                "2:", ".irp at,x0,x1,x2,x3", r"ld1 {{v0.2d-v3.2d}}, [\at], #64", ".endr",
                "subs x4, x4, #1", "b.ne 2b",
                inout("x0") start => _, inout("x1") start.add(span) => _,
                inout("x2") start.add(span * 2) => _, inout("x3") start.add(span * 3) => _,
                inout("x4") span / LINE => _, clobber_abi("C"), options(readonly, nostack),
            )
        }
    }
    let mut found = Vec::new();
    let mut offer = |present: bool, isa, macs_per_accumulator, multiply_add: unsafe fn()| {
        found.extend(present.then_some(Probe { isa, macs_per_accumulator, multiply_add, read }));
    };
    offer(has!("i8mm"), "neon-i8mm", 32, multiply_add!("i8mm": r"smmla v\r\().4s, v0.16b, v1.16b"));
    let dot = multiply_add!("dotprod": r"sdot v\r\().4s, v0.16b, v1.16b");
    offer(has!("dotprod"), "neon-dotprod", 16, dot);
    offer(has!("neon"), "neon", 8, multiply_add!("neon": r"smlal v\r\().8h, v0.8b, v1.8b"));
    found
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn probes() -> Vec<Probe> {
    Vec::new()
}

impl Probe {
    fn bytes_per_second(&self, bytes: &[u8], threads: usize) -> f64 {
        let span = bytes.len() / LINE / threads / STREAMS * LINE;
        assert!(span > 0, "too many threads for {} bytes", bytes.len());
        let seconds = together(threads, |index| {
            let mine = &bytes[index * span * STREAMS..][..span * STREAMS];
            // SAFETY: the CPU runs this probe, and `mine` is the spans, of whole lines, that it reads.
            unsafe { (self.read)(mine.as_ptr(), span) }
        });
        (threads * span * STREAMS) as f64 / seconds
    }

    fn macs_per_second(&self, threads: usize) -> f64 {
        // SAFETY: the CPU runs this probe.
        let seconds = together(threads, |_| unsafe { (self.multiply_add)() });
        threads as f64 * (LOOPS * ACCUMULATORS) as f64 * self.macs_per_accumulator as f64 / seconds
    }
}

/// The seconds that `threads` threads take to do `work` side by side.
fn together(threads: usize, work: impl Fn(usize) + Sync) -> f64 {
    let start = Instant::now();
    let work = &work;
    thread::scope(|scope| {
        for index in 1..threads {
            scope.spawn(move || work(index));
        }
        work(0);
    });
    start.elapsed().as_secs_f64()
}

/// A gigabyte to read, and the best probe.
pub(super) struct Roofline {
    probe: Probe,
    memory: Vec<u8>,
    /// Where the first huge page starts in `memory`.
    start: usize,
}

impl Roofline {
    /// `None` on a CPU with neither AVX2 nor NEON.
    pub(super) fn new() -> Option<Self> {
        let probe = probes().into_iter().next()?;
        let mut memory = vec![0u8; BYTES + HUGE_PAGE];
        let start = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let bytes = &mut memory[start..][..BYTES];
        #[cfg(target_os = "linux")]
        // SAFETY: the pages are ours, and this advice leaves their contents alone.
        unsafe {
            libc::madvise(bytes.as_mut_ptr().cast(), BYTES, libc::MADV_HUGEPAGE);
        }
        // Pages that were untouched, or all alike, could share one frame and be read from cache.
        let mut state = 1u64;
        for word in bytes.as_chunks_mut().0 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            *word = state.to_le_bytes();
        }
        Some(Self { probe, memory, start })
    }

    pub(super) fn isa(&self) -> &'static str {
        self.probe.isa
    }

    /// GB read a second, and int8 GMAC a second: the medians of alternating runs.
    pub(super) fn measure(&self, threads: usize) -> [f64; 2] {
        let probe = &self.probe;
        let bytes = &self.memory[self.start..][..BYTES];
        let run = |_| (probe.bytes_per_second(bytes, threads), probe.macs_per_second(threads));
        let (reads, macs): (Vec<_>, Vec<_>) = (0..RUNS).map(run).unzip();
        [median(&reads) / 1e9, median(&macs) / 1e9]
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};

    use super::*;

    #[test]
    fn every_probe_runs_on_this_cpu() {
        if probes().is_empty() {
            // The harness hides `eprintln!` when a test passes.
            writeln!(io::stderr(), "skipped: this CPU has neither AVX2 nor NEON").unwrap();
        }
        for probe in probes() {
            let reads = probe.bytes_per_second(&vec![1; 1_000_003], 3);
            // No core does a trillion a second, unless its loop ended early.
            assert!((1.0..3e12).contains(&reads), "{}: {reads} bytes a second", probe.isa);
            let macs = probe.macs_per_second(1);
            assert!((1.0..3e12).contains(&macs), "{}: {macs} MAC a second", probe.isa);
        }
    }
}
