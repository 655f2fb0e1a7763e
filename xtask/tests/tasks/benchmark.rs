//! The benchmark's plumbing, mostly on the tiny model. No test here judges a speed.

use serde_json::Value;

use crate::support::{fixture, xtask};

/// The JSON report of a run at small sizes.
fn report(more: &[&str]) -> Value {
    let model = fixture("tiny/relu2-i2_s.gguf");
    let mut args = vec!["benchmark", "--model", &model];
    args.extend(
        "--format json -t 1 -p 8 -n 4 --depth 16 --parallel 2 --prefix-tokens 20".split(' '),
    );
    serde_json::from_str(&xtask(&[&args, more].concat(), 0).0).unwrap()
}

fn measures(report: &Value) -> Vec<&str> {
    report["engines"][0]["results"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn each_round_gives_a_sample_of_each_chosen_case() {
    let report = report(&["--rounds", "2", "--cases", "deep,parallel,startup", "--profile"]);
    let expected = [
        "deep_prefill",
        "deep_decode",
        "one_sequence",
        "many_sequences",
        "startup",
        "startup_work",
    ];
    assert_eq!(measures(&report), expected);
    for measure in expected {
        let samples = report["engines"][0]["results"][measure]["samples"].as_array().unwrap();
        assert_eq!(samples.len(), 2, "{measure}");
    }
    assert!(report["profile"].as_str().unwrap().contains("attention"));
    // Four layers of Q and O, K and V, and three feed-forward matrices.
    assert_eq!(report["macs_per_prompt_token"], 4 * 256 * (2 * 256 + 2 * 128 + 3 * 768));
}

#[test]
fn scaling_is_modelled_up_to_64_threads_within_the_bandwidth() {
    let report = report(&["--rounds", "1", "--scaling", "--bandwidth", "1"]);
    let rows = report["model"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| &row["threads"]).collect::<Vec<_>>(),
        [1, 2, 4, 8, 16, 32, 64]
    );
    assert_eq!(rows[0]["efficiency"]["prefill"], 1.0);
    // The layers alone are 0.79 MB.
    assert!(
        rows.iter().all(|row| row["tokens_per_second"]["decode"].as_f64().unwrap() < 1e3 / 0.78)
    );
}

#[test]
fn the_server_is_measured_over_http() {
    let report = report(&["--rounds", "1", "--cases", "serve"]);
    assert_eq!(measures(&report), ["one_client", "many_clients", "new_prefix", "repeated_prefix"]);
}

/// A `llama-bench` with the given help, whose tests take known times.
#[cfg(unix)]
fn mock_peer(folder: &std::path::Path, name: &str, help: &str) -> String {
    let tests = [(0, 1, 1), (8, 0, 4), (0, 4, 8), (16, 0, 2), (24, 0, 3), (16, 4, 4)];
    let tests = tests.map(|(prompt, decode, seconds): (u8, u8, u64)| {
        serde_json::json!({ "n_prompt": prompt, "n_gen": decode, "avg_ns": seconds * 1_000_000_000 })
    });
    let path = folder.join(name);
    let tests = Value::from(tests.to_vec());
    let script = format!(
        "#!/bin/sh\nif [ \"$1\" = --help ]; then echo ' {help}'; else echo 'A remark\n{tests}'; fi\n"
    );
    // A child writes it: a file that this process had open could still be busy in another test's fork.
    let mut write = std::process::Command::new("sh");
    write.args(["-c", r#"printf %s "$1" > "$2" && chmod +x "$2""#, "sh", &script]).arg(&path);
    assert!(write.status().unwrap().success());
    path.to_str().unwrap().to_owned()
}

#[cfg(unix)]
#[test]
fn each_fork_reaches_depth_in_its_own_way() {
    let folder = tempfile::TempDir::new().unwrap();
    let chart = folder.path().join("chart.svg");
    let peers = [("a", "-d, --n-depth"), ("b", "-pg -gp"), ("c", "-pg")];
    let peers = peers.map(|(name, help)| mock_peer(folder.path(), name, help));
    let mut args = vec!["--rounds", "1", "--cases", "deep", "--chart", chart.to_str().unwrap()];
    args.extend(peers.iter().flat_map(|peer| ["--peer", peer]));
    args.extend(["--peer-name", "<c & d>"]);

    let report = report(&args);
    // Directly, 8/4 and 4/8; then 8/(3 - 2) and 4/4; then 8/(3 - 2) and 4/(4 - 2).
    for (index, speeds, derived) in [(1, [2.0, 0.5], 0), (2, [8.0, 1.0], 1), (3, [8.0, 2.0], 2)] {
        let peer = &report["engines"][index];
        let median = |measure: &str| peer["results"][measure]["median"].as_f64().unwrap();
        assert_eq!([median("deep_prefill"), median("deep_decode")], speeds);
        assert_eq!(peer["notes"].as_object().unwrap().len(), derived);
    }
    let chart = std::fs::read_to_string(chart).unwrap();
    assert_eq!(chart.matches("<rect").count(), 8);
    assert!(chart.contains("&lt;c &amp; d&gt;") && chart.contains("8.00 †"), "{chart}");
}

#[cfg(unix)]
#[test]
fn it_writes_a_bonsai_2_for_us_and_another_for_its_peer() {
    use crate::support::{XTASK, run};

    // The task writes its models in the folder above its own, so this one cleans up after it.
    let target = tempfile::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = target.path().join("debug/xtask");
    std::fs::create_dir(target.path().join("debug")).unwrap();
    std::fs::hard_link(XTASK, &program).unwrap();
    let peer = mock_peer(target.path(), "peer", "");
    let words =
        "benchmark --random bonsai2 --format json -t 1 -n 4 --rounds 1 --cases decode --peer";
    let args: Vec<_> = words.split(' ').chain([&*peer]).collect();
    let report: Value = serde_json::from_str(&run(&program, &args, 0).0).unwrap();

    assert_eq!(measures(&report), ["decode"]);
    assert_eq!(report["bytes_per_decoded_token"].as_u64().unwrap() / 1_000_000, 506);
    for (engine, ty) in [(0, "PQ2_0"), (1, "Q2_0")] {
        let mut about = report["engines"][engine]["about"].as_str().unwrap().split(", ");
        let file = target.path().join(about.find(|it| it.ends_with(".gguf")).unwrap());
        let file = trefoil_gguf::Gguf::open(file).unwrap();
        assert_eq!(file.tensor("token_embd.weight").unwrap().ty.name(), ty);
    }
}

#[test]
fn bad_arguments_stop_it_before_the_first_round() {
    let model = fixture("tiny/relu2-i2_s.gguf");
    for (args, status, message) in [
        (["--rounds", "0"], 2, "--rounds"),
        (["--random", "bonsai2"], 2, "cannot be used with"),
        (["--peer-model", "file"], 2, "--peer <PATH>"),
        (["--peer", "no/llama-bench"], 1, "--peer no/llama-bench: cannot start it"),
        (["--chart", "no/chart.svg"], 1, "chart.svg"),
    ] {
        let (_, error) = xtask(&[&["benchmark", "--model", &model][..], &args].concat(), status);
        assert!(error.contains(message) && !error.contains("round 1"), "{error}");
    }
}

#[test]
fn embedding_is_measured_with_its_memory() {
    let model = fixture("retrieval/nomic-bert.gguf");
    let (report, _) = xtask(
        &["benchmark", "--embed", "--model", &model, "-t", "1", "--texts", "20", "--rounds", "2"],
        0,
    );
    for words in ["20 texts", "| Trefoil |", "resident memory"] {
        assert!(report.contains(words), "{report}");
    }
}
