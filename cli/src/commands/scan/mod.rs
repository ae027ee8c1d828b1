//! `wasmgate scan`: what a cluster with these policies would refuse.

mod baseline;
mod cluster;
mod files;
mod flags;
mod installed;
mod mutated;
mod rules;
mod scanner;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use wasmgate_cluster::Client;
use wasmgate_engine::{Purpose, Setting};
use wasmgate_kubernetes::manifests::files::{Found, Problem, STDIN};
use wasmgate_kubernetes::manifests::{Manifest, Manifests};
use wasmgate_kubernetes::text::one_line;
use wasmgate_policy::Effect;
use wasmgate_report::scan::{self, Report};
use wasmgate_repository::{Options, top_of};

use self::flags::Format;
pub(crate) use self::flags::Scan;
use self::installed::Installed;
use self::rules::Rules;
use self::scanner::Scanner;
use crate::offline::{Loader, Terms, protect, unloaded};
use crate::output;

impl Scan {
    pub(super) fn run(mut self) -> ExitCode {
        let folder = Found::named(Path::new(".")).real;
        let first = self
            .paths
            .first()
            .map(|path| Found::named(path).real)
            .filter(|it| it.is_absolute());
        let top = first.iter().chain([&folder]).find_map(|path| top_of(path));
        let mut report = Report {
            top: top.unwrap_or(&folder).to_owned(),
            folder,
            ..Report::default()
        };
        // An error is part of the report, so that a caller who asked for JSON still gets JSON.
        if let Err(error) = self.settle_paths().and_then(|()| self.check(&mut report)) {
            report.problems.push(Problem::new(format!("{error:#}")));
        }
        for problem in &report.problems {
            output::say!("error: {}", one_line(&problem.to_string()));
        }
        for note in &report.notes {
            output::say!("note: {}", one_line(note));
        }
        let write = match self.output {
            Format::Text => scan::text,
            Format::Json => scan::json,
            Format::Sarif => scan::sarif,
            Format::Junit => scan::junit,
            Format::Github => scan::github,
            Format::Html => scan::html,
        };
        let written = match self.mutated.as_deref() == Some(Path::new(STDIN)) {
            true => write(&mut std::io::stderr().lock(), &report).map_err(Into::into),
            false => output::stream(|out| write(out, &report)),
        };
        let mut effect = report.effect();
        if let Err(error) = written {
            output::say!("error: {error:#}");
            effect = effect.max(Effect::Unknown);
        }
        ExitCode::from(match effect {
            Effect::Admitted => 0,
            Effect::Refused => 1,
            Effect::Unknown => 2,
        })
    }

    fn settle_paths(&mut self) -> Result<()> {
        if self.paths.is_empty() && !self.cluster {
            // In `scan --explain deploy/`, the flag has taken the path for its value.
            let taken = self.explain.as_mut().filter(|it| Path::new(it).exists());
            let path = taken.map(std::mem::take);
            ensure!(
                path.is_some() || !std::io::stdin().is_terminal(),
                "give files or folders to check, such as `.`, pipe manifests in, or use --cluster"
            );
            self.paths.push(path.unwrap_or(STDIN.into()).into());
        }
        ensure!(
            matches!(self.output, Format::Text | Format::Json)
                || (self.explain.is_none() && !self.diff),
            "--explain and --diff need -o text or -o json"
        );
        Ok(())
    }

    fn check(&self, report: &mut Report) -> Result<()> {
        let loader = Loader::new(&self.net, &self.verify)?;
        let client = self.cluster.then(|| loader.tokio.block_on(Client::infer()));
        let client = client.transpose()?;
        let rules = self.rules(&loader, client.as_ref(), report)?;
        let baseline = baseline::read(self)?;
        let options = Options {
            namespace: self.namespace().into(),
            ..Options::default()
        };
        let context = files::read(&self.context, &options, &loader, report);
        let inputs = files::read(&self.paths, &self.options(options), &loader, report);
        report.passed_over = inputs
            .passed_over
            .iter()
            .filter(|path| files::is_data(path))
            .count();

        let job = Job {
            flags: self,
            loader: &loader,
            client: client.as_ref(),
            rules: &rules,
            context: &context,
        };
        let mutated = match &client {
            Some(client) => {
                let scope = cluster::Scope {
                    only: self.namespace.as_deref(),
                    own: rules.own_namespace.as_deref(),
                };
                let scanner = job.scanner(&[], report)?;
                cluster::check(client, scope, &scanner, report)?;
                scanner.note_hazards(report);
                report.note_changes();
                String::new()
            }
            None => files::check(inputs.objects, job, report)?,
        };
        report.note_idle_policies();
        ensure!(
            !report.objects.is_empty(),
            "found no Kubernetes object to check"
        );
        baseline::apply(self, baseline, report)?;
        if let Some(name) = self.explain.as_deref().filter(|name| !name.is_empty()) {
            let is_found = report.objects.iter().any(|object| object.is_called(name));
            ensure!(
                is_found,
                "--explain: no object that was checked is called {name:?}"
            );
        }
        (self.mutated.as_ref()).map_or(Ok(()), |path| mutated::write(path, &mutated, report))
    }

    /// Those of `-p`, or else the cluster's own or the recommended ones, as the flags change them.
    fn rules(
        &self,
        loader: &Loader,
        client: Option<&Client>,
        report: &mut Report,
    ) -> Result<Rules> {
        let mut rules = match client.filter(|_| self.policies.is_empty() && !self.recommended) {
            Some(client) => {
                let listed = Installed::list(client, self.namespace.as_deref());
                loader.tokio.block_on(listed)?.rules(report)?
            }
            None => {
                let terms = Terms {
                    namespace: self.namespace(),
                    own_namespace: self.wasmgate_namespace.as_deref(),
                    with_recommended: self.recommended || self.policies.is_empty(),
                    is_live: self.cluster,
                };
                let mut rules = Rules::from_files(loader.policies(&self.policies, terms), report)?;
                terms
                    .own_namespace
                    .inspect(|namespace| rules.spare(namespace));
                rules
            }
        };
        (rules.exempt_namespaces).extend(self.exempt_namespace.clone());
        for policy in &mut rules.policies {
            (policy.matching.matcher.exempt_groups).extend(self.exempt_group.clone());
            if self.protect_all {
                protect(policy);
            }
        }
        for name in &self.protect {
            rules.protect(name)?;
        }
        if self.diff || self.mutated.is_some() {
            let held_back = (rules.policies.iter())
                .filter(|it| it.enforcement.allowed_to_mutate && !it.mutates());
            report.notes.extend(held_back.map(|it| {
                format!(
                    "{0} changes nothing outside protect mode; --protect {0} shows what it would",
                    it.name
                )
            }));
        }
        Ok(rules)
    }
}

/// All that it takes to judge objects, but for the objects that come with them.
#[derive(Clone, Copy)]
struct Job<'a> {
    flags: &'a Scan,
    loader: &'a Loader,
    client: Option<&'a Client>,
    rules: &'a Rules,
    context: &'a Manifests,
}

impl<'a> Job<'a> {
    fn setting(self) -> Setting<'a> {
        Setting {
            policies: &self.rules.policies,
            exceptions: &self.rules.exceptions,
            beside: &self.rules.files.others,
            context: self.context,
            namespace: self.flags.namespace(),
        }
    }

    /// Loads the policies, to look up what is in `manifests`.
    fn scanner(self, manifests: &[Manifest], report: &mut Report) -> Result<Scanner<'a>> {
        let Self { loader, rules, .. } = self;
        let (mut surroundings, mut given) = self.setting().among(manifests);
        (surroundings.exempt_namespaces).clone_from(&rules.exempt_namespaces);
        if let Some(client) = self.client {
            loader
                .tokio
                .block_on(cluster::add_namespaces(client, &mut surroundings))?;
        }
        given.fallback = self.client.cloned();
        let slips = rules.files.slips(&surroundings.kinds);
        let known = (surroundings, loader.host(given));
        let (chain, failures) =
            loader.chain(&rules.policies, &rules.exceptions, known, Purpose::Audit);
        let failures = failures.iter().map(|(index, error)| {
            unloaded(&rules.policies[*index], rules.origins.get(*index), error)
        });
        for problem in slips.into_iter().chain(failures) {
            if !report.problems.contains(&problem) {
                report.problems.push(problem);
            }
        }
        let indices = rules.list(&chain, &mut report.policies);
        Ok(Scanner::new(
            chain,
            indices,
            self.flags,
            loader.tokio.clone(),
        ))
    }
}
