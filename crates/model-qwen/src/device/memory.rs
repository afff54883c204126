//! How much main memory the process can still take.

use std::fs::read_to_string;
use std::path::Path;
use std::process::Command;

/// The bytes of main memory that this process can still take, if the system says.
pub fn available_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let mut available = system.available_memory();
    // `sysinfo` counts macOS's active file cache as used, and its compressed memory twice.
    if cfg!(target_os = "macos")
        && let Some(vm_stat) = read_vm_stat()
        && let Some(bytes) = reclaimable(&vm_stat, system.total_memory())
    {
        available = bytes;
    }
    let memberships = read_to_string("/proc/self/cgroup").unwrap_or_default();
    if let Some(room) = cgroup_room(Path::new("/sys/fs/cgroup"), &memberships) {
        available = available.min(room);
    }
    usize::try_from(available).ok().filter(|&bytes| bytes > 0)
}

fn read_vm_stat() -> Option<String> {
    let output = Command::new("/usr/bin/vm_stat").output().ok()?;
    String::from_utf8(output.stdout).ok()
}

/// All memory but what Activity Monitor calls used: app, wired and compressed memory.
fn reclaimable(vm_stat: &str, total_bytes: u64) -> Option<u64> {
    let number_after = |label: &str| -> Option<u64> {
        let (_, rest) = vm_stat.split_once(label)?;
        let word = rest.split_whitespace().next()?;
        word.trim_end_matches('.').parse().ok()
    };
    let app_pages =
        number_after("Anonymous pages:")?.saturating_sub(number_after("Pages purgeable:")?);
    let used_pages = app_pages
        + number_after("Pages wired down:")?
        + number_after("Pages occupied by compressor:")?;
    Some(total_bytes.saturating_sub(used_pages * number_after("page size of")?))
}

/// Where one version of Linux's control groups reports a group's memory.
struct CgroupFiles {
    /// The folder of the root group, below the mount point.
    root: &'static str,
    limit_file: &'static str,
    /// The lines of `memory.stat` that count what cannot be reclaimed, unlike the file cache.
    used_keys: &'static [&'static str],
}

const CGROUP_V1: CgroupFiles = CgroupFiles {
    root: "memory",
    limit_file: "memory.limit_in_bytes",
    used_keys: &["total_rss ", "total_shmem "],
};
const CGROUP_V2: CgroupFiles = CgroupFiles {
    root: "",
    limit_file: "memory.max",
    used_keys: &["anon ", "shmem "],
};

impl CgroupFiles {
    /// The bytes that are left under one group's limit, if it has one.
    fn room(&self, mount: &Path, group: &Path) -> Option<u64> {
        let folder = mount.join(self.root).join(group);
        let limit: u64 = read_to_string(folder.join(self.limit_file))
            .ok()?
            .trim()
            .parse()
            .ok()?;
        let mut used = 0;
        for line in read_to_string(folder.join("memory.stat")).ok()?.lines() {
            if let Some(bytes) = self.used_keys.iter().find_map(|key| line.strip_prefix(key)) {
                used += bytes.parse::<u64>().unwrap_or(0);
            }
        }
        // Zero would read as "unknown", and a group that is full still has a limit.
        Some(limit.saturating_sub(used).max(1))
    }
}

/// The least room under the limit of the process's group, or of any group above it.
/// `memberships` is the text of `/proc/self/cgroup`.
fn cgroup_room(mount: &Path, memberships: &str) -> Option<u64> {
    let mut rooms = Vec::new();
    for line in memberships.lines() {
        let fields: Vec<&str> = line.splitn(3, ':').collect();
        let [_, controllers, group] = fields[..] else {
            continue;
        };
        let files = if controllers.is_empty() {
            CGROUP_V2
        } else if controllers
            .split(',')
            .any(|controller| controller == "memory")
        {
            CGROUP_V1
        } else {
            continue;
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            rooms.extend(files.room(mount, ancestor));
        }
    }
    rooms.into_iter().min()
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
