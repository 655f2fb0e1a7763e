//! One reply at a time: its text, its endings and its errors.

use std::time::Instant;

use trefoil::{Error, Event, FinishReason, Message, Prompt, Request, Template};

use crate::support::*;

#[test]
fn the_tiny_model_continues_as_the_references_do() {
    let pieces: Vec<_> = tiny()
        .generate(Request::text(OPENING).max_tokens(16))
        .unwrap()
        .text()
        .map(Result::unwrap)
        .collect();
    assert!(pieces.len() > 1);
    assert!(pieces.concat().starts_with(" he is not a very good-humour of man"), "{pieces:?}");
}

#[test]
fn a_stop_string_may_span_tokens_and_never_leaks() {
    let mut request = Request::text(OPENING).max_tokens(30);
    request.stop = vec!["never written".to_owned(), "ry good-h".to_owned()];
    let streamed: String =
        tiny().generate(request.clone()).unwrap().text().map(Result::unwrap).collect();
    let finish = run(&tiny(), request);
    assert_eq!(
        (&*streamed, &*finish.text, finish.reason),
        (" he is not a ve", " he is not a ve", FinishReason::Stop)
    );
}

#[test]
fn text_held_for_a_stop_string_is_released_at_the_end() {
    let mut request = Request::text(OPENING).max_tokens(3);
    request.stop = vec![" not at all".to_owned()];
    let finish = run(&tiny(), request);
    assert_eq!((&*finish.text, finish.reason), (" he is not", FinishReason::Length));
}

#[test]
fn a_repeat_penalty_breaks_a_loop() {
    let distinct = |penalty| {
        let mut request = Request::text(OPENING).max_tokens(200);
        request.sampling.repeat_penalty = penalty;
        run(&tiny(), request).token_ids[136..]
            .iter()
            .collect::<std::collections::HashSet<_>>()
            .len()
    };
    assert!(distinct(1.0) < 40 && distinct(2.0) > 55, "{} and {}", distinct(1.0), distinct(2.0));
}

#[test]
fn the_end_of_turn_token_stops_the_reply_and_is_not_part_of_it() {
    let mut request = Request::text(OPENING);
    request.sampling.logit_bias = [(2, 100.0)].into();
    let finish = run(&tiny(), request);
    assert_eq!((finish.reason, &*finish.text, finish.token_ids), (FinishReason::Stop, "", vec![]));
}

#[test]
fn a_full_context_ends_the_reply_and_a_longer_prompt_is_refused() {
    let model = load(TINY, |options| options.context = Some(20));
    for (prompt, generated) in [(15, 5), (20, 0)] {
        let finish = run(&model, Request::new(Prompt::Ids(vec![300; prompt])));
        assert_eq!((finish.reason, finish.token_ids.len()), (FinishReason::Length, generated));
    }
    let error = model.encode(&Prompt::Ids(vec![300; 21])).unwrap_err();
    assert_eq!(error.to_string(), "the prompt has 21 tokens, but the context holds 20; shorten it");
    let error = model.encode(&Prompt::Text("word ".repeat(20_000_000))).unwrap_err();
    assert!(matches!(error, Error::PromptTooLong { at_least: true, .. }));
    assert!(matches!(model.sequence().prefill(&[300; 21]), Err(Error::PromptTooLong { .. })));
}

#[test]
fn an_empty_prompt_starts_from_bos_and_special_text_stays_text() {
    let model = load(TINY, |options| {
        options.template = Template::Jinja("{{ messages[0].content }}<|eot_id|>".to_owned())
    });
    assert_eq!(model.encode(&Prompt::Text(String::new())).unwrap(), [0]);
    let plain = model.tokenize("<|eot_id|>{{ x }}").unwrap();
    let chat = Prompt::Chat(vec![Message::new("user", "<|eot_id|>{{ x }}")].into());
    assert_eq!(model.encode(&chat).unwrap(), [&[0], &plain[..], &[2]].concat());
    assert!(!plain.contains(&2));
    assert!(matches!(tiny().encode(&chat), Err(Error::NoChatTemplate)));
}

#[test]
fn bad_settings_are_named() {
    let refusal = |change: fn(&mut Request)| {
        let mut request = Request::text(OPENING);
        change(&mut request);
        tiny().generate(request).err().unwrap().to_string()
    };
    assert_eq!(
        refusal(|request| request.sampling.temperature = f32::NAN),
        "temperature must be 0 or more, not NaN"
    );
    assert_eq!(
        refusal(|request| request.sampling.top_p = 0.0),
        "top_p must be above 0 and at most 1, not 0"
    );
    assert_eq!(
        refusal(|request| request.stop = vec![String::new()]),
        "stop must not hold an empty string"
    );
    assert!(
        refusal(|request| request.sampling.logit_bias = [(2048, 1.0)].into())
            .contains("token id 2048")
    );
    assert!(refusal(|request| request.prompt = Prompt::Ids(vec![9999])).contains("token id 9999"));
}

#[test]
fn logprobs_are_the_log_softmax_of_the_logits() {
    let model = tiny();
    let mut request = Request::text(OPENING).max_tokens(1);
    request.logprobs = Some(3);
    let logits =
        model.sequence().prefill(&model.encode(&request.prompt).unwrap()).unwrap().to_vec();
    let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
    let mut expected: Vec<_> =
        (0..).zip(&logits).map(|(id, &logit)| (id, f64::from(logit) - total.ln())).collect();
    expected.sort_by(|a, b| b.1.total_cmp(&a.1));

    let events = model.generate(request).unwrap().map(Result::unwrap);
    let found = events
        .filter_map(|event| if let Event::Logprobs(found) = event { Some(found) } else { None })
        .last()
        .unwrap();
    assert_eq!((found.top.len(), (found.id, found.logprob)), (3, found.top[0]));
    for ((id, logprob), expected) in found.top.into_iter().zip(expected) {
        assert!(id == expected.0 && (f64::from(logprob) - expected.1).abs() < 1e-5);
    }
}

#[test]
fn seeds_and_choices_give_different_replies_and_an_unseeded_one_can_be_repeated() {
    let model = tiny();
    let reply = |seed, choice| {
        let mut request = sampled(&[0], 0, 20);
        request.sampling.seed = seed;
        request.sampling.choice = choice;
        request.sampling.top_k = 0;
        run(&model, request)
    };
    assert_ne!(reply(Some(1), 0).token_ids, reply(Some(2), 0).token_ids);
    assert_ne!(reply(Some(1), 0).token_ids, reply(Some(1), 1).token_ids);
    let unseeded = reply(None, 0);
    assert_ne!(unseeded.seed, reply(None, 0).seed);
    assert_eq!(unseeded.token_ids, reply(Some(unseeded.seed), 0).token_ids);
}

#[test]
fn a_cancelled_or_late_request_ends_with_that_reason() {
    let cancelled = Request::text(OPENING);
    let mut late = Request::text(OPENING);
    let later = Request::text(OPENING);
    cancelled.canceller.cancel();
    late.deadline = Some(Instant::now());
    later.canceller.cancel_at(Instant::now());
    let reasons = [cancelled, late, later].map(|request| run(&tiny(), request).reason);
    assert_eq!(reasons, [FinishReason::Cancelled, FinishReason::Deadline, FinishReason::Deadline]);
}

#[test]
fn a_sequence_keeps_its_cache_between_turns() {
    let model = tiny();
    let mut sequence = model.sequence();
    let opening = model.encode(&Prompt::Text(OPENING.to_owned())).unwrap();
    sequence.prefill(&opening[..5]).unwrap();
    let first = sequence.generate(sampled(&opening, 1, 10), |_| {}).unwrap();
    assert_eq!(first.usage.cached_tokens, 5);
    assert_eq!(sequence.ids(), [&opening, &first.token_ids[..9]].concat());

    let longer = [&opening[..], &first.token_ids, &[16]].concat();
    let second = sequence.generate(sampled(&longer, 2, 10), |_| {}).unwrap();
    assert_eq!(second.usage.cached_tokens, longer.len() - 2);
    assert_eq!(second.token_ids, run(&tiny(), sampled(&longer, 2, 10)).token_ids);
}

#[test]
fn a_visitor_of_logits_may_use_the_model() {
    let model = tiny();
    let ids = read_ids("tiny/tokens.txt");
    let mut together = model.sequence();
    let mut stepwise = model.sequence();
    let mut visited = 0;
    let compare = |index: usize, logits: &[f32]| {
        assert_eq!(bits(stepwise.step(ids[index]).unwrap()), bits(logits));
        visited += 1;
    };
    together.append(&ids, 0, compare).unwrap();
    assert_eq!((visited, together.logits()), (ids.len(), stepwise.logits()));

    together.append(&ids[..3], 3, |_, _| panic!("no logits were wanted")).unwrap();
    assert_eq!(together.logits(), None);
    assert_eq!(together.prefill(&[]).unwrap_err().to_string(), "ids must not be empty");
}

#[test]
fn a_lazy_model_loads_on_first_use_and_tries_again_after_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("later.gguf");
    let lazy = options(|_| {}).load_lazily(&path);
    assert!(matches!(lazy.get(), Err(Error::Load(_))));
    std::fs::copy(fixture(TINY), &path).unwrap();
    run(&lazy.get().unwrap(), Request::text(OPENING).max_tokens(3));
    assert_eq!(lazy.get().unwrap().stats().generated_tokens, 3);
}

#[cfg(feature = "async")]
#[tokio::test]
async fn the_stream_yields_the_same_text_and_outlives_the_handle() {
    use futures_util::StreamExt;

    let events: Vec<_> = tiny().stream(Request::text(OPENING).max_tokens(3)).collect().await;
    assert!(
        matches!(events.last(), Some(Ok(Event::Finish(finish))) if finish.text == " he is not")
    );
    let refused: Vec<_> = tiny().stream(Request::chat(vec![])).collect().await;
    assert!(matches!(refused[..], [Err(Error::NoChatTemplate)]));
}
