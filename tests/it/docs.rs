//! What can be checked of the manual's text. Its Rust code runs as doctests, from `src/manual.rs`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each page's path from the root, and its text.
fn pages() -> Vec<(PathBuf, String)> {
    let folders =
        ["", "docs", "docs/reference", "salt-proto", "salt-crypto", "salt-transport", "saltd"];
    let files = folders.into_iter().flat_map(|folder| {
        let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
        entries.map(move |entry| Path::new(folder).join(entry.unwrap().file_name()))
    });
    let pages = files.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages
        .map(|path| (path.clone(), fs::read_to_string(Path::new(ROOT).join(path)).unwrap()))
        .collect()
}

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES)
}

/// The anchors that git hosts give a page's headings.
fn anchors(text: &str) -> BTreeSet<String> {
    let (mut anchors, mut words) = (BTreeSet::new(), String::new());
    for event in parse(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(part) | Event::Code(part) => words.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.insert(words.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_linked() {
    let (mut dead, mut linked) = (Vec::new(), BTreeSet::new());
    for (path, text) in pages() {
        let page = Path::new(ROOT).join(&path).canonicalize().unwrap();
        for event in parse(&text) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            if dest_url.starts_with("https://") {
                continue;
            }
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            let has_anchor = |target: &Path| {
                anchor.is_empty() || anchors(&fs::read_to_string(target).unwrap()).contains(anchor)
            };
            match target.canonicalize() {
                Ok(target) if has_anchor(&target) => {
                    linked.extend((target != page).then_some(target))
                }
                _ => dead.push(format!("{}: {dest_url}", path.display())),
            }
        }
    }
    assert!(dead.is_empty(), "{dead:#?}");
    for (path, _) in pages().iter().filter(|(path, _)| path.starts_with("docs")) {
        assert!(linked.contains(&Path::new(ROOT).join(path).canonicalize().unwrap()), "{path:?}");
    }
}

#[test]
fn every_page_with_rust_code_is_a_doctest() {
    for (path, _) in pages().iter().filter(|(_, text)| text.contains("```rust")) {
        let (source, page) =
            match path.parent().filter(|it| it.join("Cargo.toml").exists() && *it != Path::new(""))
            {
                Some(package) => (package.join("src/lib.rs"), Path::new("README.md")),
                None => ("src/manual.rs".into(), path.as_path()),
            };
        let source = fs::read_to_string(Path::new(ROOT).join(source)).unwrap();
        assert!(source.contains(&format!("include_str!(\"../{}\")", page.display())), "{path:?}");
    }
}

#[test]
#[ignore = "builds every test with all features: run scripts/test"]
fn every_test_that_the_manual_names_exists() {
    let paths = testkit::test_names();
    // A test that runs on several releases or transports is a module of tests.
    let tests: BTreeSet<_> = paths.iter().flat_map(|path| path.rsplit("::").take(2)).collect();
    let mut named = BTreeSet::new();
    for (_, text) in pages() {
        for line in text.lines() {
            let is_list = line.trim_start().starts_with("Tests:");
            // Outside such a list, no other name has as many words.
            let is_test =
                |word: &&str| is_list || word.matches('_').count() >= 5 && !word.contains(' ');
            named.extend(line.split('`').skip(1).step_by(2).filter(is_test).map(str::to_owned));
        }
    }
    let missing: Vec<_> = named.iter().filter(|name| !tests.contains(name.as_str())).collect();
    assert!(named.len() > 100 && missing.is_empty(), "{missing:#?}");
}
