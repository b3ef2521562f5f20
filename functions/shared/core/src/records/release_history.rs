//! How a group's launches and reruns have gone. `decide::fallback` changes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Digest, InstanceId, RunId,
    format::Versioned,
    time::{Seconds, Time},
};

/// One for each group of fitout.toml.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReleaseHistory {
    /// The releases that have launched an instance here, the most recently published first.
    #[serde(rename = "proven")]
    pub known_good: Vec<Digest>,
    /// When the first of those was published.
    #[serde(rename = "proven_at")]
    pub newest_good_published: Option<Time>,
    /// The releases whose steps have all succeeded here, at a launch or a rerun, the most recently published first.
    #[serde(default)]
    pub served: Vec<ServedRelease>,
    #[serde(default)]
    pub failing_upgrade: Option<FailingUpgrade>,
    #[serde(rename = "trial")]
    pub failing: Option<FailingRelease>,
    /// The runs that hold a failed instance, and until when.
    pub holds: BTreeMap<RunId, Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quickest_boot: Option<QuickestBoot>,
}

/// The shortest time from the beginning of a launch to its agent's registration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuickestBoot {
    pub seconds: Seconds,
    pub at: Time,
}

impl Versioned for ReleaseHistory {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedRelease {
    pub release: Digest,
    /// The latest publication of it that has served.
    pub published: Time,
}

/// A publication that has failed launches in the group, and has never succeeded there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailingRelease {
    pub release: Digest,
    pub published: Time,
    pub failures: BTreeSet<RunId>,
    /// Set once there have been enough failures.
    pub fallback: Option<Digest>,
    /// The launches that have failed on `fallback`, if that has only ever been rerun.
    #[serde(default)]
    pub fallback_failures: BTreeSet<RunId>,
}

/// A release whose latest reruns have all failed on instances that had another one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailingUpgrade {
    pub release: Digest,
    pub published: Time,
    pub instances: BTreeSet<InstanceId>,
    /// Set once there have been enough failures. Scheduled reruns then take it to no further instance.
    pub paused: bool,
}

impl ReleaseHistory {
    /// The release that the group has fallen back to, under the instruction of that time. Any later one ends that.
    pub fn fallback(&self, published: Time) -> Option<&Digest> {
        let failing = self.failing.as_ref()?;
        failing
            .fallback
            .as_ref()
            .filter(|_| failing.published == published)
    }

    /// The release that scheduled reruns have stopped carrying, under the publication of that time.
    pub fn paused_upgrade(&self, published: Time) -> Option<&Digest> {
        let failing = self.failing_upgrade.as_ref()?;
        (failing.paused && failing.published == published).then_some(&failing.release)
    }
}
