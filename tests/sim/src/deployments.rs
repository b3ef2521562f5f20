//! Pins and deployments: what people order, and the part of promise 8 that is about them.
//!
//! The checks read the deployment's own record only for what it has announced: that a group's canaries have passed,
//! that it has stopped, and that it has ended. Each announcement is then held to what happened on the instances.

use std::collections::{BTreeMap, BTreeSet};

use fitout_core::{
    Digest, InstanceId, RolloutId,
    aws::{LifecycleState, names::STATUS_TAG},
    config::Phase,
    decide::instructions,
    format::Versioned,
    records::{
        CurrentRelease, Deployment, DeploymentEnd, DeploymentOptions, DeploymentProgress,
        DeploymentStep, Purpose, Rollout, keys,
    },
};
use serde_json::json;

use crate::{
    commands::Execution,
    world::{Millis, World},
};

/// What the checks know of a deployment that has not ended.
#[derive(Clone)]
pub(crate) struct Trial {
    pub(crate) id: RolloutId,
    pub(crate) release: Digest,
    pub(crate) began: Millis,
    pub(crate) groups: BTreeSet<String>,
    pub(crate) passed: BTreeSet<String>,
    pub(crate) is_stopped: bool,
    all_groups: BTreeSet<String>,
    canary: usize,
}

impl World {
    /// The instructions as the command reads them.
    pub fn instructions(&self) -> Option<CurrentRelease> {
        let mut current = self.load::<CurrentRelease>(keys::CURRENT_RELEASE)?;
        if let Some(progress) = current
            .deployment
            .as_ref()
            .and_then(|order| self.progress(&order.id))
        {
            current.settle(progress);
        }
        Some(current)
    }

    pub fn progress(&self, id: &RolloutId) -> Option<DeploymentProgress> {
        self.load::<Rollout>(&keys::rollout(id))?.deployment
    }

    fn write_instructions(&mut self, current: &CurrentRelease) {
        self.store(keys::CURRENT_RELEASE, current.encode());
    }

    /// `fitout deploy --no-wait`. None if it is refused.
    pub fn deploy(
        &mut self,
        release: &Digest,
        named: &[String],
        options: DeploymentOptions,
    ) -> Option<RolloutId> {
        let mut current = self
            .instructions()
            .filter(|current| current.deployment.is_none())?;
        let config = &self.releases[release].0;
        let all_groups = config.groups.keys().cloned().collect();
        let (groups, other_groups) =
            instructions::groups_to_deploy(&current, config, named).ok()?;
        let id = RolloutId::deployment(self.time(), self.rng.u32(..));
        self.say(|| {
            format!(
                "deploy {} to {groups:?} as {id}, {options:?}",
                release.short()
            )
        });
        self.ledger.allows_downtime |= options.allow_downtime;
        let trial = Trial {
            id: id.clone(),
            release: release.clone(),
            began: self.now,
            groups: groups.iter().cloned().collect(),
            passed: BTreeSet::new(),
            is_stopped: false,
            all_groups,
            canary: options.canary,
        };
        let order = Deployment {
            id: id.clone(),
            release: release.clone(),
            at: self.time(),
            commit: None,
            dirty: false,
            changes: vec![],
            groups,
            other_groups,
            options,
            progress: None,
        };
        instructions::deploy(&mut current, order).ok()?;
        self.write_instructions(&current);
        self.instruct(|instruction| instruction.trial = Some(trial));
        // The laptop may close before it has invoked the function.
        if !self.chance(|faults| faults.lose_hook_event) {
            self.invoke_with(json!({ "action": "deploy" }));
        }
        Some(id)
    }

    pub fn pin(&mut self, group: &str, release: &Digest) {
        let Some(mut current) = self.instructions() else {
            return;
        };
        self.say(|| format!("pin {group} to {}", release.short()));
        instructions::pin(&mut current, group, release, self.time());
        self.write_instructions(&current);
        self.instruct(|instruction| {
            instruction.pins.insert(group.into(), release.clone());
            instruction.trial.iter_mut().for_each(|trial| {
                trial.groups.remove(group);
            });
        });
    }

    pub fn unpin(&mut self, group: &str) {
        let Some(mut current) = self.instructions() else {
            return;
        };
        self.say(|| format!("unpin {group}"));
        instructions::unpin(&mut current, group, self.time());
        self.write_instructions(&current);
        self.instruct(|instruction| {
            instruction.pins.remove(group);
        });
    }

    /// Is shown each write of a deployment's record, just before it takes effect.
    pub(crate) fn note_progress(&mut self, rollout: Rollout) {
        for target in &rollout.targets {
            self.ledger.batches.insert(
                target.run.clone(),
                target.group_batch.unwrap_or(rollout.batch),
            );
            match target.purpose {
                Some(Purpose::Undo) => self.ledger.undoing_runs.insert(target.run.clone()),
                Some(Purpose::Verify) => self.ledger.side_jobs.insert(target.run.clone()),
                _ => false,
            };
        }
        let trial = self
            .ledger
            .instructions
            .last()
            .and_then(|last| last.trial.clone());
        let Some((trial, progress)) = trial
            .filter(|trial| trial.id == rollout.id)
            .zip(rollout.deployment)
        else {
            return;
        };
        let passed: BTreeSet<_> = progress
            .groups
            .iter()
            .filter(|group| group.passed.is_some())
            .map(|group| group.name.clone())
            .collect();
        for group in progress
            .groups
            .iter()
            .filter(|group| group.passed.is_none() && trial.groups.contains(&group.name))
        {
            self.check_canaries(&trial, &group.name);
        }
        if passed == trial.passed
            && progress.cause.is_some() == trial.is_stopped
            && progress.end.is_none()
        {
            return;
        }
        if progress.end == Some(DeploymentEnd::Succeeded) {
            self.check_success(&trial, &progress);
        }
        if progress.end == Some(DeploymentEnd::Undone) {
            self.check_undone(&trial, &progress);
        }
        self.instruct(|instruction| {
            instruction.trial = progress.end.is_none().then(|| Trial {
                passed,
                is_stopped: progress.cause.is_some(),
                ..trial.clone()
            });
            if progress.cause.is_some() && trial.release != instruction.release {
                instruction.withdrawn.insert(trial.release.clone());
            }
            if progress.end == Some(DeploymentEnd::Succeeded) {
                instruction.deployed.extend(
                    trial
                        .groups
                        .iter()
                        .map(|group| (group.clone(), trial.release.clone())),
                );
                instruction.withdrawn.remove(&trial.release);
                if instruction.release != trial.release
                    && trial
                        .all_groups
                        .iter()
                        .all(|group| *instruction.standing(group) == trial.release)
                {
                    instruction.release = trial.release.clone();
                    instruction.deployed.clear();
                }
            }
        });
    }

    /// The last steps of each of the group's instances that serve, and have been left alone.
    fn last_applied(&self, group: &str) -> BTreeMap<InstanceId, &Execution> {
        let serving = self.serving_untouched().into_iter().filter(|id| {
            let instance = &self.instances[id];
            instance.asg == group && instance.is_running() && !instance.is_warned
        });
        serving
            .filter_map(|id| Some((id.clone(), self.instances[&id].applied().next_back()?)))
            .collect()
    }

    fn check_canaries(&mut self, trial: &Trial, group: &str) {
        let is_canary = |id: &InstanceId| {
            let trials = || {
                self.instances[id]
                    .applied()
                    .filter(|each| each.release == trial.release)
            };
            trials()
                .next()
                .is_some_and(|first| first.began > trial.began)
                && trials().any(|each| self.ledger.batches.contains_key(&each.run))
        };
        let has_had_it = self
            .ledger
            .instructions
            .iter()
            .any(|each| *each.standing(group) == trial.release);
        let count = self
            .last_applied(group)
            .keys()
            .filter(|id| is_canary(id))
            .count();
        if count > trial.canary && !has_had_it {
            self.violate(format!("promise 8: {count} instances of {group} have release {} before its {} canaries have passed", trial.release.short(), trial.canary));
        }
    }

    fn check_success(&mut self, trial: &Trial, progress: &DeploymentProgress) {
        let steps = self.releases[&trial.release].1;
        let mut violations = vec![];
        for group in &trial.groups {
            for (id, last) in self.last_applied(group) {
                let is_named = progress.left.iter().any(|left| left.instance == id);
                if last.release != trial.release && !is_named {
                    violations.push(format!(
                        "promise 8: {} succeeded, and {id} has {}",
                        trial.id,
                        last.release.short()
                    ));
                }
                let has_verify_steps = !self.releases[&trial.release].0.groups[group]
                    .verify
                    .is_empty();
                if steps.broken_verify
                    && has_verify_steps
                    && last.phase == Phase::Rerun
                    && last.ok == Some(true)
                    && self.ledger.batches.contains_key(&last.run)
                    && last.began > trial.began
                    && self.instances[&id].tag(STATUS_TAG) == Some("ready")
                {
                    violations.push(format!(
                        "promise 8: {} succeeded on {id}, although its verify steps fail",
                        trial.id
                    ));
                }
            }
        }
        violations
            .into_iter()
            .for_each(|violation| self.violate(violation));
    }

    fn check_undone(&mut self, trial: &Trial, progress: &DeploymentProgress) {
        let mut violations = vec![];
        for group in progress.groups.iter().filter(|group| {
            group.step == DeploymentStep::Undone && trial.groups.contains(&group.name)
        }) {
            if self
                .ledger
                .instructions
                .last()
                .is_some_and(|last| *last.standing(&group.name) == trial.release)
            {
                continue;
            }
            for (id, last) in self.last_applied(&group.name) {
                if last.release == trial.release
                    && self.instances[&id].state() == LifecycleState::IN_SERVICE
                    && progress.left.iter().all(|left| left.instance != id)
                {
                    violations.push(format!(
                        "promise 8: {} was undone, and {id} still has its release unnamed",
                        trial.id
                    ));
                }
            }
        }
        violations
            .into_iter()
            .for_each(|violation| self.violate(violation));
    }
}
