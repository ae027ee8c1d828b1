//! `builtin://pod-security`: the Pod Security Standards.

mod baseline;
mod restricted;
mod settings;
#[cfg(test)]
mod tests;

use wasmgate_sdk::views::{Container, Pod};
use wasmgate_sdk::{Field, Policy, Request, Result, Verdict};

use crate::settings::{Check, Level, Settings};

wasmgate_sdk::policy!(Settings);

impl Policy for Settings {
    fn validate(&self, request: &Request<'_>, verdict: &mut Verdict) -> Result<()> {
        // A container that starts in an old Pod shares its privileges, so nothing is forgiven.
        if let Some(old) = request.old_pod()
            && let Some(new) = request.pod()
            && !images(old).eq(images(new))
        {
            return self.check(new, verdict);
        }
        request.check_pod(verdict, |pod, verdict| self.check(pod, verdict))
    }
}

impl Settings {
    fn check(&self, pod: Pod<'_>, verdict: &mut Verdict) -> Result<()> {
        let spec = pod.spec();
        let restricted = self.level == Level::Restricted;
        let mut review = Review {
            settings: self,
            verdict,
            container: None,
            in_user_namespace: self.version.since(35) && spec.host_users() == Some(false),
            linux_controls: !(restricted && self.version.since(25) && spec.is_windows()),
        };
        let pod_context = spec.security_context();
        baseline::check_pod(&mut review, pod);
        if restricted {
            restricted::check_pod(&mut review, spec);
        }
        for container in spec.all_containers() {
            review.container = Some(container);
            baseline::check_container(&mut review, container);
            if restricted {
                restricted::check_container(&mut review, container, pod_context);
            }
        }
        Ok(())
    }
}

fn images(pod: Pod<'_>) -> impl Iterator<Item = &str> {
    pod.spec().all_containers().map(Container::image)
}

/// One Pod's way through the checks.
struct Review<'a> {
    settings: &'a Settings,
    verdict: &'a mut Verdict,
    /// The container being checked, if the checks of the Pod itself are over.
    container: Option<Container<'a>>,
    /// Root in a user namespace is not root on the node, which the standard accepts from v1.35.
    in_user_namespace: bool,
    /// Whether capabilities, seccomp and privilege escalation are checked. Windows has none.
    linux_controls: bool,
}

impl Review<'_> {
    fn since(&self, minor: u32) -> bool {
        self.settings.version.since(minor)
    }

    fn deny<'f>(&mut self, check: Check, field: impl Into<Field<'f>>, reason: &str) {
        if self.settings.exempt_checks.contains(&check) {
            return;
        }
        let reason = match self.container.map(Container::name) {
            Some(name) => [reason, " in container '", name, "' (", check.name(), ")"].concat(),
            None => [reason, " (", check.name(), ")"].concat(),
        };
        self.verdict.deny(field, reason);
    }

    fn deny_value<'f>(&mut self, check: Check, field: impl Into<Field<'f>>, value: &str) {
        self.deny(check, field, &["must not be '", value, "'"].concat());
    }
}
