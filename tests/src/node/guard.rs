//! A policy and the traffic that it guards, for tests that are about something else.

use anyhow::ensure;
use serde_json::{Value, json};

use super::traffic::is_denial;
use crate::{Cluster, PATIENCE, Traffic, eventually};

/// A fail-closed policy that refuses privileged Pods in one namespace.
pub struct Guard {
    cluster: Cluster,
}

impl Guard {
    /// The name of both the ClusterAdmissionPolicy and the namespace.
    pub const NAME: &str = "guarded";

    pub async fn apply(cluster: &Cluster) -> Self {
        cluster.create_namespace(Self::NAME).await;
        cluster.apply(&Self::policy(Self::NAME).to_string()).await;
        Self {
            cluster: cluster.clone(),
        }
    }

    /// The policy's manifest, under any name.
    pub fn policy(name: &str) -> Value {
        json!({
            "apiVersion": "policies.kubewarden.io/v1",
            "kind": "ClusterAdmissionPolicy",
            "metadata": {"name": name},
            "spec": {
                "module": "builtin://pod-security",
                "mutating": false,
                "settings": {"level": "baseline"},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": Self::NAME}},
                "rules": [{
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "resources": ["pods"],
                    "operations": ["CREATE"],
                }],
            },
        })
    }

    pub fn pod(privileged: bool) -> Value {
        json!({
            "metadata": {"name": "probe"},
            "spec": {"containers": [{
                "name": "main",
                "image": "busybox",
                "securityContext": {"privileged": privileged},
            }]},
        })
    }

    /// Succeeds if a good Pod is admitted and a bad one denied.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.cluster
            .admit_pod(Self::NAME, &Self::pod(false))
            .await?;
        let refusal = self
            .cluster
            .admit_pod(Self::NAME, &Self::pod(true))
            .await
            .err();
        ensure!(
            refusal.as_ref().is_some_and(is_denial),
            "a privileged Pod got {refusal:?}"
        );
        Ok(())
    }

    pub async fn wait_until_enforced(&self) {
        eventually("the guard to be enforced", PATIENCE, async || {
            self.check().await
        })
        .await;
    }

    /// Waits until the policy is enforced, and then keeps creating both kinds of Pod.
    pub async fn traffic(&self) -> Traffic {
        self.wait_until_enforced().await;
        Traffic::guarded(
            &self.cluster,
            Self::NAME,
            &Self::pod(false),
            &Self::pod(true),
        )
    }
}
