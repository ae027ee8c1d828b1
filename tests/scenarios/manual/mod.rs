//! The manual is true: its commands work as they are written, its links lead somewhere, and its
//! generated pages are current. `checking::baseline` follows the guide to CI.

mod generated;
mod in_a_cluster;
mod links;
mod without_a_cluster;

use std::fs;

use wasmgate_tests::{Output, repository};

/// A Markdown file of the repository.
struct Page {
    path: String,
    text: String,
}

impl Page {
    fn read(path: &str) -> Self {
        let text = fs::read_to_string(repository().join(path));
        Self {
            text: text.unwrap_or_else(|error| panic!("{path}: {error}")),
            path: path.into(),
        }
    }

    /// The fenced blocks of one language.
    fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
    }

    /// Sees that the commands succeeded, and printed all that the page shows as `text`.
    #[track_caller]
    fn check(&self, output: Output) -> String {
        let printed = format!("{}{}", output.stdout, output.stderr);
        assert_eq!(output.code, Some(0), "{}:\n{printed}", self.path);
        for shown in self.blocks("text") {
            assert!(
                printed.contains(shown.trim()),
                "{} shows {shown:?}, which is not in:\n{printed}",
                self.path
            );
        }
        printed
    }
}

/// The commands as a script that stops at the first failure. A line that ends in `# refused` must exit with 1.
fn script<'a>(blocks: impl Iterator<Item = &'a str>) -> String {
    let mut script = String::from(
        "set -eu -o pipefail
        trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR
        trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait' EXIT\n",
    );
    for line in blocks.flat_map(str::lines) {
        script += &match line.strip_suffix("# refused") {
            Some(command) => format!("status=0; {command} || status=$?; [ $status = 1 ]\n"),
            None => format!("{line}\n"),
        };
    }
    script
}
