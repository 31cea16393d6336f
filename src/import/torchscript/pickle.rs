//! Reads torch's pickles as data. Nothing that a pickle names is run: a few names are known, and any other is refused.

use std::collections::HashMap;
use std::rc::Rc;

use super::object::{Heap, Object};
use crate::error::{Error, Result, bail, ensure, error};
use crate::graph::ops;
use crate::limits;
use crate::tensor::DType;

/// A tensor, as a view of one of the archive's files.
pub(super) struct Stored {
    pub file: String,
    pub dtype: DType,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

const STORAGES: [(&str, DType); 10] = [
    ("torch.FloatStorage", DType::F32),
    ("torch.DoubleStorage", DType::F64),
    ("torch.HalfStorage", DType::F16),
    ("torch.BFloat16Storage", DType::BF16),
    ("torch.LongStorage", DType::I64),
    ("torch.IntStorage", DType::I32),
    ("torch.ShortStorage", DType::I16),
    ("torch.CharStorage", DType::I8),
    ("torch.ByteStorage", DType::U8),
    ("torch.BoolStorage", DType::Bool),
];
/// These only tell torch the type of their first argument.
const TYPE_TAGS: [&str; 5] = [
    "torch.jit._pickle.restore_type_tag",
    "torch.jit._pickle.build_tensorlist",
    "torch.jit._pickle.build_intlist",
    "torch.jit._pickle.build_doublelist",
    "torch.jit._pickle.build_boollist",
];
const TENSOR: &str = "torch._utils._rebuild_tensor_v2";
const DEVICE: &str = "torch.device";
const ORDERED_DICT: &str = "collections.OrderedDict";

struct Reader<'a> {
    rest: &'a [u8],
    /// Where its storages lie in the archive.
    folder: &'a str,
    stack: Vec<Object>,
    marks: Vec<usize>,
    memo: HashMap<u32, Object>,
    heap: &'a mut Heap,
    tensors: &'a mut Vec<Stored>,
}

/// Reads `NAME.pkl`, adding what it holds to the heap and the tensors.
pub(super) fn read(data: &[u8], name: &str, heap: &mut Heap, tensors: &mut Vec<Stored>) -> Result<Object> {
    let mut reader =
        Reader { rest: data, folder: name, stack: Vec::new(), marks: Vec::new(), memo: HashMap::new(), heap, tensors };
    for _ in 0..limits::PICKLE_INSTRUCTIONS {
        match reader.take()? {
            [b'.'] => return reader.pop(),
            [code] => reader.obey(code)?,
        }
    }
    bail!(LimitExceeded, "it has over {} instructions; keep large data in tensors", limits::PICKLE_INSTRUCTIONS)
}

fn damaged(cause: &str) -> Error {
    error!(InvalidFile, "it is damaged ({cause}); copy or save the model again")
}

impl<'a> Reader<'a> {
    fn obey(&mut self, code: u8) -> Result<()> {
        let object = match code {
            0x80 => return self.take::<1>().map(drop),
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(code == 0x88),
            b'K' => Object::Int(u8::from_le_bytes(self.take()?).into()),
            b'M' => Object::Int(u16::from_le_bytes(self.take()?).into()),
            b'J' => Object::Int(i32::from_le_bytes(self.take()?).into()),
            0x8a if self.take()? == [8] => Object::Int(i64::from_le_bytes(self.take()?)),
            b'G' => Object::Float(f64::from_be_bytes(self.take()?)),
            b'X' => {
                let len = u32::from_le_bytes(self.take()?);
                Object::Text(String::from_utf8_lossy(self.bytes(len as usize)?).into())
            }
            b'c' => known_global(format!("{}.{}", self.line()?, self.line()?))?,
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b']' => self.heap.list(Vec::new()),
            b'}' => Object::Dict(self.heap.table()),
            b')' | b't' | 0x85..=0x87 => {
                let items = if code == b't' { self.marked()? } else { self.last(code.saturating_sub(0x84).into())? };
                self.heap.tuple(items, None)
            }
            b'a' | b'e' | b's' | b'u' => {
                let items = match code {
                    b'a' => self.last(1)?,
                    b's' => self.last(2)?,
                    _ => self.marked()?,
                };
                self.extended(items)?
            }
            b'q' | b'r' => {
                let (slot, object) = (self.slot(code == b'q')?, self.pop()?);
                self.memo.insert(slot, object.clone());
                object
            }
            b'h' | b'j' => {
                let slot = self.slot(code == b'h')?;
                self.memo.get(&slot).cloned().ok_or_else(|| damaged("it recalls nothing"))?
            }
            // A storage's identity stays a tuple, until a tensor is made of it.
            b'Q' => return Ok(()),
            b'R' | 0x81 => {
                let (arguments, callee) = (self.pop()?, self.pop()?);
                self.made(&callee, &arguments, code == 0x81)?
            }
            b'b' => match (self.pop()?, self.pop()?) {
                (Object::Dict(state), Object::Instance(attributes, class)) => {
                    self.heap.tables.swap(state, attributes);
                    Object::Instance(attributes, class)
                }
                (_, Object::Instance(_, class)) => Object::Failed(error!(Unsupported, "{class} has a __setstate__")),
                _ => return Err(damaged("it sets the state of what is no object")),
            },
            _ => return Err(damaged(&format!("torch writes no instruction {code:#04x}"))),
        };
        self.stack.push(object);
        Ok(())
    }

    fn extended(&mut self, items: Vec<Object>) -> Result<Object> {
        let container = self.pop()?;
        match container {
            Object::List(list) => self.heap.lists[list].extend(items),
            Object::Dict(table) => {
                for [key, value] in items.as_chunks().0 {
                    match key.key() {
                        Ok(key) => self.heap.tables[table].insert(key, value.clone()),
                        Err(error) => return Ok(Object::Failed(error)),
                    };
                }
            }
            _ => return Err(damaged("it adds to what is no container")),
        }
        Ok(container)
    }

    /// What calling a known global would give.
    fn made(&mut self, callee: &Object, arguments: &Object, is_new: bool) -> Result<Object> {
        let Object::Path(name) = callee else { return Err(damaged("it calls what is no class")) };
        Ok(match (&**name, self.heap.items(arguments)) {
            (_, _) if is_new => Object::Instance(self.heap.table(), name.clone()),
            (ORDERED_DICT, _) => Object::Dict(self.heap.table()),
            (DEVICE, _) => Object::Device,
            (TENSOR, Ok(arguments)) => {
                let stored = self.stored(arguments).map_err(|_| damaged("a tensor has no shape or no storage"))?;
                self.tensors.push(stored);
                Object::Stored(self.tensors.len() - 1)
            }
            (tag, Ok([tagged, ..])) if TYPE_TAGS.contains(&tag) => tagged.clone(),
            _ => Object::Failed(error!(Unsupported, "a stored {name} is not supported")),
        })
    }

    fn stored(&self, arguments: &[Object]) -> Result<Stored> {
        let [storage, offset, shape, strides, ..] = arguments else { return Err(damaged("")) };
        // The device that it was saved from follows, and changes nothing.
        let [_, Object::Path(kind), Object::Text(key), ..] = self.heap.items(storage)? else { return Err(damaged("")) };
        let lengths = |tuple| match self.heap.items(tuple)? {
            lengths if lengths.len() > limits::RANK => Err(damaged("")),
            lengths => lengths.iter().map(|len| ops::length(len.int()?)).collect(),
        };
        let &(_, dtype) = STORAGES.iter().find(|(name, _)| *name == &**kind).ok_or_else(|| damaged(""))?;
        let (file, offset) = (format!("{}/{key:.64}", self.folder), ops::length(offset.int()?)?);
        Ok(Stored { file, dtype, offset, shape: lengths(shape)?, strides: lengths(strides)? })
    }

    fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| damaged("it ends early"))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes = self.bytes(N)?;
        Ok(std::array::from_fn(|at| bytes[at]))
    }

    fn line(&mut self) -> Result<String> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').unwrap_or(self.rest.len());
        Ok(String::from_utf8_lossy(&self.bytes(len + 1)?[..len]).into_owned())
    }

    fn slot(&mut self, is_short: bool) -> Result<u32> {
        if is_short { self.take().map(|[slot]| slot.into()) } else { self.take().map(u32::from_le_bytes) }
    }

    fn pop(&mut self) -> Result<Object> {
        self.stack.pop().ok_or_else(|| damaged("its stack is empty"))
    }

    fn last(&mut self, count: usize) -> Result<Vec<Object>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(|| damaged("its stack is empty"))?;
        Ok(self.stack.split_off(start))
    }

    fn marked(&mut self) -> Result<Vec<Object>> {
        let start = self.marks.pop().filter(|&start| start <= self.stack.len());
        Ok(self.stack.split_off(start.ok_or_else(|| damaged("it lacks a mark"))?))
    }
}

fn known_global(name: String) -> Result<Object> {
    let mut known = STORAGES.iter().map(|storage| storage.0).chain(TYPE_TAGS).chain([TENSOR, DEVICE, ORDERED_DICT]);
    ensure!(
        name.starts_with("__torch__.") || known.any(|known| known == name),
        Unsupported,
        "it names '{name}', and Spinal reads only modules, plain tensors, numbers, strings and their containers; \
         export the model to ONNX"
    );
    Ok(Object::Path(Rc::from(name)))
}
