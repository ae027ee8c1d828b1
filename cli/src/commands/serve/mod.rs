//! `serve`: the policy server.

mod detach;
mod flags;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Result, bail};
use flags::LogFormat;
pub(crate) use flags::Serve;
use sysinfo::{ProcessesToUpdate, System};
use wasmgate_capabilities::{Capabilities, ObjectSource};
use wasmgate_policy_server::{Options, Parts, PeerOptions, TlsFiles};
use wasmgate_registry::{ClientOptions, CredentialProviders, Fetcher, FetcherOptions};
use wasmgate_runtime::Runtime;
use wasmgate_shares::Budget;
use wasmgate_telemetry::logging::Format;
use wasmgate_telemetry::{self as telemetry, logging};

use crate::wiring;

impl Serve {
    pub(crate) fn workers(&self) -> Option<usize> {
        self.limits.workers.map(usize::from)
    }

    pub(crate) async fn run(self) -> Result<()> {
        let budget = self.budget();
        let options = self.options(budget)?;
        if self.detach.hand_over()? {
            return Ok(());
        }
        let stop = wiring::stop_signal()?;
        self.start_logging()?;
        let parts = self.parts(budget).await?;
        let registry = parts.registry.clone();
        let start_export = || telemetry::metrics(telemetry::SERVER, move || registry.gather());
        let export = self.telemetry.enable_metrics.then(start_export);
        let export = export.transpose()?;

        wasmgate_policy_server::serve(options, parts, stop).await?;
        if let Some(export) = export {
            export.finish().await;
        }
        Ok(())
    }

    fn start_logging(&self) -> Result<()> {
        let flags = &self.telemetry;
        let format = match flags.log_fmt {
            LogFormat::Json => Format::Json,
            LogFormat::Text | LogFormat::Otlp => Format::Text,
        };
        let service = (flags.log_fmt == LogFormat::Otlp).then_some(telemetry::SERVER);
        logging::init_traced(flags.log_level, format, !flags.log_no_color, service)?;
        if flags.enable_pprof {
            tracing::warn!("--enable-pprof has no effect; profile the process with perf");
        }
        Ok(())
    }

    fn budget(&self) -> Budget {
        let of_cgroup = || {
            let (mut system, us) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
            system.refresh_processes(ProcessesToUpdate::Some(&[us]), false);
            NonZeroUsize::new(system.process(us)?.cgroup_limits()?.total_memory as usize)
        };
        let limit = self.limits.memory_limit.or_else(of_cgroup);
        limit.map_or_else(Budget::default, |limit| Budget(limit.get()))
    }

    fn options(&self, budget: Budget) -> Result<Options> {
        let (listening, limits, modules) = (&self.listening, &self.limits, &self.modules);
        let client_cas = listening.client_ca_file.clone();
        let internal_ca = listening.internal_ca_file.clone();
        let tls = match (listening.cert_file.clone(), listening.key_file.clone()) {
            (Some(cert), Some(key)) => Some(TlsFiles {
                cert,
                key,
                client_cas,
                internal_ca,
            }),
            (None, None) if client_cas.is_empty() && internal_ca.is_none() => None,
            (None, None) => bail!("client certificates need TLS: give --cert-file and --key-file"),
            _ => bail!("--cert-file and --key-file must be given together"),
        };
        let peers = modules.peers.clone().zip(modules.peer_name.clone());
        let always_accepted = self.always_accept_admission_reviews_on_namespace.clone();
        Ok(Options {
            address: SocketAddr::new(listening.addr, listening.port),
            probe_address: SocketAddr::new(listening.addr, listening.readiness_probe_port),
            policies: self.policies.clone(),
            suspensions: self.suspensions_file.clone(),
            decision_log: self.telemetry.decision_log.clone(),
            tls,
            peers: peers.map(|(address, name)| PeerOptions { address, name }),
            always_accept_namespace: always_accepted.filter(|name| !name.is_empty()),
            open_policy_routes: listening.open_policy_routes,
            budget,
            max_body_size: limits.max_body_size,
            read_timeout: limits.read_timeout,
            max_in_flight: limits.max_in_flight as usize,
            namespace_label: self.telemetry.metrics_namespace_label,
            shutdown_delay: listening.shutdown_delay,
            narrow_rbac: self.narrow_rbac,
        })
    }

    async fn parts(&self, budget: Budget) -> Result<Parts> {
        let (modules, limits) = (&self.modules, &self.limits);
        let providers = (modules.image_credential_provider_config.clone())
            .zip(modules.image_credential_provider_bin_dir.clone());
        let fetcher = Fetcher::new(FetcherOptions {
            store_root: Some(modules.policies_download_dir.clone()),
            verification_path: modules.verification_path.clone(),
            client: ClientOptions {
                sources_path: modules.sources_path.clone(),
                docker_config_dir: modules.docker_config_json_path.clone(),
                credential_providers: providers
                    .map(|(config, bin_dir)| CredentialProviders { config, bin_dir }),
                sigstore_trust_config: modules.sigstore_trust_config.clone(),
                sigstore_cache_dir: Some(modules.sigstore_cache_dir.clone()),
            },
            budget,
            ..FetcherOptions::default()
        })?;
        let host = Capabilities::new(wasmgate_capabilities::Options {
            max_staleness: self.context_max_staleness,
            pod_pull_secrets_from: Some(modules.pod_pull_secrets_from.iter().cloned().collect()),
            ..wiring::capability_options(&fetcher, self.cluster().await?)
        });
        let host = Arc::new(host);
        let defaults = wasmgate_runtime::Options::default();
        let default_cache = modules.policies_download_dir.join(".wasmgate-cache");
        let runtime = Runtime::new(wasmgate_runtime::Options {
            baseline_first: true,
            cache_dir: Some(modules.cache_dir.clone().unwrap_or(default_cache)),
            precompiled_dir: Some(modules.precompiled_dir.clone()),
            workers: self.workers().unwrap_or(defaults.workers),
            timeout: (!limits.disable_timeout_protection).then_some(limits.policy_timeout),
            memory_limit: limits.policy_memory_limit,
            budget,
            ..defaults
        })?;
        let registry = prometheus::Registry::new();
        registry.register(Box::new(logging::dropped_lines()))?;
        Ok(Parts {
            runtime,
            modules: Arc::new(wiring::Modules(fetcher)),
            host,
            registry,
        })
    }

    /// A cluster that is named but cannot be used is an error. Having none is not, except under
    /// the name `policy-server`, where it is for Kubewarden.
    async fn cluster(&self) -> Result<ObjectSource> {
        let is_set = |name| std::env::var_os(name).is_some();
        let named = is_set("KUBECONFIG") || is_set("KUBERNETES_SERVICE_HOST");
        let needed = (named || super::started_as("policy-server"))
            && !self.ignore_kubernetes_connection_failure;
        match wiring::cluster_client().await {
            Ok(client) => Ok(ObjectSource::Live(client)),
            Err(error) if needed => Err(error
                .context("give --ignore-kubernetes-connection-failure to serve without a cluster")),
            Err(_) => {
                tracing::info!(
                    "there is no cluster to look objects up in; policies that try will be given an error"
                );
                Ok(ObjectSource::None)
            }
        }
    }
}
