use serde_json::{Value, json};
use wasmgate_cel::admission::{Case, Outcome};
use wasmgate_cel::{ClusterReader, Document};

use wasmgate_cel::{CLOCK_CALL, RANDOM_CALL};

use crate::{Rules, Settings};

/// Answers a lookup with the question, in 2030.
struct Echo;

impl ClusterReader for Echo {
    fn call(&self, operation: &str, payload: &[u8]) -> Result<Vec<u8>, String> {
        let reply = match operation {
            CLOCK_CALL => return Ok((1_893_553_445 * 1_000_000_000u64).to_le_bytes().into()),
            RANDOM_CALL => return Ok((0..=255).collect()),
            "oci/v1/manifest_digest" => json!({"digest": "sha256:1"}),
            "oci/v1/oci_manifest_config" => json!({"config": {"os": "linux"}, "manifest": {}}),
            _ => {
                json!({"operation": operation, "asked": serde_json::from_slice::<Value>(payload).unwrap()})
            }
        };
        Ok(reply.to_string().into())
    }
}

fn rules(expression: &str) -> Result<Rules, String> {
    let settings = json!({"policy": {"validations": [{"expression": expression}]}});
    Rules::compile(&serde_json::from_value::<Settings>(settings).unwrap())
}

fn outcome(expression: &str, object: Value) -> Outcome {
    let request = json!({"object": object}).to_string();
    let rules = rules(expression).unwrap_or_else(|cause| panic!("{expression}: {cause}"));
    rules
        .form_for("")
        .0
        .judge(Case::new(&Document::new(&request), &Echo))
        .outcome
}

#[test]
fn the_functions_give_what_kyvernos_do() {
    for expression in [
        "resource.Get('v1', 'configmaps', 'a', 'b').asked == json.unmarshal('{\"api_version\": \"v1\", \"kind\": \"configmaps\", \"namespace\": \"a\", \"name\": \"b\"}')",
        "resource.get(resource.ToGVR('v1', 'Node'), '', 'b').asked.kind == 'Node'",
        "resource.List('v1', 'pods', '').operation == 'list_resources_all'",
        "resource.List('v1', 'pods', 'a', {'b': 'c', 'd': ''}).asked.label_selector == 'b=c,d='",
        "resource.List(resource.ToGVR('v1', 'Pod'), 'a').asked.namespace == 'a'",
        "resource.Post('authorization.k8s.io/v1', 'subjectaccessreviews', {'spec': {'user': 'u'}}).status.asked.subject_access_review.user == 'u'",
        "parseServiceAccount('system:serviceaccount:a:b').Name == 'b' && parseServiceAccount('u').Namespace == ''",
        "image('nginx').registry() == 'index.docker.io' && image('nginx').repository() == 'library/nginx' && image('nginx').tag() == 'latest'",
        "[image('a.test/b:1@sha256:' + sha256(''))].all(image, image.tag() == '' && image.containsDigest() && image.identifier() == image.digest())",
        "['a.test/b:1'].all(image, image.GetMetadata(image).resolvedImage == 'a.test/b:1@sha256:1' && image(image).tag() == '1')",
        "image.GetMetadata('a').config.os == 'linux' && !has(image.GetMetadata('a').imageIndex) && !isImage('a b')",
        "time.now() == timestamp('2030-01-02T03:04:05Z') && time.toCron(time.now()) == '4 3 2 1 3'",
        "time.truncate(time.now(), duration('2h')) == timestamp('2030-01-02T02:00:00Z')",
        r#"json.marshal({'b': ['<'], 'a': []}) == r'{"a":[],"b":["\u003c"]}' && yaml.parse('a: [1]').a[0] == 1"#,
        "string(base64.decode(base64.encode(b'ab'))) == 'ab' && gzip.decompress(gzip.compress('ab')) == 'ab'",
        "md5('a').startsWith('0cc175b9') && hash.sha1('a').startsWith('86f7e437') && sha256('a').startsWith('ca978112')",
        "listObjToMap([{'k': 'a'}], [{'v': 1}], 'k', 'v').a == 1",
        "math.round(2.567, 2) == 2.57 && math.round(-2.5) == -3.0 && math.abs(-2) == 2 && math.ceil(1.2) == 2.0",
        "math.greatest(1, 2.5, 2) == 2.5 && math.least([3, 2]) == 2 && math.bitShiftRight(-1, 63) == 1",
        r"regex.replace('a1 b2 c3', r'(\w)(\d)', r'\2\1', 2) == '1a 2b c3' && regex.extractAll('a1 b2', r'\w(\d)') == ['1', '2']",
        "regex.extract('a', 'b').orValue('none') == 'none'",
        r"random().matches('^[0-9a-z]{8}$') && random(r'x(a|b)\d{2,4}').matches(r'^x[ab]\d{2,4}$')",
    ] {
        assert_eq!(
            outcome(expression, json!({})),
            Outcome::Admitted,
            "{expression}"
        );
    }
    for expression in [
        "random('(a{999}){999}') == ''",
        "resource.List('v1', 'pods', '', {'a': 'b,c'}) == null",
        "image('').tag() == ''",
    ] {
        assert!(
            matches!(outcome(expression, json!({})), Outcome::Failed(_)),
            "{expression}"
        );
    }
}

#[test]
fn a_certificate_and_a_request_for_one_are_decoded() {
    let mut wanted = rcgen::CertificateParams::new(["a.test".into(), "10.0.0.1".into()]).unwrap();
    wanted
        .distinguished_name
        .push(rcgen::DnType::CommonName, "web");
    wanted.not_after = rcgen::date_time_ymd(2031, 2, 3);
    let key = rcgen::KeyPair::generate().unwrap();
    let object = json!({
        "certificate": wanted.self_signed(&key).unwrap().pem(),
        "request": wanted.serialize_request(&key).unwrap().pem().unwrap(),
    });
    let both = "[object.certificate, object.request].map(it, x509.decode(it)).all(it, it.Subject.CommonName == 'web' && it.DNSNames == ['a.test'] && it.IPAddresses == ['10.0.0.1'])";
    let expiry =
        "timestamp(x509.decode(object.certificate).NotAfter) == timestamp('2031-02-03T00:00:00Z')";
    assert_eq!(
        outcome(&format!("{both} && {expiry}"), object),
        Outcome::Admitted
    );
}

#[test]
fn grants_come_from_literals_alone() {
    let needs = |expression| rules(expression).and_then(|rules| rules.needs());
    let found = needs(
        "resource.Get(resource.ToGVR('v1', 'Node'), '', namespaceObject.metadata.name) != resource.List('a.test/v1', 'bs', '')",
    );
    let kinds = Vec::from_iter(found.unwrap().resources.into_iter().map(|it| it.1));
    assert_eq!(kinds, ["bs", "Namespace", "Node"]);
    for (expression, words) in [
        (
            "resource.Get(object.apiVersion, 'pods', '', '') == null",
            "must be literals",
        ),
        (
            "resource.Get(object.spec, '', '') == null",
            "must be literals",
        ),
        (
            "resource.Post('v1', 'pods', 'a', {}) == null",
            "only for subjectaccessreviews",
        ),
        ("http.Get('https://a.test') == null", "http"),
        ("globalContext.Get('a') == null", "globalContext"),
    ] {
        let cause = needs(expression).unwrap_err();
        assert!(cause.contains(words), "{cause}");
    }
}
