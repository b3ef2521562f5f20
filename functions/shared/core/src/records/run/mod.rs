//! A run: one time that steps are to be carried out on one instance.

mod absence;
mod kind;
mod stage;
mod tags;
mod transitions;

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    Code, Digest, InstanceId, RunId,
    aws::{Asg, LifecycleAction, LifecycleActionResult, LifecycleState, Tags, Transition},
    config::{Group, OnFailure},
    format::Versioned,
    time::{self, Seconds, Time},
    wire::{Failure, RunResult},
};

pub use absence::{Absence, Drain, IfLast, TargetCall};
pub use kind::RunKind;
pub use stage::{Stage, Waiting};

/// The hook is answered one heartbeat timeout before its global timeout, but within these bounds. Less would
/// not outlast a lost timer, and more would be taken from the steps for nothing.
const MIN_ANSWER_MARGIN: Seconds = 90;
const MAX_ANSWER_MARGIN: Seconds = 180;
/// A termination is waiting, and the runtime is on the instance already.
const TERMINATE_GRACE: Seconds = 10;
/// Steps that are sent at the last moment still get this long, which is enough to report a timeout.
const MIN_TIME_FOR_STEPS: Seconds = 10;
/// EC2 may be late in taking a Spot instance back, but not by this much.
const RECLAIMED_WITHIN: Seconds = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Succeeded,
    Failed,
    /// The instance went elsewhere, or the run was no longer wanted, before it had ended.
    Cancelled,
    /// There was nothing to run.
    Skipped,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The private fields change only through the methods in `transitions`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub instance: InstanceId,
    pub asg: String,
    #[serde(flatten)]
    pub kind: RunKind,
    /// The lifecycle action that waits for this run, if one does.
    #[serde(rename = "lifecycle")]
    pub pending_action: Option<PendingAction>,
    pub group: Option<String>,
    pub release: Option<Digest>,
    /// The time of the instruction under which the release was selected.
    pub published: Option<Time>,
    /// Whether `release` is the group's last good one, in place of the current one.
    pub fallback: bool,
    /// Whether it is a whole rerun that brings the instance a release which that did not have.
    #[serde(default)]
    pub upgrade: bool,
    /// It starts only while fewer of its group's instances than this are busy. None if it takes no turn.
    #[serde(default)]
    pub batch: Option<usize>,
    pub index: Option<usize>,
    /// For each group that it sees, the change that the peers in its job reflect.
    #[serde(default)]
    pub peers_shown: BTreeMap<String, Time>,
    #[serde(flatten)]
    stage: Stage,
    pub times: Times,
    /// How many commands may have reached SSM. The runner's journal makes them one execution.
    sends: u32,
    pub refusal: Option<SendRefusal>,
    /// What AWS said, if it denied the latest call about the hook.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denial: Option<String>,
    /// Its commands that are not known to have ended. They are cancelled once there is a verdict.
    pub commands: Vec<String>,
    /// When a command was claimed that may exist, and whose id was still unknown at the verdict.
    #[serde(default)]
    pub unfound_claim: Option<Time>,
    /// The EC2 tags that it last wrote to the instance.
    #[serde(rename = "tagged")]
    pub written_tags: Tags,
    /// The command that had the release downloaded ahead of the steps. Its end means nothing to the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefetch_command: Option<String>,
    /// Whether its first tags could not be written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub owes_tags: bool,
    verdict: Option<Verdict>,
    was_held: bool,
    answer: Option<LifecycleActionResult>,
    /// The kind of run that takes over its lifecycle action, if it leaves that unanswered on purpose.
    #[serde(default)]
    successor: Option<RunKind>,
    /// Whether it has the right to run its group's `once` steps, and has yet to give that back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_once: bool,
    /// Whether it launches an instance that has left service before, as for a new root volume.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_return: bool,
    /// If its launch is part of its cluster's forming again, when that began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reforms: Option<Time>,
    /// The AMI that a bake has made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ami: Option<String>,
    /// Whether it works on a part of an instance that has never been ready. The tag of its outputs would get that listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_outputs_private: bool,
    /// Set while its instance may be out of its target groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absence: Option<Absence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    #[serde(default, skip_serializing_if = "IfLast::is_default")]
    pub if_last: IfLast,
    /// When EC2 takes the Spot instance back, if it has given its warning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reclaimed: Option<Time>,
    /// For a termination, the run in which its steps were carried out already, at such a warning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forestalled_by: Option<RunId>,
}

impl Versioned for Run {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingAction {
    pub hook: String,
    pub transition: Transition,
    /// The wait state that the instance is in.
    pub state: LifecycleState,
    /// None if the action's event has not arrived.
    pub token: Option<String>,
    #[serde(rename = "heartbeat")]
    pub heartbeat_timeout: Seconds,
    /// The hook's global timeout, which no heartbeat extends.
    pub expires: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Times {
    /// When EC2 started the instance.
    pub launched: Option<Time>,
    pub began: Time,
    /// Until then its agent is not expected, going by the group's earlier launches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_expected: Option<Time>,
    pub agent_seen: Option<Time>,
    /// When its instance was told to download the release ahead of the steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefetched: Option<Time>,
    /// When it first asked for a turn.
    #[serde(default)]
    pub queued: Option<Time>,
    /// For a termination, when the groups that follow it no longer had to be waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted: Option<Time>,
    /// When the first command was claimed.
    pub sent: Option<Time>,
    pub answered: Option<Time>,
    /// For a run with no hook, this is the last check that the instance is still in service.
    #[serde(rename = "pulsed")]
    pub last_heartbeat: Time,
    /// When the run fails even if AWS cannot be asked about it.
    pub deadline: Time,
}

/// SSM has refused to send the command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SendRefusal {
    pub since: Time,
    pub last: Time,
    pub why: String,
    /// Whether the fault lay in the stack's document, as it may in the middle of a stack update.
    #[serde(default)]
    pub by_document: bool,
}

/// What the function concludes about a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub at: Time,
    pub outcome: Outcome,
    /// Why it did not succeed.
    pub failure: Option<Failure>,
    /// What the runner printed, if it got that far.
    #[serde(rename = "report")]
    pub result: Option<RunResult>,
}

impl Run {
    /// The runner stops itself at the group's `timeout`. The function waits this much longer for its result,
    /// to allow for delivery and downloads, and as much again before it stops asking SSM.
    pub const GRACE: Seconds = 120;

    pub fn new(
        id: RunId,
        instance: InstanceId,
        asg: &str,
        kind: RunKind,
        now: Time,
        deadline: Time,
    ) -> Self {
        Self {
            id,
            instance,
            asg: asg.into(),
            kind,
            pending_action: None,
            group: None,
            release: None,
            published: None,
            fallback: false,
            upgrade: false,
            batch: None,
            index: None,
            peers_shown: BTreeMap::new(),
            stage: Stage::Preparing { waiting: None },
            times: Times {
                launched: None,
                began: now,
                agent_expected: None,
                agent_seen: None,
                prefetched: None,
                queued: None,
                unlisted: None,
                sent: None,
                answered: None,
                last_heartbeat: now,
                deadline,
            },
            sends: 0,
            refusal: None,
            denial: None,
            commands: vec![],
            unfound_claim: None,
            written_tags: Tags::new(),
            prefetch_command: None,
            owes_tags: false,
            verdict: None,
            was_held: false,
            answer: None,
            successor: None,
            holds_once: false,
            is_return: false,
            reforms: None,
            ami: None,
            keeps_outputs_private: false,
            absence: None,
            drain: None,
            if_last: IfLast::Refuse,
            reclaimed: None,
            forestalled_by: None,
        }
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn sends(&self) -> u32 {
        self.sends
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    pub fn was_held(&self) -> bool {
        self.was_held
    }

    pub fn answer(&self) -> Option<LifecycleActionResult> {
        self.answer
    }

    /// The answer to show to people. One that AWS has denied has not been given.
    pub fn given_answer(&self) -> Option<LifecycleActionResult> {
        self.answer
            .filter(|_| self.denial.is_none() || self.outcome() != Some(Outcome::Failed))
    }

    pub fn successor(&self) -> Option<&RunKind> {
        self.successor.as_ref()
    }

    pub fn is_open(&self) -> bool {
        self.stage != Stage::Closed
    }

    pub fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held { .. })
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.verdict().map(|verdict| verdict.outcome)
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.verdict()?.failure.as_ref()
    }

    pub fn result(&self) -> Option<&RunResult> {
        self.verdict()?.result.as_ref()
    }

    pub fn has_code(&self, code: Code) -> bool {
        self.failure().is_some_and(|failure| failure.code == code)
    }

    /// Whether it was cancelled because its instance no longer waits for it.
    pub fn has_moved_on(&self) -> bool {
        self.outcome() == Some(Outcome::Cancelled) && self.has_code(Code::InstanceMovedOn)
    }

    /// False for a rerun that has sent nothing yet, or was called off before it did. That leaves no mark.
    pub fn has_been_tried(&self) -> bool {
        self.kind.is_launch()
            || self.sends > 0
            || self
                .outcome()
                .is_some_and(|outcome| outcome != Outcome::Cancelled)
    }

    /// Whether it belongs in the history. Two scheduled reruns often begin for one turn, and one steps back.
    pub fn is_worth_filing(&self) -> bool {
        let has_stepped_back = self.kind == RunKind::Converge && self.has_code(Code::GroupBusy);
        !self.is_empty_termination() && !has_stepped_back && !self.has_spared_member()
    }

    /// Whether it stood back because other members of its cluster are down.
    pub fn has_spared_member(&self) -> bool {
        self.outcome() == Some(Outcome::Cancelled) && self.has_code(Code::ClusterDegraded)
    }

    /// Whether its instance's outputs may be different because of it.
    pub fn has_given_outputs(&self) -> bool {
        let gives =
            |result: &RunResult| result.ok && (self.kind.is_whole() || !result.outputs.is_empty());
        !self.keeps_outputs_private
            && !self.kind.is_aside()
            && self.kind != RunKind::Terminate
            && self.result().is_some_and(gives)
    }

    /// Whether the runner is known to have taken up its job.
    pub fn has_reached_instance(&self) -> bool {
        self.has_code(Code::RunTimeout)
            || self
                .result()
                .is_some_and(|result| result.ok || result.started.is_some())
    }

    /// Whether it is a termination whose steps were skipped because the machine had already stopped.
    pub fn has_missed_terminate_steps(&self) -> bool {
        self.kind == RunKind::Terminate
            && self.outcome() == Some(Outcome::Skipped)
            && self.has_code(Code::InstanceGone)
    }

    /// Whether it is a termination that had nothing to run, as most are.
    pub fn is_empty_termination(&self) -> bool {
        self.kind == RunKind::Terminate
            && self.outcome() == Some(Outcome::Skipped)
            && !self.has_missed_terminate_steps()
    }

    /// Whether it runs the terminate steps at a Spot warning, with no hook to answer.
    pub fn is_interruption(&self) -> bool {
        self.kind == RunKind::Terminate && self.pending_action.is_none()
    }

    /// Whether its instance is expected to vanish. One that outlives its warning may be rerun again.
    pub fn is_being_reclaimed(&self, now: Time) -> bool {
        self.reclaimed
            .is_some_and(|at| now < time::after(at, RECLAIMED_WITHIN))
    }

    /// Whether its steps have succeeded, but its instance has yet to be healthy in its target groups.
    pub fn is_returning(&self) -> bool {
        self.stage == Stage::Concluded
            && self.kind.drains()
            && self.absence.is_some()
            && self.outcome() == Some(Outcome::Succeeded)
    }

    /// Whether a crash during its steps would be the end of its instance's disk.
    pub fn is_disposable(&self, group: &Group, asg: &Asg) -> bool {
        self.kind == RunKind::Launch
            && !self.is_return
            && group.on_failure == OnFailure::Abandon
            && !asg.has_warm_pool
    }

    /// The name that people know its group by.
    pub fn group_or_asg(&self) -> &str {
        self.group.as_deref().unwrap_or(&self.asg)
    }

    /// The last moment for a verdict that leaves time to answer before the hook's global timeout.
    pub fn answer_deadline(&self) -> Time {
        self.pending_action.as_ref().map_or(Time::MAX, |action| {
            time::before(
                action.expires,
                action
                    .heartbeat_timeout
                    .clamp(MIN_ANSWER_MARGIN, MAX_ANSWER_MARGIN),
            )
        })
    }

    pub(crate) fn grace(&self) -> Seconds {
        if self.kind == RunKind::Terminate {
            TERMINATE_GRACE
        } else {
            Self::GRACE
        }
    }

    /// When a command that has not ended is given up.
    pub fn command_deadline(&self) -> Time {
        time::before(self.times.deadline, self.grace())
    }

    /// How long the steps may take if they are sent now.
    pub fn time_for_steps(&self, now: Time) -> Seconds {
        let left = time::between(now, self.command_deadline().min(self.answer_deadline()));
        left.saturating_sub(self.grace()).max(MIN_TIME_FOR_STEPS)
    }

    /// How Auto Scaling's calls name its pending action.
    pub fn lifecycle_action(&self) -> Option<LifecycleAction> {
        let PendingAction { hook, token, .. } = self.pending_action.clone()?;
        Some(LifecycleAction {
            asg: self.asg.clone(),
            hook,
            instance: self.instance.clone(),
            token,
        })
    }

    /// The comment on its latest command, by which that command is found again if SSM's reply is lost.
    pub fn command_comment(&self) -> String {
        format!("fitout {} {} #{}", self.kind.phase(), self.id, self.sends)
    }

    /// When its present wait or hold ends.
    pub fn until(&self) -> Option<Time> {
        match &self.stage {
            Stage::Preparing { waiting } => waiting.as_ref().map(Waiting::until),
            Stage::Held { until } => Some(*until),
            _ => None,
        }
    }

    /// What it is doing, or how it ended, in a few words.
    pub fn describe(&self) -> String {
        let clock = |until: Time| {
            let is_far = time::between(self.times.began, until) > 6 * time::HOUR;
            until
                .strftime(if is_far {
                    "%Y-%m-%d %H:%M:%SZ"
                } else {
                    "%H:%M:%SZ"
                })
                .to_string()
        };
        let why = self
            .failure()
            .map(|failure| format!(": {failure}"))
            .unwrap_or_default();
        match (&self.stage, self.outcome()) {
            // Its limit is far beyond any usual drain, and would be taken for the expected end.
            (
                Stage::Preparing {
                    waiting: Some(waiting @ (Waiting::Drain { .. } | Waiting::OtherTargets { .. })),
                },
                _,
            ) => format!("waiting for {waiting}"),
            (
                Stage::Preparing {
                    waiting: Some(waiting),
                },
                _,
            ) => {
                format!("waiting until {} for {waiting}", clock(waiting.until()))
            }
            (Stage::Held { until }, _) => {
                format!("held until {}{why}", clock(*until))
            }
            _ if self.is_returning() => "waiting to be healthy in its target groups".into(),
            (_, Some(outcome)) => format!("{outcome}{why}"),
            (Stage::Running { .. }, _) => "running its steps".into(),
            _ => "starting its steps".into(),
        }
    }
}
