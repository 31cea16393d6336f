//! Follows a program at load. Tensors become values of the graph, and all else is computed at once, so calls are
//! inlined, conditions folded and loops unrolled.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexMap;

use super::object::{Heap, Key, Object};
use super::syntax::{Block, Code, Expression, Function, Statement};
use super::tokens::Token;
use crate::error::{Error, Result, Status, bail, ensure, error};
use crate::graph::Graph;
use crate::limits;

/// An attribute of one of the file's objects: its table, and its name.
pub(super) type Slot = (usize, Key);

pub(super) struct Interpreter<'a> {
    pub graph: &'a Graph,
    pub code: &'a Code,
    pub heap: Heap,
    pub constants: Object,
    /// The attributes that the call read and then replaced, with what they held before.
    pub replaced: IndexMap<Slot, Object>,
    read: HashSet<Slot>,
    assigned: HashSet<Slot>,
    /// How many lists and tables came from the file. They outlast the call.
    lasting: (usize, usize),
    /// The file and line that is being followed.
    place: (Rc<str>, usize),
    work: usize,
    depth: usize,
}

type Variables = HashMap<Rc<str>, Object>;

#[derive(Default)]
pub(super) struct Arguments {
    pub positional: Vec<Object>,
    pub keywords: Vec<(Rc<str>, Object)>,
}

impl<'a> Interpreter<'a> {
    pub fn new(graph: &'a Graph, code: &'a Code, heap: Heap, constants: Object) -> Self {
        let lasting = (heap.lists.len(), heap.tables.len());
        let (replaced, read, assigned, place) = Default::default();
        Self { graph, code, heap, constants, replaced, read, assigned, lasting, place, work: 0, depth: 0 }
    }

    /// Says where the program is, unless the error does already, and adds the remedy that any refusal has.
    pub fn located(&self, error: Error) -> Error {
        const CODE: &str = "code/";
        let (message, (file, line)) = (error.to_string(), &self.place);
        let lacks_remedy = error.status() == Status::Unsupported && !message.contains("; ");
        match (message.starts_with(CODE), lacks_remedy) {
            (true, _) => error,
            (_, true) => error!(Unsupported, "{CODE}{file}, line {line}: {message}; export the model to ONNX"),
            _ => Error::new(error.status(), format!("{CODE}{file}, line {line}: {message}")),
        }
    }

    /// Counts expressions that are evaluated and items that are copied.
    pub fn spend(&mut self, work: usize) -> Result<()> {
        self.work = self.work.saturating_add(work);
        ensure!(
            self.work <= limits::SCRIPT_STEPS,
            LimitExceeded,
            "one call takes over {} steps; shorten its loops",
            limits::SCRIPT_STEPS
        );
        Ok(())
    }

    /// Runs what may come back to itself.
    pub fn nested<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.spend(1)?;
        ensure!(
            self.depth < limits::SCRIPT_NESTING,
            LimitExceeded,
            "its calls, branches and brackets nest over {} deep; check it for functions that call themselves",
            limits::SCRIPT_NESTING
        );
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    pub fn call(&mut self, function: &Function, arguments: Arguments) -> Result<Object> {
        let (mut variables, mut positional) = (Variables::new(), arguments.positional.into_iter());
        self.spend(function.parameters.len() * (1 + arguments.keywords.len()))?;
        for parameter in &function.parameters {
            let by_keyword =
                || arguments.keywords.iter().find(|given| given.0 == parameter.name).map(|given| given.1.clone());
            let argument = match (positional.next().or_else(by_keyword), &parameter.default) {
                (Some(argument), _) => argument,
                (None, Some(default)) => self.evaluate(default, &variables)?,
                (None, None) => {
                    bail!(InvalidFile, "the argument '{}' is missing; save the model again", parameter.name)
                }
            };
            variables.insert(parameter.name.clone(), argument);
        }
        let caller = std::mem::replace(&mut self.place, (function.file.clone(), 0));
        let result = self.run(&function.body, &mut variables)?;
        self.place = caller;
        Ok(result.unwrap_or(Object::None))
    }

    /// Gives what the block returns, if it does.
    fn run(&mut self, block: &Block, variables: &mut Variables) -> Result<Option<Object>> {
        self.spend(1)?;
        for (line, statement) in block {
            self.place.1 = *line;
            if let Some(result) = self.nested(|this| this.obey(statement, variables))? {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    fn obey(&mut self, statement: &Statement, variables: &mut Variables) -> Result<Option<Object>> {
        match statement {
            Statement::Pass => {}
            Statement::Evaluate(expression) => drop(self.evaluate(expression, variables)?),
            Statement::Assign(target, expression) => {
                let object = self.evaluate(expression, variables)?;
                self.assign(target, object, variables)?;
            }
            Statement::Return(expression) => return self.evaluate(expression, variables).map(Some),
            Statement::If(condition, then, otherwise) => {
                let holds = self.evaluate(condition, variables)?.truth()?;
                return self.run(if holds { then } else { otherwise }, variables);
            }
            Statement::For(target, count, body) => {
                for turn in 0..self.evaluate(count, variables)?.int()? {
                    self.assign(target, Object::Int(turn), variables)?;
                    if let Some(result) = self.run(body, variables)? {
                        return Ok(Some(result));
                    }
                }
            }
            Statement::While(condition, body) => {
                while self.evaluate(condition, variables)?.truth()? {
                    if let Some(result) = self.run(body, variables)? {
                        return Ok(Some(result));
                    }
                }
            }
            Statement::With(body) => return self.run(body, variables),
            Statement::Unknown => bail!(Unsupported, "this statement is not supported"),
        }
        Ok(None)
    }

    fn assign(&mut self, target: &Expression, object: Object, variables: &mut Variables) -> Result<()> {
        match target {
            Expression::Name(name) => drop(variables.insert(name.clone(), object)),
            Expression::Attribute(owner, name) => {
                let owner = self.evaluate(owner, variables)?;
                let Object::Instance(table, _) = owner else { return owner.unexpected("an object") };
                let slot = (table, Key::Text(name.clone()));
                let before = self.heap.tables[table].insert(slot.1.clone(), object);
                let is_first = self.assigned.insert(slot.clone());
                if let Some(before) = before.filter(|_| is_first && table < self.lasting.1 && self.read.contains(&slot))
                {
                    self.replaced.insert(slot, before);
                }
            }
            Expression::Tuple(targets) => {
                let mut items = match &object {
                    Object::Failed(_) => vec![object],
                    _ => self.heap.items(&object)?.to_vec(),
                };
                self.spend(items.len() + targets.len())?;
                if let Some(failed @ Object::Failed(_)) = items.last().cloned() {
                    items.resize(targets.len(), failed);
                }
                crate::graph::ops::fits!(
                    items.len() == targets.len(),
                    "{} items are given {} names",
                    items.len(),
                    targets.len()
                );
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item, variables))?;
            }
            _ => bail!(Unsupported, "this assignment is not supported"),
        }
        Ok(())
    }

    fn evaluate(&mut self, expression: &Expression, variables: &Variables) -> Result<Object> {
        self.nested(|this| match expression {
            Expression::Literal(Token::Int(number)) => Ok(Object::Int(*number)),
            Expression::Literal(Token::Float(number)) => Ok(Object::Float(*number)),
            Expression::Literal(Token::Text(text)) => Ok(Object::Text(text.clone())),
            Expression::Literal(_) => bail!(Unsupported, "this literal is not supported"),
            Expression::Name(name) => Ok(variables.get(name).cloned().unwrap_or_else(|| global(name))),
            Expression::Attribute(owner, name) => {
                let owner = this.evaluate(owner, variables)?;
                this.attribute(&owner, name)
            }
            Expression::Index(container, keys) => {
                let (container, keys) = (this.evaluate(container, variables)?, this.evaluate_all(keys, variables)?);
                this.subscript(&container, &keys)
            }
            Expression::Call(callee, arguments) => this.evaluate_call(callee, arguments, variables),
            Expression::Negative(number) => match this.evaluate(number, variables)? {
                Object::Float(number) => Ok(Object::Float(-number)),
                other => Ok(Object::Int(other.int()?.wrapping_neg())),
            },
            Expression::Tuple(items) => this.evaluate_all(items, variables).map(|items| this.heap.tuple(items, None)),
            Expression::List(items) => this.evaluate_all(items, variables).map(|items| this.heap.list(items)),
            Expression::Dict(pairs) => {
                let table = this.heap.table();
                for (key, value) in pairs {
                    let (key, value) = (this.evaluate(key, variables)?.key()?, this.evaluate(value, variables)?);
                    this.heap.tables[table].insert(key, value);
                }
                Ok(Object::Dict(table))
            }
        })
    }

    fn evaluate_all(&mut self, expressions: &[Expression], variables: &Variables) -> Result<Vec<Object>> {
        expressions.iter().map(|expression| self.evaluate(expression, variables)).collect()
    }

    fn evaluate_call(
        &mut self,
        callee: &Expression,
        given: &[(Option<Rc<str>>, Expression)],
        variables: &Variables,
    ) -> Result<Object> {
        let mut arguments = Arguments::default();
        let callee = match callee {
            Expression::Attribute(owner, name) => match self.evaluate(owner, variables)? {
                Object::Instance(table, class) => {
                    arguments.positional.push(Object::Instance(table, class.clone()));
                    self.attribute(&Object::Path(class), name)?
                }
                owner => self.attribute(&owner, name)?,
            },
            callee => self.evaluate(callee, variables)?,
        };
        let Object::Path(name) = callee else { return callee.unexpected("a function") };
        for (keyword, expression) in given {
            let argument = self.evaluate(expression, variables)?;
            match keyword {
                Some(keyword) => arguments.keywords.push((keyword.clone(), argument)),
                None => arguments.positional.push(argument),
            }
        }

        if let Some(function) = self.code.functions.get(&*name) {
            self.call(function, arguments)
        } else if self.code.tuples.contains_key(&*name) {
            Ok(self.heap.tuple(arguments.positional, Some(name)))
        } else if let Some(class) = name.strip_suffix(".__new__") {
            Ok(Object::Instance(self.heap.table(), class.into()))
        } else {
            self.graph.begin_operator(format!("{name} at {}:{}", self.place.0, self.place.1));
            self.builtin(&name, arguments)
        }
    }

    pub fn attribute(&mut self, owner: &Object, name: &Rc<str>) -> Result<Object> {
        let found = match owner {
            Object::Path(path) if &**path == "CONSTANTS" => {
                let position = name.strip_prefix('c').and_then(|number| number.parse::<usize>().ok());
                self.heap.items(&self.constants)?.get(position.unwrap_or(usize::MAX)).cloned()
            }
            Object::Path(path) => {
                self.spend((path.len() + name.len()) / 64)?;
                Some(Object::Path(format!("{path}.{name}").into()))
            }
            Object::Instance(table, _) => {
                let slot = (*table, Key::Text(name.clone()));
                let found = self.heap.tables[*table].get(&slot.1).cloned();
                self.read.insert(slot);
                found
            }
            Object::Tuple(items, Some(class)) => {
                let position =
                    self.code.tuples.get(&**class).and_then(|fields| fields.iter().position(|own| own == name));
                position.and_then(|position| self.heap.lists[*items].get(position).cloned())
            }
            Object::Failed(_) => Some(owner.clone()),
            other => return other.unexpected("an object"),
        };
        found.ok_or_else(|| error!(InvalidFile, "the attribute '{name}' is missing; save the model again"))
    }

    /// Refuses a change to a list or a dictionary that the next call would see.
    pub fn check_changeable(&self, container: &Object) -> Result<()> {
        let is_lasting = match container {
            Object::List(list) => *list < self.lasting.0,
            Object::Dict(table) => *table < self.lasting.1,
            other => return other.unexpected("a list"),
        };
        ensure!(!is_lasting, Unsupported, "it keeps state by changing a list or a dictionary; keep that in a buffer");
        Ok(())
    }
}

fn global(name: &Rc<str>) -> Object {
    match &**name {
        "None" => Object::None,
        "True" | "False" => Object::Bool(&**name == "True"),
        "inf" => Object::Float(f64::INFINITY),
        "nan" => Object::Float(f64::NAN),
        _ => Object::Path(name.clone()),
    }
}
