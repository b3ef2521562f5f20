//! From a verdict to a closed run: the log, the group's `on_failure`, and the hook's answer.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    decision::{Decided, Decision, Effect, Flow, act, update},
    denial,
    facts::{Facts, HookReply},
    membership::{check_in_place, drop_refused_token},
    peers::catch_up,
    release::{check_not_withdrawn, is_withdrawn},
    schedule::{MIN_RETRY_PAUSE, backoff, poll, wake_at, wake_in},
    tags::{has_written_tags, update_tags},
};
use crate::{
    Code,
    aws::LifecycleActionResult,
    config::OnFailure,
    decide::alerts::Alert,
    records::{Outcome, Run, RunKind},
    time::{self, MINUTE, Seconds, Time},
    wire::{Resolution, Trigger},
};

/// The runtime is on the instance already, so fetching a log takes seconds if it works at all.
const COLLECT_WITHIN: Seconds = 45;
/// How long a run stays open to write its tags and cancel its commands. The next run cannot begin meanwhile.
const TIDY_WITHIN: Seconds = 30;
/// Peers learn of new outputs only through a tag, so that one is tried for longer.
const SHARE_WITHIN: Seconds = 3 * MINUTE;
/// A held instance's tags are how people find it, so a failed write is tried again this soon.
const TAG_RETRY_PAUSE: Seconds = 5;
/// A completion that finds no action while the instance still waits is tried again for this long. After that,
/// the action is taken to be answered, and the wait to be for another tool's hook.
const ANSWER_WITHIN: Seconds = 10 * MINUTE;
/// After this long, "no action" is not a transient reply, so the token is taken to be wrong.
const TOKEN_SUSPECT_AFTER: Seconds = 10;
/// A denied completion is tried again for this long before it fails the run, in case a tag or a policy has yet
/// to reach IAM.
const DENIAL_MAY_PASS: Seconds = 15;
/// SSM lists a command within this time of accepting it, if it did accept it.
const LISTED_WITHIN: Seconds = 10;

fn concluded_at(facts: &Facts, run: &Run) -> Time {
    run.verdict().map_or(facts.now, |verdict| verdict.at)
}

pub(super) fn collecting(facts: &Facts, run: &Run, asked: Option<Time>) -> Decided {
    let until = time::after(concluded_at(facts, run), COLLECT_WITHIN)
        .min(run.answer_deadline())
        .min(run.times.deadline);
    // Only an instance that is about to be destroyed is kept waiting for its log.
    let will_live = run.outcome() == Some(Outcome::Succeeded) && run.kind != RunKind::Terminate;
    if facts.now >= until || (asked.is_some() && (will_live || facts.has_log()?)) {
        return update(run, Run::stop_collecting);
    }
    if asked.is_none() && !facts.of_run.send_tried {
        return act(Effect::CollectLog);
    }
    wake_in(facts, run, MIN_RETRY_PAUSE)
}

fn answer(run: &Run, answer: LifecycleActionResult) -> Decided {
    update(run, |run| run.choose_answer(answer))
}

pub(super) fn apply_failure_policy(facts: &Facts, run: &Run) -> Decided {
    if run.pending_action.is_none() || run.has_moved_on() {
        return update(run, Run::close_unanswered);
    }
    if !run.kind.is_launch() {
        return answer(run, LifecycleActionResult::Continue);
    }
    if run.outcome() == Some(Outcome::Succeeded) {
        check_not_withdrawn(facts, run)?;
    }
    // Whatever `on_failure` says, an instance with part of a withdrawn release is of no use.
    if run.outcome() == Some(Outcome::Cancelled) || (run.sends() > 0 && is_withdrawn(facts, run)?) {
        return answer(run, LifecycleActionResult::Abandon);
    }
    if let Some(successor) = catch_up(facts, run)? {
        return hand_over(facts, run, successor);
    }
    if run.outcome() != Some(Outcome::Failed) {
        return answer(run, LifecycleActionResult::Continue);
    }
    let is_gone = run.has_code(Code::InstanceGone);
    let group = if is_gone { None } else { facts.group_of(run)? };
    match group {
        Some(group) if group.on_failure == OnFailure::Continue => {
            answer(run, LifecycleActionResult::Continue)
        }
        Some(group) if group.on_failure == OnFailure::Hold => {
            let until =
                time::after(concluded_at(facts, run), group.hold_for).min(run.answer_deadline());
            if until > facts.now && *facts.of_run.may_hold.or_act(Effect::ReserveHold(until))? {
                update(run, |run| run.hold(until))
            } else {
                answer(run, LifecycleActionResult::Abandon)
            }
        }
        _ => answer(run, LifecycleActionResult::Abandon),
    }
}

fn hand_over<T>(facts: &Facts, run: &Run, successor: RunKind) -> Flow<T> {
    check_in_place(facts, run)?;
    update(run, |run| run.hand_over(successor))
}

pub(super) fn held(facts: &Facts, run: &Run, until: Time) -> Decided {
    // A retry that fails at once is not the run that the request was about.
    if let Trigger::Resolve(resolution) = facts.trigger
        && run.times.began != facts.now
    {
        return match resolution {
            Resolution::Continue => answer(run, LifecycleActionResult::Continue),
            Resolution::Abandon => answer(run, LifecycleActionResult::Abandon),
            Resolution::Retry if run.kind == RunKind::Warm => hand_over(facts, run, RunKind::Warm),
            Resolution::Retry => hand_over(facts, run, RunKind::Launch),
        };
    }
    if facts.now >= until {
        return answer(run, LifecycleActionResult::Abandon);
    }
    update_tags(facts, run)?;
    facts.alert(Alert::held(run))?;
    if has_written_tags(run) {
        wake_at(facts, run, until)
    } else {
        wake_in(facts, run, TAG_RETRY_PAUSE)
    }
}

pub(super) fn answering(facts: &Facts, run: &Run) -> Decided {
    let (Some(action), Some(answer)) = (run.lifecycle_action(), run.answer()) else {
        return update(run, Run::close_unanswered);
    };
    update_tags(facts, run)?;
    // Without a token, a late completion could answer a later action of the same hook.
    if action.token.is_none() {
        check_in_place(facts, run)?;
    }
    let since = concluded_at(facts, run).max(run.times.last_heartbeat);
    let has_expired = run
        .pending_action
        .as_ref()
        .is_some_and(|action| facts.now > action.expires);
    match facts.completion_reply(&action) {
        None => act(Effect::Complete(action, answer)),
        Some(HookReply::Accepted) => update(run, |run| run.answer_accepted(facts.now)),
        Some(HookReply::Denied) => answer_denied(facts, run),
        Some(HookReply::NoAction) => {
            answer_found_no_action(facts, run, time::between(since, facts.now))
        }
        Some(HookReply::Unknown) if has_expired => update(run, Run::close_unanswered),
        Some(HookReply::Unknown) => poll(facts, run, backoff(facts, since)),
    }
}

/// Either an earlier call got through and its reply was lost, or this one was refused transiently. The
/// instance's state says which.
fn answer_found_no_action(facts: &Facts, run: &Run, waited: Seconds) -> Decided {
    check_in_place(facts, run)?;
    if waited > ANSWER_WITHIN {
        return update(run, Run::close_unanswered);
    }
    if waited > TOKEN_SUSPECT_AFTER {
        drop_refused_token(facts, run)?;
    }
    poll(facts, run, (waited / 4).max(MIN_RETRY_PAUSE))
}

/// The run stays open until its hook has timed out. If it closed sooner and the permission was restored, the sweep
/// would take the open action for a new one, and run the steps again.
fn answer_denied(facts: &Facts, run: &Run) -> Decided {
    check_in_place(facts, run)?;
    denial::record(facts, run)?;
    let since = concluded_at(facts, run);
    let has_failed = run.outcome() == Some(Outcome::Failed);
    if !has_failed && time::between(since, facts.now) >= DENIAL_MAY_PASS {
        return update(run, |run| denial::overrule(facts, run));
    }
    // A heartbeat whose reply was lost may have got through at any time before the answer was denied.
    let silence = time::between(run.times.last_heartbeat.max(since), facts.now);
    if has_failed
        && run
            .pending_action
            .as_ref()
            .is_some_and(|action| silence > action.heartbeat_timeout)
    {
        return update(run, Run::close_unanswered);
    }
    poll(facts, run, MIN_RETRY_PAUSE * backoff(facts, since))
}

pub(super) fn closing(facts: &Facts, run: &Run) -> Decided {
    update_tags(facts, run)?;
    let since = run.times.answered.unwrap_or(concluded_at(facts, run));
    if time::between(since, facts.now) < TIDY_WITHIN {
        find_claimed_command(facts, run)?;
    }
    let has_work_left = !has_written_tags(run) || !run.commands.is_empty();
    let next_action_waits = matches!(facts.trigger, Trigger::Hook(_)) && !facts.is_timer;
    let is_unshared = run.has_given_outputs() && !has_written_tags(run);
    let patience = if is_unshared {
        SHARE_WITHIN
    } else {
        TIDY_WITHIN
    };
    if has_work_left && time::between(since, facts.now) < patience && !next_action_waits {
        return Break(Decision::Wait {
            until: time::after(facts.now, MIN_RETRY_PAUSE),
        });
    }
    act(Effect::Close)
}

/// Looks for a command whose sending went unanswered, so that it is cancelled like the run's others.
fn find_claimed_command(facts: &Facts, run: &Run) -> Flow {
    let Some(claimed) = run.unfound_claim else {
        return Continue(());
    };
    match facts.claimed_command()? {
        Some(command) => update(run, |run| {
            run.unfound_claim = None;
            run.commands.push(command.clone());
        }),
        None if time::between(claimed, facts.now) < LISTED_WITHIN => Break(Decision::Wait {
            until: time::after(facts.now, MIN_RETRY_PAUSE),
        }),
        None => Continue(()),
    }
}
