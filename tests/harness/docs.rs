//! Each link in the manual, and each page that the code names, leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};

fn files(path: &Path, extension: &str) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path(), extension))
            .collect(),
        Err(_) if path.extension().is_some_and(|it| it == extension) => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// The text outside code blocks.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
        words.replace(|c| !is_kept(c), "").replace(' ', "-")
    };
    let text = prose(page);
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn links_lead_to_a_file_and_a_heading() {
    let pages = ["README.md", "docs"].map(|it| files(it.as_ref(), "md"));
    let (mut broken, mut reached) = (Vec::new(), Vec::new());
    for page in pages.iter().flatten() {
        for rest in prose(page).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            if link.starts_with("https://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            if !target.exists() || !anchor.is_empty() && !anchors(&target).contains(&anchor.into())
            {
                broken.push(format!("{}: {link}", page.display()));
            } else if page.ends_with("README.md") {
                reached.push(target);
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    let unlisted = pages[1].iter().filter(|page| !reached.contains(page));
    assert_eq!(Vec::from_iter(unlisted), Vec::<&PathBuf>::new());
}

#[test]
fn the_code_names_only_pages_that_exist() {
    let folders = ["src", "python", "examples", "driver-mock/preload/src"];
    for extension in ["rs", "py", "yml"] {
        for file in folders.iter().flat_map(|it| files(it.as_ref(), extension)) {
            for rest in fs::read_to_string(&file).unwrap().split("docs/").skip(1) {
                let name = rest.split(char::is_whitespace).next().unwrap();
                if let Some((stem, _)) = name.split_once(".md") {
                    let page = format!("docs/{stem}.md");
                    assert!(Path::new(&page).exists(), "{file:?} names {page}");
                }
            }
        }
    }
}
