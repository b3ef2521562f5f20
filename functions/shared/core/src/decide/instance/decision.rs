//! What `decide` can ask of the engine.

use std::{
    convert::Infallible,
    ops::ControlFlow::{self, Break},
};

use crate::{
    Code, Digest, RolloutId,
    aws::{Asg, LifecycleAction, LifecycleActionResult, Tags, TargetHealth},
    decide::alerts::Alert,
    records::{Outcome, Recipient, Run, TargetCall},
    time::Time,
    wire::Failure,
};

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Fetch this fact. Observing never changes anything.
    Observe(Fact),
    /// This is the run's next state, or a new run. It is saved before any effect that must not happen twice.
    Update(Box<Run>),
    Act(Effect),
    /// Save the run, and keep this message as its timer until then.
    Wait {
        until: Time,
    },
    /// Deliver this message again even if it is not the timer, because it says something that the record does not.
    Requeue {
        until: Time,
        why: String,
    },
    /// Delete this message.
    Done {
        why: String,
    },
}

/// Each is described at the field of `Facts` that it fills.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    AsgInstance,
    Ec2Instance,
    Asg(String),
    Hooks(String),
    ReleaseSelection(String, Recipient),
    /// Every target of these target groups.
    Targets(Vec<String>),
    CurrentRelease,
    ReleaseHistory(String),
    Release(Digest),
    Rollout(RolloutId),
    AgentOnline,
    NeededGroups,
    ClusterHealth(String),
    GroupSize(String),
    /// Whether this run, which has not begun, would get a turn.
    Room(Box<Run>),
    ClaimedCommand,
    Invocation(String),
    Log,
    PartialLog,
    QueueDepth,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Heartbeat(LifecycleAction),
    Tag(Tags),
    /// Take a free index in the run's cluster, if there is one.
    ClaimIndex,
    /// Get in line for a turn in the run's group, and take it if it has come.
    AskForTurn,
    /// Take the right to leave the target groups, unless the instance is the last healthy one of these targets.
    AskToLeave(Vec<TargetHealth>),
    /// Suspend the health checks of this Auto Scaling group for as long as the run is open.
    SuspendHealthChecks(Box<Asg>),
    /// Save that this call is being made for all of the run's registrations, and only then make it.
    CallTargets(TargetCall),
    /// Bring the rosters of the groups that the run sees up to date, and ask members for what those lack.
    UpdateRosters,
    /// Take the instance off its group's roster.
    LeaveRoster,
    /// Take the right to run the group's `once` steps, if they are still to be run and nobody has it.
    AskForOnce,
    GiveBackOnce,
    /// Save this run, which is claimed, and only then send its command.
    Send(Box<Run>),
    /// Have the instance download the run's release. The run does not depend on it.
    Prefetch,
    CollectLog,
    /// Cancel all of the run's commands.
    Cancel,
    /// Take one of the group's `max_held` places until then, if one is free.
    ReserveHold(Time),
    Complete(LifecycleAction, LifecycleActionResult),
    /// Count the run for its release, send its alerts, add it to the history, and save it as closed.
    Close,
    Alert(Alert),
}

/// A check, which either decides or lets the next check run.
pub(super) type Flow<T = ()> = ControlFlow<Decision, T>;
/// A series of checks that always ends in a decision.
pub(super) type Decided = Flow<Infallible>;

pub(super) fn update<T>(run: &Run, change: impl FnOnce(&mut Run)) -> Flow<T> {
    let mut run = Box::new(run.clone());
    change(&mut run);
    Break(Decision::Update(run))
}

pub(super) fn act<T>(effect: Effect) -> Flow<T> {
    Break(Decision::Act(effect))
}

pub(super) fn done<T>(why: impl Into<String>) -> Flow<T> {
    Break(Decision::Done { why: why.into() })
}

pub(super) fn fail<T>(run: &Run, now: Time, code: Code, message: impl Into<String>) -> Flow<T> {
    update(run, |run| {
        run.conclude(now, Outcome::Failed, Some(Failure::new(code, message)))
    })
}

pub(super) fn cancel<T>(run: &Run, now: Time, code: Code, message: impl Into<String>) -> Flow<T> {
    update(run, |run| {
        run.conclude(now, Outcome::Cancelled, Some(Failure::new(code, message)))
    })
}
