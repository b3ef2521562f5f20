//! fitout.lock: names, versions and hashes, and no URLs, so that it holds with any mirror.

use std::{collections::BTreeSet, fs, io, path::Path};

use fitout_core::{Code, Digest, config::Architecture};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, error::IoContext};

pub(crate) const FILE: &str = "fitout.lock";
const FORMAT: u32 = 1;
/// A lock may have this from a fitout that asked for it. It does no harm, and goes when the lock is next pinned.
const MITOGEN: &str = "mitogen==0.3.54";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pinning {
    /// Keep the pins, and add to them when the project asks for something else.
    Keep,
    /// Refuse anything that is not pinned.
    Locked,
    /// Forget the pins.
    Update,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lock {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) dependencies: Vec<Dependency>,
    #[serde(default)]
    pub(crate) python: Python,
}

/// A role or a collection.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependency {
    kind: String,
    name: String,
    source: String,
    version: Option<String>,
    commit: Option<String>,
    pub(crate) sha256: String,
    /// A digest of the requirement as it was written. None for one that another dependency needs.
    wanted: Option<String>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Python {
    pub(crate) wanted: Vec<String>,
    /// Wanted by a collection, but not to be had ready-built.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) left_out: Vec<String>,
    pub(crate) architectures: BTreeSet<Architecture>,
    pub(crate) packages: Vec<Package>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) architectures: Vec<Architecture>,
    /// Of each file that this version is published as.
    pub(crate) sha256: Vec<Digest>,
}

impl Python {
    /// Whether these pins were made for just those requirements, which are sorted.
    pub(crate) fn is_for(&self, wanted: &[String]) -> bool {
        let without_mitogen = self.wanted.iter().filter(|each| *each != MITOGEN);
        self.wanted == wanted || without_mitogen.eq(wanted)
    }

    pub(crate) fn of(&self, architecture: Architecture) -> impl Iterator<Item = &Package> {
        self.packages
            .iter()
            .filter(move |package| package.architectures.contains(&architecture))
    }
}

impl Lock {
    pub(crate) fn read(root: &Path, pinning: Pinning) -> Result<Self> {
        let path = root.join(FILE);
        match fs::read_to_string(&path) {
            _ if pinning == Pinning::Update => Ok(Self::default()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            text => Self::parse(&text.io_context("read", &path)?),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            format: u32,
        }
        let damaged = |error: toml::de::Error| {
            let line = error.span().map_or(1, |span| {
                text.bytes()
                    .take(span.start)
                    .filter(|b| *b == b'\n')
                    .count()
                    + 1
            });
            let help = "restore it from git, or pin everything anew with `fitout check --update`";
            Error::project(
                Code::LockDamaged,
                format!("{FILE} is damaged at line {line}: {}", error.message()),
                help,
            )
        };
        match toml::from_str::<Envelope>(text).map_err(damaged)?.format {
            ..=FORMAT => toml::from_str(text).map_err(damaged),
            format => Err(Error::project(
                Code::NewerFormat,
                format!("{FILE} has format {format}, which a newer fitout wrote"),
                "upgrade fitout",
            )),
        }
    }

    /// Leaves the file alone if it says the same already.
    pub(crate) fn write(&self, root: &Path) -> Result<()> {
        if Self::read(root, Pinning::Keep).is_ok_and(|stored| stored == *self) {
            return Ok(());
        }
        let path = root.join(FILE);
        let body = toml::to_string_pretty(self).io_context("write", &path)?;
        fs::write(
            &path,
            format!("# Written by fitout. Commit it.\nformat = {FORMAT}\n\n{body}"),
        )
        .io_context("write", &path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = include_str!("../../../../tests/formats/1/fitout.lock");

    #[test]
    fn a_lock_of_format_1_opens_whole_however_it_was_saved() {
        let lock = Lock::parse(STORED).unwrap();
        let written: toml::Table = format!("format = 1\n{}", toml::to_string(&lock).unwrap())
            .parse()
            .unwrap();
        assert_eq!(written, STORED.parse().unwrap());
        assert_eq!(
            Lock::parse(&format!("\u{feff}{}", STORED.replace('\n', "\r\n"))).unwrap(),
            lock
        );
    }

    #[test]
    fn a_lock_of_format_1_still_holds_for_the_project_that_it_was_made_for() {
        let pins = Lock::parse(STORED).unwrap().python;
        let mut wanted = pins.wanted.clone();
        wanted.retain(|each| !each.starts_with("mitogen"));
        assert!(wanted != pins.wanted && pins.is_for(&wanted));
        wanted.push("requests".into());
        assert!(!pins.is_for(&wanted));
    }

    #[test]
    fn a_newer_lock_is_told_from_a_damaged_one() {
        let code = |text| match Lock::parse(text) {
            Err(Error::Problems(problems)) => problems[0].code.clone(),
            other => panic!("{other:?}"),
        };
        assert_eq!(code("format = 2\npython = 7"), Code::NewerFormat);
        assert_eq!(code("format = 1\n<<<<<<< HEAD"), Code::LockDamaged);
    }
}
