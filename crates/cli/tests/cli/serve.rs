//! `serve` as a process. What it answers is tested in the server's crate.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::running::{SIGTERM, await_note, finish, send};
use crate::support::{Desk, Run};

/// Ends the server if a test fails.
struct Server(Option<Child>, String);

impl Server {
    fn start(desk: &Desk, script: &str) -> Self {
        let mut server = Self(Some(desk.bash(script).spawn().unwrap()), String::new());
        let child = server.0.as_mut().unwrap();
        server.1 = await_note(child, "Listening").split_once("http://").unwrap().1.to_owned();
        await_note(child, "Ready");
        server
    }

    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(&self.1).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        socket
    }

    fn complete(&self, body: &str) -> TcpStream {
        self.post("/v1/completions", body)
    }

    fn post(&self, route: &str, body: &str) -> TcpStream {
        let mut socket = self.connect();
        let len = body.len();
        let head = format!("Connection: close\r\nContent-Length: {len}");
        write!(socket, "POST {route} HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
        socket
    }

    fn terminate(mut self) {
        let child = self.0.take().unwrap();
        send(&child, SIGTERM);
        finish(child).ok();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn rest_of(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn sigterm_finishes_what_is_running_waits_for_no_idle_client_and_exits_0() {
    let desk = Desk::new();
    let server = Server::start(&desk, "exec trefoil serve --port 0 --client-timeout 4000000000");
    let _idle = server.connect();
    let mut reply = server.complete(r#"{"prompt": "It", "max_tokens": 400, "stream": true}"#);
    reply.read_exact(&mut [0]).unwrap();
    server.terminate();
    assert!(rest_of(reply).contains("data: [DONE]"));
}

#[test]
fn it_outlasts_running_out_of_file_descriptors() {
    let desk = Desk::new();
    let server =
        Server::start(&desk, "ulimit -n 32; exec trefoil serve --port 0 --client-timeout 1");
    let _idle: Vec<_> = (0..40).map(|_| server.connect()).collect();
    assert!(rest_of(server.complete(r#"{"prompt": "It"}"#)).starts_with("HTTP/1.1 200"));
    server.terminate();
}

#[test]
fn the_largest_numbers_are_as_good_as_no_limit() {
    let flags = ["max-waiting", "cache-memory", "memory", "idle-timeout", "batch"];
    let flags = flags.map(|flag| format!("--{flag} {}", u64::MAX)).join(" ");
    let script = format!("exec trefoil serve --port 0 --request-timeout {} {flags}", u32::MAX);
    let desk = Desk::new();
    let server = Server::start(&desk, &script);
    assert!(rest_of(server.complete(r#"{"prompt": "It"}"#)).starts_with("HTTP/1.1 200"));
    server.terminate();
}

#[test]
fn a_bad_flag_is_named() {
    let desk = Desk::new();
    for flag in [
        "--api-key=",
        "--host example",
        "--port 65536",
        "--parallel 0",
        "--parallel 1025",
        "--max-waiting -1",
        "--memory 0",
        "--cache-memory 1e308",
        "--request-timeout 0",
        "--client-timeout 4294967296",
        "--alias=",
        "--alias a --alias b",
        "--allow-host http://llm.test",
        "--allow-host a.test,b.test",
        "--allow-origin app.test",
        "--allow-origin https://app.test/page",
        "--allow-origin https://*.test",
    ] {
        let name = flag.split([' ', '=']).next().unwrap();
        desk.run(&format!("serve --model absent.gguf {flag}")).refused(2, &[name]);
    }
    let serve = |flags: &str| desk.run(&format!("serve --port 0 -m built-in {flags}"));
    serve("-m built-in").refused(1, &["--alias"]);
    serve("-m absent.gguf").refused(1, &["absent.gguf"]);
    serve("--memory 1 --allow-origin https://app.test/").refused(1, &["--memory is 1 MB"]);
}

#[test]
fn listening_beyond_loopback_without_a_key_warns() {
    // The missing model ends the run after the warning, so that nothing ever listens.
    let desk = Desk::new();
    let serve = "serve --host 0.0.0.0 --model absent.gguf";
    desk.run(serve).says(&["warning: anyone"]);
    assert!(!desk.command(serve).env("TREFOIL_API_KEY", "k").run().err.contains("warning"));
}

#[test]
fn each_familys_thought_is_reasoning_content_with_a_schema_or_without() {
    let schema = json!({ "name": "a", "schema": { "enum": [42] } });
    let formats =
        [json!({ "type": "text" }), json!({ "type": "json_schema", "json_schema": schema })];
    for model in crate::turns::thinkers() {
        let desk = Desk::new();
        desk.write("m.gguf", model.to_bytes().unwrap());
        let server = Server::start(&desk, "exec trefoil serve --port 0 -m m.gguf");
        for format in &formats {
            let ask = json!({
                "messages": [{ "role": "user", "content": "Hi" }],
                "temperature": 0, "max_tokens": 30, "response_format": format,
            });
            let reply = rest_of(server.post("/v1/chat/completions", &ask.to_string()));
            let reply: Value = reply.split_once("\r\n\r\n").unwrap().1.parse().unwrap();
            let message = &reply["choices"][0]["message"];
            assert_eq!(
                [&message["reasoning_content"], &message["content"]],
                ["Hm", "42"],
                "{reply}"
            );
        }
    }
}

/// The body of a completion that must succeed.
fn reply_to(server: &Server, ask: Value) -> Value {
    let reply = rest_of(server.complete(&ask.to_string()));
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    reply.split_once("\r\n\r\n").unwrap().1.parse().unwrap()
}

#[test]
fn a_model_that_is_written_over_is_loaded_again() {
    let desk = Desk::new();
    let ask = json!({ "prompt": "It", "temperature": 0 });
    let text = |server: &Server| reply_to(server, ask.clone())["choices"][0]["text"].take();
    // They have the same size, and even the same time.
    for (name, word) in [("m.gguf", "one"), ("old.gguf", "one"), ("new.gguf", "two")] {
        desk.write(
            name,
            crate::scripted::model("", &[(word, crate::scripted::TEXT)], &[]).to_bytes().unwrap(),
        );
    }
    desk.bash("touch -r m.gguf new.gguf").run().ok();
    let server = Server::start(&desk, "exec trefoil serve --port 0 -m m.gguf");
    assert_eq!(text(&server), "one");
    desk.bash("sleep 0.02; cp -p new.gguf m.gguf").run().ok();
    assert_eq!(text(&server), "two");
    desk.bash("head -c 20000 new.gguf > m.gguf").run().ok();
    assert!(rest_of(server.complete(&ask.to_string())).contains("truncated"));
    desk.bash("cp old.gguf m.gguf").run().ok();
    assert_eq!(text(&server), "one");
}

#[test]
fn every_reply_leaves_its_receipt_and_a_full_disk_loses_no_reply() {
    let desk = Desk::new();
    let mut server = Server::start(&desk, "exec trefoil serve --port 0 --receipts kept/here");
    let reply = reply_to(&server, json!({ "prompt": "It", "n": 2 }));
    assert!(reply["choices"][1]["receipt"].is_null());
    let kept = desk.json(&format!("kept/here/{}-1.json", reply["id"].as_str().unwrap()));
    assert_eq!(kept["generated_text"], reply["choices"][1]["text"]);
    await_note(server.0.as_mut().unwrap(), "POST /v1/completions 200");
    let mut abandoned = server.complete(r#"{"prompt": "It", "max_tokens": 500, "stream": true}"#);
    abandoned.read_exact(&mut [0]).unwrap();
    drop(abandoned);
    await_note(server.0.as_mut().unwrap(), "POST /v1/completions 200");
    assert!(
        desk.run("verify-receipt kept/here --replay").ok().out.contains("3 of 3 receipts passed")
    );

    let mut server =
        Server::start(&desk, "ulimit -f 1; exec trefoil serve --port 0 --quiet --receipts full");
    assert!(
        reply_to(&server, json!({ "prompt": "It", "receipt": true }))["choices"][0]["receipt"]
            .is_object()
    );
    assert!(await_note(server.0.as_mut().unwrap(), "a receipt was lost").contains("too large"));
    let mut metrics = server.connect();
    write!(metrics, "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    assert!(
        rest_of(metrics).contains(r#"trefoil_receipts_total{model="built-in",outcome="lost"} 1"#)
    );
    assert_eq!(std::fs::read_dir(desk.path("full")).unwrap().count(), 0);
}

#[test]
fn each_model_may_have_its_own_template() {
    let desk = Desk::new();
    let both = "serve --port 0 -m built-in --alias a -m built-in --alias b --template raw --template llama3-chat";
    let server = Server::start(&desk, &format!("exec trefoil {both}"));
    let is_bare = |model| {
        let ask = json!({ "model": model, "messages": [{ "role": "user", "content": "a" }] });
        rest_of(server.post("/tokenize", &ask.to_string())).contains(r#""count":2,"#)
    };
    assert_eq!([is_bare("a"), is_bare("b")], [true, false]);
    desk.run(&format!("{both} --template raw")).refused(2, &["once or 2 times"]);
}

/// The limit comes after the budget was made, as if something else had taken the memory.
#[cfg(target_os = "linux")]
#[test]
fn when_addresses_run_out_prefixes_give_way() {
    let desk = Desk::new();
    let server = Server::start(
        &desk,
        "ulimit -v 8000000; exec trefoil serve --port 0 --parallel 64 --quiet",
    );
    let ask = |seed: u32| json!({ "prompt": vec![seed + 5; 500], "max_tokens": 1 });
    let cached = |seed| {
        reply_to(&server, ask(seed))["usage"]["prompt_tokens_details"]["cached_tokens"].take()
    };
    (0..3).for_each(|seed| assert_eq!(cached(seed), 0));
    assert_eq!(cached(0), 499);
    let pid = server.0.as_ref().unwrap().id();
    let size = format!("$(awk '/VmSize/ {{print $2}}' /proc/{pid}/status)");
    desk.bash(&format!("prlimit --pid {pid} --as=$(( ({size} + 8000) * 1024 )):")).run().ok();
    // Each of these takes a megabyte.
    (3..24).for_each(|seed| assert_eq!(cached(seed), 0));
    server.terminate();
}

#[cfg(target_os = "linux")]
#[test]
fn a_limit_on_addresses_is_in_the_budget_and_is_named() {
    let desk = Desk::new();
    let mut draft = crate::scripted::model("", &[], &[]);
    draft.metadata.set("llama.context_length", 1u32 << 24);
    desk.write("m.gguf", draft.to_bytes().unwrap());
    let infer = |flags| {
        desk.bash(&format!("ulimit -v 1000000; trefoil infer -m m.gguf -p a {flags}")).run()
    };
    infer("").ok().says(&["The context was lowered"]);
    infer("--ctx 16000000").refused(1, &["under ulimit -v", "--ctx"]);
}

#[test]
fn each_apis_response_is_verified_whole_and_has_the_fixed_date() {
    let desk = Desk::new();
    desk.write("t.jinja", "{{ strftime_now('%d %b %Y') }}{{ messages[0].content }}");
    let server =
        Server::start(&desk, "exec trefoil serve --port 0 --template t.jinja --date 2024-02-29");
    let chat = json!({ "messages": [{ "role": "user", "content": "!" }], "max_tokens": 4, "seed": 1, "receipt": true });
    let input = json!({ "input": "!", "max_output_tokens": 16, "seed": 1, "receipt": true });
    for (route, ask) in
        [("/v1/chat/completions", &chat), ("/v1/messages", &chat), ("/v1/responses", &input)]
    {
        let reply = rest_of(server.post(route, &ask.to_string()));
        desk.write("a.json", reply.split_once("\r\n\r\n").unwrap().1);
        let out = desk.run("verify-receipt a.json --replay").ok().out;
        assert!(out.contains("29 Feb 2024!") && out.contains("text is this reply"), "{out}");
    }
}

#[test]
fn a_reply_under_way_when_its_model_is_written_over_gets_an_error() {
    let desk = Desk::new();
    desk.copy("tiny/relu2-i2_s.gguf", "m.gguf");
    let server = Server::start(&desk, "exec trefoil serve --port 0 -m m.gguf --parallel 1");
    let mut reply =
        server.complete(r#"{"prompt": "It", "n": 32, "max_tokens": 480, "stream": true}"#);
    reply.read_exact(&mut [0]).unwrap();
    let mut file = std::fs::File::options().write(true).open(desk.path("m.gguf")).unwrap();
    file.write_all(b"GGUF").unwrap();
    let rest = rest_of(reply);
    assert!(rest.contains("model_changed") && !rest.contains("[DONE]"));
    reply_to(&server, json!({ "prompt": "It" }));
}

#[test]
fn vectors_leave_a_receipt_too() {
    let desk = Desk::new();
    desk.copy("retrieval/bert.gguf", "m.gguf");
    let server = Server::start(&desk, "exec trefoil serve --port 0 -m m.gguf --receipts kept");
    assert!(
        rest_of(server.post("/v1/embeddings", r#"{"input": "a"}"#)).starts_with("HTTP/1.1 200")
    );
    server.terminate();
    let out = desk.run("verify-receipt kept --replay --allow-float").ok().out;
    assert!(out.contains("1 of 1 receipt passed"), "{out}");
}
