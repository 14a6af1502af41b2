//! Carrying a folder into a volume, through a container's standard input.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufRead, Seek},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};

pub(crate) fn private() -> Permissions {
    Permissions::from_mode(0o700)
}

/// A nameless file that [`receive`] reads.
pub(crate) fn pack(folder: &Path) -> io::Result<File> {
    let mut archive = tar::Builder::new(GzEncoder::new(tempfile::tempfile()?, Compression::fast()));
    archive.append_dir_all(".", folder)?;
    let mut file = archive.into_inner()?.finish()?;
    file.rewind().map(|()| file)
}

/// Makes `folder` whole or not at all, and does not wait for the input's end. An existing folder is renamed.
pub fn receive(input: impl BufRead, folder: &Path) -> io::Result<()> {
    let parent = folder.parent().unwrap_or(folder);
    let temporary =
        |prefix| tempfile::Builder::new().prefix(prefix).permissions(private()).tempdir_in(parent);
    let (staging, mut archive) =
        (temporary("restoring-")?, tar::Archive::new(GzDecoder::new(input)));
    archive.unpack(&staging)?;
    // The checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    sync(staging.path())?;
    if folder.exists() {
        fs::rename(folder, temporary("before-restore-")?.keep())?;
    }
    fs::rename(staging.keep(), folder)?;
    File::open(parent)?.sync_all()
}

fn sync(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_folder_arrives_whole_or_not_at_all_and_nothing_is_lost() {
        let [source, volume] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (data, mut packed) = (volume.path().join("data"), Vec::new());
        fs::write(source.path().join("db"), "new").unwrap();
        pack(source.path()).unwrap().read_to_end(&mut packed).unwrap();
        fs::create_dir(&data).unwrap();
        fs::write(data.join("db"), "old").unwrap();
        let contents = || {
            let mut folders =
                Vec::from_iter(fs::read_dir(&volume).unwrap().map(|entry| entry.unwrap().path()));
            folders.sort();
            Vec::from_iter(
                folders.iter().map(|folder| fs::read_to_string(folder.join("db")).unwrap()),
            )
        };

        assert!(receive(&packed[..packed.len() - 1], &data).is_err());
        assert_eq!(contents(), ["old"]);
        receive(&packed[..], &data).unwrap();
        assert_eq!(contents(), ["old", "new"]);
    }
}
