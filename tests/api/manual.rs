//! The manual hangs together, and the Rust reference shows every type at work.

use std::path::{Path, PathBuf};

use crate::common::root;

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| if path.is_dir() { files(&path, extension) } else { vec![path] };
    paths.flat_map(within).filter(|path| path.extension().is_some_and(|end| end == extension)).collect()
}

fn text(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    text(page).split("```").step_by(2).collect()
}

fn links(page: &Path) -> Vec<String> {
    prose(page).split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0.to_owned())).collect()
}

/// As GitHub makes them of headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|&letter| letter.is_alphanumeric() || " -_".contains(letter));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (readme, pages) = (root().join("README.md"), files(&root().join("docs"), "md"));
    let mut broken = Vec::new();
    for page in pages.iter().chain([&readme]) {
        for link in links(page).iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);

    let listed: Vec<_> = links(&readme).iter().map(|link| root().join(link)).collect();
    assert_eq!(Vec::from_iter(pages.iter().filter(|page| !listed.contains(page))), Vec::<&PathBuf>::new());
}

#[test]
fn every_exported_type_has_an_example() {
    let source: String = files(&root().join("src"), "rs").iter().map(|file| text(file)).collect();
    let (exports, dlpack) = (text(&root().join("src/lib.rs")), text(&root().join("src/tensor/dlpack.rs")));
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
    }
    fn declared(line: &str) -> Option<&str> {
        words(["pub struct ", "pub enum ", "pub trait "].iter().find_map(|start| line.strip_prefix(start))?).next()
    }
    let mut exported: Vec<_> = words(exports.split_once("\npub use").unwrap().1).collect();
    exported.extend(dlpack.lines().filter_map(declared));

    // A declaration and its comment form one paragraph. A private type may share an exported one's name.
    let (mut shown, mut bare) = (Vec::new(), Vec::new());
    for paragraph in source.split("\n\n") {
        let names = paragraph.lines().filter_map(declared).filter(|name| exported.contains(name));
        if paragraph.contains("/// ```\n") && paragraph.contains("assert") { &mut shown } else { &mut bare }
            .extend(names);
    }
    bare.retain(|name| !shown.contains(name));
    assert_eq!(bare, [""; 0], "give each a doc example that asserts something");
    assert!(shown.contains(&"Instance") && shown.contains(&"DLTensor"));
}
