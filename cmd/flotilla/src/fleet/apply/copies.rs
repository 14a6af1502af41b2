//! Input that kubectl can read twice.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::fd::AsRawFd,
    process,
};

use anyhow::{Context, Result};

/// Files without a name, since they may hold Secrets and must not outlive this process.
#[derive(Default)]
pub struct Copies(Vec<File>);

impl Copies {
    /// Returns a path by which a child can open the copy.
    pub fn keep(&mut self, mut input: impl Read) -> io::Result<String> {
        let file = self.0.push_mut(tempfile::tempfile()?);
        io::copy(&mut input, file)?;
        Ok(format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()))
    }

    /// kubectl's arguments, with copies in place of standard input and of pipes.
    pub fn replace_streams(&mut self, words: &[OsString]) -> Result<Vec<OsString>> {
        let (mut words, mut previous) = (words.to_vec(), String::new());
        for word in &mut words {
            let text = word.to_str().unwrap_or_default().to_owned();
            if let Some((flag, files)) = files_in(&previous, &text) {
                let files = files.split(',').map(|file| self.rereadable(file));
                let files =
                    files.collect::<io::Result<Vec<_>>>().context("cannot read the input")?;
                *word = format!("{flag}{}", files.join(",")).into();
            }
            previous = text;
        }
        Ok(words)
    }

    fn rereadable(&mut self, file: &str) -> io::Result<String> {
        if ["-", "/dev/stdin"].contains(&file) {
            self.keep(io::stdin())
        } else if fs::metadata(file).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
        {
            self.keep(File::open(file)?)
        } else {
            Ok(file.into())
        }
    }
}

/// If a word names input files: the flag that it begins with, and the files.
fn files_in<'a>(previous: &str, word: &'a str) -> Option<(&'static str, &'a str)> {
    let flags: &[&str] = match previous {
        "-f" | "-Rf" | "--filename" => &[""],
        _ => &["--filename=", "-f=", "-f", "-Rf=", "-Rf"],
    };
    let split = flags.iter().find_map(|flag| Some((*flag, word.strip_prefix(flag)?)));
    split.filter(|(_, files)| !files.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_found_however_the_flag_is_spelt() {
        let cases = [
            ("-f", "-", Some(("", "-"))),
            ("-Rf", "a,b", Some(("", "a,b"))),
            ("", "--filename=a", Some(("--filename=", "a"))),
            ("", "-f=a", Some(("-f=", "a"))),
            ("", "-f-", Some(("-f", "-"))),
            ("", "-f", None),
            ("-n", "shop", None),
        ];
        for (previous, word, expected) in cases {
            assert_eq!(files_in(previous, word), expected, "{previous} {word}");
        }
    }
}
