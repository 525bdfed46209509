use std::collections::BTreeMap;

use bytes::Bytes;

use super::read::Reader;
use super::write::{Style, Writer};
use super::{Error, Limits, Packed};
use crate::Map;

/// Enough for the ordinary fields of a usual return, so that its buffer is allocated only once.
const USUAL_FIELDS_LEN: usize = 512;
const MAX_NAME_HEADER: usize = 3;

/// A load whose fields are ordinary values, except for a few large ones that stay [`Packed`].
///
/// The packed fields come after the ordinary ones, and each hides an ordinary one of its name.
///
/// ```
/// # use salt_proto::{Map, Packed, PackedMap, msgpack::Style};
/// let fields = Map::new().with("jid", "1");
/// let load = PackedMap::from(fields.clone()).with_packed("return", Packed::of(&true.into())?);
/// let read = PackedMap::unpack(&load.pack(Style::Raw)?.into(), &["return"])?;
/// assert_eq!(read.fields(), &fields);
/// assert_eq!(read.into_map(), fields.with("return", true));
/// # Ok::<(), salt_proto::msgpack::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedMap {
    fields: Map,
    packed: Vec<(String, Packed)>,
}

impl PackedMap {
    /// Reads a map in one pass, within the default limits. The named fields stay packed, and one
    /// that makes up most of `bytes` shares their buffer.
    pub fn unpack(bytes: &Bytes, keep_packed: &[&str]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes, Limits::DEFAULT);
        let len = reader.checked_map_len()?;
        let (mut load, mut fields) = (Self::default(), Vec::with_capacity(len));
        for _ in 0..len {
            let key = reader.value_at(1)?;
            match key.as_str().filter(|name| keep_packed.contains(name)) {
                Some(name) => {
                    let value = Packed::read(&mut reader, bytes, 1)?;
                    load = load.with_packed(name, value.release(bytes.len()));
                }
                None => fields.push((key, reader.value_at(1)?)),
            }
        }
        reader.finish()?;
        Ok(Self { fields: Map::from_iter(fields), ..load })
    }

    /// This load with one more packed field, which replaces any field of that name.
    #[must_use]
    pub fn with_packed(mut self, name: &str, value: Packed) -> Self {
        self.fields.remove(name);
        self.packed.retain(|(known, _)| known != name);
        self.packed.push((name.to_owned(), value));
        self
    }

    /// The fields that are not packed.
    pub fn fields(&self) -> &Map {
        &self.fields
    }

    /// The fields that are not packed, to change in place.
    pub fn fields_mut(&mut self) -> &mut Map {
        &mut self.fields
    }

    /// A field that is packed.
    pub fn packed(&self, name: &str) -> Option<&Packed> {
        self.packed.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// About the number of bytes in the packed fields, with their names.
    pub fn packed_len(&self) -> usize {
        self.packed.iter().map(|(name, value)| MAX_NAME_HEADER + name.len() + value.len()).sum()
    }

    /// Takes out a field. An ordinary one is packed now, and stays in place if it cannot be.
    pub fn take_packed(&mut self, name: &str) -> Option<Packed> {
        let value = match self.packed.iter().position(|(known, _)| known == name) {
            Some(at) => self.packed.remove(at).1,
            None => Packed::of(self.fields.get(name)?).ok()?,
        };
        self.fields.remove(name);
        Some(value)
    }

    /// All of the fields, unpacked.
    pub fn into_map(mut self) -> Map {
        self.fields.extend(self.packed.into_iter().map(|(name, value)| (name, value.unpack())));
        self.fields
    }

    /// Packs the load, and copies its packed fields into place.
    pub fn pack(&self, style: Style) -> Result<Vec<u8>, Error> {
        let mut packed = Vec::new();
        self.pack_into(&mut packed, style).map(|()| packed)
    }

    /// Appends the packed load to `out`.
    pub fn pack_into(&self, out: &mut Vec<u8>, style: Style) -> Result<(), Error> {
        out.reserve(USUAL_FIELDS_LEN + self.packed_len());
        let is_hidden = |name| self.packed(name).is_some();
        let fields = self.fields.iter().filter(|(key, _)| !key.as_str().is_some_and(is_hidden));
        let mut writer = Writer { out, style };
        writer.map_len(fields.clone().count() + self.packed.len())?;
        for (key, value) in fields {
            writer.value_at(key, 1)?;
            writer.value_at(value, 1)?;
        }
        for (name, value) in &self.packed {
            value.check_depth(1)?;
            writer.text(name)?;
            value.pack_into(writer.out, style)?;
        }
        Ok(())
    }
}

/// The fields come in the order of their names, and a name that is given twice keeps its last value.
impl FromIterator<(String, Packed)> for PackedMap {
    fn from_iter<I: IntoIterator<Item = (String, Packed)>>(fields: I) -> Self {
        Self { fields: Map::new(), packed: BTreeMap::from_iter(fields).into_iter().collect() }
    }
}

impl From<Map> for PackedMap {
    fn from(fields: Map) -> Self {
        Self { fields, packed: Vec::new() }
    }
}
