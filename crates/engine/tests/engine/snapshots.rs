//! Sequences that are saved, and restored in another model.

use trefoil::{Outline, Sequence, TernaryKernel};

use crate::support::{GEMMA, QWEN35, TINY, bits, fixture, load, sampled};

fn snapshot(sequence: &Sequence) -> Vec<u8> {
    let mut bytes = Vec::new();
    sequence.save(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_restored_sequence_goes_on_with_the_bits_of_a_cold_one() {
    let ids: Vec<u32> = (0..300).map(|index| 5 + index * 7 % 200).collect();
    for name in [TINY, GEMMA, QWEN35, "families/lfm2.gguf"] {
        let [writer, reader] =
            [7, 256].map(|batch| load(name, |it| it.batch = batch.try_into().unwrap()));
        let ids = &ids[..ids.len().min(writer.context() - 8)];
        let (start, rest) = ids.split_at(ids.len() - 3);
        let mut first = writer.sequence();
        first.prefill(start).unwrap();

        let mut restored = reader.sequence();
        assert!(restored.restore(&snapshot(&first)), "{name}");
        assert_eq!(restored.ids(), start);
        let cold = writer.sequence().prefill(ids).unwrap().to_vec();
        assert_eq!(bits(restored.prefill(rest).unwrap()), bits(&cold), "{name}");

        assert!(restored.restore(&snapshot(&first)));
        let reply = restored.generate(sampled(ids, 1, 4), drop).unwrap();
        assert_eq!(reply.usage.cached_tokens, start.len(), "{name}");
    }
}

#[test]
fn a_snapshot_keeps_the_tokens_that_a_cut_has_left_to_compute_again() {
    let ids: Vec<u32> = (0..500).map(|index| 5 + index * 7 % 200).collect();
    for name in [GEMMA, QWEN35] {
        let model = load(name, |it| it.batch = 64.try_into().unwrap());
        let mut cut = model.sequence();
        cut.prefill(&ids).unwrap();
        cut.truncate(100);

        let mut restored = model.sequence();
        assert!(restored.restore(&snapshot(&cut)), "{name}");
        assert_eq!(restored.ids(), &ids[..100], "{name}");
        let cold = model.sequence().prefill(&ids[..101]).unwrap().to_vec();
        assert_eq!(bits(restored.step(ids[100]).unwrap()), bits(&cold), "{name}");
    }
}

#[test]
fn a_damaged_or_foreign_snapshot_changes_nothing() {
    let model = load("tiny/silu-tq2_0.gguf", |_| {});
    let mut sequence = model.sequence();
    sequence.prefill(&[1, 2, 3]).unwrap();
    let whole = snapshot(&sequence);
    assert!(whole.starts_with(Sequence::SNAPSHOT_START));
    sequence.step(4).unwrap();
    for at in (0..64).chain([whole.len() / 2, whole.len() - 1]) {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        assert!(!sequence.restore(&flipped) && !sequence.restore(&whole[..at]), "{at}");
    }
    assert_eq!(sequence.ids(), [1, 2, 3, 4]);
    assert!(!load("tiny/silu-i2_s.gguf", |_| {}).sequence().restore(&whole));
    let other_bits = load("tiny/silu-tq2_0.gguf", |it| it.kernel = TernaryKernel::I2s);
    assert!(!other_bits.sequence().restore(&whole));
    assert!(!load("tiny/silu-tq2_0.gguf", |it| it.context = Some(2)).sequence().restore(&whole));
}

#[test]
fn an_outline_counts_the_file_and_the_cache_that_loading_finds() {
    let outline = Outline::of(fixture(TINY), 256).unwrap();
    let file = fixture(TINY).metadata().unwrap().len() as usize;
    let cache = load(TINY, |it| it.context = Some(256)).info().cache_bytes;
    assert_eq!((&*outline.type_name, outline.memory_bytes), ("I2_S", file + cache));
    assert!(Outline::of(fixture("README.md"), 256).is_err());
}
