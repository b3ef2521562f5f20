//! Keeps fitout from taking a healthy member of a cluster while others are down.

use std::{collections::BTreeMap, fmt};

use super::cluster::Members;
use crate::{
    InstanceId,
    aws::{Indexes, InstanceStatus, LifecycleActionResult, is_staying},
    config::Phase,
    records::InstanceRecord,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Down {
    /// Its owner has died or is leaving, and a replacement is to come.
    Index(usize),
    Launching(InstanceId),
    /// The others still count on it, although no one will replace it.
    Leaving(InstanceId),
    /// It has failed, and a run on it is under way.
    Mending(InstanceId),
    Failed(InstanceId),
    Stopped(InstanceId),
}

impl Down {
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Index(_) => None,
            Self::Launching(instance)
            | Self::Leaving(instance)
            | Self::Mending(instance)
            | Self::Failed(instance)
            | Self::Stopped(instance) => Some(instance),
        }
    }

    /// Whether it will stay so until someone acts.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Stopped(_))
    }
}

impl fmt::Display for Down {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "index {index} has no member"),
            Self::Launching(instance) => write!(f, "{instance} is still launching"),
            Self::Leaving(instance) => write!(f, "{instance} is terminating"),
            Self::Mending(instance) | Self::Failed(instance) => write!(f, "{instance} has failed"),
            Self::Stopped(instance) => write!(f, "{instance} is not running"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    healthy: Vec<InstanceId>,
    down: Vec<Down>,
}

impl Health {
    /// A member's record is asked before its tags, which may not show yet that its last run has failed.
    pub fn of(
        size: usize,
        desired: usize,
        members: Members,
        records: &BTreeMap<InstanceId, Option<InstanceRecord>>,
    ) -> Self {
        let mut health = Self::default();
        let mut capacity = 0;
        for (member, machine) in members
            .iter()
            .filter(|(member, machine)| is_staying(member, machine) && machine.index().is_some())
        {
            let instance = member.instance.clone();
            let record = records.get(&instance).and_then(Option::as_ref);
            let is_busy = record.is_some_and(|record| record.run.is_open());
            if member.state.provides_capacity() {
                capacity += member.weight;
            }
            let status = record.and_then(|record| record.status).or(machine.status());
            // Auto Scaling may still show it as launching.
            let was_let_in_failed = status == Some(InstanceStatus::Failed)
                && record.is_some_and(|record| {
                    record.run.answer() == Some(LifecycleActionResult::Continue)
                });
            match status {
                Some(InstanceStatus::Held) => health.down.push(Down::Failed(instance)),
                Some(InstanceStatus::Interrupted) => health.down.push(Down::Leaving(instance)),
                _ if member.state.is_arriving() && !was_let_in_failed => {
                    health.down.push(Down::Launching(instance))
                }
                _ if !machine.is_running() => health.down.push(Down::Stopped(instance)),
                Some(InstanceStatus::Ready) => health.healthy.push(instance),
                _ if is_busy => health.down.push(Down::Mending(instance)),
                _ => health.down.push(Down::Failed(instance)),
            }
        }
        // An index that no one will fill leaves the lists with its member, and the others then no longer count on it.
        let mut missing = Indexes::of(size, members).missing;
        missing.truncate(desired.saturating_sub(capacity));
        let leaving = members.iter().filter(|(member, machine)| {
            member.state.is_leaving()
                && !machine.is_gone()
                && machine
                    .index()
                    .is_some_and(|index| !missing.contains(&index))
        });
        health
            .down
            .extend(leaving.map(|(member, _)| Down::Leaving(member.instance.clone())));
        health.down.extend(missing.into_iter().map(Down::Index));
        health
    }

    /// The members whose being down forbids a run on this one, beside runs on those that are `busy`.
    ///
    /// `on_peers_change` does not wait for a launch, which may need the others to know of it before it can succeed.
    pub fn in_the_way(
        &self,
        instance: &InstanceId,
        phase: Phase,
        busy: &[&InstanceId],
        batch: usize,
    ) -> Vec<&Down> {
        let counts = |down: &&Down| phase != Phase::Peers || !matches!(down, Down::Launching(_));
        let down: Vec<_> = self.down.iter().filter(counts).collect();
        let busy = busy
            .iter()
            .filter(|other| self.healthy.contains(other))
            .count();
        if self.healthy.contains(instance) && down.len() + busy >= batch {
            down
        } else {
            vec![]
        }
    }
}

pub fn explain(group: &str, down: &[&Down]) -> String {
    let down: Vec<_> = down.iter().map(ToString::to_string).collect();
    format!(
        "{}, and taking a healthy member too could cost cluster {group} its quorum",
        down.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        aws::names::INDEX_TAG,
        records::{Outcome, RunKind},
        samples,
    };

    #[test]
    fn a_member_that_was_let_in_after_it_failed_is_down_while_it_still_shows_as_launching() {
        let mut fleet = samples::fleet(&[(1, "InService"), (2, "Pending:Wait")]);
        for (index, machine) in fleet.machines.values_mut().enumerate() {
            machine.tags.insert(INDEX_TAG.into(), index.to_string());
        }
        let mut run = samples::run(RunKind::Launch);
        run.conclude(samples::at(1), Outcome::Failed, None);
        run.choose_answer(LifecycleActionResult::Continue);
        let mut record = InstanceRecord::with_run(None, run);
        record.status = Some(InstanceStatus::Failed);
        let members = fleet.instances_of(&samples::config(""), "web");
        let health = Health::of(
            2,
            2,
            &members,
            &[(samples::instance(2), Some(record))].into(),
        );
        assert_eq!(
            health.in_the_way(&samples::instance(1), Phase::Peers, &[], 1),
            [&Down::Mending(samples::instance(2))]
        );
    }

    #[test]
    fn a_member_on_standby_does_not_hide_one_that_has_died() {
        let mut fleet = samples::fleet(&[(1, "InService"), (2, "Standby")]);
        for (index, machine) in fleet.machines.values_mut().enumerate() {
            machine.tags.insert(INDEX_TAG.into(), index.to_string());
        }
        let members = fleet.instances_of(&samples::config(""), "web");
        let health = Health::of(3, 2, &members, &BTreeMap::new());
        assert_eq!(
            health.in_the_way(&samples::instance(1), Phase::Rerun, &[], 1),
            [&Down::Index(2)]
        );
        assert!(
            Indexes::of(2, &members)
                .fault()
                .is_some_and(|fault| fault.ends_with("is on standby"))
        );
    }
}
