//! Hands calls on tensors and numbers to the ATen layer.

use std::cell::Cell;

use super::interpreter::{Arguments, Interpreter};
use super::object::Object;
use super::signatures;
use crate::error::{Context, Result, Status, bail, error};
use crate::graph::{Value, ops};
use crate::import::aten::{self, Call, Item, Selection, Targets, Tensor};
use crate::tensor::DType;

impl Interpreter<'_> {
    pub fn operator(&mut self, name: &str, arguments: &Arguments) -> Result<Object> {
        let writes = name.ends_with('_') && !name.ends_with("__") || name.starts_with("__i");
        let is_pure = !writes && arguments.keywords.iter().all(|(keyword, _)| &**keyword != "out");
        match self.lower(name, arguments) {
            // No output may need it. What is no operator of torch's, or has no tensor, may have any effect.
            Err(error) if error.status() == Status::Unsupported && is_pure && self.has_tensor(name, arguments) => {
                Ok(Object::Failed(self.located(error)))
            }
            result => result,
        }
    }

    fn has_tensor(&self, name: &str, arguments: &Arguments) -> bool {
        let is_tensor =
            |object: &Object| matches!(object, Object::Tensor(_) | Object::Selection(_) | Object::Failed(_));
        let is_joined = |list: &Object| aten::find(name).is_some() && self.heap.items(list).is_ok();
        !name.contains('.') && arguments.positional.first().is_some_and(|first| is_tensor(first) || is_joined(first))
    }

    fn lower(&mut self, name: &str, arguments: &Arguments) -> Result<Object> {
        let given = &arguments.positional[..];
        let is_number =
            |x: &Object| matches!(x, Object::Bool(_) | Object::Int(_) | Object::Float(_) | Object::Number(_));
        if let Some(result) = self.lower_with_selection(name, given)? {
            return Ok(result);
        }
        match (name, given) {
            ("NumToTensor", [x]) => Ok(Object::Tensor(Tensor::new(self.value_of(x)?))),
            ("as_tensor", [Object::Tensor(_)]) => self.apply("to", arguments, false),
            ("tensor" | "as_tensor", [data]) => {
                let value = self.value_of(data)?;
                let dtype = match arguments.keywords.iter().find(|(keyword, _)| &**keyword == "dtype") {
                    Some((_, Object::Int(code))) => aten::element_type(*code)?,
                    _ if value.dtype.is_float() => DType::F32,
                    _ => value.dtype,
                };
                Ok(Object::Tensor(Tensor::new(value.cast(dtype)?)))
            }
            ("min" | "max" | "sum" | "any" | "all", [list @ Object::List(_)]) => {
                let positional = vec![Object::Tensor(Tensor::new(self.value_of(list)?))];
                let result = self.apply(name, &Arguments { positional, ..Arguments::default() }, false)?;
                self.number(result.tensor()?.read()?)
            }
            (_, [_, ..])
                if given.iter().all(is_number) && arguments.keywords.is_empty() && !signatures::creates(name) =>
            {
                let name = match name {
                    "floordiv" => "floor_divide",
                    "min" => "minimum",
                    "max" => "maximum",
                    "pow" => "float_power",
                    other => other,
                };
                let result = self.apply(name, arguments, true)?.tensor()?.read()?;
                self.number(if ["floor", "ceil"].contains(&name) { result.cast(DType::I64)? } else { result })
            }
            _ => self.apply(name, arguments, false),
        }
    }

    /// Lowers a call if it makes a [`Selection`], or is one of the few that can use one.
    fn lower_with_selection(&self, name: &str, given: &[Object]) -> Result<Option<Object>> {
        let [first, Object::List(list), rest @ ..] = given else { return Ok(None) };
        let made = match (name, first, &self.heap.lists[*list][..], rest) {
            ("index", Object::Tensor(x), indices, []) => {
                let indices = Item::List(indices.iter().map(item).collect::<Result<_>>()?);
                let arguments = [("self", Item::Tensor(x.read()?)), ("indices", indices)];
                let arguments = arguments.map(|(name, item)| (name, item, Cell::new(false))).into();
                Selection::of(&Call { graph: self.graph, dtype: DType::F32, input_layout: None, arguments })?
            }
            ("reshape" | "view", Object::Selection(selection), [Object::Int(-1)], []) => Some(selection.flattened()),
            ("index_put", Object::Tensor(vector), [Object::Selection(selection)], [Object::Tensor(number)]) => {
                return Ok(Some(Object::Tensor(Tensor::new(selection.fill(&vector.read()?, &number.read()?)?))));
            }
            _ => None,
        };
        Ok(made.map(|selection| Object::Selection(selection.into())))
    }

    fn apply(&mut self, name: &str, arguments: &Arguments, on_numbers: bool) -> Result<Object> {
        let Some(operator) = aten::find(name) else {
            bail!(Unsupported, "Spinal has no native version of the operator {name}");
        };
        let all = arguments.positional.iter().chain(arguments.keywords.iter().map(|(_, argument)| argument));
        self.spend(all.map(|argument| self.heap.items(argument).map_or(0, <[Object]>::len)).sum())?;

        let names = signatures::names(name, operator.name, &arguments.positional);
        let keywords = arguments.keywords.iter().map(|(keyword, argument)| (&**keyword, argument));
        let named = names.zip(&arguments.positional).chain(keywords).map(|(name, argument)| {
            let item = match (name, argument) {
                ("dtype", Object::Int(code)) => Item::Type(aten::element_type(*code)?),
                (_, Object::List(list) | Object::Tuple(list, _)) => {
                    Item::List(self.heap.lists[*list].iter().map(item).collect::<Result<_>>()?)
                }
                _ => item(argument)?,
            };
            Ok((name, item, Cell::new(false)))
        });
        let first = arguments
            .positional
            .first()
            .map_or(&[][..], |first| self.heap.items(first).unwrap_or(std::slice::from_ref(first)));
        let first: Vec<Tensor> = first.iter().filter_map(|item| item.tensor().ok().cloned()).collect();
        let out = arguments.keywords.iter().find(|(keyword, _)| &**keyword == "out");
        let out = out.and_then(|(_, out)| out.tensor().ok().cloned());

        let input_layout = first.first().map(Tensor::layout);
        let mut call =
            Call { graph: self.graph, dtype: DType::F32, input_layout, arguments: named.collect::<Result<_>>()? };
        let lower = || {
            // Python's own floats are doubles.
            call.dtype =
                operator.result_type(&call).map(|own| if on_numbers && own.is_float() { DType::F64 } else { own })?;
            operator.apply(&call, Targets { first, out, tracks_views: true, was_view: None })
        };
        let mut results: Vec<Object> =
            { lower }().at(format_args!("operator {name}"))?.into_iter().map(Object::Tensor).collect();

        Ok(match signatures::results(name, &arguments.positional) {
            signatures::Results::List => self.heap.list(results),
            signatures::Results::First if !results.is_empty() => results.swap_remove(0),
            signatures::Results::Unfinished => {
                results
                    .push(Object::Failed(self.located(error!(Unsupported, "not all results of {name} are computed"))));
                self.heap.tuple(results, None)
            }
            _ if results.len() == 1 => results.swap_remove(0),
            _ => self.heap.tuple(results, None),
        })
    }

    /// A tensor, a number, or lists of numbers within lists.
    pub fn value_of(&mut self, x: &Object) -> Result<Value> {
        match x {
            Object::Tensor(tensor) => tensor.read(),
            Object::Number(value) => Ok(value.clone()),
            Object::Bool(flag) => self.graph.literal(DType::Bool, &[], &[u8::from(*flag)]),
            Object::Int(number) => self.graph.literal(DType::I64, &[], &[*number]),
            Object::Float(number) => self.graph.literal(DType::F64, &[], &[*number]),
            Object::List(list) if self.heap.lists[*list].is_empty() => self.graph.filled(DType::F64, &[0], 0),
            Object::List(list) => {
                let items = self.heap.lists[*list].clone();
                ops::stack(
                    &items.iter().map(|item| self.nested(|this| this.value_of(item))).collect::<Result<Vec<_>>>()?,
                    0,
                )
            }
            other => other.unexpected("a tensor or a number"),
        }
    }

    /// A scalar as a Python number: a plain one, if it is known at load.
    pub fn number(&self, value: Value) -> Result<Object> {
        Ok(match (value.constant::<i64>()?.as_deref(), value.constant::<f64>()?.as_deref()) {
            (Some(&[flag]), _) if value.dtype == DType::Bool => Object::Bool(flag != 0),
            (_, Some(&[number])) if value.dtype.is_float() => Object::Float(number),
            (Some(&[number]), _) => Object::Int(number),
            _ => Object::Number(value),
        })
    }
}

fn item(object: &Object) -> Result<Item<'_>> {
    Ok(match object {
        Object::None => Item::None,
        Object::Bool(flag) => Item::Bool(*flag),
        Object::Int(number) => Item::Int(*number),
        Object::Float(number) => Item::Float(*number),
        Object::Text(text) => Item::Text(text),
        Object::Number(value) => Item::Number(value.clone()),
        Object::Tensor(tensor) => Item::Tensor(tensor.read()?),
        Object::Failed(_) | Object::Selection(_) => return object.unexpected("one of a fixed size"),
        _ => Item::Opaque,
    })
}
