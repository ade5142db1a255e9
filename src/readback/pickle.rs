//! Reads a pickle into plain values. It calls nothing, and knows only what saved tensors need.

use std::collections::HashMap;

use super::stored::little_endian;

/// The position of a value in [`Pickled`]. Values refer to each other by position, so no nesting
/// can overflow the stack.
pub type Id = usize;

/// One Python value of a pickle.
pub enum Value {
    Integer(u64),
    False,
    True,
    Text(String),
    /// A module and a name, with a dot between.
    Global(String),
    Tuple(Vec<Id>),
    Dict(Vec<[Id; 2]>),
    /// What `torch.load` looks up in the archive.
    Persistent(Id),
    /// A call of a function or a class, and the state that it was given later.
    Object {
        maker: Id,
        arguments: Id,
        state: Option<Id>,
    },
}

/// All values of a parsed pickle, and the position of the outermost one.
pub struct Pickled {
    values: Vec<Value>,
    pub root: Id,
}

struct Machine<'a> {
    rest: &'a [u8],
    values: Vec<Value>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Machine<'_> {
    fn number(&mut self, bytes: usize) -> Option<u64> {
        self.rest.split_off(..bytes).map(little_endian)
    }

    fn text(&mut self, bytes: usize) -> Option<String> {
        String::from_utf8(self.rest.split_off(..bytes)?.to_vec()).ok()
    }

    fn line(&mut self) -> Option<String> {
        let text = self.text(memchr::memchr(b'\n', self.rest)?);
        self.number(1).and(text)
    }

    fn pop_pair(&mut self) -> Option<[Id; 2]> {
        let second = self.stack.pop()?;
        Some([self.stack.pop()?, second])
    }

    fn pop_marked(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop().filter(|mark| *mark <= self.stack.len())?;
        Some(self.stack.split_off(mark))
    }

    fn set_items(&mut self, items: &[Id]) -> Option<()> {
        let (pairs, []) = items.as_chunks() else { return None };
        let Value::Dict(entries) = &mut self.values[*self.stack.last()?] else { return None };
        entries.extend(pairs);
        Some(())
    }

    /// The opcodes are those of Python's `pickletools`.
    fn step(&mut self, opcode: u8) -> Option<()> {
        let value = match opcode {
            0x80 => return self.number(1).filter(|protocol| *protocol == 2).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b's' => return self.pop_pair().and_then(|pair| self.set_items(&pair)),
            b'u' => return self.pop_marked().and_then(|items| self.set_items(&items)),
            b'b' => {
                let given = self.stack.pop();
                let Value::Object { state, .. } = &mut self.values[*self.stack.last()?] else {
                    return None;
                };
                *state = given;
                return Some(());
            }
            b'q' => {
                let place = self.number(1)?;
                self.memo.insert(place, *self.stack.last()?);
                return Some(());
            }
            b'h' => {
                let place = self.number(1)?;
                self.stack.push(*self.memo.get(&place)?);
                return Some(());
            }
            b'K' => Value::Integer(self.number(1)?),
            b'M' => Value::Integer(self.number(2)?),
            b'J' => Value::Integer(self.number(4)?),
            0x88 => Value::True,
            0x85 => Value::Tuple(vec![self.stack.pop()?]),
            0x8a => {
                let bytes = self.number(1).filter(|bytes| *bytes <= 8)?;
                Value::Integer(self.number(bytes as usize)?)
            }
            0x89 => Value::False,
            b'X' => Value::Text(self.number(4).and_then(|bytes| self.text(bytes as usize))?),
            b'c' => Value::Global(format!("{}.{}", self.line()?, self.line()?)),
            b')' => Value::Tuple(Vec::new()),
            0x86 => Value::Tuple(self.pop_pair()?.to_vec()),
            b't' => Value::Tuple(self.pop_marked()?),
            b'}' => Value::Dict(Vec::new()),
            b'Q' => Value::Persistent(self.stack.pop()?),
            b'R' | 0x81 => {
                let [maker, arguments] = self.pop_pair()?;
                Value::Object { maker, arguments, state: None }
            }
            _ => return None,
        };
        self.stack.push(self.values.len());
        self.values.push(value);
        Some(())
    }
}

impl Pickled {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut machine = Machine {
            rest: bytes,
            values: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
        };
        while machine.rest != b"." {
            let opcode = machine.number(1)?;
            machine.step(opcode as u8)?;
        }
        let [root] = machine.stack[..] else { return None };
        Some(Self { values: machine.values, root })
    }

    pub fn integer(&self, id: Id) -> Option<u64> {
        if let Value::Integer(number) = self.values[id] { Some(number) } else { None }
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Value::Text(text) = &self.values[id] { Some(text) } else { None }
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        if let Value::Global(name) = &self.values[id] { Some(name) } else { None }
    }

    pub fn tuple(&self, id: Id) -> Option<&[Id]> {
        if let Value::Tuple(items) = &self.values[id] { Some(items) } else { None }
    }

    pub fn persistent(&self, id: Id) -> Option<&[Id]> {
        if let Value::Persistent(inner) = self.values[id] { self.tuple(inner) } else { None }
    }

    pub fn values(&self, id: Id) -> Option<Vec<Id>> {
        let Value::Dict(entries) = &self.values[id] else { return None };
        Some(entries.iter().map(|[_, value]| *value).collect())
    }

    /// A dictionary whose keys are text.
    pub fn entries(&self, id: Id) -> Option<Vec<(&str, Id)>> {
        let Value::Dict(entries) = &self.values[id] else { return None };
        entries.iter().map(|&[key, value]| Some((self.text(key)?, value))).collect()
    }

    /// The arguments and the state of what this function or class made.
    pub fn made_by(&self, id: Id, name: &str) -> Option<(&[Id], Option<Id>)> {
        let Value::Object { maker, arguments, state } = self.values[id] else { return None };
        (self.global(maker)? == name).then_some((self.tuple(arguments)?, state))
    }
}
