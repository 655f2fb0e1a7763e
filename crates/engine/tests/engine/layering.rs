//! The engine's folders are layers: each imports only those listed before it.

use std::fs;
use std::path::Path;

const LAYERS: [&[&str]; 8] = [
    &["types"],
    &["exec"],
    &["sample", "state"],
    &["forward"],
    &["loaded"],
    &["schedule"],
    &["api"],
    &["measure", "receipt"],
];

fn height(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&folder))
}

/// Every name that follows `crate::` in the code under `path`, with its file.
fn imports(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|it| imports(&it.unwrap().path())).collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let first_name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric()).collect();
    paths.map(|rest| (first_name(rest), path.display().to_string())).collect()
}

#[test]
fn each_folder_imports_only_from_earlier_ones() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut checked = 0;
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let folder = entry.file_name().into_string().unwrap();
        if folder == "lib.rs" {
            continue;
        }
        let own = height(&folder).unwrap_or_else(|| panic!("{folder} is in no layer"));
        for (name, file) in imports(&entry.path()) {
            let is_earlier = height(&name).is_some_and(|other| other < own);
            assert!(name == folder || is_earlier, "{file} imports crate::{name}");
            checked += 1;
        }
    }
    assert!(checked > 100);
}
