//! `tokenize`, `logits`, `perplexity`, `bench` and `inspect`.

use std::fs;

use serde_json::Value;

use crate::support::{Desk, Run, fixture, sha256};

#[test]
fn tokenize_gives_the_recorded_ids() {
    let desk = Desk::new();
    let recorded = fs::read_to_string(fixture("tiny/tokens.txt")).unwrap();
    desk.copy("tiny/heldout.txt", "text.txt");
    let ids = desk.run("tokenize --file text.txt").ok().out;
    assert!(ids.starts_with(recorded.trim()) && ids.lines().count() == 1);
    assert_eq!(format!("0 {}", desk.run("tokenize --file text.txt --no-bos").ok().out), ids);
    let mut other_tokenizer = desk.command("tokenize --file text.txt --tokenizer");
    assert_ne!(other_tokenizer.arg(fixture("random/llama-hf/tokenizer.json")).run().ok().out, ids);
}

#[test]
fn tokenize_keeps_line_ends_and_leaves_special_text_plain() {
    let desk = Desk::new();
    let ids =
        |text: &str| desk.command("tokenize --no-bos --file -").feed(text.as_bytes()).ok().out;
    assert_ne!(ids("a\r\nb"), ids("a\nb"));
    assert_ne!(ids("a\n"), ids("a"));
    assert!(ids("<|eot_id|>").split(' ').count() > 1);
    assert_eq!(ids(""), "\n");
}

#[test]
fn logits_agree_with_transformers_and_do_not_depend_on_the_batch() {
    let desk = Desk::new();
    desk.copy("tiny/tokens.txt", "ids.txt");
    desk.run("logits --ids-file ids.txt --out all.f32").ok().says(&["[96, 2048]"]);
    desk.run("logits --ids-file ids.txt --out sevens.f32 --batch 7").ok();
    assert!(desk.read("all.f32") == desk.read("sevens.f32"));

    let floats = |bytes: Vec<u8>| -> Vec<f64> {
        bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word).into()).collect()
    };
    let ours = floats(desk.read("all.f32"));
    let theirs = floats(fs::read(fixture("tiny/relu2.transformers.f32")).unwrap());
    assert_eq!(ours.len(), theirs.len());
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for (a, b) in ours.chunks(2048).zip(theirs.chunks(2048)) {
        assert!(dot(a, b) / (dot(a, a) * dot(b, b)).sqrt() >= 0.998);
    }
}

#[test]
fn perplexity_is_within_half_a_percent_of_the_recorded_figure() {
    let desk = Desk::new();
    desk.copy("tiny/heldout.txt", "text.txt");
    let line = desk.run("perplexity --file text.txt --ctx 512").ok().out;
    let value: f64 = line.strip_prefix("perplexity: ").unwrap().trim().parse().unwrap();
    assert!((value / 35.48 - 1.0).abs() < 0.005, "{value}");
}

#[test]
fn perplexity_scores_the_second_half_of_each_whole_chunk() {
    let desk = Desk::new();
    desk.write("text.txt", crate::support::TRUTH);
    let result = desk.run("perplexity --file text.txt --ctx 6 --format json").json();
    // 14 tokens make two chunks of 6, and positions 3 and 4 of each are scored.
    assert_eq!([&result["chunks"], &result["tokens_scored"]], [2, 4]);
    desk.run("perplexity --file text.txt").refused(1, &["text.txt", "14", "512"]);
    desk.run("perplexity --file text.txt --ctx 2").refused(2, &["--ctx"]);
}

fn numbers<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<f64> {
    values.into_iter().map(|value| value.as_f64().unwrap()).collect()
}

#[test]
fn bench_reports_the_median_of_five_runs_and_a_profile() {
    let report = Desk::new().run("bench -p 16 -n 4 -t 1 --profile --format json").json();
    for half in ["prefill", "decode"] {
        let mut runs = numbers(report[format!("{half}_runs")].as_array().unwrap());
        runs.sort_by(f64::total_cmp);
        assert!(runs.len() == 5 && runs[0] > 0.0);
        assert_eq!(report[format!("{half}_tokens_per_second")], runs[2]);
        let shares = report["profile"][half].as_array().unwrap().iter().map(|s| &s["share"]);
        assert!((numbers(shares).iter().sum::<f64>() - 1.0).abs() < 1e-9);
    }
    assert_eq!(report["threads"], 1);
    assert_eq!(report["isa"], trefoil::Isa::best().name());
    assert!(report["kernels"].to_string().contains("i2s_gemv"));
    if cfg!(target_os = "linux") {
        let memory = numbers([&report["own_memory_bytes"], &report["peak_rss_bytes"]]);
        assert!(1e5 < memory[0] && memory[0] < memory[1], "{memory:?}");
    }
}

#[test]
fn bench_skips_a_half_and_decodes_sequences_together() {
    let desk = Desk::new();
    let report = desk.run("bench -p 0 -n 4 -r 2 --parallel 32 --format json").json();
    assert!(report["prefill_tokens_per_second"].is_null() && report.get("profile").is_none());
    let runs = numbers(report["decode_runs"].as_array().unwrap());
    assert_eq!(report["decode_tokens_per_second"], (runs[0] + runs[1]) / 2.0);
    assert!(report["kernels"].to_string().contains("i2s_gemm"), "{report}");

    let table = desk.run("bench -p 8 -n 0 -r 1 --depth 16 --profile").ok().out;
    assert!(
        table.contains("prefill") && table.contains("projections") && !table.contains("decode")
    );
    desk.run("bench -p 0 -n 0").refused(2, &["-p", "-n"]);
    desk.run("bench --depth 1").refused(1, &["--depth 1", "513", "512"]);
}

#[test]
fn inspect_shows_tensors_repairs_kernels_memory_and_the_hash() {
    let desk = Desk::new();
    let hash = sha256(&fs::read(fixture("tiny/relu2-i2_s.gguf")).unwrap());
    let info = desk.run("inspect --sha256 --format json").json();
    assert_eq!(info["sha256"], hash);
    assert_eq!([&info["shape"]["layers"], &info["metadata"]["bitnet-b1.58.block_count"]], [4, 4]);
    // Keys and values: 4 layers, 2 heads of 64 halves, 512 positions.
    assert_eq!(info["cache_bytes"], 2 * 4 * 2 * 64 * 2 * 512);
    let table = desk.run("inspect --sha256").ok().out;
    for shown in [&hash, "squared ReLU", "i2s_gemv", "blk.3.ffn_down.weight", "general.name"] {
        assert!(table.contains(shown), "{shown}");
    }
}
