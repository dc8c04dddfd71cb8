//! Misuse does not compile, and its legal twin does.
//!
//! In a case, a line that ends in `//~ CODE words` must draw that error with those words in it, and
//! a line that ends in `//~ legal` is its twin. Each case is compiled twice, once without either
//! kind of line. Codes and words are pinned rather than whole outputs, which change with rustc.

mod matrix;
mod project;

use std::fs;
use std::path::Path;

use project::Project;

const MARK: &str = "//~ ";
const LEGAL: &str = "legal";

fn mark(line: &str) -> Option<&str> {
    line.split_once(MARK).map(|(_, mark)| mark)
}

/// The case with only its legal or only its illegal lines, each still on its own line number.
fn variant(case: &str, legal: bool) -> String {
    let kept = |line: &&str| mark(line).is_none_or(|mark| (mark == LEGAL) == legal);
    case.lines().map(|line| Some(line).filter(kept).unwrap_or_default().to_owned() + "\n").collect()
}

fn cases() -> Vec<(String, String)> {
    let files =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/misuse/cases")).unwrap();
    let read = |path: &Path| {
        (path.file_stem().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(path).unwrap())
    };
    files
        .map(|file| read(&file.unwrap().path()))
        .chain([("matrix".to_owned(), matrix::case())])
        .collect()
}

#[test]
fn every_misuse_is_rejected_and_every_twin_compiles() {
    let (cases, project) = (cases(), Project::new());
    for (name, case) in &cases {
        project.add(&format!("{name}_legal"), &variant(case, true));
        project.add(&format!("{name}_illegal"), &variant(case, false));
    }
    let mut errors = project.check();

    let mut faults = Vec::new();
    for (name, case) in &cases {
        let misuses: Vec<_> = (1..)
            .zip(case.lines())
            .filter(|(_, line)| mark(line).is_some_and(|mark| mark != LEGAL))
            .collect();
        assert!(!misuses.is_empty(), "{name} has no misuse");
        for (number, line) in misuses {
            let (code, words) = mark(line).unwrap().split_once(' ').unwrap();
            let drawn = errors.remove(&(format!("{name}_illegal"), number)).unwrap_or_default();
            if !drawn
                .iter()
                .any(|error| error.starts_with(&format!("error[{code}]")) && error.contains(words))
            {
                faults.push(format!("{name}:{number}: {}\n  drew {drawn:?}", line.trim()));
            }
        }
    }
    faults.extend(errors.iter().map(|((name, number), drawn)| {
        format!("{name}:{number} should compile, but drew {drawn:?}")
    }));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
