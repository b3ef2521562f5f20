//! Resolves and installs Python packages for any platform, with uv.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use fitout_core::{
    Code,
    config::{self, Architecture},
};

use crate::{
    Cache, Error, Platform, Result,
    cache::run,
    cpython,
    error::IoContext,
    lock::{Package, Python},
};

const UV: &str = include_str!("../uv.txt");

/// The series of ansible-core whose `password_hash` filter needs passlib on this Python.
const NEED_PASSLIB: [&str; 3] = ["2.18", "2.19", "2.20"];

pub(crate) fn wanted(config: &config::RuntimeSettings, for_collections: &[String]) -> Vec<String> {
    let series = if config.ansible_core.matches('.').count() == 1 {
        ".*"
    } else {
        ""
    };
    let mut ours = vec![format!("ansible-core=={}{series}", config.ansible_core)];
    if NEED_PASSLIB
        .iter()
        .any(|series| config.ansible_core.starts_with(series))
    {
        ours.push("passlib".into());
    }
    let all: BTreeSet<_> = ours
        .iter()
        .chain(&config.python_packages)
        .chain(for_collections)
        .cloned()
        .collect();
    all.into_iter().collect()
}

/// CPython comes with no pip of its own, but puts one into each virtual environment.
fn install_uv(cache: &Cache, folder: &Path) -> Result<()> {
    cache.progress("downloading uv");
    let failed = |said| Error::Machine {
        code: Code::Download,
        message: format!("could not install uv from the Python package index:\n{said}"),
        help: "check the network, or pip's configuration".into(),
    };
    let venv = cache.scratch_folder()?;
    let mut python = cpython::python(cache)?;
    run(python.args(["-m", "venv"]).arg(venv.path()))?.map_err(failed)?;
    let list = venv.path().join("uv.txt");
    fs::write(&list, UV).io_context("write", &list)?;
    let mut pip = Command::new(venv.path().join("bin/python3"));
    pip.envs(
        python
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    pip.args([
        "-I",
        "-B",
        "-m",
        "pip",
        "install",
        "--disable-pip-version-check",
        "--require-hashes",
        "--only-binary=:all:",
    ]);
    run(pip
        .arg("--target")
        .arg(folder.join("wheels"))
        .arg("-r")
        .arg(list))?
    .map_err(failed)
}

fn uv(cache: &Cache, verb: &str, platform: Platform, folder: &Path) -> Result<Command> {
    let python = cpython::python(cache)?;
    let installed = cache.once(
        "uv",
        format!("{} {UV}", Platform::here()?).as_bytes(),
        |folder| install_uv(cache, folder),
    )?;
    let mut command = Command::new(installed.join("wheels/bin/uv"));
    command.current_dir(folder).args([
        "pip",
        verb,
        "--quiet",
        "--color=never",
        "--system-certs",
        "--no-python-downloads",
    ]);
    command.args([
        "--python-platform",
        platform.uv_target(),
        "--python-version",
        cpython::VERSION,
    ]);
    command
        .arg("--python")
        .arg(python.get_program())
        .arg("--cache-dir")
        .arg(cache.root.join("uv-cache"));
    Ok(command)
}

fn unavailable(doing: &str, said: String) -> Error {
    let message = format!("could not {doing}:\n{said}");
    // A pipeline must know whether a retry may help, and uv says that only in its text.
    if ["Failed to fetch", "error sending request"]
        .iter()
        .any(|sign| said.contains(sign))
    {
        return Error::Machine {
            code: Code::Download,
            message,
            help: "check the way to the Python package index".into(),
        };
    }
    Error::project(
        Code::PythonPackages,
        message,
        "check `[runtime]` in fitout.toml; `fitout check --update` pins anew",
    )
}

/// Those of the collections' requirements that would have to be compiled. A collection lists what any of
/// its modules may use, so one such package must not stop a project that never calls that module.
pub(crate) fn without_wheels(
    cache: &Cache,
    requirements: &[String],
    architectures: &[Architecture],
) -> Result<Vec<String>> {
    let scratch = cache.scratch_folder()?;
    let have_wheels = |requirements: &[String]| {
        // fitout.lock pins a package by its version, which one that is given by URL does not have.
        if requirements
            .iter()
            .any(|requirement| requirement.contains("://"))
        {
            return Ok(false);
        }
        fs::write(scratch.path().join("wanted.in"), requirements.join("\n"))
            .io_context("write in", scratch.path())?;
        for architecture in architectures {
            let mut command = uv(
                cache,
                "compile",
                Platform::Linux(*architecture),
                scratch.path(),
            )?;
            match run(command.args(["--only-binary=:all:", "wanted.in"]))?
                .map_err(|said| unavailable("resolve Python packages", said))
            {
                Err(Error::Problems(_)) => return Ok(false),
                other => other?,
            }
        }
        Ok(true)
    };
    let mut lacking = vec![];
    if !requirements.is_empty() && !have_wheels(requirements)? {
        for requirement in requirements {
            lacking.extend(
                (!have_wheels(std::slice::from_ref(requirement))?).then(|| requirement.clone()),
            );
        }
    }
    Ok(lacking)
}

/// Pins `wanted` and all that it needs, staying with the versions in `old` where they still do.
pub(crate) fn resolve(
    cache: &Cache,
    wanted: Vec<String>,
    architectures: &[Architecture],
    old: &Python,
) -> Result<Python> {
    let mut python = Python {
        wanted,
        architectures: architectures.iter().copied().collect(),
        ..Python::default()
    };
    for architecture in python.architectures.clone() {
        let scratch = cache.scratch_folder()?;
        let input = scratch.path().join("wanted.in");
        let output = scratch.path().join("pinned.txt");
        let preferred: String = old
            .of(architecture)
            .map(|package| format!("{}=={}\n", package.name, package.version))
            .collect();
        fs::write(&input, python.wanted.join("\n"))
            .and(fs::write(&output, preferred))
            .io_context("write in", scratch.path())?;
        let mut command = uv(
            cache,
            "compile",
            Platform::Linux(architecture),
            scratch.path(),
        )?;
        cache.progress(&format!("resolving Python packages for {architecture}"));
        command.args([
            "--generate-hashes",
            "--no-header",
            "--no-annotate",
            "wanted.in",
            "-o",
            "pinned.txt",
        ]);
        run(&mut command)?.map_err(|said| {
            unavailable(
                &format!("resolve the Python packages for {architecture}"),
                said,
            )
        })?;

        for line in fs::read_to_string(&output)
            .io_context("read", &output)?
            .replace("\\\n", " ")
            .lines()
        {
            let mut words = line.split_whitespace();
            let Some(pin) = words.next() else {
                continue;
            };
            let Some((name, version)) = pin.split_once("==") else {
                return Err(Error::project(
                    Code::PythonPackages,
                    format!("the Python package {pin} is given by URL, so it cannot be pinned"),
                    "use a version from a package index in `python_packages`",
                ));
            };
            match python
                .packages
                .iter_mut()
                .find(|package| package.name == name && package.version == version)
            {
                Some(package) => package.architectures.push(architecture),
                None => python.packages.push(Package {
                    name: name.into(),
                    version: version.into(),
                    architectures: vec![architecture],
                    sha256: words
                        .filter_map(|word| word.strip_prefix("--hash=sha256:")?.parse().ok())
                        .collect(),
                }),
            }
        }
    }
    Ok(python)
}

/// The pins for one architecture, as a requirements file.
pub(crate) fn requirements(python: &Python, architecture: Architecture) -> String {
    let line = |package: &Package| {
        let hashes: String = package
            .sha256
            .iter()
            .map(|hash| format!(" --hash=sha256:{hash}"))
            .collect();
        format!("{}=={}{hashes}\n", package.name, package.version)
    };
    python.of(architecture).map(line).collect()
}

pub(crate) fn install(
    cache: &Cache,
    platform: Platform,
    requirements: &str,
    target: &Path,
) -> Result<()> {
    let scratch = cache.scratch_folder()?;
    fs::write(scratch.path().join("pinned.txt"), requirements)
        .io_context("write in", scratch.path())?;
    let mut command = uv(cache, "install", platform, scratch.path())?;
    command.args([
        "--require-hashes",
        "--no-deps",
        "--link-mode=copy",
        "--no-installer-metadata",
        "-r",
        "pinned.txt",
    ]);
    run(command.arg("--target").arg(target))?
        .map_err(|said| unavailable(&format!("install the Python packages for {platform}"), said))
}
