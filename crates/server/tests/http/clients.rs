//! Clients that are too many, too slow or gone, and a server that is stopped.

use std::io::Read;
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::client::*;

#[test]
fn the_request_after_64_waiting_ones_is_told_to_retry() {
    let (late, gate) = gated("late");
    let server = Running::start(config(), vec![tiny("tiny"), late]).ready();
    let ask = completion(json!({ "model": "late", "max_tokens": 1 }));
    let sockets: Vec<_> = (0..8 + 64 + 1).map(|_| server.begin(COMPLETE, &ask)).collect();
    eventually(|| server.metric("queue_refusals_total") == 1.0);
    assert_eq!(server.post(COMPLETE, &completion(json!({}))).status, 200);
    gate.wait();

    let refused = sockets.into_iter().map(Answer::read).filter(|answer| answer.status != 200);
    let [refused] = &refused.collect::<Vec<_>>()[..] else { panic!("not exactly one refusal") };
    refused.refusal(503, "queue_full", None);
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(server.metric("model_loads_total{model=\"late\"}"), 1.0);
}

#[test]
fn a_client_that_leaves_frees_its_slot() {
    for stream in [false, true] {
        let server = Running::tiny(|config| config.options.parallel = NonZeroUsize::MIN);
        let ask = completion(json!({ "n": 32, "max_tokens": 480, "stream": stream }));
        let socket = server.begin(COMPLETE, &ask);
        eventually(|| server.metric("generated_tokens_total") > 0.0);
        drop(socket);
        eventually(|| server.is_idle());
        assert!(server.metric("replies_total{model=\"tiny\",reason=\"cancelled\"}") > 16.0);
        assert!(server.metric("generated_tokens_total") < 16.0 * 480.0);
    }
}

#[test]
fn slow_senders_are_timed_out_and_hold_up_nobody() {
    let server = Running::tiny(|config| config.client_timeout = Duration::from_secs(1));
    let mut in_headers = server.send("POST /v1/completions HTTP/1.1\r\nContent-");
    let in_body = server.send("POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
    assert_eq!(server.post(COMPLETE, &completion(json!({}))).status, 200);
    Answer::read(in_body).refusal(408, "client_timeout", None);
    assert_eq!(in_headers.read(&mut [0]).unwrap(), 0);
}

#[test]
fn large_bodies_share_128_mib_and_keep_no_small_one_out() {
    let server = Running::tiny(|config| config.client_timeout = Duration::from_secs(600));
    let head = format!("POST /tokenize HTTP/1.1\r\nContent-Length: {}\r\n\r\n", 8 << 20);
    let unfinished = head + &" ".repeat((8 << 20) - 1);
    let large = || server.post(COMPLETE, &completion(json!({ "user": "x".repeat(2 << 20) })));
    let mut holders = Vec::new();
    let refused = (0..40).find_map(|_| {
        holders.push(server.send(&unfinished));
        Some(large()).filter(|answer| answer.status != 200)
    });
    refused.unwrap().refusal(503, "no_memory", None);
    assert!(holders.len() >= 16);
    assert_eq!(server.post(COMPLETE, &completion(json!({}))).status, 200);
    drop(holders);
    eventually(|| large().status == 200);
}

#[test]
fn a_client_that_does_not_read_holds_no_slot_and_is_dropped() {
    let server = Running::tiny(|config| config.client_timeout = Duration::from_secs(1));
    // Some 12 MB, which is more than the sockets' buffers take.
    let ask =
        json!({ "n": 32, "max_tokens": 200, "stream": true, "logprobs": true, "top_logprobs": 20 });
    let mut socket = server.begin(CHAT, &chat(ask));
    eventually(|| server.metric("replies_total") == 32.0 && server.is_idle());
    assert_eq!(server.post(COMPLETE, &completion(json!({}))).status, 200);
    // A server that is stopped waits for every connection.
    server.stopper.stop();
    eventually(|| server.thread.is_finished());
    let mut received = Vec::new();
    socket.read_to_end(&mut received).unwrap();
    assert!(!String::from_utf8_lossy(&received).contains("[DONE]"));
}

#[test]
fn a_request_that_runs_out_of_time_says_so() {
    let server = Running::tiny(|config| config.request_timeout = Duration::ZERO);
    server.post(COMPLETE, &completion(json!({ "stream": true }))).refusal(
        504,
        "request_timeout",
        None,
    );

    let (late, gate) = gated("late");
    let mut config = config();
    config.request_timeout = Duration::from_millis(20);
    let server = Running::start(config, vec![late]);
    server.post(COMPLETE, &completion(json!({}))).refusal(504, "request_timeout", None);
    gate.wait();
}

#[test]
fn a_request_that_fails_leaves_the_others_as_they_were() {
    let server = Running::tiny(|_| ());
    let ask = completion(json!({ "temperature": 1, "seed": 5, "max_tokens": 200 }));
    let alone = server.choice(COMPLETE, &ask)["text"].take();
    let schema = json!({ "type": "json_object", "schema": { "$ref": "#/nowhere" } });
    let running = server.begin(COMPLETE, &ask);
    let failed = server.post(COMPLETE, &completion(json!({ "response_format": schema })));
    failed.refusal(400, "invalid_schema", Some("response_format"));
    assert_eq!(Answer::read(running).json()["choices"][0]["text"], alone);
}

#[test]
fn a_stopped_server_accepts_nothing_and_finishes_what_it_has() {
    let (late, gate) = gated("late");
    let mut config = config();
    config.options.parallel = NonZeroUsize::MIN;
    config.max_waiting = 0;
    let server = Running::start(config, vec![tiny("tiny"), late]).ready();
    let ask = completion(json!({ "model": "late" }));
    let sockets = [(); 2].map(|()| server.begin(COMPLETE, &ask));
    // One was refused, so the other is inside.
    eventually(|| server.metric("queue_refusals_total") == 1.0);

    server.stopper.stop();
    eventually(|| TcpStream::connect(server.address).is_err());
    thread::sleep(Duration::from_millis(50));
    assert!(!server.thread.is_finished());
    gate.wait();
    assert!(sockets.map(Answer::read).iter().any(|answer| answer.body.contains(GREEDY)));
    eventually(|| server.thread.is_finished());
}
