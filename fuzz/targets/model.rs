//! A GGUF model, from its bytes to a reply. An input is a file that `trefoil` takes as it is.

#![no_main]

use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target};
use trefoil_fuzz::{check, mutate, seed};
use trefoil_load::Source;

fuzz_target!(|input: &[u8]| -> Corpus {
    let source = Source::Bytes { name: "model.gguf".into(), bytes: input.to_vec().into() };
    check::model(&mut check::choices(input), &source)
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    let seed = |rng: &mut _| mutate::gguf::write(&seed::gguf::random(rng));
    mutate::mutator((data, size, max_size, random), seed, mutate::gguf::edit)
});
