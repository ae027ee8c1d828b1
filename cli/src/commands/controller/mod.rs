//! `wasmgate controller`, and the clean-up that an uninstall runs.

mod builtins;
mod flags;

use std::process::ExitCode;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use wasmgate_cluster::Client;
use wasmgate_telemetry::{self as telemetry, logging};

use self::flags::Flags;
pub(super) use self::flags::exemptions_in;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run the controller: the CA, policy servers and policies
    #[command(next_line_help = true)]
    Controller(Box<Flags>),
    /// Stop the controller and remove what it made, keeping users' policies and PolicyServers
    ControllerCleanup {
        /// The namespace of the controller and the policy servers
        #[arg(long, value_name = "NAME")]
        deployments_namespace: String,
        /// The controller's Deployment, which is scaled to zero first
        #[arg(long, value_name = "NAME")]
        controller_deployment: String,
        /// Do nothing if this ConfigMap exists, which shows that Helm's hooks are applied as plain objects
        #[arg(long, value_name = "NAME")]
        unless_configmap: Option<String>,
    },
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Controller(flags) => control(*flags).await?,
            Self::ControllerCleanup {
                deployments_namespace,
                controller_deployment,
                unless_configmap,
            } => {
                logging::init(logging::Level::Info, logging::Format::Text)?;
                wasmgate_controller::clean_up(
                    Client::infer().await?,
                    &deployments_namespace,
                    &controller_deployment,
                    unless_configmap.as_deref(),
                )
                .await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn control(flags: Flags) -> anyhow::Result<()> {
    let traced_as = flags.enable_tracing.then_some(telemetry::CONTROLLER);
    logging::init_traced(flags.log_level, flags.log_fmt, true, traced_as)?;
    let registry = prometheus::Registry::new();
    let exported = registry.clone();
    let export = flags
        .enable_metrics
        .then(|| telemetry::metrics(telemetry::CONTROLLER, move || exported.gather()));
    let export = export.transpose()?;
    let settings = flags.settings()?;

    let stop = CancellationToken::new();
    let (signal, stopper) = (crate::wiring::stop_signal()?, stop.clone());
    tokio::spawn(signal.map(move |()| stopper.cancel()));
    let outcome = wasmgate_controller::run(Client::infer().await?, settings, registry, stop).await;
    if let Some(export) = export {
        export.finish().await;
    }
    Ok(outcome?)
}
