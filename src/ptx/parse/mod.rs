//! Reads PTX. A module is only indexed; a function or variable is parsed when a kernel needs it.

mod body;
mod declaration;
mod lexer;
mod names;

use std::collections::HashMap;
use std::sync::Arc;

use self::lexer::{Lexer, Position, Token};
use super::ParsedKernel;
use crate::error::{Context, Result, bail, ensure};

/// Something that a module defines.
#[derive(Clone, Copy, Debug)]
enum Item {
    /// Each position is just after the keyword `.entry` or `.func`.
    Entry(Position),
    Function(Position),
    Variable(Position),
}

/// The text of a PTX module, and where each of its definitions starts.
#[derive(Debug)]
pub(crate) struct Module {
    text: Arc<str>,
    items: HashMap<Box<str>, Item>,
}

impl Module {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let text: Arc<str> = String::from_utf8_lossy(text).into();
        let mut items = HashMap::new();
        let mut lexer = Lexer::new(&text, Position::START);
        ensure!(lexer.token == Token::Suffix("version"), InvalidFile, "it is not PTX, which starts with '.version'");
        while lexer.token != Token::End {
            let line = lexer.position.line;
            if let Some((name, item)) = index_statement(&mut lexer).at(format_args!("PTX line {line}"))? {
                items.insert(name.into(), item);
            }
        }
        Ok(Self { text, items })
    }

    /// Parses the kernel `entry`, with all that it calls.
    pub fn program(&self, entry: &str) -> Result<ParsedKernel> {
        match self.items.get(entry) {
            Some(&Item::Entry(position)) => body::parse_entry(self, position),
            _ => bail!(InvalidFile, "the PTX has no entry '{}'", entry.escape_debug()),
        }
    }
}

/// Skips one statement at the top of a module, and returns what it defines.
fn index_statement<'a>(lexer: &mut Lexer<'a>) -> Result<Option<(&'a str, Item)>> {
    let start = lexer.position;
    match lexer.token {
        Token::Suffix("version" | "target" | "file" | "loc") => lexer.skip_line(),
        Token::Suffix("address_size") => {
            lexer.next();
            ensure!(lexer.integer()? == 64, Unsupported, "only 64-bit addresses are supported");
        }
        Token::Suffix("pragma" | "alias") => lexer.skip_past(b';')?,
        Token::Suffix("section") => {
            skip_body(lexer)?;
        }
        Token::Suffix("visible" | "weak" | "extern" | "common") => {
            lexer.next();
        }
        Token::Suffix(keyword @ ("entry" | "func")) => {
            lexer.next();
            let item = if keyword == "entry" { Item::Entry(lexer.position) } else { Item::Function(lexer.position) };
            let name = skip_to_name(lexer)?;
            return Ok(skip_body(lexer)?.then_some((name, item)));
        }
        Token::Suffix("global" | "const" | "shared" | "local") => {
            let name = skip_to_name(lexer)?;
            lexer.skip_past(b';')?;
            return Ok(Some((name, Item::Variable(start))));
        }
        _ => return lexer.unexpected("a declaration"),
    }
    Ok(None)
}

fn skip_to_name<'a>(lexer: &mut Lexer<'a>) -> Result<&'a str> {
    loop {
        match lexer.token {
            Token::Mark(b'(') => lexer.skip_past(b')')?,
            Token::Suffix(_) | Token::Number(_) => drop(lexer.next()),
            _ => return lexer.word(),
        }
    }
}

/// Skips the rest of a definition or a prototype, and says whether it had a body.
fn skip_body(lexer: &mut Lexer<'_>) -> Result<bool> {
    let has_body = enter_body(lexer)?;
    if has_body {
        lexer.skip_past(b'}')?;
    }
    Ok(has_body)
}

/// Skips past the brace that opens a body, or else past the semicolon that ends a prototype.
fn enter_body(lexer: &mut Lexer<'_>) -> Result<bool> {
    loop {
        match lexer.next() {
            Token::Mark(b'{') => return Ok(true),
            Token::Mark(b';') => return Ok(false),
            Token::Suffix("pragma") => lexer.skip_past(b';')?,
            Token::End => return lexer.unexpected("a body"),
            _ => {}
        }
    }
}

/// Names a line of PTX in a message, and quotes it.
pub(super) fn quote(text: &str, line: u32) -> String {
    let source = text.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default();
    let words = source.split(|character: char| !character.is_ascii_graphic()).filter(|word| !word.is_empty());
    format!("PTX line {line} `{:.100}`", words.collect::<Vec<_>>().join(" "))
}

const TEXTURE: &str =
    "it samples a texture, which an export cannot hold; put the image in an array, and interpolate in the kernel";

/// For a kernel that a GPU is to run. That knows every instruction, but the texture's handle is long dead.
pub(crate) fn refuse_textures(text: &str, entry: &str) -> Result<()> {
    if !["tex.", "tld4.", "txq."].iter().any(|opcode| text.contains(opcode)) {
        return Ok(());
    }
    match Module::parse(text.as_bytes()).and_then(|module| module.program(entry)) {
        Err(error) if error.to_string().ends_with(TEXTURE) => Err(error),
        _ => Ok(()),
    }
}
