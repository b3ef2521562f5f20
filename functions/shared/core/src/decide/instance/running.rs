//! From a claim to a verdict.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    decision::{Decided, Decision, Fact, Flow, update},
    facts::Facts,
    membership::check_not_terminated,
    release::check_not_withdrawn,
    schedule::{MIN_RETRY_PAUSE, poll_until, wake_in},
    tags::update_tags,
};
use crate::{
    Code,
    aws::CommandStatus,
    records::Run,
    time::{self, Seconds, Time},
    wire::{Blame, Failure, RunResult, Trigger},
};

/// Longer than the function's timeout, so by then whoever claimed is dead, and SSM lists its command.
const CLAIM_LASTS: Seconds = 40;
/// An event announces the end of a command. In case that is lost, S3 is asked for the log this often.
const LOG_POLL_PAUSE: Seconds = 28;
/// The pause between polls for the log grows to this fraction of the time that the command has run.
const LOG_POLL_FRACTION: u32 = 20;
/// SSM's reads are rate-limited, so with neither an event nor a log it is asked only this often.
const CHECK_SSM_EVERY: Seconds = 90;
/// The runner uploads a first log within 30 s of starting. After this long with none, the command is sent again.
const STARTS_WITHIN: Seconds = 180;
/// A repeated command is harmless, but one that is lost three times will not arrive the fourth.
const MAX_SENDS: u32 = 3;

/// The reply to SendCommand was lost, or the sender died. Its command may or may not exist.
pub(super) fn claimed(facts: &Facts, run: &Run, at: Time) -> Decided {
    if facts.of_run.send_tried {
        return wake_in(facts, run, 1);
    }
    let age = time::between(at, facts.now);
    match facts.claimed_command()? {
        Some(command) => update(run, |run| run.command_accepted(command.clone(), at)),
        None if age >= CLAIM_LASTS => update(run, Run::command_lost),
        None => poll_until(
            facts,
            run,
            MIN_RETRY_PAUSE + age / 2,
            time::after(at, CLAIM_LASTS),
        ),
    }
}

pub(super) fn running(
    facts: &Facts,
    run: &Run,
    command: &str,
    sent: Time,
    checked: Time,
) -> Decided {
    update_tags(facts, run)?;
    let age = time::between(sent, facts.now);
    let keep_waiting = || {
        poll_until(
            facts,
            run,
            LOG_POLL_PAUSE.max(age / LOG_POLL_FRACTION),
            run.command_deadline(),
        )
    };
    if sent == facts.now {
        return keep_waiting();
    }
    let is_announced = matches!(&facts.trigger, Trigger::CommandEnded { command } if run.commands.contains(command));
    let seems_ended = is_announced || facts.has_log()?;
    let is_overdue = facts.now >= run.command_deadline();
    let is_check_due = is_overdue || time::between(checked, facts.now) >= CHECK_SSM_EVERY;
    if !seems_ended {
        check_not_withdrawn(facts, run)?;
    }
    if !seems_ended && !is_check_due {
        return keep_waiting();
    }
    let may_resend = run.sends() < MAX_SENDS && !is_overdue;
    take_any_result(facts, run, command, may_resend)?;
    if !is_check_due {
        // SSM's reads lag behind its events and behind the log.
        if is_announced {
            let why = "SSM does not show the command's end yet".into();
            return Break(Decision::Requeue {
                until: time::after(facts.now, 1),
                why,
            });
        }
        return wake_in(facts, run, 1);
    }
    check_not_terminated(facts, run, facts.machine()?)?;
    let has_started =
        facts.has_log()? || *facts.of_run.has_partial_log.or_observe(Fact::PartialLog)?;
    if is_overdue {
        update(run, |run| {
            run.time_out(
                facts.now,
                timeout_failure(run, has_started, facts.now),
                has_started,
            )
        })
    } else if !has_started && may_resend && age >= STARTS_WITHIN {
        update(run, Run::command_lost)
    } else {
        update(run, |run| run.command_checked(facts.now))
    }
}

/// A command that was given up for lost may have been running all along, so any of them can bring the verdict.
fn take_any_result(facts: &Facts, run: &Run, latest: &str, may_resend: bool) -> Flow {
    for command in &run.commands {
        let Some(ended) = facts
            .invocation(command)?
            .filter(|invocation| invocation.status != CommandStatus::Underway)
        else {
            continue;
        };
        let result = RunResult::from_command(ended);
        if command == latest && ended.never_arrived() && may_resend {
            return update(run, Run::command_lost);
        }
        if command != latest && result.started.is_none() {
            return update(run, |run| run.commands.retain(|other| other != command));
        }
        // If the runner never started, there is no log, and nothing on the instance that could send one.
        let runner_ran = result.started.is_some() || ended.status != CommandStatus::Failed;
        let collect_log = runner_ran && !result.log_uploaded;
        return update(run, |run| {
            run.take_result(facts.now, command, result, collect_log)
        });
    }
    Continue(())
}

fn timeout_failure(run: &Run, has_started: bool, now: Time) -> Failure {
    let waited = time::show(run.times.sent.map_or(0, |sent| time::between(sent, now)));
    if has_started {
        let message = format!(
            "the steps began, but no verdict came in {waited}; the log shows how far they got"
        );
        Failure {
            blame: Blame::Release,
            ..Failure::new(Code::RunTimeout, message)
        }
    } else {
        let message = format!(
            "SSM accepted the command, but no sign of it came in {waited}; check the agent's log"
        );
        Failure::new(Code::CommandLost, message)
    }
}
