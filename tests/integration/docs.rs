//! The docs against the product and the checkout. `tests/e2e/manual.rs` runs their commands.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use kit::{
    Manifest, Process,
    docs::{Block, blocks, code_spans, pages},
    root,
};
use routineload_core::Reason;
use serde_json::Value;

use crate::harness::Ended;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// All below a folder of the checkout, by their paths from its top.
fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let folder = folder.as_ref();
    let entries = fs::read_dir(root().join(folder)).unwrap();
    let paths = entries.map(|entry| folder.join(entry.unwrap().file_name()));
    paths
        .flat_map(|path| {
            if root().join(&path).is_dir() {
                files(path)
            } else {
                vec![path]
            }
        })
        .collect()
}

#[track_caller]
fn assert_none(problems: impl IntoIterator<Item = String>) {
    let problems: Vec<_> = problems.into_iter().collect();
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

/// Why no test takes this block, if none does.
fn gap(block: &Block, tests: &str, testing_page: &str) -> Option<&'static str> {
    match (block.language.as_str(), block.tag.split_once('=')) {
        (_, Some(("test", name))) => {
            let calls = [format!("block(\"{name}\")"), format!("run_block {name}\n")];
            (!calls.iter().any(|call| tests.contains(call))).then_some("no test asks for it")
        }
        (_, Some(("unrun", name))) => (!testing_page.contains(&format!("| `{name}` |")))
            .then_some("docs/testing.md does not say why it is not run"),
        _ if !block.tag.is_empty() => Some("its tag is neither test=NAME nor unrun=NAME"),
        ("sh" | "console", _) => {
            let script = block.script()?;
            let disturbs = ["helm ", "kubectl delete", "kubectl drain"];
            (script.is_empty() || disturbs.iter().any(|words| script.contains(words)))
                .then_some("it cannot run on the cluster that the tests share, so it needs a tag")
        }
        ("yaml" | "text", _) => None,
        _ => Some("it needs a tag, or the language sh, console, yaml or text"),
    }
}

#[test]
fn every_code_block_has_a_test_or_a_stated_reason() {
    let mut sources = files("tests");
    sources.retain(|file| file.extension().is_some_and(|end| end == "rs"));
    let tests = sources.iter().map(read).collect::<String>() + &read("hack/package.sh");
    let testing_page = read("docs/testing.md");
    let gap = |block: &Block| gap(block, &tests, &testing_page);
    let blocks = blocks();
    assert_none(
        blocks
            .iter()
            .filter_map(|b| Some(format!("{}: {}", b.place(), gap(b)?))),
    );

    for (language, tag) in [("sql", ""), ("", ""), ("sh", "test=x"), ("sh", "unrun=x")] {
        let mut stray = blocks[0].clone();
        (stray.language, stray.tag) = (language.into(), tag.into());
        assert!(gap(&stray).is_some(), "{language} {tag}");
    }
}

fn routineload(arguments: &[&str]) -> Ended {
    let mut command = Command::new(env!("CARGO_BIN_EXE_routineload"));
    Ended::of(Process::spawn("routineload", command.args(arguments)))
}

/// A block of whole manifests as it is, and a part of one within the least that is valid.
fn completed(block: &Block) -> String {
    if block.text.contains("apiVersion:") {
        let ours = block.text.contains("apiVersion: routineload.dev/");
        assert!(
            ours,
            "{} has no resource of ours, so it needs a tag",
            block.place()
        );
        return block.text.clone();
    }
    let part: Value = serde_saphyr::from_str(&block.text).unwrap();
    let mut least = Manifest::new("orders", "kafka:9092", "orders", &["http://fe:8030".into()]);
    let whole = if part["kind"] == "LoadTarget" {
        &mut least.target
    } else {
        &mut least.job
    };
    kit::merge(whole, part);
    whole.to_string()
}

#[test]
fn every_manifest_passes_check() {
    let folder = tempfile::tempdir().unwrap();
    let mut manifests = blocks();
    manifests.retain(|b| b.language == "yaml" && b.tag.is_empty() && !b.is_chart_values());
    assert!(manifests.len() > 5);
    assert_none(manifests.iter().filter_map(|block| {
        let file = folder.path().join("block.yaml");
        fs::write(&file, completed(block)).unwrap();
        let checked = routineload(&["check", "-f", file.to_str().unwrap()]);
        (checked.code != Some(0))
            .then(|| format!("{}: {}{}", block.place(), checked.stdout, checked.stderr))
    }));
}

#[test]
fn every_make_target_and_script_that_is_named_exists() {
    let (makefile, pages) = (read("Makefile"), pages());
    let scripts: Vec<_> = blocks().iter().filter_map(Block::script).collect();
    let inline = pages.iter().flat_map(|(_, page)| code_spans(page));
    let commands = inline.chain(scripts.iter().flat_map(|script| script.lines()));
    assert_none(commands.filter_map(|command| {
        let exists = match command.split(' ').collect::<Vec<_>>()[..] {
            ["make", target, ..] => makefile.contains(&format!("\n{target}:")),
            [script, ..] if script.starts_with("hack/") => root().join(script).exists(),
            _ => true,
        };
        (!exists).then(|| command.to_owned())
    }));
}

/// Those that GitHub makes from headings, and those that keep a heading's earlier name working.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
        let dropped = |char: char| !char.is_alphanumeric() && !" -_".contains(char);
        words.replace(dropped, "").replace(' ', "-")
    };
    let headings = page.lines().filter(|line| line.starts_with('#'));
    let explicit = page
        .lines()
        .filter_map(|line| line.strip_prefix("<a id=\"")?.strip_suffix("\"></a>"));
    headings
        .map(anchor)
        .chain(explicit.map(String::from))
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (mut problems, readme) = (Vec::new(), read("README.md"));
    for (path, page) in pages() {
        if path != "README.md" && !readme.contains(&format!("]({path})")) {
            problems.push(format!("README.md does not list {path}"));
        }
        let links = page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = match file {
                "" => PathBuf::from(&path),
                _ => Path::new(&path).with_file_name(file),
            };
            let leads = root().join(&file).exists()
                && (anchor.is_empty() || anchors(&read(file)).contains(&anchor.into()));
            if !leads {
                problems.push(format!("{path}: {link}"));
            }
        }
    }
    assert_none(problems);
}

#[test]
fn the_runbook_explains_every_reason() {
    let runbook = read("docs/runbook.md");
    let first_cells = runbook
        .lines()
        .filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let explained: Vec<_> = first_cells.flat_map(code_spans).collect();
    let names = Reason::ALL.iter().map(|reason| reason.name());
    assert_none(
        names
            .filter(|name| !explained.contains(name))
            .map(|name| format!("docs/runbook.md has no row for {name}")),
    );
}

#[test]
fn the_architecture_page_leads_to_every_file() {
    let page = read("docs/architecture.md");
    let named: Vec<_> = code_spans(&page)
        .map(|span| span.trim_end_matches('/'))
        .collect();
    let mut problems = Vec::new();
    let tops = [
        "benches", "charts", "crates", "crds", "docs", "examples", "gitops", "hack", "schemas",
        "src", "tests",
    ];
    for file in tops.into_iter().flat_map(files) {
        // How many parts of its path the page must name.
        let depth = match file.iter().next().and_then(|top| top.to_str()) {
            Some("crates") if file.starts_with("crates/core/src") => 4,
            Some("crates" | "src" | "tests" | "hack") => 2,
            _ => 1,
        };
        let place: PathBuf = file.iter().take(depth).collect();
        if !named.iter().any(|name| Path::new(name).starts_with(&place)) {
            problems.push(format!("the page does not name {}", place.display()));
        }
        let is_test = file.with_extension("").iter().any(|part| part == "tests");
        let is_code = file.extension().is_some_and(|end| end == "rs") && !is_test;
        if is_code && !read(&file).starts_with("//! ") {
            problems.push(format!(
                "{} does not begin by saying its job",
                file.display()
            ));
        }
    }
    for name in named {
        if tops.iter().any(|top| Path::new(name).starts_with(top)) && !root().join(name).exists() {
            problems.push(format!("the page names {name}, which is gone"));
        }
    }
    problems.dedup();
    assert_none(problems);
}

#[test]
fn the_command_and_the_chart_have_one_version() {
    let chart: Value = serde_saphyr::from_str(&read("charts/routineload/Chart.yaml")).unwrap();
    for field in ["version", "appVersion"] {
        let expected = format!("routineload {}\n", chart[field].as_str().unwrap());
        assert_eq!(routineload(&["--version"]).stdout, expected);
    }
}

#[test]
fn bash_completes_commands_and_flags_but_no_hidden_command() {
    let script = routineload(&["completions", "bash"]).stdout;
    let offered = |words: &str| {
        let press_tab = format!(
            r#"COMP_WORDS=(routineload {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _routineload routineload "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo -n "${{COMPREPLY[*]}}""#
        );
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{script}\n{press_tab}")]);
        Ended::of(Process::spawn("bash", &bash)).stdout
    };
    assert_eq!(offered("r"), "run redrive");
    assert_eq!(offered("run --u"), "--until-caught-up");
    assert_eq!(offered("l"), "");
}
