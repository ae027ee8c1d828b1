//! Runs a `kyverno-test.yaml` as Kyverno's CLI does: objects get no defaults, and every denial counts.

mod format;
mod images;
mod results;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wasmgate_engine::{Purpose, Setting};
use wasmgate_kubernetes::manifests::files::{Listing, Problem, documents, label};
use wasmgate_kubernetes::manifests::{Manifest, Manifests, Origin};
use wasmgate_kubernetes::object::{group_and_version, text};
use wasmgate_kubernetes::yaml::{Document, Text};
use wasmgate_report::junit::Case;

use self::format::{Caller, Context, REFUSED, Test, Values};
use self::images::WithImages;
use self::results::Runner;
use super::parsed;
use crate::offline::{Loader, Terms, protect, unloaded};

/// The hidden folders in which such tests are usually kept.
pub(super) const FOLDER: &str = ".kyverno-test";
pub(super) const FILES: [&str; 2] = ["kyverno-test.yaml", "kyverno-test.yml"];

/// Older ones have no `apiVersion`.
pub(super) fn is_test(path: &Path, document: &Value) -> bool {
    group_and_version(text(&document["apiVersion"])).0 == "cli.kyverno.io"
        || FILES.iter().any(|it| path.ends_with(it))
}

/// The cases whose names contain `filter`.
pub(super) fn run(
    (document, origin): (&Value, &Origin),
    folder: &Path,
    filter: &str,
    loader: &Loader,
) -> Result<Vec<Case>, Problem> {
    if let Some(field) = REFUSED.into_iter().find(|it| !document[it].is_null()) {
        return Err(origin.problem(
            &[field],
            format!("{field}: Wasmgate does not have what it tests"),
        ));
    }
    let test: Test = parsed(document, origin)?;
    if test.results.is_empty() {
        return Err(origin.problem(&["results"], "the test expects no result"));
    }
    let paths =
        |lists: &[&[PathBuf]]| Vec::from_iter(lists.concat().iter().map(|it| folder.join(it)));
    let terms = Terms {
        namespace: "default",
        own_namespace: None,
        with_recommended: false,
        is_live: false,
    };
    let mut files = loader.policies(&paths(&[&test.policies, &test.exceptions]), terms);
    // An exception that has no effect is a fair thing to test.
    let refusals = files.refusals.iter().filter(|_| !files.refused.is_empty());
    if let Some(problem) = files.problems.iter().chain(refusals).next() {
        return Err(problem.clone());
    }
    let (mut policies, origins): (Vec<_>, Vec<_>) = files.policies.drain(..).unzip();
    policies.iter_mut().for_each(protect);

    let values = test
        .values
        .clone()
        .map_or_else(|| beside::<Values>(folder, &test.variables), Ok)?;
    let Context { spec } = beside(folder, &test.context)?;
    let resources = resources(&paths(&[&test.resources]))?;
    let mut context = Manifests::read(&paths(&[&test.param_resources, &test.cluster_resources]));
    for object in namespaces(&resources, &values)
        .iter()
        .chain(&spec.resources)
    {
        context.add(Arc::new(Text::of(object)), origin.clone());
    }
    let setting = Setting {
        policies: &policies,
        exceptions: &files.exceptions,
        beside: &[&files.others[..], &resources].concat(),
        context: &objects(context)?,
        namespace: "default",
    };
    let (surroundings, given) = setting.among(&[]);
    let host = Arc::new(WithImages {
        images: spec.images,
        host: loader.host(given),
    });
    let (chain, failures) = loader.chain(
        &policies,
        &files.exceptions,
        (surroundings, host),
        Purpose::Test,
    );
    if let Some((index, error)) = failures.first() {
        return Err(unloaded(&policies[*index], origins.get(*index), error));
    }
    let user = beside::<Caller>(folder, &test.userinfo)?.user_info.into();
    let runner = Runner {
        chain,
        files,
        resources,
        values,
        user,
        folder,
    };
    let each = test
        .results
        .iter()
        .enumerate()
        .flat_map(|(index, expected)| {
            let origin = origin.within(&["results", &index.to_string()]);
            loader
                .tokio
                .block_on(runner.check(expected, &origin, filter))
        });
    Ok(each.collect())
}

/// Some are of versions that no cluster serves any more, to test the policies that forbid those.
fn resources(paths: &[PathBuf]) -> Result<Vec<Manifest>, Problem> {
    let mut all = Vec::new();
    for file in Listing::of(paths, &mut |_| true)
        .files
        .iter()
        .filter(|it| it.named || it.is_data())
    {
        for Document { value, text, .. } in documents(&file.path)? {
            let origin = Origin::new(label(&file.path).into(), text.clone());
            if !value["kind"].is_string() || !value["metadata"].is_object() {
                return Err(origin.problem(&[], "a resource needs a kind and metadata"));
            }
            all.push(Manifest::new(&value, text, origin));
        }
    }
    Ok(all)
}

fn objects(mut read: Manifests) -> Result<Manifests, Problem> {
    let first = read.problems.drain(..).next();
    first.map_or(Ok(read), Err)
}

/// The document in a file that the test may name.
fn beside<T: DeserializeOwned + Default>(
    folder: &Path,
    file: &Option<PathBuf>,
) -> Result<T, Problem> {
    let Some(path) = file.as_ref().map(|it| folder.join(it)) else {
        return Ok(T::default());
    };
    match &documents(&path)?[..] {
        [only] => parsed(
            &only.value,
            &Origin::new(label(&path).into(), only.text.clone()),
        ),
        _ => Err(Problem::of_file(&path, "must hold exactly one document")),
    }
}

/// Those that the values describe, after a bare one for each that is only mentioned.
fn namespaces(resources: &[Manifest], values: &Values) -> Vec<Value> {
    let namespace =
        |metadata| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let mut mentioned = BTreeSet::from_iter(
        resources
            .iter()
            .map(|it| it.identity()[2])
            .chain(["default"]),
    );
    mentioned.remove("");
    for defined in resources
        .iter()
        .filter(|it| it.type_of() == ("v1", "Namespace"))
    {
        mentioned.remove(defined.identity()[3]);
    }
    let bare = mentioned.into_iter().map(|name| json!({"name": name}));
    let labelled = values
        .namespace_selector
        .iter()
        .map(|it| json!({"name": it.name, "labels": it.labels}));
    let whole = values.namespaces.iter().map(|it| it["metadata"].clone());
    bare.chain(labelled).chain(whole).map(namespace).collect()
}
