//! `matchImageReferences`: which images a policy is about.

use serde::Deserialize;
use serde_json::json;
use wasmgate_cel::admission::{Case, Formula, Policy};
use wasmgate_cel::{ClusterReader, Document, Environment};
use wasmgate_sdk::Image;

use crate::library::ENVIRONMENT;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReferenceSpec {
    glob: String,
    expression: String,
}

pub(super) struct Selection {
    scope: Policy,
    /// Each with whether it was a glob.
    tests: Vec<(Formula, bool)>,
}

impl Selection {
    pub(super) fn compile(specs: &[ReferenceSpec]) -> Result<Self, String> {
        let scope = Policy::empty(Environment {
            given_fields: &["ref"],
            ..ENVIRONMENT
        });
        let test = |(index, spec): (usize, &ReferenceSpec)| {
            let at = format!("matchImageReferences[{index}]");
            let (field, source) = match (spec.glob.is_empty(), spec.expression.is_empty()) {
                (false, true) => (
                    "glob",
                    format!("ref.matches({})", json!(pattern(&spec.glob))),
                ),
                (true, false) => ("expression", spec.expression.clone()),
                _ => return Err(format!("{at}: needs either a glob or an expression")),
            };
            let formula = scope.formula(&source, "bool");
            Ok((
                formula.map_err(|error| format!("{at}.{field}: {error}"))?,
                field == "glob",
            ))
        };
        let tests = specs
            .iter()
            .enumerate()
            .map(test)
            .collect::<Result<_, String>>()?;
        Ok(Self { scope, tests })
    }

    /// No other spelling of an image escapes a glob. An expression sees it as it is written, and as
    /// Kyverno would write it if it `pins`.
    pub(super) fn has(
        &self,
        image: &str,
        pins: bool,
        host: &dyn ClusterReader,
    ) -> Result<bool, String> {
        let full = Image::parse_leniently(image).to_string();
        let short = full.replacen("docker.io/library/", "docker.io/", 1);
        let as_pinned = if image.contains("library/") {
            &full
        } else {
            &short
        };
        let spellings = [image, as_pinned, &full, &short];
        let bare = spellings
            .iter()
            .filter_map(|it| Some(it.split_once('@')?.0));
        let spellings = Vec::from_iter(spellings.into_iter().chain(bare));
        let request = Document::new("{}");
        for (test, is_glob) in &self.tests {
            let count = if *is_glob {
                spellings.len()
            } else {
                1 + usize::from(pins)
            };
            for spelling in &spellings[..count] {
                let given = json!({ "ref": spelling }).to_string();
                let given = Document::new(&given);
                let case = Case {
                    given: Some(&given),
                    ..Case::new(&request, host)
                };
                if self
                    .scope
                    .compute(test, case)?
                    .as_bool()
                    .ok_or("a matchImageReferences expression is not a bool")?
                {
                    return Ok(true);
                }
            }
        }
        Ok(self.tests.is_empty())
    }
}

/// A glob as a regular expression. Its `*` also passes slashes.
fn pattern(glob: &str) -> String {
    let (mut pattern, mut depth, mut in_class) = ("(?s)^(?:".to_owned(), 0, false);
    let mut characters = glob.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => regex_syntax::escape_into(&String::from_iter(characters.next()), &mut pattern),
            '!' if in_class && pattern.ends_with('[') => pattern.push('^'),
            '-' if in_class => pattern.push('-'),
            '[' | ']' if in_class == (character == ']') => {
                in_class = !in_class;
                pattern.push(character);
            }
            '*' if !in_class => pattern += ".*",
            '?' if !in_class => pattern.push('.'),
            '{' if !in_class => {
                depth += 1;
                pattern += "(?:";
            }
            ',' if !in_class && depth > 0 => pattern.push('|'),
            '}' if !in_class && depth > 0 => {
                depth -= 1;
                pattern.push(')');
            }
            _ => regex_syntax::escape_into(&character.to_string(), &mut pattern),
        }
    }
    pattern + ")$"
}
