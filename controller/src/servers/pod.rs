//! The pod of a policy server.

use std::path::Path;

use serde_json::{Value, json};
use wasmgate_policy::suspension;

use super::workload::{HELPERS_KEY, PROVIDERS_KEY, SOURCES_KEY};
use super::{Workload, placement};
use crate::exceptions::{EXCEPTION_SHARDS, exceptions_name};
use crate::names::{POLICIES_KEY, PROBE_PORT_NAME, TLS_PORT_NAME};
use crate::policies::{SHARDS, shard_name};

/// Long enough for every node to take a terminating pod out of its Service.
const SHUTDOWN_DELAY_SECONDS: u32 = 5;

const PROGRAMS_VOLUME: &str = "credential-programs";

#[derive(Default)]
struct Container {
    env: Vec<Value>,
    mounts: Vec<Value>,
    volumes: Vec<Value>,
}

impl Container {
    /// A server-side apply refuses two variables of one name, so the later replaces the earlier.
    fn push(&mut self, variable: Value) {
        self.env
            .retain(|earlier| earlier["name"] != variable["name"]);
        self.env.push(variable);
    }

    fn set(&mut self, flag: &str, value: impl ToString) {
        self.push(json!({"name": format!("KUBEWARDEN_{flag}"), "value": value.to_string()}));
    }

    fn mount(&mut self, name: &str, path: &str, mut volume: Value) {
        let read_only = volume.get("emptyDir").is_none().then_some(true);
        self.mounts
            .push(json!({"name": name, "mountPath": path, "readOnly": read_only}));
        volume["name"] = json!(name);
        self.volumes.push(volume);
    }

    fn mount_secret(&mut self, name: &str, path: &str, secret: &str) {
        self.mount(name, path, json!({"secret": {"secretName": secret}}));
    }

    /// Mounts one key of a ConfigMap in a folder of the volume's name, and gives the file's path.
    fn mount_key(&mut self, name: &str, source: &str, key: &str, file: &str) -> String {
        self.mount(name, &format!("/{name}"), config_map(source, key, file));
        format!("/{name}/{file}")
    }
}

fn config_map(name: &str, key: &str, file: &str) -> Value {
    json!({"configMap": {"name": name, "items": [{"key": key, "path": file}]}})
}

fn named(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|name| !name.is_empty())
}

impl Workload<'_> {
    /// The image that the manifest names, if that is Kubewarden's and so cannot be used.
    pub(super) fn replaced_image(&self) -> Option<&str> {
        named(&self.server.spec.image).filter(|image| {
            let without_digest = image.split('@').next().unwrap_or_default();
            let mut path = without_digest.rsplit('/');
            let name = path.next().and_then(|last| last.split(':').next());
            name == Some("policy-server") && path.next() == Some("kubewarden")
        })
    }

    /// The image that its pods run, if that is not the installation's.
    pub(crate) fn other_image(&self) -> Option<&str> {
        let is_other =
            |image: &&str| self.replaced_image().is_none() && *image != self.settings.image;
        named(&self.server.spec.image).filter(is_other)
    }

    pub(super) fn pod(&self) -> Value {
        let (spec, settings) = (&self.server.spec, self.settings);
        let mut container = Container::default();
        container.set("PORT", self.tls_port());
        container.set("READINESS_PROBE_PORT", self.probe_port());
        container.set("SHUTDOWN_DELAY", SHUTDOWN_DELAY_SECONDS);
        if settings.accept_own_namespace {
            let flag = "ALWAYS_ACCEPT_ADMISSION_REVIEWS_ON_NAMESPACE";
            container.set(flag, self.namespace);
        }
        if spec.limits.contains_key("memory") {
            // The kubelet turns any form of a quantity into bytes.
            let limit = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1"}});
            container.push(json!({"name": "KUBEWARDEN_MEMORY_LIMIT", "valueFrom": limit}));
        }
        self.add_tls(&mut container);
        self.add_policies(&mut container);
        self.add_module_sources(&mut container);
        self.add_credentials(&mut container);
        self.add_telemetry(&mut container);
        for variable in &spec.env {
            container.push(variable.clone());
        }

        let own_image = named(&spec.image).filter(|_| self.replaced_image().is_none());
        let restricted = json!({
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "privileged": false,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
        });
        let security_context = spec
            .security_contexts
            .container
            .as_ref()
            .unwrap_or(&restricted);
        let resources = json!({"limits": spec.limits, "requests": spec.requests});
        let installer = spec.registry_credentials.installer.as_ref().map(|installer| {
            // The image may be one that would run as root.
            let mut context = security_context.clone();
            if spec.security_contexts.container.is_none() && spec.security_contexts.pod.is_none() {
                context["runAsUser"] = json!(65532);
            }
            json!([{
                "name": "install-credential-programs",
                "image": installer.image,
                "command": installer.command,
                "volumeMounts": [{"name": PROGRAMS_VOLUME, "mountPath": format!("/{PROGRAMS_VOLUME}")}],
                "resources": resources,
                "securityContext": context,
            }])
        });
        let seccomp = json!({"seccompProfile": {"type": "RuntimeDefault"}});
        let probe = |path| json!({"path": path, "port": self.probe_port()});
        let pull_secrets = settings.image_pull_secrets.iter();
        let pull_secrets = Vec::from_iter(pull_secrets.map(|name| json!({"name": name})));
        json!({
            "serviceAccountName": named(&spec.service_account_name),
            "priorityClassName": named(&spec.priority_class_name),
            "securityContext": spec.security_contexts.pod.as_ref().unwrap_or(&seccomp),
            "nodeSelector": spec.node_selector,
            "affinity": placement::affinity(spec, &self.selector()),
            "topologySpreadConstraints": placement::spread(spec, &self.selector()),
            "tolerations": spec.tolerations,
            "imagePullSecrets": pull_secrets,
            "hostNetwork": settings.host_network.then_some(true),
            "dnsPolicy": settings.host_network.then_some("ClusterFirstWithHostNet"),
            // A Service called `kubewarden` would otherwise set variables that are our flags.
            "enableServiceLinks": false,
            "volumes": container.volumes,
            "initContainers": installer,
            "containers": [{
                "name": self.name(),
                "image": own_image.unwrap_or(&settings.image),
                "imagePullPolicy": settings.image_pull_policy.as_ref().filter(|_| own_image.is_none()),
                "args": ["serve"],
                "env": container.env,
                "volumeMounts": container.mounts,
                "ports": [
                    {"name": TLS_PORT_NAME, "protocol": "TCP", "containerPort": self.tls_port()},
                    {"name": PROBE_PORT_NAME, "protocol": "TCP", "containerPort": self.probe_port()},
                ],
                "resources": resources,
                "securityContext": security_context,
                "readinessProbe": {"httpGet": probe("/readiness"), "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 5},
                "livenessProbe": {"httpGet": probe("/healthz"), "periodSeconds": 20, "timeoutSeconds": 10, "failureThreshold": 6},
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }],
        })
    }

    fn add_tls(&self, container: &mut Container) {
        container.mount_secret("certs", "/pki", &self.name());
        container.set("CERT_FILE", "/pki/tls.crt");
        container.set("KEY_FILE", "/pki/tls.key");
        container.set("INTERNAL_CA_FILE", "/pki/ca.crt");
        if let Some(name) = &self.settings.client_ca_config_map {
            container.mount_key("client-ca", name, "client-ca.crt", "client-ca.crt");
            container.set("CLIENT_CA_FILE", "/pki/ca.crt,/client-ca/client-ca.crt");
        }
    }

    fn add_policies(&self, container: &mut Container) {
        let server = &self.server.metadata.name;
        let policies =
            (0..SHARDS).map(|n| (shard_name(server, n), format!("policies-{n:02}.json")));
        let exceptions = (0..EXCEPTION_SHARDS)
            .map(|n| (exceptions_name(server, n), format!("exceptions-{n}.json")));
        let mut sources: Vec<_> = (policies.chain(exceptions))
            .map(|(name, file)| config_map(&name, POLICIES_KEY, &file))
            .collect();
        // Without an ending, it is not taken for a policies file.
        let suspensions = config_map(suspension::CONFIG_MAP, suspension::KEY, "suspensions");
        sources.push(suspensions);
        for (index, source) in sources.iter_mut().enumerate() {
            source["configMap"]["optional"] = json!(index > 0);
        }
        let volume = json!({"projected": {"sources": sources}});
        container.mount("policies", "/config", volume);
        container.set("POLICIES", "/config");
        container.set("SUSPENSIONS_FILE", "/config/suspensions");
    }

    fn add_module_sources(&self, container: &mut Container) {
        let spec = &self.server.spec;
        container.mount("policy-store", "/tmp", json!({"emptyDir": {}}));
        container.set("POLICIES_DOWNLOAD_DIR", "/tmp");
        container.set("SIGSTORE_CACHE_DIR", "/tmp/sigstore-data");
        // The Service leads to a ready replica, and that has the module of every active policy.
        container.set("PEERS", format!("{}:443", self.host()));
        container.set("PEER_NAME", self.host());
        if self.sources().is_some() {
            let path = container.mount_key("sources", &self.name(), SOURCES_KEY, SOURCES_KEY);
            container.set("SOURCES_PATH", path);
        }
        if let Some(name) = named(&spec.verification_config) {
            let (key, file) = ("verification-config", "verification.yml");
            let path = container.mount_key("verification", name, key, file);
            container.set("VERIFICATION_CONFIG_PATH", path);
        }
        if let Some(name) = named(&spec.sigstore_trust_config) {
            let volume = config_map(name, "sigstore-trust-config", "sigstore-trust-config.json");
            container.mount("sigstore-trust-config", "/sigstore-trust", volume);
            let path = "/sigstore-trust/sigstore-trust-config.json";
            container.set("SIGSTORE_TRUST_CONFIG_PATH", path);
        }
    }

    fn add_credentials(&self, container: &mut Container) {
        let (spec, given) = (&self.server.spec, &self.server.spec.registry_credentials);
        let item = |key, path: &str| json!({"key": key, "path": path});
        let first = named(&spec.image_pull_secret).map(|name| json!({"secret": {"name": name, "items": [item(".dockerconfigjson", "config.json")]}}));
        // A Secret that is missing costs only its own registries.
        let further = given.secrets.iter().enumerate().map(|(index, name)| {
            let items = [".dockerconfigjson", ".dockercfg"]
                .map(|key| item(key, &format!("config.d/{index:03}{key}")));
            json!({"secret": {"name": name, "items": items, "optional": true}})
        });
        let helpers = (!given.helpers.is_empty())
            .then(|| config_map(&self.name(), HELPERS_KEY, "config.d/helpers.json"));
        let sources = Vec::from_iter(first.into_iter().chain(further).chain(helpers));
        if !sources.is_empty() {
            let folder = "/home/kubewarden/.docker";
            container.mount(
                "imagepullsecret",
                folder,
                json!({"projected": {"sources": sources}}),
            );
            container.set("DOCKER_CONFIG_JSON_PATH", folder);
        }
        if !given.pod_pull_secrets_from.is_empty() {
            container.set(
                "POD_PULL_SECRETS_FROM",
                given.pod_pull_secrets_from.join(","),
            );
        }

        let folder = format!("/{PROGRAMS_VOLUME}");
        let installed = given.installer.as_ref().map(|_| json!({"emptyDir": {}}));
        if let Some(volume) = installed
            .or(given.programs.clone())
            .filter(Value::is_object)
        {
            container.mount(PROGRAMS_VOLUME, &folder, volume);
            container.push(json!({"name": "PATH", "value": format!("/usr/bin:{folder}")}));
        }
        if !given.providers.is_empty() {
            let path = container.mount_key(
                "credential-providers",
                &self.name(),
                PROVIDERS_KEY,
                PROVIDERS_KEY,
            );
            container.set("IMAGE_CREDENTIAL_PROVIDER_CONFIG", path);
            container.set("IMAGE_CREDENTIAL_PROVIDER_BIN_DIR", folder);
        }
    }

    fn add_telemetry(&self, container: &mut Container) {
        let telemetry = &self.settings.telemetry;
        if telemetry.metrics {
            container.set("ENABLE_METRICS", true);
        }
        if telemetry.tracing {
            container.set("LOG_FMT", "otlp");
        }
        if self.has_sidecar() {
            container.push(
                json!({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://localhost:4317"}),
            );
        } else if telemetry.metrics || telemetry.tracing {
            for (name, value) in &telemetry.exporter_variables {
                container.push(json!({"name": name, "value": value}));
            }
            // The copied variables name paths in our pod, so the Secrets go to the same places.
            for (volume, secret, variable) in [
                (
                    "otel-collector-certificate",
                    &telemetry.certificate_secret,
                    "OTEL_EXPORTER_OTLP_CERTIFICATE",
                ),
                (
                    "otel-collector-client-certificate",
                    &telemetry.client_certificate_secret,
                    "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
                ),
            ] {
                let file = telemetry.exporter_variables.get(variable);
                let folder = file.and_then(|file| Path::new(file).parent()?.to_str());
                if let Some((secret, folder)) = named(secret).zip(folder) {
                    container.mount_secret(volume, folder, secret);
                }
            }
        }
    }
}
