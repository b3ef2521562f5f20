//! What a group's runs say about its releases: which are good, when to fall back to one of those, and when
//! scheduled reruns are to stop carrying one.

use std::collections::BTreeSet;

use super::boots;
use crate::{
    Digest, RunId,
    config::Group,
    records::{
        FailingRelease, FailingUpgrade, Outcome, ReleaseHistory, Run, RunKind, ServedRelease,
    },
    time::Time,
    wire::Blame,
};

/// Enough that a rollback of a few steps finds its release still known to be good.
const GOOD_RELEASES_KEPT: usize = 20;
/// One failure may be the instance's own trouble. A cluster cannot afford a second, and pauses at its first.
const FAILED_UPGRADES_BEFORE_PAUSE: usize = 2;

/// What a group could fall back to from the current publication.
#[derive(Default)]
pub struct Alternatives {
    /// The time of that publication. Failures under an earlier one no longer matter.
    pub published: Option<Time>,
    pub served: Option<Digest>,
    pub launched: Option<Digest>,
}

fn is_releases_fault(run: &Run) -> bool {
    run.outcome() == Some(Outcome::Failed)
        && run
            .failure()
            .is_some_and(|failure| failure.blame == Blame::Release)
}

/// Whether `count_run` needs the `Alternatives` for this run, which cost reads.
pub fn is_failed_launch(run: &Run) -> bool {
    // An instance that is tried again counts once, by its last run.
    run.kind.is_launch() && is_releases_fault(run) && run.successor().is_none()
}

/// Whether `count_run` can have anything to note of this run.
pub fn is_counted(run: &Run) -> bool {
    run.release.is_some() && (run.kind.is_launch() || run.kind.is_whole())
}

/// Whether the run is one of the failures that lead, or have led, to a fallback.
pub fn counts_toward_fallback(history: &ReleaseHistory, run: &Run) -> bool {
    is_failed_launch(run)
        && !run.fallback
        && history
            .failing
            .as_ref()
            .is_some_and(|failing| Some(failing.published) == run.published)
}

/// Adds a run that has ended to its group's history. Adding it again changes nothing.
pub fn count_run(
    history: &mut ReleaseHistory,
    run: &Run,
    group: &Group,
    alternatives: &Alternatives,
) {
    history.holds.remove(&run.id);
    boots::note(history, run);
    let Some((release, published)) = run.release.as_ref().zip(run.published) else {
        return;
    };
    if run.upgrade {
        count_upgrade(history, run, release, published, group);
    }
    // The warm steps may be only a part of the release.
    if run.outcome() == Some(Outcome::Succeeded) && run.kind.is_whole() && run.kind != RunKind::Warm
    {
        count_success(history, run, release, published);
    }
    if is_failed_launch(run)
        && group.fallback_after > 0
        && alternatives.published == Some(published)
    {
        let limit = group.fallback_after as usize;
        if run.fallback {
            count_failed_fallback(history, &run.id, release, limit, alternatives);
        } else {
            count_failure(history, &run.id, release, published, limit, alternatives);
        }
    }
}

/// Runs end in any order, so a release takes its place by when it was published.
fn note_served(served: &mut Vec<ServedRelease>, release: &Digest, published: Time) {
    let published = served
        .iter()
        .filter(|other| other.release == *release)
        .fold(published, |latest, other| latest.max(other.published));
    served.retain(|other| other.release != *release);
    let place = served.partition_point(|other| other.published > published);
    let release = release.clone();
    served.insert(place, ServedRelease { release, published });
    served.truncate(GOOD_RELEASES_KEPT);
}

/// A slow launch of an older publication must not displace a newer good one.
fn note_launched(history: &mut ReleaseHistory, release: &Digest, published: Time) {
    let known_good = &mut history.known_good;
    if history.newest_good_published < Some(published) {
        known_good.retain(|other| other != release);
        known_good.insert(0, release.clone());
        history.newest_good_published = Some(published);
    } else if !known_good.contains(release) {
        known_good.insert(known_good.len().min(1), release.clone());
    }
    known_good.truncate(GOOD_RELEASES_KEPT);
}

fn count_success(history: &mut ReleaseHistory, run: &Run, release: &Digest, published: Time) {
    // A rerun does not show that a release can provision a new instance.
    let is_launch = run.kind == RunKind::Launch;
    if run.fallback {
        if is_launch && !history.known_good.contains(release) {
            history.known_good.insert(0, release.clone());
            history.known_good.truncate(GOOD_RELEASES_KEPT);
        }
        return;
    }
    note_served(&mut history.served, release, published);
    if is_launch {
        note_launched(history, release, published);
        history
            .failing
            .take_if(|failing| failing.release == *release);
    }
}

fn count_failure(
    history: &mut ReleaseHistory,
    run: &RunId,
    release: &Digest,
    published: Time,
    limit: usize,
    alternatives: &Alternatives,
) {
    if history.known_good.contains(release)
        || history
            .failing
            .as_ref()
            .is_some_and(|failing| failing.published > published)
    {
        return;
    }
    history
        .failing
        .take_if(|failing| failing.published < published || alternatives.served.is_none());
    if alternatives.served.is_none() {
        return;
    }
    let failing = history.failing.get_or_insert_with(|| FailingRelease {
        release: release.clone(),
        published,
        failures: BTreeSet::new(),
        fallback: None,
        fallback_failures: BTreeSet::new(),
    });
    if failing.fallback.is_none() {
        failing.failures.insert(run.clone());
        if failing.failures.len() >= limit {
            failing.fallback = alternatives.served.clone();
        }
    }
}

/// A release that has only been rerun may be unable to launch too. The group then goes on to one that has launched.
fn count_failed_fallback(
    history: &mut ReleaseHistory,
    run: &RunId,
    release: &Digest,
    limit: usize,
    alternatives: &Alternatives,
) {
    if let Some(launched) = &alternatives.launched
        && !history.known_good.contains(release)
        && let Some(failing) = &mut history.failing
        && failing.fallback.as_ref() == Some(release)
    {
        failing.fallback_failures.insert(run.clone());
        if failing.fallback_failures.len() >= limit {
            failing.fallback = Some(launched.clone());
        }
    }
}

fn count_upgrade(
    history: &mut ReleaseHistory,
    run: &Run,
    release: &Digest,
    published: Time,
    group: &Group,
) {
    let failing = &mut history.failing_upgrade;
    if failing
        .as_ref()
        .is_some_and(|failing| failing.published > published)
    {
        return;
    }
    if run.outcome() == Some(Outcome::Succeeded) {
        failing.take_if(|failing| failing.release == *release);
    } else if is_releases_fault(run) {
        failing.take_if(|failing| failing.published != published || failing.release != *release);
        let failing = failing.get_or_insert_with(|| FailingUpgrade {
            release: release.clone(),
            published,
            instances: BTreeSet::new(),
            paused: false,
        });
        if !failing.paused {
            failing.instances.insert(run.instance.clone());
            failing.paused = group.cluster_size.is_some()
                || failing.instances.len() >= FAILED_UPGRADES_BEFORE_PAUSE;
        }
    }
}

/// Takes a place to hold a failed instance, if one is free. `max_held` keeps a bad release from tying up a group.
pub fn reserve_hold(
    history: &mut ReleaseHistory,
    run: &RunId,
    until: Time,
    group: &Group,
    now: Time,
) {
    history.holds.retain(|_, until| *until > now);
    if history.holds.len() < group.max_held as usize {
        history.holds.entry(run.clone()).or_insert(until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{self, at};

    /// `a+` is a launch of release a that succeeded, and `b-` one of the later release b that failed. A capital
    /// letter is a rerun that upgrades an instance, and `a!` a launch that failed on the fallback a.
    fn history_after(runs: &str, settings: &str) -> ReleaseHistory {
        let mut history = ReleaseHistory::default();
        let mut published = at(0);
        for (number, word) in (0..).zip(runs.split(' ')) {
            let name = word[..1].to_ascii_lowercase();
            let is_rerun = name != word[..1];
            let kind = if is_rerun {
                samples::rerun()
            } else {
                RunKind::Launch
            };
            let mut run = samples::ended(kind, word.ends_with('+'));
            run.id = RunId::new(at(0), number);
            run.instance = samples::instance(number);
            run.upgrade = is_rerun;
            run.fallback = word.ends_with('!');
            run.release = Some(Digest::of(&name));
            let own = at(name.as_bytes()[0].into());
            published = published.max(own);
            run.published = Some(if run.fallback { published } else { own });
            let best = |releases: &[Digest]| {
                releases
                    .iter()
                    .find(|other| run.release.as_ref() != Some(other))
                    .cloned()
            };
            let served: Vec<_> = history.served.iter().map(|it| it.release.clone()).collect();
            let alternatives = Alternatives {
                published: Some(published),
                served: best(&served),
                launched: best(&history.known_good),
            };
            for _ in 0..2 {
                count_run(&mut history, &run, &samples::group(settings), &alternatives);
            }
        }
        history
    }

    #[test]
    fn a_group_falls_back_only_from_a_release_that_never_launched_to_one_that_served() {
        let cases = [
            ("a+ b-", None),
            ("a+ b- b-", Some("a")),
            ("a- a- a-", None),
            ("a+ b+ b- b-", None),
            ("a+ b- b- b+", None),
            ("a+ b- c-", None),
            ("b+ a+ c- c-", Some("b")),
            ("a+ c- b- b-", None),
            ("A+ b- b-", Some("a")),
            ("a+ B+ b- b-", Some("a")),
            ("a+ B+ c- c- b!", Some("b")),
            ("a+ B+ c- c- b! b!", Some("a")),
            ("a+ b+ c- c- b! b!", Some("b")),
        ];
        for (runs, expected) in cases {
            let fallback = history_after(runs, "fallback_after = 2")
                .failing
                .and_then(|failing| failing.fallback);
            assert_eq!(fallback, expected.map(Digest::of), "{runs}");
        }
    }

    #[test]
    fn scheduled_reruns_pause_after_failed_upgrades_in_a_row() {
        let cases = [
            ("B-", "", false),
            ("B-", "cluster = { size = 3 }", true),
            ("B- B-", "", true),
            ("B- B+ B-", "", false),
            ("B- B- B+", "", false),
            ("A- B-", "", false),
        ];
        for (runs, settings, is_paused) in cases {
            let history = history_after(runs, settings);
            assert_eq!(
                history.paused_upgrade(at(b'b'.into())).is_some(),
                is_paused,
                "{runs} {settings}"
            );
        }
    }

    #[test]
    fn a_hold_takes_a_place_until_it_ends() {
        let mut history = ReleaseHistory::default();
        let places = [(1, 0), (2, 50), (3, 100)].map(|(number, now)| {
            let run = RunId::new(at(0), number);
            reserve_hold(
                &mut history,
                &run,
                at(now + 100),
                &samples::group("max_held = 1"),
                at(now),
            );
            history.holds.contains_key(&run)
        });
        assert_eq!(places, [true, false, true]);
    }
}
