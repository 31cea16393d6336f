//! Splits TorchScript's source into lines of tokens.

use std::rc::Rc;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Name(Rc<str>),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    /// Any other character.
    Mark(char),
}

/// One statement. It goes on over several lines of text while a bracket is open.
pub(super) struct Line {
    pub number: usize,
    pub indent: usize,
    pub tokens: Vec<Token>,
}

pub(super) fn lines(source: &str) -> Vec<Line> {
    let (mut lines, mut open_brackets): (Vec<Line>, usize) = (Vec::new(), 0);
    for (number, text) in (1..).zip(source.lines()) {
        let mut rest = text.trim_start();
        if open_brackets == 0 {
            lines.push(Line { number, indent: text.len() - rest.len(), tokens: Vec::new() });
        }
        while let Some((token, len)) = first_token(rest) {
            match token {
                Token::Mark('(' | '[' | '{') => open_brackets += 1,
                Token::Mark(')' | ']' | '}') => open_brackets = open_brackets.saturating_sub(1),
                _ => {}
            }
            if let Some(line) = lines.last_mut() {
                line.tokens.push(token);
            }
            rest = rest[len..].trim_start();
        }
        lines.pop_if(|line| line.tokens.is_empty());
    }
    lines
}

/// With the bytes that it takes.
fn first_token(text: &str) -> Option<(Token, usize)> {
    let first = text.chars().next().filter(|&first| first != '#')?;
    let in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    Some(match first {
        '"' => string(text),
        _ if text.strip_prefix('-').unwrap_or(text).starts_with(|first: char| first.is_ascii_digit()) => {
            let ends = |&(at, letter): &(usize, char)| {
                let is_sign = at == 0 || text[..at].ends_with('e') && "+-".contains(letter);
                !(letter.is_ascii_alphanumeric() || letter == '.' || is_sign)
            };
            let number = &text[..text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)];
            let token = number.parse().map(Token::Int).or_else(|_| number.parse().map(Token::Float));
            (token.unwrap_or(Token::Mark('?')), number.len())
        }
        _ if in_name(first) => {
            let len = text.find(|letter| !in_name(letter)).unwrap_or(text.len());
            (Token::Name(text[..len].into()), len)
        }
        _ => (Token::Mark(first), first.len_utf8()),
    })
}

/// Torch writes each byte that is not printable ASCII as a letter, or as three octal digits, after a backslash.
fn string(text: &str) -> (Token, usize) {
    let (mut bytes, mut rest) = (Vec::new(), &text.as_bytes()[1..]);
    loop {
        let (byte, after) = match rest {
            [] => return (Token::Mark('?'), text.len()),
            [b'"', after @ ..] => {
                return (Token::Text(String::from_utf8_lossy(&bytes).into()), text.len() - after.len());
            }
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), after)
            }
            [b'\\', letter, after @ ..] => {
                (b"abtnvfr".iter().position(|own| own == letter).map_or(*letter, |nth| 7 + nth as u8), after)
            }
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}
