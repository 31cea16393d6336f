//! What a call leaves for the next: the storages that it writes, and the attributes that it reads and then replaces.

use std::collections::HashMap;

use super::interpreter::{Interpreter, Slot};
use super::object::Object;
use crate::error::{Context, Result, bail, ensure};
use crate::graph::Value;
use crate::import::aten::Tensor;

/// One tensor or number that lasts.
pub(super) struct Kept {
    pub name: String,
    pub initial: Value,
    /// The graph's input that holds it.
    pub current: Value,
}

impl Kept {
    pub fn new(name: String, initial: Value) -> Result<Self> {
        Ok(Self { name, current: initial.graph.input(initial.dtype, initial.shape())?, initial })
    }
}

impl Interpreter<'_> {
    /// The attributes that a call changed for the next, which are not those that it only gave their own values again.
    pub fn changed_attributes(&self) -> Vec<Slot> {
        let is_unchanged = |before: &Object, after: &Object| match (before, after) {
            (Object::Tensor(before), Object::Tensor(after)) => before.is(after),
            (Object::Bool(before), Object::Bool(after)) => before == after,
            (Object::Int(before), Object::Int(after)) => before == after,
            (Object::Float(before), Object::Float(after)) => before == after,
            (Object::None, Object::None) => true,
            _ => false,
        };
        let changed =
            self.replaced.iter().filter(|((table, key), before)| !is_unchanged(before, &self.heap.tables[*table][key]));
        changed.map(|(slot, _)| slot.clone()).collect()
    }

    /// Makes what an attribute holds an input of the graph.
    pub fn make_state(&mut self, (table, key): &Slot, name: &str) -> Result<Vec<Kept>> {
        let (mut kept, held) = (Vec::new(), self.heap.tables[*table][key].clone());
        let state = self.with_inputs(&held, name, &mut kept).at(format_args!("the state '{name}'"))?;
        self.heap.tables[*table].insert(key.clone(), state);
        Ok(kept)
    }

    fn with_inputs(&mut self, held: &Object, name: &str, kept: &mut Vec<Kept>) -> Result<Object> {
        self.nested(|this| match held {
            Object::None => bail!(Unsupported, "it starts as None; start it as a tensor, such as a buffer of zeros"),
            Object::Tuple(items, _) | Object::List(items) => {
                let items = this.heap.lists[*items].clone().into_iter().enumerate();
                let items = items.map(|(nth, item)| this.with_inputs(&item, &format!("{name}.{nth}"), kept));
                let items = items.collect::<Result<_>>()?;
                Ok(if let Object::List(_) = held { this.heap.list(items) } else { this.heap.tuple(items, None) })
            }
            _ => {
                let state = Kept::new(name.into(), this.value_of(held)?)?;
                let current = state.current.clone();
                kept.push(state);
                Ok(if let Object::Tensor(_) = held {
                    Object::Tensor(Tensor::new(current))
                } else {
                    Object::Number(current)
                })
            }
        })
    }

    /// What the call has left in an attribute that [`Self::make_state`] made `kept` of.
    pub fn next_state(&mut self, (table, key): &Slot, kept: &[Kept]) -> Result<Vec<Value>> {
        let mut leaves = Vec::new();
        self.flatten(&self.heap.tables[*table][key].clone(), "", &mut leaves)?;
        let next = leaves.iter().map(|(_, leaf)| self.value_of(leaf)).collect::<Result<Vec<_>>>()?;
        let form = |value: &Value| value.to_string();
        let [before, after]: [Vec<_>; 2] =
            [kept.iter().map(|kept| form(&kept.current)).collect(), next.iter().map(form).collect()];
        ensure!(
            before == after,
            Unsupported,
            "the state '{key}' is {} before a call and {} after; save it with the shape that it keeps",
            before.join(", "),
            after.join(", ")
        );
        Ok(next)
    }

    /// The tensors and numbers in a result, named by their keys, fields or positions after `name`.
    pub fn flatten(&mut self, object: &Object, name: &str, leaves: &mut Vec<(String, Object)>) -> Result<()> {
        let parts: Vec<(String, Object)> = match object {
            Object::None => Vec::new(),
            Object::Dict(table) => {
                self.heap.tables[*table].iter().map(|(key, item)| (key.to_string(), item.clone())).collect()
            }
            Object::Tuple(items, Some(class)) => {
                let fields = self.code.tuples[&**class].iter().map(|field| field.to_string());
                fields.zip(self.heap.lists[*items].clone()).collect()
            }
            Object::Tuple(items, None) | Object::List(items) => {
                (0..).map(|nth| format!("{name}_{nth}")).zip(self.heap.lists[*items].clone()).collect()
            }
            _ => {
                leaves.push((name.into(), object.clone()));
                Vec::new()
            }
        };
        parts.iter().try_for_each(|(name, part)| self.nested(|this| this.flatten(part, name, leaves)))
    }
}

/// Names for messages and reports: the dotted path to each object's table, and to each stored tensor.
#[derive(Default)]
pub(super) struct Paths {
    pub tables: HashMap<usize, String>,
    pub tensors: HashMap<usize, String>,
}

impl Paths {
    pub fn new(heap: &super::object::Heap, root: usize) -> Self {
        let (mut paths, mut pending) = (Self::default(), vec![(root, String::new())]);
        while let Some((table, path)) = pending.pop() {
            if paths.tables.insert(table, path.clone()).is_none() {
                for (key, object) in &heap.tables[table] {
                    match object {
                        Object::Instance(inner, _) => pending.push((*inner, format!("{path:.200}{key:.100}."))),
                        Object::Stored(tensor) => drop(paths.tensors.insert(*tensor, format!("{path:.200}{key:.100}"))),
                        _ => {}
                    }
                }
            }
        }
        paths
    }
}
