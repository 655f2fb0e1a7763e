//! RoPE against the formulas as their papers and reference code state them.

use std::f64::consts::PI;

use serde_json::json;
use trefoil_model::{Rope, RopeScaling};

use crate::support::{edited, load_fixture, refused, vector, with_config, with_key};

fn plain(base: f64, head_size: usize) -> Vec<f64> {
    (0..head_size).step_by(2).map(|i| 1.0 / base.powf(i as f64 / head_size as f64)).collect()
}

#[track_caller]
fn assert_rope(rope: &Rope, frequencies: impl IntoIterator<Item = f64>, magnitude: f64) {
    let expected: Vec<_> = frequencies.into_iter().chain([magnitude]).collect();
    let found = [&rope.frequencies[..], &[rope.magnitude]].concat();
    assert_eq!(found.len(), expected.len());
    let close = found.iter().zip(&expected).all(|(a, b)| (a / b - 1.0).abs() < 1e-13);
    assert!(close, "{found:?} is not {expected:?}");
}

#[test]
fn unscaled_and_linear() {
    assert_rope(&load_fixture("random/bitnet-odd-hf").spec.ropes[0], plain(5e5, 52), 1.0);
    assert_rope(&load_fixture("random/qwen2-hf").spec.ropes[0], plain(1e6, 16), 1.0);
    let rope = load_fixture("random/linear-rope.gguf").spec.ropes.remove(0);
    assert_rope(&rope, plain(1e4, 16).iter().map(|x| x / 4.0), 1.0);
    assert_eq!((rope.base, rope.scaling), (1e4, RopeScaling::Linear { factor: 4.0 }));
    let off = with_key("random/linear-rope.gguf", "llama.rope.scaling.type", "none").unwrap();
    assert_rope(&off.spec.ropes[0], plain(1e4, 16), 1.0);
}

#[test]
fn llama3() {
    let expected = plain(1e4, 32).into_iter().map(|frequency| match 2.0 * PI / frequency {
        wavelength if wavelength < 48.0 / 4.0 => frequency,
        wavelength if wavelength > 48.0 => frequency / 8.0,
        wavelength => {
            let smooth = (48.0 / wavelength - 1.0) / (4.0 - 1.0);
            (1.0 - smooth) * frequency / 8.0 + smooth * frequency
        }
    });
    assert_rope(&load_fixture("random/llama3-rope-hf").spec.ropes[0], expected, 1.0);
}

#[test]
fn yarn() {
    let ramped = |first: f64, last: f64| {
        (0..).zip(plain(1e4, 32)).map(move |(pair, frequency)| {
            let ramp = ((f64::from(pair) - first) / (last - first)).clamp(0.0, 1.0);
            frequency / 8.0 * ramp + frequency * (1.0 - ramp)
        })
    };
    // In 512 positions, pair 1.62 makes 32 turns and pair 7.64 makes one.
    let rope = load_fixture("random/yarn.gguf").spec.ropes.remove(0);
    assert_rope(&rope, ramped(1.0, 8.0), 1.0 + 0.1 * 8f64.ln());
    assert_eq!(rope.scaling, load_fixture("random/yarn-hf").spec.ropes[0].scaling);

    // Pair 4.03 makes 8 turns, and pair 6.44 makes two.
    let keys = json!({"rope_parameters": {
        "rope_type": "yarn", "rope_theta": 1e4, "factor": 8, "attention_factor": 1.5,
        "original_max_position_embeddings": 512, "beta_fast": 8, "beta_slow": 2,
    }});
    assert_rope(&with_config("random/yarn-hf", keys).unwrap().spec.ropes[0], ramped(4.0, 7.0), 1.5);

    // Beside the other keys, the original context overrides: pair 2.82 then makes 32 turns.
    let outer = with_config("random/yarn-hf", json!({"original_max_position_embeddings": 1024}));
    assert_rope(&outer.unwrap().spec.ropes[0], ramped(2.0, 9.0), 1.0 + 0.1 * 8f64.ln());
}

#[test]
fn yarn_allows_the_context_that_it_stretches_to() {
    let short = with_config("random/yarn-hf", json!({"max_position_embeddings": 512}));
    assert_eq!(short.unwrap().spec.context, 8 * 512);
    let short = with_key("random/yarn.gguf", "qwen3.context_length", 512u32);
    assert_eq!(short.unwrap().spec.context, 8 * 512);
}

#[test]
fn each_key_for_yarns_magnitude_means_what_its_writer_meant() {
    let usual = 1.0 + 0.1 * 8f64.ln();
    let folder = |key: &str| {
        let mut scaling = json!({"type": "yarn", "factor": 8});
        scaling[key] = json!(0.5);
        with_config("random/qwen2-hf", json!({ "rope_scaling": scaling }))
    };
    let gguf = |key| with_key("random/yarn.gguf", &format!("qwen3.rope.scaling.{key}"), 0.5f32);
    for (model, expected) in [
        (folder("attention_factor"), 0.5),
        (folder("attn_factor"), usual),
        (folder("mscale"), usual),
        (gguf("yarn_attn_factor"), 0.5),
        (gguf("attn_factor"), 0.5 * usual),
    ] {
        assert!((model.unwrap().spec.ropes[0].magnitude - expected).abs() < 1e-12, "{expected}");
    }
}

#[test]
fn other_scalings_are_refused() {
    let scaled = |scaling| with_config("random/qwen2-hf", json!({ "rope_scaling": scaling }));
    refused(scaled(json!({"type": "dynamic", "factor": 2})), &["dynamic", "yarn"]);
    refused(scaled(json!({"type": "linear"})), &["rope_scaling.factor", "missing"]);
    refused(scaled(json!({"type": "yarn", "factor": 2, "alpha": 3})), &["rope_scaling.alpha"]);
    refused(scaled(json!({"type": "longrope", "short_factor": [1]})), &["short_factor", "8"]);
    let yarn = "random/yarn.gguf";
    refused(with_key(yarn, "qwen3.rope.scaling.type", "dynamic"), &["dynamic", "yarn"]);
    refused(with_key(yarn, "qwen3.rope.scaling.type", "longrope"), &["rope_factors_long"]);
    refused(with_key(yarn, "qwen3.rope.freq_base", f32::NAN), &["freq_base", "NaN"]);

    let divided = |divisors: &[f32]| {
        let tensor = vector("rope_freqs.weight", divisors);
        edited("random/qwen2.gguf", |draft| draft.tensors.push(tensor))
    };
    refused(divided(&[1.0; 7]), &["rope_freqs.weight", "7", "8"]);
    refused(divided(&[0.0; 8]), &["RoPE", "inf"]);
}
