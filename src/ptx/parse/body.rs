//! Parses a kernel's statements, and those of the functions that it calls, into one [`ParsedKernel`].

use std::collections::HashMap;

use super::declaration::{Declaration, Space, literal, parameters};
use super::lexer::{Lexer, Position, Token};
use super::names::Names;
use super::{Item, Module, enter_body, quote};
use crate::error::{Context, Result, bail, ensure, error};
use crate::ptx::ParsedKernel;
use crate::ptx::isa::{Modifier, Modifiers, Opcode, Special, Type};
use crate::ptx::program::{Instruction, Operand};

/// Limits on a kernel with its calls inlined. They bound the time and memory that compiling takes.
const MAX_INSTRUCTIONS: usize = 2_000_000;
const MAX_INLINED_BYTES: usize = 64 << 20;

/// What a label in the text stands for.
enum Label<'a> {
    Instruction(usize),
    Table(Vec<&'a str>),
}

/// The labels between a pair of braces, and the jumps in it that have yet to find theirs.
#[derive(Default)]
struct Labels<'a> {
    defined: HashMap<&'a str, Label<'a>>,
    /// A label's name, and the instruction and operand that want it.
    wanted: Vec<(&'a str, usize, usize)>,
}

/// The label that a `ret` jumps to. No label in the text can have this name.
const RETURN: &str = "<return>";

struct Parser<'a> {
    module: &'a Module,
    names: Names<'a>,
    labels: Vec<Labels<'a>>,
    callers: Vec<&'a str>,
    inlined_bytes: usize,
    /// The line of the statement that is being parsed.
    line: u32,
}

pub(super) fn parse_entry(module: &Module, position: Position) -> Result<ParsedKernel> {
    let (labels, callers) = (Vec::new(), Vec::new());
    let mut parser =
        Parser { module, names: Names::new(module), labels, callers, inlined_bytes: 0, line: position.line };
    match parser.entry(&mut Lexer::new(&module.text, position)) {
        Ok(()) => Ok(parser.names.program),
        Err(error) => Err(error).at(quote(&module.text, parser.line)),
    }
}

impl<'a> Parser<'a> {
    fn entry(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        lexer.word()?;
        self.names.open(true)?;
        for parameter in parameters(lexer)? {
            self.names.declare_kernel_parameter(parameter)?;
        }
        // The first instruction is never the target of a jump.
        self.push(Opcode::Nop, Type::B32, Vec::new());
        self.body(lexer)?;
        self.push(Opcode::Exit, Type::B32, Vec::new());
        Ok(())
    }

    fn body(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        enter_body(lexer)?;
        let outside = self.labels.len();
        self.labels.push(Labels::default());
        loop {
            self.line = lexer.position.line;
            match lexer.token {
                Token::Mark(b'{') => {
                    lexer.next();
                    self.names.open(false)?;
                    self.labels.push(Labels::default());
                }
                Token::Mark(b'}') if self.labels.len() > outside + 1 => {
                    lexer.next();
                    self.names.close();
                    let unresolved = self.close_labels();
                    self.innermost_labels().wanted.extend(unresolved);
                }
                Token::Mark(b'}') => break,
                Token::Mark(b';') => drop(lexer.next()),
                Token::Suffix("loc" | "file") => lexer.skip_line(),
                Token::Suffix("pragma") => lexer.skip_past(b';')?,
                Token::Suffix(_) => self.names.declare(lexer)?,
                _ => self.statement(lexer)?,
            }
            ensure!(
                self.next_index() <= MAX_INSTRUCTIONS && self.inlined_bytes <= MAX_INLINED_BYTES,
                LimitExceeded,
                "with its calls inlined it has over {MAX_INSTRUCTIONS} instructions; split the kernel"
            );
        }
        let end = Label::Instruction(self.next_index());
        self.innermost_labels().defined.insert(RETURN, end);
        if let Some(&(name, instruction, _)) = self.close_labels().first() {
            self.line = self.names.program.instructions[instruction].line;
            bail!(InvalidFile, "there is no label {}", Token::Word(name));
        }
        Ok(())
    }

    fn innermost_labels(&mut self) -> &mut Labels<'a> {
        self.labels.last_mut().expect("a body is open")
    }

    /// Points jumps at the innermost labels, and returns those that must look further out.
    fn close_labels(&mut self) -> Vec<(&'a str, usize, usize)> {
        let Labels { defined, mut wanted } = self.labels.pop().expect("a body is open");
        let mut unresolved = Vec::new();
        while let Some((name, index, operand)) = wanted.pop() {
            let Instruction { opcode, operands, .. } = &mut self.names.program.instructions[index];
            // A `brx` first wants its table, whose labels then become its operands from the second on.
            let wants_table = *opcode == Opcode::Brx && operand == operands.len();
            match defined.get(name) {
                Some(&Label::Instruction(target)) if !wants_table => operands[operand] = Operand::Label(target),
                Some(Label::Table(names)) if wants_table => {
                    operands.resize(1 + names.len(), Operand::Sink);
                    wanted.extend(names.iter().zip(1..).map(|(&name, operand)| (name, index, operand)));
                }
                _ => unresolved.push((name, index, operand)),
            }
        }
        unresolved
    }

    fn next_index(&self) -> usize {
        self.names.program.instructions.len()
    }

    fn push(&mut self, opcode: Opcode, ty: Type, operands: Vec<Operand>) {
        let instruction =
            Instruction { opcode, modifiers: Modifiers::default(), ty, source_ty: ty, operands, line: self.line };
        self.names.program.instructions.push(instruction);
    }

    /// A label or an instruction.
    fn statement(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        let guard = if lexer.eat(b'@') { Some(self.scalar(lexer)?) } else { None };
        let name = lexer.word()?;
        if guard.is_none() && lexer.eat(b':') {
            return self.label(name, lexer);
        }
        let mut instruction = self.mnemonic(name, lexer)?;
        if matches!(instruction.opcode, Opcode::Bra | Opcode::Ret) {
            let target = if instruction.opcode == Opcode::Bra { lexer.word()? } else { RETURN };
            let wanted = (target, self.next_index(), 0);
            self.innermost_labels().wanted.push(wanted);
            self.push(Opcode::Bra, Type::Pred, [Operand::Sink].into_iter().chain(guard).collect());
            return lexer.expect(b';');
        }

        // Any other guarded instruction becomes a branch around it.
        let skip = self.next_index();
        match guard {
            Some(Operand::Register(predicate)) => {
                self.push(Opcode::Bra, Type::Pred, vec![Operand::Sink, Operand::Not(predicate)])
            }
            Some(Operand::Not(predicate)) => {
                self.push(Opcode::Bra, Type::Pred, vec![Operand::Sink, Operand::Register(predicate)])
            }
            Some(_) => bail!(InvalidFile, "the guard is not a predicate"),
            None => {}
        }
        match instruction.opcode {
            Opcode::Call => self.call(lexer)?,
            Opcode::Brx => {
                let index = self.scalar(lexer)?;
                lexer.expect(b',')?;
                let wanted = (lexer.word()?, self.next_index(), 1);
                self.innermost_labels().wanted.push(wanted);
                self.push(Opcode::Brx, Type::U32, vec![index]);
                lexer.expect(b';')?;
            }
            opcode => {
                instruction.operands = lexer.list(b';', |lexer| self.operand(lexer))?;
                let count = instruction.operands.len();
                ensure!(
                    opcode.form().operands.contains(&count),
                    Unsupported,
                    "'{name}' with {count} operands is not supported"
                );
                self.names.program.cooperates |= opcode.waits();
                self.names.program.instructions.push(instruction);
            }
        }
        if guard.is_some() {
            self.names.program.instructions[skip].operands[0] = Operand::Label(self.next_index());
        }
        Ok(())
    }

    fn label(&mut self, name: &'a str, lexer: &mut Lexer<'a>) -> Result<()> {
        let label = match lexer.token {
            Token::Suffix("branchtargets") => {
                lexer.next();
                Label::Table(lexer.list(b';', Lexer::word)?)
            }
            Token::Suffix("callprototype" | "calltargets") => return lexer.skip_past(b';'),
            _ => Label::Instruction(self.next_index()),
        };
        self.innermost_labels().defined.insert(name, label);
        Ok(())
    }

    /// An opcode with its modifiers and types.
    fn mnemonic(&self, name: &str, lexer: &mut Lexer<'a>) -> Result<Instruction> {
        const REMEDY: &str = "on the CPU; change the kernel, or run it on a GPU";
        let unknown = || error!(Unsupported, "the instruction {} is not supported {REMEDY}", Token::Word(name));
        ensure!(!matches!(name, "tex" | "tld4" | "txq"), Unsupported, "{}", super::TEXTURE);
        let opcode = Opcode::from_name(name).ok_or_else(unknown)?;
        let form = opcode.form();
        let (mut modifiers, mut types) = (Modifiers::default(), heapless::Vec::<Type, 2>::new());
        while let Some(suffix) = lexer.suffix() {
            match (Type::from_name(suffix), Modifier::from_name(suffix)) {
                (Some(ty), _) if types.push(ty).is_ok() => {}
                (_, Some(modifier)) if form.modifiers.has(modifier) => modifiers.insert(modifier),
                _ => bail!(Unsupported, "'{name}' with {} is not supported {REMEDY}", Token::Suffix(suffix)),
            }
        }
        let count = types.len();
        ensure!(
            form.types == 0 || form.types == count,
            Unsupported,
            "'{name}' with {count} types is not supported {REMEDY}"
        );
        let [ty, source_ty] = [types.first(), types.last()].map(|ty| ty.copied().unwrap_or(Type::B32));
        Ok(Instruction { opcode, modifiers, ty, source_ty, operands: Vec::new(), line: self.line })
    }

    fn operand(&mut self, lexer: &mut Lexer<'a>) -> Result<Operand> {
        if lexer.eat(b'{') {
            return Ok(Operand::List(lexer.list(b'}', |lexer| self.scalar(lexer))?));
        }
        if lexer.eat(b'[') {
            let base = self.scalar(lexer)?;
            let offset = if lexer.eat(b'+') || lexer.token == Token::Mark(b'-') { lexer.integer()? } else { 0 };
            lexer.expect(b']')?;
            return match base {
                Operand::Register(register) => Ok(Operand::Address(Some(register), offset)),
                Operand::Integer(address) => Ok(Operand::Address(None, address.wrapping_add(offset))),
                _ => bail!(InvalidFile, "an address must be a register or a variable"),
            };
        }
        let first = self.scalar(lexer)?;
        Ok(match first {
            Operand::Integer(address) if lexer.eat(b'+') => Operand::Integer(address.wrapping_add(lexer.integer()?)),
            _ if lexer.eat(b'|') => Operand::List(vec![first, self.scalar(lexer)?]),
            _ => first,
        })
    }

    fn scalar(&mut self, lexer: &mut Lexer<'a>) -> Result<Operand> {
        let negated = lexer.eat(b'!');
        if !negated && !matches!(lexer.token, Token::Word(_)) {
            return literal(lexer);
        }
        let name = lexer.word()?;
        match (self.names.find(name)?, Special::from_name(name)) {
            (Some(Operand::Register(register)), _) if negated => Ok(Operand::Not(register)),
            _ if negated => bail!(InvalidFile, "only a predicate can be negated"),
            (Some(operand), _) => Ok(operand),
            (None, Some(special)) => match lexer.suffix() {
                None | Some("x") => Ok(Operand::Special(special, 0)),
                Some("y") => Ok(Operand::Special(special, 1)),
                Some("z") => Ok(Operand::Special(special, 2)),
                Some(other) => bail!(InvalidFile, "'{name}' has no component {}", Token::Suffix(other)),
            },
            (None, None) if name == "_" => Ok(Operand::Sink),
            (None, None) => {
                bail!(Unsupported, "{} is neither declared nor a supported special register", Token::Word(name))
            }
        }
    }

    fn call(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        let mut results = Vec::new();
        if lexer.eat(b'(') {
            results = lexer.list(b')', |lexer| self.scalar(lexer))?;
            lexer.expect(b',')?;
        }
        let name = lexer.word()?;
        let mut arguments = Vec::new();
        if lexer.eat(b',') && lexer.eat(b'(') {
            arguments = lexer.list(b')', |lexer| self.scalar(lexer))?;
        }
        ensure!(lexer.eat(b';'), Unsupported, "calls through pointers are not supported; call the function directly");
        match (self.module.items.get(name), name) {
            (Some(&Item::Function(position)), _) => self.inline(name, position, results, arguments)?,
            (None, "vprintf") if arguments.len() == 2 => {
                self.push(Opcode::Call, Type::U64, [arguments, results].concat())
            }
            (None, "__assertfail") => self.push(Opcode::Trap, Type::B32, Vec::new()),
            _ => bail!(
                Unsupported,
                "the function {} is not in the module, and not supported on the CPU",
                Token::Word(name)
            ),
        }
        Ok(())
    }

    /// Parses a function's body in place of its call. Its `.param` variables are the caller's, under other names.
    fn inline(
        &mut self,
        name: &'a str,
        position: Position,
        results: Vec<Operand>,
        arguments: Vec<Operand>,
    ) -> Result<()> {
        ensure!(
            !self.callers.contains(&name),
            Unsupported,
            "{} calls itself, so its stack cannot be bounded; use a loop",
            Token::Word(name)
        );
        let mut lexer = Lexer::new(&self.module.text, position);
        let returned = parameters(&mut lexer)?;
        lexer.word()?;
        let taken = parameters(&mut lexer)?;
        let fits = returned.len() == results.len() && taken.len() == arguments.len();
        ensure!(fits, InvalidFile, "the call does not fit the parameters of {}", Token::Word(name));

        self.callers.push(name);
        self.names.open(true)?;
        for (parameter, argument) in taken.into_iter().zip(arguments) {
            if let Some(register) = self.bind_parameter(parameter, &argument)? {
                self.push(Opcode::Mov, parameter.attributes.ty, vec![register, argument]);
            }
        }
        let mut copies = Vec::new();
        for (parameter, result) in returned.into_iter().zip(results) {
            if let Some(register) = self.bind_parameter(parameter, &result)? {
                copies.push((parameter.attributes.ty, vec![result, register]));
            }
        }
        self.body(&mut lexer)?;
        for (ty, operands) in copies {
            self.push(Opcode::Mov, ty, operands);
        }
        self.names.close();
        self.callers.pop();
        self.inlined_bytes += lexer.position.offset - position.offset;
        Ok(())
    }

    /// Names a function's parameter, and returns its register if it is one.
    fn bind_parameter(&mut self, parameter: Declaration<'a>, actual: &Operand) -> Result<Option<Operand>> {
        let register = match (parameter.attributes.space, actual) {
            (Space::Register, _) => Some(Operand::Register(self.names.new_register(parameter.attributes.ty))),
            (_, Operand::Integer(_)) => None,
            _ => bail!(Unsupported, "a register cannot be passed for a '.param' parameter"),
        };
        self.names.bind(parameter.name, register.as_ref().unwrap_or(actual).clone());
        Ok(register)
    }
}
