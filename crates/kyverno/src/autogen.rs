//! Extends a policy on Pods to their controllers. As in Kyverno, that is done by rewriting its text.

use serde_json::{Map, Value};

/// The group and the resource of each controller that Kyverno's CEL kinds know.
pub const CONTROLLERS: [(&str, &str); 6] = [
    ("apps", "daemonsets"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "statefulsets"),
    ("batch", "cronjobs"),
    ("batch", "jobs"),
];

/// Where a controller has its Pod template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Template {
    /// At `spec.template`.
    Usual,
    /// Within the template of its Jobs.
    OfCronJob,
}

impl Template {
    /// That of the controller with this resource name.
    pub fn of(resource: &str) -> Self {
        match resource {
            "cronjobs" => Self::OfCronJob,
            _ => Self::Usual,
        }
    }

    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Usual => "spec.template",
            Self::OfCronJob => "spec.jobTemplate.spec.template",
        }
    }

    /// The expressions of a policy on Pods, as they are for such a controller.
    pub fn rewrite(self, policy: &Map<String, Value>) -> Map<String, Value> {
        let mut rewritten = Value::from(policy.clone());
        if policy.contains_key("mutations") {
            for (list, pointer) in [
                ("matchConditions", "/expression"),
                ("mutations", "/applyConfiguration/expression"),
            ] {
                let items = rewritten
                    .get_mut(list)
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .flatten();
                let expressions = items.filter_map(|item| item.pointer_mut(pointer));
                expressions.for_each(|it| each_text(it, &|text| self.for_mutation(text)));
            }
        } else {
            each_text(&mut rewritten, &|text| self.for_validation(text));
        }
        rewritten
            .as_object_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// A template has no namespace, so that is still the controller's.
    fn for_validation(self, text: &str) -> String {
        let is_namespace = |after: &str| {
            after
                .strip_prefix(".namespace")
                .is_some_and(|it| !it.starts_with(is_word))
        };
        self.moved(
            text,
            &["object.", "oldObject."],
            &["spec", "metadata"],
            |_, after| !is_namespace(after),
        )
    }

    fn for_mutation(self, text: &str) -> String {
        let (roots, fields) = (
            ["object.", "oldObject.", "Object."],
            ["spec", "metadata.labels", "metadata.annotations"],
        );
        let text = self.moved(text, &roots, &fields, |before, _| {
            !before.ends_with(is_word)
        });
        self.wrapped(&text).unwrap_or(text)
    }

    /// Puts the way to the template before each of `fields` that follows one of `roots`.
    fn moved(
        self,
        text: &str,
        roots: &[&str],
        fields: &[&str],
        counts: impl Fn(&str, &str) -> bool,
    ) -> String {
        let mut moved = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            let (before, rest) = text.split_at(at);
            let is_here = |root: &&str| {
                let after = fields.iter().find_map(|field| rest.strip_prefix(field));
                before
                    .strip_suffix(root)
                    .zip(after)
                    .is_some_and(|(before, after)| counts(before, after))
            };
            if roots.iter().any(is_here) {
                moved.extend([self.path(), "."]);
            }
            moved.push(character);
        }
        moved
    }

    /// An expression that starts with `Object{…}`, with that in the template's place.
    fn wrapped(self, text: &str) -> Option<String> {
        let inside = text
            .trim()
            .strip_prefix("Object")?
            .trim_start()
            .strip_prefix('{')?;
        let mut depth = 1;
        let end = inside.find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        })?;
        let (mut start, mut name) = ("Object{".to_owned(), "Object".to_owned());
        for step in self.path().split('.') {
            name.extend([".", step]);
            start += &format!("{step}: {name}{{");
        }
        let closing = "}".repeat(self.path().split('.').count());
        // Kyverno leaves this type's name as it is, which then does not fit its place.
        let fields = self.moved(&inside[..end], &["Object."], &["metadata"], |before, _| {
            !before.ends_with(is_word)
        });
        Some([&start, &fields, &closing, &inside[end..]].concat())
    }
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn each_text(value: &mut Value, rewrite: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite(text),
        Value::Array(items) => items.iter_mut().for_each(|it| each_text(it, rewrite)),
        Value::Object(fields) => fields.values_mut().for_each(|it| each_text(it, rewrite)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::Template::{OfCronJob, Usual};

    #[test]
    fn a_validation_moves_into_the_template_but_for_the_namespace() {
        let text =
            "object.spec.a == oldObject.metadata.name + object.metadata.namespace + object.?spec.b";
        let moved = "object.spec.template.spec.a == oldObject.spec.template.metadata.name + object.metadata.namespace + object.?spec.b";
        assert_eq!(Usual.for_validation(text), moved);
        assert_eq!(
            Usual.for_validation("namespaceObject.metadata.name"),
            "namespaceObject.metadata.name"
        );
    }

    #[test]
    fn a_mutation_is_wrapped_in_the_template() {
        let text = "Object {spec: Object.spec{a: object.metadata.name}}";
        let wrapped = "Object{spec: Object.spec{template: Object.spec.template{spec: Object.spec.template.spec{a: object.metadata.name}}}}";
        assert_eq!(Usual.for_mutation(text), wrapped);
        let labels = "has(object.metadata.labels) && has(namespaceObject.metadata.labels)";
        let moved = "has(object.spec.jobTemplate.spec.template.metadata.labels) && has(namespaceObject.metadata.labels)";
        assert_eq!(OfCronJob.for_mutation(labels), moved);
    }
}
