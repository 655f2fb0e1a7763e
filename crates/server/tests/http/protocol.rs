//! HTTP that is valid but rare, and bytes that are not HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::client::*;

fn all_of(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn other_methods_and_odd_paths_get_plain_answers() {
    let server = Running::tiny(|_| ());
    for path in ["/", "/health", "/v1/models?limit=1"] {
        let answer = server.ask(&format!("HEAD {path}"), &[], "");
        assert_eq!((answer.status, &*answer.body), (200, ""));
    }
    for method in ["OPTIONS", "PUT", "GET"] {
        let answer = server.ask(&format!("{method} {CHAT}"), &[], "");
        answer.refusal(405, "method_not_allowed", None);
        assert_eq!(answer.header("allow"), Some("POST"));
    }
    server.ask("OPTIONS *", &[], "").refusal(404, "unknown_url", None);
    server.get("/v1/models/%ff").refusal(400, "invalid_value", Some("model"));
    server.get("/v1/models/%00").refusal(404, "model_not_found", Some("model"));
}

#[test]
fn a_body_may_come_in_chunks_or_after_asking() {
    let server = Running::tiny(|_| ());
    let body = completion(json!({})).to_string();
    let head = format!("POST {COMPLETE} HTTP/1.1\r\nConnection: close\r\n");
    let chunked = |chunks: &str| {
        Answer::read(server.send(&format!("{head}Transfer-Encoding: chunked\r\n\r\n{chunks}")))
    };
    let chunks: String = body.chars().map(|character| format!("1\r\n{character}\r\n")).collect();
    assert!(chunked(&(chunks + "0\r\n\r\n")).body.contains(GREEDY));
    let large = format!("900000\r\n{}\r\n0\r\n\r\n", " ".repeat(0x90_0000));
    chunked(&large).refusal(413, "request_too_large", None);
    chunked("size\r\n").refusal(400, "invalid_json", None);

    let ask =
        |len| server.send(&format!("{head}Expect: 100-continue\r\nContent-Length: {len}\r\n\r\n"));
    let mut socket = ask(body.len());
    let mut leave = [0; 25];
    socket.read_exact(&mut leave).unwrap();
    assert_eq!(&leave, b"HTTP/1.1 100 Continue\r\n\r\n");
    socket.write_all(body.as_bytes()).unwrap();
    assert!(Answer::read(socket).body.contains(GREEDY));
    Answer::read(ask(9 << 20)).refusal(413, "request_too_large", None);
}

#[test]
fn pipelined_and_http_1_0_requests_are_answered_in_order() {
    let server = Running::tiny(|_| ());
    let post = |version: &str, stream: bool| {
        let body = completion(json!({ "stream": stream })).to_string();
        format!("POST {COMPLETE} HTTP/{version}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    };
    let text = all_of(server.send(&(post("1.1", false) + &post("1.0", true))));
    let (first, second) = text.split_once("HTTP/1.0 200").expect(&text);
    assert!(first.contains(GREEDY) && second.ends_with("data: [DONE]\n\n"), "{text}");
}

#[test]
fn noise_and_idle_connections_hold_up_nobody() {
    let server = Running::tiny(|_| ());
    let _idle: Vec<_> = (0..50).map(|_| server.send("")).collect();
    let many_headers = format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(200));
    for (noise, status) in [
        ("\x16\x03\x01 is how TLS starts", "400"),
        ("POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n", "400"),
        (&many_headers, "431"),
    ] {
        assert!(all_of(server.send(noise)).starts_with(&format!("HTTP/1.1 {status}")), "{noise}");
    }
    assert_eq!(server.post(COMPLETE, &completion(json!({}))).status, 200);
}
