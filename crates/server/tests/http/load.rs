//! Many requests at once.

use std::io::Read;
use std::io::Write;
use std::{env, fs, process, thread};

use serde_json::{Value, json};
use trefoil::Request;
use trefoil::receipt::{Level, Verifier};

use crate::client::*;

fn heldout(start: usize, words: usize) -> String {
    let text = include_str!("../../../../fixtures/tiny/heldout.txt");
    text.split_whitespace().skip(start).take(words).collect::<Vec<_>>().join(" ")
}

#[test]
fn concurrent_seeded_requests_get_the_tokens_that_they_get_alone() {
    // Some prompts share a start, so the prefix cache takes part.
    let cases: Vec<_> = (0..32)
        .map(|i| (heldout(i % 5 * 40, 1 + i * 37 % 120), 4 + i * 13 % 60, i as u64))
        .collect();
    let ask = |(prompt, max_tokens, seed): &(String, usize, u64)| json!({ "prompt": prompt, "max_tokens": max_tokens, "seed": seed, "receipt": true });
    let busy = Running::tiny(|_| ());
    let quiet = Running::tiny(|_| ());
    let model = library();
    let sockets: Vec<_> = cases.iter().map(|case| busy.begin(COMPLETE, &ask(case))).collect();
    for (case, socket) in cases.iter().zip(sockets) {
        let choice = Answer::read(socket).json()["choices"][0].take();
        let tokens = &choice["trefoil"]["token_ids"];
        assert_eq!(*tokens, quiet.choice(COMPLETE, &ask(case))["trefoil"]["token_ids"]);

        // This is the call that `trefoil infer` makes.
        let mut request = Request::text(&case.0).max_tokens(case.1);
        request.sampling = model.recommended_sampling();
        request.sampling.seed = Some(case.2);
        let alone = model.generate(request).unwrap().finish().unwrap();
        assert_eq!(*tokens, Value::from(alone.token_ids));

        let verifier = Verifier::default().replay_with(&model);
        let report = verifier.verify(&choice["receipt"].to_string()).unwrap();
        assert_eq!((report.level, report.failure), (Some(Level::Replay), None));
    }
}

fn resident_kibibytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn after_2000_requests_every_slot_is_free_and_memory_is_flat() {
    if !cfg!(target_os = "linux") {
        _ = writeln!(std::io::stderr(), "skipped: this test reads Linux's /proc");
        return;
    }
    // The other tests' memory must not count, so this one runs again in a process of its own.
    const ALONE: &str = "TREFOIL_TEST_ALONE";
    if env::var_os(ALONE).is_none() {
        let mut again = process::Command::new(env::current_exe().unwrap());
        again.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(ALONE, "1");
        let output = again.output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        println!("{text}");
        assert!(text.contains("1 passed"));
        return;
    }

    let server = Running::tiny(|_| ());
    let request = |index: usize| {
        let ask = json!({ "prompt": heldout(index % 700, 3), "seed": index, "max_tokens": 3 });
        if index.is_multiple_of(3) {
            let ask = with(ask, json!({ "max_tokens": 480, "stream": true }));
            server.begin(COMPLETE, &ask).read_exact(&mut [0; 300]).unwrap();
        } else {
            assert_eq!(server.post(COMPLETE, &ask).status, 200);
        }
    };
    let kibibytes_after = |requests: std::ops::Range<usize>| {
        thread::scope(|scope| {
            for client in 0..12 {
                let own = requests.clone().skip(client).step_by(12);
                scope.spawn(|| own.for_each(&request));
            }
        });
        eventually(|| server.is_idle() && server.metric("replies_total") == requests.end as f64);
        resident_kibibytes()
    };
    let early = kibibytes_after(0..500);
    let late = kibibytes_after(500..2000);
    let cancelled = server.metric("replies_total{model=\"tiny\",reason=\"cancelled\"}");
    println!("{early} KiB after 500 requests, {late} KiB after 2000; {cancelled} were cancelled");
    assert!(cancelled > 600.0);
    assert!(late < early + 4096);

    // All 72 places are free: 8 slots and the queue.
    let sockets = [32, 32, 8].map(|n| server.begin(COMPLETE, &completion(json!({ "n": n }))));
    assert_eq!(sockets.map(|socket| Answer::read(socket).status), [200; 3]);
}
