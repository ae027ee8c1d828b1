//! One immutable set of policies, as requests see it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA256};
use serde_json::json;
use wasmgate_engine::Remainder;
use wasmgate_kubernetes::review::Request;
use wasmgate_policy::capability::ContextResource;
use wasmgate_policy::config::Set;
use wasmgate_policy::exception::{Exception, Exceptions};
use wasmgate_policy::status::{LoadState, PolicyStatus, ServerStatus};
use wasmgate_policy::verdict::{Enforcement, Failure, FailureKind};
use wasmgate_runtime::Program;
use wasmgate_shares::Holder;

use crate::metrics::PolicyMetrics;

const CARRY_OVER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct PolicySet {
    pub(crate) policies: HashMap<String, Arc<Route>>,
    /// The earlier revisions that hooks may still call, by id.
    pub(super) earlier: HashMap<String, Arc<Route>>,
    pub(crate) sets: HashMap<String, Arc<Members>>,
    /// By the id of each policy that they name.
    pub(crate) exceptions: Arc<HashMap<String, Arc<Exceptions>>>,
    pub(super) exception_revisions: Arc<BTreeMap<String, String>>,
    pub(super) config_error: Option<String>,
    pub(super) warnings: Vec<String>,
}

/// One policy id, loaded or not.
pub(crate) struct Route {
    pub(crate) id: String,
    pub(crate) enforcement: Enforcement,
    /// Whose share its evaluations take from.
    pub(crate) holder: Holder,
    /// What answers, or the failure that stands in for an answer.
    pub(crate) program: Result<Program, Failure>,
    pub(crate) status: PolicyStatus,
    /// Which of the requests to its sets it sees, if not all.
    pub(crate) remainder: Option<Arc<Remainder>>,
    /// The kinds that it may look up.
    pub(crate) context: BTreeSet<ContextResource>,
    /// The key of the hook that this revision is for.
    pub(super) hook: Option<String>,
    pub(crate) sets_only: bool,
    pub(crate) metrics: Arc<PolicyMetrics>,
    pub(super) progress: Progress,
}

pub(crate) struct Members {
    pub(crate) routes: Vec<Arc<Route>>,
    /// Whose share its requests take from: the best placed of its members' namespaces.
    pub(crate) holder: Holder,
    pub(crate) set: Set,
    /// Whether the configuration has all of them.
    complete: bool,
    /// Since when one of them has been unfit for the set: missing, or mutating.
    unfit_since: Option<Instant>,
}

/// How far loading has come, from the point of view of readiness. The worst policy counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    Complete,
    Loading,
    RequiredMissing,
}

impl Route {
    /// It has nothing to answer with yet, but may have soon.
    pub(crate) fn is_pending(&self) -> bool {
        self.program.is_err() && self.status.state == LoadState::Loading
    }

    /// What may be logged of the policy's words about this request.
    pub(crate) fn loggable<'a>(&self, request: &Request, text: &'a str) -> &'a str {
        match self.context.iter().any(|granted| granted.kind == "Secret") {
            true => "(withheld, as the policy may read Secrets)",
            false => request.loggable(text),
        }
    }

    fn missing(id: &str) -> Arc<Self> {
        let failure = Failure::new(FailureKind::NotLoaded, format!("unknown policy: {id}"));
        Arc::new(Self {
            id: id.to_owned(),
            enforcement: Enforcement::default(),
            holder: Holder::policy(id, None, false),
            program: Err(failure),
            status: PolicyStatus {
                state: LoadState::Failed,
                ..PolicyStatus::default()
            },
            remainder: None,
            context: BTreeSet::new(),
            hook: None,
            sets_only: false,
            metrics: Arc::default(),
            progress: Progress::Complete,
        })
    }
}

impl PolicySet {
    /// Over whatever a verdict depends on. Small enough to be exact as a metric's value.
    pub(crate) fn checksum(&self) -> u32 {
        let mut digest = Context::new(&SHA256);
        for (id, route) in BTreeMap::from_iter(&self.policies) {
            if let Some(serving) = &route.status.serving {
                let modules = Vec::from_iter(serving.modules.iter().map(|module| &module.digest));
                let policy = json!([id, serving.revision, serving.mode, modules]);
                digest.update(policy.to_string().as_bytes());
            }
        }
        digest.update(json!(*self.exception_revisions).to_string().as_bytes());
        let start = digest.finish().as_ref().first_chunk().copied();
        start.map_or(0, u32::from_be_bytes)
    }

    /// Adds a set. A member that is missing or that mutates would make it deny. Both happen in
    /// passing, as files arrive in any order and a policy's new hook follows its new revision, so
    /// for a minute such a member answers as it did in `previous`.
    pub(super) fn add_set(&mut self, name: &str, set: &Set, previous: &PolicySet) {
        let earlier = previous.sets.get(name);
        let since = earlier
            .and_then(|members| members.unfit_since)
            .unwrap_or_else(Instant::now);
        let earlier = earlier
            .filter(|_| since.elapsed() < CARRY_OVER)
            .map_or(&[][..], |members| &members.routes);
        let (mut routes, mut seen, mut complete, mut unfit_since) =
            (Vec::new(), HashSet::new(), true, None);
        for id in set.members.iter().filter(|id| seen.insert(*id)) {
            // A hook that is not the latest revision's is an earlier one's.
            let latest = self.policies.get(id);
            let is_its = |route: &&Arc<Route>| set.hook.is_none() || route.hook == set.hook;
            let mut route = latest.filter(is_its).or(self.earlier.get(id)).or(latest);
            if route.is_none() {
                complete = false;
                // The name of a controller's set is secret.
                let name = set.hook.as_deref().unwrap_or(name);
                self.warnings
                    .push(format!("set {name:?}: there is no policy {id:?}"));
            }
            let is_unfit = |route: &Arc<Route>| route.enforcement.mutates() && !set.mutating;
            if route.is_none_or(is_unfit) {
                unfit_since = Some(since);
                let fit = earlier.iter().find(|route| route.id == *id);
                let fit = fit.filter(|route| route.program.is_ok() && !is_unfit(route));
                route = fit.or(route);
            }
            routes.push(route.cloned().unwrap_or_else(|| Route::missing(id)));
        }
        let holders = routes.iter().map(|route: &Arc<Route>| route.holder);
        let holder = holders.max_by_key(|holder| holder.has_reserve());
        let members = Members {
            holder: holder.unwrap_or_default().sibling(name),
            routes,
            set: set.clone(),
            complete,
            unfit_since,
        };
        self.sets.insert(name.to_owned(), Arc::new(members));
    }

    /// Carries a set over from `previous`, if it was one there.
    pub(super) fn keep_set(&mut self, name: &str, previous: &PolicySet) {
        if let Some(members) = previous.sets.get(name) {
            self.add_set(name, &members.set, previous);
        }
    }

    /// The route that has taken this one's place.
    pub(super) fn successor(&self, route: &Route) -> Option<&Arc<Route>> {
        let earlier = self.earlier.get(&route.id);
        (earlier.filter(|earlier| earlier.hook == route.hook)).or(self.policies.get(&route.id))
    }

    pub(crate) fn progress(&self) -> Progress {
        let routes = self.policies.values().chain(self.earlier.values());
        let each = routes.map(|route| route.progress);
        each.max().unwrap_or(Progress::Complete)
    }

    pub(super) fn take_exceptions(&mut self, exceptions: &BTreeMap<String, Exception>) {
        let mut by_policy = HashMap::<_, Vec<_>>::new();
        for exception in exceptions.values().cloned().map(Arc::new) {
            for id in &exception.policies {
                by_policy
                    .entry(id.clone())
                    .or_default()
                    .push(exception.clone());
            }
        }
        let by_policy = by_policy
            .into_iter()
            .map(|(id, list)| (id, Arc::new(Exceptions::from_iter(list))));
        let revisions = exceptions
            .iter()
            .map(|(id, each)| (id.clone(), each.revision.clone()));
        self.exceptions = Arc::new(by_policy.collect());
        self.exception_revisions = Arc::new(revisions.collect());
    }

    pub(crate) fn status_of(&self, route: &Route) -> PolicyStatus {
        let mut status = route.status.clone();
        if let Some(serving) = &mut status.serving {
            serving.exceptions = self.exceptions.contains_key(&route.id);
            // Their code and their images change with time alone.
            serving.modules = route.program.iter().flat_map(|it| it.modules()).collect();
        }
        status
    }

    pub(crate) fn status(&self) -> ServerStatus {
        let complete = self.sets.iter().filter(|(_, members)| members.complete);
        let policies = self
            .policies
            .iter()
            .map(|(id, route)| (id.clone(), self.status_of(route)));
        ServerStatus {
            config_error: self.config_error.clone(),
            warnings: self.warnings.clone(),
            exceptions: BTreeMap::clone(&self.exception_revisions),
            policies: policies.collect::<BTreeMap<_, _>>(),
            mutating_sets: (complete.clone())
                .filter(|(_, members)| members.set.mutating)
                .map(|(name, _)| name.clone())
                .collect(),
            sets: complete
                .map(|(name, members)| (name.clone(), members.ids()))
                .collect(),
            ..ServerStatus::default()
        }
    }

    /// The URI of a module that is being served.
    pub(crate) fn module_uris<'a>(&'a self, digest: &'a str) -> impl Iterator<Item = &'a str> {
        let routes = self.policies.values().chain(self.earlier.values());
        let serving = routes.filter_map(|route| route.status.serving.as_ref());
        let modules = serving.flat_map(|serving| &serving.modules);
        modules
            .filter(move |module| module.digest == digest)
            .map(|module| &*module.module)
    }
}

impl Members {
    fn ids(&self) -> Vec<String> {
        self.routes.iter().map(|route| route.id.clone()).collect()
    }
}
