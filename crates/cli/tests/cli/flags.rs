//! Flags, the environment and help.

use trefoil::Isa;

use crate::support::{Desk, Run, fixture};

#[test]
fn a_bad_flag_is_named_before_any_model_is_sought() {
    let desk = Desk::new();
    for flag in [
        "--temperature NaN",
        "--temperature -1",
        "--temperature warm",
        "--top-p 0",
        "--top-p 1.5",
        "--top-k -1",
        "--min-p 2",
        "--repeat-penalty 0",
        "--seed -1",
        "--threads 0",
        "--threads 99999",
        "--ctx 0",
        "--batch 0",
        "--max-new-tokens 1.5",
        "--stop=",
        "--isa mmx",
        "--kernel tl3",
        "--format xml",
        "--template chatml",
        "--system Hush --template raw",
        "--receipt -",
        "--temprature 1",
    ] {
        let name = flag.split([' ', '=']).next().unwrap();
        desk.infer(&format!("--model absent.gguf {flag}")).run().refused(2, &[name]);
    }
    desk.run("infer").refused(2, &["--prompt"]);
    desk.infer("--prompt-file a.txt").run().refused(2, &["--prompt-file"]);
    desk.infer("--ctx 513").run().refused(2, &["--ctx", "512", "513"]);
    assert_eq!(desk.run("").status, Some(2));
}

#[test]
fn an_instruction_set_that_the_cpu_lacks_is_an_error() {
    let lacking = Isa::ALL.into_iter().find(|isa| !isa.is_supported()).unwrap();
    let ran = Desk::new().infer(&format!("--model absent.gguf --isa {lacking}")).run();
    ran.refused(1, &["--isa", lacking.name(), "scalar"]);
}

#[test]
fn a_bad_environment_value_is_a_usage_error() {
    let desk = Desk::new();
    for name in ["BITNET_DETERMINISTIC", "BITNET_SEED", "BITNET_STRICT_MODE", "RAYON_NUM_THREADS"] {
        desk.infer("--model absent.gguf").env(name, "maybe").run().refused(2, &[name, "maybe"]);
    }
}

#[test]
fn the_seed_is_the_flag_then_the_variable_then_42_if_deterministic() {
    let desk = Desk::new();
    let seed = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = desk.infer(&format!("-n 1 --format json {flags}"));
        command.envs(variables.iter().copied()).run().json()["seed"].as_u64().unwrap()
    };
    let (on, off) = (("BITNET_DETERMINISTIC", "1"), ("BITNET_DETERMINISTIC", "0"));
    assert_eq!(seed("", &[on]), 42);
    assert_eq!(seed("", &[on, ("BITNET_SEED", "5")]), 5);
    assert_eq!(seed("--seed 6", &[on, ("BITNET_SEED", "5")]), 6);
    assert_ne!(seed("", &[off]), seed("", &[off]));
}

#[test]
fn variables_give_the_model_and_threads_unless_flags_do() {
    let (desk, model) = (Desk::new(), fixture("tiny/silu-i2_s.gguf"));
    let variables = [("BITNET_GGUF", &*model), ("RAYON_NUM_THREADS", "3")];
    let info = desk.command("inspect --format json").envs(variables).run().json();
    assert_eq!((info["path"].as_str(), info["threads"].as_u64()), (Some(&*model), Some(3)));
    let flags = "inspect --format json --model built-in --threads 5";
    let info = desk.command(flags).envs(variables).run().json();
    assert_eq!((info["path"].as_str(), info["threads"].as_u64()), (Some("built-in"), Some(5)));
    desk.command("inspect").envs([("BITNET_GGUF", ""), ("RAYON_NUM_THREADS", "0")]).run().ok();
}

#[test]
fn every_command_has_examples_completions_and_a_place_in_the_manual() {
    let desk = Desk::new();
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let (help, script) = (desk.run("--help").ok().out, desk.run("completions fish").ok().out);
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names: Vec<_> = names.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"verify-receipt"), "{help}");

    for name in names.into_iter().filter(|&name| name != "help") {
        let help = desk.run(&format!("{name} --help")).ok().out;
        assert!(help.contains("Examples:") && script.contains(name), "{name}");
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
        let flags = help.split_whitespace().filter(|word| word.starts_with("--"));
        for flag in flags.map(|word| word.trim_end_matches(|end: char| !end.is_alphanumeric())) {
            assert!(manual.contains(flag), "{name} {flag} is not in the manual");
        }
    }
    desk.run("completions cmd").refused(2, &["bash"]);
}

#[test]
fn the_version_lists_what_the_cpu_runs() {
    let version = Desk::new().run("--version").ok().out;
    assert!(version.starts_with(concat!("trefoil ", env!("CARGO_PKG_VERSION"))));
    assert!(Isa::supported().all(|isa| version.contains(isa.name())), "{version}");
}

#[cfg(not(feature = "hub"))]
#[test]
fn a_build_without_the_hub_says_so() {
    Desk::new().run("pull owner/repo").refused(1, &["`hub`"]);
}
