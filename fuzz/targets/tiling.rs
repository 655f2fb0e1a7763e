//! bitnet.cpp's `kernel_config.ini`. With any tiling that is accepted, the table kernels must give
//! the same logits as the same weights in I2_S.
//!
//! An input is three bytes that choose a model, and then the file.

#![no_main]

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use trefoil::TernaryKernel;
use trefoil_fuzz::seed::{self, Shape};
use trefoil_fuzz::{check, mutate, pick};
use trefoil_gguf::{Draft, TensorType};
use trefoil_kernels::Tiling;

fn model([ty, width, ffn_width]: [u8; 3]) -> (TensorType, Draft) {
    let ty = if ty % 2 == 1 { TensorType::TL1 } else { TensorType::TL2 };
    let [width, ffn_width] = [width % 3, ffn_width % 14].map(|n| 32 * (usize::from(n) + 1));
    let shape =
        Shape { layers: 1, width, ffn_width, heads: 1, kv_heads: 1, head_size: 32, rows: 0 };
    (ty, seed::gguf::llama(&mut Rng::with_seed(0), shape, ty, false))
}

fuzz_target!(|input: &[u8]| {
    let Some((&choice, text)) = input.split_first_chunk() else { return };
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, text).unwrap();
    let file = model(choice).1.to_bytes().unwrap();
    let rng = &mut check::choices(input);
    let mut load = |kernel| {
        let mut options = check::options(rng);
        options.kernel = kernel;
        options.kernel_config = Some(config.path().into());
        options.load_bytes("model.gguf", file.clone())
    };
    let Some(tables) = check::outcome(load(TernaryKernel::Auto)) else { return };
    let dots = load(TernaryKernel::I2s).unwrap();
    let ids = check::ids(rng, &tables);
    assert_eq!(tables.sequence().prefill(&ids).unwrap(), dots.sequence().prefill(&ids).unwrap());
});

fn seed(rng: &mut Rng) -> Option<Vec<u8>> {
    let choice = [(); 3].map(|()| rng.u8(..));
    let (ty, draft) = model(choice);
    let matrices = draft.tensors.iter().filter(|tensor| tensor.ty == ty);
    let shapes: BTreeSet<_> = matrices.map(|tensor| (tensor.shape[1], tensor.shape[0])).collect();
    let mut text = String::new();
    for (index, (m, k)) in shapes.into_iter().enumerate() {
        let Tiling { rows, cols, vector_rows } = seed::weights::tiling(rng, ty, m, k)?;
        let section = format!("m = {m}\nk = {k}\nbm = {rows}\nbk = {cols}\nbmm = {vector_rows}");
        writeln!(text, "[Kernels_{index}]\n{section}\n").ok()?;
    }
    Some([&choice, text.as_bytes()].concat())
}

/// Changes one number, or any bytes.
fn edit(rng: &mut Rng, input: &[u8]) -> Option<Vec<u8>> {
    if rng.u32(..3) == 0 {
        return Some(mutate::bytes(input));
    }
    let (choice, text) = input.split_at_checked(3)?;
    let mut lines: Vec<_> = str::from_utf8(text).ok()?.lines().map(str::to_owned).collect();
    let line = rng.choice(lines.iter_mut().filter(|it| it.contains('=')).collect::<Vec<_>>())?;
    let (key, old) = line.split_once('=')?;
    let multiple = pick(rng, &[4, 8, 24, 32]) * pick(rng, &[1, 2, 3, 4, 5, 8, 12, 43_690]);
    let any = mutate::integer(rng, old.trim().parse().unwrap_or(0));
    *line = format!("{key}= {}", pick(rng, &[multiple, any]));
    Some([choice, lines.join("\n").as_bytes()].concat())
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate::mutator((data, size, max_size, random), seed, edit)
});
