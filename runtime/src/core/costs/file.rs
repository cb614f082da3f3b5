//! A cost model as a JSON file. The manual describes the format.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use taskweft_scheduler::device::KernelCost;

use super::json::{Node, Value, quoted};
use super::model::{CostModel, KernelModel, LARGEST, LINKS, PlaceKey, PlaceModel, figure};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::file::replace;

const FORMAT: &str = "taskweft-cost-model";
/// A reader passes over members that it does not know, so only a change of meaning needs a new version.
const VERSION: u64 = 1;
const MOST_BYTES: usize = 16 << 20;

impl CostModel {
    /// Reads a file that [`save`](Self::save) wrote.
    ///
    /// The error is [`Unavailable`](ErrorKind::Unavailable) if there is no such file, as on a first
    /// run. It is [`Invalid`](ErrorKind::Invalid) if the file cannot be read, is damaged, is larger
    /// than 16 MiB or is of a newer version.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let refuse = |kind, why: String| {
            Error::new(kind, format!("cannot load the cost model {path:?}: {why}"))
        };
        let read = |file: File| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes);
        File::open(path)
            .and_then(read)
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => refuse(ErrorKind::Unavailable, error.to_string()),
                _ => refuse(ErrorKind::Invalid, error.to_string()),
            })?;
        parse(&bytes).map_err(|why| refuse(ErrorKind::Invalid, why))
    }

    /// Writes it to a file, as JSON. The file is replaced in one step, so a reader, a crash or another
    /// writer never leaves a part of it. Its folder must exist.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, text) = (path.as_ref(), to_json(self));
        let written = check_length(text.as_bytes())
            .and_then(|()| replace(path, text.as_bytes()).map_err(|error| error.to_string()));
        written.map_err(|why| Error::invalid(format!("cannot save the cost model {path:?}: {why}")))
    }
}

fn check_length(bytes: &[u8]) -> Result<(), String> {
    match bytes.len() {
        ..=MOST_BYTES => Ok(()),
        _ => Err(format!("it is larger than {} MiB", MOST_BYTES >> 20)),
    }
}

/// An array with a line for each item, whose brackets stand so deep.
fn array(depth: usize, items: impl Iterator<Item = String>) -> String {
    let lines = Vec::from_iter(items.map(|item| format!("\n{:depth$}  {item}", "")));
    format!("[{}\n{:depth$}]", lines.join(","), "")
}

fn to_json(model: &CostModel) -> String {
    let time =
        |(size, seconds): (&u64, &f32)| format!(r#"{{"size": {size}, "seconds": {seconds:e}}}"#);
    let kernel = |(name, model): (&String, &KernelModel)| {
        let scale =
            (model.hint_scale).map_or(String::new(), |own| format!(r#""hint_scale": {own:e}, "#));
        let (name, times) = (quoted(name), array(8, model.seconds.iter().map(time)));
        format!(r#"{{"name": {name}, {scale}"times": {times}}}"#)
    };
    let place = |(key, model): (&PlaceKey, &PlaceModel)| {
        let links = LINKS.iter().zip(model.links);
        let links = links.filter_map(|(&(.., name), own)| Some(format!(r#""{name}": {:e}"#, own?)));
        let (name, device) = (quoted(&key.name), quoted(&key.device));
        let links = Vec::from_iter(links).join(", ");
        let kernels = array(6, model.kernels.iter().map(kernel));
        format!(
            r#"{{
      "name": {name},
      "device": {device},
      "bytes_per_second": {{{links}}},
      "kernels": {kernels}
    }}"#
        )
    };
    let places = array(2, model.places.iter().map(place));
    format!(
        r#"{{
  "format": "{FORMAT}",
  "version": {VERSION},
  "places": {places}
}}
"#
    )
}

fn read_whole(node: Node<'_>) -> Result<u64, String> {
    let is_whole = |own: f64| own >= 1.0 && own.fract() == 0.0;
    Ok(node.number("a whole number above zero", is_whole)? as u64)
}

fn read_figure(node: Node<'_>) -> Result<f32, String> {
    let is_fit = |own| own > 0.0 && own <= LARGEST;
    (node.number("a number above zero and at most 1e18", is_fit)).map(figure)
}

/// Fails if an `earlier` entry had this one's key.
fn check_unique<T>(entry: &Node<'_>, earlier: Option<T>) -> Result<(), String> {
    earlier.map_or(Ok(()), |_| {
        Err(format!("{} repeats an earlier entry", entry.path))
    })
}

fn parse(bytes: &[u8]) -> Result<CostModel, String> {
    check_length(bytes)?;
    let document = Value::parse(bytes)?;
    let root = document.root();
    if root.member("format").and_then(Node::text).as_deref() != Ok(FORMAT) {
        return Err(format!("its \"format\" is not {FORMAT:?}"));
    }
    let version = read_whole(root.member("version")?)?;
    if version > VERSION {
        return Err(format!(
            "its version is {version}, and this Taskweft reads up to version {VERSION}"
        ));
    }
    let mut model = CostModel::default();
    for place in root.member("places")?.items()? {
        let key = PlaceKey {
            name: place.member("name")?.text()?,
            device: place.member("device")?.text()?,
        };
        check_unique(&place, model.places.insert(key, parse_place(&place)?))?;
    }
    Ok(model)
}

fn parse_place(place: &Node<'_>) -> Result<PlaceModel, String> {
    let mut model = PlaceModel::default();
    if let Some(links) = place.optional("bytes_per_second")? {
        for (&(.., name), link) in LINKS.iter().zip(&mut model.links) {
            *link = links.optional(name)?.map(read_figure).transpose()?;
        }
    }
    for kernel in place.member("kernels")?.items()? {
        let mut own = KernelModel {
            hint_scale: kernel
                .optional("hint_scale")?
                .map(read_figure)
                .transpose()?,
            ..KernelModel::default()
        };
        for time in kernel.member("times")?.items()? {
            let (size, _) = KernelCost::sizes_like(read_whole(time.member("size")?)?);
            check_unique(
                &time,
                own.seconds
                    .insert(size, read_figure(time.member("seconds")?)?),
            )?;
        }
        check_unique(
            &kernel,
            model.kernels.insert(kernel.member("name")?.text()?, own),
        )?;
    }
    Ok(model)
}
