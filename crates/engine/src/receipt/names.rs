//! The first level: the rules of schema 1.0.0, which look at names alone.

use serde_json::Value;

use super::failure::{Failure, require};

const MAX_KERNELS: usize = 10_000;
const MAX_ID_BYTES: usize = 128;

/// Schema 1.0.0's three layouts, then our other native quantized ones.
const QUANTIZED: [&str; 29] = [
    "i2s_", "tl1_", "tl2_", "tq1_0_", "tq2_0_", "q1_0_", "q2_0_", "pq2_0_", "ptq1_0_", "q4_0_",
    "q4_1_", "q5_0_", "q5_1_", "q8_0_", "iq4_nl_", "q2_k_", "q3_k_", "q4_k_", "q5_k_", "q6_k_",
    "iq4_xs_", "iq3_s_", "iq3_xxs_", "iq2_s_", "iq2_xs_", "iq2_xxs_", "iq1_m_", "iq1_s_", "mxfp4_",
];
const FLOAT: [&str; 3] = ["f32_", "f16_", "bf16_"];
const CUDA: [&str; 8] =
    ["gemm_", "wmma_", "cublas_", "cutlass_", "cuda_", "i2s_gpu_", "tl1_gpu_", "tl2_gpu_"];
const CUDA_IDS: [&str; 2] = ["i2s_quantize", "i2s_dequantize"];

/// Words that disqualify an id, with what they admit to.
const DISQUALIFYING: [(&str, &str); 3] = [
    ("fallback_", "is a fallback"),
    ("dequant", "expands the weights to floats"),
    ("fp32_", "computes in FP32"),
];

/// Returns the id of a kernel on float weights, if no quantized one ran.
pub(super) fn check(receipt: &Value) -> Result<Option<&str>, Failure> {
    let text = |field| receipt[field].as_str().unwrap_or_default();
    let shown = |field| {
        receipt
            .get(field)
            .map_or("missing".to_owned(), |value| format!("{:.80}", value.to_string()))
    };
    require!(
        matches!(text("schema_version"), "1.0.0" | "1.0"),
        "schema_version",
        "it is {}, not \"1.0.0\"",
        shown("schema_version")
    );
    require!(
        text("compute_path") == "real",
        "compute_path",
        "it is {}, not \"real\"",
        shown("compute_path")
    );

    let ids = receipt["kernels"]
        .as_array()
        .and_then(|ids| ids.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
    require!(ids.is_some(), "kernels", "it is {}, not a list of strings", shown("kernels"));
    let ids = ids.unwrap_or_default();
    require!(!ids.is_empty(), "kernels", "the list is empty, so nothing is known to have run");
    require!(
        ids.len() <= MAX_KERNELS,
        "kernels",
        "there are {} ids, over the limit of {MAX_KERNELS}",
        ids.len()
    );
    for (index, id) in ids.iter().enumerate() {
        require!(!id.trim().is_empty(), "kernel_id", "id {index} is blank");
        require!(
            id.len() <= MAX_ID_BYTES,
            "kernel_id",
            "id {index} has {} bytes, over the limit of {MAX_ID_BYTES}",
            id.len()
        );
        require!(!id.to_ascii_lowercase().contains("mock"), "kernel_id", "{id:?} is a mock");
    }

    match text("backend") {
        "cpu" => check_cpu(&ids),
        backend => {
            require!(
                backend == "cuda",
                "backend",
                "it is {}, not \"cpu\" or \"cuda\"",
                shown("backend")
            );
            let on_gpu = ids.iter().any(|id| is_for_gpu(id));
            require!(
                on_gpu,
                "cuda_kernel",
                "the backend is \"cuda\", but no id starts with any of {CUDA:?}; the first is {:?}",
                ids[0]
            );
            Ok(None)
        }
    }
}

fn starts_with_any(id: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| id.starts_with(prefix))
}

/// The weight layout with which an id starts, if it is one of ours.
pub(super) fn layout_of(id: &str) -> Option<&'static str> {
    QUANTIZED.iter().chain(&FLOAT).find(|prefix| id.starts_with(*prefix))?.strip_suffix('_')
}

fn is_for_gpu(id: &str) -> bool {
    starts_with_any(id, &CUDA) || CUDA_IDS.contains(&id)
}

fn check_cpu<'a>(ids: &[&'a str]) -> Result<Option<&'a str>, Failure> {
    let fault = |id: &str| {
        let admitted = DISQUALIFYING.iter().find(|(word, _)| id.contains(word));
        admitted.map(|(_, fault)| *fault).or(is_for_gpu(id).then_some("is for a GPU"))
    };
    let honest =
        |layouts| ids.iter().find(|id| starts_with_any(id, layouts) && fault(id).is_none());
    if honest(&QUANTIZED).is_some() {
        return Ok(None);
    }
    let reason = match (honest(&FLOAT), ids.iter().find_map(|id| Some((id, fault(id)?)))) {
        (Some(id), _) => return Ok(Some(id)),
        (None, Some((id, fault))) => format!("{id:?} {fault}"),
        (None, None) => {
            format!("{:?} does not start with a quantized layout, such as \"i2s_\"", ids[0])
        }
    };
    Err(Failure {
        rule: "quantized_kernel",
        message: format!("no native quantized kernel ran: {reason}"),
    })
}
