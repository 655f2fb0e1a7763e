//! Flags and the environment.

use trefoil::Isa;

use crate::support::{Desk, RUNNERS, Run, fixture};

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
    desk.infer("--batch-file a.txt").run().refused(2, &["--batch-file"]);
    assert_eq!(desk.run("").status, Some(2));
}

#[test]
fn an_extreme_number_works_or_is_refused() {
    let desk = Desk::new();
    desk.write("in.txt", "1 2 3 4 5 6");
    let sampling = "--temperature --top-k --top-p --min-p --repeat-penalty --seed";
    for (command, flags) in [
        ("infer -p It -n 2 --ctx 8 --temperature 1", sampling),
        ("infer -p It -n 2 --ctx 8", "--max-new-tokens --ctx --batch --threads"),
        ("chat -p It -n 2 --ctx 8", "--max-new-tokens --ctx"),
        ("logits --ids-file in.txt --out out.f32", "--ctx --batch"),
        ("perplexity --file in.txt --ctx 4", "--ctx --batch"),
        ("bench -p 2 -n 2 -r 1", "-p -n --depth --parallel --repeat --batch"),
    ] {
        for flag in flags.split(' ') {
            for value in ["0", "-1", "4294967296", "18446744073709551615", "1e308", "1e-45"] {
                let ran = desk.run(&format!("{command} {flag}={value}"));
                match ran.status {
                    Some(status @ (1 | 2)) => ran.refused(status, &[flag]),
                    _ => ran.ok(),
                };
            }
        }
    }
}

#[test]
fn a_context_beyond_the_models_is_a_usage_error_in_every_command() {
    let desk = Desk::new();
    desk.write("in.txt", "1 2 3");
    for command in RUNNERS {
        desk.run(&format!("{command} --ctx 513")).refused(2, &["--ctx", "512", "513"]);
    }
}

#[cfg(unix)]
#[test]
fn bytes_that_are_not_utf8_are_located_in_a_value_and_allowed_in_a_path() {
    let desk = Desk::new();
    for (words, flag) in [
        (r"--prompt $'caf\xe9'", "--prompt"),
        (r"--receipt $'\xff' -p It --stop=$'caf\xe9'", "--stop"),
        (r"-p It --seed $'123\xe9'", "--seed"),
    ] {
        desk.bash(&format!("trefoil infer {words}")).run().refused(2, &[flag, "byte 3"]);
    }
    let infer = "trefoil infer -p It -n 2 --receipt r.json";
    desk.bash(&format!(r"BITNET_SEED=$'\xff' {infer}")).run().refused(2, &["BITNET_SEED"]);
    desk.bash(&format!(r"env $'BITNET_\xff=\xff' {infer}")).run().ok();
    // macOS has no such file names.
    if cfg!(target_os = "linux") {
        desk.bash(r"echo It > $'\xff'; trefoil infer -n 2 --prompt-file $'\xff'").run().ok();
    }
}

#[test]
fn an_instruction_set_that_the_cpu_lacks_is_an_error() {
    let lacking = Isa::all().find(|isa| !isa.is_supported()).unwrap();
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
    let on = ("BITNET_DETERMINISTIC", "1");
    let off = ("BITNET_DETERMINISTIC", "0");
    assert_eq!(seed("", &[on]), 42);
    assert_eq!(seed("", &[on, ("BITNET_SEED", "5")]), 5);
    assert_eq!(seed("", &[on, ("BITNET_SEED", "0")]), 0);
    assert_eq!(seed("--seed 6", &[on, ("BITNET_SEED", "5")]), 6);
    assert_ne!(seed("", &[off]), seed("", &[off]));
}

#[test]
fn variables_give_the_model_and_threads_unless_flags_do() {
    let desk = Desk::new();
    let model = fixture("tiny/silu-i2_s.gguf");
    let variables = [("BITNET_GGUF", &*model), ("RAYON_NUM_THREADS", "3")];
    let info = desk.command("inspect --format json").envs(variables).run().json();
    assert_eq!((info["path"].as_str(), info["threads"].as_u64()), (Some(&*model), Some(3)));
    let flags = "inspect --format json --model built-in --threads 5";
    let info = desk.command(flags).envs(variables).run().json();
    assert_eq!((info["path"].as_str(), info["threads"].as_u64()), (Some("built-in"), Some(5)));
    desk.command("inspect").envs([("BITNET_GGUF", ""), ("RAYON_NUM_THREADS", "0")]).run().ok();
}

#[cfg(not(feature = "hub"))]
#[test]
fn a_build_without_the_hub_says_so() {
    Desk::new().run("pull owner/repo").refused(1, &["`hub`"]);
}
