//! What the patches of a mutating CEL policy do to an object. This runs in the guests.

mod merge;
mod operations;
mod schema;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::HashSet;

use serde_json::{Value, json};
use wasmgate_cel::ClusterReader;
use wasmgate_cel::admission::{Editor, Patch, Refusal};

use self::schema::{Flaw, Schema, flaws};
use crate::builtin::TABLE;
use crate::kinds::{ApiResource, Kinds};
use crate::{defaults, json};

/// The `kubernetes` host call that gives a kind's OpenAPI schema, with no references in it. Where
/// there is no cluster and no definition it gives null, unless the schema is `required`.
pub const SCHEMA_CALL: &str = "get_schema";

/// Whose way of applying patches is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// The object is decoded, and gets its defaults, after each patch.
    ApiServer,
    /// It is not. With `true`, an apply configuration may replace what is atomic.
    Kyverno(bool),
}

/// An object that is being mutated.
pub struct Subject<'a> {
    original: &'a str,
    resource: ApiResource,
    manner: Manner,
    cluster: &'a dyn ClusterReader,
    /// Its JSON, once a patch has been applied.
    changed: Option<String>,
    has_defaults: bool,
    /// From the cluster.
    schema: OnceCell<Result<Value, String>>,
}

impl<'a> Subject<'a> {
    /// `original` is JSON, of an object of this group, version and kind.
    pub fn new(
        original: &'a str,
        [group, version, kind]: [&str; 3],
        manner: Manner,
        cluster: &'a dyn ClusterReader,
    ) -> Self {
        let api_version = format!("{group}/{version}");
        Self {
            original,
            resource: ApiResource::new(api_version.trim_start_matches('/'), kind, "", true),
            manner,
            cluster,
            changed: None,
            has_defaults: false,
            schema: OnceCell::new(),
        }
    }

    /// Reads the table of kinds now, so that a warm image holds it.
    pub fn prepare() {
        std::sync::LazyLock::force(&TABLE);
    }

    /// The JSON of the object as the patches leave it, if there was any.
    pub fn finish(self) -> Option<String> {
        let changed = self.changed.as_ref().filter(|_| self.has_defaults);
        let trees = changed.and_then(|it| {
            json::parse(it)
                .ok()
                .zip(json::parse::<Value>(self.original).ok())
        });
        let Some((changed, written)) = trees else {
            return self.changed;
        };
        // A cluster of another version has other defaults, and fills them in itself.
        let mut before = written.clone();
        self.fill(&mut before);
        Some(defaults::carry_changes(written, &before, &changed, &self.resource).to_string())
    }

    fn fill(&self, object: &mut Value) {
        defaults::fill(object, &self.resource, &Kinds::default());
        if TABLE.shape_of(&self.resource).is_none()
            && let Ok(schema) = self.published()
        {
            defaults::fill_by_schema(object, schema);
        }
    }

    fn ask(&self, required: bool) -> Result<Value, String> {
        let question = json!({"api_version": self.resource.api_version(), "kind": self.resource.kind, "required": required});
        let reply = self
            .cluster
            .call(SCHEMA_CALL, question.to_string().as_bytes());
        let schema = reply.and_then(|reply| json::parse(&reply).map_err(|it| it.to_string()));
        schema.map_err(|cause| format!("cannot read the schema of {}: {cause}", self.resource.kind))
    }

    fn published(&self) -> Result<&Value, String> {
        self.schema
            .get_or_init(|| self.ask(false))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The schema to go by, and the flaws that `find` sees by it. A later cluster has more fields.
    fn check(
        &self,
        find: impl Fn(Schema<'_>) -> Vec<Flaw>,
    ) -> Result<(Schema<'_>, Vec<Flaw>), String> {
        let by = |schema| (schema, find(schema));
        let Some(known) = TABLE.shape_of(&self.resource).map(Schema::Kind).map(by) else {
            return Ok(by(Schema::Resource(self.published()?)));
        };
        let has_unknown = known.1.iter().any(|it| matches!(it, Flaw::Unknown(_)));
        let later = has_unknown
            .then(|| self.published().ok())
            .flatten()
            .filter(|it| it.is_object());
        Ok(later.map_or(known, |schema| by(Schema::Resource(schema))))
    }

    fn merge(&self, object: &mut Value, patch: Value) -> Result<(), String> {
        let find = |schema: Schema<'_>| {
            let mut found = Vec::new();
            flaws(&patch, schema, "", &mut found);
            found.retain(|it| {
                self.manner != Manner::Kyverno(true) || !matches!(it, Flaw::Atomic(_))
            });
            found
        };
        // The metadata of every kind is alike.
        let (schema, found) = match patch
            .as_object()
            .is_some_and(|it| it.keys().eq(["metadata"]))
        {
            true => (
                Schema::Resource(&Value::Null),
                find(Schema::Resource(&Value::Null)),
            ),
            false => self.check(find)?,
        };
        if let Some(flaw) = found.first() {
            return Err(format!("invalid ApplyConfiguration: {flaw}"));
        }
        let mut fields = patch
            .as_object()
            .into_iter()
            .flatten()
            .filter(|it| it.0 != "metadata");
        if matches!(schema, Schema::Resource(Value::Null))
            && fields.any(|(key, it)| meets_a_list(it, &object[key]))
        {
            self.ask(true)?;
        }
        merge::merge(object, patch, schema)
    }

    /// The API server cannot decode an object of its own kinds that has a new flaw.
    fn decode(&self, object: &Value) -> Result<(), String> {
        if self.manner != Manner::ApiServer || TABLE.shape_of(&self.resource).is_none() {
            return Ok(());
        }
        let all = |object: &Value, schema: Schema<'_>| {
            let mut found = Vec::new();
            flaws(object, schema, "", &mut found);
            found.retain(|it| match it {
                Flaw::Type(path, _) => !is_null_at(object, path),
                other => matches!(other, Flaw::Unknown(_)),
            });
            found
        };
        let name = |flaw: &Flaw| flaw.to_string().replace(|c: char| c.is_ascii_digit(), "");
        let find = |schema: Schema<'_>| {
            let mut found = all(object, schema);
            if !found.is_empty() {
                let old = HashSet::<_>::from_iter(
                    all(&json::parse(self.original).unwrap_or_default(), schema)
                        .iter()
                        .map(name),
                );
                found.retain(|it| !old.contains(&name(it)));
            }
            found
        };
        self.check(find)?
            .1
            .first()
            .map_or(Ok(()), |flaw| Err(flaw.to_string()))
    }
}

impl Editor for Subject<'_> {
    fn apply(&mut self, patch: Patch) -> Result<(), Refusal> {
        let refusal = |is_fatal| {
            move |cause| Refusal {
                message: format!("error applying patch: {cause}"),
                is_fatal,
            }
        };
        if matches!(&patch, Patch::Operations(none) if none.is_empty()) {
            return Ok(());
        }
        let guide = match &patch {
            // Which maps it replaces whole is not known yet.
            Patch::ApplyConfiguration(_) if self.manner == Manner::Kyverno(true) => &Value::Null,
            Patch::ApplyConfiguration(patch) => patch,
            Patch::Operations(all) => &operations::reach(all),
        };
        let text = self.changed.as_deref().unwrap_or(self.original);
        let (mut object, rest) = json::parse_along(text, guide)
            .map_err(|error| refusal(false)(format!("cannot read the object: {error}")))?;
        match patch {
            Patch::ApplyConfiguration(patch) => {
                self.merge(&mut object, patch).map_err(refusal(false))?
            }
            Patch::Operations(all) => {
                if !operations::apply(&mut object, all).map_err(refusal(false))? {
                    return Ok(());
                }
                self.decode(&object).map_err(refusal(true))?;
            }
        }
        self.changed = Some(rest.join(&object));
        Ok(())
    }

    fn object(&mut self) -> Option<String> {
        let text = self.changed.as_ref()?;
        if self.manner == Manner::ApiServer
            && let Ok(mut object) = json::parse(text)
        {
            self.fill(&mut object);
            (self.changed, self.has_defaults) = (Some(object.to_string()), true);
        }
        self.changed.clone()
    }
}

/// Only a schema can say how two lists merge.
fn meets_a_list(patch: &Value, object: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields
            .iter()
            .any(|(key, it)| meets_a_list(it, &object[key])),
        _ => patch.is_array() && object.as_array().is_some_and(|it| !it.is_empty()),
    }
}

fn is_null_at(object: &Value, path: &str) -> bool {
    let steps = crate::fields::steps(path.trim_start_matches('.')).unwrap_or_default();
    steps
        .into_iter()
        .fold(object, crate::fields::child)
        .is_null()
}
