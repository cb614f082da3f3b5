//! Ids and lists that are held to the limits as they are parsed.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};

use super::limits;
use crate::text_input::quote;

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Id(pub String);

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        if id.len() > limits::ID_BYTES {
            let (id, limit) = (quote(&id), limits::ID_BYTES);
            return Err(format!(
                "the id {id} is longer than the limit of {limit} bytes"
            ));
        }
        Ok(Self(id))
    }
}

/// A list of ids in one string, so that it takes little more memory than it took of the file.
#[derive(Default)]
pub(super) struct Ids {
    text: String,
    lengths: Vec<u16>,
}

const _: () = assert!(limits::ID_BYTES <= u16::MAX as usize);

impl Ids {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.lengths.iter().scan(&*self.text, |rest, &length| {
            let id;
            (id, *rest) = rest.split_at(length.into());
            Some(id)
        })
    }
}

pub(super) struct TaskList<T>(pub Vec<T>);

impl<T> Default for TaskList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// A JSON array that is taken in item by item, and can be refused part of the way.
pub(super) trait List: Default {
    type Item;
    const EXPECTED: &str;
    fn push(&mut self, item: Self::Item) -> Result<(), String>;
}

impl List for Ids {
    type Item = Id;
    const EXPECTED: &str = "a list of ids";

    fn push(&mut self, id: Id) -> Result<(), String> {
        self.text.push_str(&id.0);
        self.lengths.push(id.0.len() as u16);
        Ok(())
    }
}

impl<T> List for TaskList<T> {
    type Item = T;
    const EXPECTED: &str = "a list of tasks";

    fn push(&mut self, task: T) -> Result<(), String> {
        if self.0.len() == limits::TASKS {
            return Err(format!("more tasks than the limit of {}", limits::TASKS));
        }
        self.0.push(task);
        Ok(())
    }
}

struct ListVisitor<L>(PhantomData<L>);

impl<'de, L: List<Item: Deserialize<'de>>> Visitor<'de> for ListVisitor<L> {
    type Value = L;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(L::EXPECTED)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<L, A::Error> {
        let mut list = L::default();
        while let Some(item) = items.next_element()? {
            list.push(item).map_err(A::Error::custom)?;
        }
        Ok(list)
    }
}

pub(super) fn deserialize_list<'de, D: Deserializer<'de>, L: List<Item: Deserialize<'de>>>(
    deserializer: D,
) -> Result<L, D::Error> {
    deserializer.deserialize_seq(ListVisitor(PhantomData))
}

impl<'de> Deserialize<'de> for Ids {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_list(deserializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TaskList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_list(deserializer)
    }
}
