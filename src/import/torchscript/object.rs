//! What a TorchScript program computes with. Lists and tables live in a heap and are named by number, so that no file
//! can make them nest deeply in memory, or leak them in a cycle.

use std::rc::Rc;

use indexmap::IndexMap;

use crate::error::{Error, Result, bail};
use crate::graph::Value;
use crate::import::aten::{Selection, Tensor};

#[derive(Clone)]
pub(super) enum Object {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    /// A number that only a tick knows.
    Number(Value),
    Tensor(Tensor),
    /// A tensor of the file's, by number, before a run has made it a `Tensor`.
    Stored(usize),
    Selection(Rc<Selection>),
    List(usize),
    /// Its items, and its class if it is a named tuple.
    Tuple(usize, Option<Rc<str>>),
    Dict(usize),
    /// Its attributes, and its class.
    Instance(usize, Rc<str>),
    /// A dotted name that is no variable, such as `torch.linear`.
    Path(Rc<str>),
    Device,
    /// What could not be computed. That is only an error once something needs it.
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Text(Rc<str>),
    Int(i64),
}

pub(super) type Table = IndexMap<Key, Object>;

#[derive(Clone, Default)]
pub(super) struct Heap {
    pub lists: Vec<Vec<Object>>,
    pub tables: Vec<Table>,
}

impl Heap {
    pub fn list(&mut self, items: Vec<Object>) -> Object {
        self.lists.push(items);
        Object::List(self.lists.len() - 1)
    }

    pub fn tuple(&mut self, items: Vec<Object>, class: Option<Rc<str>>) -> Object {
        self.lists.push(items);
        Object::Tuple(self.lists.len() - 1, class)
    }

    pub fn table(&mut self) -> usize {
        self.tables.push(Table::new());
        self.tables.len() - 1
    }

    /// Those of a list or a tuple.
    pub fn items(&self, object: &Object) -> Result<&[Object]> {
        match object {
            Object::List(list) | Object::Tuple(list, _) => Ok(&self.lists[*list]),
            other => other.unexpected("a list"),
        }
    }

    pub fn objects_mut(&mut self) -> impl Iterator<Item = &mut Object> {
        self.lists.iter_mut().flatten().chain(self.tables.iter_mut().flat_map(Table::values_mut))
    }
}

impl Object {
    pub fn int(&self) -> Result<i64> {
        match self {
            Self::Int(number) => Ok(*number),
            other => other.unexpected("an integer"),
        }
    }

    pub fn truth(&self) -> Result<bool> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            Self::Number(_) => bail!(Unsupported, "a condition depends on the inputs or the state; use torch.where"),
            other => other.unexpected("a boolean"),
        }
    }

    pub fn text(&self) -> Result<&Rc<str>> {
        match self {
            Self::Text(text) => Ok(text),
            other => other.unexpected("a string"),
        }
    }

    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => other.unexpected("a tensor"),
        }
    }

    pub fn key(&self) -> Result<Key> {
        match self {
            Self::Int(number) => Ok(Key::Int(*number)),
            other => other.text().cloned().map(Key::Text),
        }
    }

    /// The error for finding this where something else is needed.
    pub fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        let found = match self {
            Self::Failed(error) => return Err(error.clone()),
            Self::None => "None",
            Self::Bool(_) | Self::Int(_) | Self::Float(_) => "a number",
            Self::Number(_) => "a number that depends on the inputs",
            Self::Text(_) => "a string",
            Self::Tensor(_) | Self::Stored(_) => "a tensor",
            Self::Selection(_) => "a tensor whose size depends on the inputs",
            Self::List(_) | Self::Tuple(..) => "a list",
            Self::Dict(_) => "a dictionary",
            Self::Instance(_, name) | Self::Path(name) => name,
            Self::Device => "a device",
        };
        bail!(Unsupported, "{found} stands where only {wanted} is supported")
    }
}

impl From<&Key> for Object {
    fn from(key: &Key) -> Self {
        match key {
            Key::Text(text) => Self::Text(text.clone()),
            Key::Int(number) => Self::Int(*number),
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Int(number) => number.fmt(f),
        }
    }
}
