//! What `/proc` and the cgroup files say of the memory that is left.

use std::fs;
use std::path::Path;

use super::Room;

/// Where a version of cgroups is mounted, its files with limits, and its statistic for the memory
/// that cannot be reclaimed.
type Version = (&'static str, &'static [&'static str], &'static str);

const V1: Version = ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"], "total_rss");
/// Beyond `memory.high` a process is slowed to a crawl.
const V2: Version = ("sys/fs/cgroup", &["memory.max", "memory.high"], "anon");

/// Of an rlimit, at most this and a quarter is kept for stacks, the heap and a pass's buffers. Unlike
/// the other limits it has no slack: the first allocation beyond it fails.
const MAX_RESERVE: usize = 256 << 20;

/// `None` if there is no `proc/meminfo` under `root`.
pub(super) fn room(root: &Path) -> Option<Room> {
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
    let mut room = Room::new(field(&read("proc/meminfo"), "MemAvailable:")?.saturating_mul(1024));
    for line in read("proc/self/cgroup").lines() {
        let ((mount, limits, taken), group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (V2, group),
            [_, "memory", group] => (V1, group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let read = |file: &str| read(&format!("{mount}/{}/{file}", group.display()));
            for limit in limits.iter().filter_map(|file| read(file).trim().parse::<usize>().ok()) {
                let taken = field(&read("memory.stat"), taken).unwrap_or(0);
                room.lower(limit.saturating_sub(taken), "the cgroup's limit");
            }
        }
    }
    let left_of = |limit, taken| {
        let left = field(&read("proc/self/limits"), limit)?
            .saturating_sub(field(&read("proc/self/status"), taken)? * 1024);
        Some(left - MAX_RESERVE.min(left / 4))
    };
    room.lower(left_of("Max address space", "VmSize:").unwrap_or(usize::MAX), "ulimit -v");
    room.unmapped = left_of("Max data size", "VmData:").unwrap_or(usize::MAX);
    Some(room)
}

/// The number that follows `name` on its line.
fn field(table: &str, name: &str) -> Option<usize> {
    let rest = table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', '\t']))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_enclosing_cgroup_or_rlimit_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let available = |root: &Path| room(root).map(|room| room.bytes);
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
        write("sys/fs/cgroup/a/memory.high", "4100\n");
        assert_eq!(available(root.path()), Some(3800));

        write("proc/self/status", "VmSize:\t2 kB\nVmData:\t1 kB\n");
        write(
            "proc/self/limits",
            "Max data size  unlimited  unlimited  bytes\nMax address space  6048  9999  bytes\n",
        );
        assert_eq!(
            room(root.path()),
            Some(Room { bytes: 3000, limit: Some("ulimit -v"), unmapped: usize::MAX })
        );
        write("proc/self/limits", "Max data size  1424  unlimited  bytes\n");
        assert_eq!(room(root.path()).unwrap().unmapped, 300);
    }
}
