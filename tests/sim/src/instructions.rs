//! Promises 8 to 10, which are about what operators ask for. The checks keep their own account of what was asked,
//! and do not use the policy that they check.

use std::collections::{BTreeMap, BTreeSet};

use fitout_core::{
    Code, Digest, InstanceId, RunId,
    aws::{
        LifecycleState, Tags,
        names::{RUN_TAG, STATUS_TAG},
    },
    config::Phase,
    format::Versioned,
    records::{Cluster, InstanceRecord, Outcome, Rollout, RolloutTarget, TargetProgress, keys},
    wire::{Request, Steps},
};
use serde_json::json;

use crate::{
    Execution,
    deployments::Trial,
    promises::VERIFIED_FOR,
    world::{Millis, World},
};

/// What holds from a publish, a rollback, a pin, or a deployment's order or announcement until the next of those.
#[derive(Clone)]
pub(crate) struct Instruction {
    pub(crate) at: Millis,
    pub(crate) release: Digest,
    /// The releases that are withdrawn from then on.
    pub(crate) withdrawn: BTreeSet<Digest>,
    pub(crate) pins: BTreeMap<String, Digest>,
    pub(crate) deployed: BTreeMap<String, Digest>,
    pub(crate) trial: Option<Trial>,
    /// `current.json` as it wrote it.
    pub(crate) bytes: Vec<u8>,
}

impl Instruction {
    pub(crate) fn standing(&self, group: &str) -> &Digest {
        self.pins
            .get(group)
            .or(self.deployed.get(group))
            .unwrap_or(&self.release)
    }

    fn trial_of(&self, group: &str, release: &Digest) -> Option<&Trial> {
        self.trial.as_ref().filter(|trial| {
            trial.release == *release && trial.groups.contains(group) && !trial.is_stopped
        })
    }

    fn has_withdrawn(&self, group: &str, release: &Digest) -> bool {
        self.withdrawn.contains(release)
            && self.standing(group) != release
            && self.trial_of(group, release).is_none()
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// Oldest first.
    pub(crate) instructions: Vec<Instruction>,
    /// When each instance's latest claim was saved.
    claims: BTreeMap<InstanceId, Millis>,
    /// The runs that were asked for with tags or as a check.
    pub(crate) side_jobs: BTreeSet<RunId>,
    /// The runs that take a deployment back.
    pub(crate) undoing_runs: BTreeSet<RunId>,
    /// Whether anyone has allowed downtime.
    pub(crate) allows_downtime: bool,
    /// The batch of each run that was asked for by hand.
    pub(crate) batches: BTreeMap<RunId, usize>,
    /// The instances whose hold someone has tried to end.
    pub(crate) resolved: BTreeSet<InstanceId>,
}

fn is_claimed(record: &[u8]) -> bool {
    str::from_utf8(record).is_ok_and(|json| json.contains(r#""stage":"claimed""#))
}

impl World {
    pub(crate) fn note_instruction(&mut self, release: Digest, is_rollback: bool) {
        if self.ledger.instructions.is_empty() {
            let first = Instruction {
                at: 0,
                release: release.clone(),
                withdrawn: BTreeSet::new(),
                pins: BTreeMap::new(),
                deployed: BTreeMap::new(),
                trial: None,
                bytes: vec![],
            };
            self.ledger.instructions.push(first);
        }
        let earlier = self
            .ledger
            .instructions
            .iter()
            .rev()
            .map(|each| each.release.clone());
        let undone: Vec<_> = earlier
            .take_while(|other| is_rollback && *other != release)
            .collect();
        self.instruct(|instruction| {
            instruction.withdrawn.extend(undone);
            instruction.withdrawn.extend(
                instruction
                    .trial
                    .take()
                    .map(|trial| trial.release)
                    .filter(|other| *other != instruction.release),
            );
            let deployed = std::mem::take(&mut instruction.deployed).into_values();
            instruction
                .withdrawn
                .extend(deployed.filter(|other| is_rollback && *other != instruction.release));
            instruction.withdrawn.remove(&release);
            instruction.release = release;
        });
        self.ledger
            .instructions
            .retain(|each| !each.bytes.is_empty());
    }

    /// Notes what holds from now on, as a change of what held before.
    pub(crate) fn instruct(&mut self, change: impl FnOnce(&mut Instruction)) {
        let mut instruction = self
            .ledger
            .instructions
            .last()
            .cloned()
            .expect("something has been published");
        instruction.at = self.now;
        if let Some(stored) = self.bucket.get(keys::CURRENT_RELEASE) {
            instruction.bytes = stored.bytes.clone();
        }
        change(&mut instruction);
        self.ledger.instructions.push(instruction);
    }

    /// Is shown each conditional write of the function's, just before it takes effect.
    pub(crate) fn note_write(&mut self, key: &str, bytes: &[u8]) {
        let old = self.bucket.get(key).map(|old| old.bytes.as_slice());
        if let Some(instance) = key
            .strip_prefix("instances/")
            .and_then(|name| name.strip_suffix(".json")?.parse().ok())
        {
            if is_claimed(bytes) && !old.is_some_and(is_claimed) {
                self.ledger.claims.insert(instance, self.now);
            }
        } else if key.starts_with("rollouts/rerun-") {
            // A target that is queued again gets another run.
            let rollout =
                Rollout::decode(key, bytes).expect("the function writes what it can read");
            for target in &rollout.targets {
                if rollout.check || !rollout.tags.is_empty() {
                    self.ledger.side_jobs.insert(target.run.clone());
                }
                // The rollout's own batch is cut to the number of its targets, and so may be less than was asked for.
                let batch = target.group_batch.unwrap_or(rollout.batch);
                self.ledger.batches.insert(target.run.clone(), batch);
            }
        } else if key.starts_with(keys::DEPLOYMENTS) {
            self.note_progress(
                Rollout::decode(key, bytes).expect("the function writes what it can read"),
            );
        } else if key.starts_with("clusters/") {
            self.check_new_owners(key, bytes);
        }
    }

    fn check_new_owners(&mut self, key: &str, bytes: &[u8]) {
        let new = Cluster::decode(key, bytes).expect("the function writes what it can read");
        let Some(old) = self.load::<Cluster>(key).filter(|old| old.formed) else {
            return;
        };
        let newcomers: Vec<_> = new
            .peers()
            .into_iter()
            .filter(|peer| old.index_of(&peer.instance_id).is_none())
            .collect();
        // When a cluster forms anew, one member's claim gives indexes to the others too.
        if let [newcomer] = newcomers.as_slice()
            && new.peers().len() > 1
            && let Some(record) =
                self.load::<InstanceRecord>(&keys::instance(&newcomer.instance_id))
            && record.run.is_open()
            && self.ledger.side_jobs.contains(&record.run.id)
        {
            self.violate(format!(
                "promise 9: side job {} took an index",
                record.run.id
            ));
        }
    }

    /// Whether these steps may be sent under this instruction: their release is the group's, or is being deployed to
    /// it, or the group's can fail and theirs has not been withdrawn.
    fn allows(&self, instruction: &Instruction, steps: &Steps) -> bool {
        let (group, release) = (&steps.group, &steps.release);
        let standing = instruction.standing(group);
        let is_launch = matches!(steps.phase, Phase::Launch | Phase::Warm);
        let may_fall_back = !instruction.pins.contains_key(group)
            && self.releases[standing].1.fails_launches()
            && !instruction.withdrawn.contains(release)
            && instruction
                .trial
                .as_ref()
                .is_none_or(|trial| trial.release != *release);
        match instruction
            .trial
            .as_ref()
            .filter(|trial| !trial.is_stopped && trial.groups.contains(group))
        {
            Some(trial) if is_launch && trial.passed.contains(group) => trial.release == *release,
            Some(trial) if !is_launch && trial.release == *release => true,
            _ => standing == release || may_fall_back,
        }
    }

    /// The instructions that have held at some moment since then.
    fn instructions_since(&self, since: Millis) -> &[Instruction] {
        let all = &self.ledger.instructions;
        &all[all.iter().rposition(|each| each.at < since).unwrap_or(0)..]
    }

    pub(crate) fn check_release(&mut self, id: &InstanceId, steps: &Steps) {
        let is_copy = self
            .commands
            .values()
            .any(|command| command.run == steps.run);
        if steps.check || is_copy {
            return;
        }
        let violation = if steps.phase == Phase::Peers {
            let executions = self.instances[id].executions.iter();
            let has_release = executions
                .filter(|each| each.applies_release())
                .any(|each| each.release == steps.release);
            // A launch that fails before its steps leaves only the tag.
            let is_tagged = self.instances[id].executions.is_empty()
                || self.runs().iter().any(|run| {
                    run.instance == *id
                        && run.kind.is_launch()
                        && run.release.as_ref() == Some(&steps.release)
                });
            (!has_release && !is_tagged)
                .then_some("its peers steps come from a release that it never had")
        } else {
            let claimed = self.ledger.claims.get(id).copied().unwrap_or(self.now);
            let is_allowed = self
                .instructions_since(claimed)
                .iter()
                .any(|each| self.allows(each, steps));
            (!is_allowed)
                .then_some("it was claimed after its group should no longer get that release")
        };
        if let Some(violation) = violation {
            self.violate(format!(
                "promise 8: {id}, run {} of {}: {violation}",
                steps.run,
                steps.release.short()
            ));
        }
    }

    pub(crate) fn has_been_withdrawn(&self, release: &Digest) -> bool {
        self.ledger
            .instructions
            .iter()
            .any(|each| each.withdrawn.contains(release))
    }

    /// `launch` is the execution for which an instance is being let in.
    pub(crate) fn check_not_withdrawn(&mut self, id: &InstanceId, launch: &Execution) {
        let since = launch
            .ended
            .unwrap_or(launch.began)
            .saturating_sub(VERIFIED_FOR);
        if self
            .instructions_since(since)
            .iter()
            .all(|each| each.has_withdrawn(&self.instances[id].asg, &launch.release))
            && !self.ledger.resolved.contains(id)
        {
            self.violate(format!(
                "promise 8: {id} was let in on the withdrawn release {}",
                launch.release.short()
            ));
        }
    }

    pub(crate) fn check_tag_write(&mut self, id: &InstanceId, tags: &Tags) {
        if let Some(run) = tags
            .get(RUN_TAG)
            .and_then(|run| run.parse().ok())
            .filter(|run| self.ledger.side_jobs.contains(run))
        {
            self.violate(format!("promise 9: side job {run} wrote the tags of {id}"));
        }
    }

    /// The batch of a run that is starting, if it has one.
    pub(crate) fn batch_of(&self, id: &InstanceId, steps: &Steps) -> Option<usize> {
        if steps.check || !matches!(steps.phase, Phase::Rerun | Phase::Peers) {
            return None;
        }
        let asg = &self.instances[id].asg;
        let size = self.ids_of(std::slice::from_ref(asg)).len();
        let configured = self.entries_for(id).map(|group| {
            json!(group)["batch"]
                .as_str()
                .and_then(|count| count.parse().ok())
                .unwrap_or((size / 4).max(1))
        });
        self.ledger
            .batches
            .get(&steps.run)
            .copied()
            .or(configured.max())
    }

    /// Of the runs under way whose batch is no larger than this one's, the last to start saw all the others.
    pub(crate) fn check_batch(&mut self, id: &InstanceId, new: &Execution) {
        let serves = |id: &InstanceId| self.instances[id].state() == LifecycleState::IN_SERVICE;
        let Some(batch) = new.batch.filter(|_| serves(id)) else {
            return;
        };
        let is_busy = |other: &&InstanceId| {
            let last = self.instances[*other].executions.last();
            serves(other)
                && last.is_some_and(|last| {
                    last.batch.is_some_and(|its| its <= batch) && self.is_under_way(last)
                })
        };
        let group = self.ids_of(std::slice::from_ref(&self.instances[id].asg));
        let busy = group
            .iter()
            .filter(|other| *other != id)
            .filter(is_busy)
            .count();
        if busy >= batch {
            self.violate(format!(
                "promise 10: {id} started run {} with {busy} others busy, and a batch of {batch}",
                new.run
            ));
        }
    }

    /// At the end, an instance's status is what its last provisioning left, whatever side jobs followed.
    pub(crate) fn check_readiness(&mut self) {
        let runs = self.runs();
        for id in self.serving_untouched() {
            let mut own = runs.iter().filter(|run| {
                run.instance == id
                    && !self.ledger.side_jobs.contains(&run.id)
                    && run.outcome() != Some(Outcome::Cancelled)
            });
            let last = own
                .clone()
                .max_by_key(|run| run.times.began)
                .filter(|run| run.kind.is_whole() && run.sends() > 0);
            let status = self.instances[&id].tag(STATUS_TAG).map(String::from);
            // A tag that cannot be written for half a minute stays as it was.
            let has_lost_write = own.any(|run| {
                !run.wanted_tags()
                    .iter()
                    .all(|(key, value)| run.written_tags.get(key) == Some(value))
            });
            if let Some(last) = last.filter(|_| !has_lost_write)
                && (last.outcome() == Some(Outcome::Succeeded))
                    != (status.as_deref() == Some("ready"))
            {
                self.violate(format!(
                    "promise 9: {id} is {status:?} after run {} {}",
                    last.id,
                    last.describe()
                ));
            }
        }
    }

    /// After the last instruction, `rerun --outdated` of a group that went well must have left none on another release.
    /// That request is known by its `max_failures`.
    pub(crate) fn check_latest_instruction_won(&mut self, max_failures: usize) {
        let Some(instruction) = self.ledger.instructions.last().cloned() else {
            return;
        };
        let went_well = |(request, reply): &(Request, serde_json::Value)| {
            let Request::Rerun(request) = request else {
                return None;
            };
            let refusals = reply["refused"].as_array()?;
            let rollout = reply["rollout"]
                .as_str()
                .and_then(|id| self.load::<Rollout>(&keys::rollout(&id.parse().ok()?)));
            let has_failed = rollout.is_some_and(|rollout| {
                let is_spared = |target: &RolloutTarget| {
                    matches!(
                        target.progress,
                        TargetProgress::NotRun {
                            code: Some(Code::ClusterDegraded),
                            ..
                        }
                    )
                };
                rollout.count(Outcome::Failed) + rollout.count(Outcome::Cancelled) > 0
                    || rollout.targets.iter().any(is_spared)
            });
            let is_last = request.max_failures == Some(max_failures);
            request.group.clone().filter(|_| {
                is_last
                    && !has_failed
                    && refusals
                        .iter()
                        .all(|refusal| refusal["code"] == "not-in-service")
            })
        };
        let groups: Vec<_> = self.replies.iter().filter_map(went_well).collect();
        for id in self.serving_untouched() {
            let latest = instruction.standing(&self.instances[&id].asg).clone();
            let instance = &self.instances[&id];
            let last = instance.applied().next_back();
            if let Some(last) = last.filter(|last| last.release != latest)
                && groups.contains(&instance.asg)
                && instance.tag(STATUS_TAG) == Some("ready")
                && !self.releases[&latest].1.fails_launches()
            {
                self.violate(format!(
                    "promise 8: {id} ends on {} from run {}, and not on {}",
                    last.release.short(),
                    last.run,
                    latest.short()
                ));
            }
        }
    }

    /// The instances in service that have kept their tags throughout, as has their group.
    pub(crate) fn serving_untouched(&self) -> Vec<InstanceId> {
        let untouched = self.instances.iter().filter(|(_, instance)| {
            instance.state() == LifecycleState::IN_SERVICE
                && instance.untagged_at.is_none()
                && self.groups[&instance.asg].untagged_at.is_none()
        });
        untouched.map(|(id, _)| id.clone()).collect()
    }
}
