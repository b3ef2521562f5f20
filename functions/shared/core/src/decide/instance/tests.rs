//! One decision at a time. tests/sim runs whole histories.

use std::sync::Arc;

use super::*;
use crate::{
    Code,
    aws::{Asg, CommandStatus, Hook, Invocation, LifecycleActionResult, Stack, Transition},
    decide::release::ReleaseSelection,
    format::Unreadable,
    records::{InstanceRecord, Outcome, RunKind},
    samples::{self, at},
    time::Seconds,
    wire::{HookEvent, Trigger},
};

/// Every fact about a healthy instance of a group with these settings, as its timer would find them.
fn facts(run: Option<Run>, settings: &str, now: Seconds) -> Facts {
    let stack = Stack {
        name: "fitout".into(),
        account: String::new(),
        region: String::new(),
    };
    let mut facts = Facts::new(
        stack,
        at(now),
        0,
        samples::instance(1),
        Trigger::Sweep { marker: None },
    );
    let waits = run.as_ref().is_none_or(|run| run.pending_action.is_some());
    let mut fleet = samples::fleet(&[(1, if waits { "Pending:Wait" } else { "InService" })]);
    facts.is_timer = run.is_some();
    facts.record = Ok(run.map(|mut run| {
        run.written_tags = run.wanted_tags();
        InstanceRecord::with_run(None, run)
    }));
    facts.member = Known::Is(fleet.members().next().cloned());
    facts.machine = Known::Is(fleet.machines.remove(&facts.instance));
    facts.queue_depth = Known::Is(0);
    let known = &mut facts.of_run;
    known.asg = Known::Is(fleet.asgs.pop());
    known.hooks = Known::Is(vec![Hook {
        name: "fitout-launch".into(),
        transition: Transition::Launch,
        heartbeat_timeout: 300,
        global_timeout: 30_000,
        default: LifecycleActionResult::Abandon,
    }]);
    let selection = ReleaseSelection {
        release: samples::digest(),
        group: "web".into(),
        published: at(0),
        fallback: false,
    };
    known.selection = Known::Is(Ok(selection));
    known
        .releases
        .insert(samples::digest(), Ok(Arc::new(samples::release(settings))));
    known.current = Known::Is(None);
    known.history = Known::Is(Default::default());
    known.agent_online = Known::Is(true);
    known.has_log = Known::Is(false);
    known.has_partial_log = Known::Is(false);
    facts
}

/// The first decision that is not an update, which is applied as the engine would. Tags are written.
fn settle(facts: &mut Facts) -> Decision {
    for _ in 0..20 {
        match decide(facts) {
            Decision::Update(run) => facts.update_run(*run),
            Decision::Act(Effect::Tag(tags)) => {
                let run = &mut facts.record.as_mut().unwrap().as_mut().unwrap().run;
                run.written_tags = tags;
            }
            decision => return decision,
        }
    }
    panic!("the run never settled");
}

/// The decision's name, and its effect's if it has one.
fn name(decision: &Decision) -> String {
    let text = match decision {
        Decision::Act(Effect::Complete(_, answer)) => answer.to_string(),
        Decision::Act(effect) => format!("{effect:?}"),
        decision => format!("{decision:?}"),
    };
    text.chars().take_while(char::is_ascii_alphabetic).collect()
}

fn code(facts: &Facts) -> Option<Code> {
    Some(facts.record()?.run.failure()?.code.clone())
}

type Change = fn(&mut Facts);

fn detach(facts: &mut Facts) {
    facts.of_run.asg = Known::Is(Some(Asg::default()));
}

fn leave_group(facts: &mut Facts) {
    facts.member = Known::Is(None);
}

#[test]
fn an_event_begins_a_run_only_if_aws_bears_it_out() {
    let cases: [(Change, Seconds, &str); 7] = [
        (|_| {}, 1, "Send"),
        (|_| {}, 200, "Heartbeat"),
        (|facts| facts.member = Known::NotYet, 1, "Observe"),
        (leave_group, 1, "Requeue"),
        (leave_group, 31, "Done"),
        (|facts| facts.of_run.hooks = Known::Is(vec![]), 31, "Done"),
        (detach, 1, "Alert"),
    ];
    for (number, (change, now, expected)) in cases.into_iter().enumerate() {
        let mut facts = facts(None, "", now);
        let event = HookEvent {
            time: at(0),
            asg: "web".into(),
            transition: Transition::Launch,
            token: "t".into(),
            destination: None,
        };
        facts.trigger = Trigger::Hook(event);
        change(&mut facts);
        assert_eq!(name(&settle(&mut facts)), expected, "case {number}");
    }
}

#[test]
fn a_command_is_sent_only_when_all_is_ready() {
    let cases: [(&str, Change, &str, Option<Code>); 6] = [
        ("", |_| {}, "Send", None),
        (
            "",
            |facts| facts.of_run.agent_online = Known::Is(false),
            "Wait",
            None,
        ),
        ("cluster = { size = 2 }", |_| {}, "ClaimIndex", None),
        ("", detach, "ABANDON", Some(Code::NotAttached)),
        ("", leave_group, "Close", Some(Code::InstanceMovedOn)),
        (
            "",
            |facts| facts.machine = Known::Is(None),
            "ABANDON",
            Some(Code::InstanceUntagged),
        ),
    ];
    for (number, (settings, change, expected, failure)) in cases.into_iter().enumerate() {
        let mut facts = facts(Some(samples::run(RunKind::Launch)), settings, 70);
        change(&mut facts);
        assert_eq!(name(&settle(&mut facts)), expected, "case {number}");
        assert_eq!(code(&facts), failure, "case {number}");
    }
}

#[test]
fn a_release_that_is_too_new_leaves_a_launch_time_for_a_rollback_and_then_fails_it() {
    let cases = [
        (RunKind::Launch, 70, "Wait", None),
        (RunKind::Launch, 601, "ABANDON", Some(Code::NewerFormat)),
        (RunKind::Terminate, 1, "CONTINUE", Some(Code::NewerFormat)),
    ];
    for (kind, now, expected, failure) in cases {
        let mut run = samples::run(kind);
        run.times.last_heartbeat = at(now);
        let mut facts = facts(Some(run), "", now);
        let unreadable = Unreadable::Unknown {
            key: "release".into(),
            what: "drain".into(),
        };
        facts
            .of_run
            .releases
            .insert(samples::digest(), Err(unreadable.clone().into()));
        facts.of_run.selection = Known::Is(Err(unreadable.into()));
        assert_eq!(name(&settle(&mut facts)), expected, "at {now}");
        assert_eq!(code(&facts), failure, "at {now}");
    }
}

#[test]
fn ssms_word_on_a_command_decides_what_follows() {
    let whole =
        r#"fitout-result: {"format": 1, "log_uploaded": true, "started": "2026-01-01T00:00:00Z"}"#;
    let cases = [
        (CommandStatus::Underway, "", "", "Wait"),
        (CommandStatus::Success, "", whole, "CONTINUE"),
        (CommandStatus::Success, "", "", "CollectLog"),
        (CommandStatus::Failed, "", whole, "ABANDON"),
        (CommandStatus::Failed, "", "", "ABANDON"),
        (CommandStatus::TimedOut, "Undeliverable", "", "Send"),
    ];
    for (status, details, stdout, expected) in cases {
        let mut facts = facts(Some(samples::running(RunKind::Launch)), "", 100);
        let invocation = Invocation {
            status,
            details: details.into(),
            exit_code: None,
            stdout: stdout.into(),
            stderr: String::new(),
        };
        facts
            .of_run
            .invocations
            .insert(samples::COMMAND.into(), Some(invocation));
        assert_eq!(
            name(&settle(&mut facts)),
            expected,
            "{status:?} {details} {stdout}"
        );
    }
}

#[test]
fn on_failure_applies_only_to_a_failed_launch() {
    let cases = [
        (RunKind::Launch, true, "hold", Known::NotYet, "CONTINUE"),
        (RunKind::Launch, false, "abandon", Known::NotYet, "ABANDON"),
        (
            RunKind::Launch,
            false,
            "continue",
            Known::NotYet,
            "CONTINUE",
        ),
        (RunKind::Launch, false, "hold", Known::NotYet, "ReserveHold"),
        (RunKind::Launch, false, "hold", Known::Is(true), "Alert"),
        (RunKind::Launch, false, "hold", Known::Is(false), "ABANDON"),
        (
            RunKind::Terminate,
            false,
            "abandon",
            Known::NotYet,
            "CONTINUE",
        ),
        (samples::rerun(), false, "hold", Known::NotYet, "Close"),
    ];
    for (number, (kind, ok, policy, may_hold, expected)) in cases.into_iter().enumerate() {
        let mut facts = facts(
            Some(samples::ended(kind, ok)),
            &format!("on_failure = '{policy}'"),
            20,
        );
        facts.of_run.may_hold = may_hold;
        assert_eq!(name(&settle(&mut facts)), expected, "case {number}");
    }
}

#[test]
fn good_steps_are_a_success_only_if_the_instance_was_let_in() {
    let cases: [(HookReply, Change, Outcome); 4] = [
        (HookReply::Accepted, |_| {}, Outcome::Succeeded),
        (
            HookReply::NoAction,
            |facts| {
                facts.member = Known::Is(
                    samples::fleet(&[(1, "InService")])
                        .members()
                        .next()
                        .cloned(),
                )
            },
            Outcome::Succeeded,
        ),
        (HookReply::NoAction, leave_group, Outcome::Cancelled),
        (
            HookReply::Denied,
            |facts| facts.of_run.alert_tried = true,
            Outcome::Failed,
        ),
    ];
    for (reply, change, outcome) in cases {
        let run = samples::ended(RunKind::Launch, true);
        let action = run.lifecycle_action().unwrap();
        let mut facts = facts(Some(run), "", 60);
        facts.of_run.completions.push((action, reply));
        change(&mut facts);
        settle(&mut facts);
        assert_eq!(
            facts.record().unwrap().run.outcome(),
            Some(outcome),
            "{reply:?}"
        );
    }
}

#[test]
fn a_heartbeat_is_due_around_half_of_the_hooks_timeout() {
    for (now, expected) in [(119, "Observe"), (180, "Heartbeat")] {
        let mut facts = facts(Some(samples::running(RunKind::Launch)), "", now);
        assert_eq!(name(&settle(&mut facts)), expected, "at {now}");
    }
}
