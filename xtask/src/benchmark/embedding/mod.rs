//! `--embed`: `trefoil embed` beside llama.cpp and ONNX Runtime, on texts of mixed lengths.
//!
//! No engine's time includes loading. Ours includes tokenizing and writing, which the peers' leave
//! out. A peer is a program that writes its vectors as f32, and tells its time.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::options::Options;
use super::random::Random;
use super::samples::{figure, median, range};
use crate::process::capture;
use crate::{cpp, floats, table};

const PROSE: &str = include_str!("../../../../fixtures/tiny/heldout.txt");
/// A text's count of words lies between these, evenly on a scale of logarithms.
const WORDS: [f64; 2] = [4.0, 160.0];
const NPY_HEADER_BYTES: usize = 128;

struct Entrant {
    name: &'static str,
    command: Command,
    vectors: PathBuf,
    /// Texts a second, for each round.
    rates: Vec<f64>,
}

fn write_texts(path: &Path, count: usize) -> Result<()> {
    let words: Vec<_> = PROSE.split_whitespace().collect();
    let mut random = Random(0);
    let [fewest, most] = WORDS;
    let text = |_| {
        let len = (fewest * (most / fewest).powf(random.unit())) as usize;
        words[random.bits() as usize % (words.len() - len)..][..len].join(" ") + "\n"
    };
    Ok(fs::write(path, (0..count).map(text).collect::<String>())?)
}

/// Returns the report.
pub(super) fn measure(options: &Options, binary: &Path) -> Result<String> {
    let model = options.model.as_deref().context("--embed needs --model")?;
    let threads = options.threads.context("--embed needs --threads")?.to_string();
    let count = options.embedding.texts;
    let scratch = tempfile::tempdir()?;
    let texts = scratch.path().join("texts");
    let more_texts = scratch.path().join("more");
    let ours = scratch.path().join("ours.npy");
    write_texts(&texts, count)?;
    write_texts(&more_texts, 10 * count)?;

    let embed = |texts: &Path| {
        let mut command = Command::new(binary);
        command.args(["embed", "--threads", &threads, "--model"]).arg(model);
        command.arg("--file").arg(texts).arg("--out").arg(&ours).args(&options.flags);
        command
    };
    let mut entrants = vec![Entrant {
        name: "Trefoil",
        command: embed(&texts),
        vectors: ours.clone(),
        rates: vec![],
    }];
    let mut enter = |name, mut command: Command| {
        let vectors = scratch.path().join(name).with_extension("f32");
        command.args([&texts, &vectors]).arg(&threads);
        entrants.push(Entrant { name, command, vectors, rates: vec![] });
    };
    if let Some(home) = &options.embedding.llama_cpp {
        let program = scratch.path().join("embed");
        cpp::compile(include_str!("llama_cpp.cpp"), &["-O2"], home, &program)
            .context("--llama-cpp")?;
        let mut command = Command::new(program);
        command.arg(model);
        enter("llama.cpp", command);
    }
    if let Some(onnx) = &options.embedding.onnx {
        let mut command = Command::new("python3");
        command
            .args(["-c", include_str!("onnx_runtime.py")])
            .arg(onnx)
            .arg(model.join("tokenizer.json"));
        enter("ONNX Runtime", command);
    }

    let engines = entrants.len();
    for round in 0..options.rounds {
        eprintln!("round {} of {}", round + 1, options.rounds);
        for turn in 0..engines {
            let entrant = &mut entrants[(round + turn) % engines];
            let seconds = seconds(&mut entrant.command).context(entrant.name)?;
            entrant.rates.push(count as f64 / seconds);
        }
    }
    let speeds = speed_table(&entrants, count)?;
    let memory =
        match (peak_megabytes(&mut embed(&texts))?, peak_megabytes(&mut embed(&more_texts))?) {
            (Some(few), Some(many)) => {
                format!("{few:.1} MB at its peak, and {many:.1} MB with ten times the texts")
            }
            _ => "not measured on this system".to_owned(),
        };
    let cpu = super::cpu_name();
    Ok(format!(
        "{cpu}, {threads} threads, {count} texts.\n\n{speeds}\nTrefoil's resident memory: {memory}.\n"
    ))
}

/// Runs an engine, which tells its time on stderr as `in SECONDS s.`
fn seconds(command: &mut Command) -> Result<f64> {
    let log = String::from_utf8_lossy(&capture(command)?.stderr).into_owned();
    let told =
        log.lines().find_map(|line| line.strip_suffix(" s.")?.rsplit(' ').next()?.parse().ok());
    told.filter(|&seconds| seconds > 0.0).context("it told no time above 0")
}

fn speed_table(entrants: &[Entrant], count: usize) -> Result<String> {
    let ours = floats::from_bytes(&fs::read(&entrants[0].vectors)?[NPY_HEADER_BYTES..]);
    let header = ["engine", "texts/s", "range", "Trefoil is", "lowest cosine with Trefoil"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for (index, Entrant { name, vectors, rates, .. }) in entrants.iter().enumerate() {
        let (least, most) = range(rates);
        let mut row = vec![
            name.to_string(),
            figure(median(rates)),
            format!("{} to {}", figure(least), figure(most)),
        ];
        if index > 0 {
            let theirs = floats::from_bytes(&fs::read(vectors)?);
            let cosine = lowest_cosine(&ours, &theirs, count).context(*name)?;
            let ratios: Vec<_> = entrants[0].rates.iter().zip(rates).map(|(a, b)| a / b).collect();
            row.extend([format!("{:.2}×", median(&ratios)), format!("{cosine:.5}")]);
        }
        row.resize(header.len(), String::new());
        rows.push(row);
    }
    Ok(table::markdown(&rows, |column| column == 0))
}

/// Between two engines' vectors for the same `count` texts.
fn lowest_cosine(ours: &[f32], theirs: &[f32], count: usize) -> Result<f64> {
    ensure!(theirs.len() == ours.len(), "it wrote vectors of another size");
    // A minimum would pass over NaN.
    ensure!(theirs.iter().all(|value| value.is_finite()), "it wrote a value that is not finite");
    let width = ours.len() / count;
    let pairs = ours.chunks(width).zip(theirs.chunks(width));
    Ok(pairs.map(|(a, b)| floats::cosine(a, b)).fold(1.0, f64::min))
}

/// The last that Linux says of a run's peak, mapped weights included.
fn peak_megabytes(command: &mut Command) -> Result<Option<f64>> {
    let mut child = command.stdin(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let mut peak = None;
    while child.try_wait()?.is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak = field.and_then(|kilobytes| kilobytes.trim().parse::<f64>().ok()).or(peak);
        thread::sleep(Duration::from_millis(10));
    }
    ensure!(child.wait()?.success(), "trefoil failed while its memory was measured");
    Ok(peak.map(|kilobytes| kilobytes * 1024.0 / 1e6))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_broken_vector_cannot_pass_for_agreement() {
        let lowest = |theirs: &[f32]| lowest_cosine(&[1., 0., 3., 4.], theirs, 2).ok();
        assert_eq!(lowest(&[2., 0., 4., 3.]), Some(24.0 / 25.0));
        assert_eq!(lowest(&[2., 0., 0., 0.]), Some(0.0));
        assert_eq!(lowest(&[2., 0., f32::NAN, 3.]), None);
        assert_eq!(lowest(&[2., 0.]), None);
    }
}
