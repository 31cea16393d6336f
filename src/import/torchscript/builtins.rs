//! The functions on what is no tensor: lists, dictionaries, strings, shapes and types.

use super::interpreter::{Arguments, Interpreter};
use super::object::Object;
use crate::error::{Result, bail, error};
use crate::graph::ops::{self, fits};
use crate::import::aten::{self, Tensor};
use crate::tensor::DType;

impl Interpreter<'_> {
    /// Calls a function that the archive does not define, such as `torch.add` or `ops.prim.dtype`.
    pub fn builtin(&mut self, path: &str, arguments: Arguments) -> Result<Object> {
        let name = ["torch.", "ops.aten.", "ops.prim."].iter().find_map(|prefix| path.strip_prefix(prefix));
        let (name, given) = (name.unwrap_or(path), &arguments.positional[..]);
        for group in [Self::of_language, Self::of_shapes, Self::of_containers] {
            if let Some(result) = group(self, name, given)? {
                return Ok(result);
            }
        }
        self.operator(name, &arguments)
    }

    fn of_language(&mut self, name: &str, given: &[Object]) -> Result<Option<Object>> {
        use Object::{Bool, Failed, Path, Text};
        let is_plain = |object: &Object| !matches!(object, Object::Tensor(_) | Object::Number(_) | Failed(_));
        Ok(Some(match (name, given) {
            ("print" | "warn" | "set_grad_enabled" | "uninitialized", _) => Object::None,
            ("is_grad_enabled" | "is_autocast_enabled" | "is_autocast_cpu_enabled", _) => Bool(false),
            ("RaiseException", [message, ..]) => bail!(
                InvalidFile,
                "it raises \"{}\"; check the inputs' shapes, and that it was saved after eval()",
                self.shown(message)?
            ),
            ("getattr", [owner, Text(name)]) => self.attribute(owner, name)?,
            ("annotate", [Path(kind), x @ Object::Tensor(_)]) if ["int", "float", "number"].contains(&&**kind) => {
                self.converted(kind, x)?
            }
            ("annotate" | "unchecked_cast" | "unchecked_unwrap_optional" | "_unwrap_optional", [.., x]) => x.clone(),
            ("int" | "float" | "bool", [x]) => self.converted(name, x)?,
            ("item", [x]) => self.converted("number", x)?,
            ("isinstance", [x, kinds]) => Bool(self.is_instance(x, kinds)?),
            ("__is__" | "__isnot__", [x, y]) => Bool(is_same(x, y)? == (name == "__is__")),
            ("__not__", [Object::Number(flag)]) => Object::Number(flag.not()?),
            ("__not__", [x]) => Bool(!x.truth()?),
            ("eq" | "ne", [x, y]) if is_plain(x) && is_plain(y) => Bool(self.are_equal(x, y)? == (name == "eq")),
            ("device", _) => Object::Device,
            ("type", [Object::Device]) => Text("cpu".into()),
            ("len", [Text(text)]) => Object::Int(text.len() as i64),
            ("str", [x]) => Text(self.shown(x)?.into()),
            ("add", [Text(_), Text(_)]) => self.formatted("{}{}", given)?,
            ("format", [Text(pattern), fillers @ ..]) => self.formatted(pattern, fillers)?,
            ("__range_length", [start, end, step]) => {
                let [start, end, step] = [start.int()?, end.int()?, step.int()?].map(i128::from);
                fits!(step != 0, "a range has a step of zero");
                Object::Int(((end - start + step - step.signum()) / step).clamp(0, i64::MAX.into()) as i64)
            }
            ("__derive_index", [turn, start, step]) => {
                Object::Int(turn.int()?.wrapping_mul(step.int()?).wrapping_add(start.int()?))
            }
            _ => return Ok(None),
        }))
    }

    fn of_shapes(&mut self, name: &str, given: &[Object]) -> Result<Option<Object>> {
        let [Object::Tensor(tensor), rest @ ..] = given else { return Ok(None) };
        let int = |count: usize| Object::Int(count as i64);
        Ok(Some(match (name, rest, tensor.read()?) {
            ("size" | "shape", [], x) => self.heap.list(x.shape().iter().copied().map(int).collect()),
            ("size", [axis], x) => int(x.shape()[x.axis(axis.int()?)?]),
            ("len", [], x) => int(x.shape()[x.axis(0)?]),
            ("dim", [], x) => int(x.rank()),
            ("numel", [], x) => int(x.len()),
            ("is_floating_point", [], x) => Object::Bool(x.dtype.is_float()),
            ("is_cuda" | "is_nested" | "is_sparse" | "is_quantized" | "is_complex" | "requires_grad", [], _) => {
                Object::Bool(false)
            }
            ("dtype", [], x) => match (0..16).find(|&code| aten::element_type(code).is_ok_and(|own| own == x.dtype)) {
                Some(code) => Object::Int(code),
                None => bail!(Unsupported, "TorchScript has no {}", x.dtype),
            },
            ("layout", [], _) => Object::Int(0),
            ("data", [], _) => Object::Tensor(tensor.clone()),
            _ => return Ok(None),
        }))
    }

    fn of_containers(&mut self, name: &str, given: &[Object]) -> Result<Option<Object>> {
        match given {
            [Object::List(list), rest @ ..] => self.of_list(name, *list, rest),
            [Object::Dict(table), rest @ ..] => self.of_dict(name, *table, rest),
            _ => Ok(None),
        }
    }

    fn of_list(&mut self, name: &str, list: usize, rest: &[Object]) -> Result<Option<Object>> {
        let len = self.heap.lists[list].len();
        if ["append", "extend", "add_", "insert", "pop", "reverse", "_set_item"].contains(&name) {
            self.check_changeable(&Object::List(list))?;
        }
        self.spend(if ["len", "append", "_set_item"].contains(&name) { 0 } else { len })?;
        let items = match (name, rest) {
            ("len", []) => return Ok(Some(Object::Int(len as i64))),
            ("__contains__", [wanted]) => {
                let matches = (0..len).map(|at| self.are_equal(&self.heap.lists[list][at].clone(), wanted));
                return Ok(Some(Object::Bool(matches.collect::<Result<Vec<_>>>()?.contains(&true))));
            }
            ("list" | "copy", []) => self.heap.lists[list].clone(),
            ("add", [other]) => {
                self.spend(self.heap.items(other)?.len())?;
                [&self.heap.lists[list], self.heap.items(other)?].concat()
            }
            ("mul", [times]) => {
                let total = ops::length(times.int()?.max(0))? * len;
                self.spend(total)?;
                self.heap.lists[list].iter().cycle().take(total).cloned().collect()
            }
            ("slice", bounds) => {
                let bound =
                    |nth: usize| bounds.get(nth).filter(|bound| !matches!(bound, Object::None)).map(Object::int);
                let step = bound(2).unwrap_or(Ok(1))?;
                let (first, last) = if step > 0 { (0, i64::MAX) } else { (-1, i64::MIN) };
                let (start, end) = (bound(0).unwrap_or(Ok(first))?, bound(1).unwrap_or(Ok(last))?);
                let kept = self.graph.positions(len, 1)?.slice(0, start, end, step)?.constant::<i64>()?;
                kept.into_iter().flatten().map(|at| self.heap.lists[list][at as usize].clone()).collect()
            }
            _ => return self.change_list(name, list, rest),
        };
        Ok(Some(self.heap.list(items)))
    }

    fn change_list(&mut self, name: &str, list: usize, rest: &[Object]) -> Result<Option<Object>> {
        let len = self.heap.lists[list].len();
        match (name, rest) {
            ("append", [item]) => self.heap.lists[list].push(item.clone()),
            ("extend" | "add_", [other]) => {
                let more = self.heap.items(other)?.to_vec();
                self.spend(more.len())?;
                self.heap.lists[list].extend(more);
            }
            ("insert", [at, item]) => {
                let at = at.int().map(|at| if at < 0 { at + len as i64 } else { at })?.clamp(0, len as i64);
                self.heap.lists[list].insert(at as usize, item.clone());
            }
            ("reverse", []) => self.heap.lists[list].reverse(),
            ("_set_item", [at, item]) => self.heap.lists[list][position(at, len)?] = item.clone(),
            ("pop", _) => {
                return Ok(Some(
                    self.heap.lists[list].remove(position(rest.first().unwrap_or(&Object::Int(-1)), len)?),
                ));
            }
            _ => return Ok(None),
        }
        Ok(Some(Object::List(list)))
    }

    fn of_dict(&mut self, name: &str, table: usize, rest: &[Object]) -> Result<Option<Object>> {
        let entries = &self.heap.tables[table];
        let items: Vec<Object> = match (name, rest) {
            ("len", []) => return Ok(Some(Object::Int(entries.len() as i64))),
            ("__contains__", [key]) => return Ok(Some(Object::Bool(entries.contains_key(&key.key()?)))),
            ("get", [key, default @ ..]) => {
                return Ok(Some(entries.get(&key.key()?).or(default.first()).cloned().unwrap_or(Object::None)));
            }
            ("_set_item", [key, item]) => {
                self.check_changeable(&Object::Dict(table))?;
                self.heap.tables[table].insert(key.key()?, item.clone());
                return Ok(Some(Object::None));
            }
            ("keys", []) => entries.keys().map(Object::from).collect(),
            ("values", []) => entries.values().cloned().collect(),
            ("items", []) => entries
                .clone()
                .iter()
                .map(|(key, item)| self.heap.tuple(vec![key.into(), item.clone()], None))
                .collect(),
            _ => return Ok(None),
        };
        self.spend(items.len())?;
        Ok(Some(self.heap.list(items)))
    }

    pub fn subscript(&mut self, container: &Object, keys: &[Object]) -> Result<Object> {
        match (container, keys) {
            // A type's arguments, as in `List[int]`, change nothing.
            (Object::Path(_) | Object::Failed(_), _) => Ok(container.clone()),
            (Object::Dict(table), [key]) => {
                let key = key.key()?;
                let absent = || error!(InvalidFile, "a dictionary lacks the key '{key}'; save the model again");
                self.heap.tables[*table].get(&key).cloned().ok_or_else(absent)
            }
            (_, [at]) => self.heap.items(container).and_then(|items| Ok(items[position(at, items.len())?].clone())),
            _ => bail!(Unsupported, "this subscript is not supported"),
        }
    }

    /// `int(x)`, `float(x)` or `bool(x)`; or, as a `number`, whichever of them a tensor's element is.
    fn converted(&mut self, kind: &str, x: &Object) -> Result<Object> {
        let value = match x {
            Object::Failed(_) => return Ok(x.clone()),
            Object::Int(_) if kind == "int" => return Ok(x.clone()),
            Object::Text(text) if kind == "float" => {
                return text.parse().map(Object::Float).or_else(|_| x.unexpected("a number"));
            }
            _ => self.value_of(x)?.reshape(&[])?,
        };
        self.number(value.cast(match kind {
            "bool" => DType::Bool,
            "number" if value.dtype == DType::Bool => DType::Bool,
            "float" => DType::F64,
            "number" if value.dtype.is_float() => DType::F64,
            _ => DType::I64,
        })?)
    }

    fn is_instance(&self, x: &Object, kinds: &Object) -> Result<bool> {
        let own = match x {
            Object::None => "NoneType",
            Object::Bool(_) => "bool",
            Object::Int(_) => "int",
            Object::Float(_) => "float",
            Object::Text(_) => "str",
            Object::Tensor(_) => "Tensor",
            Object::Tuple(_, Some(class)) | Object::Instance(_, class) => class,
            other => return other.unexpected("a plain value"),
        };
        let kinds = self.heap.items(kinds).unwrap_or(std::slice::from_ref(kinds));
        Ok(kinds.iter().any(|kind| matches!(kind, Object::Path(kind) if &**kind == own)))
    }

    fn are_equal(&mut self, first: &Object, second: &Object) -> Result<bool> {
        use Object::{Float, Int, List, Tuple};
        self.nested(|this| match (first, second) {
            (Int(first), Int(second)) => Ok(first == second),
            (Float(first), Float(second)) => Ok(first == second),
            (Int(whole), Float(other)) | (Float(other), Int(whole)) => Ok(*whole as f64 == *other),
            (Object::Text(first), Object::Text(second)) => Ok(first == second),
            (Object::Device, Object::Device) => Ok(true),
            (List(first) | Tuple(first, _), List(second) | Tuple(second, _)) => {
                let (first, second) = (this.heap.lists[*first].clone(), this.heap.lists[*second].clone());
                this.spend(first.len() + second.len())?;
                let alike = first.len() == second.len();
                first.iter().zip(&second).try_fold(alike, |alike, pair| Ok(alike && this.are_equal(pair.0, pair.1)?))
            }
            (Object::None, _) | (_, Object::None) | (Object::Bool(_), Object::Bool(_)) => is_same(first, second),
            _ => bail!(Unsupported, "this comparison is not supported"),
        })
    }

    fn formatted(&mut self, pattern: &str, fillers: &[Object]) -> Result<Object> {
        let mut parts = pattern.split("{}");
        let mut text = parts.next().unwrap_or_default().to_owned();
        self.spend(pattern.len() / 16)?;
        for (part, filler) in parts.zip(fillers) {
            text = text + &self.shown(filler)? + part;
        }
        Ok(Object::Text(text.into()))
    }

    fn shown(&mut self, x: &Object) -> Result<String> {
        let text = self.nested(|this| {
            Ok(match x {
                Object::Text(text) => text.to_string(),
                Object::Int(number) => number.to_string(),
                Object::Float(number) => number.to_string(),
                Object::Bool(flag) => if *flag { "True" } else { "False" }.into(),
                Object::List(list) | Object::Tuple(list, _) => {
                    let items = this.heap.lists[*list].clone();
                    format!("[{}]", items.iter().map(|item| this.shown(item)).collect::<Result<Vec<_>>>()?.join(", "))
                }
                _ => "...".into(),
            })
        })?;
        self.spend(text.len() / 16).map(|()| text)
    }
}

/// Python's `is`.
fn is_same(first: &Object, second: &Object) -> Result<bool> {
    Ok(match (first, second) {
        (failed @ Object::Failed(_), _) | (_, failed @ Object::Failed(_)) => return failed.unexpected("a value"),
        (Object::None, Object::None) => true,
        (Object::Bool(first), Object::Bool(second)) => first == second,
        (Object::Tensor(first), Object::Tensor(second)) => Tensor::is(first, second),
        (Object::List(first), Object::List(second)) | (Object::Instance(first, _), Object::Instance(second, _)) => {
            first == second
        }
        _ => false,
    })
}

/// An index that may count from the end.
fn position(index: &Object, len: usize) -> Result<usize> {
    let index = index.int()?;
    fits!((-(len as i64)..len as i64).contains(&index), "index {index} is outside a list of {len}");
    Ok(index.rem_euclid(len as i64) as usize)
}
