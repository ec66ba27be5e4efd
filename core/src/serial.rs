//! Serde support for values that are text in JSON, but a bare number or bytes in a binary format.

macro_rules! text_or_compact {
    ($name:ident, $expected:literal, $parse:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;
                impl serde::de::Visitor<'_> for Text {
                    type Value = $name;
                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($expected)
                    }
                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$name, E> {
                        $parse(text).ok_or_else(|| E::custom(concat!("expected ", $expected)))
                    }
                }
                match deserializer.is_human_readable() {
                    true => deserializer.deserialize_str(Text),
                    false => serde::Deserialize::deserialize(deserializer).map(Self),
                }
            }
        }
    };
}

pub(crate) use text_or_compact;
