//! How soon a group's instances have their SSM agent up. AWS sends no event for that, so a launch has to ask, and it
//! asks every second only from just before the time that the quickest recent launch took.

use crate::{
    records::{QuickestBoot, ReleaseHistory, Run},
    time::{self, HOUR, Seconds, Time},
};

/// The longest pause before the agent is expected. One launch may lose this much when an image begins to boot faster.
pub(super) const EARLY_PAUSE: Seconds = 14;
/// A boot that is quicker by no more than this loses no time.
const MARGIN: Seconds = 2;
/// After this long a boot may have been that of another image.
const REMEMBERED_FOR: Seconds = 7 * 24 * HOUR;

fn quickest(history: &ReleaseHistory, now: Time) -> Option<Seconds> {
    let boot = history.quickest_boot.as_ref()?;
    (time::between(boot.at, now) < REMEMBERED_FOR).then_some(boot.seconds)
}

pub(super) fn agent_expected(history: &ReleaseHistory, run: &Run) -> Time {
    let seconds = quickest(history, run.times.began).unwrap_or(0);
    time::after(run.times.began, seconds.saturating_sub(MARGIN))
}

/// Noting a launch again changes nothing.
pub(super) fn note(history: &mut ReleaseHistory, run: &Run) {
    // A run whose agent was there at once has not waited for a boot.
    let Some((expected, seen)) = run.times.agent_expected.zip(run.times.agent_seen) else {
        return;
    };
    // The earlier it was found, the longer was the pause, and it has been there for half of that on average.
    let unobserved = time::between(seen, expected).min(EARLY_PAUSE / 2);
    let seconds = time::between(run.times.began, seen).saturating_sub(unobserved);
    if quickest(history, seen).is_none_or(|known| seconds < known) {
        history.quickest_boot = Some(QuickestBoot { seconds, at: seen });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{records::RunKind, samples};

    /// Notes a launch that begins so many days on, and returns after how long the next expects its agent.
    fn launch(history: &mut ReleaseHistory, day: Seconds, agent_after: Seconds) -> Seconds {
        let mut run = samples::run(RunKind::Launch);
        run.times.began = time::after(run.times.began, day * 24 * HOUR);
        run.times.agent_expected = Some(agent_expected(history, &run));
        run.times.agent_seen = Some(time::after(run.times.began, agent_after));
        note(history, &run);
        time::between(run.times.began, agent_expected(history, &run))
    }

    #[test]
    fn the_agent_is_expected_just_before_the_quickest_recent_boot() {
        let mut history = ReleaseHistory::default();
        for (why, day, agent_after, expected) in [
            ("the first", 0, 45, 43),
            ("a slower one", 1, 70, 43),
            ("one within the margin", 2, 45, 43),
            ("one that was there when it was expected", 3, 43, 41),
            ("one that was found after a long pause", 4, 30, 21),
            ("a slower one, when that is forgotten", 12, 60, 58),
        ] {
            assert_eq!(launch(&mut history, day, agent_after), expected, "{why}");
        }
    }
}
