//! Gives each name a register or an address.

use std::collections::HashMap;

use super::declaration::{Attributes, Declaration, Space, literal};
use super::lexer::{Lexer, Position, Token};
use super::{Item, Module};
use crate::error::{Result, bail, ensure, error};
use crate::ptx::ParsedKernel;
use crate::ptx::isa::Type;
use crate::ptx::program::{Operand, Register};
use crate::ptx::space::{DATA_BASE, DYNAMIC_SHARED, LOCAL_BASE, MAX_SPACE_BYTES, PARAMETER_BASE};

/// The deepest nesting of braces and calls together, and of variables that point at others.
const MAX_DEPTH: usize = 128;

/// The names between a pair of braces.
#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Operand>,
    /// `%r<n>` declares many registers, of which only those in use get a number.
    numbered: Vec<(&'a str, u64, Type)>,
    /// Hides the scopes around it: they are the caller's.
    is_function: bool,
    /// The local memory that was in use when it opened.
    local_bytes: u64,
}

/// The names that are visible, and the program in which they get their places.
pub(super) struct Names<'a> {
    module: &'a Module,
    pub program: ParsedKernel,
    scopes: Vec<Scope<'a>>,
    /// The addresses of variables that exist once, however often their function is inlined, by declaration.
    statics: HashMap<usize, u64>,
    local_bytes: u64,
}

impl<'a> Names<'a> {
    pub fn new(module: &'a Module) -> Self {
        // The first two registers are the budget and the carry.
        let program = ParsedKernel {
            registers: vec![Type::U64, Type::Pred],
            text: module.text.clone(),
            ..ParsedKernel::default()
        };
        Self { module, program, scopes: Vec::new(), statics: HashMap::new(), local_bytes: 0 }
    }

    pub fn open(&mut self, is_function: bool) -> Result<()> {
        ensure!(self.scopes.len() < MAX_DEPTH, LimitExceeded, "blocks and calls nest more than {MAX_DEPTH} deep");
        self.scopes.push(Scope { is_function, local_bytes: self.local_bytes, ..Scope::default() });
        Ok(())
    }

    pub fn close(&mut self) {
        if let Some(scope) = self.scopes.pop() {
            self.local_bytes = scope.local_bytes;
        }
    }

    pub fn bind(&mut self, name: &'a str, operand: Operand) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.names.insert(name, operand);
        }
    }

    pub fn new_register(&mut self, ty: Type) -> Register {
        self.program.registers.push(ty);
        self.program.registers.len() - 1
    }

    pub fn declare_kernel_parameter(&mut self, parameter: Declaration<'a>) -> Result<()> {
        let mut end = self.program.parameter_bytes() as u64;
        let start = grow(&mut end, parameter)?;
        self.program.parameters.push(start as usize..end as usize);
        self.bind(parameter.name, Operand::Integer(PARAMETER_BASE + start));
        Ok(())
    }

    /// Parses a declaration inside a function, up to and including its semicolon.
    pub fn declare(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        let attributes = Attributes::parse(lexer)?;
        let declare_one = |lexer: &mut Lexer<'a>| {
            let offset = lexer.position.offset;
            let declaration = attributes.declare(lexer)?;
            let operand = match (attributes.space, declaration.numbered, self.scopes.last_mut()) {
                (Space::Register, Some(count), Some(scope)) => {
                    scope.numbered.push((declaration.name, count, attributes.ty));
                    return Ok(());
                }
                (Space::Register, ..) => Operand::Register(self.new_register(attributes.ty)),
                (Space::Local | Space::Parameter, ..) => Operand::Integer(self.place_local(declaration)?),
                _ => Operand::Integer(self.place_static(offset, declaration, lexer, 0)?),
            };
            self.bind(declaration.name, operand);
            Ok(())
        };
        lexer.list(b';', declare_one).map(drop)
    }

    /// A register, or a variable's address.
    pub fn find(&mut self, name: &'a str) -> Result<Option<Operand>> {
        for depth in (0..self.scopes.len()).rev() {
            let scope = &self.scopes[depth];
            if let Some(operand) = scope.names.get(name) {
                return Ok(Some(operand.clone()));
            }
            let declares = |&&(prefix, count, _): &&(&str, u64, Type)| {
                name.strip_prefix(prefix).and_then(|digits| digits.parse::<u64>().ok()).is_some_and(|n| n < count)
            };
            if let Some(&(_, _, ty)) = scope.numbered.iter().find(declares) {
                let register = Operand::Register(self.new_register(ty));
                self.scopes[depth].names.insert(name, register.clone());
                return Ok(Some(register));
            }
            if scope.is_function {
                break;
            }
        }
        match self.module.items.get(name) {
            Some(&Item::Variable(position)) => Ok(Some(Operand::Integer(self.module_variable(position, 0)?))),
            Some(_) => bail!(Unsupported, "pointers to functions are not supported; call the function directly"),
            None => Ok(None),
        }
    }

    fn place_local(&mut self, declaration: Declaration<'a>) -> Result<u64> {
        let start = grow(&mut self.local_bytes, declaration)?;
        self.program.local_bytes = self.program.local_bytes.max(self.local_bytes);
        Ok(LOCAL_BASE + start)
    }

    fn module_variable(&mut self, position: Position, depth: usize) -> Result<u64> {
        if let Some(&address) = self.statics.get(&position.offset) {
            return Ok(address);
        }
        let mut lexer = Lexer::new(&self.module.text, position);
        let declaration = Attributes::parse(&mut lexer)?.declare(&mut lexer)?;
        self.place_static(position.offset, declaration, &mut lexer, depth)
    }

    /// Places the variable that is declared at `offset` of the text, and parses its initial value.
    fn place_static(
        &mut self,
        offset: usize,
        variable: Declaration<'a>,
        lexer: &mut Lexer<'a>,
        depth: usize,
    ) -> Result<u64> {
        let Attributes { space, ty, align, .. } = variable.attributes;
        let address = match (self.statics.get(&offset), space) {
            (Some(&address), _) => address,
            (None, Space::Shared) if variable.bytes.is_none() => DYNAMIC_SHARED,
            (None, Space::Shared) => {
                grow(&mut self.program.shared_bytes, variable)?;
                self.program.shared_bytes = self.program.shared_bytes.next_multiple_of(align);
                DYNAMIC_SHARED - self.program.shared_bytes
            }
            (None, Space::Constant | Space::Global) => {
                let mut end = self.program.data.len() as u64;
                let start = grow(&mut end, variable)?;
                self.program.data.resize(end as usize, 0);
                self.program.has_global_data |= space == Space::Global;
                DATA_BASE + start
            }
            _ => bail!(Unsupported, "local variables outside a function are not supported"),
        };
        self.statics.insert(offset, address);
        if space != Space::Shared && lexer.eat(b'=') {
            let start = (address - DATA_BASE) as usize;
            self.initialise(start..start + variable.bytes.unwrap_or(0) as usize, ty, lexer, depth)?;
        }
        Ok(address)
    }

    fn initialise(
        &mut self,
        place: std::ops::Range<usize>,
        ty: Type,
        lexer: &mut Lexer<'a>,
        depth: usize,
    ) -> Result<()> {
        let (mut at, size) = (place.start, ty.bytes() as usize);
        let mut braces = 0_usize;
        loop {
            while lexer.eat(b'{') {
                braces += 1;
            }
            let bits = self.initial_value(ty, lexer, depth)?;
            ensure!(at + size <= place.end, InvalidFile, "a variable has more initial values than elements");
            self.program.data[at..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
            at += size;
            while braces > 0 && lexer.eat(b'}') {
                braces -= 1;
            }
            if braces == 0 {
                return Ok(());
            }
            lexer.expect(b',')?;
        }
    }

    /// A number, `name`, `generic(name)` or either of those plus an offset.
    fn initial_value(&mut self, ty: Type, lexer: &mut Lexer<'a>, depth: usize) -> Result<u64> {
        if !matches!(lexer.token, Token::Word(_)) {
            return literal(lexer)?
                .literal(ty)
                .ok_or_else(|| error!(InvalidFile, "an initial value has the wrong type"));
        }
        let mut name = lexer.word()?;
        if name == "generic" && lexer.eat(b'(') {
            name = lexer.word()?;
            lexer.expect(b')')?;
        }
        let Some(&Item::Variable(position)) = self.module.items.get(name) else {
            bail!(Unsupported, "{} is not a variable, and pointers to functions are not supported", Token::Word(name))
        };
        ensure!(depth < MAX_DEPTH, LimitExceeded, "variables point at each other more than {MAX_DEPTH} deep");
        let address = self.module_variable(position, depth + 1)?;
        Ok(if lexer.eat(b'+') { address.wrapping_add(lexer.integer()?) } else { address })
    }
}

/// Adds a variable to a space that takes `bytes` so far, and returns its offset.
fn grow(bytes: &mut u64, variable: Declaration<'_>) -> Result<u64> {
    let name = Token::Word(variable.name);
    let size = variable.bytes.ok_or_else(|| error!(Unsupported, "the array {name} has no stated length"))?;
    let start = bytes.next_multiple_of(variable.attributes.align);
    *bytes = start + size;
    ensure!(*bytes <= MAX_SPACE_BYTES, LimitExceeded, "with {name}, variables take over {MAX_SPACE_BYTES} bytes");
    Ok(start)
}
