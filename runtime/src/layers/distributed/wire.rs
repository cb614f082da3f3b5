//! The short messages between ranks, and their bytes. Large contents travel apart from them.

use crate::base::error::{Error, ErrorKind};

/// The most bytes of contents, digests or text in a message. MPI libraries send so few eagerly.
pub(super) const SHORT: usize = 4096;

/// The kinds that keep their identity between ranks. Any other arrives as the first.
const KINDS: [ErrorKind; 9] = [
    ErrorKind::Failed,
    ErrorKind::Panicked,
    ErrorKind::Closed,
    ErrorKind::Invalid,
    ErrorKind::Unavailable,
    ErrorKind::OutOfMemory,
    ErrorKind::Compile,
    ErrorKind::Device,
    ErrorKind::DeviceLost,
];

/// Names a transfer. It holds the digest of all the steps so far, so ranks that disagree about them
/// never take each other's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ticket {
    pub digest: u64,
    pub number: u64,
}

#[derive(Debug)]
pub(super) enum Offer {
    Short(Vec<u8>),
    /// The contents follow once they are accepted.
    Long,
    Failed(Error),
}

#[derive(Debug)]
pub(super) enum Message {
    Offer(Ticket, Offer),
    /// The receive is posted. Contents are sent in the order of these, so one tag serves them all.
    Accept(Ticket),
    Decline(Ticket),
    /// The digests of a sequence's next steps.
    Steps(u64, Vec<u64>),
    /// The sender's work up to the wait with this digest has ended, perhaps with a failure.
    Arrived(u64, Option<Error>),
    Broken(Error),
    /// The sender starts no more transfers.
    Closing,
    /// The sender's last message.
    Closed,
}

/// Three words, and then a tail.
fn frame(kind: u64, first: u64, second: u64, tail: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(&[kind, first, second]), tail].concat()
}

fn describe(error: &Error, rank: usize) -> Vec<u8> {
    let cause = error.first_cause();
    let kind = KINDS.iter().position(|kind| *kind == cause.kind());
    // An error from another rank has no location, and names its rank already.
    let text = match cause.location() {
        Some(_) => format!("on rank {rank}, {cause}"),
        None => cause.to_string(),
    };
    let text = &text.as_bytes()[..text.len().min(SHORT)];
    [&[kind.unwrap_or(0) as u8], text].concat()
}

fn revive(tail: &[u8]) -> Option<Error> {
    let (&kind, text) = tail.split_first()?;
    let text = String::from_utf8_lossy(text).into_owned();
    Some(Error::new(*KINDS.get(usize::from(kind))?, text))
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned)
}

impl Message {
    /// `rank` is the sender's.
    pub fn encode(&self, rank: usize) -> Vec<u8> {
        let about = |kind: u64, ticket: &Ticket, tail: &[u8]| {
            frame(kind, ticket.digest, ticket.number, tail)
        };
        match self {
            Self::Offer(ticket, Offer::Short(contents)) => about(0, ticket, contents),
            Self::Offer(ticket, Offer::Long) => about(1, ticket, &[]),
            Self::Offer(ticket, Offer::Failed(error)) => about(2, ticket, &describe(error, rank)),
            Self::Accept(ticket) => about(3, ticket, &[]),
            Self::Decline(ticket) => about(4, ticket, &[]),
            Self::Steps(sequence, digests) => frame(5, *sequence, 0, bytemuck::cast_slice(digests)),
            Self::Arrived(digest, None) => frame(6, *digest, 0, &[]),
            Self::Arrived(digest, Some(error)) => frame(6, *digest, 0, &describe(error, rank)),
            Self::Broken(error) => frame(7, 0, 0, &describe(error, rank)),
            Self::Closing => frame(8, 0, 0, &[]),
            Self::Closed => frame(9, 0, 0, &[]),
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, tail) = bytes.split_at_checked(size_of::<[u64; 3]>())?;
        let [kind, digest, number]: [u64; 3] = bytemuck::pod_read_unaligned(head);
        let ticket = Ticket { digest, number };
        Some(match kind {
            0 => Self::Offer(ticket, Offer::Short(tail.to_vec())),
            1 => Self::Offer(ticket, Offer::Long),
            2 => Self::Offer(ticket, Offer::Failed(revive(tail)?)),
            3 => Self::Accept(ticket),
            4 => Self::Decline(ticket),
            5 => Self::Steps(digest, words(tail).collect()),
            6 => Self::Arrived(digest, revive(tail)),
            7 => Self::Broken(revive(tail)?),
            8 => Self::Closing,
            9 => Self::Closed,
            _ => return None,
        })
    }
}
