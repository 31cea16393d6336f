//! The subset of Python that torch prints. A statement that is not understood is only an error once it is reached.

use std::collections::HashMap;
use std::rc::Rc;

use super::tokens::{self, Line, Token};
use crate::limits;

pub(super) enum Expression {
    Literal(Token),
    Name(Rc<str>),
    Attribute(Box<Self>, Rc<str>),
    Index(Box<Self>, Vec<Self>),
    /// Each argument follows its keyword, if it has one.
    Call(Box<Self>, Vec<(Option<Rc<str>>, Self)>),
    Negative(Box<Self>),
    Tuple(Vec<Self>),
    List(Vec<Self>),
    Dict(Vec<(Self, Self)>),
}

pub(super) enum Statement {
    Pass,
    Evaluate(Expression),
    Assign(Expression, Expression),
    Return(Expression),
    If(Expression, Block, Block),
    /// `for target in range(count)`.
    For(Expression, Expression, Block),
    While(Expression, Block),
    /// `with` only switches gradients and the like.
    With(Block),
    Unknown,
}

/// Statements, after their line numbers.
pub(super) type Block = Vec<(usize, Statement)>;

pub(super) struct Parameter {
    pub name: Rc<str>,
    pub annotation: Option<Expression>,
    pub default: Option<Expression>,
}

pub(super) struct Function {
    pub file: Rc<str>,
    pub parameters: Vec<Parameter>,
    pub body: Block,
}

/// All of an archive's code, by dotted names such as `__torch__.a.B.forward`.
#[derive(Default)]
pub(super) struct Code {
    pub functions: HashMap<String, Function>,
    /// Each named tuple's fields.
    pub tuples: HashMap<String, Vec<Rc<str>>>,
}

impl Code {
    /// Adds a file such as `__torch__/a.py`.
    pub fn add(&mut self, file: &str, source: &str) {
        let module = file.trim_end_matches(".py").replace('/', ".");
        self.define(&file.into(), &module, &tokens::lines(source), true);
    }

    fn define(&mut self, file: &Rc<str>, scope: &str, lines: &[Line], is_top: bool) {
        for (head, body) in grouped(lines) {
            let mut parser = Parser::new(head);
            if parser.keyword("def") {
                if let Some((name, parameters)) = parser.name().zip(parser.parameters()) {
                    let function = Function { file: file.clone(), parameters, body: block(body, 0) };
                    self.functions.insert(format!("{scope}.{name}"), function);
                }
            } else if is_top
                && parser.keyword("class")
                && let Some(name) = parser.name()
            {
                let class = format!("{scope}.{name}");
                if parser.mark('(') && parser.keyword("NamedTuple") {
                    self.tuples.insert(class, body.iter().filter_map(|line| Parser::new(line).name()).collect());
                } else {
                    self.define(file, &class, body, false);
                }
            }
        }
    }
}

/// Each line, with those that are indented below it.
fn grouped(mut lines: &[Line]) -> impl Iterator<Item = (&Line, &[Line])> {
    std::iter::from_fn(move || {
        let (head, rest) = lines.split_first()?;
        let body;
        (body, lines) = rest.split_at(rest.iter().take_while(|line| line.indent > head.indent).count());
        Some((head, body))
    })
}

fn block(lines: &[Line], depth: usize) -> Block {
    let mut statements = Block::new();
    for (head, body) in grouped(lines) {
        let mut parser = Parser::new(head);
        let inner = || (depth < limits::SCRIPT_NESTING).then(|| block(body, depth + 1));
        if let (true, Some((_, Statement::If(_, _, otherwise)))) = (parser.keyword("else"), statements.last_mut()) {
            *otherwise = inner().unwrap_or_else(|| vec![(head.number, Statement::Unknown)]);
            continue;
        }
        let statement = parser.statement(inner).filter(|_| parser.rest.is_empty());
        statements.push((head.number, statement.unwrap_or(Statement::Unknown)));
    }
    statements
}

struct Parser<'a> {
    rest: &'a [Token],
    depth: usize,
}

impl<'a> Parser<'a> {
    fn new(line: &'a Line) -> Self {
        Self { rest: &line.tokens, depth: 0 }
    }

    fn statement(&mut self, body: impl FnOnce() -> Option<Block>) -> Option<Statement> {
        Some(if self.keyword("pass") {
            Statement::Pass
        } else if self.keyword("return") {
            Statement::Return(self.expressions()?)
        } else if self.keyword("if") {
            Statement::If(self.heading()?, body()?, Block::new())
        } else if self.keyword("while") {
            Statement::While(self.heading()?, body()?)
        } else if self.keyword("with") {
            self.heading()?;
            Statement::With(body()?)
        } else if self.keyword("for") {
            let target = self.expression()?;
            (self.keyword("in") && self.keyword("range")).then_some(())?;
            Statement::For(target, self.heading()?, body()?)
        } else {
            let first = self.expressions()?;
            if self.mark(':') {
                self.expression()?;
            }
            if self.mark('=') { Statement::Assign(first, self.expressions()?) } else { Statement::Evaluate(first) }
        })
    }

    /// An expression before a colon.
    fn heading(&mut self) -> Option<Expression> {
        self.expression().filter(|_| self.mark(':'))
    }

    fn parameters(&mut self) -> Option<Vec<Parameter>> {
        self.mark('(').then_some(())?;
        self.until(')', |parser| {
            let name = parser.name()?;
            let mut after = |mark| if parser.mark(mark) { parser.expression().map(Some) } else { Some(None) };
            Some(Parameter { name, annotation: after(':')?, default: after('=')? })
        })
    }

    /// One expression, or a tuple without its brackets.
    fn expressions(&mut self) -> Option<Expression> {
        let first = self.expression()?;
        if !matches!(self.rest, [Token::Mark(','), ..]) {
            return Some(first);
        }
        let mut items = vec![first];
        while self.mark(',') && !matches!(self.rest, [] | [Token::Mark('=' | ')'), ..]) {
            items.push(self.expression()?);
        }
        Some(Expression::Tuple(items))
    }

    fn expression(&mut self) -> Option<Expression> {
        let outer = self.depth;
        let mut expression = self.deeper().and_then(Self::atom)?;
        loop {
            expression = if self.mark('.') {
                Expression::Attribute(expression.into(), self.deeper()?.name()?)
            } else if self.mark('[') {
                Expression::Index(expression.into(), self.deeper()?.until(']', Self::expression)?)
            } else if self.mark('(') {
                Expression::Call(expression.into(), self.deeper()?.until(')', Self::argument)?)
            } else {
                self.depth = outer;
                return Some(expression);
            };
        }
    }

    fn deeper(&mut self) -> Option<&mut Self> {
        self.depth += 1;
        (self.depth <= limits::SCRIPT_NESTING).then_some(self)
    }

    fn atom(&mut self) -> Option<Expression> {
        Some(match self.rest.split_off_first()? {
            Token::Name(name) => Expression::Name(name.clone()),
            Token::Mark('-') => Expression::Negative(self.expression()?.into()),
            Token::Mark('(') if self.mark(')') => Expression::Tuple(Vec::new()),
            Token::Mark('(') => self.expressions().filter(|_| self.mark(')'))?,
            Token::Mark('[') => Expression::List(self.until(']', Self::expression)?),
            Token::Mark('{') => Expression::Dict(self.until('}', |parser| parser.heading().zip(parser.expression()))?),
            Token::Mark(_) => return None,
            literal => Expression::Literal(literal.clone()),
        })
    }

    fn argument(&mut self) -> Option<(Option<Rc<str>>, Expression)> {
        let keyword = match self.rest {
            [Token::Name(keyword), Token::Mark('='), rest @ ..] => {
                self.rest = rest;
                Some(keyword.clone())
            }
            _ => None,
        };
        Some((keyword, self.expression()?))
    }

    /// Items between commas, up to a closing bracket.
    fn until<T>(&mut self, end: char, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.mark(end) {
            items.push(item(self)?);
            (self.mark(',') || self.rest.first() == Some(&Token::Mark(end))).then_some(())?;
        }
        Some(items)
    }

    fn name(&mut self) -> Option<Rc<str>> {
        match self.rest.split_off_first()? {
            Token::Name(name) => Some(name.clone()),
            _ => None,
        }
    }

    fn keyword(&mut self, word: &str) -> bool {
        matches!(self.rest, [Token::Name(name), ..] if &**name == word) && self.rest.split_off_first().is_some()
    }

    fn mark(&mut self, mark: char) -> bool {
        self.rest.first() == Some(&Token::Mark(mark)) && self.rest.split_off_first().is_some()
    }
}
