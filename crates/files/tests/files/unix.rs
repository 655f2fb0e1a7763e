//! Links, devices, permissions, and processes that run out of room or are killed.

use std::env::current_exe;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use super::*;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_mapping_outlives_the_replacement_of_its_file() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("model");
    write_atomic(&path, "first").unwrap();
    let tail = map(&path).unwrap().slice(2..);
    write_atomic(&path, "2").unwrap();
    assert_eq!(tail, "rst");
}

/// Set in a child process, to the file that it is to work on.
const CHILD_FILE: &str = "TREFOIL_TEST_FILE";

/// A command that runs the current test again in `program`, with [`CHILD_FILE`] set.
fn again(mut program: Command, file: &Path) -> Command {
    let test = std::thread::current().name().unwrap().to_owned();
    program.args([&test, "--exact", "--nocapture"]).env(CHILD_FILE, file);
    program
}

#[track_caller]
fn assert_passes(mut child: Command) {
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
fn no_permission_is_named() {
    if let Some(path) = std::env::var_os(CHILD_FILE) {
        assert!(matches!(map(&path), Err(FileError::Denied(_))));
        assert!(matches!(read_text(&path, 9), Err(FileError::Denied(_))));
        assert!(matches!(write_atomic(&path, "y"), Err(FileError::Denied(_))));
        let new = Path::new(&path).with_file_name("new");
        return assert!(matches!(write_atomic(new, "y"), Err(FileError::Denied(_))));
    }
    let dir = tempdir().unwrap();
    let path = dir.path().join("secret");
    fs::write(&path, "x").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o000)).unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o555)).unwrap();
    // Linux's name for the program works for a user who may not enter its folder.
    let program = fs::exists("/proc/self/exe").unwrap().then(|| "/proc/self/exe".into());
    let mut child = again(Command::new(program.unwrap_or(current_exe().unwrap())), &path);
    if fs::File::open(&path).is_ok() {
        // Root may read anything, so the child is `nobody`.
        child.uid(65534).gid(65534);
    }
    assert_passes(child);
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o700)).unwrap();
}

/// A limit on the size of files fails a write as a full disk does.
#[test]
fn a_full_disk_leaves_the_old_file_and_nothing_else() {
    if let Some(path) = std::env::var_os(CHILD_FILE) {
        // The first fails in the write, the second only when the buffer is flushed.
        for len in [100_000, 2000] {
            let error = write_atomic(&path, vec![0; len]).unwrap_err().to_string();
            assert!(error.contains("out: cannot be written: File too large"), "{error}");
        }
        return;
    }
    let dir = tempdir().unwrap();
    let path = dir.path().join("out");
    fs::write(&path, "old").unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' XFSZ; ulimit -f 1; exec "$0" "$@""#]).arg(current_exe().unwrap());
    assert_passes(again(shell, &path));
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(names(dir.path()), ["out"]);
}

#[test]
fn a_kill_during_a_write_leaves_the_old_file() {
    if let Some(path) = std::env::var_os(CHILD_FILE) {
        let mut file = AtomicFile::create(path).unwrap();
        file.write_all(&[0; 100_000]).unwrap();
        println!("written");
        // Waits for the kill, or for the parent to go.
        return drop(std::io::read_to_string(std::io::stdin()));
    }
    let dir = tempdir().unwrap();
    let path = dir.path().join("out");
    fs::write(&path, "old").unwrap();
    let mut child = again(Command::new(current_exe().unwrap()), &path);
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("written")));
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(9));
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    write_atomic(&path, "new").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
}

#[test]
fn permissions_are_the_usual_or_the_old_ones() {
    let dir = tempdir().unwrap();
    let [plain, ours] = ["plain", "ours"].map(|name| dir.path().join(name));
    fs::write(&plain, "").unwrap();
    write_atomic(&ours, "").unwrap();
    assert_eq!(mode(&ours), mode(&plain));
    fs::set_permissions(&ours, fs::Permissions::from_mode(0o604)).unwrap();
    write_atomic(&ours, "again").unwrap();
    assert_eq!(mode(&ours), 0o604);
}

#[test]
fn links_are_followed() {
    let dir = tempdir().unwrap();
    let [file, soft, hard, none] = ["f", "s", "h", "n"].map(|name| dir.path().join(name));
    fs::write(&file, "old").unwrap();
    symlink(&file, &soft).unwrap();
    fs::hard_link(&file, &hard).unwrap();
    assert!(same_file(&file, &soft) && same_file(&file, &hard));
    assert!(!same_file(&file, dir.path()) && !same_file(&none, &none));
    write_atomic(&soft, "new").unwrap();
    assert!(soft.is_symlink());
    assert_eq!(fs::read_to_string(&file).unwrap(), "new");
}

#[test]
fn an_endless_stream_is_read_only_to_the_limit() {
    let error = read_text("/dev/zero", 1000).unwrap_err();
    assert_eq!(error.to_string(), "/dev/zero: is over the limit of 1000 bytes");
    assert!(matches!(map("/dev/zero"), Err(FileError::NotRegular(_))));
}

#[test]
fn an_open_descriptor_is_appended_to() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("log");
    fs::write(&path, "one ").unwrap();
    let log = fs::File::options().append(true).open(&path).unwrap();
    write_atomic(format!("/dev/fd/{}", log.as_raw_fd()), "two").unwrap();
    let link = dir.path().join("link");
    symlink(format!("/dev/fd/{}", log.as_raw_fd()), &link).unwrap();
    write_atomic(&link, " three").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "one two three");
}

#[test]
fn a_pipe_is_written_directly() {
    let (reader, writer) = std::io::pipe().unwrap();
    write_atomic(format!("/dev/fd/{}", writer.as_raw_fd()), "through").unwrap();
    drop(writer);
    assert_eq!(std::io::read_to_string(reader).unwrap(), "through");
}

#[test]
fn a_link_to_a_missing_file_stays_a_link() {
    let dir = tempdir().unwrap();
    let [link, circle] = ["link", "circle"].map(|name| dir.path().join(name));
    fs::create_dir(dir.path().join("disk")).unwrap();
    symlink("disk/out", &link).unwrap();
    write_atomic(&link, "new").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(dir.path().join("disk/out")).unwrap(), "new");
    symlink("circle", &circle).unwrap();
    assert!(matches!(write_atomic(&circle, ""), Err(FileError::Write { .. })));
}

#[test]
fn a_device_is_written_directly() {
    // Looking first, so that a fault here could never replace the device.
    let mut null = AtomicFile::create("/dev/null").unwrap();
    assert_eq!(null.temporary_path(), None);
    null.write_all(b"gone").unwrap();
    null.commit().unwrap();
    #[cfg(target_os = "linux")]
    {
        let error = write_atomic("/dev/full", "x").unwrap_err().to_string();
        assert!(error.starts_with("/dev/full: cannot be written: No space left"), "{error}");
    }
}

#[test]
fn a_named_pipe_carries_text_and_is_never_waited_for_as_a_model() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    assert!(matches!(map(&path), Err(FileError::NotRegular(_))));
    assert!(!same_file(dir.path(), &path) && !same_file(&path, dir.path()));
    std::thread::scope(|scope| {
        scope.spawn(|| write_atomic(&path, "through").unwrap());
        assert_eq!(read_text(&path, 99).unwrap(), "through");
    });
    assert!(!path.is_file());
}
