//! `wasmgate suspend` and `resume`. They need the API server, and no part of Wasmgate.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wasmgate_kubernetes::object::meta;
use wasmgate_kubernetes::text::nearest;
use wasmgate_policy::names::{PART_OF, PRODUCT, SERVER_LABEL};
use wasmgate_policy::suspension::{CONFIG_MAP, KEY, Record, Suspension, is_switched_off};

use crate::installation::hooks::{Webhook, Webhooks};
use crate::installation::pods::{Sample, server_of, takes_traffic};
use crate::installation::{Installation, InstallationFlags};

/// How long running servers get to show that they skip a policy.
const SERVERS_PATIENCE: Duration = Duration::from_secs(8);
const ATTEMPTS: usize = 10;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The policy: NAME, NAMESPACE/NAME or its status.id
    policy: Option<String>,
    /// Every policy
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub(crate) struct Suspend {
    #[command(flatten)]
    which: Which,
    /// How long, such as 15m or 2h
    #[arg(long = "for", value_name = "TIME", value_parser = crate::values::duration, default_value = "15m")]
    lasting: SignedDuration,
    /// Why, for the record
    #[arg(long, value_parser = crate::values::reason)]
    reason: String,
    #[command(flatten)]
    target: InstallationFlags,
}

#[derive(clap::Args)]
pub(crate) struct Resume {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    target: InstallationFlags,
}

impl Suspend {
    pub(super) async fn run(self) -> Result<()> {
        let installation = &self.target.connect().await?;
        let id = match &self.which.policy {
            Some(name) => {
                // The hook of a deleted policy stays for as long as the controller is down.
                let hooks = Webhooks::read(installation).await?;
                let called = hooks.all().filter_map(|hook| hook.members).flatten();
                let declared = installation.policies().await?.into_keys();
                one_of(name, &called.chain(declared).collect())?
            }
            None => Suspension::ALL.to_owned(),
        };
        let since = Timestamp::from_second(Timestamp::now().as_second())?;
        let suspension = Suspension {
            policy: id.clone(),
            by: who_am_i(installation).await,
            reason: self.reason,
            since,
            until: since + self.lasting,
            shared_hooks: false,
            ended_by: None,
        };
        // The record comes first, or the controller would take the switched hooks for drift.
        let mut record = amend(installation, |record| {
            record.begin(suspension.clone());
            Ok(())
        })
        .await?;
        Webhooks::switch(installation, true, |hook| belongs_off(&record, hook, true)).await?;
        nudge_servers(installation).await;

        let hooks = Webhooks::read(installation).await?;
        let calls_it = |hook: &Webhook<'_>| hook.members.iter().flatten().any(|each| *each == id);
        let is_shared = |hook: &Webhook<'_>| calls_it(hook) && !is_switched_off(hook.settings);
        let servers = BTreeSet::from_iter(hooks.all().filter(is_shared).map(|hook| hook.server));
        let mut others = BTreeSet::new();
        if !servers_skip(installation, &servers, &id).await {
            record = amend(installation, |record| {
                for each in &mut record.suspensions {
                    if *each == suspension {
                        each.shared_hooks = true;
                    }
                }
                Ok(())
            })
            .await?;
            others = Webhooks::switch(installation, true, calls_it).await?;
            others.retain(|other| record.of(other, Timestamp::now()).is_none());
        }

        match id.as_str() {
            Suspension::ALL => println!("All policies are {suspension}"),
            id => println!("Policy {id} is {suspension}"),
        }
        if !others.is_empty() {
            let others = Vec::from_iter(others).join(", ");
            println!(
                "Its server does not answer, so the webhook that it shares is off until the server is back. These policies are off with it: {others}"
            );
        }
        let is_unknown = |hook: Webhook<'_>| !hook.server.is_empty() && hook.members.is_none();
        if id != Suspension::ALL && hooks.all().any(is_unknown) {
            crate::output::say!(
                "warning: the policies behind some webhooks are not on record, so those stay on; --all switches them off"
            );
        }
        Ok(())
    }
}

impl Resume {
    pub(super) async fn run(self) -> Result<()> {
        let installation = &self.target.connect().await?;
        let by = who_am_i(installation).await;
        let mut ended = 0;
        let ids = self
            .which
            .policy
            .as_deref()
            .map(wasmgate_dialects::ids_named);
        let chosen = |each: &Suspension| ids.as_ref().is_none_or(|ids| ids.contains(&each.policy));
        let record = amend(installation, |record| {
            let now = Timestamp::now();
            ensure!(
                ids.is_none() || record.of(Suspension::ALL, now).is_none(),
                "all policies are suspended, which only resume --all ends"
            );
            ended = record.end(chosen, &by, now);
            Ok(())
        })
        .await?;
        // Also with nothing to end: a suspension may have run out while the controller was down.
        let belongs_on = |hook: &Webhook<'_>| !belongs_off(&record, hook, false);
        Webhooks::switch(installation, false, belongs_on).await?;
        nudge_servers(installation).await;
        if ended > 0 && !servers_follow(installation, &record).await {
            crate::output::say!("warning: a server has yet to hear of it, which can take a minute");
        }
        match (ended, &self.which.policy) {
            (0, Some(name)) => bail!("no policy {name} is suspended"),
            (0, None) => println!("Nothing is suspended"),
            (count, _) => println!("Suspensions ended: {count}"),
        }
        Ok(())
    }
}

fn belongs_off(record: &Record, hook: &Webhook<'_>, servers_skip: bool) -> bool {
    record.switches_off(hook.members.as_deref(), |_| servers_skip, Timestamp::now())
}

fn one_of(name: &str, ids: &BTreeSet<String>) -> Result<String> {
    let meant = wasmgate_dialects::ids_named(name);
    let near = |id: &String| nearest(id, ids.iter().map(String::as_str));
    match &Vec::from_iter(meant.iter().filter(|id| ids.contains(*id)))[..] {
        [only] => Ok((*only).clone()),
        [one, other, ..] => bail!("{name} could be {one} or {other}; give one of these ids"),
        [] => match meant.iter().find_map(near) {
            Some(near) => bail!("there is no policy {name}; did you mean {near}?"),
            None => bail!("there is no policy {name}"),
        },
    }
}

/// An API server too old or too unwell to say does not stand in the way.
async fn who_am_i(installation: &Installation) -> String {
    let reviews =
        (installation.client).collection("authentication.k8s.io/v1", "selfsubjectreviews");
    let review = reviews.create(&json!({})).await.unwrap_or_default();
    let name = review["status"]["userInfo"]["username"].as_str();
    name.unwrap_or("an unknown user").to_owned()
}

/// Changes the record in the cluster, and gives it as it is stored.
async fn amend(
    installation: &Installation,
    mut change: impl FnMut(&mut Record) -> Result<()>,
) -> Result<Record> {
    let maps = installation.own("configmaps");
    for _ in 0..ATTEMPTS {
        let stored = maps.get(CONFIG_MAP).await?;
        let exists = stored.is_some();
        let mut map = stored.unwrap_or_else(|| json!({"metadata": {"name": CONFIG_MAP}}));
        let mut record = Record::stored_in(&map).unwrap_or_else(|error| {
            crate::output::say!("warning: {error}; it is kept under the key damaged");
            map["data"]["damaged"] = map["data"][KEY].take();
            Record::default()
        });
        change(&mut record)?;
        map["data"][KEY] = json!(format!("{:#}\n", json!(record)));
        // With this label, no policy of ours is asked about the write.
        map["metadata"]["labels"][PART_OF] = json!(PRODUCT);
        let written = match exists {
            true => maps.replace(CONFIG_MAP, &map).await,
            false => maps.create(&map).await,
        };
        match written {
            Err(error) if error.code() == Some(409) => {}
            written => return Ok(written.map(|_| record)?),
        }
    }
    bail!("ConfigMap {CONFIG_MAP} keeps changing; run the command again")
}

async fn server_pods(installation: &Installation) -> Vec<Value> {
    let pods = installation.own("pods").labels(SERVER_LABEL);
    pods.list().await.unwrap_or_default()
}

/// A changed annotation makes the kubelet refresh a pod's files now, and not within the minute.
async fn nudge_servers(installation: &Installation) {
    let patch =
        json!({"metadata": {"annotations": {"wasmgate.dev/suspensions": Timestamp::now()}}});
    let (pods, all) = (installation.own("pods"), server_pods(installation).await);
    join_all(all.iter().map(|pod| pods.patch(meta(pod, "name"), &patch))).await;
}

/// Whether each of these servers has replicas, and all of them come to skip the policy in time.
async fn servers_skip(installation: &Installation, servers: &BTreeSet<&str>, id: &str) -> bool {
    let deadline = Instant::now() + SERVERS_PATIENCE;
    let skips = |metrics: &str| skipped(metrics).iter().any(|it| it == id);
    while Instant::now() < deadline {
        let mut pods = server_pods(installation).await;
        pods.retain(|pod| takes_traffic(pod) && servers.contains(server_of(pod)));
        let running: BTreeSet<_> = pods.iter().map(server_of).collect();
        let replies = join_all(pods.iter().map(|pod| installation.pod_metrics(pod))).await;
        if running != *servers || replies.iter().any(Result::is_err) {
            return false;
        }
        if replies.iter().flatten().all(|metrics| skips(metrics)) {
            return true;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        nudge_servers(installation).await;
    }
    false
}

/// Whether the replicas that answer come to skip only what the record has, in time.
async fn servers_follow(installation: &Installation, record: &Record) -> bool {
    let deadline = Instant::now() + SERVERS_PATIENCE;
    while Instant::now() < deadline {
        let mut pods = server_pods(installation).await;
        pods.retain(takes_traffic);
        let replies = join_all(pods.iter().map(|pod| installation.pod_metrics(pod))).await;
        let mut ids = replies
            .iter()
            .flatten()
            .flat_map(|metrics| skipped(metrics));
        if ids.all(|id| record.of(&id, Timestamp::now()).is_some()) {
            return true;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        nudge_servers(installation).await;
    }
    false
}

/// The policies that a replica with these metrics does not ask.
fn skipped(metrics: &str) -> Vec<String> {
    let ends = Sample::all(metrics, "wasmgate_suspension_end_timestamp_seconds");
    let running = ends.filter(|end| end.value > Timestamp::now().as_second() as f64);
    running
        .map(|end| end.label("policy_name").to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use wasmgate_dialects::kubewarden::KubewardenKind;

    use super::*;

    #[test]
    fn a_name_must_mean_exactly_one_policy() {
        let id = |kind: KubewardenKind, namespace, name| kind.policy_id(namespace, name);
        let ids = BTreeSet::from([
            id(KubewardenKind::ClusterAdmissionPolicy, "", "images"),
            id(KubewardenKind::ClusterAdmissionPolicy, "", "twin"),
            id(KubewardenKind::ClusterAdmissionPolicyGroup, "", "twin"),
            id(KubewardenKind::AdmissionPolicy, "shop", "images"),
        ]);
        let meant = |name| one_of(name, &ids).unwrap_or_else(|error| error.to_string());
        assert_eq!(meant("images"), "clusterwide-images");
        assert_eq!(meant("shop/images"), "namespaced-shop-images");
        assert_eq!(meant("clusterwide-twin"), "clusterwide-twin");
        assert!(meant("twin").contains("could be"));
        assert!(meant("imagse").ends_with("did you mean clusterwide-images?"));
    }
}
