//! The macros that turn the table of events into structs, and the traits that they use.

use crate::{Artifact, NewEvent, Record};

/// A field that holds an optional fact, which is not written while the field is empty.
pub(crate) trait Optional {
    fn is_empty(&self) -> bool;
}

/// A field that holds the artifacts of one role.
pub(crate) trait FromArtifacts {
    fn gather(artifacts: impl Iterator<Item = Artifact>) -> Self;
}

/// Some facts and roles that are written and read together.
pub(crate) trait Group {
    fn write(self, event: &mut NewEvent);
    fn read_fields(record: &Record) -> Self;
}

impl Optional for bool {
    fn is_empty(&self) -> bool {
        !self
    }
}

impl<T> Optional for Option<T> {
    fn is_empty(&self) -> bool {
        self.is_none()
    }
}

impl<T> Optional for Vec<T> {
    fn is_empty(&self) -> bool {
        self.as_slice().is_empty()
    }
}

impl FromArtifacts for Option<Artifact> {
    fn gather(mut artifacts: impl Iterator<Item = Artifact>) -> Self {
        artifacts.next()
    }
}

impl FromArtifacts for Vec<Artifact> {
    fn gather(artifacts: impl Iterator<Item = Artifact>) -> Self {
        artifacts.collect()
    }
}

pub(super) fn with_role<T: FromArtifacts>(record: &Record, wanted: &str) -> T {
    let matching = record.roles().filter(|(role, _)| role.word() == wanted);
    T::gather(matching.map(|(_, artifact)| artifact))
}

/// Gives the name of a role, which is its field's name unless the table says otherwise.
macro_rules! role_name {
    ($field:ident) => {
        stringify!($field)
    };
    ($field:ident $name:literal) => {
        $name
    };
}

/// Defines structs and implements [`Group`] for each, so that writing and reading use the same names.
macro_rules! groups {
    ($(
        $(#[$doc:meta])*
        $name:ident {
            $(facts { $($(#[$fact_doc:meta])* $fact:ident: $fact_type:ty),* $(,)? })?
            $(optional { $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ty),* $(,)? })?
            $(inputs { $($input:ident $(as $input_name:literal)?: $input_type:ty),* $(,)? })?
            $(outputs { $($(#[$output_doc:meta])* $output:ident: $output_type:ty),* $(,)? })?
            $(with { $group:ident: $group_type:ty })?
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($($(#[$fact_doc])* pub $fact: $fact_type,)*)?
            $($($(#[$optional_doc])* pub $optional: $optional_type,)*)?
            $($(pub $input: $input_type,)*)?
            $($($(#[$output_doc])* pub $output: $output_type,)*)?
            $(pub $group: $group_type,)?
        }

        #[allow(unused_variables, reason = "an event may have no fields")]
        impl Group for $name {
            fn write(self, event: &mut NewEvent) {
                $($(event.facts.push((stringify!($fact), self.$fact.into()));)*)?
                $($(if !Optional::is_empty(&self.$optional) {
                    event.facts.push((stringify!($optional), self.$optional.into()));
                })*)?
                $($(for artifact in self.$input.into_iter() {
                    event.add_input(fields::role_name!($input $($input_name)?), artifact);
                })*)?
                $($(event.artifacts.extend(self.$output.into_iter().map(|output| (stringify!($output), output)));)*)?
                $(self.$group.write(event);)?
            }

            fn read_fields(record: &Record) -> Self {
                Self {
                    $($($fact: record.facts.value(stringify!($fact)),)*)?
                    $($($optional: record.facts.value(stringify!($optional)),)*)?
                    $($($input: fields::with_role(record, fields::role_name!($input $($input_name)?)),)*)?
                    $($($output: fields::with_role(record, stringify!($output)),)*)?
                    $($group: <$group_type>::read_fields(record),)?
                }
            }
        }

        #[cfg(test)]
        impl $name {
            /// The names of this group's facts and roles, without those of a group that it includes.
            #[allow(dead_code, reason = "the format page lists some groups in prose")]
            const NAMES: (&[&str], &[&str]) = (
                &[$($(stringify!($fact),)*)? $($(stringify!($optional),)*)?],
                &[$($(fields::role_name!($input $($input_name)?),)*)? $($(stringify!($output),)*)?],
            );
        }
    )*};
}

/// Defines a struct for each operation, and the enum of them all.
macro_rules! events {
    ($(
        $(#[$doc:meta])*
        $name:ident = $operation:literal, $class:ident $(, $status:ident)? { $($fields:tt)* }
    )*) => {
        groups! { $($(#[$doc])* $name { $($fields)* })* }

        $(impl Typed for $name {
            const OPERATION: &'static str = $operation;

            fn entry(self, at: Moment) -> NewEvent {
                let mut event = NewEvent::new(EvidenceClass::$class, $operation, at);
                $(event.status = Status::$status;)?
                self.write(&mut event);
                event
            }

            fn read(record: &Record) -> Self {
                Self::read_fields(record)
            }
        })*

        /// An event of any kind.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Event {
            $($name($name),)*
            /// An operation from a later version or another program. Its data is still available in the [`Record`].
            Unknown,
        }

        impl Event {
            /// Converts the event into the form that the writer takes. Returns `None` for an unknown event.
            pub fn entry(self, at: Moment) -> Option<NewEvent> {
                match self {
                    $(Self::$name(event) => Some(event.entry(at)),)*
                    Self::Unknown => None,
                }
            }
        }

        impl Record {
            /// Returns this record's event as the type that matches its operation.
            pub fn typed(&self) -> Event {
                match &*self.operation {
                    $($operation => Event::$name($name::read(self)),)*
                    _ => Event::Unknown,
                }
            }
        }

        /// Each operation, with the names of its own facts and roles.
        #[cfg(test)]
        const TABLE: &[(&str, (&[&str], &[&str]))] = &[$(($operation, $name::NAMES)),*];
    };
}

pub(super) use events;
pub(super) use groups;
pub(super) use role_name;
