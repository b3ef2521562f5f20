//! From a new run to its command: the release, the index, the agent, the peers, a turn and a last check of membership.

use std::ops::ControlFlow::Continue;

use super::{
    agent::{await_agent, await_ssm},
    decision::{Decided, Effect, Flow, act, cancel, fail, update},
    drain,
    facts::Facts,
    membership::{check_in_place, check_not_terminated},
    once::await_once,
    peers::{await_cluster, await_index, await_needed_groups, await_reports},
    release::{RELEASE_WAIT, await_release, check_not_withdrawn, follow_selection},
    schedule::{MIN_RETRY_PAUSE, poll},
    tags::{confirm_first_tags, update_tags},
    terminate,
    turn::{TURN_WAIT, await_turn, check_quorum, check_rollout_goes_on, check_schedule_goes_on},
};
use crate::{
    Code, RolloutId,
    aws::{Ec2Instance, InstanceStatus, names::STACK_TAG},
    config::Group,
    records::{
        Outcome, Run, RunKind, Stage,
        Waiting::{self, OtherTargets},
    },
    time::{self, MINUTE, Seconds, Time},
};

/// EC2 can take this long to show a new instance and its tags.
const EC2_LAG: Seconds = MINUTE;

pub(super) fn prepare(facts: &Facts, run: &Run) -> Decided {
    if run.kind == RunKind::Terminate {
        terminate::check_worth_draining(facts, run)?;
    }
    // A launch has been checked when it began. A rerun must not wait, or fail, in a group that has been detached.
    if run.pending_action.is_none() {
        check_attached(facts, run)?;
    }
    check_rollout_goes_on(facts, run)?;
    if is_in_long_wait(run) {
        follow_selection(facts, run)?;
    }
    let group = await_release(facts, run)?;
    let is_first_send = run.sends() == 0;
    if run.kind == RunKind::Terminate && is_first_send {
        drain::leave_at_warning(facts, run, group)?;
        terminate::await_followers(facts, run, group)?;
    }
    if has_nothing_to_run(run, group) {
        return update(run, |run| run.conclude(facts.now, Outcome::Skipped, None));
    }
    if run.kind == RunKind::Terminate {
        terminate::check_not_forestalled(facts, run)?;
        terminate::check_running(facts, run)?;
    }
    let deadline = deadline_for_sending(run, group);
    if is_first_send && run.times.deadline != deadline {
        return update(run, |run| run.times.deadline = deadline);
    }
    await_index(facts, run, group)?;
    await_agent(facts, run, group)?;
    confirm_first_tags(facts, run)?;
    update_tags(facts, run)?;
    // A run that is in line has had what it needs, and must not hold up those behind it.
    let waits_for_peers = run.kind.waits_for_peers()
        || (run.kind == RunKind::Warm && group.warms_with_launch_steps());
    if is_first_send && waits_for_peers && run.times.queued.is_none() && !is_waiting_for_once(run) {
        await_cluster(facts, run, group)?;
        await_needed_groups(facts, run, group)?;
    }
    await_turn(facts, run)?;
    // Only now, or a run that has the right to the steps could be waiting for the turn of one that wants it.
    let holds_once = await_once(facts, run, group)?;
    await_reports(facts, run, group)?;
    check_quorum(facts, run, group)?;
    await_ssm(facts, run, group)?;
    verify_membership(facts, run)?;
    follow_selection(facts, run)?;
    if !is_first_send || run.kind.keeps_release() {
        check_not_withdrawn(facts, run)?;
    }
    check_schedule_goes_on(facts, run, group)?;
    drain::take_out(facts, run, group)?;
    claim(facts, run, group, holds_once)
}

/// A pass also takes in instances whose own release does not follow its group.
fn has_nothing_to_run(run: &Run, group: &Group) -> bool {
    let followed = run.kind.rollout().and_then(RolloutId::followed_group);
    group.steps(run.kind.phase()).is_empty()
        || followed.is_some_and(|followed| {
            group
                .peer_groups(run.group_or_asg())
                .all(|seen| seen != followed)
        })
}

fn is_waiting_for_once(run: &Run) -> bool {
    matches!(
        run.stage(),
        Stage::Preparing {
            waiting: Some(Waiting::Once { .. })
        }
    )
}

/// Such a wait may have its cause in the release, so it is worth asking whether that is still the one.
fn is_in_long_wait(run: &Run) -> bool {
    use Waiting::{Index, Members, Needs, Once, Peer, Turn};
    matches!(
        run.stage(),
        Stage::Preparing {
            waiting: Some(
                Index { .. }
                    | Members { .. }
                    | Needs { .. }
                    | Once { .. }
                    | Peer { .. }
                    | Turn { .. }
                    | OtherTargets { .. }
            )
        }
    )
}

fn claim(facts: &Facts, run: &Run, group: &Group, holds_once: bool) -> Decided {
    let mut claimed = Box::new(run.clone());
    claimed.claim(facts.now);
    claimed.holds_once |= holds_once;
    // A deployment undoes itself, and must not pause the schedule of the release that its group goes back to.
    claimed.upgrade = run.kind.is_whole()
        && !run.kind.is_launch()
        && !run.kind.rollout().is_some_and(RolloutId::is_deployment)
        && facts.own_release()? != run.release;
    claimed.keeps_outputs_private = group.cluster_size.is_none()
        && !run.kind.success_makes_ready()
        && facts.machine()?.is_some_and(|machine| {
            machine.status() != Some(InstanceStatus::Ready) && machine.outputs_from().is_none()
        });
    if group.cluster_size.is_some() && run.index.is_none() {
        claimed.index = facts.machine()?.and_then(Ec2Instance::index);
    }
    if run.sends() == 0 {
        let timeout = if run.kind == RunKind::Terminate {
            // The result and the log must get out before EC2 takes a Spot instance back.
            let left = run.reclaimed.map_or(Seconds::MAX, |at| {
                time::between(facts.now, at).saturating_sub(run.grace())
            });
            group.terminate_timeout.min(left)
        } else {
            group.timeout
        };
        claimed.times.deadline = time::after(facts.now, timeout + 2 * run.grace());
    }
    act(Effect::Send(claimed))
}

/// Later than all the waits together. `agent_timeout` bounds two of them: for the agent, and for SSM to accept.
fn deadline_for_sending(run: &Run, group: &Group) -> Time {
    if run.kind == RunKind::Terminate {
        return time::after(
            run.times.unlisted.unwrap_or(run.times.began),
            group.terminate_timeout,
        );
    }
    let for_once = if group.has_once_steps() {
        group.wait_timeout
    } else {
        0
    };
    let allowed = RELEASE_WAIT + 2 * group.agent_timeout + group.wait_timeout + for_once;
    time::after(
        run.times.began,
        allowed + run.batch.map_or(0, |_| TURN_WAIT),
    )
}

fn check_attached(facts: &Facts, run: &Run) -> Flow {
    if facts.is_attached(&run.asg)? {
        return Continue(());
    }
    let message = format!(
        "{0} is no longer attached to this stack; `fitout attach {0}` attaches it again",
        run.asg
    );
    // If a hook is left waiting that we may no longer answer, that deserves the alert of a failure.
    if run.pending_action.is_some() {
        fail(run, facts.now, Code::NotAttached, message)
    } else {
        cancel(run, facts.now, Code::NotAttached, message)
    }
}

/// Checks once more, just before the command, because minutes may have passed since the run began.
fn verify_membership(facts: &Facts, run: &Run) -> Flow {
    check_in_place(facts, run)?;
    check_attached(facts, run)?;
    let machine = facts.machine()?;
    check_not_terminated(facts, run, machine)?;
    match machine.filter(|machine| machine.belongs_to(&facts.stack.name)) {
        Some(machine) if run.times.launched == machine.launched => Continue(()),
        Some(machine) => update(run, |run| run.times.launched = machine.launched),
        None if time::between(run.times.began, facts.now) < EC2_LAG => {
            poll(facts, run, MIN_RETRY_PAUSE)
        }
        None => {
            let message = format!(
                "the instance lacks the tag {STACK_TAG} = {}; `fitout attach {}` mends that",
                facts.stack.name, run.asg
            );
            fail(run, facts.now, Code::InstanceUntagged, message)
        }
    }
}
