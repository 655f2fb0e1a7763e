//! bitnet.cpp's `kernel_config.ini`.

use std::collections::BTreeMap;

use trefoil_kernels::Tiling;

use super::{Dimensions, is_size, tiling};
use crate::Problem;
use crate::error::quoted;

/// Each section is one shape. Where two have the same shape, bitnet.cpp takes the first.
pub(super) fn parse(text: &str) -> Result<BTreeMap<Dimensions, Tiling>, Problem> {
    let malformed = |cause| Problem::Malformed { format: "kernel configuration", cause };
    let mut sections: Vec<(&str, BTreeMap<String, &str>)> = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.starts_with('[') {
            sections.push((line, BTreeMap::new()));
        } else if !(line.is_empty() || line.starts_with(['#', ';'])) {
            let (Some((key, value)), Some((_, values))) =
                (line.split_once(['=', ':']), sections.last_mut())
            else {
                return Err(malformed(format!("line {number} is no `key = value` of a section")));
            };
            values.insert(key.trim().to_ascii_lowercase(), value.trim());
        }
    }
    let mut tilings = BTreeMap::new();
    for (title, values) in sections {
        let size = |key: &str| {
            let size = values.get(key).and_then(|value| value.parse().ok()).filter(is_size);
            size.ok_or_else(|| malformed(format!("{} needs a size as `{key}`", quoted(title))))
        };
        let found = tiling([size("bm")?, size("bk")?, size("bmm")?]);
        tilings.entry((size("m")?, size("k")?)).or_insert(found);
    }
    Ok(tilings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_configuration_is_read_as_python_would() {
        let text =
            "; note\r\n[Kernels_0]\r\nM = 256\r\nk: 768\r\nbm=128\r\nbk = 96\r\nbmm = 32\r\n";
        let expected = BTreeMap::from([((256, 768), tiling([128, 96, 32]))]);
        assert_eq!(parse(text).unwrap(), expected);
        let error = |text: &str| parse(text).unwrap_err().to_string();
        assert!(error(&text.replace("96", "0")).contains("\"[Kernels_0]\" needs a size as `bk`"));
        assert!(error("m = 1").contains("line 1"));
    }
}
