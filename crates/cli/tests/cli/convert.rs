//! `convert`.

use trefoil_gguf::{Gguf, TensorType};

use crate::support::{Desk, Run, fixture};

#[test]
fn a_tl_file_needs_its_tiling_only_once() {
    let desk = Desk::new();
    desk.copy("tiny/silu-tl1.gguf", "tl1.gguf");
    desk.copy("tiny/silu-tl1.ini", "tiling.txt");
    let first = "convert -m tl1.gguf --type TL2 --out first.gguf";
    desk.run(first).refused(1, &["--kernel-config"]);
    desk.run(&format!("{first} --kernel-config tiling.txt")).ok().says(&["of TL2 to"]);
    let second = desk.run("convert -m first.gguf --type tq2_0 --out second.gguf").ok();
    assert_eq!(second.says(&["Wrote 2.0 MB of TQ2_0"]).out, "");
    let up = |path| Gguf::open(path).unwrap().tensor("blk.3.ffn_up.weight").cloned();
    assert_eq!(up(desk.path("first.gguf")).unwrap().ty, TensorType::TL2);
    assert_eq!(up(desk.path("second.gguf")), up(fixture("tiny/silu-tq2_0.gguf").into()));
}

#[test]
fn a_mix_is_written_of_floats_and_runs() {
    let desk = Desk::new();
    desk.copy("hybrid/qwen35.gguf", "floats.gguf");
    desk.run("convert -m floats.gguf --type Q4_K_M --out mix.gguf").ok().says(&["of Q4_K_M to"]);
    desk.run("infer -m mix.gguf --prompt It --max-new-tokens 2").ok();
    let ternary = desk.run("convert --type q6_k --out ternary.gguf");
    ternary.refused(1, &["cannot become Q6_K: it is ternary", "tq2_0"]);
}

#[test]
fn an_input_is_never_the_output() {
    let desk = Desk::new();
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        desk.copy(&format!("tiny/silu-hf/{name}"), name);
        let before = desk.read(name);
        desk.run(&format!("convert -m . --type i2_s --out {name}")).refused(2, &["is an input"]);
        assert!(desk.read(name) == before);
    }
    // An earlier result in the model's folder is no input, until it is named as one.
    desk.run("convert -m . --type i2_s --out model.gguf").ok();
    desk.run("convert -m . --type tl2 --out model.gguf").ok();
    desk.run("convert -m model.gguf --type tl1 --out ./model.gguf").refused(2, &["is an input"]);
    assert_eq!(desk.names().len(), 4);
}

#[test]
fn a_refusal_halfway_leaves_the_old_file() {
    let desk = Desk::new();
    desk.write("out.gguf", "old");
    let convert = |ty: &str| {
        let mut command = desk.command(&format!("convert --out out.gguf --type {ty}"));
        command.model(fixture("random/llama-hf")).run()
    };
    convert("i2_s").refused(1, &["not ternary"]);
    convert("q5_k").refused(2, &["possible values"]);
    assert_eq!((desk.names(), desk.read("out.gguf")), (vec!["out.gguf".into()], b"old".into()));
}
