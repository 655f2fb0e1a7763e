//! Many requests on one model.

use std::sync::Arc;
use std::thread;

use trefoil::{Error, Event, FinishReason, Model, Prompt, Request};

use crate::support::*;

/// Runs `body` while the model's machine is taken, so that no request can advance.
fn while_paused<T>(model: &Model, body: impl FnOnce() -> T) -> T {
    let (mut body, mut result) = (Some(body), None);
    model.sequence().append(&[0], 0, |_, _| result = body.take().map(|body| body())).unwrap();
    result.unwrap()
}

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
                let (model, request) = (&model, request(n));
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
fn a_shared_prefix_is_computed_once_even_when_its_requests_arrive_together() {
    let model = tiny();
    let prompt = &model.tokenize(&heldout()).unwrap()[..400];
    let replies = while_paused(&model, || {
        [1, 2, 3].map(|seed| model.generate(sampled(prompt, seed, 4)).unwrap())
    });
    assert_eq!(replies.map(|reply| reply.finish().unwrap().usage.cached_tokens), [0, 399, 399]);
}

#[test]
fn a_long_prompt_is_read_in_slices_while_another_reply_runs() {
    let model = tiny();
    let prompt = &model.tokenize(&heldout()).unwrap()[..500];
    let (running, long) = while_paused(&model, || {
        (
            model.generate(Request::text(OPENING)).unwrap(),
            model.generate(sampled(prompt, 0, 1)).unwrap(),
        )
    });
    let slices = long.filter(|event| matches!(event, Ok(Event::Prefill { .. }))).count();
    assert!(slices > 6, "{slices} slices");
    drop(running);
}

#[test]
fn the_queue_is_bounded_and_dropped_replies_free_their_slots() {
    let model = load(TINY, |options| (options.parallel, options.max_waiting) = (non_zero(1), 2));
    let start = || model.generate(Request::text(OPENING));
    let last = while_paused(&model, || {
        let [first, second, last] = [start().unwrap(), start().unwrap(), start().unwrap()];
        assert!(matches!(start(), Err(Error::Busy { .. })));
        drop((first, second));
        last
    });
    let generated = last.finish().unwrap().token_ids.len() as u64;
    let stats = model.stats();
    assert_eq!((stats.running, stats.waiting, stats.generated_tokens), (0, 0, generated));
}

#[test]
fn cancelling_abandons_a_pass_that_has_been_planned() {
    let model = tiny();
    let reply = while_paused(&model, || {
        let mut reply = model.generate(Request::new(Prompt::Ids(vec![300; 200]))).unwrap();
        assert!(matches!(reply.next(), Some(Ok(Event::Prefill { done: 0, total: 200 }))));
        reply.canceller().cancel();
        reply
    });
    let finish = reply.finish().unwrap();
    assert_eq!((finish.reason, finish.kernels.len()), (FinishReason::Cancelled, 0));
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
