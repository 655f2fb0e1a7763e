//! Requests to a server of its own, on loopback. An input is a route and a body, as JSON.

#![no_main]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target};
use serde_json::{Value, json};
use trefoil::Template;
use trefoil_fuzz::seed::{self, Shape};
use trefoil_fuzz::{check, mutate, pick};
use trefoil_gguf::TensorType;
use trefoil_server::{Config, ServedModel, Server};

static WORDS: LazyLock<Vec<&str>> =
    LazyLock::new(|| mutate::words(include_str!("../dictionaries/routes.dict")));

/// It serves one small model under several templates.
static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let rng = &mut Rng::with_seed(0);
    let shape = Shape {
        layers: 1,
        width: 32,
        ffn_width: 32,
        heads: 1,
        kv_heads: 1,
        head_size: 16,
        rows: 0,
    };
    let mut draft = seed::gguf::llama(rng, shape, TensorType::Q8_0, true);
    draft.metadata.set("llama.context_length", 1024u32);
    let file = draft.to_bytes().unwrap();
    let templates = [
        ("plain", "{% for m in messages %}{{ m.content }}{% endfor %}"),
        ("xml", include_str!("../../fixtures/templates/xml.jinja")),
        ("gemma4", include_str!("../../fixtures/templates/gemma4.jinja")),
        ("harmony", include_str!("../../fixtures/templates/harmony.jinja")),
        ("mistral", include_str!("../../fixtures/templates/mistral.jinja")),
    ];
    let models = templates.map(|(name, template)| {
        let file = file.clone();
        ServedModel::new(name, move |options| {
            let mut options = options.clone();
            options.template = Template::Jinja(template.to_owned());
            options.load_bytes(name, file.clone())
        })
    });
    let mut config = Config { request_timeout: Duration::from_millis(300), ..Config::default() };
    config.address.set_port(0);
    config.options = check::options(rng);
    config.options.isa = None;
    let server = Server::bind(config, models.into()).unwrap();
    let address = server.address();
    std::thread::spawn(|| server.run(|| ()).unwrap());
    address
});

fn requests() -> Vec<(&'static str, Value)> {
    let properties = json!({
        "a": { "type": "string", "enum": ["x"] },
        "b": { "anyOf": [{ "$ref": "#/$defs/n" }, { "type": "null" }] },
    });
    let number = json!({ "type": "integer", "minimum": 0, "maximum": 9 });
    let schema = json!({ "type": "object", "properties": properties, "required": ["a"], "$defs": { "n": number } });
    let function = json!({ "name": "f", "parameters": schema, "strict": false });
    let format = json!({ "type": "json_schema", "schema": schema });
    let call = json!({ "id": "c", "function": { "name": "f", "arguments": "{\"a\": 1}" } });
    let messages = json!([
        { "role": "user", "content": "a" },
        { "role": "assistant", "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "c", "content": "b" },
    ]);
    let items = json!([
        { "role": "user", "content": [{ "type": "input_text", "text": "a" }] },
        { "type": "reasoning", "summary": [] },
        { "type": "function_call", "call_id": "c", "name": "f", "arguments": "{}" },
        { "type": "function_call_output", "call_id": "c", "output": "b" },
    ]);
    let turns = json!([
        { "role": "assistant", "content": [{ "type": "tool_use", "id": "c", "name": "f", "input": {} }] },
        { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c", "content": "b" }] },
        { "role": "assistant", "content": "c" },
    ]);
    let tools = json!([{ "type": "function", "function": function }]);
    let anthropic = json!({ "messages": turns, "tools": [function], "tool_choice": { "type": "any" }, "max_tokens": 3 });
    vec![
        (
            "/v1/chat/completions",
            json!({ "messages": messages, "tools": tools, "tool_choice": "required", "max_tokens": 3 }),
        ),
        (
            "/v1/responses",
            json!({ "input": items, "tools": [function], "text": { "format": format }, "max_output_tokens": 3 }),
        ),
        ("/v1/messages", anthropic.clone()),
        ("/v1/messages/count_tokens", anthropic),
        (
            "/v1/completions",
            json!({ "prompt": ["a", [3]], "echo": true, "logprobs": 1, "max_tokens": 0, "receipt": true }),
        ),
        (
            "/infill",
            json!({ "input_prefix": "a", "input_suffix": "b", "input_extra": [{ "text": "c" }], "n_predict": 3 }),
        ),
        ("/detokenize", json!({ "tokens": [3, 4] })),
        ("/markdown", json!({ "text": "# a\n- `b` [c](https://d.test)\n\n|e|\n|-|" })),
    ]
}

fuzz_target!(|input: &[u8]| -> Corpus {
    let Ok((path, body)) = serde_json::from_slice::<(String, Value)>(input) else {
        return Corpus::Reject;
    };
    if requests().iter().all(|(known, _)| *known != path) {
        return Corpus::Reject;
    }
    let body = body.to_string();
    let mut socket = TcpStream::connect(*SERVER).unwrap();
    write!(socket, "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    assert!(matches!(&response[9..12], "200" | "400" | "404" | "413" | "504"), "{response}");
    assert!(!response.contains("internal_error") || body.contains("internal_error"), "{response}");
    Corpus::Keep
});

fn seed(rng: &mut Rng) -> Option<Vec<u8>> {
    let (path, mut body) = pick(rng, &requests());
    body["model"] = pick(rng, &["plain", "xml", "gemma4", "harmony", "mistral"]).into();
    body["stream"] = rng.bool().into();
    serde_json::to_vec(&(path, body)).ok()
}

fn edit(rng: &mut Rng, input: &[u8]) -> Option<Vec<u8>> {
    let (path, mut body): (String, Value) = serde_json::from_slice(input).ok()?;
    mutate::json::edit(rng, &mut body, &WORDS);
    serde_json::to_vec(&(path, body)).ok()
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate::mutator((data, size, max_size, random), seed, edit)
});
