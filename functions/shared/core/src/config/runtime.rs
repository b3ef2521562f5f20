//! The `[runtime]` table: the Python and Ansible that instances get.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{key::key, reader::Table};

/// The minor versions of ansible-core 2 that run on the runtime's CPython and that the runner's patches fit.
const ANSIBLE_SERIES: RangeInclusive<u32> = 18..=22;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeSettings {
    pub ansible_core: String,
    pub python_packages: Vec<String>,
    pub architectures: Vec<Architecture>,
    pub accelerate: bool,
}

impl Default for RuntimeSettings {
    fn default() -> Self {
        Self {
            ansible_core: "2.21".into(),
            python_packages: vec![],
            architectures: Architecture::BOTH.into(),
            accelerate: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Architecture {
    #[serde(rename = "x86_64")]
    X86_64,
    #[serde(rename = "arm64")]
    Arm64,
}

impl Architecture {
    pub const BOTH: [Self; 2] = [Self::X86_64, Self::Arm64];

    pub fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "x86_64" | "amd64" => Some(Self::X86_64),
            "arm64" | "aarch64" => Some(Self::Arm64),
            _ => None,
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl RuntimeSettings {
    pub(super) fn from_table(table: &mut Table) -> Self {
        let default = Self::default();
        let architectures = key("architectures", "The processors to build a runtime for.")
            .list_of(json!({ "enum": ["x86_64", "arm64", "amd64", "aarch64"] }))
            .with(json!({ "minItems": 1 }))
            .default(&default.architectures);
        let packages = key(
            "python_packages",
            "Python packages to add, such as boto3>=1.34. No URLs or options.",
        )
        .list_of(json!({ "type": "string", "pattern": r"^[A-Za-z0-9][^@\r\n]*$" }));
        let accelerate = key(
            "accelerate",
            "Use fitout's speed-ups of Ansible's tasks and of apt's installs, which give the same results.",
        );
        Self {
            architectures: table
                .get(architectures)
                .map_or(default.architectures, |list| {
                    list.filled_list(|each| {
                        each.text_as("\"x86_64\" or \"arm64\"", Architecture::parse)
                    })
                }),
            ansible_core: ansible_core(table, default.ansible_core),
            python_packages: table.list(packages, |each| {
                each.text_if(
                    "a package's name and version, such as \"boto3>=1.34\"",
                    is_requirement,
                )
            }),
            accelerate: table.flag(accelerate, default.accelerate),
        }
    }
}

fn ansible_core(table: &mut Table, default: String) -> String {
    let (oldest, newest) = ANSIBLE_SERIES.into_inner();
    let minors: Vec<_> = ANSIBLE_SERIES.map(|minor| minor.to_string()).collect();
    let description =
        format!("A series of ansible-core from 2.{oldest} to 2.{newest}, or one version of it.");
    let pattern = format!(r"^2\.({})(\.[0-9]+)?$", minors.join("|"));
    let key = key("ansible_core", &description)
        .with(json!({ "type": "string", "pattern": pattern }))
        .default(&default);
    let expected = format!("a version from \"2.{oldest}\" to \"2.{newest}\", in quotes");
    table
        .get(key)
        .and_then(|version| version.text_if(&expected, is_supported_version))
        .unwrap_or(default)
}

fn is_supported_version(text: &str) -> bool {
    let parts: Vec<_> = text
        .split('.')
        .map(|part| part.parse::<u32>().ok())
        .collect();
    matches!(parts[..], [Some(2), Some(minor)] | [Some(2), Some(minor), Some(_)] if ANSIBLE_SERIES.contains(&minor))
}

/// Each becomes one line of a requirements file, so it may hold no option, URL or second line.
fn is_requirement(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && !text.contains(['\n', '\r', '@'])
}
