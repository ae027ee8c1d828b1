//! `builtin://container-resources`: requires, caps and fills in requests and limits.

use schemars::JsonSchema;
use serde::Deserialize;
use wasmgate_sdk::views::{Container, Pod, Resources};
use wasmgate_sdk::{
    Error, Image, ImagePattern, Json, Operation, Policy, Quantity, Request, Result, Verdict,
};

wasmgate_sdk::policy!(Settings);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// The rule for `cpu`.
    cpu: Rule,
    /// The rule for `memory`.
    memory: Rule,
    /// The rule for `ephemeral-storage`.
    ephemeral_storage: Rule,
    /// Containers whose image matches one of these patterns are left alone.
    ignore_images: Vec<ImagePattern>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    /// Each container must have a request.
    require_request: bool,
    /// Each container must have a limit.
    require_limit: bool,
    /// The largest request allowed.
    max_request: Option<Quantity>,
    /// The largest limit allowed. A container with no limit exceeds it.
    max_limit: Option<Quantity>,
    /// The request of a container that has neither request nor limit.
    default_request: Option<Quantity>,
    /// The limit of a container that has none.
    default_limit: Option<Quantity>,
}

impl Policy for Settings {
    fn prepare(&mut self) -> Result<()> {
        if self.rules().next().is_none() {
            return Err(Error::new(
                "nothing is checked: set cpu, memory or ephemeralStorage",
            ));
        }
        self.cpu.check_consistent("cpu")?;
        self.memory.check_consistent("memory")?;
        self.ephemeral_storage.check_consistent("ephemeralStorage")
    }

    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        request.check_pod(verdict, |pod, verdict| {
            // A running Pod's resources cannot be filled in any more.
            let with_defaults = pod.is_template() || request.operation() == Operation::Create;
            let spec = pod.spec();
            for (resource, rule) in self.rules() {
                let shared = Amounts::of(spec.resources(), resource);
                rule.check_caps(resource, *spec, &shared, verdict);
                for container in spec.init_containers().chain(spec.containers()) {
                    if !self.ignores(container) {
                        let mut own = Amounts::of(container.resources(), resource);
                        if with_defaults && shared.request.is_none() && shared.limit.is_none() {
                            rule.fill_in(resource, pod, container, &mut own, verdict);
                        }
                        rule.check_presence(resource, container, &own, &shared, verdict);
                        rule.check_caps(resource, *container, &own, verdict);
                    }
                }
            }
            Ok(())
        })
    }
}

impl Settings {
    fn rules(&self) -> impl Iterator<Item = (&'static str, &Rule)> {
        let all = [
            ("cpu", &self.cpu),
            ("memory", &self.memory),
            ("ephemeral-storage", &self.ephemeral_storage),
        ];
        all.into_iter()
            .filter(|(_, rule)| **rule != Rule::default())
    }

    fn ignores(&self, container: Container<'_>) -> bool {
        (self.ignore_images.iter()).any(|pattern| {
            Image::parse(container.image()).is_ok_and(|image| pattern.matches(&image))
        })
    }
}

/// One resource of a container or a Pod.
struct Amounts {
    request: Option<Quantity>,
    limit: Option<Quantity>,
}

impl Amounts {
    fn of(resources: Resources<'_>, resource: &str) -> Self {
        let limit = resources.limits().quantity(resource);
        Self {
            request: resources.requests().quantity(resource).or(limit.clone()),
            limit: limit.filter(|limit| !limit.is_zero()),
        }
    }
}

impl Rule {
    fn check_consistent(&self, name: &str) -> Result<()> {
        let default_request = ("defaultRequest", &self.default_request);
        let default_limit = ("defaultLimit", &self.default_limit);
        let max_request = ("maxRequest", &self.max_request);
        let max_limit = ("maxLimit", &self.max_limit);
        for (key, amount) in [default_request, default_limit, max_request, max_limit] {
            if amount
                .as_ref()
                .is_some_and(|amount| amount.is_negative() || amount.is_zero())
            {
                return Err(Error::new(format!("{name}.{key} must be above zero")));
            }
        }
        let implied_request = match self.default_request {
            Some(_) => default_request,
            None => default_limit,
        };
        for ((low_key, low), (high_key, high)) in [
            (default_request, default_limit),
            (default_request, max_limit),
            (default_limit, max_limit),
            (implied_request, max_request),
        ] {
            if high.is_some() && low > high {
                return Err(Error::new(format!(
                    "{name}.{low_key} is above {name}.{high_key}"
                )));
            }
        }
        Ok(())
    }

    fn fill_in(
        &self,
        resource: &str,
        pod: Pod<'_>,
        container: Container<'_>,
        amounts: &mut Amounts,
        verdict: &mut Verdict,
    ) {
        let (request_keys, limit_keys) = (keys("requests", resource), keys("limits", resource));
        if let (None, Some(default)) = (&amounts.request, &self.default_request) {
            amounts.request = Some(default.clone());
            if !pod.is_template() {
                verdict.set(container.field(&request_keys), default);
            }
        }
        if let (None, Some(default)) = (&amounts.limit, &self.default_limit) {
            let request = amounts.request.get_or_insert_with(|| default.clone());
            if *request > *default {
                let reason =
                    format!("{request} is above the default limit of {default}, so set a limit");
                verdict.deny(container.field(&request_keys), reason);
            } else if !pod.is_template() {
                verdict.set(container.field(&limit_keys), default);
            }
            amounts.limit = Some(default.clone());
        }
    }

    fn check_presence(
        &self,
        resource: &str,
        container: Container<'_>,
        own: &Amounts,
        shared: &Amounts,
        verdict: &mut Verdict,
    ) {
        let mut deny = |section| {
            let reason = ["is required in container '", container.name(), "'"].concat();
            verdict.deny(container.field(&keys(section, resource)), reason);
        };
        if self.require_request && own.request.is_none() && shared.request.is_none() {
            deny("requests");
        }
        // A Pod with only a request of its own gets no default, and must not go unlimited for that.
        let needs_limit =
            self.require_limit || self.max_limit.is_some() || self.default_limit.is_some();
        if needs_limit && own.limit.is_none() && shared.limit.is_none() {
            deny("limits");
        }
    }

    fn check_caps(
        &self,
        resource: &str,
        owner: Json<'_>,
        amounts: &Amounts,
        verdict: &mut Verdict,
    ) {
        for (section, amount, cap) in [
            ("requests", &amounts.request, &self.max_request),
            ("limits", &amounts.limit, &self.max_limit),
        ] {
            if let (Some(amount), Some(cap)) = (amount, cap)
                && amount > cap
            {
                let reason = format!("{amount} is above the maximum of {cap}");
                verdict.deny(owner.field(&keys(section, resource)), reason);
            }
        }
    }
}

fn keys<'a>(section: &'a str, resource: &'a str) -> [&'a str; 3] {
    ["resources", section, resource]
}
