//! What one reconcile of an instance has learnt and done so far.

use std::{
    collections::BTreeMap,
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use super::decision::{Decision, Effect, Fact, Flow, act};
use crate::{
    Digest, InstanceId, RolloutId, RunId,
    aws::{
        Asg, AsgInstance, Ec2Instance, Hook, Invocation, LifecycleAction, Readiness, Stack, Tags,
        TargetHealth,
    },
    config::Group,
    decide::{alerts::Alert, once, quorum::Health, release::ReleaseSelection, reports::Gap, turns},
    format::Unreadable,
    records::{
        Cluster, CurrentRelease, InstanceRecord, Release, ReleaseHistory, Rollout, Run, RunKind,
    },
    time::Time,
    wire::{Rejection, Trigger},
};

/// Something that costs a call to find out.
#[derive(Clone, Debug, Default)]
pub enum Known<T> {
    #[default]
    NotYet,
    Is(T),
}

impl<T> Known<T> {
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::NotYet => None,
            Self::Is(value) => Some(value),
        }
    }

    pub(super) fn or_observe(&self, fact: Fact) -> Flow<&T> {
        self.get().map_or(Break(Decision::Observe(fact)), Continue)
    }

    pub(super) fn or_act(&self, effect: Effect) -> Flow<&T> {
        self.get().map_or(act(effect), Continue)
    }
}

/// Auto Scaling's reply to a heartbeat or a completion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookReply {
    Accepted,
    /// It knows no such open action.
    NoAction,
    /// IAM refused the call, so the action may well be open.
    Denied,
    /// The call was throttled, or no answer came.
    Unknown,
}

#[derive(Debug)]
pub struct Facts {
    pub stack: Stack,
    pub now: Time,
    /// The source of jitter and of a new run's id.
    pub random: u32,
    pub instance: InstanceId,
    pub trigger: Trigger,
    /// Whether this message is the one that the instance record names as its timer.
    pub is_timer: bool,
    pub record: Result<Option<InstanceRecord>, Unreadable>,
    /// Whether this reconcile has changed the run.
    pub has_updated: bool,
    /// None if the instance is in no Auto Scaling group.
    pub member: Known<Option<AsgInstance>>,
    /// None if EC2 does not show the instance.
    pub machine: Known<Option<Ec2Instance>>,
    /// About how many messages the queue holds, which tells how many other instances are being handled.
    pub queue_depth: Known<u32>,
    pub of_run: RunFacts,
}

/// The facts that belong to one run. They are dropped when it closes, because another may begin at once.
#[derive(Debug, Default)]
pub struct RunFacts {
    pub asg: Known<Option<Asg>>,
    pub hooks: Known<Vec<Hook>>,
    /// Which release and group the Auto Scaling group gets now, or why it gets none.
    pub selection: Known<Result<ReleaseSelection, Rejection>>,
    /// None if nothing has been published, or the record of it cannot be read.
    pub current: Known<Option<Arc<CurrentRelease>>>,
    /// A group's, read when it was asked for and no earlier.
    pub history: Known<ReleaseHistory>,
    pub releases: BTreeMap<Digest, Result<Arc<Release>, Rejection>>,
    pub rollout: Known<Option<Rollout>>,
    pub agent_online: Known<bool>,
    /// The cluster as `Effect::ClaimIndex` left it.
    pub cluster: Known<Result<Cluster, Unreadable>>,
    /// How ready each group in the run's `needs` is.
    pub needed_groups: Known<Vec<(String, Readiness)>>,
    /// One for each group that the run's group sees, as `Effect::UpdateRosters` left them.
    pub rosters: Known<Vec<RosterNews>>,
    /// The time of the change that `Effect::LeaveRoster` has left.
    pub unlisted: Known<Time>,
    /// The answer to `Effect::AskForOnce`.
    pub once: Known<once::Answer>,
    /// That of the run's cluster, read after the run got its turn.
    pub health: Known<Health>,
    /// How many settled instances a group has.
    pub group_size: Known<usize>,
    /// Whether a scheduled rerun would get a turn if it began now.
    pub has_room: Known<bool>,
    /// The answer to `Effect::AskForTurn`.
    pub turn: Known<turns::Answer>,
    /// The targets of the Auto Scaling group's target groups, or why AWS will not show them.
    pub targets: Known<Result<Vec<TargetHealth>, String>>,
    /// The answer to `Effect::AskToLeave`.
    pub leave: Known<turns::Leave>,
    /// Whether `Effect::SuspendHealthChecks` has them suspended by now, or why AWS will not.
    pub has_suspended: Known<Result<bool, String>>,
    /// Whether `Effect::CallTargets` has been carried out, and what AWS said if it refused.
    pub target_call: Known<Option<String>>,
    /// The command that SSM lists under the comment of the run's claim.
    pub claimed_command: Known<Option<String>>,
    /// By command id. None until SSM's reads catch up with the send.
    pub invocations: BTreeMap<String, Option<Invocation>>,
    /// Whether the run's whole log is in the bucket.
    pub has_log: Known<bool>,
    pub has_partial_log: Known<bool>,
    /// Whether `Effect::ReserveHold` got a place.
    pub may_hold: Known<bool>,
    pub heartbeats: Vec<(LifecycleAction, HookReply)>,
    pub completions: Vec<(LifecycleAction, HookReply)>,
    /// What AWS said when it denied a heartbeat or a completion.
    pub denial: String,
    pub tags_tried: Vec<Tags>,
    pub send_tried: bool,
    pub prefetch_tried: bool,
    pub cancels_tried: Vec<String>,
    pub alert_tried: bool,
}

#[derive(Debug)]
pub struct RosterNews {
    pub group: String,
    /// The last change that matters to this instance.
    pub changed: Option<Time>,
    /// If the group is a cluster, when an index last changed hands.
    pub indexes_changed: Option<Time>,
    pub gap: Option<Gap>,
}

fn reply_to(
    replies: &[(LifecycleAction, HookReply)],
    action: &LifecycleAction,
) -> Option<HookReply> {
    replies
        .iter()
        .find(|(each, _)| each == action)
        .map(|(_, reply)| *reply)
}

impl Facts {
    pub fn new(
        stack: Stack,
        now: Time,
        random: u32,
        instance: InstanceId,
        trigger: Trigger,
    ) -> Self {
        Self {
            stack,
            now,
            random,
            instance,
            trigger,
            is_timer: false,
            record: Ok(None),
            has_updated: false,
            member: Known::NotYet,
            machine: Known::NotYet,
            queue_depth: Known::NotYet,
            of_run: RunFacts::default(),
        }
    }

    pub fn record(&self) -> Option<&InstanceRecord> {
        self.record.as_ref().ok()?.as_ref()
    }

    /// Puts the run's next state, or a new run, into the instance record.
    pub fn update_run(&mut self, run: Run) {
        // These depend on the group's settings, which another release may have changed.
        if self
            .record()
            .is_some_and(|record| record.run.release != run.release)
        {
            self.of_run.cluster = Known::NotYet;
            self.of_run.needed_groups = Known::NotYet;
            self.of_run.rosters = Known::NotYet;
            self.of_run.once = Known::NotYet;
        }
        let old = std::mem::replace(&mut self.record, Ok(None)).ok().flatten();
        self.record = Ok(Some(InstanceRecord::with_run(old, run)));
        self.has_updated = true;
    }

    /// Whether this message is responsible for the run: it is the timer, or becomes it by saving a change.
    pub(super) fn drives_run(&self) -> bool {
        self.is_timer || self.has_updated
    }

    pub(super) fn new_run_id(&self) -> RunId {
        RunId::new(self.now, self.random)
    }

    pub(super) fn member(&self) -> Flow<Option<&AsgInstance>> {
        Continue(self.member.or_observe(Fact::AsgInstance)?.as_ref())
    }

    pub(super) fn machine(&self) -> Flow<Option<&Ec2Instance>> {
        Continue(self.machine.or_observe(Fact::Ec2Instance)?.as_ref())
    }

    pub(super) fn has_log(&self) -> Flow<bool> {
        Continue(*self.of_run.has_log.or_observe(Fact::Log)?)
    }

    pub(super) fn invocation(&self, command: &str) -> Flow<Option<&Invocation>> {
        match self.of_run.invocations.get(command) {
            Some(invocation) => Continue(invocation.as_ref()),
            None => Break(Decision::Observe(Fact::Invocation(command.into()))),
        }
    }

    pub(super) fn selection(
        &self,
        asg: &str,
        kind: &RunKind,
    ) -> Flow<Result<&ReleaseSelection, &Rejection>> {
        let own = self.record().and_then(|record| record.release.clone());
        let recipient = kind.recipient(&self.instance, own);
        Continue(
            self.of_run
                .selection
                .or_observe(Fact::ReleaseSelection(asg.into(), recipient))?
                .as_ref(),
        )
    }

    pub(super) fn asg(&self, name: &str) -> Flow<Option<&Asg>> {
        Continue(self.of_run.asg.or_observe(Fact::Asg(name.into()))?.as_ref())
    }

    /// Whether the Auto Scaling group carries this stack's tag.
    pub(super) fn is_attached(&self, asg: &str) -> Flow<bool> {
        Continue(
            self.asg(asg)?
                .is_some_and(|asg| asg.stack.as_ref() == Some(&self.stack.name)),
        )
    }

    pub(super) fn release(&self, digest: &Digest) -> Flow<Result<&Release, &Rejection>> {
        match self.of_run.releases.get(digest) {
            None => Break(Decision::Observe(Fact::Release(digest.clone()))),
            Some(release) => Continue(release.as_deref()),
        }
    }

    /// A group's entry in a release, if that can be read and has it.
    pub(super) fn group(&self, digest: &Digest, name: &str) -> Flow<Option<&Group>> {
        Continue(
            self.release(digest)?
                .ok()
                .and_then(|release| release.config.groups.get(name)),
        )
    }

    /// The release that the instance has. The tag serves if the record is younger than the instance's last run.
    pub(super) fn own_release(&self) -> Flow<Option<Digest>> {
        match self.record().and_then(|record| record.release.clone()) {
            Some(release) => Continue(Some(release)),
            None => Continue(self.machine()?.and_then(Ec2Instance::release)),
        }
    }

    pub(super) fn rollout(&self, id: &RolloutId) -> Flow<Option<&Rollout>> {
        Continue(
            self.of_run
                .rollout
                .or_observe(Fact::Rollout(id.clone()))?
                .as_ref(),
        )
    }

    pub(super) fn claimed_command(&self) -> Flow<Option<&String>> {
        Continue(
            self.of_run
                .claimed_command
                .or_observe(Fact::ClaimedCommand)?
                .as_ref(),
        )
    }

    pub(super) fn group_of(&self, run: &Run) -> Flow<Option<&Group>> {
        match run.release.as_ref().zip(run.group.as_ref()) {
            Some((release, name)) => self.group(release, name),
            None => Continue(None),
        }
    }

    pub(super) fn heartbeat_reply(&self, action: &LifecycleAction) -> Option<HookReply> {
        reply_to(&self.of_run.heartbeats, action)
    }

    pub(super) fn completion_reply(&self, action: &LifecycleAction) -> Option<HookReply> {
        reply_to(&self.of_run.completions, action)
    }

    /// Sends a heartbeat, once. That is also the only way to ask whether a lifecycle action is open.
    pub(super) fn heartbeat(&self, action: &LifecycleAction) -> Flow<HookReply> {
        match self.heartbeat_reply(action) {
            Some(reply) => Continue(reply),
            None => act(Effect::Heartbeat(action.clone())),
        }
    }

    /// Sends an alert, once.
    pub(super) fn alert(&self, alert: Alert) -> Flow {
        if self.of_run.alert_tried {
            Continue(())
        } else {
            act(Effect::Alert(alert))
        }
    }
}
