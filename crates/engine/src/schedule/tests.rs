//! The scheduler, driven a step at a time, so that nothing here depends on timing.

use std::num::NonZeroUsize;
use std::sync::Arc;

use trefoil_load::Source;

use super::job::Job;
use super::pooler::{Outputs, PoolingJob};
use super::queue::Queue;
use super::scheduler::Scheduler;
use crate::exec::memory::FAILS_ONCE;
use crate::loaded::LoadedModel;
use crate::sample::mix;
use crate::types::{
    Canceller, Error, Event, Finish, FinishReason, ModelOptions, Prompt, Request, Result,
};

const TINY: &str = "tiny/relu2-i2_s.gguf";
/// It has layers with a sliding window.
const GEMMA: &str = "windowed/gemma3.gguf";
/// It has recurrent layers.
const QWEN35: &str = "hybrid/qwen35.gguf";

type Reply = flume::Receiver<Result<Event>>;

struct Stepped {
    loaded: Arc<LoadedModel>,
    scheduler: Scheduler,
    queue: Queue,
}

impl Stepped {
    fn new(fixture: &str, change: impl FnOnce(&mut ModelOptions)) -> Self {
        let mut options = ModelOptions { threads: Some(NonZeroUsize::MIN), ..Default::default() };
        change(&mut options);
        let path = format!("{}/../../fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"));
        let loaded = Arc::new(LoadedModel::new(&Source::Path(path.into()), &options).unwrap());
        let (scheduler, queue) = Scheduler::new(Arc::clone(&loaded));
        Self { loaded, scheduler, queue }
    }

    fn submit(&self, request: Request) -> Result<Reply> {
        let (events, reply) = flume::unbounded();
        self.queue.submit(Job::new(
            &self.loaded,
            super::Prepared::new(&self.loaded, request, &|| false)?,
            events,
            None,
        ))?;
        Ok(reply)
    }

    /// Submits `count` texts of `len` tokens.
    fn embed(
        &self,
        count: u64,
        len: usize,
        canceller: &Canceller,
    ) -> flume::Receiver<Result<Outputs>> {
        let inputs = (0..count).map(|seed| text(seed, len)).collect();
        let (job, outputs) = PoolingJob::new(inputs, 8, false, canceller.clone());
        self.queue.submit(job).unwrap();
        outputs
    }

    fn drain(&mut self) {
        for _ in 0..100_000 {
            if self.scheduler.is_idle() {
                return;
            }
            self.scheduler.step();
        }
        panic!("the scheduler never came to rest");
    }

    fn run(&mut self, request: Request) -> Finish {
        let reply = self.submit(request).unwrap();
        self.drain();
        finish(&reply)
    }
}

fn finish(reply: &Reply) -> Finish {
    match reply.try_iter().last() {
        Some(Ok(Event::Finish(finish))) => *finish,
        other => panic!("the last event is {other:?}"),
    }
}

/// Ordinary tokens of any fixture, which differ with the seed.
fn text(seed: u64, len: usize) -> Vec<u32> {
    (0..len as u64).map(|index| 10 + (mix(mix(seed) ^ index) % 280) as u32).collect()
}

/// A reply of exactly `tokens` tokens.
fn sampled(prompt: &[u32], seed: u64, tokens: usize) -> Request {
    let mut request = Request::new(Prompt::Ids(prompt.to_vec())).max_tokens(tokens);
    request.sampling.temperature = 0.8;
    request.sampling.seed = Some(seed);
    request.sampling.logit_bias = [(1, -1000.0), (2, -1000.0)].into();
    request
}

#[test]
fn a_shared_prefix_is_computed_once_even_when_its_requests_arrive_together() {
    for fixture in [TINY, GEMMA, QWEN35] {
        let mut model = Stepped::new(fixture, |_| {});
        let replies = [1, 2, 3].map(|seed| model.submit(sampled(&text(0, 400), seed, 4)).unwrap());
        model.drain();
        assert_eq!(replies.map(|reply| finish(&reply).usage.cached_tokens), [0, 399, 399]);
    }
}

#[test]
fn a_long_prompt_is_read_in_slices_while_another_reply_runs() {
    let mut model = Stepped::new(TINY, |_| {});
    let _running = model.submit(sampled(&text(0, 5), 0, 100)).unwrap();
    model.scheduler.step();
    let long = model.submit(sampled(&text(1, 200), 0, 1)).unwrap();
    for step in 1..=5 {
        model.scheduler.step();
        assert_eq!(model.queue.stats().generated_tokens, 1 + step + step / 5);
    }
    let progress = long.try_iter().filter_map(|event| match event {
        Ok(Event::Prefill { done, .. }) => Some(done),
        _ => None,
    });
    assert_eq!(progress.collect::<Vec<_>>(), [0, 48, 96, 144, 192, 200]);
}

#[test]
fn a_request_for_log_probabilities_leaves_the_screen_to_the_rest_of_its_batch() {
    let request = |seed| {
        let logprobs = (seed % 2 == 0).then_some(3);
        Request { logprobs, ..sampled(&text(seed, 9), seed, 20) }
    };
    let outcome = |reply: Reply| {
        let (mut logprobs, mut last) = (Vec::new(), None);
        for event in reply.try_iter() {
            match event.unwrap() {
                Event::Logprobs(found) => logprobs.push(found),
                Event::Finish(finish) => last = Some(finish),
                _ => {}
            }
        }
        let finish = last.unwrap();
        (finish.token_ids, logprobs, finish.kernels.iter().any(|id| id.contains("screen")))
    };
    let run = |seeds: &[u64]| {
        let mut model = Stepped::new(TINY, |options| options.threads = NonZeroUsize::new(2));
        let replies: Vec<_> =
            seeds.iter().map(|&seed| model.submit(request(seed)).unwrap()).collect();
        model.drain();
        replies.into_iter().map(outcome).collect::<Vec<_>>()
    };
    for (seed, together) in (0..).zip(run(&[0, 1, 2, 3, 4])) {
        assert_eq!(
            (together.1.len(), together.2),
            if seed % 2 == 0 { (20, false) } else { (0, true) }
        );
        assert_eq!([together], run(&[seed])[..]);
    }
}

#[test]
fn a_prompt_goes_in_short_slices_while_somebody_else_wants_the_threads() {
    let mut model = Stepped::new(TINY, |_| {});
    let reply = model.submit(sampled(&text(1, 200), 0, 1)).unwrap();
    model.scheduler.update_jobs();
    let turn = model.loaded.executor();
    model.scheduler.plan();
    drop(turn);
    model.scheduler.compute();
    model.drain();
    let progress = reply.try_iter().filter_map(|event| match event {
        Ok(Event::Prefill { done, .. }) => Some(done),
        _ => None,
    });
    assert_eq!(progress.collect::<Vec<_>>(), [0, 48, 200]);
}

#[test]
fn the_queue_is_bounded_and_dropped_replies_free_their_slots() {
    let mut model = Stepped::new(TINY, |options| {
        options.parallel = NonZeroUsize::MIN;
        options.max_waiting = 2;
    });
    let request = || sampled(&text(0, 9), 0, 20);
    let [running, waiting, last] = [(); 3].map(|()| model.submit(request()).unwrap());
    model.scheduler.step();
    assert!(matches!(model.submit(request()), Err(Error::Busy { waiting: 2 })));
    drop((running, waiting));
    model.drain();
    assert_eq!(finish(&last).token_ids.len(), 20);
    let stats = model.queue.stats();
    assert_eq!((stats.running, stats.waiting, stats.generated_tokens), (0, 0, 1 + 20));
}

#[test]
fn replies_that_may_fill_a_context_run_together_and_the_younger_pauses_for_memory() {
    let three_pages = Stepped::new(TINY, |_| {}).loaded.state_bytes(384);
    let mut model = Stepped::new(TINY, |options| {
        options.context = Some(384);
        options.cache_bytes = Some(three_pages * 5 / 3);
    });
    let request = |seed| Request { speculate: false, ..sampled(&text(seed, 10), seed, usize::MAX) };
    let replies = [1, 2].map(|seed| model.submit(request(seed)).unwrap());
    for _ in 0..374 {
        model.scheduler.step();
        assert!(model.queue.stats().cache_bytes <= model.loaded.budget.caches);
    }
    // The younger has had two pages, and stopped short of their end by a step with drafts.
    assert_eq!(model.queue.stats().generated_tokens, 374 + (256 - 12 - 10));
    model.drain();
    for (seed, reply) in [1, 2].into_iter().zip(replies) {
        let alone = Stepped::new(TINY, |options| options.context = Some(384)).run(request(seed));
        assert_eq!(finish(&reply).token_ids, alone.token_ids);
    }
}

#[test]
fn cancelling_abandons_a_pass_that_has_been_planned() {
    let mut model = Stepped::new(TINY, |_| {});
    let request = sampled(&text(0, 200), 0, 5);
    let canceller = request.canceller.clone();
    let reply = model.submit(request).unwrap();
    model.scheduler.update_jobs();
    assert!(matches!(reply.try_recv(), Ok(Ok(Event::Prefill { done: 0, total: 200 }))));
    canceller.cancel();
    model.scheduler.run_batch();
    model.drain();
    let finish = finish(&reply);
    assert_eq!((finish.reason, finish.kernels.len()), (FinishReason::Cancelled, 0));
}

#[test]
fn a_model_that_forgets_keeps_what_remembered_prefixes_need() {
    for fixture in [GEMMA, QWEN35] {
        let mut model = Stepped::new(fixture, |_| {});
        let mut cached = |prompt: &[u32]| model.run(sampled(prompt, 0, 300)).usage.cached_tokens;
        let after_system_prompt = |seed| [text(0, 300), text(seed, 400)].concat();
        assert_eq!(cached(&after_system_prompt(1)), 0);
        // Its reply has long since moved the window on.
        assert_eq!(cached(&after_system_prompt(1)), 699);
        // Nothing had said that the system prompt ends there, until now.
        assert_eq!(cached(&after_system_prompt(2)), 0);
        assert_eq!(cached(&after_system_prompt(3)), 300);
    }
}

#[test]
fn a_job_that_waits_for_a_shared_start_gets_all_of_it_though_the_model_forgets() {
    for fixture in [GEMMA, QWEN35] {
        for shared in [60, 270, 530] {
            // One pass takes the window far past the shared start.
            let mut model = Stepped::new(fixture, |options| options.batch = NonZeroUsize::MAX);
            let request = |seed| sampled(&[text(0, shared), vec![seed; 400]].concat(), 0, 1);
            let replies = [5, 6].map(|seed| model.submit(request(seed)).unwrap());
            model.drain();
            assert_eq!(replies.map(|reply| finish(&reply).usage.cached_tokens), [0, shared]);
        }
    }
}

#[test]
fn a_long_conversation_leaves_another_its_prefix() {
    for fixture in [GEMMA, QWEN35] {
        let mut model = Stepped::new(fixture, |_| {});
        model.run(sampled(&text(1, 200), 0, 1));
        for turn in 1..=40 {
            let cached = model.run(sampled(&text(0, 25 * turn), 0, 1)).usage.cached_tokens;
            assert_eq!(cached, 25 * (turn - 1));
        }
        assert_eq!(model.run(sampled(&text(1, 210), 0, 1)).usage.cached_tokens, 200);
    }
}

#[test]
fn a_conversation_whose_replies_are_rewritten_keeps_only_its_latest_turn() {
    let mut model = Stepped::new(QWEN35, |_| {});
    model.run(sampled(&text(1, 200), 0, 1));
    for turn in 1..=40 {
        // As `<think>` does, the last two tokens leave the history.
        let prompt = [text(0, 25 * turn), vec![5, 6]].concat();
        assert_eq!(model.run(sampled(&prompt, 0, 20)).usage.cached_tokens, 25 * (turn - 1));
    }
    assert_eq!(model.run(sampled(&text(1, 210), 0, 1)).usage.cached_tokens, 200);
}

#[test]
fn a_recurrent_model_can_return_to_just_before_where_two_prompts_parted() {
    let mut model = Stepped::new(QWEN35, |_| {});
    let cached = [(100, 1), (100, 2), (99, 3), (88, 4), (87, 5)].map(|(shared, id)| {
        model.run(sampled(&[text(0, shared), vec![id; 40]].concat(), 0, 5)).usage.cached_tokens
    });
    assert_eq!(cached, [0, 0, 99, 88, 0]);
}

/// A seeded source of choices.
struct Dice(u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0 = mix(self.0);
        (self.0 % end as u64) as usize
    }
}

/// Prompts start with part of one of two texts, and some end by repeating themselves, for drafts.
fn random_request(dice: &mut Dice) -> Request {
    let mut prompt = text(dice.below(2) as u64, [1, 60, 128, 300][dice.below(4)]);
    prompt.extend(text(2 + dice.below(3) as u64, dice.below(70)).repeat(1 + dice.below(2)));
    let mut request = sampled(&prompt, dice.below(3) as u64, dice.below(40));
    request.sampling.temperature = [0.0, 0.8][dice.below(2)];
    request
}

#[test]
fn whatever_happens_around_it_a_request_gets_the_reply_that_it_gets_alone() {
    // Cached tokens, guessed tokens, cancelled requests, refused requests.
    let mut seen = [0; 4];
    for seed in 0..40 {
        let dice = &mut Dice(seed);
        let fixture = [GEMMA, QWEN35, GEMMA, QWEN35, TINY][seed as usize % 5];
        let one_context = Stepped::new(fixture, |_| {}).loaded.state_bytes(512);
        let mut model = Stepped::new(fixture, |options| {
            options.context = Some(512);
            options.parallel = NonZeroUsize::new(1 + dice.below(5)).unwrap();
            options.batch = NonZeroUsize::new([7, 64, 256][dice.below(3)]).unwrap();
            options.max_waiting = 1 + dice.below(6);
            options.cache_bytes = Some(one_context * [2, 3, 20][dice.below(3)] / 2);
        });

        let mut open = Vec::new();
        for _ in 0..80 {
            match dice.below(12) {
                0 | 1 => {
                    let request = random_request(dice);
                    match model.submit(request.clone()) {
                        Ok(reply) => open.push((request, reply)),
                        Err(Error::Busy { .. }) => seen[3] += 1,
                        Err(other) => panic!("seed {seed}: {other}"),
                    }
                }
                2 if !open.is_empty() => open[dice.below(open.len())].0.canceller.cancel(),
                3 if !open.is_empty() && dice.below(4) == 0 => {
                    drop(open.swap_remove(dice.below(open.len())));
                }
                4 => model.scheduler.update_jobs(),
                _ => model.scheduler.step(),
            }
            let stats = model.queue.stats();
            assert!(stats.running <= model.loaded.options.parallel.get(), "seed {seed}: {stats:?}");
            assert!(stats.cache_bytes <= model.loaded.budget.caches, "seed {seed}: {stats:?}");
        }
        model.drain();
        let stats = model.queue.stats();
        assert_eq!((stats.running, stats.waiting), (0, 0), "seed {seed}");

        for (request, reply) in open {
            let found = finish(&reply);
            let was_cancelled = request.canceller.interruption(None).is_some();
            let plain = Request { speculate: false, canceller: Default::default(), ..request };
            let alone = Stepped::new(fixture, |options| options.exact_head = true).run(plain);
            if found.reason == FinishReason::Cancelled {
                assert!(
                    was_cancelled && alone.token_ids.starts_with(&found.token_ids),
                    "seed {seed}"
                );
                seen[2] += 1;
            } else {
                assert_eq!(found.token_ids, alone.token_ids, "seed {seed}");
                assert_eq!((found.reason, found.text), (alone.reason, alone.text), "seed {seed}");
            }
            seen[0] += found.usage.cached_tokens;
            seen[1] += found.usage.guessed_tokens;
        }
    }
    assert!(seen.iter().all(|&count| count > 10), "the runs were too tame: {seen:?}");
}

#[test]
fn texts_fill_a_pass_and_a_query_does_not_wait_for_a_corpus() {
    let mut model = Stepped::new("retrieval/nomic-bert.gguf", |options| {
        options.batch = NonZeroUsize::new(100).unwrap()
    });
    let canceller = Canceller::default();
    let corpus = model.embed(1000, 10, &canceller);
    model.scheduler.step();
    assert_eq!(model.queue.stats().prompt_tokens, 100);

    // The second is longer than a pass.
    for len in [10, 300] {
        let query = model.embed(1, len, &Canceller::default());
        (0..3).for_each(|_| model.scheduler.step());
        assert_eq!(query.try_recv().unwrap().unwrap().values.len(), 1);
    }

    let done = model.queue.stats().prompt_tokens;
    canceller.cancel();
    model.drain();
    assert!(matches!(corpus.try_recv(), Ok(Err(Error::Interrupted(FinishReason::Cancelled)))));
    assert_eq!(model.queue.stats().prompt_tokens, done);
}

#[test]
fn a_panic_while_one_reply_is_sampled_fails_only_that_reply() {
    for others in [1, 3] {
        let mut model = Stepped::new(TINY, |options| options.threads = NonZeroUsize::new(2));
        let request = sampled(&text(0, 9), 1, 8);
        let alone = model.run(request.clone()).token_ids;
        // Past the checks, this leaves the sampler no token to draw.
        let mut broken = super::Prepared::new(&model.loaded, request.clone(), &|| false).unwrap();
        broken.request.sampling.min_p = 2.0;
        let (events, failed) = flume::unbounded();
        model.queue.submit(Job::new(&model.loaded, broken, events, None)).unwrap();
        let replies: Vec<_> = (0..others).map(|_| model.submit(request.clone()).unwrap()).collect();
        model.drain();
        assert!(matches!(failed.try_iter().last(), Some(Err(Error::Internal))));
        assert!(replies.iter().all(|reply| finish(reply).token_ids == alone));
    }
}

#[test]
fn models_that_share_memory_give_up_prefixes_and_then_the_newest_reply() {
    let own = Stepped::new(TINY, |_| {}).loaded;
    let limit = 2 * own.budget.weights + own.state_bytes(512) * 3 / 2;
    let [mut first, mut second] =
        [(); 2].map(|()| Stepped::new(TINY, |it| it.share_memory = Some(limit)));
    let long = |seed| sampled(&text(seed, 500), 1, 8);
    first.run(long(1));
    assert_eq!(first.run(long(1)).usage.cached_tokens, 499);
    second.run(long(2));
    assert_eq!(first.run(long(1)).usage.cached_tokens, 0);

    let running = first.submit(long(1)).unwrap();
    first.scheduler.step();
    let refused = second.submit(long(3)).unwrap();
    second.drain();
    first.drain();
    assert!(matches!(refused.try_iter().last(), Some(Err(Error::System(_)))));
    assert_eq!([finish(&running).token_ids.len(), second.run(long(3)).token_ids.len()], [8, 8]);
}

#[test]
fn an_allocation_that_fails_drops_the_prefixes_and_is_tried_again() {
    let mut model = Stepped::new(TINY, |_| {});
    let request = |seed| sampled(&text(seed, 200), 1, 8);
    let expected = Stepped::new(TINY, |_| {}).run(request(2)).token_ids;
    model.run(request(1));
    assert_eq!(model.run(request(1)).usage.cached_tokens, 199);
    FAILS_ONCE.set(true);
    assert_eq!(model.run(request(2)).token_ids, expected);
    assert_eq!(model.run(request(1)).usage.cached_tokens, 0);
}

#[test]
fn a_screen_that_cannot_be_allocated_is_done_without() {
    let request = || Request::new(Prompt::Ids(text(1, 9))).max_tokens(8);
    let is_screened = |reply: &Finish| reply.kernels.iter().any(|id| id.contains("screen"));
    let expected = Stepped::new(TINY, |_| {}).run(request());
    let mut model = Stepped::new(TINY, |_| {});
    let reply = model.submit(request()).unwrap();
    model.scheduler.step();
    FAILS_ONCE.set(true);
    model.drain();
    let found = finish(&reply);
    assert!(is_screened(&expected) && !is_screened(&found));
    assert_eq!(found.token_ids, expected.token_ids);
}
