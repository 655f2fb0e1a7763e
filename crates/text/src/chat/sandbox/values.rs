//! Keeping a template's values small and shallow, so that printing, comparing or dropping any one
//! of them takes bounded time, memory and stack.

use std::fmt;
use std::sync::{Arc, Weak};

use minijinja::value::{Object, ObjectRepr, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value};

use crate::chat::limits::{MAX_DEPTH, MAX_VALUE_BYTES, refusal};

/// A test that fails on too large or deep a value, and otherwise says whether it is a lazy view.
pub(super) const CHECK: &str = "$check";
/// A filter that turns a view into a list.
pub(super) const COLLECT: &str = "$collect";
/// A filter that gives a namespace's fields, to assign to.
pub(super) const FIELDS: &str = "$fields";
/// A filter for a slice's step, which minijinja negates: that overflows for the lowest.
pub(super) const STEP: &str = "$step";

/// What each item of a list or map counts for, besides its text.
pub(super) const ITEM_BYTES: usize = size_of::<Value>();
/// The fuel for a namespace's memory, besides one step for each field.
const NAMESPACE_STEPS: u64 = 16;

/// Lets a running template notice that its caller has stopped waiting.
pub(super) struct Caller(pub(super) Weak<()>);

pub(super) fn install(environment: &mut Environment<'_>, caller: Caller) {
    environment.add_test(CHECK, move |value: ValueOrKwargs| {
        if caller.0.strong_count() == 0 {
            return Err(refusal("it was given up"));
        }
        size(&value).map(|_| value.kind() == ValueKind::Iterable)
    });
    environment.add_filter(COLLECT, |view: &Value| view.try_iter().map(Value::from_iter));
    environment.add_filter(FIELDS, |value: &Value| {
        match value.downcast_object_ref::<Namespace>() {
            Some(namespace) => namespace.fields(),
            None => value.clone(),
        }
    });
    environment.add_filter(STEP, |step: &Value| match step.as_i64() {
        Some(i64::MIN) => Value::from(-i64::MAX),
        _ => step.clone(),
    });
    environment.add_function("namespace", Namespace::create);
}

/// The bytes that a value would take if it shared nothing, or an error if it is over a limit.
pub(super) fn size(value: &Value) -> Result<usize, Error> {
    let mut bytes = 0;
    measure(value, 0, &mut bytes)?;
    Ok(bytes)
}

fn measure(value: &Value, depth: usize, bytes: &mut usize) -> Result<(), Error> {
    *bytes += ITEM_BYTES + value.as_str().map_or(0, str::len);
    if *bytes > MAX_VALUE_BYTES {
        return Err(too_large());
    }
    let Some(object) = value.as_object() else { return Ok(()) };
    if depth >= MAX_DEPTH {
        return Err(refusal(format!("it made a value over {MAX_DEPTH} levels deep")));
    }
    // A loop holds its whole list, and changes after it is measured.
    if depth > 0 && object.type_name().ends_with("::Loop") {
        return Err(refusal("it put `loop` into a list or a map"));
    }
    let mut visit = |inner: Value| measure(&inner, depth + 1, bytes);
    if object.repr() == ObjectRepr::Map {
        let mut pairs = object.try_iter_pairs().into_iter().flatten();
        pairs.try_for_each(|(key, inner)| visit(key).and_then(|()| visit(inner)))
    } else {
        object.try_iter().into_iter().flatten().try_for_each(visit)
    }
}

pub(super) fn too_large() -> Error {
    refusal(format!("it needs a value of more than {MAX_VALUE_BYTES} bytes"))
}

/// The one thing that a template can change, and so could make into a cycle or an endless chain.
/// This one owns nothing and, as in Python, cannot be listed: its fields belong to the run.
struct Namespace(Weak<Value>);

/// The fields of all the namespaces of a run.
struct AllFields(Vec<Arc<Value>>);

impl Namespace {
    fn create(state: &mut State, fields: Option<ValueOrKwargs>) -> Result<Value, Error> {
        let fields = Arc::new(minijinja::functions::namespace(fields)?);
        state.consume_fuel(NAMESPACE_STEPS + fields.len().unwrap_or(0) as u64)?;
        let namespace = Self(Arc::downgrade(&fields));
        state.get_or_insert_extension(AllFields(Vec::new())).0.push(fields);
        Ok(Value::from_object(namespace))
    }

    fn fields(&self) -> Value {
        self.0.upgrade().as_deref().cloned().unwrap_or_default()
    }
}

impl Object for Namespace {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.fields().as_object()?.get_value(key)
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<Namespace>")
    }
}
