//! The system's memory: how much the process may use, and large blocks of it.

use std::fs;
use std::path::Path;

use memmap2::MmapMut;

/// Zeros that take up memory only once they are written, and go back to the system when dropped.
pub(crate) fn fresh(bytes: usize) -> crate::Result<MmapMut> {
    let block = MmapMut::map_anon(bytes).map_err(crate::Error::System)?;
    // Huge pages make reads faster and faults rarer, where the system grants them.
    #[cfg(target_os = "linux")]
    let _ = block.advise(memmap2::Advice::HugePage);
    Ok(block)
}

/// The memory that is free or reclaimable, within every cgroup limit above this process.
/// `None` where the system does not say, which is everywhere but Linux.
pub(crate) fn available() -> Option<usize> {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> Option<usize> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).ok();
    let meminfo = read("proc/meminfo".as_ref())?;
    let kibibytes = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let mut available =
        kibibytes.split_whitespace().next()?.parse::<usize>().ok()?.saturating_mul(1024);

    for line in read("proc/self/cgroup".as_ref()).unwrap_or_default().lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read(&Path::new(mount).join(group).join(file))
                .and_then(|text| text.trim().parse().ok());
            available = available.min(limit.unwrap_or(usize::MAX));
        }
    }
    Some(available)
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
        assert_eq!(available_under(root.path()), None);
        write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
        assert_eq!(available_under(root.path()), Some(8000 * 1024));
        write("proc/self/cgroup", "4:memory:/old\n0::/a/b\n");
        write("sys/fs/cgroup/a/b/memory.max", "max\n");
        write("sys/fs/cgroup/a/memory.max", "5000\n");
        assert_eq!(available_under(root.path()), Some(5000));
        write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4000\n");
        assert_eq!(available_under(root.path()), Some(4000));
    }
}
