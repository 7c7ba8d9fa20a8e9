//! The files in a directory that may be manifests.

use std::{
    io,
    path::{Path, PathBuf},
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Its entries, less the hidden ones.
pub fn visible(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = directory.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(visible.map(std::fs::DirEntry::path).collect())
}

pub fn looks_like_a_manifest(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) && file.is_file()
}

/// A link to a directory is not followed, so there are no loops.
pub fn is_to_be_entered(entry: &Path) -> bool {
    entry.is_dir() && !entry.is_symlink()
}

/// What is read from one comes from another command.
pub fn is_pipe(path: &Path) -> bool {
    path == "-" || !(path.is_file() || path.is_dir())
}
