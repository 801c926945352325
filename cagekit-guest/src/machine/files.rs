//! Creates the files that cover the kernel's, and rewrites those whose figures change.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use super::Machine;
use super::formats::{self, MemoryUse};

/// How often the figures are renewed. Programs such as psutil compare two readings that are this
/// far apart.
pub const RENEWAL_INTERVAL: Duration = Duration::from_millis(100);

/// Each file's name, and the path that it covers. All but the first are about cores.
const COVERS: [(&str, &str); 5] = [
    ("meminfo", "/proc/meminfo"),
    ("stat", "/proc/stat"),
    ("cpuinfo", "/proc/cpuinfo"),
    ("online", "/sys/devices/system/cpu/online"),
    ("online", "/sys/devices/system/cpu/present"),
];

/// The files that describe one sandbox's memory and cores.
#[derive(Debug)]
pub struct MachineFiles {
    total_bytes: u64,
    shown: MemoryUse,
    meminfo: LiveFile,
    /// Present only if the sandbox has fewer cores than the host.
    stat: Option<LiveStat>,
}

#[derive(Debug)]
struct LiveStat {
    cover: LiveFile,
    /// The kernel's own `/proc/stat`, opened before it was covered.
    source: File,
    cores: Vec<usize>,
}

impl MachineFiles {
    /// Creates the files in `folder`.
    ///
    /// The host's other cores look absent. The sandbox's cores keep their numbers, because those
    /// must agree with `sched_getaffinity` and `sched_getcpu`.
    pub fn create(folder: &Path, machine: &Machine) -> io::Result<Self> {
        let create = |name: &str| create_readable(&folder.join(name));
        let mut files = Self::with_meminfo_only(create("meminfo")?, machine.memory_bytes)?;
        let Some(cores) = &machine.cores else { return Ok(files) };

        let source = File::open("/proc/stat")?;
        let host_stat = read_again(&source)?;
        if formats::online_cores(&host_stat) == *cores {
            return Ok(files);
        }
        let cpuinfo = formats::cpuinfo(&std::fs::read_to_string("/proc/cpuinfo")?, cores);
        create("cpuinfo")?.write_all(cpuinfo.as_bytes())?;
        create("online")?.write_all(formats::core_list(cores).as_bytes())?;
        let cover = LiveFile::new(create("stat")?, formats::stat(&host_stat, cores))?;
        files.stat = Some(LiveStat { cover, source, cores: cores.clone() });
        Ok(files)
    }

    /// Keeps the text of `/proc/meminfo` in `file`, and has no other files.
    pub(crate) fn with_meminfo_only(file: File, total_bytes: u64) -> io::Result<Self> {
        let shown = MemoryUse::default();
        let meminfo = LiveFile::new(file, formats::meminfo(total_bytes, shown))?;
        Ok(Self { total_bytes, shown, meminfo, stat: None })
    }

    /// Returns the name of each file that was created, and the path that it is to cover.
    pub fn covers(&self) -> &'static [(&'static str, &'static str)] {
        if self.hides_cores() { &COVERS } else { &COVERS[..1] }
    }

    /// Whether the sandbox has fewer cores than the host.
    pub fn hides_cores(&self) -> bool {
        self.stat.is_some()
    }

    /// Shows how much memory is in use. A file that cannot be written keeps its last figures.
    pub fn show_memory(&mut self, used: MemoryUse) {
        if used != self.shown {
            self.shown = used;
            let _ = self.meminfo.rewrite(formats::meminfo(self.total_bytes, used));
        }
    }

    /// Shows the time that the sandbox's cores have spent so far.
    pub fn show_core_times(&mut self) {
        if let Some(stat) = &mut self.stat
            && let Ok(host_stat) = read_again(&stat.source)
        {
            let _ = stat.cover.rewrite(formats::stat(&host_stat, &stat.cores));
        }
    }
}

/// A file that commands see read-only, and that its creator can rewrite.
#[derive(Debug)]
struct LiveFile {
    file: File,
    length: usize,
}

impl LiveFile {
    fn new(file: File, text: String) -> io::Result<Self> {
        let mut live = Self { file, length: 0 };
        live.rewrite(text)?;
        Ok(live)
    }

    /// The file is mounted, so it cannot be replaced by a rename. A shorter text is first padded
    /// with empty lines, so that a reader never finds the end of the old text after it.
    fn rewrite(&mut self, text: String) -> io::Result<()> {
        let length = text.len();
        let mut padded = text.into_bytes();
        padded.resize(length.max(self.length), b'\n');
        self.file.write_all_at(&padded, 0)?;
        if length < self.length {
            self.file.set_len(length as u64)?;
        }
        self.length = length;
        Ok(())
    }
}

/// Creates a file with the mode of the kernel's own, whatever the umask is.
fn create_readable(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(0o444))?;
    Ok(file)
}

/// Returns the numbers of the host's cores that are online.
pub fn host_cores() -> io::Result<Vec<usize>> {
    Ok(formats::online_cores(&std::fs::read_to_string("/proc/stat")?))
}

/// Reads an open file from its start.
pub fn read_again(mut file: &File) -> io::Result<String> {
    file.rewind()?;
    let mut text = String::with_capacity(4096);
    file.read_to_string(&mut text)?;
    Ok(text)
}
