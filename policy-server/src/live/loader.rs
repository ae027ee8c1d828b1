//! Loads each policy in a task of its own, so that none waits for another, and swaps in the result.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use wasmgate_policy::config::{Entry, Item};
use wasmgate_policy::status::LoadState;
use wasmgate_runtime::{LoadError, Runtime, Services};

use super::files::{self, Reading};
use super::slot::{Loaded, Slot, Wanted, revision};
use super::{Live, PolicySet, Route};
use crate::metrics::{Metrics, Source};
use crate::rights::{self, ClusterRights};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Even a module that will not compile can be replaced behind its tag.
const HOPELESS_RETRY: Duration = Duration::from_secs(300);

struct Loader {
    live: Arc<Live>,
    reading: Reading,
    places: BTreeMap<Key, Place>,
    tickets: u64,
    exceptions_changed: bool,
    loading: Arc<Loading>,
    news: NewsSender,
    metrics: Arc<Metrics>,
}

/// A policy's id, and which of its revisions is meant.
type Key = (String, Age);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    Latest,
    /// The one before, while its hook differs and may still call.
    Earlier,
}

struct Place {
    slot: Slot,
    route: Arc<Route>,
    /// The task that is loading, and the number on its news.
    job: Option<(u64, AbortOnDropHandle<()>)>,
}

/// What policies are loaded with.
pub(crate) struct Loading {
    pub(crate) runtime: Runtime,
    pub(crate) services: Services,
    pub(crate) rights: ClusterRights,
}

/// Where a job reports, with its place and its ticket.
type NewsSender = mpsc::Sender<(Key, u64, News)>;

enum News {
    Wanted(Result<Loaded, LoadError>),
    /// What to serve meanwhile. `None` takes the old policy away.
    StandIn(Option<Loaded>),
}

/// Fails only if the file as a whole is unusable, since there is no last good one yet.
pub(crate) fn start(
    path: PathBuf,
    loading: Loading,
    metrics: Arc<Metrics>,
) -> Result<Arc<Live>, String> {
    let mut readings = files::watch(path)?;
    let live = Arc::<Live>::default();
    let (news, mut inbox) = mpsc::channel(256);
    let first = readings.borrow_and_update().clone();
    let mut loader = Loader {
        live: live.clone(),
        reading: first.clone(),
        places: BTreeMap::new(),
        tickets: 0,
        exceptions_changed: true,
        loading: Arc::new(loading),
        news,
        metrics,
    };
    loader.configure(first);
    loader.publish();
    tokio::spawn(async move {
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                Ok(()) = readings.changed() => loader.configure(readings.borrow_and_update().clone()),
                // Sets change with time alone.
                () = tokio::time::sleep(Duration::from_secs(10)) => {}
                _ = inbox.recv_many(&mut batch, 256) => {
                    batch.drain(..).for_each(|(key, ticket, news)| loader.hear(&key, ticket, news));
                }
            }
            loader.publish();
        }
    });
    Ok(live)
}

impl Loader {
    fn configure(&mut self, reading: Reading) {
        self.metrics
            .reloaded(Source::Policies, reading.error.is_none());
        if let Some(error) = &reading.error {
            tracing::error!(error, "keeping the last good policies file");
        }
        let config = &reading.config;
        let entries = config.items.iter().filter_map(|(id, item)| match item {
            Item::Policy(entry) => Some((id, Ok((**entry).clone()))),
            Item::Set(_) => None,
        });
        let broken = config.broken.iter().map(|(id, it)| (id, Err(it.clone())));

        let mut previous = std::mem::take(&mut self.places);
        let want = |entry: Result<Entry, _>| {
            let modules = entry.iter().flat_map(|entry| entry.body.modules());
            let files = modules.filter_map(|(_, spec)| reading.modules.get(&spec.module));
            let files = files.copied().collect();
            Wanted { entry, files }
        };
        for (id, entry) in entries.chain(broken) {
            let earlier = entry.as_ref().ok().and_then(Entry::for_earlier_hook);
            let earlier = earlier.map(|entry| (Age::Earlier, want(Ok(entry))));
            for (age, wanted) in earlier.into_iter().chain([(Age::Latest, want(entry))]) {
                let key = (id.clone(), age);
                let is_same_hook = |place: &Place| {
                    let [was, is] = [&place.slot.wanted, &wanted].map(|it| it.entry.as_ref().ok());
                    age == Age::Latest || was.map(|it| &it.hook) == is.map(|it| &it.hook)
                };
                let place = match previous.remove(&key).filter(is_same_hook) {
                    Some(place) if place.slot.wanted == wanted => place,
                    Some(Place { mut slot, .. }) => {
                        slot.want(wanted);
                        self.place(&key, slot)
                    }
                    None => match previous.get(&(id.clone(), Age::Latest)) {
                        Some(latest) => self.place(&key, latest.slot.for_earlier(wanted)),
                        None => self.place(&key, Slot::new(wanted)),
                    },
                };
                self.places.insert(key, place);
            }
        }
        for (id, _) in previous.keys().filter(|(_, age)| *age == Age::Latest) {
            tracing::info!(policy_id = id, "removed the policy");
        }
        self.exceptions_changed |= self.reading.config.exceptions != config.exceptions;
        self.reading = reading;
    }

    fn place(&mut self, (id, age): &Key, slot: Slot) -> Place {
        let job = match &slot.wanted.entry {
            Ok(entry) if slot.state == LoadState::Loading => {
                self.tickets += 1;
                let job = Job {
                    loading: self.loading.clone(),
                    news: self.news.clone(),
                    id: id.clone(),
                    age: *age,
                    ticket: self.tickets,
                    wanted: entry.clone(),
                };
                let task = tokio::spawn(job.run(slot.loaded.clone()));
                Some((self.tickets, AbortOnDropHandle::new(task)))
            }
            Ok(_) => None,
            Err(_) => {
                report_failure(id, &slot, true);
                None
            }
        };
        Place {
            route: Arc::new(slot.route(id)),
            slot,
            job,
        }
    }

    fn hear(&mut self, key: &Key, ticket: u64, news: News) {
        let (id, place) = (key.0.as_str(), self.places.get_mut(key));
        let Some(Place { slot, route, .. }) =
            place.filter(|place| place.job.as_ref().is_some_and(|job| job.0 == ticket))
        else {
            return;
        };
        match news {
            News::Wanted(Ok(loaded)) => {
                tracing::info!(
                    policy_id = id,
                    revision = loaded.revision,
                    "loaded the policy"
                );
                (slot.state, slot.error, slot.loaded) = (LoadState::Loaded, None, Some(loaded));
            }
            News::Wanted(Err(error)) => {
                let is_new = slot.error.as_ref() != Some(&error);
                (slot.state, slot.error) = (LoadState::Failed, Some(error));
                report_failure(id, slot, is_new);
            }
            News::StandIn(loaded) => slot.loaded = loaded,
        }
        *route = Arc::new(slot.route(id));
    }

    fn publish(&mut self) {
        let (previous, config) = (self.live.current(), &self.reading.config);
        let routes = |wanted| {
            let places = self.places.iter().filter(|((_, age), _)| *age == wanted);
            places
                .map(|((id, _), place)| (id.clone(), place.route.clone()))
                .collect()
        };
        let mut set = PolicySet {
            policies: routes(Age::Latest),
            earlier: routes(Age::Earlier),
            config_error: self.reading.error.clone(),
            warnings: config.warnings.clone(),
            exceptions: previous.exceptions.clone(),
            exception_revisions: previous.exception_revisions.clone(),
            ..PolicySet::default()
        };
        if std::mem::take(&mut self.exceptions_changed) {
            set.take_exceptions(&config.exceptions);
        }
        for (name, item) in &config.items {
            if let Item::Set(members) = item {
                set.add_set(name, members, &previous);
            }
        }
        for name in config.broken.keys() {
            set.keep_set(name, &previous);
        }
        if set.warnings != previous.warnings {
            for warning in &set.warnings {
                tracing::warn!("{warning}");
            }
        }
        self.live.swap(set);
    }
}

fn pauses() -> impl Iterator<Item = Duration> {
    let growing = ExponentialBuilder::new()
        .with_min_delay(FIRST_RETRY)
        .with_max_delay(LONGEST_RETRY);
    growing.without_max_times().build()
}

fn report_failure(id: &str, slot: &Slot, is_new: bool) {
    slot.metrics.load_failed();
    if is_new {
        let last_good_is_serving = slot.loaded.is_some();
        tracing::error!(
            policy_id = id,
            error = slot.problem(),
            last_good_is_serving,
            "cannot load the policy"
        );
    }
}

struct Job {
    loading: Arc<Loading>,
    news: NewsSender,
    id: String,
    age: Age,
    ticket: u64,
    wanted: Entry,
}

impl Job {
    async fn run(self, serving: Option<Loaded>) {
        let (failed, mut has_failed) = tokio::sync::watch::channel(false);
        let stand_in = async {
            if serving.is_some() {
                let _ = has_failed.wait_for(|failed| *failed).await;
            }
            self.provide_stand_in(serving).await;
            std::future::pending().await
        };
        let wanted = async {
            let mut pauses = pauses();
            loop {
                match self.load_wanted().await {
                    Ok(loaded) => return loaded,
                    Err(error) => {
                        let pause = pauses.next().filter(|_| error.may_pass);
                        self.tell(News::Wanted(Err(error))).await;
                        failed.send_replace(true);
                        tokio::time::sleep(pause.unwrap_or(HOPELESS_RETRY)).await;
                    }
                }
            }
        };
        let loaded = tokio::select! { loaded = wanted => loaded, never = stand_in => never };
        self.tell(News::Wanted(Ok(loaded))).await;
    }

    /// First narrows the grants of what is serving. Then moves to the configuration's own last
    /// good revision, if it has one, so that all replicas agree.
    async fn provide_stand_in(&self, serving: Option<Loaded>) {
        let (runtime, services) = (&self.loading.runtime, &self.loading.services);
        let mut served_revision = None;
        if let Some(serving) = serving {
            let entry = serving.entry.standing_in_for(&self.wanted);
            served_revision = Some(serving.revision.clone());
            if entry.body != serving.entry.body {
                let program = runtime
                    .reload(&serving.program, &self.id, &entry, services)
                    .await;
                if let Err(error) = &program {
                    served_revision = None;
                    tracing::error!(
                        policy_id = self.id,
                        error = error.to_string(),
                        "the last good revision does not load with the narrowed grants"
                    );
                }
                let narrowed = program.ok().map(|program| Loaded {
                    entry,
                    program,
                    ..serving
                });
                self.tell(News::StandIn(narrowed)).await;
            }
        }
        let last_good = self.wanted.last_good.as_deref();
        let Some(last_good) = last_good.filter(|entry| Some(revision(entry)) != served_revision)
        else {
            return;
        };
        let entry = Entry {
            uid: self.wanted.uid.clone(),
            ..last_good.standing_in_for(&self.wanted)
        };
        let mut pauses = pauses();
        loop {
            match self.load(&entry, last_good).await {
                Ok(loaded) => return self.tell(News::StandIn(Some(loaded))).await,
                Err(error) => tracing::error!(
                    policy_id = self.id,
                    error = error.to_string(),
                    "cannot load the last good revision"
                ),
            }
            tokio::time::sleep(pauses.next().unwrap_or(LONGEST_RETRY)).await;
        }
    }

    async fn load_wanted(&self) -> Result<Loaded, LoadError> {
        rights::allow_load(&self.loading.rights, &self.wanted).await?;
        self.load(&self.wanted, &self.wanted).await
    }

    async fn load(&self, entry: &Entry, named_after: &Entry) -> Result<Loaded, LoadError> {
        let (runtime, services) = (&self.loading.runtime, &self.loading.services);
        let program = runtime.load(&self.id, entry, services).await?;
        Ok(Loaded {
            entry: entry.clone(),
            revision: revision(named_after),
            program,
        })
    }

    async fn tell(&self, news: News) {
        // The loader lives as long as the process.
        let _ = self
            .news
            .send(((self.id.clone(), self.age), self.ticket, news))
            .await;
    }
}
