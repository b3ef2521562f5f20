//! The runtime: CPython, ansible-core and the project's packages, as a folder and as an archive.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use fitout_core::{Code, Digest, config::Architecture};

use crate::{
    Archive, Cache, Error, Platform, Result, cache::run, cpython, error::IoContext, files,
    lock::Python, packages,
};

/// Raise this with any change to how a runtime is made, so that cached ones are made again.
pub(crate) const RECIPE: u32 = 3;
/// Where distributions keep the authorities that the machine trusts, which may include a company's own. The
/// runner has the same list.
const MACHINE_CA_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];

/// Python and Ansible as an instance runs them.
pub struct Runtime {
    pub architecture: Architecture,
    pub folder: PathBuf,
}

/// Python and Ansible as the machine that builds a release runs them, to install dependencies and check
/// the project. On Linux it is the runtime of that machine's architecture.
pub(crate) struct Toolchain {
    pub(crate) folder: PathBuf,
}

impl Toolchain {
    pub(crate) fn build(
        cache: &Cache,
        platform: Platform,
        pinned_as: Architecture,
        pins: &Python,
    ) -> Result<Self> {
        Ok(Self {
            folder: install(cache, platform, &packages::requirements(pins, pinned_as))?,
        })
    }

    /// Has the runner apply its patches to this Ansible, so that a mismatch is found before a launch.
    pub(crate) fn check_patches(&self, cache: &Cache, runner: &Path) -> Result<()> {
        let recipe = format!("{} {}", self.folder.display(), runner.display());
        let checked = cache.once("patches", recipe.as_bytes(), |_| {
            cache.progress("checking that fitout fits this ansible-core");
            run(self.python().arg(runner).arg("--check-patches"))?.map_err(|said| {
                let help = "choose another `ansible_core` under [runtime], keep the previous fitout.lock, or upgrade fitout";
                Error::project(Code::AnsibleUnsupported, said, help)
            })
        });
        checked.map(drop)
    }

    pub(crate) fn python(&self) -> Command {
        python(&self.folder)
    }
}

/// The Python in `root`, deaf to the user's own Python settings and leaving no files behind.
pub(crate) fn python(root: &Path) -> Command {
    let mut command = Command::new(root.join("bin/python3"));
    command.args(["-I", "-B"]);
    // This build of OpenSSL looks for certificates in the folder that it was compiled in.
    if std::env::var_os("SSL_CERT_FILE").is_none() {
        let machines = MACHINE_CA_BUNDLES
            .into_iter()
            .map(PathBuf::from)
            .find(|bundle| bundle.is_file());
        command.env(
            "SSL_CERT_FILE",
            machines.unwrap_or_else(|| root.join("ssl/cacert.pem")),
        );
    }
    command
}

/// The folder that has CPython and these requirements for a platform.
fn install(cache: &Cache, platform: Platform, requirements: &str) -> Result<PathBuf> {
    let recipe = format!("{RECIPE} {platform} {} {requirements}", cpython::PINS);
    cache.once("runtimes", recipe.as_bytes(), |root| {
        cpython::install(cache, platform, root)?;
        cache.progress(&format!("installing ansible-core for {platform}"));
        let site = root.join(cpython::LIBRARY).join("site-packages");
        packages::install(cache, platform, requirements, &site)?;
        let installed = tidy(root, &site).io_context("tidy", &site)?;
        check_letter_case(&site, &installed)?;
        cache.progress(&format!("compiling the {platform} runtime"));
        compile(cache, root, cpython::LIBRARY, "/runtime")
    })
}

impl Runtime {
    pub(crate) fn build(cache: &Cache, architecture: Architecture, pins: &Python) -> Result<Self> {
        let folder = install(
            cache,
            Platform::Linux(architecture),
            &packages::requirements(pins, architecture),
        )?;
        Ok(Self {
            architecture,
            folder,
        })
    }

    /// This works only on a Linux machine of the runtime's architecture.
    pub fn python(&self) -> Command {
        python(&self.folder)
    }

    pub fn archive(&self, cache: &Cache) -> Result<Archive> {
        let recipe = self
            .folder
            .file_name()
            .unwrap_or_default()
            .as_encoded_bytes();
        let folder = cache.once("archives", recipe, |folder| {
            cache.progress(&format!("packing the {} runtime", self.architecture));
            let mut archive = Archive::pack(cache, files::below(&self.folder, "")?)?;
            let about =
                serde_json::json!([archive.digest, archive.bytes, archive.files]).to_string();
            archive
                .temporary
                .take()
                .map_or(Ok(()), |file| file.persist(folder.join("runtime.tar.gz")))
                .io_context("write in", folder)?;
            fs::write(folder.join("about.json"), about).io_context("write in", folder)
        })?;
        let about = fs::read(folder.join("about.json")).io_context("read", &folder)?;
        let (digest, bytes, files): (Digest, _, _) =
            serde_json::from_slice(&about).io_context("read", &folder)?;
        Ok(Archive {
            path: folder.join("runtime.tar.gz"),
            digest,
            bytes,
            files,
            outline: Default::default(),
            temporary: None,
        })
    }
}

/// Removes what no instance uses, and all that names this machine's folders. Returns the files that the
/// packages say they have installed in `site`.
fn tidy(root: &Path, site: &Path) -> std::io::Result<Vec<String>> {
    let unused = [
        root.join(cpython::LIBRARY).join("ensurepip"),
        site.join("ansible_test"),
        site.join("bin"),
    ];
    unused
        .iter()
        .filter(|folder| folder.exists())
        .try_for_each(fs::remove_dir_all)?;
    let mut installed = vec![];
    for entry in fs::read_dir(site)? {
        let record = entry?.path().join("RECORD");
        if record.exists() {
            let listed = fs::read_to_string(&record)?;
            let is_kept =
                |line: &&str| !line.starts_with("bin/") && !line.starts_with("ansible_test/");
            let kept: String = listed.split_inclusive('\n').filter(is_kept).collect();
            installed.extend(
                kept.lines()
                    .filter_map(|line| Some(line.split_once(',')?.0.to_owned())),
            );
            fs::write(&record, kept)?;
        }
    }
    Ok(installed)
}

/// A Mac's disk ignores letter case, so of two files whose names differ only in that, instances would get one.
fn check_letter_case(site: &Path, installed: &[String]) -> Result<()> {
    let inode = |name: &str| {
        fs::metadata(site.join(name))
            .map(|metadata| metadata.ino())
            .ok()
    };
    let mut by_lowercase = BTreeMap::new();
    for name in installed {
        if let Some(twin) = by_lowercase.insert(name.to_lowercase(), name)
            && twin != name
            && inode(twin) == inode(name)
        {
            return Err(Error::Machine {
                code: Code::UnsupportedMachine,
                message: format!(
                    "the Python packages have both {twin} and {name}, which this disk cannot tell apart"
                ),
                help:
                    "set FITOUT_CACHE to a folder on a case-sensitive volume, or publish from Linux"
                        .into(),
            });
        }
    }
    Ok(())
}

/// Steps may not write to the runtime or the runner, so without this every start would compile them again.
/// Bytecode is the same on every platform. "Unchecked" keeps file times out of it, and `known_as` the path of `root`.
pub(crate) fn compile(cache: &Cache, root: &Path, folder: &str, known_as: &str) -> Result<()> {
    let mut command = cpython::python(cache)?;
    command.args([
        "-m",
        "compileall",
        "-qq",
        "-j0",
        "--invalidation-mode=unchecked-hash",
        "-p",
        known_as,
        "-s",
    ]);
    // Modules are sent to their interpreter as source. A package may also ship files that do not compile.
    command
        .arg(root)
        .args(["-x", "/site-packages/ansible/modules/"])
        .arg(root.join(folder));
    run(&mut command).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Pinning, lock::Lock};

    #[test]
    fn two_names_for_one_file_are_refused() {
        let site = tempfile::tempdir().unwrap();
        let names = ["Queue.py", "queue.py"].map(String::from);
        fs::write(site.path().join("Queue.py"), "").unwrap();
        // Where letter case matters, a second link stands in for a disk that ignores it.
        if !site.path().join("queue.py").exists() {
            fs::write(site.path().join("queue.py"), "").unwrap();
            check_letter_case(site.path(), &names).unwrap();
            fs::remove_file(site.path().join("queue.py")).unwrap();
            fs::hard_link(site.path().join("Queue.py"), site.path().join("queue.py")).unwrap();
        }
        assert!(
            check_letter_case(site.path(), &names)
                .unwrap_err()
                .to_string()
                .contains("Queue.py and queue.py")
        );
    }

    /// tests/runner/test_patches.py shows that the runner fails in this way for a target that has changed.
    #[test]
    fn a_patch_that_does_not_fit_is_the_projects_error_and_is_not_cached() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(Some(folder.path().join("cache")), |_| {}).unwrap();
        let toolchain = Toolchain {
            folder: folder.path().into(),
        };
        fs::create_dir(folder.path().join("bin")).unwrap();
        let check_with = |program| {
            let python = folder.path().join("bin/python3");
            fs::remove_file(&python).ok();
            std::os::unix::fs::symlink(program, python).unwrap();
            toolchain.check_patches(&cache, Path::new("runner"))
        };
        for _ in 0..2 {
            let Err(Error::Problems(problems)) = check_with("/usr/bin/false") else {
                panic!("it passed")
            };
            assert_eq!(problems[0].code, Code::AnsibleUnsupported);
        }
        check_with("/usr/bin/true").unwrap();
    }

    /// Any machine can put a Mac's toolchain together, though only a Mac can run it.
    #[test]
    fn slow_a_lock_written_on_linux_gives_a_mac_its_own_python_and_wheels() {
        const MACH_O_ARM64: &[u8] = b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01";
        let cache = Cache::open(std::env::var_os("FITOUT_CACHE").map(Into::into), |_| {}).unwrap();
        let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../playbooks/web");
        let pins = Lock::read(&project, Pinning::Locked).unwrap().python;
        let folder = Toolchain::build(&cache, Platform::MacOs, Architecture::X86_64, &pins)
            .unwrap()
            .folder;
        for file in [
            "bin/python3",
            "lib/libssl.3.dylib",
            "lib/python3.13/lib-dynload/_ssl.cpython-313-darwin.so",
            "lib/python3.13/site-packages/cryptography/hazmat/bindings/_rust.abi3.so",
            "lib/python3.13/site-packages/yaml/_yaml.cpython-313-darwin.so",
        ] {
            assert!(
                fs::read(folder.join(file))
                    .unwrap()
                    .starts_with(MACH_O_ARM64),
                "{file}"
            );
        }
    }
}
