//! Unpacks the carried libraries and hooks into a folder that only this user can write to.

use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::NamedTempFile;

type Files<'a> = &'a [(&'a str, &'a [u8])];

/// Returns the folder, or a line for each place that was tried. Other files have another `key`.
pub(super) fn unpack(files: Files, key: impl Hash) -> Result<PathBuf, String> {
    let mut failures = String::new();
    for cache in candidates() {
        match unpack_in(&cache, files, &key) {
            Ok(folder) => return Ok(folder),
            Err(error) => _ = write!(failures, "\n  {}: {error}", cache.display()),
        }
    }
    Err(failures)
}

fn candidates() -> impl Iterator<Item = PathBuf> {
    let shared = format!("ctxcheck-{}", system::user());
    let under = |variable, rest| env::var_os(variable).map(|it| Path::new(&it).join(rest));
    let in_tmp = Path::new("/tmp").join(&shared);
    // A child that drops root cannot load anything from root's home.
    let is_tmp_first = is_root() && env::var_os("XDG_CACHE_HOME").is_none();
    [
        is_tmp_first.then(|| in_tmp.clone()),
        under("XDG_CACHE_HOME", "ctxcheck"),
        under("HOME", ".cache/ctxcheck"),
        under("TMPDIR", &shared),
        (!is_tmp_first).then_some(in_tmp),
    ]
    .into_iter()
    .flatten()
    .filter(|path| path.is_absolute())
}

pub(super) fn is_root() -> bool {
    system::user() == 0
}

pub(super) fn fits_a_search_path(folder: &Path) -> bool {
    !folder.to_string_lossy().contains([' ', ':', ';', '$'])
}

#[cfg_attr(not(unix), allow(unused_variables))]
pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    Ok(())
}

fn unpack_in(cache: &Path, files: Files, key: impl Hash) -> io::Result<PathBuf> {
    if !fits_a_search_path(cache) {
        return Err(io::Error::other("LD_PRELOAD cannot hold such a path"));
    }
    system::make_private(cache)?;
    if is_root() {
        // Others may load the libraries, but not read the user's compiled kernels.
        system::make_private(&cache.join("kernels"))?;
        set_mode(&cache.join("kernels"), 0o700)?;
        set_mode(cache, 0o711)?;
    }
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let folder = cache.join(format!("{:016x}", hasher.finish()));
    for (name, bytes) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&folder))?;
        let found = fs::read(&path);
        if found.as_ref().is_ok_and(|found| found == bytes) {
            continue;
        }
        // Renaming shows other runs the whole file or none of it.
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(bytes)?;
        set_mode(file.path(), 0o644)?;
        for above in path.ancestors().skip(1).take_while(|it| *it != cache) {
            set_mode(above, 0o755)?;
        }
        if found.is_ok() {
            file.persist(&path)?;
        } else if let Err(lost) = file.persist_noclobber(&path) {
            // Another run came first, and its processes may have mapped that file already.
            if lost.error.kind() != io::ErrorKind::AlreadyExists {
                return Err(lost.error);
            }
        }
    }
    Ok(folder)
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::{self, DirBuilder, File};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    use std::{io, mem, path::Path};

    pub(super) fn user() -> u32 {
        // SAFETY: it takes nothing and cannot fail.
        unsafe { libc::geteuid() }
    }

    /// Makes the folder, and checks that code may be loaded from it and nobody else can put any there.
    pub(super) fn make_private(folder: &Path) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(folder)?;
        let (link, target) = (fs::symlink_metadata(folder)?, fs::metadata(folder)?);
        if link.uid() != user() || target.uid() != user() || target.mode() & 0o022 != 0 {
            return Err(io::Error::other("other users can write to it"));
        }
        let opened = File::open(folder)?;
        // SAFETY: all zeros is a valid `statvfs`, and the descriptor is open.
        let mount_flags = unsafe {
            let mut mount: libc::statvfs = mem::zeroed();
            libc::fstatvfs(opened.as_raw_fd(), &mut mount);
            mount.f_flag
        };
        if mount_flags & libc::ST_NOEXEC != 0 {
            return Err(io::Error::other("it is mounted noexec"));
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn user() -> u32 {
        0
    }

    pub(super) fn make_private(_: &std::path::Path) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const FILES: Files = &[("one", b"first"), ("two", &[7; 100_000])];

    #[test]
    fn concurrent_runs_each_see_whole_files() {
        let cache = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let folder = unpack_in(&cache.path().join("new"), FILES, 1).unwrap();
                    assert_eq!(fs::read(folder.join("two")).unwrap(), FILES[1].1);
                });
            }
        });
    }

    #[test]
    fn a_damaged_file_is_replaced() {
        let cache = tempfile::tempdir().unwrap();
        let cache = cache.path().join("new");
        let file = unpack_in(&cache, FILES, 1).unwrap().join("one");
        fs::write(&file, "fir").unwrap();
        unpack_in(&cache, FILES, 1).unwrap();
        assert_eq!(fs::read(file).unwrap(), b"first");
    }

    #[test]
    fn a_folder_open_to_others_is_refused() {
        let cache = tempfile::tempdir().unwrap();
        fs::set_permissions(&cache, fs::Permissions::from_mode(0o777)).unwrap();
        let error = unpack_in(cache.path(), FILES, 1).unwrap_err();
        assert_eq!(error.to_string(), "other users can write to it");
    }
}
