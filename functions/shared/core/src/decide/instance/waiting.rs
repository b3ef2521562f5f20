//! How a run waits for something that it needs before its command.

use super::{
    decision::{Flow, fail, update},
    facts::Facts,
    prefetch::prefetch,
    schedule::{backoff, poll_until},
};
use crate::{
    Code,
    records::{Run, Stage, Waiting},
    time::{self, Seconds},
};

/// Polls until the time for `waiting` is up, and then fails with `code` and `advice`.
pub(super) fn wait<T>(
    facts: &Facts,
    run: &Run,
    waiting: Waiting,
    pause: Seconds,
    code: Code,
    advice: &str,
) -> Flow<T> {
    let until = waiting.until();
    keep_waiting(facts, run, waiting, code, advice)?;
    poll_until(
        facts,
        run,
        pause.max(backoff(facts, run.times.began)),
        until,
    )
}

/// All of `wait` but the pause.
pub(super) fn keep_waiting(
    facts: &Facts,
    run: &Run,
    waiting: Waiting,
    code: Code,
    advice: &str,
) -> Flow {
    if facts.now >= waiting.until() {
        let waited = time::show(time::between(run.times.began, facts.now));
        return fail(
            run,
            facts.now,
            code,
            format!("gave up after {waited} waiting for {waiting}. {advice}"),
        );
    }
    if !matches!(run.stage(), Stage::Preparing { waiting: Some(noted) } if *noted == waiting) {
        return update(run, |run| run.wait_for(waiting));
    }
    prefetch(facts, run)
}
