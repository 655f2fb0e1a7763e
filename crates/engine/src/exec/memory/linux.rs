//! What `/proc` and the cgroup files say of the memory that is left.

use std::fs;
use std::path::Path;

/// Where a version of cgroups is mounted, its file with the limit, and its statistic for the memory
/// that cannot be reclaimed.
type Version = (&'static str, &'static str, &'static str);

const V1: Version = ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss");
const V2: Version = ("sys/fs/cgroup", "memory.max", "anon");

/// `None` if there is no `proc/meminfo` under `root`.
pub(super) fn available(root: &Path) -> Option<usize> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let mut available =
        field(&read("proc/meminfo".as_ref()), "MemAvailable:")?.saturating_mul(1024);
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let ((mount, limit, taken), group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (V2, group),
            [_, "memory", group] => (V1, group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = Path::new(mount).join(group);
            if let Ok(limit) = read(&folder.join(limit)).trim().parse::<usize>() {
                let taken = field(&read(&folder.join("memory.stat")), taken).unwrap_or(0);
                available = available.min(limit.saturating_sub(taken));
            }
        }
    }
    Some(available)
}

/// The number that follows `name` on its line.
fn field(table: &str, name: &str) -> Option<usize> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_enclosing_cgroup_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        assert_eq!(available(root.path()), None);
        write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
        assert_eq!(available(root.path()), Some(8000 * 1024));
        write("proc/self/cgroup", "4:memory:/old\n0::/a/b\n");
        write("sys/fs/cgroup/a/b/memory.max", "max\n");
        write("sys/fs/cgroup/a/memory.max", "5000\n");
        assert_eq!(available(root.path()), Some(5000));
        write("sys/fs/cgroup/a/memory.stat", "anon_thp 7\nanon 300\nfile 4000\n");
        assert_eq!(available(root.path()), Some(4700));
        write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4000\n");
        write("sys/fs/cgroup/memory/old/memory.stat", "rss 1\ntotal_rss 100\n");
        assert_eq!(available(root.path()), Some(3900));
    }
}
