//! Kyverno's kinds of policy, and their ids.

/// What each does, and its short name.
const PURPOSES: [(&str, &str); 5] = [
    ("Validating", "vpol"),
    ("Mutating", "mpol"),
    ("ImageValidating", "ivpol"),
    ("Generating", "gpol"),
    ("Deleting", "dpol"),
];

#[derive(Clone, Copy)]
pub(super) struct Kind {
    purpose: &'static str,
    short_name: &'static str,
    pub(super) is_namespaced: bool,
}

impl Kind {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let both = |(purpose, short_name)| {
            [false, true].map(|is_namespaced| Self {
                purpose,
                short_name,
                is_namespaced,
            })
        };
        PURPOSES.into_iter().flat_map(both)
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let plain = name.strip_prefix("Namespaced");
        let purpose = plain.unwrap_or(name).strip_suffix("Policy")?;
        Self::all().find(|it| it.purpose == purpose && it.is_namespaced == plain.is_some())
    }

    pub(super) fn name(self) -> String {
        format!(
            "{}{}Policy",
            if self.is_namespaced { "Namespaced" } else { "" },
            self.purpose
        )
    }

    pub(super) fn mutates(self) -> bool {
        self.purpose == "Mutating"
    }

    pub(super) fn verifies_images(self) -> bool {
        self.purpose == "ImageValidating"
    }

    pub(super) fn is_supported(self) -> bool {
        self.mutates() || self.verifies_images() || self.purpose == "Validating"
    }

    pub(super) fn policy_id(self, namespace: &str, name: &str) -> String {
        match self.is_namespaced {
            true => format!("n{}.{namespace}.{name}", self.short_name),
            false => format!("{}.{name}", self.short_name),
        }
    }
}
