//! Reading and writing real files in temporary folders.

#[cfg(unix)]
mod unix;

use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::tempdir;
use trefoil_files::*;

fn names(folder: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    fs::read_dir(folder).unwrap().map(|entry| name(entry).unwrap()).collect()
}

#[test]
fn map_tells_failures_apart() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("modèle 1.gguf");
    let missing = map(&path).unwrap_err().to_string();
    assert_eq!(missing, format!("{}: no such file", path.display()));
    assert!(matches!(map(dir.path()), Err(FileError::Folder(_))));
    fs::write(&path, "").unwrap();
    assert!(matches!(map(&path), Err(FileError::Empty(_))));
    assert!(matches!(map(path.join("x")), Err(FileError::Missing(_))));
}

#[test]
fn text_is_the_same_in_every_encoding() {
    let text = "naïve 🦀\r\nline\n";
    let units = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
    let encodings = [
        text.as_bytes().to_vec(),
        format!("\u{feff}{text}").into_bytes(),
        units().flat_map(u16::to_le_bytes).collect(),
        units().flat_map(u16::to_be_bytes).collect(),
    ];
    let dir = tempdir().unwrap();
    let path = dir.path().join("prompt.txt");
    for bytes in encodings {
        fs::write(&path, bytes).unwrap();
        assert_eq!(read_text(&path, 100).unwrap(), text);
        assert_eq!(read_clean_text(&path, 100).unwrap(), "naïve 🦀\nline");
    }
}

#[test]
fn malformed_text_is_refused_with_the_encoding_that_it_was_read_as() {
    for (bytes, encoding) in [
        (&b"caf\xe9 au lait"[..], "UTF-8"),
        (b"\xef\xbb\xbfcaf\xe9", "UTF-8"),
        (b"\xff\xfea\0b", "UTF-16LE"),
        (b"\xfe\xff\xd8\0\0a", "UTF-16BE"),
    ] {
        let message = decode_text(bytes).unwrap_err().to_string();
        assert_eq!(message, format!("is not valid {encoding}; save the file as UTF-8"));
    }
}

#[test]
fn an_error_in_a_text_names_its_file() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("prompt.txt");
    fs::write(&path, b"caf\xe9").unwrap();
    let expected = format!("{}: is not valid UTF-8; save the file as UTF-8", path.display());
    assert_eq!(read_text(&path, 9).unwrap_err().to_string(), expected);
}

#[test]
fn cleaning_drops_only_trailing_blank_lines() {
    for (text, clean) in [
        ("a", "a"),
        ("a\n", "a"),
        ("Answer: ", "Answer: "),
        ("Answer: \r\n \t\r\n\r\n ", "Answer: "),
        ("\na\r\n\r\nb\n", "\na\n\nb"),
        ("\n\n", ""),
    ] {
        assert_eq!(clean_text(text), clean, "{text:?}");
    }
}

#[test]
fn the_size_limit_is_exact() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("prompt.txt");
    fs::write(&path, "12345").unwrap();
    assert_eq!(read_text(&path, 5).unwrap(), "12345");
    let message = read_text(&path, 4).unwrap_err().to_string();
    assert!(message.ends_with("prompt.txt: is 5 bytes, over the limit of 4 bytes"), "{message}");
    assert!(matches!(read_text(dir.path(), 4), Err(FileError::Folder(_))));
}

#[test]
fn the_old_file_is_intact_until_commit() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("out");
    fs::write(&path, "old").unwrap();
    for (commit, expected) in [(false, "old"), (true, "New")] {
        let mut file = AtomicFile::create(&path).unwrap();
        file.write_all(b"new").unwrap();
        file.seek(SeekFrom::Start(0)).unwrap();
        file.write_all(b"N").unwrap();
        file.flush().unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        if commit {
            file.commit().unwrap();
        } else {
            drop(file);
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        assert_eq!(names(dir.path()), ["out"]);
    }
}

#[test]
fn a_bad_target_is_refused_before_any_work() {
    let dir = tempdir().unwrap();
    let create = |name: &str| AtomicFile::create(dir.path().join(name));
    assert!(matches!(create("."), Err(FileError::Folder(_))));
    assert!(matches!(create("new/"), Err(FileError::Folder(_))));
    assert!(matches!(create("absent/out"), Err(FileError::NoFolder(_))));
}

#[test]
fn only_a_leading_tilde_is_home() {
    let home = std::env::home_dir().unwrap();
    assert_eq!(expand_home("~/a b"), home.join("a b"));
    assert_eq!(expand_home("~"), home);
    assert_eq!(expand_home("~a/b"), Path::new("~a/b"));
    assert_eq!(expand_home("a/~/b"), Path::new("a/~/b"));
}
