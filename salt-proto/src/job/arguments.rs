use serde::de::{DeserializeOwned, Error as _, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Excerpt, Map, Value, ValueError};

/// Marks the map in `arg` that holds keyword arguments.
const KEYWORD_MARK: &str = "__kwarg__";
/// Tells our deserializer that the target type wants the arguments as they are.
const RAW: &str = "$salt::Arguments";

/// The arguments of a function call.
///
/// ```
/// # use salt_proto::Arguments;
/// #[derive(serde::Deserialize)]
/// struct Copy {
///     from: String,
///     #[serde(default)]
///     force: bool,
/// }
///
/// let mut arguments = Arguments::default();
/// arguments.push(1234)?.set("force", true)?;
/// let copy: Copy = arguments.decode()?;
/// assert_eq!((copy.from.as_str(), copy.force), ("1234", true));
/// # Ok::<(), salt_proto::ValueError>(())
/// ```
///
/// [`decode`](Self::decode) binds them to a Rust type as Python would to a signature:
///
/// | Type | Takes |
/// |---|---|
/// | `()` | nothing |
/// | a struct | its fields, by position or by keyword |
/// | a tuple or `Vec` | positional arguments |
/// | a map | keyword arguments |
/// | `String`, a number, `Value`… | exactly one argument |
/// | `Option<T>` | nothing, or what `T` takes |
/// | [`Variadic<T>`] | the fields of the struct `T`, and anything more |
/// | `Arguments` | anything |
///
/// Text stays text: unlike a stock minion, this never takes a positional `"name=value"` for a
/// keyword. The `salt` command makes real keywords of those before it publishes.
///
/// A struct with a `flatten` field takes keywords only. Serde lists an `alias` as one more field,
/// so pass that field and those after it by keyword.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments {
    /// The arguments without a name, in order.
    pub positional: Vec<Value>,
    /// The named ones.
    pub keywords: Map,
}

impl Arguments {
    /// Adds a positional argument. A `Vec<u8>` or `&[u8]` becomes bytes, and anything else what
    /// [`Value::encode`] makes of it.
    pub fn push(&mut self, value: impl Serialize) -> Result<&mut Self, ValueError> {
        self.positional.push(encode(value)?);
        Ok(self)
    }

    /// Sets a keyword argument, converted as for [`push`](Self::push).
    pub fn set(&mut self, name: &str, value: impl Serialize) -> Result<&mut Self, ValueError> {
        self.keywords.insert(name, encode(value)?);
        Ok(self)
    }

    /// Reads Salt's `arg` list.
    pub fn from_wire(items: Vec<Value>) -> Self {
        let (mut positional, mut keywords) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                Value::Map(mut map) if map.get(KEYWORD_MARK) == Some(&Value::Bool(true)) => {
                    map.remove(KEYWORD_MARK);
                    keywords.extend(map);
                }
                other => positional.push(other),
            }
        }
        Self { positional, keywords: Map::from_iter(keywords) }
    }

    /// Salt's `arg` list.
    pub fn to_wire(&self) -> Value {
        let keywords =
            (!self.keywords.is_empty()).then(|| self.keywords.clone().with(KEYWORD_MARK, true));
        self.positional.iter().cloned().chain(keywords.map(Value::Map)).collect()
    }

    /// Binds the arguments to a type. Surplus arguments and unknown keywords are errors.
    pub fn decode<T: DeserializeOwned>(self) -> Result<T, ValueError> {
        // Salt's own tools pass details of the job under these names, for whoever wants them.
        let for_function =
            |(key, _): &(Value, Value)| !key.as_str().is_some_and(|k| k.starts_with("__pub_"));
        let keywords = self.keywords.into_iter().filter(for_function).collect();
        T::deserialize(Binder(Self { keywords, ..self }))
    }
}

/// The fields of the struct `T`, and the arguments that are left over: Python's
/// `(a, b, *args, **kwargs)`.
///
/// ```
/// # use salt_proto::{Arguments, Variadic};
/// #[derive(serde::Deserialize)]
/// struct Notify {
///     channel: String,
/// }
///
/// let mut arguments = Arguments::default();
/// arguments.push("ops")?.push("disk full")?.set("host", "db1")?;
/// let Variadic(Notify { channel }, rest) = arguments.decode()?;
/// assert_eq!((channel.as_str(), rest.positional.len(), rest.keywords.len()), ("ops", 1, 1));
/// # Ok::<(), salt_proto::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Variadic<T>(pub T, pub Arguments);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Variadic<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rest = Arguments::deserialize(deserializer)?;
        let named = T::deserialize(Taker(&mut rest)).map_err(D::Error::custom)?;
        Ok(Self(named, rest))
    }
}

/// Binds a struct's fields, and leaves the other arguments.
struct Taker<'a>(&'a mut Arguments);

impl<'de> Deserializer<'de> for Taker<'_> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Bound<'de, V> {
        Err(ValueError::new("`Variadic` takes a struct with named fields, none of them flattened"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Bound<'de, V> {
        let Arguments { positional, keywords } = self.0;
        let positional = positional.drain(..fields.len().min(positional.len())).collect();
        let keywords = fields.iter().filter_map(|&it| Some((it, keywords.remove(it)?))).collect();
        Binder(Arguments { positional, keywords }).deserialize_struct(name, fields, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Serde alone would make a list of numbers of bytes.
fn encode<T: Serialize>(value: T) -> Result<Value, ValueError> {
    let encoded = Value::encode(&value)?;
    let bytes = [typeid::of::<Vec<u8>>(), typeid::of::<&Vec<u8>>(), typeid::of::<&[u8]>()];
    if bytes.contains(&typeid::of::<T>()) {
        encoded.decode().map(Value::Bytes)
    } else {
        Ok(encoded)
    }
}

/// As Salt's `arg` list.
impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_wire().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "$salt::Arguments")]
        struct Wire(Vec<Value>);

        Wire::deserialize(deserializer).map(|Wire(items)| Self::from_wire(items))
    }
}

struct Binder(Arguments);

impl Binder {
    fn at_most(&self, limit: usize) -> Result<(), ValueError> {
        match self.0.positional.len() {
            given if given > limit => Err(ValueError::new(format_args!(
                "too many positional arguments: {given} given, {limit} accepted"
            ))),
            _ => Ok(()),
        }
    }

    fn only_keywords(&self, known: &[&str]) -> Result<(), ValueError> {
        let mut names = self.0.keywords.iter().map(|(name, _)| name.as_str().unwrap_or_default());
        match names.find(|name| !known.contains(name)) {
            Some(name) => Err(ValueError::new(format_args!(
                "unknown keyword argument {}; the function takes {known:?}",
                Excerpt::of(name)
            ))),
            None => Ok(()),
        }
    }

    fn positional(self, limit: usize) -> Result<Vec<Value>, ValueError> {
        self.at_most(limit)?;
        self.only_keywords(&[])?;
        Ok(self.0.positional)
    }

    fn single(self) -> Result<Value, ValueError> {
        self.positional(1)?.pop().ok_or_else(|| ValueError::new("an argument is missing"))
    }
}

type Bound<'de, V> = Result<<V as Visitor<'de>>::Value, ValueError>;

macro_rules! single_argument {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Bound<'de, V> {
            self.single()?.$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Binder {
    type Error = ValueError;

    single_argument!(deserialize_any deserialize_str deserialize_string deserialize_bytes);
    single_argument!(deserialize_byte_buf deserialize_i128 deserialize_u128);

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char identifier
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Bound<'de, V> {
        self.at_most(fields.len())?;
        self.only_keywords(fields)?;
        let mut positional = fields.iter().take(self.0.positional.len());
        if let Some(name) = positional.find(|name| self.0.keywords.get(name).is_some()) {
            return Err(ValueError::duplicate_field(name));
        }
        let named = fields.iter().map(|&name| Value::from(name)).zip(self.0.positional);
        Value::Map(named.chain(self.0.keywords).collect()).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Bound<'de, V> {
        self.at_most(0)?;
        Value::Map(self.0.keywords).deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Bound<'de, V> {
        self.deserialize_tuple(usize::MAX, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Bound<'de, V> {
        Value::List(self.positional(len)?).deserialize_any(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Bound<'de, V> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Bound<'de, V> {
        self.positional(0).and_then(|_| visitor.visit_unit())
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Bound<'de, V> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Bound<'de, V> {
        if self.0 == Arguments::default() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Bound<'de, V> {
        if name == RAW {
            return visitor.visit_newtype_struct(self.0.to_wire());
        }
        self.single()?.deserialize_newtype_struct(name, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Bound<'de, V> {
        self.single()?.deserialize_enum(name, variants, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Bound<'de, V> {
        visitor.visit_unit()
    }
}
