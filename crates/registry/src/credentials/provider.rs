//! The kubelet's credential providers, through which a cloud's identity reaches its registry.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;
use tokio::sync::Mutex;
use wasmgate_policy::address::Reference;

use super::keyring::{Auths, Keyring, Pattern};
use super::{Credential, Found, program};
use crate::error::{Error, Result};
use crate::files;

const MAX_KEPT: usize = 1024;
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Where the providers are, as the kubelet is told.
pub struct CredentialProviders {
    /// A CredentialProviderConfig.
    pub config: PathBuf,
    /// The folder of their programs.
    pub bin_dir: PathBuf,
}

#[derive(Default)]
pub(super) struct Providers(Vec<Provider>);

struct Provider {
    program: PathBuf,
    spec: ProviderSpec,
    /// Answers by the repository, the host or nothing. It is locked while the program runs.
    kept: Mutex<HashMap<String, (Answer, Instant)>>,
}

type Answer = std::result::Result<Keyring, String>;

#[derive(Deserialize)]
struct Config {
    providers: Vec<ProviderSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ProviderSpec {
    name: String,
    api_version: String,
    match_images: Vec<String>,
    default_cache_duration: SignedDuration,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    cache_key_type: CacheKeyType,
    cache_duration: Option<SignedDuration>,
    auth: Option<Auths>,
}

#[derive(Deserialize)]
enum CacheKeyType {
    Image,
    Registry,
    Global,
}

impl Providers {
    pub(super) fn read(place: CredentialProviders) -> Result<Self> {
        let config: Config = files::read_config(&place.config)?;
        let provider = |(index, spec): (usize, ProviderSpec)| {
            if spec.name.is_empty() || spec.name.contains('/') {
                let cause = format_args!("providers[{index}].name: must be the name of a file");
                return Err(Error::invalid(cause).about(place.config.display()));
            }
            Ok(Provider {
                program: place.bin_dir.join(&spec.name),
                spec,
                kept: Mutex::default(),
            })
        };
        let providers = config.providers.into_iter().enumerate().map(provider);
        providers.collect::<Result<_>>().map(Self)
    }

    pub(super) async fn find(&self, reference: &Reference, found: &mut Found) {
        let fits = |pattern: &String| Pattern::new(pattern).matches(reference);
        for provider in &self.0 {
            if provider.spec.match_images.iter().any(fits) {
                found.add(provider.find(reference).await);
            }
        }
    }
}

impl Provider {
    async fn find(&self, reference: &Reference) -> std::result::Result<Vec<Credential>, String> {
        let image = format!("{}/{}", reference.host, reference.repository);
        let mut kept = self.kept.lock().await;
        let now = Instant::now();
        kept.retain(|_, (_, expiry)| *expiry > now);
        let known = [&*image, &*reference.host, ""]
            .into_iter()
            .find_map(|key| kept.get(key));
        if let Some((answer, _)) = known {
            return answer
                .as_ref()
                .map(|it| it.lookup(reference))
                .map_err(Clone::clone);
        }

        let (mut key, mut lifetime) = (&*reference.host, FAILURE_LIFETIME);
        let answer = self.ask(&image).await.and_then(|response| {
            let mut keyring = Keyring::default();
            keyring.add(response.auth.unwrap_or_default())?;
            key = match response.cache_key_type {
                CacheKeyType::Image => &image,
                CacheKeyType::Registry => key,
                CacheKeyType::Global => "",
            };
            let asked = response
                .cache_duration
                .unwrap_or(self.spec.default_cache_duration);
            lifetime = Duration::try_from(asked)
                .unwrap_or_default()
                .min(MAX_LIFETIME);
            Ok(keyring)
        });
        if kept.len() < MAX_KEPT {
            kept.insert(key.into(), (answer.clone(), Instant::now() + lifetime));
        }
        answer.map(|it| it.lookup(reference))
    }

    async fn ask(&self, image: &str) -> std::result::Result<Response, String> {
        let ProviderSpec {
            name,
            api_version,
            args,
            env,
            ..
        } = &self.spec;
        let mut command = Command::new(&self.program);
        command.args(args.iter().flatten());
        command.envs(env.iter().flatten().map(|it| (&it.name, &it.value)));
        let request =
            json!({"apiVersion": api_version, "kind": "CredentialProviderRequest", "image": image});
        let (status, output) = program::run(command, request.to_string().as_bytes()).await?;
        if !status.success() {
            return Err(format!("{name} ended with {status}"));
        }
        serde_json::from_slice(&output).map_err(|_| format!("{name} gave a malformed answer"))
    }
}
