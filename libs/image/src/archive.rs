//! Root tarballs, `docker save` archives and OCI archives, told apart by what they hold.
//!
//! An image archive is never unpacked: its members are read where they lie, so their names and
//! links touch no filesystem.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use berth_tarball::{Kind, Reader, normalize, quote};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::{
    Config, Error, Limits, Unpacked,
    blob::Blob,
    digest::Digest,
    image::Image,
    limits::{self, Meter},
    manifest::{self, Descriptor, Document, Manifest, nullable},
    rootfs,
};

/// Any of these at the top marks a root filesystem, whatever else is there.
const LANDMARKS: [&str; 10] =
    ["bin", "boot", "dev", "etc", "home", "lib", "opt", "sbin", "usr", "var"];
/// So do more members than this: an image archive has a few for each layer.
const MEMBERS: usize = 10_000;
const LINKS: usize = 8;

/// Unpacks `archive` into the empty directory `root`. It blocks, and may keep a nameless
/// temporary file beside `archive`.
pub fn import(archive: &Path, root: &Path, limits: &Limits) -> Result<Unpacked, Error> {
    let file = File::open(archive)?;
    let whole = Blob { file: &file, offset: 0, size: file.metadata()?.len() };
    limits::check(whole.size, limits.archive_bytes, "bytes in an archive")?;
    let never = CancellationToken::new();

    if let Some((members, size)) = survey(whole, limits)?.filter(|(members, _)| indexed(members)) {
        let file = match whole.compression()? {
            None => file.try_clone()?,
            Some(_) => {
                limits::check(size, limits.archive_bytes, "bytes in an archive, decompressed")?;
                let mut plain = tempfile::tempfile_in(archive.with_file_name("."))?;
                let mut out = io::BufWriter::with_capacity(1 << 20, &mut plain);
                io::copy(&mut whole.decompressed(limits)?, &mut out).map_err(Error::from_stream)?;
                out.into_inner().map_err(io::IntoInnerError::into_error)?;
                plain
            }
        };
        let archive = Archive { file, members, limits };
        if let Some((image, layers)) = archive.image()? {
            return image.unpack(&layers, root, limits, &never);
        }
    }
    let (digest, size_bytes) =
        rootfs::build(root, limits, &never, |rootfs| rootfs.apply(whole, None))?;
    Ok(Unpacked { digest: digest.to_string(), config: Config::default(), size_bytes })
}

enum Member {
    File(Range<u64>),
    /// How a layer that occurs twice is stored once.
    Link(PathBuf),
}

type Members = HashMap<PathBuf, Member>;

/// The members and length of the tar, or nothing as soon as it proves to be a root filesystem.
fn survey(whole: Blob, limits: &Limits) -> Result<Option<(Members, u64)>, Error> {
    let mut reader = Reader::new(whole.decompressed(limits)?, limits.rules());
    let (mut members, mut meter) = (Members::new(), Meter::new(limits));
    while let Some(entry) = reader.next_entry()? {
        let start = reader.position();
        meter.charge(&entry, start)?;
        if members.len() > MEMBERS || LANDMARKS.iter().any(|name| entry.path.starts_with(name)) {
            return Ok(None);
        }
        let member = match entry.kind {
            Kind::File(content) => Some(Member::File(start..start + content.stored_bytes())),
            Kind::HardLink(target) => Some(Member::Link(target)),
            Kind::Symlink(target) => {
                normalize(&entry.path.with_file_name(target)).map(Member::Link)
            }
            _ => None,
        };
        members.extend(member.map(|member| (entry.path, member)));
    }
    Ok(Some((members, reader.position())))
}

fn indexed(members: &Members) -> bool {
    let indexes = ["manifest.json", "index.json", "oci-layout", "repositories"];
    indexes.iter().any(|name| members.contains_key(Path::new(name)))
}

/// An item of `docker save`'s `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    #[serde(deserialize_with = "nullable")]
    layers: Vec<PathBuf>,
}

struct Archive<'a> {
    file: File,
    members: Members,
    limits: &'a Limits,
}

type Layered<'a> = (Image, Vec<Blob<'a>>);

impl Archive<'_> {
    /// Nothing, if the files that look like an index are only files of a root filesystem.
    fn image(&self) -> Result<Option<Layered<'_>>, Error> {
        let has = |name: &Path| self.members.contains_key(name);
        let is_layer = |name: &PathBuf| name.starts_with("blobs") || name.ends_with("layer.tar");
        let has_layers = self.members.keys().any(is_layer);
        let is_oci = has("index.json".as_ref()) && (has_layers || has("oci-layout".as_ref()));
        let saved = self.json("manifest.json".as_ref());
        match saved.and_then(|json| manifest::parse::<Vec<Saved>>(&json, "manifest.json")) {
            // Where there are both, `docker load` reads this one. It names one platform only.
            Ok(saved) if saved.iter().any(|image| has_layers || has(&image.config)) => {
                match self.docker(&saved) {
                    Err(Error::NotFound(_)) if is_oci => self.oci().map(Some),
                    image => image.map(Some),
                }
            }
            Err(error @ Error::Io(_)) => Err(error),
            _ if is_oci => self.oci().map(Some),
            Err(error) if has_layers => Err(error),
            Ok(_) if has_layers => Err(not_one_image(0)),
            _ => Ok(None),
        }
    }

    fn docker(&self, saved: &[Saved]) -> Result<Layered<'_>, Error> {
        match BTreeSet::from_iter(saved.iter().map(|image| &image.config)).len() {
            1 => self.layered(&saved[0].config, &saved[0].layers),
            count => Err(not_one_image(count)),
        }
    }

    fn oci(&self) -> Result<Layered<'_>, Error> {
        let mut name = PathBuf::from("index.json");
        for depth in 0..=manifest::NESTING {
            match Document::parse(&self.json(&name)?)? {
                Document::Manifest(Manifest { config, layers }) => {
                    let layers: Vec<_> = layers.iter().map(blob_name).collect();
                    return self.layered(&blob_name(&config), &layers);
                }
                Document::Index(manifests) => match &manifest::candidates(manifests)?[..] {
                    // Further down, they are one image in several encodings.
                    several @ [_, _, ..] if depth == 0 => return Err(not_one_image(several.len())),
                    images => name = blob_name(&images[0]),
                },
            }
        }
        Err(manifest::too_nested())
    }

    fn layered(&self, config: &Path, layers: &[PathBuf]) -> Result<Layered<'_>, Error> {
        let image = Image::new(&self.json(config)?, layers.len(), self.limits)?;
        let open = |(name, diff_id): (&PathBuf, &Digest)| {
            let blob = self.member(name)?;
            // The digest of an uncompressed layer is checked as it is unpacked.
            let digest = stated_digest(name).filter(|digest| digest != diff_id);
            digest.map_or(Ok(()), |digest| blob.verify(&digest)).map(|()| blob)
        };
        let blobs = layers.iter().zip(&image.diff_ids).map(open).collect::<Result<_, _>>()?;
        Ok((image, blobs))
    }

    fn json(&self, name: &Path) -> Result<Vec<u8>, Error> {
        let json = self.member(name)?.json(self.limits)?;
        stated_digest(name).map_or(Ok(()), |digest| digest.verify_bytes(&json)).map(|()| json)
    }

    fn member(&self, name: &Path) -> Result<Blob<'_>, Error> {
        let outside = || Error::Unsafe(format!("{} points outside the archive", quote(name)));
        let mut path = &normalize(name).ok_or_else(outside)?;
        for _ in 0..LINKS {
            match self.members.get(path) {
                Some(Member::File(Range { start, end })) => {
                    return Ok(Blob { file: &self.file, offset: *start, size: end - start });
                }
                Some(Member::Link(target)) => path = target,
                None => break,
            }
        }
        Err(Error::Corrupt(format!("the image archive lacks {}", quote(name))))
    }
}

fn blob_name(descriptor: &Descriptor) -> PathBuf {
    Path::new("blobs").join(descriptor.digest.to_string().replace(':', "/"))
}

/// The digest in a name such as `blobs/sha256/HEX`, `HEX.json` or `sha256:HEX`.
fn stated_digest(name: &Path) -> Option<Digest> {
    let name = normalize(name)?.into_os_string().into_string().ok()?;
    let digest = match (name.strip_prefix("blobs/"), name.strip_suffix(".json")) {
        (Some(blob), _) => blob.replace('/', ":"),
        (_, Some(hex)) => format!("sha256:{hex}"),
        _ => name,
    };
    digest.try_into().ok()
}

fn not_one_image(count: usize) -> Error {
    let held = if count == 0 { "no image".into() } else { format!("several images ({count})") };
    Error::Corrupt(format!("the archive holds {held}: save exactly one"))
}
