//! The parts of a receipt that every job's has, and the whole of a pooling job's.

use std::collections::BTreeMap;
use std::env::{self, consts};

use trefoil_kernels::Isa;

use super::pooler::PoolingJob;
use crate::exec::counts::OpCounts;
use crate::forward::pooling::rows_pooled;
use crate::loaded::LoadedModel;
use crate::types::fingerprint::StateDigest;
use crate::types::receipt::{
    ARITHMETIC_VERSION, AnyDocument, Build, Cpu, FORMAT_VERSION, KernelWork, LayerRun, ModelRecord,
    Options, Pending, PooledDocument, Products,
};

/// The only variables that a receipt repeats, so that it can never hold a secret.
const ENVIRONMENT: [&str; 4] =
    ["BITNET_DETERMINISTIC", "BITNET_SEED", "BITNET_STRICT_MODE", "RAYON_NUM_THREADS"];

pub(super) fn timestamp() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

pub(super) fn environment() -> BTreeMap<String, String> {
    ENVIRONMENT.iter().filter_map(|&name| Some((name.to_owned(), env::var(name).ok()?))).collect()
}

/// Without the hash, which [`Pending`] adds.
pub(super) fn model(loaded: &LoadedModel) -> ModelRecord {
    let spec = &loaded.checkpoint.spec;
    ModelRecord {
        path: loaded.name.clone(),
        sha256: String::new(),
        architecture: spec.architecture.to_owned(),
        shape: loaded.shape(),
        layers: LayerRun::all_of(spec),
        repairs: loaded.repairs(),
    }
}

pub(super) fn build() -> Build {
    Build { version: env!("CARGO_PKG_VERSION").to_owned(), os: consts::OS.to_owned() }
}

pub(super) fn cpu(loaded: &LoadedModel) -> Cpu {
    Cpu {
        architecture: consts::ARCH.to_owned(),
        supported_isas: Isa::supported().map(|isa| isa.to_string()).collect(),
        isa: loaded.kernels.isa.to_string(),
        threads: loaded.threads,
    }
}

pub(super) fn options(loaded: &LoadedModel) -> Options {
    let long_rope = loaded.checkpoint.spec.long_rope().map(|long| long.is_long);
    Options { kernel: loaded.options.kernel, long_rope }
}

pub(super) fn work(counts: &OpCounts) -> Vec<KernelWork> {
    let tallies = counts.kernels.iter().map(|tally| KernelWork {
        kernel: tally.id.to_string(),
        calls: tally.calls,
        macs: tally.macs,
        skipped: tally.skipped,
    });
    tallies.collect()
}

pub(super) fn of_pooling(loaded: &LoadedModel, job: &PoolingJob) -> Pending {
    let work = work(&job.counts);
    let document = PooledDocument {
        schema_version: "1.0.0".to_owned(),
        timestamp: timestamp(),
        compute_path: "real".to_owned(),
        backend: "cpu".to_owned(),
        kernels: work.iter().map(|entry| entry.kernel.clone()).collect(),
        deterministic: true,
        environment: environment(),
        model: model(loaded),
        format_version: FORMAT_VERSION,
        arithmetic_version: ARITHMETIC_VERSION,
        build: build(),
        cpu: cpu(loaded),
        options: options(loaded),
        task: loaded.tasks[0],
        pooling: rows_pooled(&loaded.checkpoint.spec).name().to_owned(),
        pooled_cost: Products::after_pooling(&loaded.checkpoint.weights),
        dimensions: job.dimensions,
        work,
        output_digests: job.outputs.iter().map(|output| StateDigest::of(output)).collect(),
        input_ids: job.inputs.clone(),
    };
    Pending { document: AnyDocument::Pooled(Box::new(document)), sha256: loaded.sha256.clone() }
}
