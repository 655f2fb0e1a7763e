//! Damaged weights and impossible options end in an error, never in nonsense.

use trefoil::measure::Bench;
use trefoil::{Error, Isa, Model, Prompt, Request};

use crate::support::*;

/// The untied `llama` fixture, with a NaN in one row of an F16 tensor.
fn with_nan(tensor: &str, row: usize) -> Model {
    let file = edited("random/llama.gguf", |draft| {
        let tensor = draft.tensors.iter_mut().find(|found| found.name == tensor).unwrap();
        let mut data = tensor.data.to_vec();
        let at = row * tensor.shape[0] * 2;
        data[at..at + 2].copy_from_slice(&0x7e00u16.to_le_bytes());
        tensor.data = data.into();
    });
    options(|_| {}).load_bytes("damaged", file).unwrap()
}

#[test]
fn a_nan_stops_the_run_and_is_located() {
    for (tensor, place) in [
        ("blk.0.attn_k.weight", "layer 0"),
        ("blk.1.ffn_gate.weight", "layer 1"),
        ("blk.1.ffn_down.weight", "the final norm"),
        ("output.weight", "the head"),
    ] {
        let error = with_nan(tensor, 3)
            .generate(Request::new(Prompt::Ids(vec![5, 6])))
            .unwrap()
            .finish()
            .unwrap_err();
        assert!(
            matches!(&error, Error::NotFinite { place: found, .. } if found == place),
            "{tensor}: {error}"
        );
    }
}

#[test]
fn one_failing_request_leaves_the_others_their_tokens() {
    let model = with_nan("token_embd.weight", 7);
    let good = || {
        let mut request = sampled(&[5, 6], 1, 40);
        request.sampling.logit_bias = [(7, -1000.0)].into();
        request
    };
    let alone = run(&with_nan("token_embd.weight", 7), good()).token_ids;
    let replies: Vec<_> = (0..8)
        .map(|n| model.generate(if n % 2 == 0 { good() } else { sampled(&[5, 7], 1, 9) }).unwrap())
        .collect();
    for (n, reply) in replies.into_iter().enumerate() {
        assert_eq!(
            reply.finish().ok().map(|finish| finish.token_ids),
            (n % 2 == 0).then(|| alone.clone())
        );
    }
}

#[test]
fn what_the_cpu_or_the_model_cannot_do_is_refused() {
    let refusal = |name, change: &dyn Fn(&mut _)| {
        options(change).load(fixture(name)).unwrap_err().to_string()
    };
    let missing = Isa::all().find(|isa| !isa.is_supported()).unwrap();
    assert!(
        refusal(TINY, &|options| options.isa = Some(missing))
            .starts_with(&format!("this CPU cannot run {missing}"))
    );
    assert_eq!(
        refusal(TINY, &|options| options.context = Some(513)),
        "context must be from 1 to this model's 512, not 513"
    );
    assert!(
        refusal("random/llama.gguf", &|options| options.strict = true)
            .contains("layer 0 has f16 weights")
    );
    load(TINY, |options| options.strict = true);
}

#[test]
fn the_context_is_lowered_to_fit_memory_unless_it_was_asked_for() {
    // 4 layers × 2 KV heads × 64 values × 2 for keys and values × 2 bytes, for 300 positions.
    let cache_bytes = Some(4 * 2 * 64 * 2 * 2 * 300);
    assert_eq!(load(TINY, |options| options.cache_bytes = cache_bytes).context(), 256);
    let too_much =
        options(|options| (options.cache_bytes, options.context) = (cache_bytes, Some(512)));
    assert!(
        too_much
            .load(fixture(TINY))
            .unwrap_err()
            .to_string()
            .ends_with("a context of 256 would fit (--ctx 256)")
    );
}

#[test]
fn a_benchmark_whose_caches_would_not_fit_together_is_refused() {
    // Room for four pages of 128 positions.
    let model = load(TINY, |options| options.cache_bytes = Some(4 * 2 * 64 * 2 * 2 * 512));
    let mut bench = Bench::new(&model, 3, 0).unwrap();
    bench.prefill(128).unwrap();
    let refusal = bench.prefill(129).unwrap_err().to_string();
    assert!(refusal.starts_with("sequences must be at most 2 with 129 tokens each"), "{refusal}");
}

#[test]
fn a_logit_that_a_penalty_makes_infinite_stops_the_run() {
    let file = edited("random/llama.gguf", |draft| {
        let norm = draft.tensors.iter_mut().find(|found| found.name == "output_norm.weight");
        let norm = norm.unwrap();
        norm.data = 1e37f32.to_le_bytes().repeat(norm.shape[0]).into();
    });
    let model = options(|_| {}).load_bytes("huge", file).unwrap();
    let mut request = sampled(&[5, 6], 1, 30);
    run(&model, request.clone());
    request.sampling.repeat_penalty = 0.01;
    request.sampling.min_p = 0.5;
    let error = model.generate(request).unwrap().finish().unwrap_err();
    assert!(matches!(&error, Error::NotFinite { place, .. } if place == "the head"), "{error}");
}

#[cfg(unix)]
#[test]
fn a_file_that_is_written_over_fails_every_request_and_one_that_is_only_linked_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    std::fs::write(&path, std::fs::read(fixture(TINY)).unwrap()).unwrap();
    let model = options(|_| {}).load(&path).unwrap();
    std::fs::hard_link(&path, folder.path().join("link")).unwrap();
    run(&model, sampled(&[0], 1, 2));

    std::fs::write(&path, "shorter").unwrap();
    let reply = model.generate(sampled(&[0], 1, 2)).unwrap().finish();
    assert!(matches!(reply, Err(Error::FileChanged(_))), "{reply:?}");
    assert!(matches!(model.sequence().step(0), Err(Error::FileChanged(_))));
}
