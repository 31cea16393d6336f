//! Declarations of registers, parameters and variables, and literals.

use super::lexer::{Lexer, Token, parse_integer};
use crate::error::{Result, bail, ensure, error};
use crate::ptx::isa::Type;
use crate::ptx::program::Operand;
use crate::ptx::space::MAX_SPACE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Space {
    Register,
    Parameter,
    Local,
    Shared,
    Constant,
    Global,
}

/// What comes before the names in a declaration.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attributes {
    pub space: Space,
    pub ty: Type,
    pub align: u64,
    lanes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Declaration<'a> {
    pub attributes: Attributes,
    pub name: &'a str,
    /// `None` for an array of unstated length.
    pub bytes: Option<u64>,
    /// The `n` of `%r<n>`.
    pub numbered: Option<u64>,
}

impl Attributes {
    const MAX_ALIGN: u64 = 4096;

    pub fn parse(lexer: &mut Lexer<'_>) -> Result<Self> {
        let (mut space, mut ty, mut align, mut lanes) = (None, None, 1, 1);
        let mut describes_pointee = false;
        while let Some(suffix) = lexer.suffix() {
            match suffix {
                "ptr" => describes_pointee = true,
                "align" if describes_pointee => drop(lexer.integer()?),
                _ if describes_pointee => {}
                "align" => align = lexer.integer()?,
                "reg" => space = Some(Space::Register),
                "param" => space = Some(Space::Parameter),
                "local" => space = Some(Space::Local),
                "shared" => space = Some(Space::Shared),
                "const" => space = Some(Space::Constant),
                "global" => space = Some(Space::Global),
                "v2" => lanes = 2,
                "v4" => lanes = 4,
                _ => {
                    let unknown = || error!(Unsupported, "the directive {} is not supported", Token::Suffix(suffix));
                    ty = Some(Type::from_name(suffix).ok_or_else(unknown)?);
                }
            }
        }
        let (Some(space), Some(ty)) = (space, ty) else { return lexer.unexpected("a state space and a type") };
        ensure!(align.is_power_of_two() && align <= Self::MAX_ALIGN, InvalidFile, "{align} is not a valid alignment");
        ensure!(space != Space::Register || lanes == 1, Unsupported, "vector registers are not supported");
        Ok(Self { space, ty, align: align.max(lanes * u64::from(ty.bytes())), lanes })
    }

    /// Parses a name and its extents.
    pub fn declare<'a>(self, lexer: &mut Lexer<'a>) -> Result<Declaration<'a>> {
        let name = lexer.word()?;
        let mut numbered = None;
        if lexer.eat(b'<') {
            numbered = Some(lexer.integer()?);
            lexer.expect(b'>')?;
        }
        let mut bytes = Some(self.lanes * u64::from(self.ty.bytes()));
        while lexer.eat(b'[') {
            let extent = if lexer.token == Token::Mark(b']') { None } else { Some(lexer.integer()?) };
            bytes = bytes.zip(extent).map(|(bytes, extent)| bytes.saturating_mul(extent));
            lexer.expect(b']')?;
        }
        ensure!(
            bytes.is_none_or(|bytes| bytes <= MAX_SPACE_BYTES),
            LimitExceeded,
            "{} takes more than {MAX_SPACE_BYTES} bytes",
            Token::Word(name)
        );
        Ok(Declaration { attributes: self, name, bytes, numbered })
    }
}

/// Parses a parenthesised list of parameters, if one is next.
pub(super) fn parameters<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Declaration<'a>>> {
    if !lexer.eat(b'(') {
        return Ok(Vec::new());
    }
    lexer.list(b')', |lexer| Attributes::parse(lexer)?.declare(lexer))
}

/// Parses a number, with its sign.
pub(super) fn literal(lexer: &mut Lexer<'_>) -> Result<Operand> {
    let negative = lexer.eat(b'-');
    let Token::Number(text) = lexer.token else { return lexer.unexpected("an operand") };
    let value = match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16).ok().map(Operand::F32),
        [b'0', b'd' | b'D', ..] => u64::from_str_radix(&text[2..], 16).ok().map(Operand::F64),
        _ => parse_integer(text)
            .map(Operand::Integer)
            .or_else(|| Some(Operand::F64(text.parse::<f64>().ok()?.to_bits()))),
    };
    Ok(match (value, lexer.next()) {
        (Some(Operand::F32(bits)), _) if negative => Operand::F32(bits ^ 1 << 31),
        (Some(Operand::F64(bits)), _) if negative => Operand::F64(bits ^ 1 << 63),
        (Some(Operand::Integer(value)), _) if negative => Operand::Integer(value.wrapping_neg()),
        (Some(value), _) => value,
        (None, token) => bail!(InvalidFile, "{token} is not a number"),
    })
}
