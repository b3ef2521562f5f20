//! EventBridge, the queue and Lambda: what invokes the engine, and the loop that runs a history.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use fitout_core::{aws::Stack, wire::Request};
use fitout_engine::{Engine, cloud::Delivery};
use futures::{
    executor::LocalPool,
    future::{AbortHandle, Abortable},
    task::LocalSpawnExt,
};
use serde_json::{Value, json};

use crate::{
    connection::Connection,
    world::{Faults, Millis, SECOND, STACK, World},
};

// As infra/template.yaml sets them.
const VISIBILITY: Millis = 40 * SECOND;
const TIMEOUT: Millis = 30 * SECOND;
const BATCH: usize = 10;
const MAX_RECEIVES: u32 = 1000;
const CONCURRENCY: usize = 10;
const ACCOUNT: &str = "123456789012";
const REGION: &str = "eu-west-1";

pub(crate) enum Invocation {
    Batch(Vec<Delivery>),
    Request(Request),
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Each message's body, receives and time of becoming visible.
    pub(crate) messages: BTreeMap<u64, (String, u32, Millis)>,
    order: BTreeSet<(Millis, u64)>,
    pub(crate) running: usize,
    starting: Vec<Invocation>,
    pub(crate) busy_millis: Millis,
}

impl World {
    pub(crate) fn event(&self, source: &str, kind: &str, detail: Value) -> String {
        json!({ "source": source, "detail-type": kind, "account": ACCOUNT, "region": REGION, "time": self.time(), "detail": detail }).to_string()
    }

    /// Delivers an event as EventBridge may: once, twice, late or never.
    pub(crate) fn emit(&mut self, body: String, loses: impl Fn(&Faults) -> f64) {
        if self.chance(loses) {
            return self.say(|| "its event is lost".into());
        }
        for _ in 0..1 + u8::from(self.chance(|faults| faults.repeat_event)) {
            let latest = if self.chance(|faults| faults.delay_event) {
                600 * SECOND
            } else {
                SECOND / 2
            };
            let body = body.clone();
            self.after(100..latest, move |world| {
                world.count("sqs:SendMessage");
                world.enqueue(body);
            });
        }
    }

    pub fn enqueue(&mut self, body: String) {
        let id = self.next_serial();
        self.say(|| format!("message {id}: {body}"));
        self.queue.messages.insert(id, (body, 0, 0));
        self.hide(id, 0);
    }

    pub(crate) fn hide(&mut self, id: u64, delay: Millis) {
        if let Some((_, _, visible)) = self.queue.messages.get_mut(&id) {
            self.queue.order.remove(&(*visible, id));
            *visible = self.now + delay;
            self.queue.order.insert((*visible, id));
            self.after(delay + 5..delay + 60, Self::poll);
        }
    }

    fn poll(&mut self) {
        // One place is left for the sweep and for people.
        while self.queue.running < CONCURRENCY - 1 {
            let visible: Vec<_> = self
                .queue
                .order
                .range(..(self.now + 1, 0))
                .take(BATCH)
                .map(|(_, id)| *id)
                .collect();
            if visible.is_empty() {
                return;
            }
            let deliveries = visible
                .into_iter()
                .filter_map(|id| self.receive(id))
                .collect();
            self.count("sqs:ReceiveMessage");
            self.invoke(Invocation::Batch(deliveries));
        }
    }

    fn receive(&mut self, id: u64) -> Option<Delivery> {
        let (body, receives, _) = self.queue.messages.get_mut(&id)?;
        *receives += 1;
        let delivery = Delivery {
            id: id.to_string(),
            receipt: id.to_string(),
            body: body.clone(),
            receives: *receives,
        };
        if delivery.receives > MAX_RECEIVES {
            self.violate(format!("message {id} became a dead letter"));
            self.remove(id);
            return None;
        }
        self.hide(id, VISIBILITY);
        Some(delivery)
    }

    fn remove(&mut self, id: u64) {
        if let Some((_, _, visible)) = self.queue.messages.remove(&id) {
            self.queue.order.remove(&(visible, id));
        }
    }

    fn invoke(&mut self, invocation: Invocation) {
        self.count("lambda:InvokeFunction");
        self.queue.running += 1;
        self.queue.starting.push(invocation);
    }

    pub fn request(&mut self, request: Request) {
        self.say(|| format!("invoke {}", json!(request)));
        self.invoke(Invocation::Request(request));
    }

    fn sweep_every_minute(&mut self) {
        self.request(Request::Sweep);
        // It does not depend on what else has happened, so two histories that are to be compared sweep together.
        let pause = fastrand::Rng::with_seed(self.now).u64(55 * SECOND..65 * SECOND);
        self.after(pause..pause, Self::sweep_every_minute);
    }
}

pub struct Sim {
    world: Rc<RefCell<World>>,
    pool: LocalPool,
    warm: Rc<RefCell<Vec<Engine<Connection>>>>,
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        world.after(0..60 * SECOND, World::sweep_every_minute);
        Self {
            world: Rc::new(RefCell::new(world)),
            pool: LocalPool::new(),
            warm: Rc::default(),
        }
    }

    pub fn world(&self) -> std::cell::RefMut<'_, World> {
        self.world.borrow_mut()
    }

    /// As a new deployment does, this leaves the function with nothing cached.
    pub fn redeploy(&mut self) {
        self.warm.borrow_mut().clear();
    }

    /// Lets time pass, stopping early at a violation.
    pub fn run_for(&mut self, seconds: u64) {
        let limit = self.world().now + seconds * SECOND;
        loop {
            let starting = std::mem::take(&mut self.world().queue.starting);
            starting
                .into_iter()
                .for_each(|invocation| self.spawn(invocation));
            self.pool.run_until_stalled();
            let mut world = self.world();
            if !world.violations.is_empty()
                || (world.queue.starting.is_empty() && !world.step(limit))
            {
                return;
            }
        }
    }

    /// Runs until nothing is left to do, and checks what must hold then. No wait may outlast `seconds`.
    pub fn settle(&mut self, seconds: u64) {
        // Long enough for a replacement to be launched, and for the sweep to find what nothing else will.
        const QUIET_FOR: u64 = 7;
        let mut quiet = 0;
        for _ in 0..seconds / 10 {
            self.run_for(10);
            let world = self.world();
            quiet = if world.unfinished().is_none() {
                quiet + 1
            } else {
                0
            };
            if quiet > QUIET_FOR || !world.violations.is_empty() {
                break;
            }
        }
        self.world().check_end();
    }

    fn spawn(&self, invocation: Invocation) {
        let (world, (kill, registration)) = (self.world.clone(), AbortHandle::new_pair());
        let (number, began) = {
            let mut world = world.borrow_mut();
            let kill = kill.clone();
            world.after(TIMEOUT..TIMEOUT, move |_| kill.abort());
            (world.next_serial(), world.now)
        };
        let stack = Stack {
            name: STACK.into(),
            account: ACCOUNT.into(),
            region: REGION.into(),
        };
        let cold = || {
            Engine::new(
                Connection {
                    world: world.clone(),
                    invocation: (number, kill.clone()).into(),
                },
                stack,
            )
        };
        let engine = self.warm.borrow_mut().pop().unwrap_or_else(cold);
        let warm = self.warm.clone();
        engine.cloud.invocation.replace((number, kill));
        let task = async move {
            let handle = async {
                match &invocation {
                    Invocation::Request(request) => {
                        if let Ok(reply) = engine.request(request.clone()).await
                            && !matches!(request, Request::Sweep)
                        {
                            let mut world = world.borrow_mut();
                            world.say(|| format!("#{number} replies {reply}"));
                            world.replies.push((request.clone(), reply));
                        }
                        vec![]
                    }
                    Invocation::Batch(deliveries) => {
                        world.borrow_mut().say(|| {
                            format!(
                                "#{number} gets {:?}",
                                deliveries
                                    .iter()
                                    .map(|delivery| &delivery.id)
                                    .collect::<Vec<_>>()
                            )
                        });
                        let kept = engine.handle(deliveries).await;
                        deliveries
                            .iter()
                            .filter(|delivery| !kept.contains(&delivery.id))
                            .filter_map(|delivery| delivery.id.parse().ok())
                            .collect()
                    }
                }
            };
            let survived = Abortable::new(handle, registration).await;
            warm.borrow_mut().extend(survived.is_ok().then_some(engine));
            let handled: Vec<u64> = survived.unwrap_or_default();
            let mut world = world.borrow_mut();
            if !handled.is_empty() {
                world.count("sqs:DeleteMessage");
            }
            handled.into_iter().for_each(|id| world.remove(id));
            world.queue.busy_millis += world.now - began;
            world.queue.running -= 1;
            world.poll();
        };
        self.pool
            .spawner()
            .spawn_local(task)
            .expect("the pool outlives its tasks");
    }
}
