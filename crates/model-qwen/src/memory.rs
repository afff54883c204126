//! How much main memory the process can still take.

use std::fs::read_to_string;
use std::path::Path;

/// The bytes of main memory that this process can still take, if the system says.
pub fn available_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let available = match cfg!(target_os = "macos") {
        true => read_vm_stat().and_then(|text| reclaimable(&text, system.total_memory())),
        false => None,
    };
    let own = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let allowed = cgroup_room(Path::new("/sys/fs/cgroup"), &own).unwrap_or(u64::MAX);
    let bytes = available.unwrap_or(system.available_memory()).min(allowed);
    usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)
}

/// `sysinfo` counts macOS's active file cache as used, and its compressed memory twice.
fn read_vm_stat() -> Option<String> {
    String::from_utf8(
        std::process::Command::new("/usr/bin/vm_stat")
            .output()
            .ok()?
            .stdout,
    )
    .ok()
}

/// All but what Activity Monitor calls used: the programs' own, wired and compressed memory.
fn reclaimable(vm_stat: &str, total: u64) -> Option<u64> {
    let after = |label: &str| -> Option<u64> {
        vm_stat
            .split_once(label)?
            .1
            .split_whitespace()
            .next()?
            .trim_end_matches('.')
            .parse()
            .ok()
    };
    let own = after("Anonymous pages:")?.saturating_sub(after("Pages purgeable:")?);
    let used = own + after("Pages wired down:")? + after("Pages occupied by compressor:")?;
    Some(total.saturating_sub(used * after("page size of")?))
}

/// The least room under the limit of the process's group, or of any above it. A file cache is room.
fn cgroup_room(mount: &Path, own: &str) -> Option<u64> {
    let rooms = own.lines().flat_map(|line| {
        let (root, limit, held, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), "memory.max", ["anon ", "shmem "], group),
            [_, controllers, group] if controllers.split(',').any(|own| own == "memory") => (
                mount.join("memory"),
                "memory.limit_in_bytes",
                ["total_rss ", "total_shmem "],
                group,
            ),
            _ => return Vec::new(),
        };
        let rooms = Path::new(group.trim_start_matches('/'))
            .ancestors()
            .filter_map(|group| {
                let read = |name| read_to_string(root.join(group).join(name)).ok();
                let (limit, stat): (u64, _) =
                    (read(limit)?.trim().parse().ok()?, read("memory.stat")?);
                let held = stat
                    .lines()
                    .filter_map(|line| held.iter().find_map(|key| line.strip_prefix(key)));
                // A group that is full still has a limit.
                Some(
                    limit
                        .saturating_sub(held.flat_map(str::parse::<u64>).sum())
                        .max(1),
                )
            });
        rooms.collect()
    });
    rooms.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_the_process_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "1000\n"),
            (
                "pod/memory.stat",
                "anon 300\nfile 600\nshmem 50\nanon_thp 7\n",
            ),
            ("pod/job/memory.max", "max\n"),
            ("pod/job/memory.stat", "anon 100\n"),
            ("pod/job/step/memory.max", "900\n"),
            ("pod/job/step/memory.stat", "anon 100\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            (
                "memory/memory.stat",
                "rss 1\ntotal_rss 200\ntotal_rss_huge 9\n",
            ),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_room(mount.path(), "0::/pod/job/step\n"), Some(650));
        // A container sees its own group as the root, and the host's name for it.
        assert_eq!(
            cgroup_room(mount.path(), "5:cpu:/\n4:memory:/docker/a1\n"),
            Some(300)
        );
        assert_eq!(cgroup_room(mount.path(), "0::/other\n"), None);
    }

    #[test]
    fn on_macos_the_file_cache_is_free() {
        let text = "Mach Virtual Memory Statistics: (page size of 16384 bytes)\n\
                    Pages free:      10.\nPages active:    500.\nPages wired down:   100.\n\
                    Pages purgeable:   20.\nFile-backed pages:   540.\nAnonymous pages:   220.\n\
                    Pages stored in compressor:  400.\nPages occupied by compressor:   130.\n";
        assert_eq!(reclaimable(text, 1000 * 16384), Some(570 * 16384));
    }
}
