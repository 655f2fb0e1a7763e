//! Nothing about how a result is computed may change its bits.

use trefoil::{Isa, Request, TernaryKernel};

use crate::support::*;

#[test]
fn a_batch_of_any_length_equals_single_steps_on_every_isa() {
    let ids = &read_ids("tiny/tokens.txt")[..70];
    let expected = logits(&load(TINY, |options| options.batch = non_zero(1)), ids);
    for isa in Isa::supported() {
        let model = load(TINY, |options| options.isa = Some(isa));
        for len in 1..=ids.len() {
            let last = model.sequence().prefill(&ids[..len]).unwrap().to_vec();
            assert!(
                bits(&last) == bits(&expected[(len - 1) * last.len()..][..last.len()]),
                "{isa}, {len} tokens"
            );
        }
    }
}

#[test]
fn threads_and_batches_change_no_bit_across_pages_of_the_cache() {
    let ids = &tiny().tokenize(&heldout()).unwrap()[..300];
    let expected = logits(&load(TINY, |options| options.threads = Some(non_zero(1))), ids);
    for (threads, batch) in [
        (1, 1),
        (2, 1),
        (2, 7),
        (3, 127),
        (4, 512),
        (5, 13),
        (6, 2),
        (7, 64),
        (8, 129),
        (9, 33),
        (48, 100),
    ] {
        let model = load(TINY, |options| {
            options.threads = Some(non_zero(threads));
            options.batch = non_zero(batch);
        });
        assert!(
            bits(&logits(&model, ids)) == bits(&expected),
            "{threads} threads, batches of {batch}"
        );
    }
}

#[test]
fn odd_shapes_have_the_same_bits_on_every_isa_and_thread_count() {
    let ids = read_ids("random/tokens.txt");
    for name in ["random/bitnet-odd.gguf", "random/llama-odd.gguf", "random/qwen2.gguf"] {
        let expected = logits(&load(name, |options| options.batch = non_zero(1)), &ids);
        for (isa, threads) in Isa::supported().zip([9, 1, 48, 5, 3]) {
            let model = load(name, |options| {
                options.isa = Some(isa);
                options.threads = Some(non_zero(threads));
            });
            assert!(bits(&logits(&model, &ids)) == bits(&expected), "{name}, {isa}");
        }
    }
}

#[test]
fn i2s_tl1_and_tl2_give_identical_logits_from_any_of_their_files() {
    let ids = read_ids("tiny/tokens.txt");
    let expected = logits(&load("tiny/silu-i2_s.gguf", |_| {}), &ids);
    for (file, own) in [("i2_s", "i2s"), ("tl1", "tl1"), ("tl2", "tl2")] {
        for (kernel, runs) in [
            (TernaryKernel::Auto, own),
            (TernaryKernel::I2s, "i2s"),
            (TernaryKernel::Tl1, "tl1"),
            (TernaryKernel::Tl2, "tl2"),
        ] {
            let model = load(&format!("tiny/silu-{file}.gguf"), |options| {
                options.kernel = kernel;
                options.kernel_config =
                    (file != "i2_s").then(|| fixture(&format!("tiny/silu-{file}.ini")));
            });
            assert!(bits(&logits(&model, &ids)) == bits(&expected), "{file}, {kernel:?}");
            let kernels = run(&model, Request::text(OPENING).max_tokens(2)).kernels;
            assert!(
                kernels.iter().any(|id| id.starts_with(&format!("{runs}_gemv_"))),
                "{file}, {kernel:?}: {kernels:?}"
            );
        }
    }
}

#[test]
fn ternary_blocks_with_one_scale_repack_to_the_same_logits() {
    let ids = read_ids("tiny/tokens.txt");
    let expected = logits(&load("tiny/silu-i2_s.gguf", |_| {}), &ids);
    for (file, kernel) in
        [("tq1_0", TernaryKernel::I2s), ("tq2_0", TernaryKernel::Tl1), ("q2_0", TernaryKernel::Tl2)]
    {
        let model = load(&format!("tiny/silu-{file}.gguf"), |options| options.kernel = kernel);
        assert!(bits(&logits(&model, &ids)) == bits(&expected), "{file}");
    }
}

#[test]
fn odd_shapes_repack_as_tables_and_other_weights_refuse_to() {
    let name = "random/bitnet-odd.gguf";
    let ids = read_ids("random/tokens.txt");
    for kernel in [TernaryKernel::Tl1, TernaryKernel::Tl2] {
        let repacked = load(name, |options| options.kernel = kernel);
        assert!(bits(&logits(&repacked, &ids)) == bits(&logits(&load(name, |_| {}), &ids)));
        let error = options(|options| options.kernel = kernel)
            .load(fixture("random/llama.gguf"))
            .unwrap_err();
        assert!(error.to_string().contains("f16"), "{error}");
    }
}

#[test]
fn neither_the_screen_nor_speculation_changes_a_token() {
    let screened = tiny();
    let exact = load(TINY, |options| options.exact_head = true);
    let text = screened.tokenize(&heldout()).unwrap();
    let mut guessed = 0;
    for seed in 0..24 {
        let mut request = sampled(&text[100 * seed..][..30].repeat(2), seed as u64, 100);
        request.sampling.temperature = [0.0, 0.3, 1.5][seed % 3];
        if seed % 4 == 3 {
            request.sampling.repeat_penalty = 1.3;
            request.sampling.frequency_penalty = -0.4;
            request.sampling.logit_bias = [(14, -100.0), (2000, 12.0)].into();
        }
        let fast = run(&screened, request.clone());
        request.speculate = false;
        let plain = run(&exact, request);
        assert_eq!(fast.token_ids, plain.token_ids, "seed {seed}");
        let uses_screen = |kernels: &[String]| kernels.iter().any(|id| id.contains("screen"));
        assert!(
            uses_screen(&fast.kernels)
                && !uses_screen(&plain.kernels)
                && plain.usage.guessed_tokens == 0
        );
        guessed += fast.usage.guessed_tokens;
    }
    assert!(guessed > 50, "only {guessed} tokens were guessed");
}

#[test]
fn skipping_zeros_changes_no_bit_on_any_isa_or_thread_count() {
    let ids = &read_ids("tiny/tokens.txt")[..40];
    let expected = logits(&tiny(), ids);
    for (isa, threads) in Isa::supported().zip([3, 48, 2, 1, 5]) {
        let model = load(TINY, |options| {
            options.isa = Some(isa);
            options.threads = Some(non_zero(threads));
        });
        model.warm_up().unwrap();
        let mut sequence = model.sequence();
        let found: Vec<f32> =
            ids.iter().flat_map(|&id| sequence.step(id).unwrap().to_vec()).collect();
        assert!(bits(&found) == bits(&expected), "{isa}");
        let kernels = run(&model, sampled(&ids[..1], 0, 1)).kernels;
        assert_eq!(kernels.iter().filter(|id| id.contains("sparse")).count(), 2, "{kernels:?}");
    }
}

#[test]
fn pages_merged_by_many_threads_give_the_bits_of_one() {
    let ids: Vec<_> = read_ids("random/tokens.txt").into_iter().cycle().take(700).collect();
    let last = |threads, batch| {
        let model = load(QWEN35, |options| {
            options.threads = Some(non_zero(threads));
            options.batch = non_zero(batch);
        });
        logits(&model, &ids)
    };
    assert!(bits(&last(7, 2)) == bits(&last(1, 256)));
}
