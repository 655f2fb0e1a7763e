//! How many threads a machine should have.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::{fs, thread};

/// One thread for each performance core, within the process's affinity mask and cgroup quota.
///
/// Two threads on one core share its vector units and its path to memory, so they gain nothing.
/// An efficiency core holds up every phase whose last tile it takes. Only on Linux are they told apart.
pub fn default_threads() -> NonZeroUsize {
    let allowed = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let cores = performance_cores(|path| fs::read_to_string(path).ok());
    let cores = cores.unwrap_or_else(num_cpus::get_physical);
    NonZeroUsize::new(cores).map_or(allowed, |cores| cores.min(allowed))
}

/// Counts the best kind of core that this thread may run on, from Linux's files.
fn performance_cores(read: impl Fn(&str) -> Option<String>) -> Option<usize> {
    let status = read("/proc/thread-self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let of_cpu = |cpu: usize, file: &str| read(&format!("/sys/devices/system/cpu/cpu{cpu}/{file}"));
    // Intel's efficiency cores are listed. Arm's are known by their capacity.
    let atoms = read("/sys/devices/cpu_atom/cpus").and_then(|list| cpus(&list)).unwrap_or_default();
    let capacity = |cpu| match atoms.contains(&cpu) {
        true => 0,
        false => of_cpu(cpu, "cpu_capacity").and_then(|it| it.trim().parse().ok()).unwrap_or(1024),
    };
    // A core is named by its CPUs. One that is offline has no topology.
    let cores: BTreeSet<(u64, String)> = (cpus(mask)?.into_iter())
        .filter_map(|cpu| Some((capacity(cpu), of_cpu(cpu, "topology/thread_siblings_list")?)))
        .collect();
    let &(best, _) = cores.last()?;
    // A chip's middle cores have over 60% of the capacity of its best.
    Some(cores.iter().filter(|(capacity, _)| 10 * capacity >= 6 * best).count())
}

/// Reads a list such as `0-3,8`.
fn cpus(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Each core's CPUs, Intel's efficiency cores, and each core's capacity.
    struct Machine(&'static str, Option<&'static str>, &'static [u32]);

    // The numbering is that of public listings from these machines.
    const RYZEN_7840U: Machine = Machine("0,8 1,9 2,10 3,11 4,12 5,13 6,14 7,15", None, &[]);
    const CORE_12700H: Machine =
        Machine("0-1 2-3 4-5 6-7 8-9 10-11 12 13 14 15 16 17 18 19", Some("12-19"), &[]);
    const ULTRA_125H: Machine =
        Machine("0-1 2 3 4 5 6 7 8 9 10-11 12-13 14-15 16 17", Some("2-9,16-17"), &[]);
    // These capacities are the device tree's, before Linux scales them by the clock.
    const RK3588: Machine =
        Machine("0 1 2 3 4 5 6 7", None, &[530, 530, 530, 530, 1024, 1024, 1024, 1024]);
    const THREE_KINDS: Machine = Machine("0 1 2 3 4", None, &[280, 280, 850, 850, 1024]);

    fn count(Machine(cores, atoms, capacities): &Machine, mask: &str) -> Option<usize> {
        let status = format!("Cpus_allowed:\tff\nCpus_allowed_list:\t{mask}\nMems_allowed:\t1");
        let mut files = BTreeMap::from([("/proc/thread-self/status".to_owned(), status)]);
        files.extend(atoms.map(|list| ("/sys/devices/cpu_atom/cpus".into(), list.into())));
        for (core, siblings) in cores.split(' ').enumerate() {
            for cpu in siblings.split([',', '-']) {
                let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
                files.insert(format!("{folder}/topology/thread_siblings_list"), siblings.into());
                if let Some(capacity) = capacities.get(core) {
                    files.insert(format!("{folder}/cpu_capacity"), capacity.to_string());
                }
            }
        }
        performance_cores(|path| Some(format!("{}\n", files.get(path)?)))
    }

    #[test]
    fn only_performance_cores_within_the_mask_count_and_each_once() {
        for (machine, mask, cores) in [
            (&RYZEN_7840U, "0-15", 8),
            (&RYZEN_7840U, "0-3", 4),
            (&RYZEN_7840U, "0-1,8-9", 2),
            // The mask of a virtual machine often has room for CPUs that are not plugged in.
            (&RYZEN_7840U, "0-127", 8),
            (&CORE_12700H, "0-19", 6),
            (&CORE_12700H, "0-3", 2),
            (&CORE_12700H, "10-15", 1),
            (&CORE_12700H, "12-19", 8),
            (&ULTRA_125H, "0-17", 4),
            (&RK3588, "0-7", 4),
            (&RK3588, "0-2", 3),
            (&THREE_KINDS, "0-4", 3),
        ] {
            assert_eq!(count(machine, mask), Some(cores), "{} under {mask}", machine.0);
        }
    }

    #[test]
    fn a_system_without_these_files_gives_no_count() {
        assert_eq!(performance_cores(|_| None), None);
        assert_eq!(count(&Machine("", None, &[]), "0-3"), None);
    }
}
