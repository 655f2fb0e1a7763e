//! The line that each request leaves.

use std::sync::{Arc, mpsc};

use serde_json::json;

use crate::client::*;

#[test]
fn a_request_leaves_one_line_without_its_text() {
    let (sender, lines) = mpsc::channel();
    let server =
        Running::tiny(|config| config.log = Some(Arc::new(move |line| _ = sender.send(line))));
    let mut lines = lines.iter().filter(|line: &String| !line.starts_with("GET /health"));
    let mut next = || lines.next().unwrap().rsplit_once(" ms=").unwrap().0.to_owned();

    let ask = completion(json!({ "prompt": [0, 5, 6], "max_tokens": 2, "n": 2, "stream": true }));
    server.post(COMPLETE, &ask).chunks();
    assert_eq!(
        next(),
        r#"POST /v1/completions 200 model="tiny" prompt=3 cached=0 reply=4 end=length"#
    );
    server.post("/v1/chat/completions?key=secret", &json!({ "messages": [{ "role": "secret" }] }));
    assert_eq!(
        next(),
        r#"POST /v1/chat/completions 400 error=invalid_value param="messages[0].role""#
    );
    server.get("/nowhere");
    assert_eq!(next(), "GET /nowhere 404 error=unknown_url");
}
