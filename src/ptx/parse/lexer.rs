//! Splits PTX into tokens.

use std::fmt;

use crate::error::{Result, bail, error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    /// What follows a dot: a directive, a type or a modifier.
    Suffix(&'a str),
    Number(&'a str),
    Text,
    Mark(u8),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Word(text) | Self::Number(text) => write!(f, "'{text:.80}'"),
            Self::Suffix(text) => write!(f, "'.{text:.80}'"),
            Self::Text => f.write_str("a string"),
            Self::Mark(mark) => write!(f, "'{}'", mark.escape_ascii()),
            Self::End => f.write_str("the end of the file"),
        }
    }
}

/// Where a token starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub offset: usize,
    pub line: u32,
}

impl Position {
    pub const START: Self = Self { offset: 0, line: 1 };
}

/// A stream of tokens, of which the next is visible.
pub(super) struct Lexer<'a> {
    text: &'a str,
    pub token: Token<'a>,
    pub position: Position,
    /// The offset just after `token`.
    after: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, position: Position) -> Self {
        let mut lexer = Self { text, token: Token::End, position, after: position.offset };
        lexer.next();
        lexer
    }

    /// Takes the visible token.
    pub fn next(&mut self) -> Token<'a> {
        let taken = self.token;
        self.skip_blanks();
        self.position.offset = self.after;
        self.token = self.scan();
        taken
    }

    pub fn eat(&mut self, mark: u8) -> bool {
        let found = self.token == Token::Mark(mark);
        if found {
            self.next();
        }
        found
    }

    pub fn expect(&mut self, mark: u8) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { self.unexpected(Token::Mark(mark)) }
    }

    pub fn unexpected<T>(&self, wanted: impl fmt::Display) -> Result<T> {
        bail!(InvalidFile, "expected {wanted} but found {}; the PTX is damaged", self.token)
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return self.unexpected("a name") };
        self.next();
        Ok(word)
    }

    pub fn suffix(&mut self) -> Option<&'a str> {
        let Token::Suffix(suffix) = self.token else { return None };
        self.next();
        Some(suffix)
    }

    /// An integer, in two's complement if it has a minus sign.
    pub fn integer(&mut self) -> Result<u64> {
        let negative = self.eat(b'-');
        let Token::Number(text) = self.token else { return self.unexpected("an integer") };
        let value = parse_integer(text).ok_or_else(|| error!(InvalidFile, "{} is not an integer", self.token))?;
        self.next();
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    /// Items between commas, up to and including the mark `close`.
    pub fn list<T>(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(b',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Skips the visible token and the rest of its line.
    pub fn skip_line(&mut self) {
        self.advance_while(|byte| byte != b'\n');
        self.next();
    }

    /// Skips to just after the next `close` that is outside any braces opened on the way, without making tokens.
    pub fn skip_past(&mut self, close: u8) -> Result<()> {
        self.after = self.position.offset;
        let mut depth = 0_usize;
        loop {
            self.advance_while(|byte| !matches!(byte, b'{' | b'}' | b'\n' | b'/' | b'"') && byte != close);
            self.skip_blanks();
            match self.scan() {
                Token::Mark(mark) if mark == close && depth == 0 => break,
                Token::Mark(b'{') => depth += 1,
                Token::Mark(b'}') => depth = depth.saturating_sub(1),
                Token::End => bail!(InvalidFile, "the PTX ends before a closing '{}'; it is cut off", close as char),
                _ => {}
            }
        }
        self.next();
        Ok(())
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.after..]
    }

    fn advance_while(&mut self, keep: impl Fn(u8) -> bool) {
        let rest = self.rest();
        self.after += rest.iter().position(|&byte| !keep(byte)).unwrap_or(rest.len());
    }

    fn skip_blanks(&mut self) {
        let mut in_comment = false;
        loop {
            match self.rest() {
                [b'\n', ..] => {
                    self.position.line = self.position.line.saturating_add(1);
                    self.after += 1;
                }
                [b'*', b'/', ..] if in_comment => (in_comment, self.after) = (false, self.after + 2),
                [_, ..] if in_comment => self.after += 1,
                [b' ' | b'\t' | b'\r' | 0, ..] => self.after += 1,
                [b'/', b'/', ..] => self.advance_while(|byte| byte != b'\n'),
                [b'/', b'*', ..] => (in_comment, self.after) = (true, self.after + 2),
                _ => return,
            }
        }
    }

    fn scan(&mut self) -> Token<'a> {
        let in_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
        let start = self.after;
        let Some(&first) = self.rest().first() else { return Token::End };
        self.after += 1;
        match first {
            b'0'..=b'9' => {
                self.advance_while(|byte| in_word(byte) || byte == b'.');
                let is_mantissa = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
                let before_exponent = self.text[start..self.after].strip_suffix(['e', 'E']).is_some_and(is_mantissa);
                if before_exponent && matches!(self.rest(), [b'+' | b'-', ..]) {
                    self.after += 1;
                    self.advance_while(in_word);
                }
                Token::Number(&self.text[start..self.after])
            }
            b'.' => {
                self.advance_while(|byte| in_word(byte) || byte == b':');
                Token::Suffix(&self.text[start + 1..self.after])
            }
            b'"' => {
                self.advance_while(|byte| !matches!(byte, b'"' | b'\n'));
                self.after += usize::from(self.rest().first() == Some(&b'"'));
                Token::Text
            }
            _ if first == b'%' || in_word(first) => {
                self.advance_while(in_word);
                Token::Word(&self.text[start..self.after])
            }
            _ => Token::Mark(first),
        }
    }
}

pub(super) fn parse_integer(text: &str) -> Option<u64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', _, ..] => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}
