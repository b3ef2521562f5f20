//! Whether a message has anything to add to an open run. Most have not, because the run's timer will do the work.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    decision::{Decision, Flow, done, update},
    events::{action_of, ask_again, drop_unless_young, has_token},
    facts::{Facts, HookReply},
    membership::moved_on,
    schedule::heartbeat_due,
};
use crate::{
    aws::AsgInstance,
    records::{Run, Stage},
    time::{self, Seconds},
    wire::{HookEvent, Trigger},
};

/// A heartbeat that is this late means that the run's timer is lost, and any message may take over.
const TIMER_LOST_AFTER: Seconds = 10;
/// An event may be stamped a little after its action opened. No instance can leave a wait state and come back
/// to the same one in this time.
const EVENT_SKEW: Seconds = 30;
/// Such a run lasts two minutes at most, and no termination is held up by waiting this much longer.
const INTERRUPTION_PAUSE: Seconds = 5;

pub(super) fn skip_unless_needed(facts: &Facts, run: &Run) -> Flow {
    let brings_news = match &facts.trigger {
        Trigger::Hook(event) if !has_token(run, event) => {
            unknown_token(facts, run, event)?;
            false
        }
        Trigger::CommandEnded { command } if run.prefetch_command.as_ref() == Some(command) => {
            false
        }
        Trigger::CommandEnded { command } => match run.stage() {
            Stage::Running { .. } => run.commands.contains(command),
            stage => matches!(stage, Stage::Claimed { .. } | Stage::Collecting { .. }),
        },
        Trigger::Resolve(_) if !facts.has_updated && !run.is_held() => {
            return done("it is not held");
        }
        Trigger::Resolve(_) => true,
        _ => false,
    };
    let has_timer = facts.record().is_some_and(|record| record.timer.is_some())
        && facts.now < time::after(heartbeat_due(run), TIMER_LOST_AFTER);
    if brings_news || facts.drives_run() || !has_timer {
        Continue(())
    } else {
        done(format!("run {} is under way", run.id))
    }
}

/// Handles an event whose token the run does not have. It is either the run's own event, which the sweep was
/// ahead of, or that of the instance's next action.
fn unknown_token(facts: &Facts, run: &Run, event: &HookEvent) -> Flow {
    let is_ending =
        *run.stage() == Stage::Closing || (run.pending_action.is_none() && run.verdict().is_some());
    if is_ending {
        // Take the run over and close it. The event is then considered afresh.
        return if facts.has_updated {
            Continue(())
        } else {
            update(run, |_| {})
        };
    }
    let Some(member) = facts
        .member()?
        .filter(|member| member.asg == event.asg && event.fits(&member.state))
    else {
        if facts.drives_run() {
            return Continue(());
        }
        return drop_unless_young(
            facts,
            event,
            "the instance is not waiting for the event's action".into(),
        );
    };
    match facts.heartbeat(&action_of(facts, event))? {
        HookReply::Accepted if is_own_event(run, event, member) => update(run, |run| {
            run.set_token(Some(event.token.clone()));
            run.times.last_heartbeat = facts.now;
        }),
        // The hook waits for the steps that the Spot warning has begun, and then gets a run of its own.
        HookReply::Accepted if run.is_interruption() && facts.drives_run() => Continue(()),
        HookReply::Accepted if run.is_interruption() => Break(Decision::Requeue {
            until: time::after(facts.now, INTERRUPTION_PAUSE),
            why: "its terminate steps are under way".into(),
        }),
        HookReply::Accepted => moved_on(facts, run, Some(member)),
        HookReply::Unknown if !facts.drives_run() => ask_again(facts),
        HookReply::Unknown | HookReply::NoAction | HookReply::Denied => Continue(()),
    }
}

fn is_own_event(run: &Run, event: &HookEvent, member: &AsgInstance) -> bool {
    run.pending_action.as_ref().is_some_and(|action| {
        action.transition == event.transition
            && action.state == member.state
            && event.time <= time::after(run.times.began, EVENT_SKEW)
    })
}
