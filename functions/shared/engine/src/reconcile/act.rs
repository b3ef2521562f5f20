//! Carries out the effects that `decide` asks for, and notes in the facts how each went.

use fitout_core::{
    aws::{LifecycleAction, LifecycleActionResult, Tags},
    decide::{
        fallback,
        instance::{Effect, HookReply, Known},
    },
    records::{Outcome, ReleaseHistory, keys},
    time::Time,
    wire::Failure,
};
use tracing::{info, warn};

use super::reconciler::Reconciler;
use crate::{
    Error, Result, alerts,
    cloud::{Cloud, CloudResult, ErrorKind},
    error::or_rejection,
    once, store, turns,
};

impl<C: Cloud> Reconciler<'_, C> {
    pub(super) async fn act(&mut self, effect: Effect) -> Result<()> {
        // Saving first proves that this reconcile has won any race for the record, so that its run is the real one.
        if matches!(
            effect,
            Effect::Tag(_)
                | Effect::AskForTurn
                | Effect::AskToLeave(_)
                | Effect::SuspendHealthChecks(_)
                | Effect::AskForOnce
                | Effect::GiveBackOnce
                | Effect::LeaveRoster
                | Effect::CollectLog
                | Effect::Cancel
                | Effect::Complete(..)
                | Effect::Alert(_)
        ) {
            self.save().await?;
        }
        match effect {
            Effect::Heartbeat(action) => {
                let reply = self.hook_reply(self.cloud.heartbeat(&action).await);
                self.facts.of_run.heartbeats.push((action, reply));
            }
            Effect::Tag(tags) => self.tag(tags).await,
            Effect::ClaimIndex => {
                self.facts.of_run.cluster = Known::Is(match self.claim_index().await {
                    Err(Error::Unreadable(unreadable)) => Err(unreadable),
                    cluster => Ok(cluster?),
                });
            }
            Effect::UpdateRosters => {
                self.facts.of_run.rosters = Known::Is(self.update_rosters().await?)
            }
            Effect::LeaveRoster => {
                self.facts.of_run.unlisted = Known::Is(self.leave_roster().await?)
            }
            Effect::AskForOnce => {
                let release = self.release().await?;
                self.facts.of_run.once =
                    Known::Is(once::ask(self.cloud, self.run(), release.group()?.group).await?);
            }
            Effect::GiveBackOnce => {
                // With its release gone there is nothing to note, and its right lapses by itself.
                if let Ok(release) = or_rejection(self.release().await)? {
                    once::give_back(self.cloud, self.run(), release.group()?.group).await?;
                }
                self.update_run(|run| run.holds_once = false);
            }
            Effect::AskForTurn => {
                self.facts.of_run.health = Known::NotYet;
                self.facts.of_run.turn =
                    Known::Is(turns::ask(self.snapshot.engine, self.run()).await?)
            }
            Effect::AskToLeave(targets) => {
                self.facts.of_run.leave = Known::Is(
                    turns::ask_to_leave(self.snapshot.engine, self.run(), &targets).await?,
                )
            }
            Effect::SuspendHealthChecks(asg) => {
                self.facts.of_run.has_suspended = Known::Is(self.suspend_health_checks(&asg).await?)
            }
            Effect::CallTargets(call) => self.call_targets(call).await?,
            Effect::Send(claimed) => match self.send(*claimed).await {
                // No job can be made of this release, however often it is tried.
                Err(Error::Rejected(rejection)) => {
                    let now = self.facts.now;
                    let failure = Failure::new(
                        rejection.code,
                        format!("{}; {}", rejection.message, rejection.help),
                    );
                    self.update_run(|run| run.conclude(now, Outcome::Failed, Some(failure)));
                }
                sent => sent?,
            },
            Effect::Prefetch => {
                self.facts.of_run.prefetch_tried = true;
                if let Err(error) = self.prefetch().await {
                    info!(instance = %self.facts.instance, %error, "could not have the release downloaded early");
                }
            }
            Effect::CollectLog => {
                self.facts.of_run.send_tried = true;
                if let Err(error) = self.collect_log().await {
                    warn!(instance = %self.facts.instance, %error, "could not ask for the log");
                }
            }
            Effect::Cancel => self.cancel_commands().await,
            Effect::ReserveHold(until) => {
                turns::give_back(self.cloud, self.run()).await?;
                self.stop_deployment().await?;
                self.facts.of_run.may_hold = Known::Is(self.reserve_hold(until).await?)
            }
            Effect::Complete(action, answer) => self.complete(action, answer).await,
            Effect::Close => self.close().await?,
            Effect::Alert(alert) => {
                self.facts.of_run.alert_tried = true;
                if let Err(error) = alerts::send(self.snapshot.engine, alert).await {
                    warn!(instance = %self.facts.instance, %error, "could not send an alert");
                }
            }
        }
        Ok(())
    }

    fn hook_reply(&mut self, result: CloudResult) -> HookReply {
        let Err(error) = result else {
            return HookReply::Accepted;
        };
        if error.kind != ErrorKind::NotFound {
            warn!(instance = %self.facts.instance, %error, "a call failed");
        }
        match error.kind {
            // The call is refused if the group or its hook has been deleted.
            ErrorKind::NotFound | ErrorKind::Refused => HookReply::NoAction,
            ErrorKind::Denied => {
                self.facts.of_run.denial = error.to_string();
                HookReply::Denied
            }
            _ => HookReply::Unknown,
        }
    }

    async fn tag(&mut self, tags: Tags) {
        let instance = self.facts.instance.clone();
        match self.cloud.tag(std::slice::from_ref(&instance), &tags).await {
            // Writing the same tags again is harmless, so noting them is not worth a write of its own.
            Ok(()) => {
                if let Some(record) = self.record_mut().filter(|record| record.run.is_open()) {
                    record.run.written_tags = tags.clone();
                }
            }
            Err(error) => warn!(%instance, %error, "a call failed"),
        }
        self.facts.of_run.tags_tried.push(tags);
    }

    async fn cancel_commands(&mut self) {
        for command in self.run().commands.clone() {
            self.facts.of_run.cancels_tried.push(command.clone());
            let may_work_later = self
                .cloud
                .cancel(&command)
                .await
                .is_err_and(|error| error.is_transient());
            if !may_work_later {
                self.update_run(|run| run.commands.retain(|other| *other != command));
            }
        }
    }

    async fn reserve_hold(&self, until: Time) -> Result<bool> {
        let release = self.release().await?;
        let group = release.group()?;
        let run = &self.run().id;
        let reserve = |history: Option<ReleaseHistory>| {
            let mut history = history.unwrap_or_default();
            fallback::reserve_hold(&mut history, run, until, group.group, self.facts.now);
            Ok(history)
        };
        let history = or_rejection(
            store::update(self.cloud, &keys::release_history(group.name), reserve).await,
        )?;
        Ok(history.is_ok_and(|history| history.holds.contains_key(run)))
    }

    async fn complete(&mut self, action: LifecycleAction, answer: LifecycleActionResult) {
        // A failure is counted before the answer if possible, so that the replacement already gets any fallback.
        if self
            .facts
            .record()
            .is_some_and(|record| record.run.failure().is_some())
        {
            self.count_run().await.ok();
        }
        let reply = self.hook_reply(self.cloud.complete(&action, answer).await);
        info!(instance = %action.instance, hook = action.hook, %answer, ?reply, "answered");
        self.facts.of_run.completions.push((action, reply));
    }
}
