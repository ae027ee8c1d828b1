//! From one request to an ImageValidatingPolicy's outcome.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use wasmgate_cel::admission::{Case, Judgement, Outcome, Policy};
use wasmgate_cel::{ClusterReader, Document};
use wasmgate_kubernetes::json::parse;
use wasmgate_kubernetes::object::{items, text};
use wasmgate_sdk::Glob;

use super::ImageRules;
use super::session::{Session, plain};
use crate::autogen::{CONTROLLERS, Template};
use crate::library::DIGEST_CALL;

const LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
/// How many of the host's reasons a denial quotes.
const MOST_CAUSES: usize = 5;

/// What such a policy makes of one request.
pub struct ImageJudgement {
    /// A denial is only its message: which image offends is not known, as any expression may be false.
    pub judgement: Judgement,
    /// The Pod with digests added, if it needs any.
    pub pinned: Option<String>,
}

/// The selected images, by the name of their list.
type Lists = BTreeMap<String, Vec<String>>;

impl ImageRules {
    /// `request` is an AdmissionRequest, and `excepted` holds globs of images to leave alone.
    pub fn judge(
        &self,
        policy: &Policy,
        request: &str,
        excepted: &[&String],
        host: &dyn ClusterReader,
    ) -> ImageJudgement {
        let mut pinned = None;
        let judgement = self.try_judge(policy, request, excepted, host, &mut pinned);
        ImageJudgement {
            judgement: judgement.unwrap_or_else(|cause| Outcome::Failed(cause).into()),
            pinned,
        }
    }

    fn try_judge(
        &self,
        policy: &Policy,
        request: &str,
        excepted: &[&String],
        host: &dyn ClusterReader,
        pinned: &mut Option<String>,
    ) -> Result<Judgement, String> {
        match policy.is_about(Case::new(&Document::new(request), host)) {
            Ok(true) => {}
            outcome => return Ok(outcome.err().unwrap_or(Outcome::Unmatched).into()),
        }
        let mut request: Value = parse(request).map_err(|it| it.to_string())?;
        let (object, old) = (&request["object"], &request["oldObject"]);
        // A registry that is down must not keep an object from going away.
        if old["metadata"]["deletionTimestamp"].is_string() && object["spec"] == old["spec"] {
            return Ok(Outcome::Unmatched.into());
        }
        let selects = |image: &str| {
            let is_excepted = excepted
                .iter()
                .any(|it| Glob::new(*it).matches(image) || image.split('@').next() == Some(it));
            Ok(!is_excepted && self.selection.has(image, self.pins, host)?)
        };
        let mut lists = self.pin(&mut request, &selects, host, pinned)?;

        let request = request.to_string();
        let request = Document::new(&request);
        let case = Case::new(&request, host);
        for (name, formula) in &self.extractors {
            let found = Vec::<String>::deserialize(policy.compute(formula, case)?);
            let mut selected = Vec::new();
            for image in found.map_err(|_| format!("images.{name} is not a list of strings"))? {
                if lists.values().flatten().any(|it| *it == image) || selects(&image)? {
                    selected.push(image);
                }
            }
            lists.insert(name.clone(), selected);
        }
        let selected = BTreeSet::from_iter(lists.values().flatten().map(String::as_str));
        if let Some(image) = selected
            .iter()
            .find(|it| self.needs_digest && !it.contains('@'))
        {
            return Ok(denial(format!("image {image} does not have a digest")).into());
        }

        let attestors = self
            .attestors
            .iter()
            .map(|it| (&it.name, it.value(policy, case)));
        let given = json!({
            "images": lists,
            "attestors": BTreeMap::from_iter(attestors),
            "attestations": BTreeMap::from_iter(self.attestations.keys().map(|name| (name, name))),
        });
        let given = given.to_string();
        let session = Session {
            rules: self,
            host,
            selected: &selected,
            findings: Default::default(),
        };
        let mut judgement = policy.judge(Case {
            request: &request,
            cluster: &session,
            given: Some(&Document::new(&given)),
        });

        let findings = session.findings.into_inner();
        let unverified = selected
            .iter()
            .find(|it| self.is_required && !findings.verified.contains(**it));
        let message = match (&judgement.outcome, unverified) {
            (Outcome::Denied { message, .. }, _) => message.clone(),
            (Outcome::Admitted, Some(image)) if findings.refusals.contains_key(*image) => {
                format!("image {image} failed signature or attestation verification")
            }
            (Outcome::Admitted, Some(image)) => {
                format!("image {image} is not verified: no validation of this policy checks it")
            }
            _ => return Ok(judgement),
        };
        let causes = findings.refusals.into_values().flatten().take(MOST_CAUSES);
        judgement.outcome = denial(match Vec::from_iter(causes).join("; ") {
            causes if causes.is_empty() => message,
            causes => format!("{message} ({causes})"),
        });
        Ok(judgement)
    }

    /// Finds the containers' images, and gives each in `request` its digest. Only in a Pod, and only
    /// where the image is new, is that also `pinned` for good: elsewhere it would start a rollout.
    fn pin(
        &self,
        request: &mut Value,
        selects: &dyn Fn(&str) -> Result<bool, String>,
        host: &dyn ClusterReader,
        pinned: &mut Option<String>,
    ) -> Result<Lists, String> {
        let resource = (
            text(&request["resource"]["group"]),
            text(&request["resource"]["resource"]),
        );
        let is_pod = resource == ("", "pods");
        let spec = match is_pod {
            true => "/spec".to_owned(),
            false if CONTROLLERS.contains(&resource) => format!(
                "/{}/spec",
                Template::of(resource.1).path().replace('.', "/")
            ),
            false => return Ok(Lists::new()),
        };
        let subject = if request["object"].is_null() {
            "oldObject"
        } else {
            "object"
        };
        let (written, mut lists) = (request[subject].clone(), Lists::new());
        let mut pod = None;
        for list in LISTS {
            let selected = lists.entry(list.into()).or_default();
            let containers = written
                .pointer(&format!("{spec}/{list}"))
                .map_or(&[][..], items);
            for (index, container) in containers.iter().enumerate() {
                let mut image = text(&container["image"]).to_owned();
                if !selects(&image)? {
                    continue;
                }
                if self.pins && !image.contains('@') {
                    let is_same =
                        |old: &Value| old["name"] == container["name"] && old["image"] == image;
                    let is_new = is_pod
                        && !items(&request["oldObject"]["spec"][list])
                            .iter()
                            .any(is_same);
                    let reply = host.call(DIGEST_CALL, json!(image).to_string().as_bytes());
                    let reply: Value =
                        parse(&reply.map_err(plain)?).map_err(|it| it.to_string())?;
                    image = format!("{image}@{}", text(&reply["digest"]));
                    let lasting = is_new.then(|| pod.get_or_insert_with(|| written.clone()));
                    let place = format!("{spec}/{list}/{index}/image");
                    let objects = lasting.into_iter().chain([&mut request[subject]]);
                    objects
                        .filter_map(|it| it.pointer_mut(&place))
                        .for_each(|it| *it = json!(image));
                }
                selected.push(image);
            }
        }
        *pinned = pod.map(|it| it.to_string());
        Ok(lists)
    }
}

fn denial(message: String) -> Outcome {
    Outcome::Denied { message, code: 400 }
}
