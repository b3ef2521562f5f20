//! An Ansible repository in, a checked release out.

mod archive;
mod cache;
mod cpython;
mod embedded;
mod error;
mod files;
mod git;
mod inspector;
mod lock;
mod packages;
mod platform;
mod private;
mod project;
mod pruning;
mod runtime;
mod strip;

use std::{collections::BTreeMap, path::Path};

pub use archive::Archive;
pub use cache::Cache;
pub use embedded::Part;
pub use error::{Error, Problem, Severity};
use fitout_core::{
    Code,
    aws::Tags,
    config::{self, Architecture},
    format::Versioned,
    records::Release,
    wire::Job,
};
pub use inspector::Proposal;
use lock::Lock;
pub use lock::Pinning;
pub use platform::Platform;
pub use project::Project;
pub use runtime::Runtime;
use runtime::Toolchain;
pub use tempfile::TempDir;

pub type Result<T> = std::result::Result<T, Error>;

/// A project on its way to becoming a release.
pub struct Assembly<'a> {
    cache: &'a Cache,
    project: &'a Project,
    pinning: Pinning,
    lock: Lock,
    /// The installed roles and collections.
    dependencies: Option<std::path::PathBuf>,
    /// What the collections need of Python.
    python: Vec<String>,
    /// Warnings and notes so far. Errors end the assembly.
    pub problems: Vec<Problem>,
    /// The warnings that fitout.toml accepts, which are not among `problems`.
    pub accepted: Vec<Problem>,
    /// The bundled files of a git repository that git does not track.
    pub untracked: Vec<String>,
    /// The paths that ignore rules have kept out of the bundle.
    left_out: Vec<String>,
}

/// A release, and the archives that it names.
pub struct Parts {
    pub release: Release,
    pub bundle: Archive,
    pub runner: Archive,
    pub runtimes: Vec<(Architecture, Archive)>,
}

impl<'a> Assembly<'a> {
    /// Installs the project's roles and collections, as fitout.lock pins them.
    pub fn resolve(cache: &'a Cache, project: &'a Project, pinning: Pinning) -> Result<Self> {
        let lock = Lock::read(&project.root, pinning)?;
        let mut assembly = Self {
            cache,
            project,
            pinning,
            lock,
            dependencies: None,
            python: vec![],
            problems: vec![],
            accepted: vec![],
            untracked: vec![],
            left_out: vec![],
        };
        if project.has_requirements() || !assembly.lock.dependencies.is_empty() {
            let resolved = inspector::resolve(
                cache,
                &assembly.first_toolchain()?,
                project,
                &assembly.lock.dependencies,
                pinning,
            )?;
            assembly.note(resolved.problems, &project.root)?;
            assembly.lock.dependencies = resolved.dependencies;
            assembly.dependencies = resolved.folder;
            assembly.python = resolved
                .python
                .into_iter()
                .map(|needed| needed.requirement)
                .collect();
            assembly.save_lock();
        }
        Ok(assembly)
    }

    /// The architecture whose pins this machine's toolchain installs.
    fn pinned_as(&self, here: Platform) -> Architecture {
        here.pinned_as(&self.project.config.runtime.architectures)
    }

    /// A toolchain to install collections with, before it is known what they add to it.
    fn first_toolchain(&self) -> Result<Toolchain> {
        let here = Platform::here()?;
        let pinned_as = self.pinned_as(here);
        let locked = &self.lock.python;
        let wanted = packages::wanted(&self.project.config.runtime, &[]);
        if wanted.iter().all(|each| locked.wanted.contains(each))
            && locked.architectures.contains(&pinned_as)
        {
            return Toolchain::build(self.cache, here, pinned_as, locked);
        }
        let pins = packages::resolve(self.cache, wanted, &[pinned_as], locked)?;
        Toolchain::build(self.cache, here, pinned_as, &pins)
    }

    fn toolchain(&mut self) -> Result<Toolchain> {
        let here = Platform::here()?;
        let pinned_as = self.pinned_as(here);
        self.pin_packages(pinned_as)?;
        let toolchain = Toolchain::build(self.cache, here, pinned_as, &self.lock.python)?;
        toolchain.check_patches(self.cache, &Part::Runner.unpacked(self.cache)?)?;
        Ok(toolchain)
    }

    fn note(&mut self, problems: Vec<Problem>, files: &Path) -> Result<()> {
        for problem in problems {
            let problem = self.project.locate(problem, files);
            let acceptances = &self.project.config.accepted;
            // A private file is accepted by committing it.
            let is_accepted = problem.code != Code::PrivateFile
                && acceptances
                    .iter()
                    .any(|acceptance| problem.is_covered_by(acceptance));
            if is_accepted {
                self.accepted.push(problem);
            } else {
                self.problems.push(problem);
            }
        }
        if self
            .problems
            .iter()
            .any(|problem| problem.severity == Severity::Error)
        {
            return Err(Error::Problems(std::mem::take(&mut self.problems)));
        }
        Ok(())
    }

    /// Makes errors of the warnings that are `fatal`.
    pub fn refuse_warnings(&mut self, fatal: impl Fn(&Problem) -> bool) -> Result<()> {
        for problem in &mut self.problems {
            if problem.severity == Severity::Warning && fatal(problem) {
                problem.severity = Severity::Error;
            }
        }
        self.note(vec![], &self.project.root)
    }

    /// Points out the entries of `accept` that no warning needs, and that would hide one that comes later.
    pub fn note_unused_acceptances(&mut self) {
        for acceptance in &self.project.config.accepted {
            if !self
                .accepted
                .iter()
                .any(|problem| problem.is_covered_by(acceptance))
            {
                let reason = if acceptance.code == Code::PrivateFile {
                    "only committing the file accepts that warning"
                } else {
                    "there is no such warning to accept"
                };
                let message = format!(
                    "`check.accept` lists {} in {}, and {reason}",
                    acceptance.code, acceptance.file
                );
                self.problems.push(Problem {
                    severity: Severity::Note,
                    help: Some("remove the entry, or correct its place".into()),
                    ..Problem::warning(Code::AcceptanceUnused, message, config::FILE)
                });
            }
        }
    }

    fn save_lock(&mut self) {
        if self.pinning != Pinning::Locked
            && let Err(error) = self.lock.write(&self.project.root)
        {
            self.problems.push(Problem::warning(
                Code::LockNotWritten,
                error.to_string(),
                lock::FILE,
            ));
        }
    }

    /// The runtime for an architecture, by default this machine's.
    pub fn runtime(&mut self, architecture: Option<Architecture>) -> Result<Runtime> {
        let architecture = or_this_machines(architecture)?;
        self.pin_packages(architecture)?;
        // The runtime may be for another machine, so the same Ansible is checked in this machine's toolchain.
        self.toolchain()?;
        Runtime::build(self.cache, architecture, &self.lock.python)
    }

    /// Makes sure that the lock pins the project's Python packages, for this architecture too.
    fn pin_packages(&mut self, architecture: Architecture) -> Result<()> {
        let config = &self.project.config.runtime;
        let wanted = packages::wanted(config, &self.python);
        let pins = &self.lock.python;
        let mut architectures = [&config.architectures[..], &[architecture]].concat();
        if !pins.is_for(&wanted)
            || !architectures
                .iter()
                .all(|each| pins.architectures.contains(each))
        {
            if self.pinning == Pinning::Locked {
                let message = format!(
                    "{} does not pin the Python packages that the project now asks for",
                    lock::FILE
                );
                return Err(Error::project(
                    Code::LockDrift,
                    message,
                    "run `fitout check` without --locked, and commit the file",
                ));
            }
            architectures.extend(&pins.architectures);
            architectures.sort();
            architectures.dedup();
            let left_out = packages::without_wheels(self.cache, &self.python, &architectures)?;
            let kept: Vec<_> = self
                .python
                .iter()
                .filter(|requirement| !left_out.contains(requirement))
                .cloned()
                .collect();
            let pinned = packages::resolve(
                self.cache,
                packages::wanted(config, &kept),
                &architectures,
                pins,
            )?;
            self.lock.python = lock::Python {
                wanted,
                left_out,
                ..pinned
            };
            self.save_lock();
        }
        Ok(())
    }

    /// `except` is a file to leave out, for when the bundle is written into the project.
    pub fn bundle(&mut self, except: Option<&Path>) -> Result<Archive> {
        self.cache.progress("bundling the project");
        let root = &self.project.root;
        let files = files::of_project(root, except)?;
        self.note(files.warnings, root)?;
        self.untracked = files.untracked;
        self.left_out = files.left_out;
        let mut entries = files.entries;
        if let Some(folder) = &self.dependencies {
            entries.extend(files::below(folder, files::DEPENDENCIES)?);
        }
        Archive::pack(self.cache, entries)
    }

    /// Checks the bundle and not the folder, so that what an instance will lack is missed here too.
    /// `tags` are those to assume of the instances of every group.
    pub fn check(&mut self, bundle: &Archive, tags: &Tags) -> Result<()> {
        let toolchain = self.toolchain()?;
        let lacking = self.lock.python.left_out.iter().map(|package| {
            let message = format!("a collection lists the Python package {package}, which has no wheel on the package index, so the runtime lacks it");
            let help = "if a task needs it, install it on the host in an earlier task, or add it to `python_packages` if it is pure Python";
            Problem { help: Some(help.into()), ..Problem::warning(Code::PythonRequirement, message, lock::FILE) }
        });
        let mut problems: Vec<_> = lacking.collect();
        let mut found = vec![];
        for (environment, config) in self.project.configs() {
            found.push((
                environment,
                inspector::check(
                    self.cache,
                    &toolchain,
                    self.project,
                    &config,
                    bundle,
                    tags,
                    &self.left_out,
                )?,
            ));
        }
        problems.extend(Problem::of_environments(found));
        self.note(problems, &self.project.root)
    }

    pub fn release(&mut self) -> Result<Parts> {
        let bundle = self.bundle(None)?;
        self.refuse_warnings(|warning| warning.code == Code::PrivateFile)?;
        self.check(&bundle, &Tags::new())?;
        let runner = Archive::pack(
            self.cache,
            files::below(&Part::Runner.unpacked(self.cache)?, "")?,
        )?;
        let mut runtimes = vec![];
        for architecture in &self.project.config.runtime.architectures {
            runtimes.push((
                *architecture,
                self.runtime(Some(*architecture))?.archive(self.cache)?,
            ));
        }
        let release = Release {
            config: self.project.declared.clone(),
            bundle: bundle.digest.clone(),
            outline: bundle.outline.clone(),
            runner: runner.digest.clone(),
            runtimes: runtimes
                .iter()
                .map(|(each, archive)| (*each, archive.digest.clone()))
                .collect::<BTreeMap<_, _>>(),
            job_format: Job::FORMAT,
        };
        Ok(Parts {
            release,
            bundle,
            runner,
            runtimes,
        })
    }
}

/// The pins of a project that asks for nothing special. They are kept in the cache, so that only their
/// first use needs the network.
fn default_pins(cache: &Cache, architecture: Architecture) -> Result<lock::Python> {
    let wanted = packages::wanted(&config::RuntimeSettings::default(), &[]);
    let folder = cache.once(
        "pins",
        format!("{architecture} {wanted:?}").as_bytes(),
        |folder| {
            let python =
                packages::resolve(cache, wanted.clone(), &[architecture], &Default::default())?;
            Lock {
                python,
                dependencies: vec![],
            }
            .write(folder)
        },
    )?;
    Ok(Lock::read(&folder, Pinning::Keep)?.python)
}

fn or_this_machines(architecture: Option<Architecture>) -> Result<Architecture> {
    architecture.map_or_else(|| Ok(Platform::here()?.architecture()), Ok)
}

/// The runtime for work outside any project.
pub fn default_runtime(cache: &Cache, architecture: Option<Architecture>) -> Result<Runtime> {
    let architecture = or_this_machines(architecture)?;
    Runtime::build(cache, architecture, &default_pins(cache, architecture)?)
}

/// What fitout.toml might say for a repository that has none.
pub fn propose(cache: &Cache, root: &Path) -> Result<Proposal> {
    let here = Platform::here()?;
    let pins = default_pins(cache, here.architecture())?;
    inspector::propose(
        cache,
        &Toolchain::build(cache, here, here.architecture(), &pins)?,
        root,
    )
}
