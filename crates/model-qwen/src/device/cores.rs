//! Counts the cores that are worth a thread.
//!
//! Every operation ends at a barrier, where all threads wait for the slowest. So efficiency cores
//! are left out, and so is the second hardware thread of a core.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Arm's slowest cores are efficiency cores if they have less than this share of the largest
/// capacity. Above it they are big cores at a lower clock, which are worth keeping.
const EFFICIENCY_SHARE: f64 = 2.0 / 3.0;
/// Clusters of one kind of core differ a little in their clocks, and so in capacity.
const SAME_TIER_RATIO: f64 = 1.15;

/// One thread for each physical performance core, within the limits that the process is under.
pub(crate) fn default_thread_count() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    let cores = performance_cores().or_else(sysinfo::System::physical_core_count);
    cores.unwrap_or(allowed).clamp(1, allowed)
}

/// The physical performance cores that this process may run on. `None` where the system does not
/// tell them apart for us, as on Windows.
fn performance_cores() -> Option<usize> {
    if cfg!(any(target_os = "linux", target_os = "android")) {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        count_in_sysfs(Path::new("/sys/devices"), &affinity_mask(&status)?)
    } else {
        count_in_perflevels(read_sysctl)
    }
}

/// One of Linux's logical CPUs.
struct Cpu {
    id: usize,
    /// The logical CPUs of its physical core, with itself.
    siblings: BTreeSet<usize>,
    /// Its speed as the scheduler sees it, where the fastest has 1,024.
    capacity: Option<f64>,
}

fn count_in_sysfs(devices: &Path, allowed: &BTreeSet<usize>) -> Option<usize> {
    // The tiers come from the whole chip, so that a mask cannot make middle cores the slowest.
    let mut cpus = online_cpus(devices)?;
    let efficient = efficiency_cpus(devices, &cpus);
    cpus.retain(|cpu| allowed.contains(&cpu.id));
    if cpus.iter().any(|cpu| !efficient.contains(&cpu.id)) {
        cpus.retain(|cpu| !efficient.contains(&cpu.id));
    }
    // The logical CPUs of one physical core all have the same set of siblings.
    let cores: BTreeSet<_> = cpus.iter().map(|cpu| &cpu.siblings).collect();
    (!cores.is_empty()).then_some(cores.len())
}

fn online_cpus(devices: &Path) -> Option<Vec<Cpu>> {
    let mut cpus = Vec::new();
    for id in read_cpu_list(&devices.join("system/cpu/online"))? {
        let folder = devices.join(format!("system/cpu/cpu{id}"));
        let capacity = fs::read_to_string(folder.join("cpu_capacity")).ok();
        cpus.push(Cpu {
            id,
            siblings: read_cpu_list(&folder.join("topology/thread_siblings_list"))?,
            capacity: capacity.and_then(|text| text.trim().parse().ok()),
        });
    }
    Some(cpus)
}

fn efficiency_cpus(devices: &Path, cpus: &[Cpu]) -> BTreeSet<usize> {
    // Only Intel's hybrids have this file, which lists their P-cores.
    if let Some(p_cores) = read_cpu_list(&devices.join("cpu_core/cpus")) {
        return cpus
            .iter()
            .map(|cpu| cpu.id)
            .filter(|id| !p_cores.contains(id))
            .collect();
    }
    let capacities = cpus.iter().filter_map(|cpu| cpu.capacity);
    let smallest = capacities.clone().fold(f64::INFINITY, f64::min);
    let largest = capacities.fold(0.0, f64::max);
    // Only the slowest tier goes, which keeps the middle cores of a chip with three.
    let limit = f64::min(smallest * SAME_TIER_RATIO, largest * EFFICIENCY_SHARE);
    let is_efficient = |cpu: &&Cpu| cpu.capacity.is_some_and(|capacity| capacity < limit);
    cpus.iter().filter(is_efficient).map(|cpu| cpu.id).collect()
}

/// `status` is the text of `/proc/self/status`.
fn affinity_mask(status: &str) -> Option<BTreeSet<usize>> {
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    parse_cpu_list(list)
}

fn read_cpu_list(file: &Path) -> Option<BTreeSet<usize>> {
    parse_cpu_list(&fs::read_to_string(file).ok()?)
}

/// Reads a list such as `0-3,8,10-11`.
fn parse_cpu_list(text: &str) -> Option<BTreeSet<usize>> {
    let mut ids = BTreeSet::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        ids.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(ids)
}

/// macOS numbers its kinds of cores from the fastest. Level 0 is not always enough: an M5 Pro has
/// "Super" cores there, and twice as many "Performance" cores at level 1.
fn count_in_perflevels(sysctl: impl Fn(&str) -> Option<String>) -> Option<usize> {
    let cores_at = |level: usize| {
        sysctl(&format!("hw.perflevel{level}.physicalcpu"))?
            .parse::<usize>()
            .ok()
    };
    let is_fast = |level: usize| {
        sysctl(&format!("hw.perflevel{level}.name")).is_some_and(|name| name == "Performance")
    };
    let mut cores = cores_at(0)?;
    let mut level = 1;
    while is_fast(level) {
        cores += cores_at(level).unwrap_or(0);
        level += 1;
    }
    Some(cores)
}

#[cfg(target_os = "macos")]
fn read_sysctl(name: &str) -> Option<String> {
    use sysctl::Sysctl;

    sysctl::Ctl::new(name).ok()?.value_string().ok()
}

#[cfg(not(target_os = "macos"))]
fn read_sysctl(_name: &str) -> Option<String> {
    None
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// A folder like `/sys/devices`.
    struct Sysfs(TempDir);

    impl Sysfs {
        /// `cores` has the logical CPUs of each physical core.
        fn with_cores(cores: &[&str]) -> Self {
            let sysfs = Self(TempDir::new().unwrap());
            sysfs.write("system/cpu/online", &cores.join(","));
            for siblings in cores {
                for id in parse_cpu_list(siblings).unwrap() {
                    let file = format!("system/cpu/cpu{id}/topology/thread_siblings_list");
                    sysfs.write(&file, siblings);
                }
            }
            sysfs
        }

        fn with_capacities(capacities: [u32; 8]) -> Self {
            let sysfs = Self::with_cores(&["0", "1", "2", "3", "4", "5", "6", "7"]);
            for (id, capacity) in capacities.iter().enumerate() {
                sysfs.write(
                    &format!("system/cpu/cpu{id}/cpu_capacity"),
                    &capacity.to_string(),
                );
            }
            sysfs
        }

        fn write(&self, file: &str, line: &str) {
            let path = self.0.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{line}\n")).unwrap();
        }

        fn count(&self, allowed: &str) -> Option<usize> {
            let status = format!("Cpus_allowed:\tff\nCpus_allowed_list:\t{allowed}\n");
            count_in_sysfs(self.0.path(), &affinity_mask(&status).unwrap())
        }
    }

    #[test]
    fn a_physical_core_counts_once_and_only_if_it_is_allowed() {
        let sysfs = Sysfs::with_cores(&["0,4", "1,5", "2,6", "3,7"]);
        // A virtual machine's mask also has the CPUs that could be plugged in.
        assert_eq!(sysfs.count("0-127"), Some(4));
        assert_eq!(sysfs.count("0,4"), Some(1));
        assert_eq!(sysfs.count("0,5-6"), Some(3));
    }

    #[test]
    fn intels_e_cores_count_only_if_no_p_core_is_allowed() {
        let sysfs = Sysfs::with_cores(&["0-1", "2-3", "4", "5", "6", "7"]);
        sysfs.write("cpu_core/cpus", "0-3");
        assert_eq!(sysfs.count("0-7"), Some(2));
        assert_eq!(sysfs.count("3-7"), Some(1));
        assert_eq!(sysfs.count("5-7"), Some(3));
    }

    #[test]
    fn arms_little_cores_are_left_out_and_its_middle_ones_are_kept() {
        let two_tiers = Sysfs::with_capacities([400, 400, 414, 414, 1002, 1002, 1024, 1024]);
        assert_eq!(two_tiers.count("0-7"), Some(4));
        assert_eq!(two_tiers.count("0-2"), Some(3));
        let three_tiers = Sysfs::with_capacities([160, 160, 160, 498, 498, 498, 498, 1024]);
        assert_eq!(three_tiers.count("0-7"), Some(5));
        assert_eq!(three_tiers.count("3-7"), Some(5));
        let all_big = Sysfs::with_capacities([790, 790, 790, 790, 790, 790, 1024, 1024]);
        assert_eq!(all_big.count("0-7"), Some(8));
    }

    #[test]
    fn an_unreadable_topology_gives_no_count() {
        assert_eq!(Sysfs(TempDir::new().unwrap()).count("0-7"), None);
        let sysfs = Sysfs::with_cores(&["0", "1"]);
        assert_eq!(sysfs.count("2"), None);
        sysfs.write("system/cpu/cpu1/topology/thread_siblings_list", "");
        assert_eq!(sysfs.count("0-1"), None);
    }

    #[test]
    fn apples_efficiency_cores_are_left_out_by_name() {
        let count = |second_level: &str| {
            count_in_perflevels(|key| match key {
                "hw.perflevel0.physicalcpu" => Some("5".to_owned()),
                "hw.perflevel1.physicalcpu" => Some("10".to_owned()),
                "hw.perflevel1.name" => Some(second_level.to_owned()),
                _ => None,
            })
        };
        assert_eq!(count("Efficiency"), Some(5));
        assert_eq!(count("Performance"), Some(15));
        assert_eq!(count_in_perflevels(|_| None), None);
    }
}
