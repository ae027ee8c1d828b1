//! The namespaced policies that could not be written today, and the namespaces whose audit they
//! spoil. These are notes, since no tenant may fail the admin's check.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use wasmgate_cluster::Client;
use wasmgate_cluster::access::{self, Right, Rights};
use wasmgate_controller::authors::{TooManyRights, every_right, rights_needed};
use wasmgate_dialects::kubewarden::PolicyServer;
use wasmgate_dialects::{ALL, Fault, declarations};
use wasmgate_kubernetes::kinds::plural;
use wasmgate_kubernetes::object::{items, text};
use wasmgate_policy::Policy;
use wasmgate_policy::audit::summary_in;

use super::Finding;
use super::Severity::Note;
use super::facts::Facts;

const AT_ONCE: usize = 4;
const MOST_SUBJECTS: usize = 100;
const TIME_FOR_ONE: Duration = Duration::from_secs(15);
const TIME_FOR_ALL: Duration = Duration::from_secs(120);

/// A namespace's policies, and who may write them.
pub(super) struct Tenant {
    namespace: String,
    /// Each with the name of its PolicyServer.
    policies: Vec<(Policy, String)>,
    writers: Result<Vec<Writer>>,
}

/// A subject of a RoleBinding who may write some policies, and may not do everything.
struct Writer {
    name: String,
    /// The plurals of the kinds that it may write.
    kinds: BTreeSet<String>,
    /// Out of what the namespace's policies need.
    lacks: Rights,
}

impl Tenant {
    pub(super) async fn gather(client: &Client, objects: &[Arc<Value>]) -> Vec<Self> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for (dialect, declaration) in declarations(ALL, objects) {
            let policy = dialect.read(&declaration).policy;
            if let Some((namespace, policy)) = declaration.namespace.zip(policy) {
                let own = by_namespace.entry(namespace).or_default();
                own.push((policy, declaration.server));
            }
        }
        let end = Instant::now() + TIME_FOR_ALL;
        let read = async |(namespace, policies): (String, Vec<_>)| {
            let end = end.min(Instant::now() + TIME_FOR_ONE);
            let writers = timeout_at(end, writers(client, &namespace, &policies)).await;
            Self {
                writers: writers.unwrap_or_else(|_| Err(anyhow!("it takes too long"))),
                namespace,
                policies,
            }
        };
        let tenants = stream::iter(by_namespace).map(read).buffered(AT_ONCE);
        tenants.collect().await
    }
}

async fn writers(
    client: &Client,
    namespace: &str,
    policies: &[(Policy, String)],
) -> Result<Vec<Writer>> {
    let bindings = client.collection("rbac.authorization.k8s.io/v1", "rolebindings");
    let bindings: Vec<Value> = bindings.within(namespace).list().await?;
    let subjects = bindings.iter().flat_map(|each| items(&each["subjects"]));
    let subjects = BTreeMap::from_iter(subjects.map(|subject| user_of(subject, namespace)));
    ensure!(
        subjects.len() <= MOST_SUBJECTS,
        "its RoleBindings have over {MOST_SUBJECTS} subjects"
    );
    let (mut to_write, mut needed) = (Rights::new(), Rights::new());
    for (policy, _) in policies {
        let resources = ALL.iter().flat_map(|dialect| dialect.resources(&[]));
        for own in resources.filter(|it| it.kind == policy.sources[0].kind) {
            let verbs = "create update patch";
            to_write.extend(Right::each(Some(namespace), &own.group, &own.plural, verbs));
        }
        needed.extend(rights_needed(policy).unwrap_or_default());
    }
    let mut writers = Vec::new();
    for (name, user) in subjects {
        let lacks = |rights| client.missing_rights_of_user(&user, rights);
        let granted = &to_write - &lacks(to_write.clone()).await?;
        if !granted.is_empty() && !lacks(every_right(namespace)).await?.is_empty() {
            writers.push(Writer {
                name,
                kinds: granted.into_iter().map(|right| right.resource).collect(),
                lacks: lacks(needed.clone()).await?,
            });
        }
    }
    Ok(writers)
}

/// A subject's name for people, and as much of its `userInfo` as a binding tells.
fn user_of(subject: &Value, namespace: &str) -> (String, Value) {
    let (kind, name) = (text(&subject["kind"]), text(&subject["name"]));
    let (name, user, mut groups) = match kind {
        "Group" => (name.to_owned(), String::new(), vec![name.to_owned()]),
        "ServiceAccount" => {
            let home = subject["namespace"].as_str().unwrap_or(namespace);
            let groups = vec![
                "system:serviceaccounts".to_owned(),
                format!("system:serviceaccounts:{home}"),
            ];
            (
                format!("{home}/{name}"),
                format!("system:serviceaccount:{home}:{name}"),
                groups,
            )
        }
        _ => (name.to_owned(), name.to_owned(), Vec::new()),
    };
    groups.push("system:authenticated".to_owned());
    (
        format!("{kind} {name}"),
        json!({"username": user, "groups": groups}),
    )
}

fn kind_of(policy: &Policy) -> String {
    plural(&policy.sources[0].kind)
}

pub(super) fn judge(facts: &Facts) -> Vec<Finding> {
    let mut findings = audits(facts);
    for Tenant {
        namespace,
        policies,
        writers,
    } in &facts.tenants
    {
        for (policy, server) in policies {
            let server = (facts.servers.iter()).find(|each| each.metadata.name == *server);
            findings.extend(server.and_then(|server| not_open(policy, server)));
            findings.extend(writers.iter().flatten().filter_map(|it| beyond(policy, it)));
        }
        if let Err(error) = writers {
            let what = format!("who may write policies in namespace {namespace}");
            findings.push(Finding {
                severity: Note,
                ..Finding::unknown("tenant", &what, error)
            });
        }
    }
    findings
}

fn not_open(policy: &Policy, server: &PolicyServer) -> Option<Finding> {
    let faults = Vec::from_iter(server.opening().faults(policy).iter().map(Fault::to_string));
    (!faults.is_empty()).then(|| {
        let problem = format!("{} would now be refused: {}", policy.id, faults.join("; "));
        let fix = "Open that to it, or delete the policy. docs/reference/tenants.md says how.";
        Note.finding("tenant", problem, fix)
    })
}

fn beyond(policy: &Policy, writer: &Writer) -> Option<Finding> {
    writer.kinds.get(&kind_of(policy))?;
    let cause = match rights_needed(policy).map(|needed| &needed & &writer.lacks) {
        Ok(missing) if missing.is_empty() => return None,
        Ok(missing) => format!(
            "it needs the RBAC rule {}",
            access::rules(&missing).join(" and ")
        ),
        Err(error @ TooManyRights) => error.to_string(),
    };
    let (id, name) = (&policy.id, &writer.name);
    let problem =
        format!("{id} would now be refused to {name}, who may write policies there: {cause}");
    let fix =
        "If an admin wrote it, nothing. Otherwise narrow or delete the policy, or grant the rule.";
    Some(Note.finding("tenant", problem, fix))
}

fn audits(facts: &Facts) -> Vec<Finding> {
    let Ok(Some(map)) = &facts.audit_summary else {
        return Vec::new();
    };
    let summary = summary_in(map);
    let finding = |namespace: &Value| {
        let mut gaps = items(&summary["notCovered"]).iter();
        let gap = gaps.find(|gap| gap["namespace"] == *namespace);
        let cause = gap.map(|gap| format!(": {}: {}", text(&gap["subject"]), text(&gap["reason"])));
        let (namespace, cause) = (text(namespace), cause.unwrap_or_default());
        let problem = format!("the last audit was incomplete in namespace {namespace}{cause}");
        Note.finding(
            "audit",
            problem,
            "Its own policies are the cause. The log of the audit's Job has each fault.",
        )
    };
    items(&summary["incompleteNamespaces"])
        .iter()
        .map(finding)
        .collect()
}
