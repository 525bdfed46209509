use std::fs;
use std::path::Path;

fn read_all(folder: &Path, extension: &str, text: &mut String) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_all(&path, extension, text);
        } else if path.extension().is_some_and(|found| found == extension) {
            text.push_str(&fs::read_to_string(path).unwrap());
        }
    }
}

#[test]
fn every_test_that_the_manual_names_exists() {
    let (root, mut pages, mut code) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), String::new(), String::new());
    read_all(&root.join("docs"), "md", &mut pages);
    for folder in ["src", "tests", "salt-proto", "salt-crypto", "salt-transport"] {
        read_all(&root.join(folder), "rs", &mut code);
    }
    // No option's name has this many words.
    let is_test = |word: &&str| word.matches('_').count() >= 5;
    let words = pages.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(is_test);
    let (found, missing): (Vec<_>, Vec<_>) = words.partition(|name| code.contains(name));
    assert!(!found.is_empty() && missing.is_empty(), "{missing:?}");
}
