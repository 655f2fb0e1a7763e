//! The GGUF reader. What it accepts lies within the file, and survives being written again.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use trefoil_fuzz::{check, mutate, seed};
use trefoil_gguf::{Bytes, Draft, Gguf, Strings, Value};

fuzz_target!(|input: &[u8]| {
    let file = Bytes::copy_from_slice(input);
    match Gguf::from_bytes(file.clone()) {
        Ok(gguf) => check_contents(&gguf, &file),
        Err(error) => check::refusal(error),
    }
});

fn check_contents(gguf: &Gguf, file: &[u8]) {
    let mut spans: Vec<_> = gguf.tensors().iter().map(|it| it.data.as_ptr_range()).collect();
    spans.sort_by_key(|span| span.start);
    assert!(spans.windows(2).all(|pair| pair[0].end <= pair[1].start));
    for tensor in gguf.tensors() {
        assert_eq!(tensor.ty.byte_size(&tensor.shape), Ok(tensor.data.len()));
        assert_eq!((tensor.data.as_ptr().addr() - file.as_ptr().addr()) % 8, 0);
        assert_eq!(gguf.tensor(&tensor.name), Some(tensor));
    }
    for (key, value) in gguf.metadata().iter() {
        if let Value::Array(array) = value {
            assert_eq!(array.iter().count(), array.len());
        }
        match gguf.metadata().require::<Strings>(key) {
            Ok(strings) => assert_eq!(strings.len(), strings.count()),
            Err(error) => check::refusal(error),
        }
    }
    // A copy may be refused, where padding now hides which type a shared id means.
    let Some(copy) = mutate::gguf::write(&Draft::from(gguf)) else { return };
    if let Ok(again) = Gguf::from_bytes(copy.clone().into()) {
        assert!(mutate::gguf::write(&Draft::from(&again)) == Some(copy));
    }
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    // Small files, so that an edit of their bytes lands in the header.
    let seed = |rng: &mut fastrand::Rng| {
        let mut draft = seed::gguf::random(rng);
        draft.tensors.retain(|tensor| tensor.data.len() < 2500);
        rng.shuffle(&mut draft.tensors);
        draft.tensors.truncate(3);
        let keys: Vec<_> = draft.metadata.iter().map(|(key, _)| key.to_owned()).collect();
        keys.iter().filter(|_| rng.u32(..6) > 0).for_each(|key| _ = draft.metadata.remove(key));
        mutate::gguf::write(&draft)
    };
    mutate::mutator((data, size, max_size, random), seed, |rng, file| match rng.u32(..4) {
        0 => mutate::gguf::edit(rng, file),
        _ => Some(mutate::bytes(file)),
    })
});
