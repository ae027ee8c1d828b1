//! Kubewarden's `policy-server` flags and variables, and ours beside them.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use wasmgate_telemetry::logging::Level;

use crate::wiring::PRECOMPILED_DIR;

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// The policies file, or a folder of them
    #[arg(
        long,
        env = "KUBEWARDEN_POLICIES",
        default_value = "policies.yml",
        value_name = "PATH"
    )]
    pub(super) policies: PathBuf,
    /// The record of `wasmgate suspend`: policies to skip for a while
    #[arg(long, env = "KUBEWARDEN_SUSPENSIONS_FILE", value_name = "FILE")]
    pub(super) suspensions_file: Option<PathBuf>,
    /// Admit every request in this namespace without evaluating it
    #[arg(
        long,
        env = "KUBEWARDEN_ALWAYS_ACCEPT_ADMISSION_REVIEWS_ON_NAMESPACE",
        value_name = "NAMESPACE"
    )]
    pub(super) always_accept_admission_reviews_on_namespace: Option<String>,
    /// Start even if the Kubernetes client cannot be set up
    #[arg(long, env = "KUBEWARDEN_IGNORE_KUBERNETES_CONNECTION_FAILURE", value_parser = BoolishValueParser::new())]
    pub(super) ignore_kubernetes_connection_failure: bool,
    /// How long cached cluster objects are used after contact with the API server is lost
    #[arg(long, env = "KUBEWARDEN_CONTEXT_MAX_STALENESS", default_value = "30", value_parser = seconds, value_name = "SECONDS")]
    pub(super) context_max_staleness: Duration,
    /// Load policies although their contextAwareResources may not be read across the cluster
    #[arg(long, env = "KUBEWARDEN_NARROW_RBAC", value_parser = BoolishValueParser::new())]
    pub(super) narrow_rbac: bool,
    /// Changes nothing: the server always carries on
    #[arg(long, env = "KUBEWARDEN_CONTINUE_ON_ERRORS", hide = true, value_parser = BoolishValueParser::new())]
    continue_on_errors: bool,
    #[command(flatten, next_help_heading = "Listening")]
    pub(super) listening: ListeningFlags,
    #[command(flatten, next_help_heading = "Modules")]
    pub(super) modules: ModuleFlags,
    #[command(flatten, next_help_heading = "Limits")]
    pub(super) limits: LimitFlags,
    #[command(flatten, next_help_heading = "Telemetry")]
    pub(super) telemetry: TelemetryFlags,
    #[command(flatten, next_help_heading = "Running detached")]
    pub(super) detach: DetachFlags,
}

#[derive(clap::Args)]
pub(super) struct ListeningFlags {
    /// The address of both ports; `::` is every address of either IP family
    #[arg(long, env = "KUBEWARDEN_BIND_ADDRESS", default_value = "::", value_parser = address)]
    pub(super) addr: IpAddr,
    /// The port for admission requests
    #[arg(long, env = "KUBEWARDEN_PORT", default_value_t = 3000)]
    pub(super) port: u16,
    /// The plain HTTP port for /readiness, /healthz, /status and /metrics
    #[arg(
        long,
        env = "KUBEWARDEN_READINESS_PROBE_PORT",
        default_value_t = 8081,
        value_name = "PORT"
    )]
    pub(super) readiness_probe_port: u16,
    /// PEM certificate chain; without one the server speaks plain HTTP
    #[arg(long, env = "KUBEWARDEN_CERT_FILE", value_name = "FILE")]
    pub(super) cert_file: Option<PathBuf>,
    /// PEM private key of --cert-file
    #[arg(long, env = "KUBEWARDEN_KEY_FILE", value_name = "FILE")]
    pub(super) key_file: Option<PathBuf>,
    /// Require client certificates from these CAs
    #[arg(
        long,
        env = "KUBEWARDEN_CLIENT_CA_FILE",
        value_delimiter = ',',
        value_name = "FILE,..."
    )]
    pub(super) client_ca_file: Vec<PathBuf>,
    /// Keep /status, the audit routes and module transfer to clients of this CA
    #[arg(long, env = "KUBEWARDEN_INTERNAL_CA_FILE", value_name = "FILE")]
    pub(super) internal_ca_file: Option<PathBuf>,
    /// How long to go on accepting after SIGTERM
    #[arg(long, env = "KUBEWARDEN_SHUTDOWN_DELAY", default_value = "0", value_parser = seconds, value_name = "SECONDS")]
    pub(super) shutdown_delay: Duration,
    /// Let any client ask a controller's policies at /validate/ID and /validate_raw/ID
    #[arg(long, env = "KUBEWARDEN_OPEN_POLICY_ROUTES", value_parser = BoolishValueParser::new())]
    pub(super) open_policy_routes: bool,
}

#[derive(clap::Args)]
pub(super) struct ModuleFlags {
    /// Where downloaded modules are stored
    #[arg(
        long,
        env = "KUBEWARDEN_POLICIES_DOWNLOAD_DIR",
        default_value = ".",
        value_name = "DIR"
    )]
    pub(super) policies_download_dir: PathBuf,
    /// Where compiled code and warm images are kept [default: .wasmgate-cache in the download folder]
    #[arg(long, env = "KUBEWARDEN_CACHE_DIR", value_name = "DIR")]
    pub(super) cache_dir: Option<PathBuf>,
    /// Read-only code that came with the image
    #[arg(long, env = "KUBEWARDEN_PRECOMPILED_DIR", default_value = PRECOMPILED_DIR, value_name = "DIR")]
    pub(super) precompiled_dir: PathBuf,
    /// YAML file of insecure hosts, private CAs and proxies
    #[arg(long, env = "KUBEWARDEN_SOURCES_PATH", value_name = "FILE")]
    pub(super) sources_path: Option<PathBuf>,
    /// YAML file that says who must have signed every module
    #[arg(long, env = "KUBEWARDEN_VERIFICATION_CONFIG_PATH", value_name = "FILE")]
    pub(super) verification_path: Option<PathBuf>,
    /// Folder that holds Docker's config.json
    #[arg(long, env = "KUBEWARDEN_DOCKER_CONFIG_JSON_PATH", value_name = "DIR")]
    pub(super) docker_config_json_path: Option<PathBuf>,
    /// The kubelet's CredentialProviderConfig, for registries that a cloud identity opens
    #[arg(
        long,
        env = "KUBEWARDEN_IMAGE_CREDENTIAL_PROVIDER_CONFIG",
        requires = "image_credential_provider_bin_dir",
        value_name = "FILE"
    )]
    pub(super) image_credential_provider_config: Option<PathBuf>,
    /// Folder of the credential providers' programs
    #[arg(
        long,
        env = "KUBEWARDEN_IMAGE_CREDENTIAL_PROVIDER_BIN_DIR",
        value_name = "DIR"
    )]
    pub(super) image_credential_provider_bin_dir: Option<PathBuf>,
    /// Namespaces, or *, whose Pods' own pull Secrets are used to look at their images
    #[arg(
        long,
        env = "KUBEWARDEN_POD_PULL_SECRETS_FROM",
        value_delimiter = ',',
        value_name = "NAMESPACES"
    )]
    pub(super) pod_pull_secrets_from: Vec<String>,
    /// Where Sigstore's trust root is cached
    #[arg(
        long,
        env = "KUBEWARDEN_SIGSTORE_CACHE_DIR",
        default_value = "sigstore-data",
        value_name = "DIR"
    )]
    pub(super) sigstore_cache_dir: PathBuf,
    /// Sigstore client trust config, used instead of the public one
    #[arg(
        long,
        env = "KUBEWARDEN_SIGSTORE_TRUST_CONFIG_PATH",
        value_name = "FILE"
    )]
    pub(super) sigstore_trust_config: Option<PathBuf>,
    /// A name that resolves to the other replicas, which can supply modules
    #[arg(long, env = "KUBEWARDEN_PEERS", requires_all = ["peer_name", "internal_ca_file"], value_name = "HOST:PORT")]
    pub(super) peers: Option<String>,
    /// The name in the other replicas' certificates
    #[arg(long, env = "KUBEWARDEN_PEER_NAME", value_parser = NonEmptyStringValueParser::new(), value_name = "NAME")]
    pub(super) peer_name: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct LimitFlags {
    /// Threads that evaluate policies [default: one per CPU]
    #[arg(long, env = "KUBEWARDEN_WORKERS")]
    pub(super) workers: Option<NonZeroUsize>,
    /// The limit on one evaluation, unless its policy sets timeoutEvalSeconds
    #[arg(long, env = "KUBEWARDEN_POLICY_TIMEOUT", default_value = "2", value_parser = some_seconds, value_name = "SECONDS")]
    pub(super) policy_timeout: Duration,
    /// Remove that limit
    #[arg(long, env = "KUBEWARDEN_DISABLE_TIMEOUT_PROTECTION", value_parser = BoolishValueParser::new())]
    pub(super) disable_timeout_protection: bool,
    /// The most memory that one evaluation may have
    #[arg(long, env = "KUBEWARDEN_POLICY_MEMORY_LIMIT", default_value = "256Mi", value_parser = size, value_name = "SIZE")]
    pub(super) policy_memory_limit: usize,
    /// The memory that the process may have, in bytes, which policies share [default: its container's, or the machine's]
    #[arg(long, env = "KUBEWARDEN_MEMORY_LIMIT", value_name = "BYTES")]
    pub(super) memory_limit: Option<NonZeroUsize>,
    /// The largest request body
    #[arg(long, env = "KUBEWARDEN_MAX_BODY_SIZE", default_value = "8Mi", value_parser = size, value_name = "SIZE")]
    pub(super) max_body_size: usize,
    /// How long a client may take over its handshake, its headers or its body
    #[arg(long, env = "KUBEWARDEN_READ_TIMEOUT", default_value = "5", value_parser = some_seconds, value_name = "SECONDS")]
    pub(super) read_timeout: Duration,
    /// Requests in progress beyond which new ones get 503
    #[arg(long, env = "KUBEWARDEN_MAX_IN_FLIGHT", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..), value_name = "COUNT")]
    pub(super) max_in_flight: u32,
}

#[derive(clap::Args)]
pub(super) struct TelemetryFlags {
    #[arg(
        long,
        env = "KUBEWARDEN_LOG_LEVEL",
        default_value = "info",
        ignore_case = true
    )]
    pub(super) log_level: Level,
    #[arg(long, env = "KUBEWARDEN_LOG_FMT", default_value = "text")]
    pub(super) log_fmt: LogFormat,
    /// Never use colours; any value of NO_COLOR does the same
    #[arg(long)]
    pub(super) log_no_color: bool,
    /// Also push metrics to an OTLP collector; /metrics is always on
    #[arg(long, env = "KUBEWARDEN_ENABLE_METRICS", value_parser = BoolishValueParser::new())]
    pub(super) enable_metrics: bool,
    /// Add the resource_namespace label to the evaluation metrics
    #[arg(long, env = "KUBEWARDEN_METRICS_NAMESPACE_LABEL", value_parser = BoolishValueParser::new())]
    pub(super) metrics_namespace_label: bool,
    /// Append a JSON line for each decision to this file; `-` is standard output
    #[arg(long, env = "KUBEWARDEN_DECISION_LOG", value_name = "FILE")]
    pub(super) decision_log: Option<PathBuf>,
    /// Accepted, but there are no profiling routes
    #[arg(long, env = "KUBEWARDEN_ENABLE_PPROF", hide = true, value_parser = BoolishValueParser::new())]
    pub(super) enable_pprof: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
    /// Text, and spans sent to an OTLP collector
    Otlp,
}

#[derive(clap::Args)]
pub(super) struct DetachFlags {
    /// Go on in the background
    #[arg(long, env = "KUBEWARDEN_DAEMON", value_parser = BoolishValueParser::new())]
    pub(super) daemon: bool,
    #[arg(
        long,
        env = "KUBEWARDEN_DAEMON_PID_FILE",
        default_value = "policy-server.pid",
        value_name = "FILE"
    )]
    pub(super) daemon_pid_file: PathBuf,
    #[arg(long, env = "KUBEWARDEN_DAEMON_STDOUT_FILE", value_name = "FILE")]
    pub(super) daemon_stdout_file: Option<PathBuf>,
    #[arg(long, env = "KUBEWARDEN_DAEMON_STDERR_FILE", value_name = "FILE")]
    pub(super) daemon_stderr_file: Option<PathBuf>,
}

fn address(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    text.trim_matches(['[', ']']).parse()
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    duration
        .filter(|duration| duration.as_secs() <= 86_400)
        .ok_or("expected seconds, from 0 to 86400")
}

fn some_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("must be more than 0")
}

fn size(text: &str) -> Result<usize, &'static str> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let number = text[..text.len() - unit.len()].parse::<usize>().ok();
    let mut units = ["", "Ki", "Mi", "Gi"].into_iter();
    let power = units.position(|known| known == unit.trim_end_matches('B'));
    let bytes = number.and_then(|number| number.checked_mul(1 << (10 * power?)));
    bytes
        .filter(|bytes| (1..=4 << 30).contains(bytes))
        .ok_or("expected bytes, or a size such as 8Mi, up to 4Gi")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(
            [size("1000"), size("8Mi"), size("2KiB")],
            [Ok(1000), Ok(8 << 20), Ok(2048)]
        );
        for bad in ["", "0", "8M", "-1", "5Gi", "99999999999999999999Gi"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
