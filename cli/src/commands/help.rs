//! The top of `--help`, which groups the commands by job, and each command's example.

use std::fmt::Write;

use clap::Command;

/// A job, and an example of each command for it. An example starts with its command's name.
const JOBS: [(&str, &[&str]); 6] = [
    (
        "Check manifests",
        &["scan deploy/ -p policies/", "builtins"],
    ),
    (
        "Write a policy",
        &[
            "new no-latest --language cel",
            "build",
            "test tests/ --junit report.xml",
            "run builtin://pod-security -r request.json",
            "bench policy.wasm -r request.json",
            "annotate policy.wasm -m metadata.yml -o annotated.wasm",
            "scaffold manifest -t ClusterAdmissionPolicy builtin://probes",
            "schema suite",
        ],
    ),
    (
        "Look after a cluster",
        &[
            "report -n shop --by policy",
            "exceptions generate --reason \"predates the policy\" --for 30d",
            "doctor",
            "suspend baseline --for 15m --reason \"blocks the hotfix\"",
            "resume baseline",
        ],
    ),
    (
        "Share modules",
        &[
            "push policy.wasm registry.example.com/policies/demo:v1",
            "pull registry.example.com/policies/demo:v1",
            "verify -k cosign.pub registry.example.com/policies/demo:v1",
            "digest registry.example.com/policies/demo:v1",
            "inspect policy.wasm",
            "policies",
            "rm registry.example.com/policies/demo:v1",
            "save -o policies.tar.gz registry://registry.example.com/policies/demo:v1",
            "load --input policies.tar.gz",
        ],
    ),
    (
        "Run the parts, as the chart does",
        &[
            "serve --policies policies.yml --cert-file tls.crt --key-file tls.key",
            "controller --deployments-namespace wasmgate --policy-server-image wasmgate:0.1.0",
            "audit -k wasmgate --namespace shop",
            "controller-cleanup --deployments-namespace wasmgate --controller-deployment wasmgate",
        ],
    ),
    (
        "About this program",
        &["info", "completions -s bash", "docs -o commands.md"],
    ),
];

/// Examples of the commands within commands, besides those above.
const FURTHER: [&str; 5] = [
    "scaffold admission-request -o CREATE --object pod.yaml",
    "scaffold vap -p policy.yaml -b binding.yaml --cel-policy builtin://cel",
    "scaffold kyverno policies/",
    "scaffold verification-config",
    "scaffold artifacthub -m metadata.yml",
];

fn examples() -> impl Iterator<Item = &'static str> {
    JOBS.iter().flat_map(|job| job.1).chain(&FURTHER).copied()
}

/// The same command line, with our help.
pub(super) fn explained(root: Command) -> Command {
    let header = *root.get_styles().get_header();
    let mut listing = String::new();
    for (job, examples) in JOBS {
        let _ = writeln!(listing, "{header}{job}:{header:#}");
        for example in examples {
            let name = example.split(' ').next().unwrap_or_default();
            let about = root.find_subcommand(name).and_then(Command::get_about);
            let about = about.map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(
                listing,
                "  {name:<19}{about}\n  {:<21}wasmgate {example}",
                ""
            );
        }
        listing.push('\n');
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{listing}{header}Options:{header:#}\n{{options}}"
    );
    root.help_template(template)
        .mut_subcommands(|it| with_example(it, ""))
}

fn with_example(command: Command, parents: &str) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let example = examples().find(|it| format!("{it} ").starts_with(&path));
    let command = command.mut_subcommands(|it| with_example(it, &path));
    let Some(example) = example else {
        return command;
    };
    let earlier = command.get_after_help().map(|it| format!("{it}\n\n"));
    command.after_help(format!(
        "{}Example:\n  wasmgate {example}",
        earlier.unwrap_or_default()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::Cli;

    #[test]
    fn every_command_is_listed_and_has_an_example() {
        let mut root = Cli::explained();
        let help = root.clone().render_help().to_string();
        let mut pending = Vec::from_iter(root.get_subcommands_mut().filter(|it| !it.is_hide_set()));
        for command in &pending {
            assert!(
                help.contains(&format!("\n  {} ", command.get_name())),
                "{help}"
            );
        }
        while let Some(command) = pending.pop() {
            let own = command.clone().render_long_help().to_string();
            assert!(own.contains("Example:"), "{own}");
            pending.extend(command.get_subcommands_mut());
        }
    }

    #[test]
    fn every_example_is_valid() {
        for example in examples() {
            let parts = example.split('"').enumerate();
            let words = parts.flat_map(|(nth, part)| match nth % 2 {
                0 => Vec::from_iter(part.split_whitespace()),
                _ => vec![part],
            });
            let parsed =
                Cli::explained().try_get_matches_from(["wasmgate"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }
}
