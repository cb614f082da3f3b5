//! The tokenizer of uncased BERT models. The `tokenizers` crate gives the same ids, and serves other models too.

use std::collections::HashMap;

use unicode_categories::UnicodeCategories;
use unicode_normalization::UnicodeNormalization;

/// The model was trained on no more, with the two that enclose a sentence.
pub const MAX_TOKENS: usize = 256;
const MAX_WORD_LENGTH: usize = 100;

pub struct WordPiece {
    ids: HashMap<String, i64>,
    start: i64,
    end: i64,
    unknown: i64,
}

impl WordPiece {
    /// `vocabulary` has a piece on each line, in the order of their ids.
    pub fn new(vocabulary: &str) -> Result<Self, String> {
        let ids: HashMap<_, _> = vocabulary.lines().map(String::from).zip(0..).collect();
        let id = |piece| (ids.get(piece).copied()).ok_or(format!("the vocabulary has no {piece}"));
        Ok(Self {
            start: id("[CLS]")?,
            end: id("[SEP]")?,
            unknown: id("[UNK]")?,
            ids,
        })
    }

    pub fn encode(&self, sentence: &str) -> Vec<i64> {
        let mut ids = vec![self.start];
        for word in normalize(sentence).split_whitespace() {
            ids.extend(self.split(word).unwrap_or(vec![self.unknown]));
        }
        ids.truncate(MAX_TOKENS - 1);
        ids.push(self.end);
        ids
    }

    /// Takes the longest known piece, again and again.
    fn split(&self, word: &str) -> Option<Vec<i64>> {
        let (mut ids, mut rest) = (Vec::new(), word);
        while !rest.is_empty() && word.chars().count() <= MAX_WORD_LENGTH {
            let prefix = if ids.is_empty() { "" } else { "##" };
            let (id, after) = (1..=rest.len()).rev().find_map(|length| {
                let (piece, after) = rest.split_at_checked(length)?;
                Some((*self.ids.get(&format!("{prefix}{piece}"))?, after))
            })?;
            ids.push(id);
            rest = after;
        }
        rest.is_empty().then_some(ids)
    }
}

/// Lower case with no accents, and with spaces around each character that is a word by itself.
fn normalize(sentence: &str) -> String {
    let is_text = |c: &char| "\t\n\r".contains(*c) || !(c.is_other() || *c == '\u{fffd}');
    let letters = sentence.chars().filter(is_text).nfd();
    let letters = letters.filter(|c| !c.is_mark_nonspacing());
    let mut text = String::new();
    for c in letters.flat_map(char::to_lowercase) {
        let is_ideograph = matches!(c, '\u{3400}'..='\u{4dbf}' | '\u{4e00}'..='\u{9fff}'
            | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{2ceaf}');
        if is_ideograph || c.is_ascii_punctuation() || c.is_punctuation() {
            text.extend([' ', c, ' ']);
        } else {
            text.push(c);
        }
    }
    text
}
