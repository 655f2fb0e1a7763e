//! Many requests on one model, from real threads. The scheduler's own tests step it instead.

use std::sync::Arc;
use std::thread;

use trefoil::{Isa, Request};

use crate::support::*;

#[test]
fn concurrent_requests_get_the_tokens_that_they_get_alone() {
    let text = tiny().tokenize(&heldout()).unwrap();
    let request =
        |n: usize| sampled(&text[n % 3 * 500..][..1 + n * 37 % 300], n as u64, 5 + n * 11 % 60);
    let alone: Vec<_> = (0..32).map(|n| run(&tiny(), request(n)).token_ids).collect();

    // The second budget holds only a few sequences at once.
    for cache_bytes in [None, Some(2_000_000)] {
        let model = load(TINY, |options| options.cache_bytes = cache_bytes);
        thread::scope(|scope| {
            for (n, alone) in alone.iter().enumerate() {
                let model = &model;
                let request = request(n);
                scope.spawn(move || {
                    assert_eq!(&run(model, request).token_ids, alone, "request {n}")
                });
            }
        });
        let stats = model.stats();
        assert!(
            stats.cached_tokens > 0 && stats.cache_bytes <= model.info().cache_budget_bytes,
            "{stats:?}"
        );
        assert_eq!((stats.running, stats.waiting), (0, 0));
    }
}

#[test]
fn dropping_the_last_handle_frees_the_weights() {
    let file: Arc<[u8]> = std::fs::read(fixture(TINY)).unwrap().into();
    let model = options(|_| {}).load_bytes("tiny", Arc::clone(&file)).unwrap();
    let mut request = Request::text(OPENING).max_tokens(5);
    request.receipt = true;
    let kept = run(&model, request);
    let receipt = kept.receipt().unwrap();
    assert_eq!(Arc::strong_count(&file), 2);
    drop(model);
    assert_eq!((Arc::strong_count(&file), kept.receipt()), (1, Some(receipt)));
}

#[test]
fn models_that_share_threads_keep_their_own_replies_and_instruction_sets() {
    let models = [(TINY, Isa::Scalar), (QWEN35, Isa::best())];
    let request = || sampled(&[11, 12, 13].repeat(30), 5, 40);
    thread::scope(|scope| {
        for (name, isa) in models {
            scope.spawn(move || {
                let shared = load(name, |options| {
                    options.share_threads = true;
                    options.isa = Some(isa);
                });
                let alone = run(&load(name, |_| {}), request());
                for _ in 0..3 {
                    let finish = run(&shared, request());
                    assert_eq!(finish.token_ids, alone.token_ids);
                    let is_scalar = finish.kernels.iter().all(|id| id.ends_with("scalar"));
                    assert_eq!(is_scalar, isa == Isa::Scalar, "{:?}", finish.kernels);
                }
            });
        }
    });
}
