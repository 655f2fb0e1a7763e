use std::fs;
use std::path::Path;

use trefoil_hub::{Hub, HubError, Settings};

use crate::mock::{Mock, Reply, assert_says};

/// Settings from these variables alone, with the default cache moved into `caches`.
fn read(caches: &Path, variables: &[(&str, &str)]) -> Result<Settings, HubError> {
    Settings::from_variables(|name| match variables.iter().find(|(key, _)| *key == name) {
        Some((_, value)) => Some(value.into()),
        None => (name == "XDG_CACHE_HOME").then(|| caches.into()),
    })
}

#[test]
fn the_most_specific_cache_variable_wins() {
    let dir = tempfile::tempdir().unwrap();
    let cache = |variables| read(dir.path(), variables).unwrap().cache;
    let home = dir.path().join("home");
    let variables = [("HF_HOME", home.to_str().unwrap()), ("HF_HUB_CACHE", "~/models")];
    assert_eq!(cache(&[("HF_HOME", "")]), dir.path().join("huggingface/hub"));
    assert_eq!(cache(&variables[..1]), home.join("hub"));
    assert_eq!(cache(&variables), std::env::home_dir().unwrap().join("models"));
}

#[test]
fn the_token_comes_from_the_variable_or_the_file_and_is_never_shown() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(read(dir.path(), &[]).unwrap().token, None);
    fs::create_dir(dir.path().join("huggingface")).unwrap();
    fs::write(dir.path().join("huggingface/token"), "hf_file\r\n").unwrap();
    assert_eq!(read(dir.path(), &[]).unwrap().token.unwrap(), "hf_file");
    let settings = read(dir.path(), &[("HF_TOKEN", "hf_variable")]).unwrap();
    assert!(!format!("{settings:?}").contains("hf_variable"));
    assert_eq!(settings.token.unwrap(), "hf_variable");
}

#[test]
fn the_hub_gets_the_token_that_huggingface_hub_would_send() {
    const OLD: (&str, &str) = ("HUGGING_FACE_HUB_TOKEN", "old");
    const NEW: (&str, &str) = ("HF_TOKEN", "new");
    const FORBID: &str = "HF_HUB_DISABLE_IMPLICIT_TOKEN";
    let mut mock = Mock::new(&["m.gguf"]);
    fs::write(mock.dir.path().join("token"), "file").unwrap();
    mock.tamper("", |reply| *reply = Reply::new(401, ""));
    for (variables, sent) in [
        (&[OLD][..], Some("Bearer old")),
        (&[OLD, NEW], Some("Bearer new")),
        (&[OLD, ("HF_TOKEN", "")], Some("Bearer old")),
        (&[(FORBID, "0")], Some("Bearer file")),
        (&[(FORBID, "1")], None),
        (&[OLD, NEW, (FORBID, "true")], None),
    ] {
        mock.set_variables(variables);
        let message = mock.resolve("own/repo").unwrap_err().to_string();
        assert_eq!(message.contains(FORBID), sent.is_none(), "{message}");
        let request = &mock.requests("")[0];
        assert_eq!(request.headers.get("authorization").map(String::as_str), sent);
    }
}

#[test]
fn transformers_offline_counts_unless_the_hubs_own_switch_is_set() {
    let mut mock = Mock::new(&["m.gguf"]);
    mock.set_variables(&[("TRANSFORMERS_OFFLINE", "1")]);
    assert_says(mock.resolve("own/repo"), &["not in the cache", "TRANSFORMERS_OFFLINE"]);
    assert!(mock.requests("").is_empty());
    mock.set_variables(&[("TRANSFORMERS_OFFLINE", "1"), ("HF_HUB_OFFLINE", "0")]);
    assert_eq!(mock.resolve("own/repo").unwrap(), mock.snapshot().join("m.gguf"));
}

#[test]
fn bad_values_name_their_variable() {
    let dir = tempfile::tempdir().unwrap();
    for (value, offline) in [("1", true), ("TRUE", true), ("0", false), ("", false)] {
        assert_eq!(read(dir.path(), &[("HF_HUB_OFFLINE", value)]).unwrap().offline, offline);
    }
    for (variable, value) in [
        ("HF_HUB_OFFLINE", "maybe"),
        ("TRANSFORMERS_OFFLINE", "maybe"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "maybe"),
        ("HUGGING_FACE_HUB_TOKEN", "two words"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "0"),
        ("HF_ENDPOINT", "mirror"),
        ("HF_TOKEN", "two\nlines"),
    ] {
        let hub = read(dir.path(), &[(variable, value)]).and_then(Hub::new);
        assert_says(hub.map(drop), &[variable]);
    }
}
