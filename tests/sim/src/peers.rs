//! Promises 11 to 13, which are about instances that know of each other. The checks go by what really happened
//! in the account, and not by the rosters that the function keeps of it.

use fitout_core::{
    InstanceId, RolloutId,
    aws::{
        LifecycleState,
        names::{INDEX_TAG, STATUS_TAG},
    },
    config::{Group, Phase},
    records::{InstanceRecord, Outcome, Rollout, Roster, keys},
    wire::Steps,
};

use crate::{
    Execution, Instance, Outputs,
    promises::VERIFIED_FOR,
    scaling::Action,
    world::{SECOND, World},
};

fn has_succeeded(instance: &Instance) -> bool {
    instance
        .executions
        .iter()
        .any(|each| each.ok == Some(true) && each.applies_release() && each.tags.is_empty())
}

/// The last execution whose list of peers the instance goes by.
fn last_told(instance: &Instance) -> Option<&Execution> {
    instance
        .executions
        .iter()
        .rfind(|each| matches!(each.phase, Phase::Launch | Phase::Peers))
}

impl World {
    fn pass(&self, group: &str) -> Option<Rollout> {
        self.load(&keys::rollout(&RolloutId::peers(group)))
    }

    /// A change that followers are still to be told of, unless that has to wait for a person.
    pub(crate) fn untold_news(&self) -> Option<String> {
        let current = &self.releases[&self.ledger.instructions.last()?.release].0;
        let is_untold = |group: &&String| {
            if !current.is_followed(group) {
                return false;
            }
            let roster = self
                .load::<Roster>(&keys::roster(group))
                .unwrap_or_default();
            let changed = roster.changed();
            // Several sweeps in a row may fail.
            let is_behind = || {
                self.is_in_sight(group)
                    && self.true_list(group).is_some_and(|list| {
                        list.len() != roster.members.len()
                            || list.iter().any(|id| roster.member(id).is_none())
                    })
            };
            if is_behind() {
                return true;
            }
            let is_going = |pass: &Rollout| {
                pass.is_open() && (pass.stopped.is_none() || pass.started().next().is_some())
            };
            changed.is_some()
                && self
                    .pass(group)
                    .is_none_or(|pass| pass.membership_change < changed || is_going(&pass))
        };
        current
            .groups
            .keys()
            .find(is_untold)
            .map(|group| format!("a change of {group} has not been told"))
    }

    /// Whether the function has had a fair chance with the group: nothing has hidden it or its instances.
    fn is_in_sight(&self, group: &str) -> bool {
        let mut instances = self
            .instances
            .values()
            .filter(|instance| instance.asg == group);
        self.groups
            .get(group)
            .is_some_and(|asg| asg.untagged_at.is_none())
            && instances.all(|instance| instance.untagged_at.is_none())
    }

    /// The ready instances in service that follow this group in every release.
    fn followers_of(&self, followed: &str) -> Vec<InstanceId> {
        let mut serving = self.serving_untouched();
        serving.retain(|id| {
            let instance = &self.instances[id];
            let follows = |group: &Group| {
                !group.on_peers_change.is_empty()
                    && group
                        .peer_groups(&instance.asg)
                        .any(|seen| seen == followed)
            };
            instance.is_running()
                && instance.tag(STATUS_TAG) == Some("ready")
                && self.entries_for(id).all(follows)
        });
        serving
    }

    /// Promise 11: no launch is given empty outputs in place of those that a ready peer has.
    pub(crate) fn check_peers(&mut self, id: &InstanceId, steps: &Steps) {
        let is_copy = self
            .commands
            .values()
            .any(|command| command.run == steps.run);
        for peer in steps
            .peers
            .values()
            .flatten()
            .filter(|_| steps.phase == Phase::Launch && !is_copy)
        {
            let instance = &self.instances[&peer.instance_id];
            let whole = instance
                .executions
                .iter()
                .filter(|each| each.applies_release());
            let has_long_had_them = instance.is_running()
                && instance.state() == LifecycleState::IN_SERVICE
                && instance.tag(STATUS_TAG) == Some("ready")
                && instance
                    .in_service_at
                    .is_some_and(|at| at * 1000.0 + (VERIFIED_FOR as f64) < self.now as f64)
                && whole
                    .clone()
                    .next()
                    .is_some_and(|first| first.ok == Some(true))
                && whole.clone().all(|each| !each.outputs.is_empty());
            if has_long_had_them
                && self.is_in_sight(&instance.asg)
                && peer
                    .outputs
                    .as_ref()
                    .is_none_or(|outputs| outputs.is_empty())
            {
                self.violate(format!(
                    "promise 11: {id} was given no outputs of {}",
                    peer.instance_id
                ));
            }
        }
    }

    /// Promise 11: a terminating instance is off its followers' lists, unless they have had all the time that there is.
    pub(crate) fn check_unlisted(&mut self, id: &InstanceId, action: &Action) {
        let group = self.instances[id].asg.clone();
        let allowed = self
            .entries_for(id)
            .map(|entry| entry.terminate_timeout)
            .min()
            .unwrap_or(0);
        let has_been_waited_for =
            self.now + 5 * SECOND >= action.opened + u64::from(allowed) * SECOND;
        // Its time to leave was on its way into the pool.
        let is_in_pool = self.instances[id].state() == LifecycleState::LEAVING_POOL;
        if has_been_waited_for
            || is_in_pool
            || !self.is_in_sight(&group)
            || self
                .entries_for(id)
                .any(|entry| entry.cluster_size.is_some())
        {
            return;
        }
        // A follower may have had that time already, at the hook before its root volume was replaced.
        let leaving = &self.instances[id];
        let has_served_by = |time| {
            leaving
                .in_service_at
                .is_some_and(|at| at * 1000.0 < time as f64)
        };
        let waited_until = leaving
            .actions
            .iter()
            .rev()
            .find_map(|(token, opened, closed)| {
                let was_waited_out = *token != action.token
                    && has_served_by(*opened)
                    && closed.saturating_add(5 * SECOND) >= opened + u64::from(allowed) * SECOND;
                was_waited_out.then_some(*closed)
            });
        for follower in self.followers_of(&group) {
            let instance = &self.instances[&follower];
            // One that has only just been let in is told next.
            let has_served = instance
                .in_service_at
                .is_some_and(|at| at * 1000.0 < action.opened as f64);
            let last_run = self
                .load::<InstanceRecord>(&keys::instance(&follower))
                .map(|record| record.run);
            let has_failed = last_run.is_some_and(|run| run.outcome() == Some(Outcome::Failed))
                || self.runs().iter().any(|run| {
                    run.instance == follower
                        && run.kind.phase() == Phase::Peers
                        && run.outcome() != Some(Outcome::Succeeded)
                });
            if has_served
                && !has_failed
                && last_told(instance).is_some_and(|told| {
                    told.shown(&group).contains(id)
                        && waited_until.is_none_or(|until| told.began > until)
                })
            {
                self.violate(format!(
                    "promise 11: {id} was let go while {follower} still lists it"
                ));
            }
        }
    }

    /// Who is on the group's list when all has come to rest. None if that depends on more than can be seen here.
    fn true_list(&self, group: &str) -> Option<Vec<InstanceId>> {
        let mut list = self.in_state(group, &[LifecycleState::IN_SERVICE]);
        if self
            .entries_for(list.first()?)
            .all(|entry| entry.cluster_size.is_none())
        {
            list.retain(|id| has_succeeded(&self.instances[id]));
            // Steps that succeeded may have been given up on, and then their instance has never been ready.
            let is_sure = |id: &InstanceId| self.instances[id].tag("fitout:outputs").is_some();
            return list.iter().all(is_sure).then_some(list);
        }
        list.retain(|id| self.instances[id].tag(INDEX_TAG).is_some());
        // A dead member stays listed while a replacement is wanted.
        let is_formed = self
            .load::<fitout_core::records::Cluster>(&keys::cluster(group))
            .is_some_and(|cluster| cluster.formed);
        (is_formed && list.len() >= self.groups[group].desired).then_some(list)
    }

    /// Promise 11: in the end, each ready follower has the true list, with the true outputs.
    pub(crate) fn check_lists(&mut self) {
        for group in self.groups.keys().cloned().collect::<Vec<_>>() {
            let is_stopped = self.pass(&group).is_some_and(|pass| pass.stopped.is_some());
            let Some(list) = self.true_list(&group).filter(|_| self.is_in_sight(&group)) else {
                continue;
            };
            let is_steady = self
                .releases
                .values()
                .all(|(_, steps)| steps.outputs != Outputs::Restless);
            for follower in self.followers_of(&group) {
                let is_in_cluster = self
                    .entries_for(&follower)
                    .any(|entry| entry.cluster_size.is_some());
                let Some(told) = last_told(&self.instances[&follower])
                    .filter(|_| !(is_stopped && is_in_cluster))
                else {
                    continue;
                };
                let mut shown = told.shown(&group);
                shown.sort();
                let others = told.peers[&group]
                    .iter()
                    .filter(|peer| peer.instance_id != follower);
                let stale = others
                    .filter(|peer| {
                        self.instances[&peer.instance_id].tag(STATUS_TAG) == Some("ready")
                    })
                    .find(|peer| {
                        is_steady
                            && peer.outputs.as_ref()
                                != Some(&self.instances[&peer.instance_id].outputs())
                    });
                if shown != list {
                    self.violate(format!("promise 11: {follower} believes in {group} {shown:?}, and they are {list:?}"));
                } else if let Some(peer) = stale {
                    self.violate(format!(
                        "promise 11: {follower} has old outputs of {}: {:?}",
                        peer.instance_id, peer.outputs
                    ));
                }
            }
        }
    }

    /// Promise 12.
    pub(crate) fn check_once(&mut self, id: &InstanceId, new: &Execution) {
        let asg = &self.instances[id].asg;
        let group = self
            .instances
            .values()
            .filter(|instance| instance.asg == *asg);
        let earlier: Vec<_> = group
            .flat_map(|instance| &instance.executions)
            .filter(|each| each.runs_once)
            .collect();
        let mut successes = earlier
            .iter()
            .filter(|each| each.release == new.release && each.ok == Some(true));
        let is_whole = new.applies_release() && new.tags.is_empty();
        let has_once = self.releases[&new.release]
            .0
            .group_for(asg)
            .is_ok_and(|(_, group)| group.has_once_steps());
        let is_on_record = |each: &&&Execution| {
            self.runs()
                .iter()
                .any(|run| run.id == each.run && run.result().is_some_and(|result| result.ok))
        };
        let violation = match new.runs_once {
            _ if !self.bucket_is_whole => return,
            true if !is_whole || new.phase == Phase::Warm => {
                "runs them in work that is no launch or whole rerun"
            }
            true if earlier.iter().any(|each| self.is_under_way(each)) => {
                "runs them while another does"
            }
            true if successes.any(|each| is_on_record(&each)) => "runs them again",
            false
                if has_once
                    && is_whole
                    && new.phase != Phase::Warm
                    && !successes.any(|each| {
                        new.once_done["0"].get("migrated_by") == Some(&each.run.as_str().into())
                    }) =>
            {
                "leaves them out without the outputs of a success"
            }
            _ => return,
        };
        self.violate(format!(
            "promise 12: of the `once` steps, {id} {violation}, in run {}",
            new.run
        ));
    }

    /// Promise 13: no healthy member is taken while another has failed.
    pub(crate) fn check_quorum(&mut self, id: &InstanceId, new: &Execution) {
        let is_copy = self
            .commands
            .values()
            .filter(|command| command.run == new.run)
            .count()
            > 1;
        let instance = &self.instances[id];
        let last_provisioning = |instance: &'_ Instance| {
            instance
                .executions
                .iter()
                .rfind(|each| !each.is_check && each.tags.is_empty())
                .cloned()
        };
        let is_healthy = instance.state() == LifecycleState::IN_SERVICE
            && instance.tag(STATUS_TAG) == Some("ready")
            && instance.tag(INDEX_TAG).is_some()
            && last_provisioning(instance).is_some_and(|last| last.ok == Some(true));
        if new.cluster.is_none()
            || new.batch != Some(1)
            || !is_healthy
            || is_copy
            || !self.is_in_sight(&instance.asg)
        {
            return;
        }
        // A run with a larger batch may have failed since this one was decided on.
        let has_failed = |other: &InstanceId| {
            let other = &self.instances[other];
            other.tag(INDEX_TAG).is_some()
                && last_provisioning(other).is_some_and(|last| {
                    last.ok == Some(false)
                        && (last.batch == Some(1)
                            || last
                                .ended
                                .is_some_and(|ended| ended + 5 * VERIFIED_FOR < self.now))
                })
        };
        if let Some(other) = self
            .in_state(&instance.asg, &[LifecycleState::IN_SERVICE])
            .iter()
            .find(|other| *other != id && has_failed(other))
        {
            self.violate(format!(
                "promise 13: run {} took the healthy {id} while {other} had failed",
                new.run
            ));
        }
    }
}
