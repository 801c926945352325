//! The text of the kernel's files about memory and cores, for a machine the size of the sandbox.

use std::fmt::Write;

/// The memory that a sandbox is using, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MemoryUse {
    /// What processes hold for themselves.
    pub processes: u64,
    /// The private files and shared memory.
    pub files: u64,
}

impl MemoryUse {
    /// Reads the text of a cgroup's `memory.stat`. The cache of files on disk is left out, because
    /// the kernel gives it back on demand.
    pub fn from_cgroup(stat: &str) -> Self {
        // The first name is cgroup v2's, and the second is v1's.
        let processes = field(stat, "anon").or_else(|| field(stat, "rss"));
        Self { processes: processes.unwrap_or(0), files: field(stat, "shmem").unwrap_or(0) }
    }

    /// Reads the text of `/proc/meminfo`.
    pub fn from_meminfo(meminfo: &str) -> Self {
        let bytes = |name| field(meminfo, name).unwrap_or(0).saturating_mul(1024);
        Self { processes: bytes("AnonPages:"), files: bytes("Shmem:") }
    }
}

/// Returns the number on the line whose first word is `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}

/// The text of `/proc/meminfo`. Its length depends only on `total`, so a reader never meets a
/// broken line while the file is rewritten in place.
pub(super) fn meminfo(total: u64, used: MemoryUse) -> String {
    let total = total / 1024;
    let files = (used.files / 1024).min(total);
    let processes = (used.processes / 1024).min(total - files);
    let free = total - files - processes;
    let fields = [
        ("MemTotal:", total),
        ("MemFree:", free),
        ("MemAvailable:", free),
        ("Buffers:", 0),
        // Linux counts a tmpfs both as cache and as shared memory.
        ("Cached:", files),
        ("SwapCached:", 0),
        ("Active:", processes),
        ("Inactive:", files),
        ("Active(anon):", processes),
        ("Inactive(anon):", files),
        ("Active(file):", 0),
        ("Inactive(file):", 0),
        ("Unevictable:", 0),
        ("Mlocked:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", 0),
        ("Writeback:", 0),
        ("AnonPages:", processes),
        ("Mapped:", 0),
        ("Shmem:", files),
        ("Slab:", 0),
        ("SReclaimable:", 0),
        ("SUnreclaim:", 0),
        ("PageTables:", 0),
        ("CommitLimit:", total),
        ("Committed_AS:", processes + files),
    ];

    let width = total.to_string().len().max(8);
    let mut text = String::with_capacity(1024);
    for (name, kibibytes) in fields {
        let _ = writeln!(text, "{name:<16}{kibibytes:>width$} kB");
    }
    text
}

/// Returns the number in a core's name, such as `cpu3`.
fn core_number(name: &str) -> Option<usize> {
    name.strip_prefix("cpu")?.parse().ok()
}

/// Returns the cores that `/proc/stat` lists, which are those that are online.
pub(super) fn online_cores(stat: &str) -> Vec<usize> {
    stat.lines().filter_map(|line| core_number(line.split(' ').next()?)).collect()
}

/// Reduces the host's `/proc/stat` to `cores`, and adds up its first line again.
pub(super) fn stat(host: &str, cores: &[usize]) -> String {
    let mut totals = [0_u64; 10];
    let mut rest = String::new();
    for line in host.lines() {
        let mut words = line.split_ascii_whitespace();
        let name = words.next().unwrap_or_default();
        match core_number(name) {
            Some(core) if cores.contains(&core) => {
                for (total, ticks) in totals.iter_mut().zip(words) {
                    *total = total.saturating_add(ticks.parse().unwrap_or(0));
                }
            }
            Some(_) => continue,
            None if name == "cpu" => continue,
            None => {}
        }
        rest.push_str(line);
        rest.push('\n');
    }
    format!("cpu  {}\n{rest}", totals.map(|total| total.to_string()).join(" "))
}

/// Reduces the host's `/proc/cpuinfo` to `cores`. A paragraph that describes no core is kept.
pub(super) fn cpuinfo(host: &str, cores: &[usize]) -> String {
    let described_core = |paragraph: &str| {
        let (_, number) = paragraph.lines().next()?.strip_prefix("processor")?.split_once(':')?;
        number.trim().parse::<usize>().ok()
    };
    let paragraphs = host.split_inclusive("\n\n");
    paragraphs
        .filter(|text| described_core(text).is_none_or(|core| cores.contains(&core)))
        .collect()
}

/// Writes ascending core numbers as sysfs does, such as `0-2,5`.
pub(super) fn core_list(cores: &[usize]) -> String {
    let mut ranges = Vec::new();
    for run in cores.chunk_by(|a, b| a + 1 == *b) {
        match run {
            [first, .., last] => ranges.push(format!("{first}-{last}")),
            _ => ranges.extend(run.iter().map(usize::to_string)),
        }
    }
    ranges.join(",") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meminfo_keeps_its_length_and_never_goes_below_zero() {
        for total in [16 << 20, 1 << 40] {
            let over = meminfo(total, MemoryUse { processes: u64::MAX, files: total / 2 });
            assert_eq!(over.len(), meminfo(total, MemoryUse::default()).len());
            assert!(over.lines().nth(2).is_some_and(|line| line.ends_with(" 0 kB")), "{over}");
        }
    }

    #[test]
    fn the_use_of_memory_is_read_from_either_version_of_cgroups() {
        let used = MemoryUse { processes: 8192, files: 4096 };
        assert_eq!(MemoryUse::from_cgroup("anon_thp 1\nanon 8192\nfile 9\nshmem 4096\n"), used);
        assert_eq!(MemoryUse::from_cgroup("cache 9\nrss_huge 1\nrss 8192\nshmem 4096\n"), used);
        assert_eq!(MemoryUse::from_meminfo(&meminfo(1 << 20, used)), used);
    }

    #[test]
    fn the_files_about_cores_list_only_the_chosen_ones() {
        assert_eq!(core_list(&[0, 1, 2, 5, 62, 63]), "0-2,5,62-63\n");

        let host = "cpu  111 222\ncpu0 1 2\ncpu1 10 20\ncpu10 100 200\nctxt 7\n";
        assert_eq!(online_cores(host), [0, 1, 10]);
        let expected = "cpu  101 202 0 0 0 0 0 0 0 0\ncpu0 1 2\ncpu10 100 200\nctxt 7\n";
        assert_eq!(stat(host, &[0, 10]), expected);

        let host = "processor\t: 0\nmodel: a\n\nprocessor\t: 1\nmodel: b\n\nHardware: c\n";
        assert_eq!(cpuinfo(host, &[1]), "processor\t: 1\nmodel: b\n\nHardware: c\n");
    }
}
