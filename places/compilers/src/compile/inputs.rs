//! The files that a compile may read.
//!
//! No compiler tells which it read without being run, and none tells where it looked in vain. So each
//! name that a source may include is looked up in every folder that may be searched, and all the files
//! found count. That holds whatever a compiler's order is, and also when a new file shadows another.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{self, Path, PathBuf};

use sha2::{Digest, Sha256};

use super::directives::{Directive, Operand, directives};
use super::entry::{self, Key};
use super::headers::Headers;
use super::large_file::BYTE_ORDER_MARK;
use super::options::Options;
use super::request::is_utf16;
use super::{Language, Request};
use crate::os::path_from;

/// No header is larger.
const MOST_BYTES: u64 = 256 << 20;

/// What a request reads beside its source.
#[derive(Debug, Default)]
pub(super) struct Inputs {
    /// Changes whenever what it reads may have.
    pub digest: Key,
    /// Why its files cannot all be known. The digest is then like no other.
    pub unknown: Option<String>,
    /// Whether it includes anything. If not, no folder matters.
    pub includes: bool,
    /// Whether it includes something that neither the user nor we supply.
    pub needs_vendor: bool,
    /// The user's headers that start with a byte order mark.
    pub marked: Vec<Marked>,
    /// The folders that the user gave.
    folders: Vec<PathBuf>,
    /// Every path that was looked at.
    tried: HashSet<PathBuf>,
}

/// A header that starts with a byte order mark.
#[derive(Debug)]
pub(super) struct Marked {
    pub folder: PathBuf,
    pub file: PathBuf,
    /// What follows the mark, unless it is UTF-16.
    pub text: Option<Vec<u8>>,
    /// The names that mean this file and no other, wherever they are included.
    pub names: Vec<Vec<u8>>,
}

impl Inputs {
    pub fn of(request: &Request, headers: &Headers) -> Self {
        let options = Options::read(&[&request.options[..], &headers.options].concat());
        let mut walk = Walk::new(request, headers, &options);
        for option in &headers.options {
            walk.add(option.as_bytes());
        }
        if let Some(option) = options.indirect {
            walk.give_up(format!("the option {option} takes others from a file"));
        }
        if request.language == Language::Mlir {
            for path in options.paths.iter().map(Path::new) {
                walk.note(path, contents_digest(path));
            }
            return walk.finish();
        }
        let folder = request.folder.clone().unwrap_or_else(|| absolute("."));
        walk.take(directives(request.text()), &folder, Owner::User);
        walk.take(options.definitions, &folder, Owner::User);
        for path in &options.paths {
            if options.pre_includes || Path::new(path).is_file() {
                walk.names
                    .push((path.as_bytes().into(), absolute("."), Owner::User));
            }
        }
        walk.follow();
        if walk.inputs.includes {
            let given = request.folder.iter().chain(&request.include_folders);
            walk.add(&[u8::from(request.folder.is_some())]);
            for folder in given.chain(&headers.vendor) {
                walk.add(folder.as_os_str().as_encoded_bytes());
            }
        }
        walk.finish()
    }

    /// The same, once the headers inside the compiler are in the folders `unpacked`.
    pub fn with(request: &Request, headers: &Headers, unpacked: &[PathBuf]) -> Self {
        let mut headers = headers.clone();
        headers.vendor.extend_from_slice(unpacked);
        Self::of(request, &headers)
    }

    /// The state of the user's paths that only the headers in `unpacked` lead to. Those headers exist
    /// during a compile alone, so these paths cannot be in its key. See [`unchanged`].
    pub fn watch(&self, request: &Request, headers: &Headers, unpacked: &[PathBuf]) -> Vec<u8> {
        let mut paths = Vec::new();
        if !self.folders.is_empty() {
            paths.extend(
                Self::with(request, headers, unpacked)
                    .tried
                    .into_iter()
                    .filter(|path| {
                        let is_in =
                            |folders: &[PathBuf]| folders.iter().any(|own| path.starts_with(own));
                        is_in(&self.folders) && !is_in(unpacked) && !self.tried.contains(path)
                    }),
            );
        }
        paths.sort();
        let paths: Vec<&[u8]> = paths
            .iter()
            .map(|p| p.as_os_str().as_encoded_bytes())
            .collect();
        let list = paths.join(&0);
        [&state(&list)[..], &list].concat()
    }
}

/// Whether the paths in a record of [`Inputs::watch`] are as they were.
pub(super) fn unchanged(record: &[u8]) -> bool {
    (record.split_first_chunk()).is_some_and(|(then, list)| *then == state(list))
}

fn state(list: &[u8]) -> Key {
    let paths = list.split(|&byte| byte == 0).map(path_from);
    let digests: Vec<Key> = paths
        .map(|path| contents_digest(&path).unwrap_or_default())
        .collect();
    entry::digest([digests.as_flattened()])
}

fn contents_digest(path: &Path) -> Option<Key> {
    // Opening a pipe would block.
    let mut file = path.is_file().then(|| File::open(path).ok())??;
    let mut hash = Sha256::new();
    io::copy(&mut file, &mut Hashing(&mut hash)).ok()?;
    Some(hash.finalize().into())
}

struct Hashing<'a>(&'a mut Sha256);

impl io::Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn absolute(path: impl AsRef<Path>) -> PathBuf {
    path::absolute(&path).unwrap_or_else(|_| path.as_ref().into())
}

/// Whose file holds a directive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    User,
    /// The vendor, the system or we.
    Other,
}

/// A header's or a macro's name, with the folder and the owner of the file that includes it.
type Use = (Vec<u8>, PathBuf, Owner);

struct Walk<'a> {
    headers: &'a Headers,
    /// The folders to search beside an including file's own.
    folders: Vec<(PathBuf, Owner)>,
    /// The headers that are yet to be looked up.
    names: Vec<Use>,
    /// The includes whose operand is a macro.
    computed: Vec<Use>,
    macros: HashMap<Vec<u8>, Vec<Operand>>,
    seen: HashSet<Use>,
    /// The digest of each file that has been read, by its real folder and its name there.
    read: HashMap<PathBuf, Key>,
    /// That real path, for each path that led to a file.
    real: HashMap<PathBuf, PathBuf>,
    /// The real path of the one file that a name means, if it is the same wherever it is included.
    meanings: HashMap<Vec<u8>, Option<PathBuf>>,
    hash: Sha256,
    inputs: Inputs,
}

impl<'a> Walk<'a> {
    fn new(request: &Request, headers: &'a Headers, options: &Options) -> Self {
        let given = options.paths.iter().map(absolute).filter(|p| p.is_dir());
        let given: Vec<PathBuf> = given.chain(request.include_folders.clone()).collect();
        // NVRTC has the source's folder in its name, and the others in an option. OpenCL's drivers also
        // search the working folder.
        let own = (request.folder.clone()).filter(|_| request.language != Language::Cuda);
        let working = (request.language == Language::OpenCl).then(|| absolute("."));
        let users = own.into_iter().chain(working).chain(given.clone());
        let others = headers.vendor.iter().chain(&headers.system).map(absolute);
        let others: Vec<PathBuf> = others.filter(|folder| folder.is_dir()).collect();
        let users = users.filter(|folder| !others.contains(folder));
        let mut folders: Vec<_> = users.map(|folder| (folder, Owner::User)).collect();
        folders.extend(others.into_iter().map(|folder| (folder, Owner::Other)));
        Self {
            headers,
            folders,
            names: Vec::new(),
            computed: Vec::new(),
            macros: HashMap::new(),
            seen: HashSet::new(),
            read: HashMap::new(),
            real: HashMap::new(),
            meanings: HashMap::new(),
            hash: Sha256::new(),
            inputs: Inputs {
                folders: given,
                ..Inputs::default()
            },
        }
    }

    fn add(&mut self, field: &[u8]) {
        self.hash.update((field.len() as u64).to_le_bytes());
        self.hash.update(field);
    }

    fn note(&mut self, path: &Path, digest: Option<Key>) {
        if let Some(digest) = digest {
            self.add(path.as_os_str().as_encoded_bytes());
            self.add(&digest);
        }
    }

    fn give_up(&mut self, reason: String) {
        self.inputs.unknown.get_or_insert(reason);
    }

    fn take(&mut self, directives: Vec<Directive>, folder: &Path, owner: Owner) {
        for directive in directives {
            match directive {
                Directive::Include(Operand::Name(name)) => {
                    self.names.push((name, folder.into(), owner));
                }
                Directive::Include(Operand::Macro(name)) => {
                    self.computed.push((name, folder.into(), owner));
                }
                Directive::Include(Operand::Other) => {}
                Directive::Define(name, body) => self.macros.entry(name).or_default().push(body),
            }
        }
    }

    /// Goes on until no new name comes up. Any file may add a meaning to a macro.
    fn follow(&mut self) {
        self.inputs.includes = !self.names.is_empty();
        loop {
            while let Some(name) = self.names.pop() {
                if self.seen.insert(name.clone()) {
                    self.look_up(name);
                }
            }
            for computed in self.computed.clone() {
                self.expand(computed);
            }
            if self.names.is_empty() {
                return;
            }
            self.inputs.includes = true;
        }
    }

    /// A macro with no definition names no file. It is a word in a comment, or an error.
    fn expand(&mut self, (name, folder, owner): Use) {
        let (mut pending, mut seen) = (vec![name.clone()], HashSet::new());
        while let Some(next) = pending.pop() {
            for body in self.macros.get(&next).cloned().into_iter().flatten() {
                match body {
                    Operand::Name(header) => {
                        let header = (header, folder.clone(), owner);
                        self.names
                            .extend((!self.seen.contains(&header)).then_some(header));
                    }
                    Operand::Macro(other) => {
                        pending.extend(seen.insert(other.clone()).then_some(other))
                    }
                    Operand::Other if owner == Owner::User => {
                        let name = String::from_utf8_lossy(&name);
                        self.give_up(format!(
                            "only the compiler can tell what `#include {name}` reads"
                        ));
                        self.inputs.includes = true;
                        self.inputs.needs_vendor = true;
                    }
                    // The vendors choose among their own headers in this way.
                    Operand::Other => {}
                }
            }
        }
    }

    fn look_up(&mut self, (name, folder, owner): Use) {
        let mut is_supplied = false;
        if let Some(text) = self.headers.supplied(&name) {
            self.add(text.as_bytes());
            // No file of the user's is beside these.
            self.take(
                directives(text.as_bytes()),
                Path::new("/dev/null"),
                Owner::Other,
            );
            is_supplied = true;
        }
        let (is_ours, mut found) = (is_supplied, HashSet::new());
        for (folder, finder) in [(folder, owner)].into_iter().chain(self.folders.clone()) {
            let path = folder.join(path_from(&name));
            if self.inputs.tried.insert(path.clone()) {
                let digest = self.read(&path, finder);
                self.note(&path, digest);
            }
            found.extend(self.real.get(&path).cloned());
            is_supplied =
                is_supplied || (owner, finder) == (Owner::User, Owner::User) && path.is_file();
        }
        self.inputs.needs_vendor |= owner == Owner::User && !is_supplied;
        let is_sole = found.len() == 1 && !is_ours;
        let meaning = found.into_iter().next().filter(|_| is_sole);
        let known = self.meanings.entry(name).or_insert(meaning.clone());
        if *known != meaning {
            *known = None;
        }
    }

    fn read(&mut self, path: &Path, owner: Owner) -> Option<Key> {
        let metadata = fs::metadata(path).ok().filter(|found| !found.is_dir())?;
        if !metadata.is_file() || metadata.len() > MOST_BYTES {
            self.give_up(format!("{} is not an ordinary header", path.display()));
            return None;
        }
        // A link to a header includes what is beside the link.
        let folder = dunce::canonicalize(path.parent()?).ok()?;
        let file = PathBuf::from(path.file_name()?);
        let real = folder.join(&file);
        self.real.insert(path.into(), real.clone());
        if let Some(&digest) = self.read.get(&real) {
            return Some(digest);
        }
        // The compiler cannot read it either.
        let text = fs::read(path).ok()?;
        let unmarked = text.strip_prefix(BYTE_ORDER_MARK);
        if owner == Owner::User && (unmarked.is_some() || is_utf16(&text)) {
            self.inputs.marked.push(Marked {
                folder: folder.clone(),
                file,
                text: unmarked.map(Vec::from),
                names: Vec::new(),
            });
        }
        self.take(directives(&text), &folder, owner);
        let digest = Sha256::digest(&text).into();
        self.read.insert(real, digest);
        Some(digest)
    }

    fn finish(mut self) -> Inputs {
        for marked in &mut self.inputs.marked {
            let real = Some(marked.folder.join(&marked.file));
            let names = self.meanings.iter().filter(|&(_, own)| *own == real);
            marked.names.extend(names.map(|(name, _)| name.clone()));
        }
        if self.inputs.unknown.is_some() {
            self.add(&RandomState::new().hash_one(0).to_le_bytes());
        }
        Inputs {
            digest: self.hash.finalize().into(),
            ..self.inputs
        }
    }
}
