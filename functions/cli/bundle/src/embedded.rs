//! The Python programs that travel inside the `fitout` binary.

use std::{fs, path::PathBuf};

use include_dir::{Dir, File, include_dir};

use crate::{Cache, Result, cpython, error::IoContext, runtime};

static RUNNER: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../runner");
static SANDBOX: Dir = include_dir!("$CARGO_MANIFEST_DIR/../sandbox");
static INSPECTOR: Dir = include_dir!("$CARGO_MANIFEST_DIR/../inspector");

#[derive(Clone, Copy)]
pub enum Part {
    Runner,
    Sandbox,
    Inspector,
}

fn sources<'a>(folder: &'a Dir<'a>) -> Vec<&'a File<'a>> {
    let mut files: Vec<_> = folder
        .files()
        .filter(|file| {
            file.path()
                .extension()
                .is_none_or(|extension| extension != "pyc")
        })
        .collect();
    files.extend(folder.dirs().flat_map(sources));
    files
}

impl Part {
    /// A folder that a runtime's Python can run, with its bytecode.
    pub fn unpacked(self, cache: &Cache) -> Result<PathBuf> {
        let files = sources(match self {
            Self::Runner => &RUNNER,
            Self::Sandbox => &SANDBOX,
            Self::Inspector => &INSPECTOR,
        });
        let recipe: Vec<_> = files
            .iter()
            .flat_map(|file| [file.path().as_os_str().as_encoded_bytes(), file.contents()])
            .chain([cpython::VERSION.as_bytes()])
            .collect();
        cache.once("programs", &recipe.join(&0), |folder| {
            files.iter().try_for_each(|file| {
                let path = folder.join(file.path());
                path.parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .and_then(|()| fs::write(&path, file.contents()))
                    .io_context("write", &path)
            })?;
            runtime::compile(cache, folder, "", "/fitout")
        })
    }
}
