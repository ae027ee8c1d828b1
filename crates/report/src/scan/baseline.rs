//! The violations that a repository is known to have, so that only new ones fail.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use wasmgate_kubernetes::fields;
use wasmgate_kubernetes::manifests::WITH_VALUES;
use wasmgate_kubernetes::manifests::files::{self, Problem, label};
use wasmgate_kubernetes::yaml;
use wasmgate_policy::Effect;
use wasmgate_policy::violation::{Keys, fingerprint};

use super::result::PolicyResult;
use super::{Checked, Report};
use crate::Outcome;

const VERSION: u32 = 1;
/// The check of the key of a result that has none, such as a policy's failure.
const MESSAGE_CHECK: &str = "wasmgate.dev/message";

/// Violations by their keys.
#[derive(Default)]
pub struct Baseline(BTreeMap<Subject, BySource>);

/// An object's kind, namespace and name, and a policy.
type Subject = [String; 4];
/// Two overlays can each have an object of one name.
type BySource = BTreeMap<String, Keys>;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a baseline, with `version` and `violations`"
)]
struct File {
    version: u32,
    violations: Vec<Entry>,
}

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(deny_unknown_fields)]
struct Entry {
    source: String,
    kind: String,
    namespace: String,
    name: String,
    policy: String,
    keys: Keys,
}

impl Baseline {
    /// From the bytes of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Problem> {
        let document = yaml::single(bytes).map_err(|error| Problem::of_yaml(path, &error))?;
        let Some(document) = document else {
            return Ok(Self::default());
        };
        let at = |field: &str, cause: String| {
            let line = document.line_of(&fields::steps(field).unwrap_or_default());
            Problem::at(&label(path), line, cause)
        };
        let file: File = serde_path_to_error::deserialize(&document.value)
            .map_err(|error| at(&error.path().to_string(), error.to_string()))?;
        if file.version != VERSION {
            return Err(at(
                "version",
                format!("this program reads version {VERSION}"),
            ));
        }
        let mut baseline = Self::default();
        for it in file.violations {
            let sources = baseline
                .0
                .entry([it.kind, it.namespace, it.name, it.policy])
                .or_default();
            sources.entry(it.source).or_default().extend(it.keys);
        }
        Ok(baseline)
    }

    /// One line for each object and policy, in order, so that changes merge.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let entries = self.0.iter().flat_map(|(subject, sources)| {
            sources.iter().map(|(source, keys)| {
                let [kind, namespace, name, policy] = subject.clone();
                let (source, keys) = (source.clone(), keys.clone());
                Entry {
                    source,
                    kind,
                    namespace,
                    name,
                    policy,
                    keys,
                }
            })
        });
        write!(out, r#"{{"version": {VERSION}, "violations": ["#)?;
        for (index, entry) in BTreeSet::from_iter(entries).iter().enumerate() {
            write!(out, "{}\n  ", if index == 0 { "" } else { "," })?;
            serde_json::to_writer(&mut *out, entry)?;
        }
        writeln!(out, "\n]}}")
    }

    /// Takes the report's violations in place of what it had about the same sources and policies.
    /// Gives the number of those that it did not have.
    pub fn record(&mut self, report: &Report, home: Home<'_>) -> usize {
        let (scanned, before) = (Scanned::of(report, home), self.violations());
        for ([.., policy], sources) in &mut self.0 {
            sources.retain(|source, _| !scanned.outdates(source, policy));
        }
        for row in report.rows().filter(|row| is_violation(row.result)) {
            let sources = self
                .0
                .entry(subject(row.object, &row.policy.name))
                .or_default();
            let source = scanned.names[row.object.source()].clone();
            sources.entry(source).or_default().extend(keys(row.result));
        }
        self.violations().difference(&before).count()
    }

    fn violations(&self) -> HashSet<(Subject, String)> {
        let each = self.0.iter().flat_map(|(subject, sources)| {
            sources
                .values()
                .flatten()
                .map(|key| (subject.clone(), key.clone()))
        });
        each.collect()
    }

    /// Lets the violations that it has pass, and notes if it has some that are gone.
    pub fn apply(&self, report: &mut Report, home: Home<'_>) {
        let (mut used, scanned) = (HashSet::new(), Scanned::of(report, home));
        for object in &mut report.objects {
            let (own, mut subject) = (&scanned.names[object.source()], subject(object, ""));
            for (index, result) in object.results.iter_mut().filter(|it| is_violation(&it.1)) {
                subject[3].clone_from(&report.policies[*index].name);
                let Some((subject, sources)) = self.0.get_key_value(&subject) else {
                    continue;
                };
                // A file that was moved takes its violations with it.
                let moved = || sources.iter().find(|(source, _)| home.has_lost(source));
                if let Some((source, known)) = sources.get_key_value(own).or_else(moved) {
                    let found = keys(result).into_iter().filter_map(|key| known.get(&key));
                    used.extend(found.map(|key| (subject, source, key)));
                    forgive(result, known);
                }
            }
        }
        let mut gone = 0;
        for (subject, sources) in &self.0 {
            for (source, keys) in sources
                .iter()
                .filter(|it| scanned.outdates(it.0, &subject[3]))
            {
                gone += keys
                    .iter()
                    .filter(|key| !used.contains(&(subject, source, *key)))
                    .count();
            }
        }
        if gone > 0 {
            let advice = "--update-baseline drops them, so that they cannot come back";
            (report.notes).push(format!(
                "{gone} of the baseline's violations are gone; {advice}"
            ));
        }
        let named = self
            .0
            .iter()
            .filter(|it| !it.1.is_empty())
            .map(|([.., policy], _)| policy.as_str());
        let absent = BTreeSet::from_iter(named.filter(|it| !scanned.policies.contains(*it)));
        if !absent.is_empty() {
            (report.notes).push(format!(
                "the baseline names policies that were not applied: {}. -p replaces the recommended ones, unless you add --recommended",
                Vec::from_iter(absent).join(", ")
            ));
        }
    }
}

/// Where a baseline lies. Its paths start there, so that it serves a scan from any folder.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    /// Absolute.
    pub folder: &'a Path,
    /// Whether a file or a folder is there.
    pub exists: &'a dyn Fn(&Path) -> bool,
}

impl Home<'_> {
    fn name(self, source: &str, current_folder: &Path) -> String {
        let way = |path| {
            files::way(self.folder, &current_folder.join(path))
                .display()
                .to_string()
        };
        match is_path(source) {
            true => Vec::from_iter(source.split(WITH_VALUES).map(way)).join(WITH_VALUES),
            false => source.into(),
        }
    }

    fn has_lost(self, source: &str) -> bool {
        is_path(source)
            && !source
                .split(WITH_VALUES)
                .all(|it| (self.exists)(&self.folder.join(it)))
    }
}

/// As opposed to a cluster, or standard input.
fn is_path(source: &str) -> bool {
    !source.is_empty() && !source.starts_with('<')
}

/// What a report is about.
struct Scanned<'a> {
    home: Home<'a>,
    /// Each source, as the baseline names it.
    names: HashMap<String, String>,
    sources: HashSet<String>,
    policies: HashSet<String>,
}

impl<'a> Scanned<'a> {
    fn of(report: &Report, home: Home<'a>) -> Self {
        let sources = HashSet::<_>::from_iter(report.objects.iter().map(Checked::source));
        let names = sources
            .into_iter()
            .map(|it| (it.into(), home.name(it, &report.folder)));
        let names = HashMap::<String, String>::from_iter(names);
        Self {
            home,
            sources: names.values().cloned().collect(),
            policies: report.policies.iter().map(|it| it.name.clone()).collect(),
            names,
        }
    }

    /// Whether the report says all that there is to say of a source and a policy.
    fn outdates(&self, source: &str, policy: &str) -> bool {
        self.policies.contains(policy)
            && (self.sources.contains(source) || self.home.has_lost(source))
    }
}

fn subject(object: &Checked, policy: &str) -> Subject {
    let name = match object
        .name
        .rsplit_once('-')
        .filter(|_| object.has_random_name)
    {
        Some((stem, _)) => &format!("{stem}-*"),
        None => &*object.name,
    };
    [&*object.kind, &object.namespace, name, policy].map(str::to_owned)
}

/// What is undecided is not known to be one.
fn is_violation(result: &PolicyResult) -> bool {
    matches!(result.outcome, Outcome::Fail | Outcome::Warn) || result.effect == Effect::Refused
}

fn keys(result: &PolicyResult) -> Keys {
    match result.keys.is_empty() {
        true => [format!("{MESSAGE_CHECK}={}", fingerprint(&result.message))].into(),
        false => result.keys.iter().map(|key| key.text.to_string()).collect(),
    }
}

fn forgive(result: &mut PolicyResult, known: &Keys) {
    for key in &mut result.keys {
        key.is_in_baseline = known.contains(&*key.text);
    }
    if keys(result).is_subset(known) {
        (result.outcome, result.effect) = (Outcome::Skip, Effect::Admitted);
        result.is_in_baseline = true;
    }
}
