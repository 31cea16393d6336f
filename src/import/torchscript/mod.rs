//! TorchScript archives, which `torch.jit.save` writes: a pickled tree of modules, their source, and raw weights.

mod builtins;
mod inputs;
mod interpreter;
mod object;
mod operators;
mod pickle;
mod signatures;
mod state;
mod syntax;
mod tokens;

use bytes::Bytes;
use indexmap::IndexMap;
use interpreter::{Arguments, Interpreter};
use object::{Heap, Object};
use pickle::Stored;
use state::{Kept, Paths};
use syntax::{Code, Function};

use super::archive::Archive;
use super::aten::Tensor;
use super::{Choice, DeclaredInput, Importer, Model};
use crate::error::{Context, Result, bail, ensure, error};
use crate::graph::{Graph, Value};
use crate::limits;
use crate::tensor::DType;

pub(super) struct ScriptModel {
    code: Code,
    heap: Heap,
    /// The root module's attributes and class.
    root: (usize, std::rc::Rc<str>),
    constants: Object,
    /// What a traced module was traced with, if the archive has it.
    examples: Vec<(DType, Vec<usize>)>,
    tensors: Vec<Stored>,
    /// The files that the tensors are views of.
    storages: IndexMap<String, (DType, Bytes)>,
}

impl ScriptModel {
    pub fn parse(mut archive: Archive) -> Result<Self> {
        if archive.has("byteorder") {
            let is_little = archive.file("byteorder", limits::SCRIPT_BYTES)? == "little";
            ensure!(is_little, Unsupported, "it was saved on a big-endian machine; save it on another");
        }
        let (mut heap, mut tensors) = (Heap::default(), Vec::new());
        let mut unpickle = |name: &str, heap: &mut Heap, tensors: &mut Vec<Stored>| {
            let file = format!("{name}.pkl");
            pickle::read(&archive.file(&file, limits::SCRIPT_BYTES)?, name, heap, tensors).at(file)
        };
        let Object::Instance(attributes, class) = unpickle("data", &mut heap, &mut tensors)? else {
            bail!(InvalidFile, "data.pkl holds no module; save the model again with torch.jit.save");
        };
        let constants = unpickle("constants", &mut heap, &mut tensors)?;
        // They are only a hint, which an archive may lack.
        let mut examples = Vec::new();
        if unpickle("traced_inputs", &mut Heap::default(), &mut examples).is_err() {
            examples.clear();
        }

        let mut storages = IndexMap::new();
        for Stored { file, dtype, .. } in &tensors {
            if !storages.contains_key(file) {
                storages.insert(file.clone(), (*dtype, archive.file(file, limits::FILE_BYTES)?));
            }
        }
        let (mut code, mut bytes_left) = (Code::default(), limits::SCRIPT_BYTES);
        for path in archive.paths().filter(|path| path.ends_with(".py")).map(str::to_owned).collect::<Vec<_>>() {
            if let Some(file) = path.strip_prefix("code/") {
                let source = archive.file(&path, bytes_left)?;
                bytes_left -= source.len();
                code.add(file, &String::from_utf8_lossy(&source));
            }
        }
        let examples = examples.into_iter().map(|example| (example.dtype, example.shape)).collect();
        Ok(Self { code, heap, root: (attributes, class), constants, examples, tensors, storages })
    }

    fn forward(&self) -> Result<&Function> {
        let absent = || error!(Unsupported, "its module has no method `forward`; save one that has");
        self.code.functions.get(&format!("{}.forward", self.root.1)).ok_or_else(absent)
    }

    /// Each storage as one constant, so that tied weights are packed once.
    fn constant_storages(&self, graph: &Graph) -> Result<Vec<Value>> {
        let constant = |(dtype, data): &(DType, Bytes)| {
            let len = data.len() / dtype.size();
            graph.constant(*dtype, &[len], data.slice(..len * dtype.size()))
        };
        self.storages.values().map(constant).collect()
    }

    /// The module before a call, with its tensors as views of `storages`.
    fn start<'a>(&'a self, graph: &'a Graph, storages: &[Value]) -> Result<(Interpreter<'a>, Vec<Tensor>)> {
        let storages: Vec<Tensor> = storages.iter().cloned().map(Tensor::new).collect();
        let view = |Stored { file, shape, strides, offset, .. }: &Stored| {
            let storage = &storages[self.storages.get_index_of(file).unwrap_or_default()];
            let viewed = |whole: Value| whole.as_strided(shape, strides, *offset).at(file);
            Ok(storage.view(viewed(storage.read()?)?, viewed(storage.positions()?)?))
        };
        let (tensors, mut heap) = (self.tensors.iter().map(view).collect::<Result<Vec<_>>>()?, self.heap.clone());
        for object in heap.objects_mut() {
            if let Object::Stored(position) = object {
                *object = Object::Tensor(tensors[*position].clone());
            }
        }
        Ok((Interpreter::new(graph, &self.code, heap, self.constants.clone()), storages))
    }

    /// Follows one call of `forward`, and returns its results by name.
    fn call(&self, interpreter: &mut Interpreter, inputs: &[Value]) -> Result<Vec<(String, Object)>> {
        let mut positional = vec![Object::Instance(self.root.0, self.root.1.clone())];
        positional.extend(self.arguments(&mut interpreter.heap, inputs)?);
        let (forward, mut outputs) = (self.forward()?, Vec::new());
        let result = interpreter.call(forward, Arguments { positional, ..Arguments::default() });
        result
            .and_then(|result| interpreter.flatten(&result, "output", &mut outputs))
            .map_err(|error| interpreter.located(error))?;
        Ok(outputs)
    }
}

impl Model for ScriptModel {
    fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        Ok(self.input_names()?.into_iter().map(|name| DeclaredInput { name, dtype: None, shape: None }).collect())
    }

    fn inferred_inputs(&self, graph: &Graph) -> Result<Vec<DeclaredInput>> {
        self.infer_inputs(graph)
    }

    fn import(&self, importer: &Importer, inputs: &[Value], choose: Choice) -> Result<Vec<(String, Value)>> {
        let (graph, paths) = (importer.graph, Paths::new(&self.heap, self.root.0));
        let mut values = self.constant_storages(graph)?;
        let (mut interpreter, storages) = self.start(graph, &values)?;
        let mut outputs = self.call(&mut interpreter, inputs)?;

        // What the call changes is state and no constant, so the call is then followed again.
        let written: Vec<usize> = (0..storages.len()).filter(|&nth| storages[nth].was_written()).collect();
        let slots = interpreter.changed_attributes();
        if !written.is_empty() || !slots.is_empty() {
            let mut buffers = Vec::new();
            for &nth in &written {
                let views = (0..self.tensors.len())
                    .filter(|&view| self.storages.get_index_of(&self.tensors[view].file) == Some(nth));
                let name = views.filter_map(|view| paths.tensors.get(&view)).next();
                buffers.push(Kept::new(name.map_or("a constant", String::as_str).into(), values[nth].clone())?);
            }
            let (mut stateless, _) = self.start(graph, &values)?;
            written.iter().zip(&buffers).for_each(|(&nth, kept)| values[nth] = kept.current.clone());
            let (mut stateful, storages) = self.start(graph, &values)?;

            let mut attributes = Vec::new();
            for slot in &slots {
                let name = format!("{}{}", paths.tables.get(&slot.0).map_or("", String::as_str), slot.1);
                let mut kept = stateful.make_state(slot, &name)?;
                // A storage that is state has no constant value to start from.
                kept.iter_mut()
                    .zip(stateless.make_state(slot, &name)?)
                    .for_each(|(kept, own)| kept.initial = own.initial);
                attributes.push(kept);
            }
            outputs = self.call(&mut stateful, inputs)?;

            let keep = |kept: &Kept, next: &Value| importer.keep_state(&kept.name, &kept.current, next, &kept.initial);
            written.iter().zip(&buffers).try_for_each(|(&nth, kept)| keep(kept, &storages[nth].read()?))?;
            for (slot, kept) in slots.iter().zip(&attributes) {
                kept.iter().zip(stateful.next_state(slot, kept)?).try_for_each(|(kept, next)| keep(kept, &next))?;
            }
            interpreter = stateful;
        }

        let chosen = choose(&outputs.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>())?;
        chosen.into_iter().map(|nth| Ok((outputs[nth].0.clone(), interpreter.value_of(&outputs[nth].1)?))).collect()
    }
}
